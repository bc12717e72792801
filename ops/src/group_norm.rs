//! Norms over groups of channels, and of vectors.

use crate::LayerNorm;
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
        let (shape, precision) = (self.x.shape(), self.x.dtype().precision());
        let row = shape[1..].iter().product::<usize>() / self.groups;
        let rows = self.x.cast(precision)?.reshape(&[shape[0], self.groups, row])?;
        let mut y = LayerNorm::new(&rows).eps(self.eps).apply()?.reshape(shape)?;
        let channels = [vec![shape[1]], vec![1; shape.len() - 2]].concat();
        if let Some(gain) = &self.gain {
            y = (y * gain.cast(precision)?.reshape(&channels)?)?;
        }
        if let Some(bias) = &self.bias {
            y = (y + bias.cast(precision)?.reshape(&channels)?)?;
        }
        y.cast(self.x.dtype())
    }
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
