//! Normalisation layers.

use crate::prelude::*;

/// Gives each row zero mean and unit variance, then scales and shifts it.
#[op_task(forward {
    let centre[..] = mean(|d| x[.., d]);
    let scale[..] = rsqrt(mean(|d| powi(x[.., d] - centre[..], 2)) + eps);
    y[.., d] = (x[.., d] - centre[..]) * scale[..] * gain[d].or(1.0) + bias[d].or(0.0);
})]
pub struct LayerNorm {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    gain: Option<Tensor>,
    #[weight([D])]
    bias: Option<Tensor>,
    #[output([.., D])]
    y: Tensor,
    /// Added to the variance.
    #[arg(default = 1e-5)]
    eps: f32,
}

/// Scales each row to unit root mean square.
#[op_task(forward {
    let scale[..] = rsqrt(mean(|d| x[.., d] * x[.., d]) + eps);
    y[.., d] = x[.., d] * scale[..] * gain[d];
})]
pub struct RmsNorm {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    gain: Tensor,
    #[output([.., D])]
    y: Tensor,
    /// Added to the mean square.
    #[arg(default = 1e-5)]
    eps: f32,
}

/// Normalises each channel over the batch, and updates the running statistics.
#[op_task(forward {
    // An empty batch has no statistics, and must not turn the running ones into NaN.
    let learns = training && N > 0;
    let centre[c] = if learns { mean(|n, ..| x[n, c, ..]) } else { mean[c] };
    let spread[c] = if learns { mean(|n, ..| powi(x[n, c, ..] - centre[c], 2)) } else { var[c] };
    let scale[c] = rsqrt(spread[c] + eps) * gain[c];
    y[n, c, ..] = (x[n, c, ..] - centre[c]) * scale[c] + bias[c];

    let count = N * sum(|..| 1);
    let unbiased[c] = spread[c] * float(count) / float(max(count - 1, 1));
    new_mean[c] = if learns { mean[c] + momentum * (centre[c] - mean[c]) } else { mean[c] };
    new_var[c] = if learns { var[c] + momentum * (unbiased[c] - var[c]) } else { var[c] };
})]
pub struct BatchNorm {
    #[input([N, C, ..])]
    x: Tensor,
    #[weight([C])]
    gain: Tensor,
    #[weight([C])]
    bias: Tensor,
    /// The running mean.
    #[input([C], untrainable)]
    mean: Tensor,
    /// The running variance.
    #[input([C], untrainable)]
    var: Tensor,
    #[output([N, C, ..])]
    y: Tensor,
    #[output([C], untrainable)]
    new_mean: Tensor,
    #[output([C], untrainable)]
    new_var: Tensor,
    /// Whether to use the batch's statistics. If not, it uses the running ones and keeps them.
    #[arg(default = true)]
    training: bool,
    /// The weight of the batch in the new running statistics.
    #[arg(default = 0.1)]
    momentum: f32,
    /// Added to the variance.
    #[arg(default = 1e-5)]
    eps: f32,
}
