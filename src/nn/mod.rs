//! Layers that hold their own parameters. The guide is `docs/training.md`.
//!
//! Each is initialised, and names its parameters, as its PyTorch namesake does, so a `state_dict`
//! loads as it is.

mod attention;
mod batch_norm;
mod cache;
mod convolution;
mod dropout;
mod group_norm;
mod grouped;
mod gru;
mod linear;
mod lstm;
mod normalization;
mod prelu;
mod recurrent;
mod resizing;

pub use attention::MultiHeadAttention;
pub use batch_norm::BatchNorm;
pub use cache::KeyValueCache;
pub use convolution::{
    Conv, Conv1d, Conv2d, Conv3d, ConvTranspose, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d,
};
pub use dropout::Dropout;
pub use group_norm::{GroupNorm, InstanceNorm};
pub use grouped::GroupedQueryAttention;
pub use gru::Gru;
pub use linear::{Embedding, Linear, Projection};
pub use lstm::Lstm;
pub use normalization::{LayerNorm, RmsNorm};
pub use prelu::PRelu;
pub use recurrent::Recurrent;
pub use resizing::{AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, MaxPool, Upsample};

use crate::prelude::*;

/// A parameter that is uniform within `±sqrt(scale / fan)`.
#[track_caller]
fn uniform(shape: &[usize], scale: f32, fan: usize) -> Result<Param> {
    let bound = if fan == 0 { 0.0 } else { (scale / fan as f32).sqrt() };
    Param::new(Tensor::uniform(shape, -bound, bound)?)
}

#[track_caller]
fn constant(width: usize, value: f32) -> Result<Param> {
    Param::new(Tensor::full(&[width], value)?)
}

fn optional(param: &Option<Param>) -> Option<Tensor> {
    param.as_ref().map(Param::value)
}
