//! Sums that keep their rounding error, for values that can only be added in turn.
//!
//! A sum is a float and its *residue*, what rounding took from it. The residue joins the next value, so
//! the error does not grow with the number of values. The float alone is the result.

use rustc_hash::FxHashMap;

use super::{Expr, Exprs, Node};
use crate::base::{BinaryOp, UnaryOp};

/// `a + b`, and exactly what rounding took from that, or 0 if it is not finite.
pub fn sum_and_residue(exprs: &mut Exprs, a: Expr, b: Expr) -> (Expr, Expr) {
    let sum = exprs.add(a, b);
    let of_b = exprs.sub(sum, a);
    let of_a = exprs.sub(sum, of_b);
    let (from_a, from_b) = (exprs.sub(a, of_a), exprs.sub(b, of_b));
    let residue = exprs.add(from_a, from_b);
    let (size, infinity) = (exprs.unary(UnaryOp::Abs, residue), exprs.float(f64::INFINITY));
    let is_finite = exprs.less(size, infinity);
    (sum, exprs.guarded(is_finite, residue))
}

/// `value` and its residue, given those of the operands that have one. Both are as precise as the chain of
/// additions, selections and factors near 1 that leads to them. Any other operation drops the residue.
pub fn with_residue(
    exprs: &mut Exprs,
    value: Expr,
    residue_of_read: impl Fn(Expr) -> Option<Expr>,
) -> Option<(Expr, Expr)> {
    let mut known = FxHashMap::<Expr, Carried>::default();
    for expr in exprs.reachable(&[value]) {
        let node = exprs.node(expr).clone();
        let operands = Vec::from_iter(node.children().iter().map(|child| known[child]));
        let plain = exprs.make(node.clone().map(|child| known[&child].value));
        let has_residue = operands.iter().any(|operand| operand.residue.is_some());
        let carried = match node {
            _ if has_residue => carry(exprs, &node, plain, &operands),
            _ => Carried { value: plain, residue: residue_of_read(expr), is_sum: false },
        };
        known.insert(expr, carried);
    }
    let Carried { value, residue, is_sum } = known[&value];
    Some((value, residue.filter(|_| is_sum)?))
}

#[derive(Clone, Copy)]
struct Carried {
    value: Expr,
    residue: Option<Expr>,
    /// Whether an addition has gone into the residue.
    is_sum: bool,
}

/// The result of `node`, which is `plain` but for the residues of its operands.
fn carry(exprs: &mut Exprs, node: &Node, plain: Expr, operands: &[Carried]) -> Carried {
    let zero = exprs.float(0.0);
    let residue_of = |operand: Carried| operand.residue.unwrap_or(zero);
    let mut is_sum = operands.iter().any(|operand| operand.is_sum);
    let (value, residue) = match (node, operands) {
        (&Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), ..), &[a, b]) => {
            is_sum = true;
            let b = if op == BinaryOp::Sub { negated(exprs, b) } else { b };
            add(exprs, a, b)
        }
        (Node::Unary(UnaryOp::Neg, _), &[a]) => (plain, residue_of(negated(exprs, a))),
        (Node::Select { .. }, &[condition, a, b]) => {
            (plain, exprs.select(condition.value, residue_of(a), residue_of(b)))
        }
        (Node::Binary(BinaryOp::Min | BinaryOp::Max, ..), &[a, b]) => {
            let is_first = exprs.equal(plain, a.value);
            (plain, exprs.select(is_first, residue_of(a), residue_of(b)))
        }
        (Node::Binary(BinaryOp::Mul, ..), &[a, gate] | &[gate, a]) if gate.residue.is_none() => {
            gated(exprs, a.value, residue_of(a), gate.value)
        }
        _ => return Carried { value: plain, residue: None, is_sum: false },
    };
    Carried { value, residue: Some(residue), is_sum }
}

fn negated(exprs: &mut Exprs, Carried { value, residue, is_sum }: Carried) -> Carried {
    let residue = residue.map(|residue| exprs.unary(UnaryOp::Neg, residue));
    Carried { value: exprs.unary(UnaryOp::Neg, value), residue, is_sum }
}

fn add(exprs: &mut Exprs, a: Carried, b: Carried) -> (Expr, Expr) {
    let (large, rest, residue) = match (a.residue, b.residue) {
        (Some(residue), None) => (a.value, b.value, residue),
        (None, Some(residue)) => (b.value, a.value, residue),
        (Some(first), Some(second)) => {
            let (sum, own) = sum_and_residue(exprs, a.value, b.value);
            (sum, own, exprs.add(first, second))
        }
        (None, None) => return sum_and_residue(exprs, a.value, b.value),
    };
    let small = exprs.add(rest, residue);
    sum_and_residue(exprs, large, small)
}

/// `value * gate` and its residue. Near 1, a gate only adds `value * (gate - 1)`. Elsewhere errors fade
/// or the value soon overflows, so no residue is kept.
fn gated(exprs: &mut Exprs, value: Expr, residue: Expr, gate: Expr) -> (Expr, Expr) {
    const NEAR: f64 = 0.125;
    let [one, near, infinity] = [1.0, NEAR, f64::INFINITY].map(|value| exprs.float(value));
    let excess = exprs.sub(gate, one);
    let change = exprs.mul(value, excess);
    let change = exprs.add(change, residue);
    // The change is the smaller, so the residue takes fewer steps than that of any sum.
    let sum = exprs.add(value, change);
    let taken = exprs.sub(sum, value);
    let residue = exprs.sub(change, taken);
    let [excess, size] = [excess, sum].map(|value| exprs.unary(UnaryOp::Abs, value));
    let (is_near, is_finite) = (exprs.less(excess, near), exprs.less(size, infinity));
    let (applies, product) = (exprs.and(is_near, is_finite), exprs.mul(value, gate));
    (exprs.select(applies, sum, product), exprs.guarded(applies, residue))
}
