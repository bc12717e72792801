//! Operators whose every element depends on the one before it.

use crate::prelude::*;

/// The running sum along one axis.
#[op_task(compose)]
pub struct CumSum {
    #[input([..], any)]
    x: Tensor,
    /// Integers and bools give i64.
    #[output([..], any)]
    y: Tensor,
    /// The axis to sum along.
    #[arg(default = -1)]
    axis: i64,
}

impl Compose for CumSum {
    fn compose(&self) -> Result<Tensor> {
        let Self { x, axis } = self;
        let (wide, result) = match x.dtype().is_float() {
            true => (x.dtype().precision(), x.dtype()),
            false => (DType::I64, DType::I64),
        };
        if x.rank() == 0 && matches!(axis, -1 | 0) {
            return x.cast(result);
        }
        let (before, after) = x.shape().split_at(x.axis(*axis)?);
        let shape = [before.iter().product(), after[0], after[1..].iter().product()];
        running_sum(&x.cast(wide)?.reshape(&shape)?)?.reshape(x.shape())?.cast(result)
    }
}

/// Sums along the middle axis. A long one is cut into blocks, which run side by side.
fn running_sum(x: &Tensor) -> Result<Tensor> {
    const BLOCK: usize = 256;
    let &[rows, length, width] = x.shape() else { unreachable!("the caller gives three axes") };
    if length <= 4 * BLOCK || x.elements() == 0 {
        return RunningSum::new(x).apply();
    }
    let (blocks, cut) = (length.div_ceil(BLOCK), IntoBlocks::new(x, BLOCK).apply()?);
    let within = RunningSum::new(&cut.reshape(&[rows * blocks, BLOCK, width])?).apply()?;
    let within = within.reshape(cut.shape())?;
    let totals = within.slice(2, BLOCK - 1..BLOCK)?.reshape(&[rows, blocks, width])?;
    let sums = JoinBlocks::new(&within, &running_sum(&totals)?).apply()?;
    FromBlocks::new(&sums, x, BLOCK).apply()
}

/// Cuts the middle axis into blocks, of which the last ends in zeros. Padding it would make a size of the remainder.
#[op_task(forward { y[r, b, t, w] = x[r, b * size + t, w].or(0.0); })]
struct IntoBlocks {
    #[input([R, T, W], any)]
    x: Tensor,
    #[output([R, (T + size - 1) / size, size, W], any)]
    y: Tensor,
    #[arg]
    size: usize,
}

/// The opposite of [`IntoBlocks`] for `like`.
#[op_task(forward { y[r, t, w] = x[r, t / size, t % size, w]; })]
struct FromBlocks {
    #[input([R, (T + size - 1) / size, size, W], any)]
    x: Tensor,
    #[input([R, T, W], any, untrainable)]
    like: Tensor,
    #[output([R, T, W], any)]
    y: Tensor,
    #[arg]
    size: usize,
}

/// The running sum along the middle axis: the formula of `CumSum`.
#[op_task(forward {
    y[r, t, w] = y[r, t - 1, w].or(0.0) + x[r, t, w];
})]
struct RunningSum {
    #[input([R, T, W], any)]
    x: Tensor,
    #[output([R, T, W], any)]
    y: Tensor,
}

/// Adds to each block's running sum the total of the blocks before it.
///
/// `totals` has rounded differently, so a sum is kept on its own side of the total at its block's end.
/// The result then never moves against the sign of a term.
#[op_task(forward {
    let own[r, b, w] = within[r, b, T - 1, w];
    let rough[r, b, t, w] = totals[r, b - 1, w].or(0.0) + within[r, b, t, w];
    let is_past[r, b, t, w] = within[r, b, t, w] == own[r, b, w]
        || within[r, b, t, w] < own[r, b, w] && rough[r, b, t, w] > totals[r, b, w]
        || within[r, b, t, w] > own[r, b, w] && rough[r, b, t, w] < totals[r, b, w];
    // It is 0 where the sum is finite, and carries its gradient.
    let nothing[r, b, t, w] = rough[r, b, t, w] - detach(rough[r, b, t, w]);
    y[r, b, t, w] = if is_past[r, b, t, w] && nothing[r, b, t, w] == 0.0 {
        detach(totals[r, b, w]) + nothing[r, b, t, w]
    } else {
        rough[r, b, t, w]
    };
})]
struct JoinBlocks {
    #[input([R, B, T, W], any)]
    within: Tensor,
    #[input([R, B, W], any)]
    totals: Tensor,
    #[output([R, B, T, W], any)]
    y: Tensor,
}

/// A first-order linear recurrence along the last axis, from zero.
#[op_task(forward {
    y[.., t] = if t == 0 { b[.., t] } else { a[.., t] * y[.., t - 1].or(0.0) + b[.., t] };
})]
pub struct LinearRecurrence {
    /// How much of the previous element is kept.
    #[input([.., T])]
    a: Tensor,
    /// What is added.
    #[input([.., T])]
    b: Tensor,
    #[output([.., T])]
    y: Tensor,
}
