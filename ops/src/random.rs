//! Operators that draw random numbers. `optask::seed` makes them repeatable.

use crate::TensorOps;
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
    p: f64,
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

/// Uniform f32 numbers from the lesser bound up to but not including the greater.
#[track_caller]
pub(crate) fn uniform(shape: &[usize], first: f32, second: f32) -> Result<Tensor> {
    if !first.is_finite() || !second.is_finite() {
        let message = format!("the bounds must be finite, but they are {first} and {second}");
        return Err(Error::invalid("uniform", message));
    }
    let (low, high) = (first.min(second), first.max(second));
    let last = high.next_down().max(low);
    let span = f64::from(high) - f64::from(low);
    // What rounds to `high` goes to `low`, which has only half a share of its own.
    let cutoff = 1.0 - 0.5 * (f64::from(high) - f64::from(last)) / span;
    let stretch = if (high - low).is_finite() { 1.0 } else { 2.0 };
    let span = high / stretch - low / stretch;
    Spread::new(&Tensor::rand(shape)?, low, last, span, stretch, cutoff as f32).apply()
}

/// Spreads numbers in [0, 1) over `stretch * span` from `low`: the formula of `uniform`.
#[op_task(forward {
    y[..] = if u[..] < cutoff { min((u[..] * span + low / stretch) * stretch, last) } else { low };
})]
struct Spread {
    #[input([..], f32, untrainable)]
    u: Tensor,
    #[output([..], f32)]
    y: Tensor,
    #[arg]
    low: f32,
    /// The greatest result.
    #[arg]
    last: f32,
    #[arg]
    span: f32,
    #[arg]
    stretch: f32,
    /// From here on, `u` gives `low`.
    #[arg]
    cutoff: f32,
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
        let Self { ref shape, low, high } = *self;
        if low >= high {
            let message = format!("{low}..{high} must hold at least one number");
            return Err(Error::invalid("RandInt", message));
        }
        let (runs, rest) = (high.abs_diff(low) >> 24, high.abs_diff(low) % (1 << 24));
        IntegerLike::new(&Tensor::zeros(shape)?, low, runs as i64, rest as i64).apply()
    }
}

/// Uniform whole numbers in the shape of `x`: the formula of `RandInt`.
///
/// It multiplies their count, `runs * 2²⁴ + rest`, by a fraction of four digits in base 2²⁴, and keeps the
/// whole part. No number is then likelier than another by more than one part in 2³². Each carry is below
/// the count, but may wrap as an i64, which the mask of 40 bits undoes.
#[op_task(forward {
    fn carried(below, uniform) {
        let digit = int(uniform * 16777216.0);
        digit * runs + (below >> 24 & 0xff_ffff_ffff) + ((digit * rest + (below & 0xff_ffff)) >> 24)
    }
    y[..] = low + carried(carried(carried(carried(0, u[.., 0]), u[.., 1]), u[.., 2]), u[.., 3]);
})]
struct IntegerLike {
    #[input([..], untrainable)]
    x: Tensor,
    #[random([.., 4])]
    u: Tensor,
    #[output([..], i64)]
    y: Tensor,
    #[arg(dynamic)]
    low: i64,
    #[arg(dynamic)]
    runs: i64,
    #[arg(dynamic)]
    rest: i64,
}
