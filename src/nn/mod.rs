//! Layers that hold their own parameters.
//!
//! Each is initialised, and names its parameters, as its PyTorch namesake does.

use crate::ops;
use crate::prelude::*;

/// Multiplies each row by a learned matrix, and adds a learned bias.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// Of shape `[outputs, inputs]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
}

impl Linear {
    /// A layer whose weight and bias are uniform within `±1 / sqrt(inputs)`.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize) -> Result<Self> {
        let layer = Self::without_bias(inputs, outputs)?;
        Ok(Self { bias: Some(uniform(&[outputs], inputs)?), ..layer })
    }

    /// The same with no bias.
    #[track_caller]
    pub fn without_bias(inputs: usize, outputs: usize) -> Result<Self> {
        Ok(Self { weight: uniform(&[outputs, inputs], inputs)?, bias: None })
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight.value(), self.bias.as_ref().map(Param::value).as_ref())
    }
}

#[track_caller]
fn uniform(shape: &[usize], fan_in: usize) -> Result<Param> {
    let bound = if fan_in == 0 { 0.0 } else { (fan_in as f32).sqrt().recip() };
    Param::new(((Tensor::rand(shape)? * (2.0 * bound))? - bound)?)
}

/// A learned vector for each id.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Embedding {
    /// Of shape `[count, width]`.
    pub weight: Param,
}

impl Embedding {
    /// A table of `count` standard normal vectors.
    #[track_caller]
    pub fn new(count: usize, width: usize) -> Result<Self> {
        Ok(Self { weight: Param::new(Tensor::randn(&[count, width])?)? })
    }

    /// Maps integers of shape `[..]` to `[.., width]`.
    #[track_caller]
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        ids.embedding(&self.weight.value())
    }
}

/// Normalises the last axis, with a learned scale and shift.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The scale, of shape `[width]`.
    pub weight: Param,
    /// The shift, of shape `[width]`.
    pub bias: Param,
    /// Added to the variance. It starts as 1e-5.
    pub eps: f32,
}

impl LayerNorm {
    /// A layer that starts by scaling by 1 and shifting by 0.
    #[track_caller]
    pub fn new(width: usize) -> Result<Self> {
        let (weight, bias) = (Tensor::ones(&[width])?, Tensor::zeros(&[width])?);
        Ok(Self { weight: Param::new(weight)?, bias: Param::new(bias)?, eps: 1e-5 })
    }

    /// Maps `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (gain, bias) = (self.weight.value(), self.bias.value());
        ops::LayerNorm::new(x).gain(&gain).bias(&bias).eps(self.eps).apply()
    }
}
