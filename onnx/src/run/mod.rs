//! An imported graph, and what its nodes are given when it is applied.
//!
//! Each call walks the steps and applies operators to lazy tensors, so it gets fusion, gradients and symbolic sizes
//! as any Rust function does. What follows from shapes and constants alone is computed on the host.

mod array;
mod call;
mod number;
mod program;
mod value;

pub use array::{Array, MOST_KNOWN};
pub use call::Call;
pub use number::Number;
pub use program::{Frame, Graph, Kernel, Program, Slot, Step, Use};
pub use value::{Value, axis_of};
