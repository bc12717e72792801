//! Turns integer division and remainder by a positive divisor into shifts, masks and unsigned
//! division, in 32 bits where the operands fit.

use super::{FunctionContext, Outcome};
use crate::base::{BinaryOp, DType, Result};
use crate::ir::{BitOp, Bounds, Builder, Function, Op, Stmt, Var, any_stmt};

pub(super) fn run(function: &mut Function, context: &mut FunctionContext) -> Result<Outcome> {
    let bounds = context.analysis::<Bounds>(function);
    if !any_stmt(&function.body, |stmt| division(stmt, &bounds).is_some()) {
        return Ok(Outcome::Unchanged);
    }
    Builder::expand(function, |b, stmt| match division(&stmt, &bounds) {
        Some((var, op, dividend, divisor)) => {
            let op = cheapen(b, &bounds, op, dividend, divisor);
            b.push(Stmt::Let { var, op });
        }
        None => b.push(stmt),
    });
    Ok(Outcome::Changed)
}

/// Floats have no bounds, so their divisors never count as positive.
fn division(stmt: &Stmt, bounds: &Bounds) -> Option<(Var, BinaryOp, Var, Var)> {
    match *stmt {
        Stmt::Let { var, op: Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), a, b) }
            if bounds.get(b).min > 0 =>
        {
            Some((var, op, a, b))
        }
        _ => None,
    }
}

fn cheapen(b: &mut Builder, bounds: &Bounds, op: BinaryOp, dividend: Var, divisor: Var) -> Op {
    if let Some(power) = bounds.constant(divisor).filter(|value| value.count_ones() == 1) {
        return match op {
            BinaryOp::Div => {
                Op::Bits(BitOp::Shr, dividend, b.int_like(dividend, power.ilog2().into()))
            }
            _ => Op::Bits(BitOp::And, dividend, b.int_like(dividend, power - 1)),
        };
    }
    let signed = bounds.get(dividend).min < 0;
    let narrow = [dividend, divisor].iter().all(|&var| bounds.get(var).fits(DType::I32));
    if narrow && b.dtype_of(dividend) == DType::I64 {
        let [dividend, divisor] = [dividend, divisor].map(|var| b.cast(DType::I32, var));
        let op = divide(b, op, signed, dividend, divisor);
        return Op::Cast(b.define(b.type_of(dividend).clone(), op));
    }
    divide(b, op, signed, dividend, divisor)
}

fn divide(b: &mut Builder, op: BinaryOp, signed: bool, dividend: Var, divisor: Var) -> Op {
    let quotient = if signed {
        // For a negative x, x / d rounded down is the complement of (the complement of x) / d.
        let top = b.int_like(dividend, 8 * b.dtype_of(dividend).size() as i64 - 1);
        let sign = b.bits(BitOp::Shr, dividend, top);
        let size = b.bits(BitOp::Xor, dividend, sign);
        Op::Bits(BitOp::Xor, b.bits(BitOp::Udiv, size, divisor), sign)
    } else {
        Op::Bits(BitOp::Udiv, dividend, divisor)
    };
    if op == BinaryOp::Div {
        return quotient;
    }
    let quotient = b.define(b.type_of(dividend).clone(), quotient);
    Op::Binary(BinaryOp::Sub, dividend, b.binary(BinaryOp::Mul, quotient, divisor))
}
