//! Functions of one element, or of a pair.

use crate::prelude::*;

functions! {
    pub(crate) mod factors {
        // A term with no weight is left out, even if it is infinite.
        fn weigh(factor, term) { if factor == 0.0 { 0.0 } else { factor * term } }
    }
}

/// The absolute value of each element. Its gradient at 0 is 0.
#[op_task(forward { y[..] = abs(x[..]); })]
pub struct Abs {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    y: Tensor,
}

/// The exponential of each element.
#[op_task(forward { y[..] = exp(x[..]); })]
pub struct Exp {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The natural logarithm of each element.
#[op_task(forward { y[..] = ln(x[..]); })]
pub struct Log {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The square root of each element.
#[op_task(forward { y[..] = sqrt(x[..]); })]
pub struct Sqrt {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// One over the square root of each element.
#[op_task(forward { y[..] = rsqrt(x[..]); })]
pub struct Rsqrt {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The sine of each element.
#[op_task(forward { y[..] = sin(x[..]); })]
pub struct Sin {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The cosine of each element.
#[op_task(forward { y[..] = cos(x[..]); })]
pub struct Cos {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The hyperbolic tangent of each element.
#[op_task(forward { y[..] = tanh(x[..]); })]
pub struct Tanh {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The error function of each element.
#[op_task(forward { y[..] = erf(x[..]); })]
pub struct Erf {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Keeps each element between two bounds. Its gradient at a bound is 0.
#[op_task(forward {
    // Not `clamp`: an infinite element would be at a bound that is absent.
    let raised[..] = if min.is_some() && (x[..] <= min || is_nan(min)) { min } else { x[..] };
    y[..] = if max.is_some() && (raised[..] >= max || is_nan(max)) { max } else { raised[..] };
})]
pub struct Clamp {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// The lower bound, if any.
    #[arg(some_f32)]
    min: Option<f64>,
    /// The upper bound, if any.
    #[arg(some_f32)]
    max: Option<f64>,
}

/// Raises `a` to the power `b`, with broadcasting.
#[op_task(forward { y[..] = powf(a[..], b[..]); })]
pub struct Pow {
    #[input([..], broadcast)]
    a: Tensor,
    #[input([..], broadcast)]
    b: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Raises each element to one power.
#[op_task(forward { y[..] = powf(x[..], exponent); })]
pub struct PowScalar {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// The power.
    #[arg]
    exponent: f64,
}

/// The larger of each pair, with broadcasting. A tied pair shares the gradient.
#[op_task(forward { y[..] = max(a[..], b[..]); })]
pub struct Maximum {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], any)]
    y: Tensor,
}

/// The smaller of each pair, with broadcasting. A tied pair shares the gradient.
#[op_task(forward { y[..] = min(a[..], b[..]); })]
pub struct Minimum {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], any)]
    y: Tensor,
}

/// Whether `a` equals `b`, with broadcasting.
#[op_task(forward { y[..] = a[..] == b[..]; })]
pub struct Equal {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether `a` is less than `b`, with broadcasting.
#[op_task(forward { y[..] = a[..] < b[..]; })]
pub struct Less {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether `a` is greater than `b`, with broadcasting.
#[op_task(forward { y[..] = a[..] > b[..]; })]
pub struct Greater {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether `a` differs from `b`, with broadcasting.
#[op_task(forward { y[..] = a[..] != b[..]; })]
pub struct NotEqual {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether `a` is at most `b`, with broadcasting.
#[op_task(forward { y[..] = a[..] <= b[..]; })]
pub struct LessEqual {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether `a` is at least `b`, with broadcasting.
#[op_task(forward { y[..] = a[..] >= b[..]; })]
pub struct GreaterEqual {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether both `a` and `b` hold, with broadcasting.
#[op_task(forward { y[..] = a[..] && b[..]; })]
pub struct LogicalAnd {
    #[input([..], bool, broadcast)]
    a: Tensor,
    #[input([..], bool, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether `a` or `b` holds, with broadcasting.
#[op_task(forward { y[..] = a[..] || b[..]; })]
pub struct LogicalOr {
    #[input([..], bool, broadcast)]
    a: Tensor,
    #[input([..], bool, broadcast)]
    b: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Whether each element is false.
#[op_task(forward { y[..] = !x[..]; })]
pub struct LogicalNot {
    #[input([..], bool)]
    x: Tensor,
    #[output([..], bool)]
    y: Tensor,
}

/// Takes `a` where `cond` holds and `b` elsewhere, with broadcasting.
#[op_task(forward { y[..] = if cond[..] { a[..] } else { b[..] }; })]
pub struct Where {
    #[input([..], bool, broadcast)]
    cond: Tensor,
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], any)]
    y: Tensor,
}
