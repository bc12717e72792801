//! Another `Snake`, with the same slots as that of `downstream` and a different formula.

use tensors::prelude::*;
use tensors::testing::Case;

/// A wave, with a learned height for each feature.
#[op_task(crate = tensors, forward { y[.., d] = alpha[d] * cos(x[.., d]); })]
pub struct Snake {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    alpha: Tensor,
    #[output([.., D])]
    y: Tensor,
}

tensors::check_cases!(Snake, [Case::new().range("x", -10.0..10.0)]);

/// It has the name of a standard operator.
#[op_task(crate = tensors, forward { y[..] = x[..] * sigmoid(1.702 * x[..]); })]
pub struct Gelu {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The heights of a [`Snake`].
#[derive(Module)]
#[module(crate = tensors)]
pub struct Heights {
    pub alpha: Param,
}
