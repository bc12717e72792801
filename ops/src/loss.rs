//! Loss functions.

use crate::prelude::*;

/// The mean negative log-probability of the targets, over the rows that are not ignored.
///
/// If every row is ignored, the loss is 0.
#[op_task(
    require(0.0 <= smoothing && smoothing <= 1.0, "`smoothing` must be between 0 and 1"),
    forward {
        let top[..] = detach(max(|c| logits[.., c]));
        let row[..] = if targets[..] == ignore {
            0.0
        } else {
            ln(sum(|c| exp(logits[.., c] - top[..])))
                + (1.0 - smoothing) * (top[..] - logits[.., targets[..]])
                + if smoothing > 0.0 { smoothing * mean(|c| top[..] - logits[.., c]) } else { 0.0 }
        };
        let count = sum(|..| if targets[..] == ignore { 0 } else { 1 });
        loss[] = sum(|..| row[..]) / float(max(count, 1));
    }
)]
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
    smoothing: f32,
}

/// The mean squared difference.
#[op_task(forward { loss[] = mean(|..| powi(x[..] - target[..], 2)); })]
pub struct MseLoss {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
}

/// The mean binary cross-entropy of `sigmoid(x)` against probabilities.
#[op_task(forward {
    // Unlike `abs`, a selection has the right derivatives of every order at 0.
    let size[..] = if x[..] > 0.0 { x[..] } else { -x[..] };
    let wrong[..] = if x[..] > 0.0 { 1.0 - target[..] } else { target[..] };
    loss[] = mean(|..| wrong[..] * size[..] + ln1p(exp(-size[..])));
})]
pub struct BceWithLogits {
    #[input([..])]
    x: Tensor,
    #[input([..])]
    target: Tensor,
    #[output([])]
    loss: Tensor,
}
