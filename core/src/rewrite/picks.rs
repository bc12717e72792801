//! Solves a sum's condition that an index equals a value from data, as in `sum(|n| if row[n] == s { x[n] } else { 0.0 })`.
//!
//! A sum over that index has one term. A sum that keeps it is a scatter.

use super::whole::Whole;
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{Action, Expr, Formula, Node, Statement, VarSet, outside};
use crate::plan::cost::model::Model;

/// Along a shorter axis, the tests cost less than a gather or a scatter.
const SHORTEST: usize = 16;

pub fn solve_picks(Whole { formula, .. }: &mut Whole, _: &Model) {
    for position in 0..formula.statements.len() {
        while let Some(solved) = solved(formula, &formula.statements[position].clone()) {
            formula.statements[position] = solved;
        }
    }
}

fn solved(formula: &mut Formula, sum: &Statement) -> Option<Statement> {
    if sum.action != Action::Reduce(ReduceOp::Sum) {
        return None;
    }
    let nodes = formula.exprs.reachable(&sum.roots());
    let found = nodes.into_iter().find_map(|node| pick(formula, sum, node))?;
    Some(picked(formula, sum, found))
}

/// `sum` without the `axis` that `condition` sets to `key`.
pub fn picked(
    formula: &mut Formula,
    sum: &Statement,
    (condition, axis, key): (Expr, usize, Expr),
) -> Statement {
    let rank = formula.rank(sum.target);
    let (mut vars, exprs) = (formula.vars(&sum.axes), &mut formula.exprs);
    vars[axis] = key;
    let (fails, exists) = (exprs.not(condition), exprs.in_range(key, sum.axes[axis].extent));
    let mut roots = outside(exprs, &[sum.guard, sum.value], fails);
    roots.iter_mut().for_each(|root| *root = exprs.substitute(*root, &vars));
    roots[0] = exprs.and(exists, roots[0]);
    roots.extend(&vars[..rank]);
    let (axes, roots) =
        formula.over_only(&sum.axes, (0..sum.axes.len()).filter(|&it| it != axis), &roots);
    let (action, guard, value) = match () {
        () if axis < rank => {
            (Action::Scatter { base: None, indices: roots[2..].into() }, roots[0], roots[1])
        }
        () if axes.len() > rank => (sum.action.clone(), roots[0], roots[1]),
        () => (Action::Define, formula.exprs.bool(true), formula.exprs.guarded(roots[0], roots[1])),
    };
    Statement { target: sum.target, axes, action, guard, value }
}

/// If `node` tests such a condition: the condition, its axis and the value from data.
fn pick(formula: &mut Formula, sum: &Statement, node: Expr) -> Option<(Expr, usize, Expr)> {
    let (folded, exprs) =
        (VarSet::from_iter(formula.rank(sum.target)..sum.axes.len()), &mut formula.exprs);
    let Node::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), left, right) = *exprs.node(node) else {
        return None;
    };
    let (axis, key) = [(left, right), (right, left)]
        .into_iter()
        .find_map(|(var, key)| Some((exprs.as_var(var)?, key)))?;
    // A statement that reads an array along both is no larger than that array, and may share its kernel.
    let has_both = |vars: VarSet| vars.contains(axis) && vars.meets(exprs.vars(key));
    if !exprs.reads_memory(key)
        || exprs.vars(key).contains(axis)
        || exprs.most(sum.axes[axis].extent) < SHORTEST
        || !exprs.vars(node).meets(folded)
        || exprs.loads(&sum.roots()).iter().any(|(_, indices)| has_both(exprs.vars_of(indices)))
    {
        return None;
    }
    let (condition, term) = (
        if op == BinaryOp::Eq { node } else { exprs.not(node) },
        exprs.guarded(sum.guard, sum.value),
    );
    let rest = outside(exprs, &[term], condition)[0];
    let is_zero =
        exprs.as_const(rest).is_some_and(|it| it.kind() != Kind::Bool && it.float() == 0.0);
    is_zero.then_some((condition, axis, key))
}
