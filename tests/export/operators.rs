//! Operators that each make some part of an export hard.

use optask::prelude::*;

/// Its output's extent may come to 0 or less, and no range of `T` and `K` rules that out.
#[op_task(require(stride >= 1), forward { y[t] = sum(|k| x[t * stride + k] * w[k]); })]
pub struct Filter {
    #[input([T])]
    x: Tensor,
    #[weight([K])]
    w: Tensor,
    #[output([(T - K) / stride + 1])]
    y: Tensor,
    #[arg(default = 1)]
    stride: usize,
}

/// A temporary is empty where the result is not, and the shapes alone put an index out of range.
#[op_task(forward {
    let step[t: T - 1] = x[t + 1] - x[t];
    loss[] = sum(|t| step[t] * step[t]) + sum(|m: M| w[m] * x[m]);
})]
pub struct Roughness {
    #[input([T])]
    x: Tensor,
    #[input([M])]
    w: Tensor,
    #[output([], f32)]
    loss: Tensor,
}

/// Rows of a table, their logarithms, and how often each was taken. */ """ \ ??/
#[op_task(require(scale > 0.0, "the scale must be \"100% positive\""), forward {
    rows[n, d] = scale * table[lambda[n], d] + bias[d].or(0.0);
    logs[n, d] = ln(table[lambda[n], d]);
    int[lambda[n]] += 1;
})]
pub struct LookUp {
    /// One row for each id.
    #[input([V, D])]
    table: Tensor,
    #[input([N], int)]
    lambda: Tensor,
    #[weight([D])]
    bias: Option<Tensor>,
    #[output([N, D])]
    rows: Tensor,
    #[output([N, D])]
    logs: Tensor,
    #[output([V], int)]
    int: Tensor,
    #[arg(default = 1.0)]
    scale: f32,
}

/// Drops elements at random.
#[op_task(forward { y[n] = if draw[n] < p { 0.0 } else { x[n] * mask[n] }; })]
pub struct Thin {
    #[input([N])]
    x: Tensor,
    #[input([N], broadcast)]
    mask: Tensor,
    #[random([N])]
    draw: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    p: f32,
}

/// Running sums of a list, each moved along by `shift`.
#[op_task(forward { sums[l, n] = sum(|m: 0..=l| xs[m, n + shift].or(0.0)); })]
pub struct Partial {
    #[input([L, N])]
    xs: Vec<Tensor>,
    #[output([L, N])]
    sums: Vec<Tensor>,
    #[arg(dynamic, default = 0)]
    shift: i64,
}

/// A recurrence through a reduction, which becomes a loop.
#[op_task(forward { h[t, i] = tanh(x[t, i] + sum(|j| h[t - 1, j].or(0.0) * w[j, i]) / float(D)); })]
pub struct Elman {
    #[input([T, D])]
    x: Tensor,
    #[weight([D, D])]
    w: Tensor,
    #[output([T, D])]
    h: Tensor,
}

/// Its Rust code works sizes and numbers out, makes a table, and branches.
#[op_task(compose)]
pub struct Gated {
    #[input]
    x: Tensor,
    #[input]
    gain: Tensor,
    #[output]
    y: Tensor,
    #[arg(default = 0.25)]
    leak: f32,
}

impl Compose for Gated {
    fn compose(&self) -> Result<Tensor> {
        let (rows, width) = (self.x.shape()[0], self.x.shape()[1] / 2);
        let (value, gate) = (self.x.slice(1, 0..width)?, self.x.slice(1, width..2 * width)?);
        let gated = ((value * gate.tanh()?)? * &self.gain)? * ((1.0 - self.leak) / 2.0);
        let scaled = (gated? / (width as f32).sqrt())?.reshape(&[rows * width, 1])?;
        let signs = Tensor::from_slice(&[1f32, -2.0], &[2])?;
        if rows > 100 { scaled + signs } else { scaled * signs }
    }
}

/// No range of lengths makes one graph.
#[op_task(compose)]
pub struct ByParity {
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
}

impl Compose for ByParity {
    fn compose(&self) -> Result<Tensor> {
        if self.x.shape()[1].is_multiple_of(2) { self.x.tanh() } else { self.x.exp() }
    }
}

/// It treats one width apart, and squares.
#[op_task(compose)]
pub struct Choosy {
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
}

impl Compose for Choosy {
    fn compose(&self) -> Result<Tensor> {
        let (rows, width) = (self.x.shape()[0], self.x.shape()[1]);
        // It stands for an edit of this code.
        let y = if std::env::var_os("CHOOSY_EDITED").is_some() {
            self.x.sqrt()?
        } else {
            self.x.exp()?
        };
        match () {
            () if rows == width => y.tanh(),
            () if width == 96 => y.sin(),
            () => Ok(y),
        }
    }
}

/// It has a task in Rust.
#[op_task(native)]
pub struct Opaque {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

impl Native for Opaque {
    fn forward(_: OpaqueForward<'_>) -> Result<()> {
        Ok(())
    }
}

/// So has this, inside.
#[op_task(compose)]
pub struct AroundOpaque {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
}

impl Compose for AroundOpaque {
    fn compose(&self) -> Result<Tensor> {
        Opaque::new(&self.x.exp()?).apply()
    }
}
