//! Learned filters over sequences, images and volumes.

use super::{optional, uniform};
use crate::__private::narrowed;
use crate::prelude::*;
use crate::{Error, ops};

/// A [`Conv`] over `[batch, inputs, length]`.
pub type Conv1d = Conv<1>;
/// A [`Conv`] over `[batch, inputs, height, width]`.
pub type Conv2d = Conv<2>;
/// A [`Conv`] over `[batch, inputs, depth, height, width]`.
pub type Conv3d = Conv<3>;
/// A [`ConvTranspose`] over `[batch, inputs, length]`.
pub type ConvTranspose1d = ConvTranspose<1>;
/// A [`ConvTranspose`] over `[batch, inputs, height, width]`.
pub type ConvTranspose2d = ConvTranspose<2>;
/// A [`ConvTranspose`] over `[batch, inputs, depth, height, width]`.
pub type ConvTranspose3d = ConvTranspose<3>;

/// A bank of learned filters over `N` axes.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Conv<const N: usize> {
    /// Of shape `[outputs, inputs / groups]`, and then the filters' size.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
    stride: [usize; N],
    /// With none, the result has the extents of the input.
    pad: Option<[usize; N]>,
    dilation: [usize; N],
    groups: usize,
}

/// A bank of learned filters over `N` axes, of which each element of the input adds a copy to the result.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct ConvTranspose<const N: usize> {
    /// Of shape `[inputs, outputs / groups]`, and then the filters' size.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
    stride: [usize; N],
    pad: [usize; N],
    output_pad: [usize; N],
    dilation: [usize; N],
    groups: usize,
}

/// The weight and the bias, uniform within one over the root of the weight's elements at one index of its first axis.
#[track_caller]
fn filters(
    [inputs, outputs]: [usize; 2],
    size: &[usize],
    groups: usize,
    is_transposed: bool,
) -> Result<(Param, Option<Param>)> {
    let (layer, first, second) =
        if is_transposed { ("ConvTranspose", inputs, outputs) } else { ("Conv", outputs, inputs) };
    if groups == 0 || !inputs.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
        let message =
            format!("{groups} groups do not divide {inputs} inputs and {outputs} outputs");
        return Err(Error::invalid(layer, message));
    }
    let shape = [&[first, second / groups], size].concat();
    let fan_in = shape[1..].iter().copied().fold(1, usize::saturating_mul);
    Ok((uniform(&shape, 1.0, fan_in)?, Some(uniform(&[outputs], 1.0, fan_in)?)))
}

/// What both kinds of layer have.
macro_rules! common_methods {
    () => {
        /// A layer with stride 1 and no padding.
        #[track_caller]
        pub fn new(inputs: usize, outputs: usize, size: [usize; N]) -> Result<Self> {
            Self::grouped(inputs, outputs, size, 1)
        }

        /// Sets the step between the positions of a filter.
        pub fn stride(self, stride: [usize; N]) -> Self {
            Self { stride, ..self }
        }

        /// Sets the step between a filter's taps.
        pub fn dilation(self, dilation: [usize; N]) -> Self {
            Self { dilation, ..self }
        }

        /// Drops the bias.
        pub fn without_bias(self) -> Self {
            Self { bias: None, ..self }
        }
    };
}

impl<const N: usize> Conv<N> {
    common_methods!();

    /// Like [`new`](Self::new), with the channels divided into `groups` independent parts.
    #[track_caller]
    pub fn grouped(inputs: usize, outputs: usize, size: [usize; N], groups: usize) -> Result<Self> {
        let (weight, bias) = filters([inputs, outputs], &size, groups, false)?;
        Ok(Self { weight, bias, stride: [1; N], pad: Some([0; N]), dilation: [1; N], groups })
    }

    /// Sets how many zeros are added on each side.
    pub fn pad(self, pad: [usize; N]) -> Self {
        Self { pad: Some(pad), ..self }
    }

    /// Adds as many zeros as keep the extents at stride 1. An odd one goes at the end.
    pub fn pad_same(self) -> Self {
        Self { pad: None, ..self }
    }

    /// Maps `[batch, inputs, ..]` to `[batch, outputs, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let weight = self.weight.value();
        let reach = |axis: usize| {
            weight.shape()[2 + axis].saturating_sub(1).saturating_mul(self.dilation[axis])
        };
        ops::Conv::new(&narrowed(x)?, &weight)
            .bias(optional(&self.bias).as_ref())
            .stride(self.stride)
            .pad(self.pad.unwrap_or_else(|| std::array::from_fn(|axis| reach(axis) / 2)))
            .pad_after(
                self.pad.unwrap_or_else(|| std::array::from_fn(|axis| reach(axis).div_ceil(2))),
            )
            .dilation(self.dilation)
            .groups(self.groups)
            .apply()
    }
}

impl<const N: usize> ConvTranspose<N> {
    common_methods!();

    /// Like [`new`](Self::new), with the channels divided into `groups` independent parts.
    #[track_caller]
    pub fn grouped(inputs: usize, outputs: usize, size: [usize; N], groups: usize) -> Result<Self> {
        let (weight, bias) = filters([inputs, outputs], &size, groups, true)?;
        Ok(Self {
            weight,
            bias,
            stride: [1; N],
            pad: [0; N],
            output_pad: [0; N],
            dilation: [1; N],
            groups,
        })
    }

    /// Sets how much is cut from each side of the result.
    pub fn pad(self, pad: [usize; N]) -> Self {
        Self { pad, ..self }
    }

    /// Sets how much is added to the end of each axis of the result.
    pub fn output_pad(self, output_pad: [usize; N]) -> Self {
        Self { output_pad, ..self }
    }

    /// Maps `[batch, inputs, ..]` to `[batch, outputs, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ops::ConvTranspose::new(&narrowed(x)?, &self.weight.value())
            .bias(optional(&self.bias).as_ref())
            .stride(self.stride)
            .pad(self.pad)
            .output_pad(self.output_pad)
            .dilation(self.dilation)
            .groups(self.groups)
            .apply()
    }
}
