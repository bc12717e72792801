//! Functions of one element.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("Abs", 6, "N -> N", |_| exact(i64::wrapping_abs, f64::abs, Tensor::abs)),
    row("Neg", 6, "N -> N", |_| exact(i64::wrapping_neg, |x| -x, |x| -x)),
    row("Ceil", 6, "F -> F", |_| exact(|x| x, f64::ceil, |x| Ceil::new(x).apply())),
    row("Floor", 6, "F -> F", |_| exact(|x| x, f64::floor, |x| Floor::new(x).apply())),
    row("Round", 11, "F -> F", |_| exact(|x| x, f64::round_ties_even, |x| Round::new(x).apply())),
    row("Sqrt", 6, "F -> F", |_| exact(|x| x, f64::sqrt, Tensor::sqrt)),
    row("Reciprocal", 6, "F -> F", |_| exact(|x| x, f64::recip, |x| 1.0 / x)),
    row("Sign", 9, "N -> N", |_| unary(|x| Sign::new(x).apply())),
    row("Exp", 6, "F -> F", |_| unary(Tensor::exp)),
    row("Expm1", 29, "F -> F", |_| unary(|x| Expm1::new(x).apply())),
    row("Log", 6, "F -> F", |_| unary(Tensor::log)),
    row("Log1p", 29, "F -> F", |_| unary(|x| Log1p::new(x).apply())),
    row("Erf", 9, "F -> F", |_| unary(Tensor::erf)),
    row("Sin", 7, "F -> F", |_| unary(Tensor::sin)),
    row("Cos", 7, "F -> F", |_| unary(Tensor::cos)),
    row("Tan", 7, "F -> F", |_| unary(|x| Tan::new(x).apply())),
    row("Asin", 7, "F -> F", |_| unary(|x| Asin::new(x).apply())),
    row("Acos", 7, "F -> F", |_| unary(|x| Acos::new(x).apply())),
    row("Atan", 7, "F -> F", |_| unary(|x| Atan::new(x).apply())),
    row("Sinh", 9, "F -> F", |_| unary(|x| Sinh::new(x).apply())),
    row("Cosh", 9, "F -> F", |_| unary(|x| Cosh::new(x).apply())),
    row("Tanh", 6, "F -> F", |_| unary(Tensor::tanh)),
    row("Asinh", 9, "F -> F", |_| unary(|x| Asinh::new(x).apply())),
    row("Acosh", 9, "F -> F", |_| unary(|x| Acosh::new(x).apply())),
    row("Atanh", 9, "F -> F", |_| unary(|x| Atanh::new(x).apply())),
    row("IsNaN", 9, "F -> B", |_| unary(|x| IsNaN::new(x).apply())),
    row("IsInf", 10, "F -> B", |node| {
        let (low, high) = (node.flag("detect_negative", true), node.flag("detect_positive", true));
        unary(move |x| IsInf::new(x, low, high).apply())
    }),
];

/// A function that the host computes to the same bits as any device.
fn exact(
    int: fn(i64) -> i64,
    float: fn(f64) -> f64,
    device: fn(&Tensor) -> Result<Tensor>,
) -> Kernel {
    let element = move |element: &Number| match *element {
        Number::Int(x) => Number::Int(int(x)),
        Number::Float(x) => Number::Float(float(x)),
    };
    let host =
        move |x: &Array| Some(Array::new(x.dtype, x.shape.clone(), x.elements.iter().map(element)));
    one(move |call| call.value(0)?.either(host, device))
}

maps! {
    Ceil(x) { ceil(x[..]) }
    Floor(x) { floor(x[..]) }
    Round(x) { round(x[..]) }
    Sign(x: any) -> any { if x[..] > 0 { 1 } else if x[..] < 0 { -1 } else { x[..] * 0 } }
    Expm1(x) { expm1(x[..]) }
    Log1p(x) { ln1p(x[..]) }
    Tan(x) { tan(x[..]) }
    Asin(x) { asin(x[..]) }
    Acos(x) { acos(x[..]) }
    Atan(x) { atan(x[..]) }
    Sinh(x) { sinh(x[..]) }
    Cosh(x) { cosh(x[..]) }
    // From 1e9 on, 1 is lost beside the square, which would soon overflow.
    Asinh(x) {
        let side = if x[..] < 0.0 { -1.0 } else { 1.0 };
        let v = side * x[..];
        side * if v > 1e9 { ln(v) + ln(2.0) } else { ln1p(v + v * v / (1.0 + sqrt(1.0 + v * v))) }
    }
    Acosh(x) {
        let over = x[..] - 1.0;
        if over > 1e9 { ln(x[..]) + ln(2.0) } else { ln1p(over + sqrt(over) * sqrt(over + 2.0)) }
    }
    Atanh(x) { 0.5 * (ln1p(x[..]) - ln1p(-x[..])) }
    IsNaN(x) -> bool { is_nan(x[..]) }
    IsInf(x; low: bool, high: bool) -> bool { low && x[..] == -INFINITY || high && x[..] == INFINITY }
}
