//! The standard operators of optask, written with its public API alone.
//!
//! Users depend on `optask`, which has these as `optask::ops`. An operator that depends on rank or on
//! an `axis` is a composite: it arranges views around a private one in index notation.

extern crate optask_core as optask;

mod activation;
mod attention;
mod convolution;
mod elementwise;
mod indexing;
mod linear;
mod loss;
mod methods;
mod movement;
mod normalization;
mod random;
mod ranges;
mod recurrence;
mod reduction;
mod rotary;
mod sampling;
mod softmax;
mod sorting;
mod subscript;
mod window;

pub use activation::{Elu, Gelu, LeakyRelu, Relu, Sigmoid, Silu, Softplus, SwiGlu};
pub use attention::Attention;
pub use convolution::{AvgPool2d, Conv2d, MaxPool2d};
pub use elementwise::{
    Abs, Clamp, Cos, Equal, Erf, Exp, Greater, GreaterEqual, Less, LessEqual, Log, LogicalAnd,
    LogicalNot, LogicalOr, Maximum, Minimum, NotEqual, Pow, PowScalar, Rsqrt, Sin, Sqrt, Tanh,
    Where,
};
pub use indexing::{Aggregate, Embedding, Gather, IndexSelect, ScatterAdd};
pub use linear::{Linear, Matmul};
pub use loss::{BceWithLogits, CrossEntropy, MseLoss};
pub use methods::TensorOps;
pub use movement::{
    Broadcast, Cast, Concat, Flatten, Pad, Reshape, Reverse, Slice, Split, Squeeze, Stack,
    Transpose, Unsqueeze,
};
pub use normalization::{BatchNorm, LayerNorm, RmsNorm};
pub use optask::arithmetic::{Add, Div, Mul, Neg, Sub};
pub use random::{Dropout, Rand, RandInt, Randn};
pub use ranges::{Arange, Eye, Linspace};
pub use recurrence::{CumSum, LinearRecurrence};
pub use reduction::{ArgMax, LogSumExp, Max, Mean, Min, Prod, Sum, Variance};
pub use rotary::Rope;
pub use sampling::Sample;
pub use softmax::{LogSoftmax, Softmax};
pub use sorting::{ArgSort, Sort, TopK};
pub use subscript::Subscript;
pub use window::{DynamicSlice, DynamicUpdateSlice};

/// The part of `optask::prelude` that operators need.
mod prelude {
    pub use optask::{Compose, DType, Error, Float, Result, Tensor};
    pub use optask_macros::{functions, op_task};
}
