//! The rewrite rules. Integer arithmetic wraps, so sums and products may be regrouped freely; a rule
//! about division or widening first checks that nothing wrapped.

use super::{Rewrite, Simplifier};
use crate::base::BinaryOp::{
    self, Add, And, Div, Eq, Le, Lt, Max, Min, Mul, Ne, Or, Pow, Rem, Sub,
};
use crate::base::{DType, Scalar, UnaryOp};
use crate::ir::{Op, Var};

/// `result = a op b`, on integers or bools.
#[derive(Clone, Copy)]
struct Binary {
    result: Var,
    op: BinaryOp,
    a: Var,
    b: Var,
}

type Rule = fn(&mut Simplifier, Binary) -> Option<Rewrite>;

fn rules_for(op: BinaryOp) -> &'static [Rule] {
    match op {
        Add => &[constant_goes_right, drop_identity, add_constants_last],
        Sub => &[compare_with_self, subtract_by_adding, cancel_term],
        Mul => &[constant_goes_right, drop_identity, multiply_through],
        Div => &[drop_identity, divide_multiples, divide_once],
        Rem => &[remainder_of_small, divide_multiples],
        Min | Max | And | Or => &[pick_by_bounds],
        Lt | Le | Eq | Ne => &[compare_with_self],
        _ => &[],
    }
}

/// The most terms of a sum that a division looks through.
const MAX_TERMS: usize = 12;

pub(super) fn rewrite(s: &mut Simplifier, result: Var, op: &Op) -> Option<Rewrite> {
    if matches!(op, Op::Const(_) | Op::Splat(_)) {
        return None;
    }
    if let Some(value) = s.bounds.constant(result) {
        return Some(Rewrite::Constant(Scalar::Int(value)));
    }
    match *op {
        Op::Binary(op, a, b) => {
            if let (Some(x), Some(y), false) =
                (s.constant(a), s.constant(b), matches!(op, Pow | BinaryOp::Atan2))
            {
                return Some(Rewrite::Constant(op.apply(x, y)));
            }
            if s.b.dtype_of(a).is_float() {
                return None;
            }
            rules_for(op).iter().find_map(|rule| rule(s, Binary { result, op, a, b }))
        }
        Op::Unary(op, a) => unary(s, op, a),
        Op::Cast(a) => cast(s, result, a),
        Op::Select { condition, then, otherwise } => match s.bounds.constant(condition) {
            Some(0) => Some(Rewrite::Value(otherwise)),
            Some(_) => Some(Rewrite::Value(then)),
            None => (then == otherwise).then_some(Rewrite::Value(then)),
        },
        Op::Load { pointer, index, mask: Some(mask) } => Some(match s.bounds.constant(mask)? {
            0 => Rewrite::Constant(Scalar::Int(0)),
            _ => Rewrite::Op(Op::Load { pointer, index, mask: None }),
        }),
        Op::Offset { pointer, index } => {
            (s.bounds.constant(index)? == 0).then_some(Rewrite::Value(pointer))
        }
        _ => None,
    }
}

fn unary(s: &Simplifier, op: UnaryOp, a: Var) -> Option<Rewrite> {
    use UnaryOp::{Abs, Ceil, Floor, IsNan, Neg, Not, Round, Sqrt};
    match (op, s.definition(a)) {
        (Not, Some(&Op::Unary(Not, x))) | (Neg, Some(&Op::Unary(Neg, x))) => {
            Some(Rewrite::Value(x))
        }
        (Abs, _) if s.bounds.get(a).min >= 0 => Some(Rewrite::Value(a)),
        (Neg | Abs | Floor | Ceil | Round | Sqrt | IsNan, _) => {
            Some(Rewrite::Constant(op.apply(s.constant(a)?)))
        }
        _ => None,
    }
}

fn cast(s: &mut Simplifier, result: Var, a: Var) -> Option<Rewrite> {
    let (from, to) = (s.b.dtype_of(a), s.b.dtype_of(result));
    if from == to {
        return Some(Rewrite::Value(a));
    }
    if let Some(value) = s.constant(a) {
        return Some(Rewrite::Constant(value));
    }
    if !matches!((from, to), (DType::I32, DType::I64) | (DType::I64, DType::I32)) {
        return None;
    }
    let exact = |var: Var| s.b.dtype_of(var) == DType::I32 || s.bounds.get(var).fits(DType::I32);
    match s.definition(a) {
        Some(&Op::Cast(x)) if s.b.dtype_of(x) == to && exact(x) => Some(Rewrite::Value(x)),
        // Leaves the constant outside, where it can become the displacement of an address.
        _ if s.bounds.get(a).fits(DType::I32) => {
            let (x, c) = s.with_constant(a, Add)?;
            let x = s.make(s.b.type_of(result).clone(), Op::Cast(x));
            Some(Rewrite::Op(Op::Binary(Add, x, s.int_like(x, c))))
        }
        _ => None,
    }
}

/// `c + x` is `x + c`, so that other rules look in one place.
fn constant_goes_right(s: &mut Simplifier, Binary { op, a, b, .. }: Binary) -> Option<Rewrite> {
    s.bounds.constant(a)?;
    Some(Rewrite::Op(Op::Binary(op, b, a)))
}

/// `x + 0`, `x * 1` and `x / 1` are `x`.
fn drop_identity(s: &mut Simplifier, Binary { op, a, b, .. }: Binary) -> Option<Rewrite> {
    let identity = if matches!(op, Add) { 0 } else { 1 };
    (s.bounds.constant(b)? == identity).then_some(Rewrite::Value(a))
}

