//! Arithmetic between tensors, which broadcast.

use super::prelude::*;
use Number::{Float, Int};

pub const ROWS: &[Row] = &[
    row("Add", 7, "N N -> N", |_| folded(add, add_tensors)),
    row("Sum", 8, "F* -> F", |_| folded(add, add_tensors)),
    row("Mean", 8, "F* -> F", |_| one(mean)),
    row("Sub", 7, "N N -> N", |_| folded(subtract, subtract_tensors)),
    row("Mul", 7, "N N -> N", |_| folded(multiply, multiply_tensors)),
    row("Div", 7, "N N -> N", |_| folded(divide, divide_tensors)),
    row("Max", 8, "=N* -> N", |_| folded(larger, |a, b| a.tensor()?.maximum(&b.tensor()?))),
    row("Min", 8, "=N* -> N", |_| folded(smaller, |a, b| a.tensor()?.minimum(&b.tensor()?))),
    row("Mod", 10, "N N -> N", remainder),
    row("Pow", 7, "N =N2 -> N", |_| folded(power, power_tensors)),
    row("Clip", 11, "N =N? =N? -> N", |_| one(clip)),
];

/// It gives nothing where only a device knows the result, or the error.
type OnHost = fn(Number, Number) -> Option<Number>;

/// Combines all inputs from the left.
fn folded(host: OnHost, device: fn(&Value, &Value) -> Result<Tensor>) -> Kernel {
    one(move |call| {
        let first = call.value(0)?;
        let dtype = first.dtype();
        let step = |all: Number, &next: &Number| Some(host(all, next)?.cast(dtype));
        if let Some(known) = on_host(call, dtype, |all| all[1..].iter().try_fold(all[0], step)) {
            return Ok(known);
        }
        (1..call.inputs()).try_fold(first, |all, next| Ok(device(&all, &call.value(next)?)?.into()))
    })
}

pub fn add(a: Number, b: Number) -> Option<Number> {
    Some(if let (Int(a), Int(b)) = (a, b) {
        Int(a.wrapping_add(b))
    } else {
        Float(a.float() + b.float())
    })
}

fn subtract(a: Number, b: Number) -> Option<Number> {
    Some(if let (Int(a), Int(b)) = (a, b) {
        Int(a.wrapping_sub(b))
    } else {
        Float(a.float() - b.float())
    })
}

pub fn multiply(a: Number, b: Number) -> Option<Number> {
    Some(if let (Int(a), Int(b)) = (a, b) {
        Int(a.wrapping_mul(b))
    } else {
        Float(a.float() * b.float())
    })
}

fn divide(a: Number, b: Number) -> Option<Number> {
    if let (Int(a), Int(b)) = (a, b) {
        a.checked_div(b).map(Int)
    } else {
        Some(Float(a.float() / b.float()))
    }
}

pub fn larger(a: Number, b: Number) -> Option<Number> {
    Some(if a.partial_cmp(&b)?.is_lt() { b } else { a })
}

pub fn smaller(a: Number, b: Number) -> Option<Number> {
    Some(if a.partial_cmp(&b)?.is_gt() { b } else { a })
}

fn power(a: Number, b: Number) -> Option<Number> {
    match (a, b) {
        (Int(a), Int(b)) => Some(Int(a.wrapping_pow(b.try_into().ok()?))),
        _ => Some(Float(a.float().powf(b.float()))),
    }
}

/// `tensor`, and `other` as a launch parameter, if it is one float of the same type that adds no axis.
fn with_number<'a>(tensor: &'a Value, other: &Value) -> Option<(&'a Tensor, f64)> {
    match (tensor, other.known_number()?) {
        (Value::Tensor(x), Float(number))
            if other.rank() <= x.rank() && other.dtype() == x.dtype() =>
        {
            Some((x, number))
        }
        _ => None,
    }
}

fn add_tensors(a: &Value, b: &Value) -> Result<Tensor> {
    match with_number(a, b).or(with_number(b, a)) {
        Some((x, number)) => x + number,
        None => a.tensor()? + b.tensor()?,
    }
}

fn subtract_tensors(a: &Value, b: &Value) -> Result<Tensor> {
    with_number(a, b).map_or_else(|| a.tensor()? - b.tensor()?, |(x, number)| x - number)
}

fn multiply_tensors(a: &Value, b: &Value) -> Result<Tensor> {
    match with_number(a, b).or(with_number(b, a)) {
        Some((x, number)) => x * number,
        None => a.tensor()? * b.tensor()?,
    }
}

fn divide_tensors(a: &Value, b: &Value) -> Result<Tensor> {
    match with_number(a, b) {
        Some((x, number)) => x / number,
        None if a.dtype().is_float() => a.tensor()? / b.tensor()?,
        None => Div::new(&a.tensor()?, &b.tensor()?).apply(),
    }
}

