//! Dropout that knows whether it is training.

use crate::prelude::*;
use crate::{Error, Mode};

/// In training, zeroes elements at random and scales the rest. In evaluation, does nothing.
#[derive(Clone, Debug, Module)]
pub struct Dropout {
    p: f32,
    mode: Mode,
}

impl Dropout {
    /// A layer that drops each element with probability `p`.
    #[track_caller]
    pub fn new(p: f32) -> Result<Self> {
        if !(0.0..=1.0).contains(&p) {
            return Err(Error::invalid(
                "Dropout",
                format!("`p` must be between 0 and 1, but it is {p}"),
            ));
        }
        Ok(Self { p, mode: Mode::default() })
    }

    /// A layer in the same mode, with another probability.
    #[track_caller]
    pub(super) fn with_rate(&self, p: f32) -> Result<Self> {
        Ok(Self { mode: self.mode.clone(), ..Self::new(p)? })
    }

    /// Keeps the shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if self.rate() > 0.0 { x.dropout(self.p) } else { Ok(x.clone()) }
    }

    /// The probability in force, which is 0 in evaluation.
    pub(super) fn rate(&self) -> f32 {
        if self.mode.is_training() { self.p } else { 0.0 }
    }
}
