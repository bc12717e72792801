//! Norms over groups of channels, and of vectors.

use crate::normalization::range;
use crate::prelude::*;

/// Gives each group of channels of each sample zero mean and unit variance, then scales and shifts each channel.
#[op_task(compose, require(groups >= 1 && C % groups == 0, "`groups` must divide the number of channels"))]
pub struct GroupNorm {
    #[input([N, C, ..])]
    x: Tensor,
    #[weight([C])]
    gain: Option<Tensor>,
    #[weight([C])]
    bias: Option<Tensor>,
    #[output([N, C, ..])]
    y: Tensor,
    /// With one for each channel, it is an instance norm.
    #[arg]
    groups: usize,
    /// Added to the variance.
    #[arg(default = 1e-5)]
    eps: f64,
}

impl Compose for GroupNorm {
    fn compose(&self) -> Result<Tensor> {
        let channels = [self.groups, self.x.shape()[1] / self.groups];
        let x =
            self.x.reshape(&[&self.x.shape()[..1], &channels, &self.x.shape()[2..]].concat())?;
        let [gain, bias] = [&self.gain, &self.bias]
            .map(|it| it.as_ref().map(|it| it.reshape(&channels)).transpose());
        NormOfGroups::new(&x, self.eps)
            .gain(gain?.as_ref())
            .bias(bias?.as_ref())
            .apply()?
            .reshape(self.x.shape())
    }
}

/// The formula of `GroupNorm`, with an axis for the groups. It stays in range as that of `LayerNorm` does.
#[op_task(use range, forward {
    let centre[n, g] = mean(|c, ..| x[n, g, c, ..]);
    let share = 1.0 / float(C * sum(|..| 1));
    let sample[n, g] = detach(max(|..| x[n, g, 0, ..].or(0.0)));
    let size[n, g] = detach(sum(|c, ..| abs(x[n, g, c, ..] - sample[n, g])) * share);
    let unit[n, g] = detach(1.0 / clamp(size[n, g] + sqrt(abs(eps)), bound(1e-37), bound(1e37)));
    let spread[n, g] = sum(|c, ..| powi((x[n, g, c, ..] - centre[n, g]) * unit[n, g], 2)) * share;
    let scale[n, g] = rsqrt(spread[n, g] + eps * unit[n, g] * unit[n, g]);
    y[n, g, c, ..] = (x[n, g, c, ..] - centre[n, g]) * unit[n, g] * scale[n, g] * gain[g, c].or(1.0) + bias[g, c].or(0.0);
})]
struct NormOfGroups {
    #[input([N, G, C, ..])]
    x: Tensor,
    #[weight([G, C])]
    gain: Option<Tensor>,
    #[weight([G, C])]
    bias: Option<Tensor>,
    #[output([N, G, C, ..])]
    y: Tensor,
    #[arg]
    eps: f64,
}

/// Scales each row to a length of 1. Its squares are taken in units of its largest element, so they stay in range.
#[op_task(require(eps >= 0.0, "`eps` must not be negative"), forward {
    let top[..] = detach(max(|d| abs(x[.., d])));
    let unit[..] = if top[..] > 0.0 { top[..] } else { 1.0 };
    let squares[..] = sum(|d| powi(x[.., d] / unit[..], 2));
    y[.., d] = if sqrt(squares[..]) * unit[..] < eps { x[.., d] / eps } else { x[.., d] / unit[..] * rsqrt(squares[..]) };
})]
pub struct Normalize {
    #[input([.., D])]
    x: Tensor,
    #[output([.., D])]
    y: Tensor,
    /// The least that a row is divided by.
    #[arg(default = 1e-12)]
    eps: f64,
}
