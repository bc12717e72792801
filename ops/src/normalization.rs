//! Normalisation layers.
//!
//! Each multiplies its data by a `unit` in which their squares fit. The result does not depend
//! on that unit. Their sums may overflow, or cannot, so they multiply by `share` where a `mean` would guard
//! against that with a further sum.

use crate::prelude::*;

functions! {
    pub(crate) mod range {
        // A bound for f32, or its like for f64, whose exponents go eight times as far.
        fn bound(single) { if 1.0 + 1e-10 > 1.0 { powi(single, 8) } else { single } }
    }
}

/// Gives each row zero mean and unit variance, then scales and shifts it.
#[op_task(use range, forward {
    let centre[..] = mean(|d| x[.., d]);
    let share = 1.0 / float(D);
    let size[..] = detach(sum(|d| abs(x[.., d] - x[.., 0].or(0.0))) * share);
    let unit[..] = detach(1.0 / clamp(size[..] + sqrt(abs(eps)), bound(1e-37), bound(1e37)));
    let spread[..] = sum(|d| powi((x[.., d] - centre[..]) * unit[..], 2)) * share;
    let scale[..] = rsqrt(spread[..] + eps * unit[..] * unit[..]);
    y[.., d] = (x[.., d] - centre[..]) * unit[..] * scale[..] * gain[d].or(1.0) + bias[d].or(0.0);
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
    eps: f64,
}

/// Scales each row to unit root mean square.
#[op_task(compose)]
pub struct RmsNorm {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    gain: Tensor,
    #[output([.., D])]
    y: Tensor,
    /// Added to the mean square.
    #[arg(default = 1e-5)]
    eps: f64,
}

impl Compose for RmsNorm {
    fn compose(&self) -> Result<Tensor> {
        let hiding = if self.x.dtype() == DType::F64 { 1e-192 } else { 1e-24 };
        RowRmsNorm::new(&self.x, &self.gain, self.eps, self.eps < hiding).apply()
    }
}

/// Scales each row to unit root mean square: the formula of `RmsNorm`.
#[op_task(use range, forward {
    fn by_size(plain, huge, tiny, usual) {
        if plain > bound(1e24) { huge } else if is_bare && plain < bound(1e-24) { tiny } else { usual }
    }
    // The sums share one pass. The 2e-19 keeps ordinary squares from being subnormal, which is slow.
    let share = 1.0 / float(D);
    let plain[..] = sum(|d| x[.., d] * x[.., d]) * share;
    let shrunk[..] = sum(|d| powi(x[.., d] * bound(1e-23) + bound(2e-19), 2)) * share;
    let grown[..] = sum(|d| powi(x[.., d] * bound(1e24), 2)) * share;
    let unit[..] = by_size(plain[..], bound(1e-23), bound(1e24), 1.0);
    let spread[..] = by_size(plain[..], shrunk[..], grown[..], plain[..]);
    let scale[..] = rsqrt(spread[..] + eps * unit[..] * unit[..]);
    y[.., d] = x[.., d] * unit[..] * scale[..] * gain[d];
})]
struct RowRmsNorm {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    gain: Tensor,
    #[output([.., D])]
    y: Tensor,
    #[arg]
    eps: f64,
    /// Whether `eps` is too small to hide squares that underflow.
    #[arg]
    is_bare: bool,
}

/// Normalises each channel over the batch, and updates the running statistics.
#[op_task(use range, forward {
    let centre[c] = if training { mean(|n, ..| x[n, c, ..]) } else { mean[c] };
    let sample[c] = if training { detach(max(|..| x[0, c, ..].or(0.0))) } else { 0.0 };
    let size[c] = if training { detach(mean(|n, ..| abs(x[n, c, ..] - sample[c]))) } else { 0.0 };
    let unit[c] = if training { detach(1.0 / clamp(size[c] + sqrt(abs(eps)), bound(1e-37), bound(1e37))) } else { 1.0 };
    let spread[c] =
        if training { mean(|n, ..| powi((x[n, c, ..] - centre[c]) * unit[c], 2)) } else { var[c] };
    // An empty batch has no statistics, and must turn neither the running ones nor a gradient into NaN.
    let count = N * sum(|..| 1);
    let scale[c] = if count > 0 { rsqrt(spread[c] + eps * unit[c] * unit[c]) * gain[c] } else { 0.0 };
    y[n, c, ..] = (x[n, c, ..] - centre[c]) * unit[c] * scale[c] + bias[c];

    let learns = count > 0 && momentum != 0.0;
    let unbiased[c] = spread[c] * float(count) / float(max(count - 1, 1));
    let kept_mean[c] = if momentum == 1.0 { 0.0 } else { (1.0 - momentum) * mean[c] };
    let kept_var[c] = if momentum == 1.0 { 0.0 } else { (1.0 - momentum) * var[c] };
    new_mean[c] = if training && learns { kept_mean[c] + momentum * centre[c] } else { mean[c] };
    new_var[c] =
        if training && learns { kept_var[c] + momentum * unbiased[c] / unit[c] / unit[c] } else { var[c] };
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
    momentum: f64,
    /// Added to the variance.
    #[arg(default = 1e-5)]
    eps: f64,
}
