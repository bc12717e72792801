//! Losses of scores for classes.

use crate::elementwise::factors;
use crate::prelude::*;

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
    /// How much a row of each class counts in the mean.
    #[input([C], untrainable)]
    weights: Option<Tensor>,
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
        let loss = RowCrossEntropy::new(&self.logits, &self.targets, self.ignore, false);
        loss.weights(self.weights.as_ref()).smoothing(smoothing).apply()
    }
}

/// [`CrossEntropy`] of scores that are log-probabilities already.
#[op_task(compose)]
pub struct NllLoss {
    /// The logarithm of each class's probability, on the last axis.
    #[input([.., C])]
    x: Tensor,
    /// The right class of each row.
    #[input([..], int)]
    targets: Tensor,
    /// How much a row of each class counts in the mean.
    #[input([C], untrainable)]
    weights: Option<Tensor>,
    #[output([])]
    loss: Tensor,
    /// The target that marks a row as ignored.
    #[arg(default = -100)]
    ignore: i64,
}

impl Compose for NllLoss {
    fn compose(&self) -> Result<Tensor> {
        RowCrossEntropy::new(&self.x, &self.targets, self.ignore, true)
            .weights(self.weights.as_ref())
            .apply()
    }
}

/// The mean negative log-probability of the targets: the formula of `CrossEntropy` and `NllLoss`.
#[op_task(use factors, forward {
    let top[..] = if is_normalised { 0.0 } else { detach(max(|c| logits[.., c])) };
    let own[..] = weights[targets[..]].or(1.0);
    let miss[..] = if targets[..] == ignore { 0.0 } else { weigh(own[..], top[..] - logits[.., targets[..]]) };
    // What the probabilities of a row's target add up to, with their weights.
    let mass[..] = if weights.is_none() || smoothing.is_none() {
        own[..]
    } else {
        smoothing * mean(|c| weights[c]) + (1.0 - smoothing) * own[..]
    };
    let row[..] = if targets[..] == ignore {
        0.0
    } else {
        (if is_normalised { 0.0 } else { mass[..] * ln(sum(|c| exp(logits[.., c] - top[..]))) }) + if smoothing.is_none() {
            miss[..]
        } else {
            smoothing * mean(|c| weigh(weights[c].or(1.0), top[..] - logits[.., c]))
                + if smoothing < 1.0 { (1.0 - smoothing) * miss[..] } else { 0.0 }
        }
    };
    let count = sum(|..| if targets[..] == ignore { 0 } else { 1 });
    let total = sum(|..| if targets[..] == ignore { 0.0 } else { own[..] });
    loss[] = if weights.is_none() {
        sum(|..| row[..]) / float(max(count, 1))
    } else if total == 0.0 {
        0.0
    } else {
        sum(|..| row[..] / total)
    };
})]
struct RowCrossEntropy {
    #[input([.., C])]
    logits: Tensor,
    #[input([..], int)]
    targets: Tensor,
    #[input([C], untrainable)]
    weights: Option<Tensor>,
    #[output([])]
    loss: Tensor,
    #[arg]
    ignore: i64,
    #[arg]
    is_normalised: bool,
    /// Without it, the pass over the logits has no sums for it.
    #[arg]
    smoothing: Option<f64>,
}
