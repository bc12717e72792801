//! Loss functions.

use crate::prelude::*;
use crate::reduction::shrink_for_squares;

/// The mean negative log-probability of the targets, over the rows that are not ignored.
///
/// If every row is ignored, the loss is 0.
#[op_task(compose, require(0.0 <= smoothing && smoothing <= 1.0, "`smoothing` must be between 0 and 1"))]
pub struct CrossEntropy {
    /// A score for each class, on the last axis.
    #[input([.., C])]
    logits: Tensor,
    /// The right class of each row.
    #[input([..], int)]
    targets: Tensor,
    #[output([])]
    loss: Tensor,
    /// The target that marks a row as ignored.
    #[arg(default = -100)]
    ignore: i64,
    /// The share of each target's probability that is spread evenly over all classes.
    #[arg(default = 0.0)]
    smoothing: f64,
}

impl Compose for CrossEntropy {
    fn compose(&self) -> Result<Tensor> {
        let smoothing = (self.smoothing > 0.0).then_some(self.smoothing);
        RowCrossEntropy::new(&self.logits, &self.targets, self.ignore).smoothing(smoothing).apply()
    }
}

/// The mean negative log-probability of the targets: the formula of `CrossEntropy`.
#[op_task(forward {
    let top[..] = detach(max(|c| logits[.., c]));
    let miss[..] = if targets[..] == ignore { 0.0 } else { top[..] - logits[.., targets[..]] };
    let row[..] = if targets[..] == ignore {
        0.0
    } else {
        ln(sum(|c| exp(logits[.., c] - top[..]))) + if smoothing.is_none() {
            miss[..]
        } else {
            smoothing * mean(|c| top[..] - logits[.., c])
                + if smoothing < 1.0 { (1.0 - smoothing) * miss[..] } else { 0.0 }
        }
    };
    let count = sum(|..| if targets[..] == ignore { 0 } else { 1 });
    loss[] = sum(|..| row[..]) / float(max(count, 1));
})]
struct RowCrossEntropy {
    #[input([.., C])]
    logits: Tensor,
    #[input([..], int)]
    targets: Tensor,
    #[output([])]
    loss: Tensor,
    #[arg]
    ignore: i64,
    /// Without it, the pass over the logits has no sums for it.
    #[arg]
    smoothing: Option<f64>,
}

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

/// The mean binary cross-entropy of `sigmoid(x)` against probabilities.
#[op_task(forward {
    loss[] = mean(|..| {
        // Unlike `abs`, a selection has the right derivatives of every order at 0.
        let size = if x[..] > 0.0 { x[..] } else { -x[..] };
        let wrong = if x[..] > 0.0 { 1.0 - target[..] } else { target[..] };
        (if size == INFINITY && wrong == 0.0 { 0.0 } else { wrong * size }) + ln1p(exp(-size))
    });
})]
pub struct BceWithLogits {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
}
