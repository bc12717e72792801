//! Write a tensor operator once, as a formula.

extern crate self as optask;

mod batches;
pub mod cli;
pub mod io;
mod named;
pub mod nn;
pub mod optim;
pub mod testing;

pub use batches::Batches;
#[doc(hidden)]
pub use optask_core::__private;
pub use optask_core::{
    Compose, DType, Device, Element, Error, Grads, Loss, Mode, Module, Nested, Operator, Param,
    Result, State, Tensor, Variables, Visitor, bf16, eval, f16, mixed_precision, seed,
    value_and_grad,
};
pub use optask_core::{Start, Tensors, checkpoint, repeat, scan};
pub use optask_core::{native, tasks};
pub use optask_macros::{Module, op_task};
#[doc(inline)]
pub use optask_ops as ops;

/// What most programs need: `use optask::prelude::*;`.
pub mod prelude {
    pub use crate::native::{Native, NativeBackward, NativeInit, NativeShapes};
    pub use crate::ops::TensorOps;
    pub use crate::optim::Optimizer;
    pub use crate::{
        Compose, DType, Device, Module, Param, Result, State, Tensor, op_task, value_and_grad,
    };
}
