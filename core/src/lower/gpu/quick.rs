//! Shorter ways to compute the terms of sums. Those that round otherwise are for a 16-bit operator, which keeps no last bits.

use crate::base::{BinaryOp, DType, Kind, UnaryOp};
use crate::index::{Expr, Exprs, Interval, Node, Sum};
use crate::ir::{Op, Type};
use crate::lower::writer::Writer;

/// The exponentials under `terms` that have the form of a softmax's, `exp(a - top)`, so that those
/// which are flushed to 0 are negligible.
pub fn exponentials(exprs: &Exprs, terms: &[Expr], exact: Vec<Expr>) -> Vec<Expr> {
    let mut found = loose(exprs, terms, exact);
    found.retain(|&node| is_shifted(exprs, node));
    found
}

/// What lies under `terms`, operands first. Left out is what anything in `exact` needs, or a comparison, or an
/// exponential: a score must have the same bits in every kernel that computes it.
pub fn loose(exprs: &Exprs, terms: &[Expr], mut exact: Vec<Expr>) -> Vec<Expr> {
    let mut nodes = exprs.reachable(terms);
    exact.extend(nodes.iter().filter_map(|&node| match *exprs.node(node) {
        Node::Binary(op, ..) if op.is_comparison() => Some(node),
        Node::Unary(UnaryOp::Exp, exponent) => Some(exponent),
        _ => None,
    }));
    let exact = exprs.reachable(&exact);
    nodes.retain(|node| !exact.contains(node));
    nodes
}

/// Whether `node` is `exp(a - top)`, where `top` is a read, perhaps under a condition.
pub fn is_shifted(exprs: &Exprs, node: Expr) -> bool {
    let Node::Unary(UnaryOp::Exp, exponent) = *exprs.node(node) else { return false };
    let Node::Binary(BinaryOp::Sub, _, top) = *exprs.node(exponent) else { return false };
    let top = if let Node::Select { then, .. } = *exprs.node(top) { then } else { top };
    matches!(exprs.node(top), Node::Load { .. })
}

/// The parts of `a * b + c`.
pub fn as_mul_add(exprs: &Exprs, node: Expr) -> Option<[Expr; 3]> {
    let Node::Binary(BinaryOp::Add, left, right) = *exprs.node(node) else { return None };
    [(left, right), (right, left)].into_iter().find_map(|(product, c)| match *exprs.node(product) {
        Node::Binary(BinaryOp::Mul, a, b) if exprs.kind(a) == Kind::Float => Some([a, b, c]),
        _ => None,
    })
}

/// Computes `exponential`, if it still is one, for whatever reads it in the current scope.
pub fn exponentiate(writer: &mut Writer, exponential: Expr) {
    let Node::Unary(UnaryOp::Exp, exponent) = *writer.exprs.node(exponential) else { return };
    writer.provide(exponential, |writer| {
        let exponent = match scaled_difference(&mut writer.exprs, exponent) {
            Some(parts) => {
                let [score, scale, top] = parts.map(|part| writer.value(part));
                let less = writer.ir.unary(UnaryOp::Neg, top);
                writer.ir.mul_add(score, scale, less)
            }
            None => writer.value(exponent),
        };
        writer.ir.define(Type::scalar(DType::F32), Op::QuickExp(exponent))
    });
}

/// The parts of `a * scale - b`, if the scale is a power of two up to 1. The product is then exact, so
/// one instruction gives what two would.
fn scaled_difference(exprs: &mut Exprs, value: Expr) -> Option<[Expr; 3]> {
    let Node::Binary(BinaryOp::Sub, product, b) = *exprs.node(value) else { return None };
    let (a, factor) = exprs.as_scaled(product)?;
    (factor <= 1.0 && factor == factor.log2().round().exp2()).then(|| [a, exprs.float(factor), b])
}

/// Computes `0 <= a + constant` as `-constant <= a`, so that neighbouring tests share `a`.
pub fn compare_with_constant(writer: &mut Writer, test: Expr) {
    let exprs = &mut writer.exprs;
    let Node::Binary(BinaryOp::Le, zero, slack) = *exprs.node(test) else { return };
    if exprs.as_int(zero) != Some(0) {
        return;
    }
    let Sum { terms, constant } = exprs.as_sum(slack);
    let sides = [exprs.int(constant.wrapping_neg()), exprs.linear(&terms, 0)];
    if sides.iter().all(|&side| exprs.bounds(side).within(Interval::of(DType::I32))) {
        writer.provide(test, |writer| {
            let [least, value] = sides.map(|side| writer.value_as(DType::I32, side));
            writer.ir.binary(BinaryOp::Le, least, value)
        });
    }
}
