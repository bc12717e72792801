//! Checks the shapes and types of a call, and works out those of its results.

use crate::base::{Shape, TensorType};

/// A call whose shapes and types fit its operator.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The value of each named extent. One that only an absent slot would bind is 0.
    pub extents: Vec<usize>,
    /// The axes under `..`, after broadcasting.
    pub rest: Shape,
    /// The tensors of every slot, outputs and random ones included, with their real shapes.
    pub tensors: Vec<Vec<TensorType>>,
}
