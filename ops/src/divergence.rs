//! Losses that compare each element with a target.

use crate::elementwise::factors;
use crate::prelude::*;
use crate::reduction::shrink_for_squares;

/// The mean squared difference.
#[op_task(compose)]
pub struct MseLoss {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
}

impl Compose for MseLoss {
    fn compose(&self) -> Result<Tensor> {
        let count = self.x.elements();
        MeanSquare::new(&self.x, &self.target, count, shrink_for_squares(count)).apply()
    }
}

/// The sum of the squared differences over `count`: the formula of `MseLoss`.
#[op_task(forward {
    loss[] = sum(|..| powi((x[..] - target[..]) * shrink, 2)) / (float(count) * shrink * shrink);
})]
struct MeanSquare {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
    #[arg(dynamic)]
    count: usize,
    #[arg]
    shrink: f64,
}

/// The mean absolute difference, with a parabola in place of its kink.
#[op_task(require(beta >= 0.0, "`beta` must not be negative"), forward {
    loss[] = mean(|..| {
        let gap = x[..] - target[..];
        if abs(gap) < beta { 0.5 * gap * (gap / beta) } else { abs(gap) - 0.5 * beta }
    });
})]
pub struct SmoothL1Loss {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
    /// Where the parabola ends. With 0, it is the plain mean absolute difference.
    #[arg(default = 1.0)]
    beta: f64,
}

/// The mean binary cross-entropy of `sigmoid(x)` against probabilities.
#[op_task(forward {
    loss[] = mean(|..| {
        // Unlike `abs`, a selection has the right derivatives of every order at 0.
        let size = if x[..] > 0.0 { x[..] } else { -x[..] };
        let wrong = if x[..] > 0.0 { 1.0 - target[..] } else { target[..] * pos_weight[..].or(1.0) };
        let mass = if pos_weight.is_some() { 1.0 + (pos_weight[..] - 1.0) * target[..] } else { 1.0 };
        (if size == INFINITY && wrong == 0.0 { 0.0 } else { wrong * size }) + mass * ln1p(exp(-size))
    });
})]
pub struct BceWithLogits {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    /// How much a target of 1 counts, where one of 0 counts 1.
    #[input([..], broadcast, untrainable)]
    pos_weight: Option<Tensor>,
    #[output([])]
    loss: Tensor,
}

/// The mean binary cross-entropy of probabilities. No logarithm counts as less than -100.
#[op_task(
    forward {
        let count = sum(|..| 1);
        loss[] = mean(|..| -target[..] * max(ln(x[..]), -100.0) - (1.0 - target[..]) * max(ln1p(-x[..]), -100.0));
    },
    // A prediction that is wholly wrong must still move.
    backward {
        x.grad[..] = loss.grad[] / float(count) * (x[..] - target[..]) / max(x[..] * (1.0 - x[..]), 1e-12);
    }
)]
pub struct BceLoss {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
}

/// The Kullback-Leibler divergence of `exp(x)` from `target`, as a mean over the elements.
#[op_task(use factors, forward {
    fn term(own, wanted) {
        if log_target { weigh(exp(wanted), wanted - own) } else { weigh(wanted, ln(wanted) - own) }
    }
    loss[] = if batch_mean {
        mean(|n| sum(|..| term(x[n, ..], target[n, ..])))
    } else {
        mean(|n, ..| term(x[n, ..], target[n, ..]))
    };
})]
pub struct KlDivLoss {
    /// Log-probabilities.
    #[input([N, ..])]
    x: Tensor,
    /// Probabilities. One of 0 adds nothing, and has no gradient.
    #[input([N, ..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
    /// Whether `target` has log-probabilities too.
    #[arg(default = false)]
    log_target: bool,
    /// Whether the mean is only over the first axis, and the others are summed.
    #[arg(default = false)]
    batch_mean: bool,
}
