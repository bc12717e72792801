//! Drops an axis of a sum that a condition pins to one value, as `k == 2 * i` does.

use super::whole::Whole;
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{Action, Expr, Exprs, Formula, Node, Statement};
use crate::plan::cost::model::Model;

pub fn drop_pinned_axes(Whole { formula, .. }: &mut Whole, _: &Model) {
    for position in 0..formula.statements.len() {
        while let Some(fewer) = without_pinned_axis(formula, position) {
            formula.statements[position] = fewer;
        }
    }
}

fn without_pinned_axis(formula: &mut Formula, position: usize) -> Option<Statement> {
    let sum = &formula.statements[position];
    let (rank, exprs) = (formula.rank(sum.target), &mut formula.exprs);
    if sum.action != Action::Reduce(ReduceOp::Sum) || sum.axes.len() < rank + 2 {
        return None;
    }
    let (axis, value) =
        exprs.conjuncts(sum.guard).into_iter().find_map(|it| pin(exprs, it, rank))?;
    let mut sum = sum.clone();
    sum.map_roots(|root| exprs.substitute_with(root, |at| (at == axis).then_some(value)));
    let exists = exprs.in_range(value, sum.axes[axis].extent);
    let (guard, others) =
        (exprs.and(sum.guard, exists), (0..sum.axes.len()).filter(|&at| at != axis));
    let (axes, roots) = formula.over_only(&sum.axes, others, &[guard, sum.value]);
    Some(Statement { axes, guard: roots[0], value: roots[1], ..sum })
}

/// An axis from `first` on that `condition` can be solved for, and its value.
fn pin(exprs: &mut Exprs, condition: Expr, first: usize) -> Option<(usize, Expr)> {
    let Node::Binary(BinaryOp::Eq, left, right) = *exprs.node(condition) else { return None };
    if exprs.kind(left) != Kind::Int || exprs.reads_memory(condition) {
        return None;
    }
    let zero = exprs.sub(left, right);
    exprs.as_sum(zero).terms.into_iter().find_map(|(var, sign)| {
        let axis = exprs.as_var(var).filter(|&axis| axis >= first && sign.abs() == 1)?;
        let value = exprs.linear(&[(var, 1), (zero, -sign)], 0);
        (exprs.bounds(zero).is_exact() && !exprs.vars(value).contains(axis))
            .then_some((axis, value))
    })
}
