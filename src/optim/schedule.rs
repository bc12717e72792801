//! Learning rates that change as training goes.

use std::f64::consts::PI;

/// A factor on the learning rate of every group, for each update. Following it compiles nothing.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    warm_up: u64,
    /// Where the decay ends, and the factor from there on.
    decay: Option<(u64, f64)>,
}

impl Schedule {
    /// A factor of 1 throughout, which is the default.
    pub fn constant() -> Self {
        Self::default()
    }

    /// Falls from 1 along half a cosine, is at `floor` after `steps` updates, and stays there.
    pub fn cosine(steps: u64, floor: f64) -> Self {
        Self { warm_up: 0, decay: Some((steps, floor)) }
    }

    /// Spends the first `steps` updates rising in a line to 1. A decay starts after them, and ends
    /// where it did.
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The factor for the update that follows `step` others.
    pub fn factor(&self, step: u64) -> f64 {
        match self.decay {
            _ if step < self.warm_up => (step + 1) as f64 / self.warm_up as f64,
            None => 1.0,
            Some((end, floor)) if step >= end => floor,
            Some((end, floor)) => {
                let progress = (step - self.warm_up) as f64 / (end - self.warm_up) as f64;
                floor + (1.0 - floor) * (1.0 + (PI * progress).cos()) / 2.0
            }
        }
    }
}
