//! Operators on a window whose position is a tensor.

use crate::prelude::*;

/// Takes a window whose position is known only when the program runs.
#[op_task(compose)]
pub struct DynamicSlice {
    #[input(any)]
    x: Tensor,
    /// Where the window begins along each axis. Each is clamped so that the window lies inside.
    #[input([R], int)]
    starts: Tensor,
    #[output(any)]
    y: Tensor,
    /// The shape of the window.
    #[arg]
    sizes: Vec<usize>,
}

impl Compose for DynamicSlice {
    fn compose(&self) -> Result<Tensor> {
        self.x.dynamic_slice(&self.starts, &self.sizes)
    }
}

/// Replaces a window whose position is known only when the program runs.
#[op_task(compose)]
pub struct DynamicUpdateSlice {
    /// If nothing else holds it, `y` takes its memory, and only the window is written.
    #[input([..], any)]
    x: Tensor,
    /// The new contents of the window.
    #[input(any)]
    update: Tensor,
    /// Where the window begins along each axis. Each is clamped so that the window lies inside.
    #[input([R], int)]
    starts: Tensor,
    #[output([..], any)]
    y: Tensor,
}

impl Compose for DynamicUpdateSlice {
    fn compose(&self) -> Result<Tensor> {
        self.x.dynamic_update_slice(&self.update, &self.starts)
    }
}
