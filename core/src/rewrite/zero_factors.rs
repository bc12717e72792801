//! Leaves out the terms of a sum that a one-hot factor makes 0, as in `sum(|n| float(id[n] == s) * x[n, d])`.
//!
//! Such a term is NaN where `x` is not finite. So the least and the greatest id of those values are found, and a
//! result is NaN unless both are its own.

use super::fill::{folded_axes, result};
use super::ragged::clamp;
use crate::base::{BinaryOp, Kind, ReduceOp, UnaryOp};
use crate::index::{Action, Expr, Formula, Interval, Node, Statement, combine, factors, outside};

/// Statements that do the work of `sum`, whose own sum has no terms where `pick` fails.
pub fn apart(formula: &mut Formula, sum: &Statement, pick: Expr) -> Option<Vec<Statement>> {
    let (folded, exprs) = (folded_axes(formula, sum), &mut formula.exprs);
    let Node::Binary(BinaryOp::Eq, a, b) = *exprs.node(pick) else { return None };
    let (own, other) = if exprs.vars(a).meets(folded) { (a, b) } else { (b, a) };
    if sum.action != Action::Reduce(ReduceOp::Sum) || exprs.kind(sum.value) != Kind::Float {
        return None;
    }
    let (parts, zero) = (factors(exprs, sum), exprs.float(0.0));
    let (codes, rest): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|&part| outside(exprs, &[part], pick)[0] == zero);
    let (counts, term) = combine(exprs, &rest);
    let used = exprs.vars_of(&[own, counts, term]) | folded;
    if codes.is_empty()
        || exprs.vars(other).meets(folded)
        || exprs.vars(other).without(used).is_empty()
    {
        return None;
    }

    // A side that is far beyond the other compares as one just beyond it does, and then fits 32 bits.
    let Interval { min, max } =
        [own, other].map(|it| exprs.bounds(it)).into_iter().find(|it| it.is_exact())?;
    let ends @ [lowest, highest] = [min - 1, max + 1].map(|end| exprs.int(end));
    let [own, other] = [own, other].map(|it| clamp(exprs, it, ends));
    let (size, infinity) = (exprs.unary(UnaryOp::Abs, term), exprs.float(f64::INFINITY));
    let is_finite = exprs.less(size, infinity);
    let spoils = exprs.not(is_finite);
    let spoils = exprs.and(counts, spoils);
    let ids = [highest, lowest].map(|neutral| exprs.select(spoils, own, neutral));
    let (always, (axes, ids)) = (exprs.bool(true), formula.over_only(&sum.axes, used.iter(), &ids));
    let (name, vars) = (formula.arrays[sum.target].name.clone(), formula.vars(&sum.axes));
    let element = Vec::from_iter(used.without(folded).iter().map(|axis| vars[axis]));
    let first = formula.statements.len();
    let [least, greatest] = [(ReduceOp::Min, ids[0]), (ReduceOp::Max, ids[1])].map(|(op, id)| {
        let name = format!("{name}.spoilers");
        let ids = formula.reduce(&name, op, axes.clone(), element.len(), always, id);
        let found = formula.load(ids, &element);
        clamp(&mut formula.exprs, found, ends)
    });
    let (guard, rank) = (formula.exprs.and(pick, sum.guard), formula.rank(sum.target));
    let picked = formula.reduce(&name, ReduceOp::Sum, sum.axes.clone(), rank, guard, sum.value);
    let (picked, exprs) = (formula.load_in_place(picked), &mut formula.exprs);
    let (is_below, is_above) = (exprs.less(least, other), exprs.less(other, greatest));
    let (is_spoilt, nan) = (exprs.or(is_below, is_above), exprs.float(f64::NAN));
    let value = exprs.select(is_spoilt, nan, picked);
    let last = result(formula, sum, value);
    Some(formula.statements.drain(first..).chain([last]).collect())
}
