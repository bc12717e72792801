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

/// Uniform whole numbers from `low` up to but not including `high`, as i64.
#[op_task(compose)]
pub struct RandInt {
    #[output(i64)]
    y: Tensor,
    /// The shape of the result.
    #[arg]
    shape: Vec<usize>,
    /// The least number.
    #[arg]
    low: i64,
    /// One more than the greatest.
    #[arg]
    high: i64,
}

impl Compose for RandInt {
    fn compose(&self) -> Result<Tensor> {
        let Self { shape, low, high } = self;
        let Some(count @ 1..) = high.checked_sub(*low) else {
            let message =
                format!("{low}..{high} must hold at least one number, and fewer than 2^63");
            return Err(Error::invalid("RandInt", message));
        };
        IntegerLike::new(&Tensor::zeros(shape)?, *low, count).apply()
    }
}

/// Uniform whole numbers in the shape of `x`, from 21 bits of each draw: the formula of `RandInt`.
#[op_task(require(count >= 1), forward {
    let bits[..] = (int(u[..] * 2097152.0) * 2097152 + int(v[..] * 2097152.0)) * 2097152
        + int(w[..] * 2097152.0);
    y[..] = low + bits[..] % count;
})]
struct IntegerLike {
    #[input([..], untrainable)]
    x: Tensor,
    #[random([..])]
    u: Tensor,
    #[random([..])]
    v: Tensor,
    #[random([..])]
    w: Tensor,
    #[output([..], i64)]
    y: Tensor,
    #[arg(dynamic)]
    low: i64,
    #[arg(dynamic)]
    count: i64,
}
