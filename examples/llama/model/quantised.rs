//! Weights of 8 and of 4 bits. Each format is two formulas: one packs a matrix, and one multiplies by it.
//!
//! No matrix is ever unpacked into memory. The gradient of `x`, which LoRA needs, is derived like any other.

use optask::prelude::*;

/// Rounds each row to 255 even steps around 0.
#[op_task(forward {
    step[o] = max(|i| abs(w[o, i])) / 127.0;
    codes[o, i] = int(round(w[o, i] / step[o]));
})]
struct PackInt8 {
    #[input([O, I], untrainable)]
    w: Tensor,
    #[output([O, I], i8)]
    codes: Tensor,
    #[output([O], f32)]
    step: Tensor,
}

#[op_task(forward { y[.., o] = step[o] * sum(|i| x[.., i] * float(codes[o, i])); })]
struct Int8Linear {
    #[input([.., I])]
    x: Tensor,
    #[weight([O, I], i8)]
    codes: Tensor,
    #[weight([O], f32)]
    step: Tensor,
    #[output([.., O])]
    y: Tensor,
}

#[op_task(forward { y[.., i] = step[ids[..]] * float(codes[ids[..], i]); })]
struct Int8Embedding {
    #[input([..], int)]
    ids: Tensor,
    #[weight([O, I], i8)]
    codes: Tensor,
    #[weight([O], f32)]
    step: Tensor,
    #[output([.., I], f32)]
    y: Tensor,
}

/// Rounds each group of a row to 16 even steps. The low bits of its bytes hold its first half, and the high ones its second.
///
/// The steps first span the group. They are then fitted by least squares to the codes that this gives.
#[op_task(forward {
    fn code(value, least, step) { if step > 0.0 { clamp(round((value - least) / step), 0.0, 15.0) } else { 0.0 } }
    let low[o, g] = min(|i| w[o, g, i]);
    let span[o, g] = max(|i| w[o, g, i]) - low[o, g];
    let rough[o, g, i] = code(w[o, g, i], low[o, g], span[o, g] / 15.0);
    let middle[o, g] = mean(|i| rough[o, g, i]);
    let spread[o, g] = sum(|i| powi(rough[o, g, i] - middle[o, g], 2));
    step[o, g] = sum(|i| (rough[o, g, i] - middle[o, g]) * w[o, g, i]) / max(spread[o, g], 1.0);
    least[o, g] = mean(|i| w[o, g, i]) - step[o, g] * middle[o, g];
    codes[o, g, j] = int(code(w[o, g, j], least[o, g], step[o, g]))
        | int(code(w[o, g, I / 2 + j], least[o, g], step[o, g])) << 4;
})]
struct PackInt4 {
    #[input([O, G, I], untrainable)]
    w: Tensor,
    #[output([O, G, I / 2], u8)]
    codes: Tensor,
    #[output([O, G], f32)]
    step: Tensor,
    #[output([O, G], f32)]
    least: Tensor,
}

#[op_task(forward {
    let w[o, g, half: 2, j] = least[o, g] + step[o, g] * float(codes[o, g, j] >> 4 * half & 15);
    y[.., o] = sum(|g, half: 2, j| x[.., (2 * g + half) * J + j] * w[o, g, half, j]);
})]
struct Int4Linear {
    #[input([.., G * 2 * J])]
    x: Tensor,
    #[weight([O, G, J], u8)]
    codes: Tensor,
    #[weight([O, G], f32)]
    step: Tensor,
    #[weight([O, G], f32)]
    least: Tensor,
    #[output([.., O])]
    y: Tensor,
}

/// A matrix `[outputs, inputs]` with one byte for each weight.
#[derive(Clone, Module)]
pub struct Int8 {
    codes: State,
    step: State,
}

impl Int8 {
    pub fn of(weight: &Tensor) -> Result<Self> {
        let (codes, step) = PackInt8::new(weight).apply()?;
        optask::eval([&codes, &step])?;
        Ok(Self { codes: State::new(codes)?, step: State::new(step)? })
    }

    pub fn multiply(&self, x: &Tensor) -> Result<Tensor> {
        Int8Linear::new(x, &self.codes.value()?, &self.step.value()?).apply()
    }

    pub fn rows(&self, ids: &Tensor) -> Result<Tensor> {
        Int8Embedding::new(ids, &self.codes.value()?, &self.step.value()?).apply()
    }
}

/// The same with half a byte, and two floats for each group.
#[derive(Module)]
pub struct Int4 {
    codes: State,
    step: State,
    least: State,
}

impl Int4 {
    pub fn of(weight: &Tensor) -> Result<Self> {
        let (outputs, inputs) = (weight.shape()[0], weight.shape()[1]);
        let Some(group) = [32, 16, 8, 4, 2].into_iter().find(|group| inputs % group == 0) else {
            let message =
                format!("--precision int4 needs even widths, and this model has one of {inputs}");
            return Err(optask::Error::message(message));
        };
        let groups = weight.reshape(&[outputs, inputs / group, group])?;
        let (codes, step, least) = PackInt4::new(&groups).apply()?;
        optask::eval([&codes, &step, &least])?;
        Ok(Self { codes: State::new(codes)?, step: State::new(step)?, least: State::new(least)? })
    }

    pub fn multiply(&self, x: &Tensor) -> Result<Tensor> {
        Int4Linear::new(x, &self.codes.value()?, &self.step.value()?, &self.least.value()?).apply()
    }
}
