//! An activation with parameters.

use super::constant;
use crate::__private::narrowed;
use crate::prelude::*;

/// Scales negative elements by a learned slope.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct PRelu {
    /// The slopes, of shape `[count]`.
    pub weight: Param,
}

impl PRelu {
    /// A layer with one slope, or one for each channel on axis 1. They start as 0.25.
    #[track_caller]
    pub fn new(count: usize) -> Result<Self> {
        Ok(Self { weight: constant(count, 0.25)? })
    }

    /// Keeps the shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        narrowed(x)?.prelu(&self.weight.value())
    }
}
