//! Activations, losses and regularisers.

use optask::prelude::*;

/// A periodic activation, with a learned frequency for each feature.
#[op_task(forward { y[.., d] = x[.., d] + powi(sin(alpha[d] * x[.., d]), 2) / alpha[d]; })]
pub struct Snake {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    alpha: Tensor,
    #[output([.., D])]
    y: Tensor,
}

/// Cross-entropy that counts for less where the answer is already likely.
#[op_task(require(gamma >= 1.0), forward {
    let top[n] = detach(max(|c| logits[n, c]));
    let log_p[n] = logits[n, targets[n]] - top[n] - ln(sum(|c| exp(logits[n, c] - top[n])));
    loss[] = mean(|n| -powf(-expm1(log_p[n]), gamma) * log_p[n]);
})]
pub struct FocalLoss {
    #[input([N, C])]
    logits: Tensor,
    #[input([N], int)]
    targets: Tensor,
    #[output([])]
    loss: Tensor,
    #[arg(default = 2.0)]
    gamma: f32,
}

/// Rounds to a grid between -1 and 1. Inside that range the gradient passes straight through.
#[op_task(
    require(levels >= 1),
    forward { y[..] = round(clamp(x[..], -1.0, 1.0) * float(levels)) / float(levels); },
    backward { x.grad[..] = if abs(x[..]) <= 1.0 { y.grad[..] } else { 0.0 }; }
)]
pub struct Quantize {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// The number of steps from 0 to 1.
    #[arg(default = 4)]
    levels: usize,
}

/// Drops whole examples of a batch.
#[op_task(require(0.0 <= p && p < 1.0), forward {
    y[n, ..] = if noise[n] < p { 0.0 } else { x[n, ..] / (1.0 - p) };
})]
pub struct DropPath {
    #[input([N, ..])]
    x: Tensor,
    #[random([N])]
    noise: Tensor,
    #[output([N, ..])]
    y: Tensor,
    #[arg(default = 0.1)]
    p: f32,
}