/// `(x + c) + y` is `(x + y) + c`, so that unrolled copies share `x + y`.
fn add_constants_last(s: &mut Simplifier, Binary { a, b, .. }: Binary) -> Option<Rewrite> {
    let (left, right) = (s.with_constant(a, Add), s.with_constant(b, Add));
    let ((x, c), (y, d)) = match (left, right) {
        (None, None) => return None,
        _ => (left.unwrap_or((a, 0)), right.unwrap_or((b, 0))),
    };
    let (sum, d) = match s.bounds.constant(b) {
        Some(d) => (x, d),
        None => (s.binary(Add, x, y), d),
    };
    Some(Rewrite::Op(Op::Binary(Add, sum, s.int_like(sum, c.wrapping_add(d)))))
}

/// `x - c` is `x + -c`.
fn subtract_by_adding(s: &mut Simplifier, Binary { a, b, .. }: Binary) -> Option<Rewrite> {
    let c = s.bounds.constant(b)?;
    Some(Rewrite::Op(Op::Binary(Add, a, s.int_like(a, c.wrapping_neg()))))
}

/// `(x + y) - x` is `y`.
fn cancel_term(s: &mut Simplifier, Binary { a, b, .. }: Binary) -> Option<Rewrite> {
    match *s.definition(a)? {
        Op::Binary(Add, x, rest) | Op::Binary(Add, rest, x) if x == b => Some(Rewrite::Value(rest)),
        _ => None,
    }
}

/// `x - x`, `x < x` and the like do not depend on `x`.
fn compare_with_self(_: &mut Simplifier, Binary { op, a, b, .. }: Binary) -> Option<Rewrite> {
    (a == b).then(|| Rewrite::Constant(op.apply(Scalar::Int(0), Scalar::Int(0))))
}

/// `(x * c) * d` is `x * cd`, and `(x + c) * d` is `x * d + cd`.
fn multiply_through(s: &mut Simplifier, Binary { a, b, .. }: Binary) -> Option<Rewrite> {
    let d = s.bounds.constant(b)?;
    let (op, x, c) = match s.with_constant(a, Mul) {
        Some((x, c)) => (Mul, x, c),
        None => s.with_constant(a, Add).map(|(x, c)| (Add, s.binary(Mul, x, b), c))?,
    };
    Some(Rewrite::Op(Op::Binary(op, x, s.int_like(x, c.wrapping_mul(d)))))
}

/// `(x / c) / d` is `x / cd`.
fn divide_once(s: &mut Simplifier, Binary { a, b, .. }: Binary) -> Option<Rewrite> {
    let ((x, c), d) = (s.with_constant(a, Div)?, s.bounds.constant(b)?);
    let product =
        c.checked_mul(d).filter(|&product| c > 0 && d > 0 && product <= i32::MAX.into())?;
    Some(Rewrite::Op(Op::Binary(Div, x, s.int_like(x, product))))
}

/// `x % y` is `x` if `0 <= x < y`.
fn remainder_of_small(s: &mut Simplifier, Binary { a, b, .. }: Binary) -> Option<Rewrite> {
    let (x, y) = (s.bounds.get(a), s.bounds.get(b));
    (x.min >= 0 && x.max < y.min).then_some(Rewrite::Value(a))
}

/// `(x * kc + y) / c` is `x * k + y / c`, and `(x * kc + y) % c` is `y % c`.
fn divide_multiples(s: &mut Simplifier, Binary { result, op, a, b }: Binary) -> Option<Rewrite> {
    let (c, dtype) = (s.bounds.constant(b).filter(|&c| c > 0)?, s.b.dtype_of(result));
    let (mut pending, mut multiples, mut others) = (vec![a], Vec::new(), Vec::new());
    // The others, in any order and grouping, must not wrap either.
    let mut reach = 0i128;
    while let Some(term) = pending.pop() {
        let range = s.bounds.get(term);
        if !range.fits(dtype) || multiples.len() + others.len() + pending.len() > MAX_TERMS {
            return None;
        }
        match (s.definition(term), s.with_constant(term, Mul), range.constant()) {
            (Some(&Op::Binary(Add, x, y)), ..) => pending.extend([y, x]),
            (_, Some((x, k)), _) if k % c == 0 => multiples.push((Some(x), k / c)),
            (_, _, Some(k)) if k % c == 0 => multiples.push((None, k / c)),
            _ => {
                reach += i128::from(range.min).abs().max(range.max.into());
                others.push(term);
            }
        }
    }
    if multiples.is_empty() || reach >> (8 * dtype.size() - 1) != 0 {
        return None;
    }
    let rest = others.into_iter().reduce(|sum, term| s.binary(Add, sum, term));
    let rest = rest.unwrap_or_else(|| s.int_like(a, 0));
    let mut value = s.binary(op, rest, b);
    for (x, k) in multiples.into_iter().filter(|_| matches!(op, Div)) {
        let k = s.int_like(a, k);
        let term = x.map_or(k, |x| s.binary(Mul, x, k));
        value = s.binary(Add, value, term);
    }
    Some(Rewrite::Value(value))
}

/// `min(x, y)` is `x` if `x <= y`. For bools, `and` is `min` and `or` is `max`.
fn pick_by_bounds(s: &mut Simplifier, Binary { op, a, b, .. }: Binary) -> Option<Rewrite> {
    let (x, y) = (s.bounds.get(a), s.bounds.get(b));
    let (least, most) =
        if a == b || x.max <= y.min { (a, b) } else { (y.max <= x.min).then_some((b, a))? };
    Some(Rewrite::Value(if matches!(op, Min | And) { least } else { most }))
}
