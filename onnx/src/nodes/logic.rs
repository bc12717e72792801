//! Comparisons, truth values, bits and conversions.

use super::prelude::*;
use crate::file::{from_bytes, to_bytes};

pub const ROWS: &[Row] = &[
    row("Equal", 7, "T T -> B", |_| test(|a, b| a == b, Tensor::equal)),
    row("Less", 7, "N N -> B", |_| test(|a, b| a < b, Tensor::less)),
    row("LessOrEqual", 12, "N N -> B", |_| test(|a, b| a <= b, Tensor::less_equal)),
    row("Greater", 7, "N N -> B", |_| test(|a, b| a > b, Tensor::greater)),
    row("GreaterOrEqual", 12, "N N -> B", |_| test(|a, b| a >= b, Tensor::greater_equal)),
    row("And", 7, "B B -> B", |_| test(|a, b| a.is_true() && b.is_true(), Tensor::logical_and)),
    row("Or", 7, "B B -> B", |_| test(|a, b| a.is_true() || b.is_true(), Tensor::logical_or)),
    row("Xor", 7, "B B -> B", |_| test(|a, b| a != b, Tensor::not_equal)),
    row("Not", 1, "B -> B", |_| one(not)),
    row("Where", 9, "B =T =T -> T", |_| one(select)),
    row("BitwiseAnd", 18, "Z Z -> Z", |_| bits(|a, b| BitwiseAnd::new(a, b).apply())),
    row("BitwiseOr", 18, "Z Z -> Z", |_| bits(|a, b| BitwiseOr::new(a, b).apply())),
    row("BitwiseXor", 18, "Z Z -> Z", |_| bits(|a, b| BitwiseXor::new(a, b).apply())),
    row("BitwiseNot", 18, "Z -> Z", |_| unary(|x| BitwiseNot::new(x).apply()?.cast(x.dtype()))),
    row("BitShift", 11, "Z Z -> Z", |node| {
        match node.needs("direction").choice("direction", &[("LEFT", true), ("RIGHT", false)]) {
            true => bits(|a, b| BitShift::new(a, b, true).apply()),
            false => bits(|a, b| BitShift::new(a, b, false).apply()),
        }
    }),
    row("Cast", 6, "T -> _", |node| {
        let to = target(node);
        rounding(node);
        one(move |call| call.value(0)?.cast(to))
    }),
    row("CastLike", 15, "T ^T2 -> T2", |node| {
        rounding(node);
        one(|call| call.value(0)?.cast(call.value(1)?.dtype()))
    }),
    row("BitCast", 26, "~T -> _", bit_cast),
];

fn test(
    host: fn(Number, Number) -> bool,
    device: fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Kernel {
    one(move |call| match on_host(call, DType::Bool, |pair| Some(host(pair[0], pair[1]).into())) {
        Some(known) => Ok(known),
        None => device(&call.tensor(0)?, &call.tensor(1)?).map(Value::from),
    })
}

fn not(call: &Call<'_>) -> Result<Value> {
    match on_host(call, DType::Bool, |only| Some((!only[0].is_true()).into())) {
        Some(known) => Ok(known),
        None => call.tensor(0)?.logical_not().map(Value::from),
    }
}

fn select(call: &Call<'_>) -> Result<Value> {
    let choose = |all: &[Number]| Some(if all[0].is_true() { all[1] } else { all[2] });
    match on_host(call, call.value(1)?.dtype(), choose) {
        Some(known) => Ok(known),
        None => call.tensor(0)?.if_else(&call.tensor(1)?, &call.tensor(2)?).map(Value::from),
    }
}

/// The formulas give i64, whose low bits are the result.
fn bits(formula: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Kernel {
    one(move |call| formula(&call.tensor(0)?, &call.tensor(1)?)?.cast(call.value(0)?.dtype()))
}

maps! {
    BitwiseAnd(a: int, b: int) -> int { a[..] & b[..] }
    BitwiseOr(a: int, b: int) -> int { a[..] | b[..] }
    BitwiseXor(a: int, b: int) -> int { a[..] ^ b[..] }
    BitwiseNot(x: int) -> int { !x[..] }
    // A count out of range leaves only what the sign fills in.
    BitShift(a: int, b: int; is_left: bool) -> int {
        let count = b[..] & 63;
        if is_left {
            if count == b[..] { a[..] << count } else { 0 }
        } else {
            if count == b[..] { a[..] >> count } else { a[..] >> 63 }
        }
    }
}

fn target(node: &mut Node<'_, '_>) -> DType {
    let to = node.required_dtype("to");
    node.set_output_type(0, to);
    to.unwrap_or(DType::F32)
}

/// These attributes concern only the types of 8 bits and fewer, which are refused.
fn rounding(node: &mut Node<'_, '_>) {
    node.flag("saturate", true);
    node.choice("round_mode", &[("up", ()), ("down", ()), ("nearest", ())]);
}

fn bit_cast(node: &mut Node<'_, '_>) -> Kernel {
    let to = target(node);
    if let Some(from) = node.input_type(0).filter(|from| from.size() != to.size()) {
        node.refuse(format!("{from} and {to} differ in size"));
    }
    unary(move |x| {
        limits::host_elements(x.shape())?;
        ensure(x.dtype().size() == to.size(), || format!("{} and {to} differ in size", x.dtype()))?;
        from_bytes(to, x.shape(), &to_bytes(x)?)
    })
}
