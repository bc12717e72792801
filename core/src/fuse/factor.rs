//! Splits a sum over several axes into two sums, where some factors take no part in the first.
//!
//! `sum(|d, j| a[i, d] * v[j, d] * p[i, j])` is no matrix product, but its sum over `j` is one.

use super::contraction::{combine, factors};
use super::{Contraction, Provenance, Whole};
use crate::base::{Kind, ReduceOp};
use crate::index::{Action, Expr, Formula, Statement, VarSet};

/// A sum of fewer points than this is cheap in any order.
const FEWEST_POINTS: usize = 1 << 12;

/// The partial sums must be at least this many times fewer than the points.
const LEAST_SAVING: usize = 8;

pub fn factor_sums(whole: &mut Whole) {
    let formula = &mut whole.formula;
    for statement in std::mem::take(&mut formula.statements) {
        formula.statements.push(statement);
        while let Some(split) = best_split(formula, formula.statements.len() - 1) {
            let mut outer = formula.statements.pop().expect("it was just examined");
            let source = whole.provenance[outer.target];
            let read = outer.reads(&formula.exprs).into_iter();
            let largest = read.filter(|&array| !whole.provenance[array].oversized);
            let largest = largest.map(|array| formula.elements(array)).max().unwrap_or(0);
            let oversized = formula.points_of(&outer, split.kept) > largest;
            apply(formula, &mut outer, &split);
            whole.provenance.push(Provenance { oversized, ..source });
            formula.statements.push(outer);
        }
    }
}

struct Split {
    /// The axes of the first sum, and those that its result keeps.
    folded: VarSet,
    kept: VarSet,
    inner: Vec<Expr>,
    outer: Vec<Expr>,
}

/// Whether the statement at `position` would be split.
pub fn can_factor(formula: &mut Formula, position: usize) -> bool {
    best_split(formula, position).is_some()
}

/// The split of a statement that leaves the fewest partial sums.
fn best_split(formula: &mut Formula, position: usize) -> Option<Split> {
    let statement = formula.statements[position].clone();
    let (rank, domain) = (formula.rank(statement.target), formula.domain(&statement));
    let depth: VarSet = (rank..domain.len()).filter(|&axis| domain[axis] > 1).collect();
    if statement.action != Action::Reduce(ReduceOp::Sum)
        || formula.exprs.kind(statement.value) != Kind::Float
        || depth.iter().count() < 2
        || formula.points(&statement) < FEWEST_POINTS
        || Contraction::of(formula, position).is_some()
    {
        return None;
    }
    let parts = factors(&mut formula.exprs, &statement);
    let exprs = &formula.exprs;
    let split_at = |axis| {
        let (inner, outer): (Vec<_>, Vec<_>) =
            parts.iter().partition(|&&part| exprs.vars(part).contains(axis));
        let folded = (exprs.vars_of(&inner) & depth).without(exprs.vars_of(&outer));
        let kept = exprs.vars_of(&inner).without(folded);
        // A sum that a condition left empty would be a 0 that another factor could turn into NaN.
        let is_plain = inner.iter().all(|&part| exprs.kind(part) == Kind::Float);
        (is_plain && inner.len() > 1 && exprs.vars_of(&outer).meets(depth)).then_some(Split {
            folded,
            kept,
            inner,
            outer,
        })
    };
    let splits = depth.iter().filter_map(split_at);
    splits
        .filter(|split| formula.points_of(&statement, split.folded) >= LEAST_SAVING)
        .min_by_key(|split| formula.points_of(&statement, split.kept))
}

/// Appends the first sum, and makes `statement` the second.
fn apply(formula: &mut Formula, statement: &mut Statement, split: &Split) {
    let (vars, axes) = (formula.vars(&statement.axes), statement.axes.clone());
    let renumbered = |formula: &mut Formula, order: Vec<usize>, parts: &[Expr]| {
        let axes: Vec<_> = order.iter().map(|&old| axes[old]).collect();
        let new_vars = formula.vars(&axes);
        let (guard, value) = combine(&mut formula.exprs, parts);
        let new_var = |old| Some(new_vars[order.iter().position(|&at| at == old)?]);
        (axes, [guard, value].map(|root| formula.exprs.substitute_with(root, new_var)))
    };

    let order = split.kept.iter().chain(split.folded.iter()).collect();
    let (inner_axes, [guard, value]) = renumbered(formula, order, &split.inner);
    let (name, rank) =
        (format!("{}.inner", formula.arrays[statement.target].name), split.kept.iter().count());
    let partial = formula.reduce(&name, ReduceOp::Sum, inner_axes, rank, guard, value);
    let partial = formula.load(partial, &Vec::from_iter(split.kept.iter().map(|axis| vars[axis])));

    let order = (0..axes.len()).filter(|&axis| !split.folded.contains(axis)).collect();
    let (outer_axes, [guard, value]) =
        renumbered(formula, order, &[&split.outer[..], &[partial]].concat());
    (statement.axes, statement.guard, statement.value) = (outer_axes, guard, value);
}
