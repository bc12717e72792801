//! Finds the operators that are a mean over terms which they count themselves, such as a loss that
//! ignores some rows. Ranks can combine such means only if they know the counts.

use std::sync::Arc;

use super::Operation;
use super::recipe::{Change, outline};
use crate::base::{BinaryOp, Kind, ReduceOp, remembered};
use crate::index::{Action, ArrayId, Expr, Formula, Memo, Node};

/// An operation that counts the terms of another.
pub struct Divisor {
    pub operation: Arc<Operation>,
    /// The few operands of the other that it reads, so that it can run long before that.
    pub operands: Vec<usize>,
    /// The other, but dividing by at least 1. A rank with no terms would otherwise have a NaN gradient.
    pub mean: Arc<Operation>,
}

impl Operation {
    /// It has one if its only result is a scalar sum over an integer sum, or over `max` of that and 1.
    pub fn divisor(&self) -> Option<&Divisor> {
        let find = || {
            let count = counted(&self.formula)?;
            let mut mean = self.changed(
                with_floor(&self.formula, count),
                Change::Floor(count, outline(&self.formula)),
            );
            mean.trainable_operands.clone_from(&self.trainable_operands);
            mean.trainable_results.clone_from(&self.trainable_results);

            let (formula, operands) = only_count(&self.formula, count);
            let mut operation = self.changed(formula, Change::Count(count, outline(&self.formula)));
            operation.trainable_operands.fill(false);
            Some(Divisor { operation: Arc::new(operation), operands, mean: Arc::new(mean) })
        };
        remembered(&self.divisor, find).as_ref()
    }
}

/// The part of `formula` that gives `count`, and the positions of the inputs that it keeps.
pub(super) fn only_count(formula: &Formula, count: ArrayId) -> (Formula, Vec<usize>) {
    let mut formula =
        Formula { outputs: vec![count], written: Default::default(), ..formula.clone() };
    formula.statements.retain(|statement| !statement.is_check());
    let is_read = formula.remove_dead_statements();
    let inputs = formula.inputs.iter().copied().enumerate().filter(|&(_, input)| is_read[input]);
    let operands;
    (operands, formula.inputs) = inputs.unzip();
    (formula, operands)
}

/// `formula`, reading the scalar `count` as at least 1.
pub(super) fn with_floor(formula: &Formula, count: ArrayId) -> Formula {
    let (mut formula, mut memo) = (formula.clone(), Memo::default());
    let (read, one) = (formula.load(count, &[]), formula.exprs.int(1));
    memo.insert(read, formula.exprs.binary(BinaryOp::Max, read, one));
    let Formula { exprs, statements, written, .. } = &mut formula;
    for statement in statements.iter_mut().chain(&mut written.statements) {
        statement.map_roots(|root| exprs.rewrite(root, &mut memo, &mut |_, _| None));
    }
    formula
}

fn counted(formula: &Formula) -> Option<ArrayId> {
    let (&[output], exprs) = (&formula.outputs[..], &formula.exprs) else { return None };
    let Node::Binary(BinaryOp::Div, total, count) = *bare(formula, definition(formula, output)?)
    else {
        return None;
    };
    let count = match *bare(formula, count) {
        Node::Binary(BinaryOp::Max, count, one) | Node::Binary(BinaryOp::Max, one, count)
            if exprs.as_const(one).is_some_and(|one| one.float() == 1.0) =>
        {
            count
        }
        _ => count,
    };
    sum(formula, total, Kind::Float).and(sum(formula, count, Kind::Int))
}

/// The value of `array`, if it is a scalar that is no reduction.
fn definition(formula: &Formula, array: ArrayId) -> Option<Expr> {
    let statement = formula.statements.iter().find(|statement| statement.target == array)?;
    (statement.action == Action::Define && statement.axes.is_empty()).then_some(statement.value)
}

/// What `expr` is behind names and conversions to floats.
fn bare(formula: &Formula, expr: Expr) -> &Node {
    let node = formula.exprs.node(expr);
    let inner = match *node {
        Node::Convert(dtype, value) if dtype.is_float() => Some(value),
        Node::Load { array, .. } => definition(formula, array),
        _ => None,
    };
    inner.map_or(node, |inner| bare(formula, inner))
}

/// The scalar sum of this kind that `expr` reads.
fn sum(formula: &Formula, expr: Expr, kind: Kind) -> Option<ArrayId> {
    let Node::Load { array, dtype, ref indices } = *bare(formula, expr) else { return None };
    let statement = formula.statements.iter().find(|statement| statement.target == array)?;
    let is_sum = statement.action == Action::Reduce(ReduceOp::Sum);
    (is_sum && indices.is_empty() && dtype.kind() == kind).then_some(array)
}
