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
        if is_of_channels(&self.x, self.axis)? {
            return ChannelSoftmax::new(&self.x, false).apply();
        }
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
        if is_of_channels(&self.x, self.axis)? {
            return ChannelSoftmax::new(&self.x, true).apply();
        }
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

/// Whether `axis` is that of an image's channels. Were it moved last, a result that waits for its backward would be transposed.
fn is_of_channels(x: &Tensor, axis: i64) -> Result<bool> {
    Ok(x.axis(axis)? == 1 && x.rank() > 3)
}

/// The formula of both along axis 1.
#[op_task(forward {
    let top[b, ..] = detach(max(|n| x[b, n, ..]));
    let e[b, n, ..] = exp(x[b, n, ..] - top[b, ..]);
    let total[b, ..] = sum(|n| e[b, n, ..]);
    let log_total[b, ..] = ln(total[b, ..]);
    y[b, n, ..] = if is_log { x[b, n, ..] - top[b, ..] - log_total[b, ..] } else { e[b, n, ..] / total[b, ..] };
}, backward {
    let pull[b, ..] = sum(|n| y.grad[b, n, ..] * if is_log { 1.0 } else { y[b, n, ..] });
    x.grad[b, n, ..] = if is_log {
        y.grad[b, n, ..] - e[b, n, ..] / total[b, ..] * pull[b, ..]
    } else {
        y[b, n, ..] * (y.grad[b, n, ..] - pull[b, ..])
    };
})]
struct ChannelSoftmax {
    #[input([B, N, ..])]
    x: Tensor,
    #[output([B, N, ..])]
    y: Tensor,
    #[arg]
    is_log: bool,
}
