//! Layers that normalise each sample's channels.

use super::constant;
use super::normalization::unrounded;
use crate::__private::narrowed;
use crate::prelude::*;
use crate::{Error, ops};

/// Normalises each group of channels of each sample, with a learned scale and shift for each channel.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct GroupNorm {
    /// The scale, of shape `[channels]`.
    pub weight: Option<Param>,
    /// The shift, of shape `[channels]`.
    pub bias: Option<Param>,
    groups: usize,
    eps: f32,
}

impl GroupNorm {
    /// A layer that starts by scaling by 1 and shifting by 0.
    #[track_caller]
    pub fn new(groups: usize, channels: usize) -> Result<Self> {
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(Error::invalid(
                "GroupNorm",
                format!("{groups} groups do not divide {channels} channels"),
            ));
        }
        Ok(Self {
            weight: Some(constant(channels, 1.0)?),
            bias: Some(constant(channels, 0.0)?),
            groups,
            eps: 1e-5,
        })
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Drops the scale and the shift.
    pub fn without_weight(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }

    /// Maps `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        normalise(x, [&self.weight, &self.bias], self.groups, self.eps)
    }
}

/// Normalises each channel of each sample by itself. It stands for PyTorch's `InstanceNorm1d`, `2d` and `3d`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct InstanceNorm {
    /// The scale, of shape `[channels]`.
    pub weight: Option<Param>,
    /// The shift, of shape `[channels]`.
    pub bias: Option<Param>,
    channels: usize,
    eps: f32,
}

impl InstanceNorm {
    /// A layer with no parameters.
    pub fn new(channels: usize) -> Result<Self> {
        Ok(Self { weight: None, bias: None, channels, eps: 1e-5 })
    }

    /// A layer with a scale that starts as 1, and a shift that starts as 0.
    #[track_caller]
    pub fn affine(channels: usize) -> Result<Self> {
        let (weight, bias) = (Some(constant(channels, 1.0)?), Some(constant(channels, 0.0)?));
        Ok(Self { weight, bias, ..Self::new(channels)? })
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Maps `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if x.rank() < 3 || x.shape()[1] != self.channels {
            let expected =
                format!("it must be [batch, {}, ..], with at least three axes", self.channels);
            return Err(Error::shape("InstanceNorm", "x", x.shape(), expected));
        }
        normalise(x, [&self.weight, &self.bias], self.channels.max(1), self.eps)
    }
}

#[track_caller]
fn normalise(
    x: &Tensor,
    parameters: [&Option<Param>; 2],
    groups: usize,
    eps: f32,
) -> Result<Tensor> {
    let Some(any) = parameters.into_iter().flatten().next() else {
        return narrowed(&ops::GroupNorm::new(x, groups).eps(eps).apply()?);
    };
    let (x, value) = unrounded(x, any)?;
    let [gain, bias] = parameters.map(|parameter| parameter.as_ref().map(value));
    narrowed(
        &ops::GroupNorm::new(&x, groups)
            .gain(gain.as_ref())
            .bias(bias.as_ref())
            .eps(eps)
            .apply()?,
    )
}
