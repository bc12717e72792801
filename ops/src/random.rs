//! Operators that draw random numbers. `optask::seed` makes them repeatable.

use crate::prelude::*;

/// Zeroes each element with probability `p`, and scales the rest to keep the mean.
#[op_task(require(0.0 <= p && p <= 1.0, "`p` must be between 0 and 1"), forward {
    y[..] = if noise[..] < p { 0.0 } else { x[..] / (1.0 - p) };
})]
pub struct Dropout {
    #[input([..])]
    x: Tensor,
    #[random([..])]
    noise: Tensor,
    #[output([..])]
    y: Tensor,
    /// The probability that an element is dropped.
    #[arg(default = 0.5)]
    p: f32,
}

/// Uniform f32 numbers in [0, 1).
#[op_task(compose)]
pub struct Rand {
    #[output(f32)]
    y: Tensor,
    /// The shape of the result.
    #[arg]
    shape: Vec<usize>,
}

impl Compose for Rand {
    fn compose(&self) -> Result<Tensor> {
        UniformLike::new(&Tensor::zeros(&self.shape)?).apply()
    }
}

/// Uniform numbers in [0, 1), in the shape of `x`: the formula of `Rand`.
#[op_task(forward { y[..] = u[..]; })]
struct UniformLike {
    #[input([..], untrainable)]
    x: Tensor,
    #[random([..])]
    u: Tensor,
    #[output([..], f32)]
    y: Tensor,
}

/// Normal f32 numbers with mean 0 and variance 1.
#[op_task(compose)]
pub struct Randn {
    #[output(f32)]
    y: Tensor,
    /// The shape of the result.
    #[arg]
    shape: Vec<usize>,
}

impl Compose for Randn {
    fn compose(&self) -> Result<Tensor> {
        NormalLike::new(&Tensor::zeros(&self.shape)?).apply()
    }
}

/// Normal numbers in the shape of `x`, by the Box-Muller transform: the formula of `Randn`.
#[op_task(forward { y[..] = sqrt(-2.0 * ln1p(-u[..])) * cos(2.0 * PI * v[..]); })]
struct NormalLike {
    #[input([..], untrainable)]
    x: Tensor,
    #[random([..])]
    u: Tensor,
    #[random([..])]
    v: Tensor,
    #[output([..], f32)]
    y: Tensor,
}
