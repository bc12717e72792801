//! The standard operators of optask, written with its public API alone.
//!
//! Users depend on `optask`, which has these as `optask::ops`. An operator that depends on rank or on
//! an `axis` is a composite: it arranges views around a private one in index notation.

extern crate optask_core as optask;

mod activation;
mod attention;
mod compositions;
mod convolution;
mod divergence;
mod elementwise;
mod group_norm;
mod indexing;
mod interpolation;
mod linear;
mod loss;
mod methods;
mod movement;
mod normalization;
mod pooling;
mod random;
mod ranges;
mod recurrence;
mod reduction;
mod resizing;
mod rotary;
mod sampling;
mod sliding;
mod softmax;
mod sorting;
mod subscript;
mod transposed;
mod window;

pub use activation::{
    Elu, Gelu, LeakyRelu, LogSigmoid, Mish, PRelu, Relu, Sigmoid, Silu, Softplus, SwiGlu,
};
pub use attention::Attention;
pub use convolution::{Conv, Conv2d};
pub use divergence::{BceLoss, BceWithLogits, KlDivLoss, MseLoss, SmoothL1Loss};
pub use elementwise::{
    Abs, Clamp, Cos, Equal, Erf, Exp, Greater, GreaterEqual, Less, LessEqual, Log, LogicalAnd,
    LogicalNot, LogicalOr, Maximum, Minimum, NotEqual, Pow, PowScalar, Rsqrt, Sin, Sqrt, Tanh,
    Where,
};
pub use group_norm::{GroupNorm, Normalize};
pub use indexing::{Aggregate, Embedding, Gather, IndexSelect, ScatterAdd};
pub use interpolation::{Interpolate, Interpolation};
pub use linear::{Linear, Matmul};
pub use loss::{CrossEntropy, NllLoss};
pub use methods::TensorOps;
pub use movement::{
    Broadcast, Cast, Concat, Flatten, Pad, Reshape, Reverse, Slice, Split, Squeeze, Stack,
    Transpose, Unsqueeze,
};
pub use normalization::{BatchNorm, LayerNorm, RmsNorm};
pub use optask::arithmetic::{Add, Div, Mul, Neg, Sub};
pub use pooling::{AvgPool, AvgPool2d, MaxPool, MaxPool2d};
pub use random::{Dropout, Rand, RandInt, Randn};
pub use ranges::{Arange, Eye, Linspace};
pub use recurrence::{CumSum, LinearRecurrence};
pub use reduction::{ArgMax, LogSumExp, Max, Mean, Min, Prod, Sum, Variance};
pub use resizing::{AdaptiveAvgPool, AdaptiveMaxPool};
pub use rotary::Rope;
pub use sampling::Sample;
pub use softmax::{LogSoftmax, Softmax};
pub use sorting::{ArgSort, Sort, TopK};
pub use subscript::Subscript;
pub use transposed::ConvTranspose;
pub use window::{DynamicSlice, DynamicUpdateSlice};

/// The part of `optask::prelude` that operators need.
mod prelude {
    pub use optask::{Compose, DType, Error, Float, Result, Tensor};
    pub use optask_macros::{functions, op_task};
}
