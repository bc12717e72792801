//! Takes exponentials quickly in the sums of a 16-bit operator, which keeps none of their last bits.

use crate::base::{BinaryOp, DType, UnaryOp};
use crate::index::{Expr, Exprs, Node};
use crate::ir::{Op, Type};
use crate::schedule::writer::Writer;

/// The exponentials under `terms` that nothing in `exact` needs, innermost first. Nor does any
/// comparison: what is compared must have the same bits in every kernel that computes it.
pub fn exponentials(exprs: &Exprs, terms: &[Expr], mut exact: Vec<Expr>) -> Vec<Expr> {
    let mut nodes = exprs.reachable(terms);
    let compares =
        |&node: &Expr| matches!(exprs.node(node), Node::Binary(op, ..) if op.is_comparison());
    exact.extend(nodes.iter().copied().filter(compares));
    let exact = exprs.reachable(&exact);
    nodes.retain(|node| {
        matches!(exprs.node(*node), Node::Unary(UnaryOp::Exp, _)) && !exact.contains(node)
    });
    nodes
}

/// Computes `exponential`, if it still is one, for whatever reads it in the current scope.
pub fn exponentiate(writer: &mut Writer, exponential: Expr) {
    let Node::Unary(UnaryOp::Exp, exponent) = *writer.exprs.node(exponential) else { return };
    writer.provide(exponential, |writer| {
        let exponent = match scaled_difference(&writer.exprs, exponent) {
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
fn scaled_difference(exprs: &Exprs, value: Expr) -> Option<[Expr; 3]> {
    let Node::Binary(BinaryOp::Sub, product, b) = *exprs.node(value) else { return None };
    let Node::Binary(BinaryOp::Mul, a, scale) = *exprs.node(product) else { return None };
    let factor = exprs.as_const(scale)?.float();
    (factor <= 1.0 && factor == factor.log2().round().exp2()).then_some([a, scale, b])
}
