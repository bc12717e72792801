//! The numbers in a memory plan.

use std::sync::Arc;

use crate::index::Size;

/// A count of bytes or of trips.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantity {
    /// At the plan's sizes.
    pub value: usize,
    /// How it follows from the size parameters, if it is of a plan for all their values.
    pub size: Option<Arc<Size>>,
}

impl Quantity {
    pub fn fixed(value: usize) -> Self {
        Self { value, size: None }
    }

    pub fn is_multiple_of(&self, unit: usize) -> bool {
        self.size.as_ref().map_or(self.value, |size| size.coefficient()).is_multiple_of(unit)
    }

    pub fn most(&self) -> usize {
        self.size.as_ref().map_or(self.value, |size| size.most())
    }
}
