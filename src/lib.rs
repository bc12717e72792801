//! Write a tensor operator once, as a formula.

extern crate self as optask;

pub mod cli;
mod named;
pub mod nn;
pub mod optim;
pub mod testing;

#[doc(hidden)]
pub use optask_core::__private;
pub use optask_core::{
    Compose, DType, Device, Element, Error, Grads, Loss, Module, Operator, Param, Result, Tensor,
    Variables, Visitor, bf16, eval, f16, seed, value_and_grad,
};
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
        Compose, DType, Device, Module, Param, Result, Tensor, op_task, value_and_grad,
    };
}
