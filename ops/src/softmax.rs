//! Softmax and its logarithm.

use crate::prelude::*;

/// Turns scores into probabilities along one axis.
#[op_task(compose)]
pub struct Softmax {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// The axis along which the result sums to 1.
    #[arg(default = -1)]
    axis: i64,
}

impl Compose for Softmax {
    fn compose(&self) -> Result<Tensor> {
        RowSoftmax::new(&self.x.move_axis(self.axis, -1)?).apply()?.move_axis(-1, self.axis)
    }
}

/// Turns each row of scores into probabilities: the formula of `Softmax`.
#[op_task(forward {
    let top[..] = detach(max(|n| x[.., n]));
    let e[.., n] = exp(x[.., n] - top[..]);
    let total[..] = sum(|n| e[.., n]);
    y[.., n] = e[.., n] / total[..];
})]
struct RowSoftmax {
    #[input([.., N])]
    x: Tensor,
    #[output([.., N])]
    y: Tensor,
}

/// Turns scores into log-probabilities along one axis.
#[op_task(compose)]
pub struct LogSoftmax {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// The axis along which the probabilities sum to 1.
    #[arg(default = -1)]
    axis: i64,
}

impl Compose for LogSoftmax {
    fn compose(&self) -> Result<Tensor> {
        RowLogSoftmax::new(&self.x.move_axis(self.axis, -1)?).apply()?.move_axis(-1, self.axis)
    }
}

/// Turns each row of scores into log-probabilities: the formula of `LogSoftmax`.
#[op_task(forward {
    let top[..] = detach(max(|n| x[.., n]));
    let log_total[..] = ln(sum(|n| exp(x[.., n] - top[..])));
    y[.., n] = x[.., n] - top[..] - log_total[..];
})]
struct RowLogSoftmax {
    #[input([.., N])]
    x: Tensor,
    #[output([.., N])]
    y: Tensor,
}
