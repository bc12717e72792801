//! Takes the scale of each row out of a bf16 operand of the products around a softmax.
//!
//! Attention's backward multiplies `dy / total` with the values, and subtracts a sum that nearly cancels that. Tensor
//! cores would round the quotient, and leave its error behind. So they get `dy` itself, and `1 / total` scales their sums.

use super::reorder::Uses;
use super::whole::{Whole, inherit};
use crate::base::{BinaryOp, DType, UnaryOp};
use crate::index::{
    Action, ArrayId, Contraction, Expr, Exprs, Formula, Node, exact_type, inlining, replacing_reads,
};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

pub fn keep_operands_exact(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let Machine::Cuda(_) = model.machine else { return };
    let (uses, mut scaled) = (Uses::of(formula), Vec::new());
    for at in 0..formula.statements.len() {
        let statement = &formula.statements[at];
        let (target, value) = (statement.target, statement.value);
        if statement.action == Action::Define
            && let Some(dtype @ DType::BF16) = provenance[target].rounds_to
            && let Some(last) = statement.axes.len().checked_sub(1)
            && formula.has_full_precision(target)
            && uses.is_movable(formula, target)
            && let Some((exact, scale)) = split(&mut formula.exprs, value, last, dtype)
            && exact != value
            && meets_weights(formula, &uses, target)
            && uses.readers[target].iter().all(|&reader| {
                provenance[formula.statements[reader].target].rounds_to == Some(dtype)
                    && Contraction::of(formula, reader).is_some()
            })
        {
            scaled.push((at, dtype, exact, scale));
        }
    }
    // From the end, so that the earlier positions hold.
    for (at, dtype, exact, scale) in scaled.into_iter().rev() {
        let mut later = formula.statements.split_off(at);
        let mut operand = later.remove(0);
        let (target, last) = (operand.target, operand.axes.len() - 1);
        let name = format!("{}.scale", formula.arrays[target].name);
        let scales = formula.define(&name, operand.axes[..last].to_vec(), scale);
        inherit(provenance, formula, target);
        let Formula { exprs, arrays, statements, .. } = formula;
        (arrays[target].dtype, operand.value) = (dtype, exprs.convert(dtype, exact));
        let is_view = matches!(exprs.node(exact), Node::Load { .. });
        for reader in
            later.iter_mut().filter(|it| it.reads(exprs).contains(&target)).collect::<Vec<_>>()
        {
            reader.map_roots(replacing_reads(exprs, |exprs, array, indices| {
                (array == target).then(|| {
                    let scale = exprs.load(scales, exprs.precision(), &indices[..last]);
                    let element = exprs.load(target, dtype, indices);
                    exprs.mul(element, scale)
                })
            }));
            if is_view {
                reader.map_roots(inlining(exprs, arrays, &operand));
            }
        }
        statements.extend((!is_view).then_some(operand));
        statements.extend(later);
    }
}

/// `value` as a number of `dtype`, times a scale that is the same all along the axis `last`.
fn split(exprs: &mut Exprs, value: Expr, last: usize, dtype: DType) -> Option<(Expr, Expr)> {
    let varies = |it: Expr| exprs.vars(it).contains(last);
    let (op, inner, by) = match *exprs.node(value) {
        Node::Binary(op @ (BinaryOp::Mul | BinaryOp::Div), a, b) if !varies(b) => (op, a, b),
        Node::Binary(BinaryOp::Mul, a, b) if !varies(a) => (BinaryOp::Mul, b, a),
        _ if varies(value) && exact_type(exprs, value) == dtype => {
            return Some((value, exprs.float(1.0)));
        }
        _ => return None,
    };
    let (exact, scale) = split(exprs, inner, last, dtype)?;
    Some((exact, exprs.binary(op, scale, by)))
}

/// Whether `array`, or what is made of it, is read together with the weights of a softmax. A divisor is then their
/// total, whose reciprocal cannot overflow.
fn meets_weights(formula: &Formula, uses: &Uses, array: ArrayId) -> bool {
    let (exprs, statements) = (&formula.exprs, &formula.statements);
    let is_weight = |node: Expr| {
        let Node::Unary(UnaryOp::Exp, exponent) = *exprs.node(node) else { return false };
        matches!(*exprs.node(exponent), Node::Binary(BinaryOp::Sub, _, top) if exprs.reads_memory(top))
    };
    let readers = uses.readers[array].iter();
    let near = readers.flat_map(|at| uses.readers[statements[*at].target].iter().chain([at]));
    let mut sources = near.flat_map(|&at| {
        statements[at].reads(exprs).into_iter().filter_map(|read| uses.writers[read]).chain([at])
    });
    sources.any(|at| exprs.reachable(&[statements[at].value]).into_iter().any(is_weight))
}
