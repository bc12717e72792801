//! Activation functions.
//!
//! Those that multiply `x` by a gate keep the two apart far from 0, where the gate or its slope is 0
//! and would turn an infinite `x` into NaN.

use crate::prelude::*;

/// Replaces negative elements by 0. Its gradient at 0 is 0.
#[op_task(forward { y[..] = if x[..] <= 0.0 { 0.0 } else { x[..] }; })]
pub struct Relu {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Scales negative elements by `slope`.
#[op_task(forward {
    y[..] = if x[..] > 0.0 { x[..] } else if slope == 0.0 && x[..] <= 0.0 { 0.0 } else { slope * x[..] };
})]
pub struct LeakyRelu {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// The slope below 0.
    #[arg(default = 0.01)]
    slope: f64,
}

/// Scales negative elements by learned slopes.
#[op_task(forward {
    y[..] = if x[..] > 0.0 { x[..] } else if slope[..] == 0.0 && x[..] == -INFINITY { 0.0 } else { slope[..] * x[..] };
})]
pub struct PRelu {
    #[input([..])]
    x: Tensor,
    #[weight([..], broadcast)]
    slope: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The exponential linear unit, which bends negative elements towards `-alpha`.
#[op_task(forward { y[..] = if x[..] > 0.0 { x[..] } else { alpha * expm1(x[..]) }; })]
pub struct Elu {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// How far below 0 the result can go.
    #[arg(default = 1.0)]
    alpha: f64,
}

/// The logistic function of each element.
#[op_task(forward { y[..] = sigmoid(x[..]); })]
pub struct Sigmoid {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Each element times its sigmoid.
#[op_task(forward {
    y[..] = if x[..] < -128.0 { 0.0 } else { x[..] * if x[..] > 128.0 { 1.0 } else { sigmoid(x[..]) } };
})]
pub struct Silu {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// `ln(1 + exp(beta * x)) / beta`, a smooth `Relu`.
#[op_task(require(beta.or(1.0) != 0.0, "`beta` must not be 0"), forward {
    let scaled[..] = x[..] * beta.or(1.0);
    y[..] = if scaled[..] > 20.0 { x[..] } else { ln1p(exp(scaled[..])) / beta.or(1.0) };
})]
pub struct Softplus {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// How sharp the bend is. The default is 1.
    #[arg]
    beta: Option<f64>,
}

/// The logarithm of each element's sigmoid.
#[op_task(forward { y[..] = if x[..] > 0.0 { -ln1p(exp(-x[..])) } else { x[..] - ln1p(exp(x[..])) }; })]
pub struct LogSigmoid {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Each element times the `tanh` of its softplus, which is a ratio of polynomials in `exp(x)`.
#[op_task(forward {
    y[..] = if x[..] < -750.0 {
        0.0
    } else if x[..] > 20.0 {
        x[..]
    } else {
        let rise = exp(x[..]) * (exp(x[..]) + 2.0);
        // Far above 0, the slope of the first form would be a difference of close numbers.
        x[..] * if x[..] < 0.0 { rise / (rise + 2.0) } else { 1.0 - 2.0 / (rise + 2.0) }
    };
})]
pub struct Mish {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Each element times the chance that a standard normal number is below it.
///
/// The tanh approximation is written with `sigmoid`, because `1 + tanh` cancels far below 0.
#[op_task(forward {
    y[..] = if x[..] < -20.0 {
        0.0
    } else {
        x[..] * if x[..] > 20.0 {
            1.0
        } else if tanh {
            sigmoid(sqrt(8.0 / PI) * (x[..] + 0.044715 * x[..] * x[..] * x[..]))
        } else {
            0.5 * (1.0 + erf(x[..] * sqrt(0.5)))
        }
    };
})]
pub struct Gelu {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// Whether to use the tanh approximation.
    #[arg(default = false)]
    tanh: bool,
}

/// `silu(a) * b`, the gate of a Llama feed-forward block.
#[op_task(
    forward {
        let floored[..] = if a[..] < -128.0 { -128.0 } else { a[..] };
        y[..] = floored[..] * sigmoid(a[..]) * b[..];
    },
    // The slope of the gate is 0 long before `a` is infinite. A bound in the forward would cost a tenth more.
    backward {
        let bounded[..] = if a[..] > 128.0 { 128.0 } else { floored[..] };
        a.grad[..] = y.grad[..] * b[..] * (sigmoid(a[..]) * (1.0 + bounded[..] * (1.0 - sigmoid(a[..]))));
    }
)]
pub struct SwiGlu {
    #[input([..])]
    a: Tensor,
    #[input([..])]
    b: Tensor,
    #[output([..])]
    y: Tensor,
}
