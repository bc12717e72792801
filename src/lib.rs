//! Write a tensor operator once, as a formula, and get its gradient and fused CPU and CUDA kernels.
//!
//! ```
//! use optask::optim::Sgd;
//! use optask::prelude::*;
//!
//! /// Scales each row to unit root mean square.
//! #[op_task(forward {
//!     let scale[..] = rsqrt(mean(|d| x[.., d] * x[.., d]) + 1e-5);
//!     y[.., d] = x[.., d] * scale[..] * gain[d];
//! })]
//! struct Norm {
//!     #[input([.., D])]
//!     x: Tensor,
//!     #[weight([D])]
//!     gain: Tensor,
//!     #[output([.., D])]
//!     y: Tensor,
//! }
//!
//! let (x, target) = (Tensor::new([[3f32, 4.0]])?, Tensor::new([[1f32, -1.0]])?);
//! let (mut gain, mut optimizer) = (Param::new(Tensor::ones(&[2])?)?, Sgd::new(0.5));
//! let loss = |gain: &Param| Norm::new(&x, &gain.value()).apply()?.mse_loss(&target);
//! for _ in 0..20 {
//!     optimizer.step(&mut gain, loss)?;
//! }
//! assert!(loss(&gain)?.item::<f32>()? < 1e-6);
//! # Ok::<(), optask::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Define an operator, and check it | [`op_task`], [`testing`] |
//! | Compute | [`Tensor`], [`ops`], [`einsum`], [`value_and_grad`], [`vjp`], [`jvp`], [`scan`] |
//! | Build and train a model | [`Module`](trait@Module), [`nn`], [`optim`], [`Batches`], [`mixed_precision`] |
//! | Train on several processes and machines | [`distributed`] |
//! | Measure and tune | [`profile`], [`tune`], [`compilations`] |
//! | Save and load | [`io`] |
//! | Run and fine-tune an ONNX model | [`onnx`] |
//!
//! The manual is in the repository's `docs` folder.

extern crate self as optask;

mod batches;
#[cfg(feature = "cli")]
pub mod cli;
pub mod distributed;
pub mod io;
mod named;
pub mod nn;
pub mod optim;
pub mod profile;
pub mod testing;

pub use batches::Batches;
#[doc(hidden)]
pub use optask_core::__private;
pub use optask_core::{Compilations, compilations};
pub use optask_core::{
    Compose, DType, Device, Element, Error, Float, Grads, Loss, Mode, Module, Operator, Param,
    Readable, Result, State, Tensor, Variables, Visitor, bf16, eval, f16, mixed_precision, seed,
    value_and_grad,
};
pub use optask_core::{
    Elements, Pullback, Replay, Start, Tangents, Tensors, checkpoint, einsum, jvp, repeat, scan,
    vjp,
};
pub use optask_core::{native, tasks};
pub use optask_macros::{Module, functions, op_task};
#[cfg(feature = "onnx")]
#[doc(inline)]
pub use optask_onnx as onnx;
#[doc(inline)]
pub use optask_ops as ops;
pub use profile::tune;

/// What most programs need: `use optask::prelude::*;`.
pub mod prelude {
    pub use crate::native::{Native, NativeBackward, NativeInit, NativeShapes};
    pub use crate::ops::TensorOps;
    pub use crate::optim::Optimizer;
    pub use crate::{
        Compose, DType, Device, Module, Param, Result, State, Tensor, op_task, value_and_grad,
    };
}
