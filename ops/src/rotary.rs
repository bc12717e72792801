//! Rotary position encoding.

use std::f64::consts::TAU;

use crate::prelude::*;

/// Rotary position encoding. It pairs `d` with `d + D / 2`, as Llama checkpoints do.
#[op_task(
    compose,
    require(D % 2 == 0, "the last axis must be even"),
    require(base > 0.0, "`base` must be positive")
)]
pub struct Rope {
    /// Positions, then features, on the last two axes.
    #[input([.., T, D])]
    x: Tensor,
    /// The number of each position: `[T]`, or `[B, T]` with a row for each index of the first axis of `x`. Without
    /// it they count from 0.
    #[input([B, T], int, broadcast)]
    positions: Option<Tensor>,
    #[output([.., T, D])]
    y: Tensor,
    /// Pair `d` turns by `base ^ (-2d / D)` radians from one position to the next.
    #[arg(default = 10000.0)]
    base: f64,
    /// Added to every position. A new one compiles nothing.
    #[arg(dynamic, default = 0)]
    offset: usize,
    /// How many times more slowly each pair turns, as in a model whose context has been extended.
    #[arg]
    stretch: Option<Vec<f64>>,
}

/// A whole turn, in the units of [`Rotate`].
const TURN: f64 = (1u128 << 64) as f64;

impl Rope {
    fn speeds(&self) -> Result<Tensor> {
        let pairs = self.x.shape()[self.x.rank() - 1] / 2;
        // As any argument, it has the precision of the call.
        let base =
            if self.x.dtype() == DType::F64 { self.base } else { f64::from(self.base as f32) };
        if let Some(stretch) = &self.stretch
            && (stretch.len() != pairs || !stretch.iter().all(|&factor| factor > 0.0))
        {
            let message = format!("`stretch` must be {pairs} positive numbers, not {stretch:?}");
            return Err(Error::invalid("Rope", message));
        }
        let speeds = Vec::from_iter((0..pairs).map(|pair| {
            let stretch = self.stretch.as_ref().map_or(1.0, |factors| factors[pair]);
            let radians = base.powf(-(pair as f64) / pairs as f64) / stretch;
            ((radians / TAU).fract() * TURN) as u64 as i64
        }));
        self.x.device().scope(|| Tensor::from_slice(&speeds, &[pairs]))
    }
}

impl Compose for Rope {
    fn compose(&self) -> Result<Tensor> {
        let (Self { x, offset, .. }, speeds) = (self, &self.speeds()?);
        let Some(positions) = &self.positions else {
            return Rotate::new(x, speeds, *offset).apply();
        };
        let batch = if x.rank() == 2 { x.reshape(&[&[1], x.shape()].concat())? } else { x.clone() };
        if matches!(*positions.shape(), [rows, _] if rows != 1 && rows != batch.shape()[0]) {
            let expected = format!("it must be [T] or [B, T], for `x` of shape {:?}", x.shape());
            return Err(Error::shape("Rope", "positions", positions.shape(), expected));
        }
        let y = RotateTo::new(&batch, speeds, positions, *offset).apply()?;
        if x.rank() == 2 { y.reshape(x.shape()) } else { Ok(y) }
    }
}

/// Turns each pair of features by its speed times its position: the formula of `Rope`.
///
/// A speed counts 2⁻⁶⁴ths of a turn, so whole turns wrap away before the angle is rounded.
#[op_task(forward {
    let angle[t: T, d: 2 * P] = float((offset + t) * speeds[d % P]) * (PI / 9223372036854775808.0);
    let cosine[t, d] = cos(angle[t, d]);
    let sine[t, d] = sin(angle[t, d]);
    y[.., t, d] = x[.., t, d] * cosine[t, d]
        + sine[t, d] * if d < P { -x[.., t, d + P] } else { x[.., t, d - P] };
})]
struct Rotate {
    #[input([.., T, 2 * P])]
    x: Tensor,
    #[input([P], i64)]
    speeds: Tensor,
    #[output([.., T, 2 * P])]
    y: Tensor,
    #[arg(dynamic)]
    offset: usize,
}

/// The same at given positions.
#[op_task(forward {
    let angle[b, t, d: 2 * P] =
        float((offset + positions[b, t]) * speeds[d % P]) * (PI / 9223372036854775808.0);
    let cosine[b, t, d] = cos(angle[b, t, d]);
    let sine[b, t, d] = sin(angle[b, t, d]);
    y[b, .., t, d] = x[b, .., t, d] * cosine[b, t, d]
        + sine[b, t, d] * if d < P { -x[b, .., t, d + P] } else { x[b, .., t, d - P] };
})]
struct RotateTo {
    #[input([B, .., T, 2 * P])]
    x: Tensor,
    #[input([P], i64)]
    speeds: Tensor,
    #[input([B, T], int, broadcast)]
    positions: Tensor,
    #[output([B, .., T, 2 * P])]
    y: Tensor,
    #[arg(dynamic)]
    offset: usize,
}
