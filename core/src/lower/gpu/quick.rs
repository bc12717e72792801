//! Takes exponentials quickly in the sums of a 16-bit operator, which keeps none of their last bits.

use crate::base::{BinaryOp, DType, UnaryOp};
use crate::index::{Expr, Exprs, Node};
use crate::ir::{Op, Type};
use crate::lower::writer::Writer;

/// The exponentials under `terms` that have the form of a softmax's, `exp(a - top)`, so that those
/// which are flushed to 0 are negligible. Left out are those that anything in `exact` needs, or a
/// comparison, or another exponential: a score must have the same bits in every kernel that computes it.
pub fn exponentials(exprs: &Exprs, terms: &[Expr], mut exact: Vec<Expr>) -> Vec<Expr> {
    let mut shifted = Vec::new();
    for node in exprs.reachable(terms) {
        match *exprs.node(node) {
            Node::Binary(op, ..) if op.is_comparison() => exact.push(node),
            Node::Unary(UnaryOp::Exp, exponent) => {
                exact.push(exponent);
                if let Node::Binary(BinaryOp::Sub, _, top) = *exprs.node(exponent) {
                    shifted.extend(matches!(exprs.node(top), Node::Load { .. }).then_some(node));
                }
            }
            _ => {}
        }
    }
    let exact = exprs.reachable(&exact);
    shifted.retain(|node| !exact.contains(node));
    shifted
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
