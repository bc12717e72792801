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
        RunningSum::new(&x.cast(wide)?.reshape(&shape)?).apply()?.reshape(x.shape())?.cast(result)
    }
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
