//! Layers that hold their own parameters. The guide is `docs/training.md`.
//!
//! Each is initialised, and names its parameters, as its PyTorch namesake does, so a `state_dict`
//! loads as it is.

mod attention;
mod cache;
mod convolution;
mod dropout;
mod grouped;
mod linear;
mod lstm;
mod normalization;

pub use attention::MultiHeadAttention;
pub use cache::KeyValueCache;
pub use convolution::Conv2d;
pub use dropout::Dropout;
pub use grouped::GroupedQueryAttention;
pub use linear::{Embedding, Linear, Projection};
pub use lstm::Lstm;
pub use normalization::{BatchNorm, LayerNorm, RmsNorm};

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