fn power_tensors(a: &Value, b: &Value) -> Result<Tensor> {
    let (x, dtype) = (a.tensor()?, a.dtype());
    let exponent = b.known_number().filter(|_| b.rank() <= a.rank() && dtype.is_float());
    match exponent.map(Number::float) {
        Some(whole) if whole.fract() == 0.0 && whole.abs() <= 4.0 => {
            WholePow::new(&x, whole as i64).apply()
        }
        Some(0.5) => Root::new(&x).apply(),
        Some(other) => x.powf(other),
        None if !dtype.is_float() && !b.dtype().is_float() => {
            IntegerPow::new(&x.cast(DType::I64)?, &b.tensor()?).apply()?.cast(dtype)
        }
        None => {
            let x = if b.dtype() == DType::F64 { x.cast(DType::F64)? } else { wide(&x)? };
            x.pow(&b.tensor()?.cast(x.dtype())?)?.cast(dtype)
        }
    }
}

fn mean(call: &Call<'_>) -> Result<Tensor> {
    let first = call.tensor(0)?;
    let sum =
        (1..call.inputs()).try_fold(wide(&first)?, |sum, next| sum + wide(&call.tensor(next)?))?;
    (sum / call.inputs() as f64)?.cast(first.dtype())
}

fn remainder(node: &mut Node<'_, '_>) -> Kernel {
    if node.flag("fmod", false) {
        let host =
            |a, b| if let (Int(a), Int(b)) = (a, b) { a.checked_rem(b).map(Int) } else { None };
        return folded(host, |a, b| match a.dtype().is_float() {
            true => Fmod::new(&a.tensor()?, &b.tensor()?).apply(),
            false => IntegerFmod::new(&a.tensor()?, &b.tensor()?).apply(),
        });
    }
    let host = |a, b| {
        let (Int(a), Int(b)) = (a, b) else { return None };
        let rest = a.checked_rem(b)?;
        Some(Int(if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }))
    };
    folded(host, |a, b| Mod::new(&a.tensor()?, &b.tensor()?).apply())
}

/// Where the bounds cross, the upper one wins.
fn clip(call: &Call<'_>) -> Result<Value> {
    let (x, [low, high]) = (call.value(0)?, [1, 2].map(|input| call.optional(input)));
    let number =
        |bound: &Option<Value>| bound.as_ref().map_or(Some(None), |it| it.known_number().map(Some));
    let numbers = number(&low).zip(number(&high));
    let host = |x: &Array| {
        let (low, high) = numbers?;
        Array::from_fn(x.dtype, x.shape.clone(), |position| {
            let element = x.broadcast_at(position);
            let raised = larger(element, low.unwrap_or(element))?;
            smaller(raised, high.unwrap_or(raised))
        })
    };
    x.either(host, |x| match numbers {
        Some((low, high)) if x.dtype().is_float() => {
            let clamp = low.into_iter().fold(ops::Clamp::new(x), |it, low| it.min(low.float()));
            high.into_iter().fold(clamp, |it, high| it.max(high.float())).apply()
        }
        _ => {
            let scalar = |bound: &Value| bound.reshape(&[])?.tensor();
            let raised = low.iter().try_fold(x.clone(), |x, low| x.maximum(&scalar(low)?))?;
            high.iter().try_fold(raised, |x, high| x.minimum(&scalar(high)?))
        }
    })
}

maps! {
    // A formula's division rounds down, and ONNX's towards 0.
    Div(a: any, b: any) -> any {
        let down = a[..] / b[..];
        if down < 0 && down * b[..] != a[..] { down + 1 } else { down }
    }
    Mod(a: any, b: any) -> any { a[..] % b[..] }
    IntegerFmod(a: any, b: any) -> any {
        let rest = a[..] % b[..];
        if rest != 0 && (a[..] < 0) != (b[..] < 0) { rest - b[..] } else { rest }
    }
    Fmod(a, b) { a[..] % if a[..] < 0.0 || 1.0 / a[..] < 0.0 { -abs(b[..]) } else { abs(b[..]) } }
    WholePow(x; exponent: i64) { powi(x[..], exponent) }
    // It differs from a square root at -0 and -inf.
    Root(x) { if x[..] == -INFINITY { INFINITY } else { sqrt(x[..]) + 0.0 } }
    // Past 63 factors, only a base of 0, 1 or -1 stays in range, and for those only the parity matters.
    IntegerPow(a: i64, b: int) -> i64 {
        let factors = if 0 <= b[..] && b[..] < 64 { b[..] } else { 62 + b[..] % 2 };
        if b[..] < 0 && abs(a[..]) != 1 { 0 } else { prod(|k: 63| if k < factors { a[..] } else { 1 }) }
    }
}
