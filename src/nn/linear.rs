//! Layers that are one matrix.

use super::{optional, uniform};
use crate::__private::narrowed;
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
        let weight = uniform(&[outputs, inputs], 1.0, inputs)?;
        Ok(Self { weight, bias: Some(uniform(&[outputs], 1.0, inputs)?) })
    }

    /// A layer with no bias whose weight is `weight`, such as an [`Embedding`]'s.
    pub fn tied(weight: &Param) -> Self {
        Self { weight: weight.clone(), bias: None }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        narrowed(x)?.linear(&self.weight.value(), optional(&self.bias).as_ref())
    }
}

/// What can stand for a [`Linear`] in a larger layer, such as one with quantised weights or with an adapter.
pub trait Projection {
    /// Maps `[.., inputs]` to `[.., outputs]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor>;
}

impl Projection for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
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
        narrowed(&ids.embedding(&self.weight.stored_value())?)
    }
}
