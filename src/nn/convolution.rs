//! Learned filters over images.

use super::{optional, uniform};
use crate::__private::narrowed;
use crate::prelude::*;
use crate::{Error, ops};

/// A bank of learned filters. Each pair is for the height, then the width.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Conv2d {
    /// Of shape `[outputs, inputs / groups, size[0], size[1]]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
    stride: [usize; 2],
    pad: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
}

impl Conv2d {
    /// A layer with stride 1 and no padding, whose weight and bias are uniform within one over the
    /// root of a filter's elements.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, size: [usize; 2]) -> Result<Self> {
        Self::grouped(inputs, outputs, size, 1)
    }

    /// The same, with the channels divided into `groups` independent parts.
    #[track_caller]
    pub fn grouped(inputs: usize, outputs: usize, size: [usize; 2], groups: usize) -> Result<Self> {
        if groups == 0 || !inputs.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
            let message =
                format!("{groups} groups do not divide {inputs} inputs and {outputs} outputs");
            return Err(Error::invalid("Conv2d", message));
        }
        let shape = [outputs, inputs / groups, size[0], size[1]];
        let fan_in = shape[1..].iter().copied().fold(1, usize::saturating_mul);
        let (weight, bias) = (uniform(&shape, 1.0, fan_in)?, uniform(&[outputs], 1.0, fan_in)?);
        Ok(Self { weight, bias: Some(bias), stride: [1, 1], pad: [0, 0], dilation: [1, 1], groups })
    }

    /// Sets the step between positions.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets how many zeros are added on each side.
    pub fn pad(self, pad: [usize; 2]) -> Self {
        Self { pad, ..self }
    }

    /// Sets the step between a filter's taps.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Maps `[batch, inputs, height, width]` to `[batch, outputs, _, _]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ops::Conv2d::new(&narrowed(x)?, &self.weight.value())
            .bias(optional(&self.bias).as_ref())
            .stride(self.stride)
            .pad(self.pad)
            .dilation(self.dilation)
            .groups(self.groups)
            .apply()
    }
}
