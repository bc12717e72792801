//! Takes out of a fold its *fill*: the one value that a mask puts in place of all the terms that it hides.
//!
//! What is left has nothing beyond the mask, and so may skip it. Each function gives the statement that then
//! makes the result last.

use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{Action, ArrayId, Expr, Formula, Statement, VarSet};

pub fn folded_axes(formula: &Formula, fold: &Statement) -> VarSet {
    (formula.rank(fold.target)..fold.axes.len()).collect()
}

/// Integers add exactly, so each term gives up `fill`, and the sum takes all of that back.
pub fn out_of_integer_sum(formula: &mut Formula, sum: &Statement, fill: Expr) -> [Statement; 2] {
    let (target, rank) = (unmasked_part(formula, sum), formula.rank(sum.target));
    let (part, exprs) = (formula.load_in_place(target), &mut formula.exprs);
    let (term, terms) =
        (exprs.guarded(sum.guard, sum.value), exprs.product(&sum.extents()[rank..]));
    let (guard, value, all) = (exprs.bool(true), exprs.sub(term, fill), exprs.mul(fill, terms));
    let total = exprs.add(part, all);
    [Statement { target, guard, value, ..sum.clone() }, result(formula, sum, total)]
}

/// A count shows for how many terms `mask` fails. If there are any, a maximum or minimum takes in `fill` once, and a sum
/// that many times.
pub fn out_by_count(
    formula: &mut Formula,
    (fold, op): (&Statement, ReduceOp),
    mask: Expr,
    fill: Expr,
) -> [Statement; 3] {
    let (used, folded) = (formula.exprs.vars(mask), folded_axes(formula, fold));
    let (axes, roots) = formula.over_only(&fold.axes, used.iter(), &[mask]);
    let extents = Vec::from_iter(axes.iter().map(|axis| axis.extent));
    let (rows, terms) = extents.split_at(used.without(folded).iter().count());
    let (counts, vars) =
        (formula.declare("members", DType::I64, rows.to_vec()), formula.vars(&fold.axes));
    let count =
        formula.load(counts, &Vec::from_iter(used.without(folded).iter().map(|at| vars[at])));

    let target = unmasked_part(formula, fold);
    let (part, exprs) = (formula.load_in_place(target), &mut formula.exprs);
    let (terms, one, guard) = (exprs.product(terms), exprs.int(1), exprs.and(mask, fold.guard));
    let fills = if op == ReduceOp::Sum {
        let others = folded.without(used).iter().map(|axis| fold.axes[axis].extent);
        let (each, hidden) = (exprs.product(&Vec::from_iter(others)), exprs.sub(terms, count));
        let hidden = exprs.mul(hidden, each);
        let hidden = exprs.as_float(hidden);
        exprs.mul(fill, hidden)
    } else {
        fill
    };
    let (hides, both) =
        (exprs.binary(BinaryOp::Ne, count, terms), exprs.binary(op.step(), part, fills));
    let (action, total) = (Action::Reduce(ReduceOp::Sum), exprs.select(hides, both, part));
    [
        Statement { target: counts, axes, action, guard: roots[0], value: one },
        Statement { target, guard, ..fold.clone() },
        result(formula, fold, total),
    ]
}

fn unmasked_part(formula: &mut Formula, fold: &Statement) -> ArrayId {
    let name = format!("{}.unmasked", formula.arrays[fold.target].name);
    formula.declare(&name, formula.exprs.dtype(fold.value), formula.extents(fold.target))
}

/// Defines the target of `fold` as `value`.
pub fn result(formula: &mut Formula, fold: &Statement, value: Expr) -> Statement {
    let (target, guard) = (fold.target, formula.exprs.bool(true));
    let axes = fold.axes[..formula.rank(target)].to_vec();
    let value = formula.exprs.convert(formula.arrays[target].dtype, value);
    Statement { target, axes, action: Action::Define, guard, value }
}
