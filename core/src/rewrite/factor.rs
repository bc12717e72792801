//! Splits a sum over several axes into two sums, where some factors take no part in the first.
//!
//! `sum(|d, j| a[i, d] * v[j, d] * p[i, j])` is no matrix product, but its sum over `j` is one.

use super::whole::{Whole, inherit};
use crate::base::{Kind, ReduceOp};
use crate::index::{Action, Contraction, Expr, Formula, Statement, VarSet, combine, factors};
use crate::plan::cost::count::statement_cost;
use crate::plan::cost::model::Model;
use crate::plan::cost::profile::Profile;

/// A sum of fewer points than this is cheap in any order.
const FEWEST_POINTS: usize = 1 << 12;

pub fn factor_sums(whole: &mut Whole, model: &Model) {
    let formula = &mut whole.formula;
    for statement in std::mem::take(&mut formula.statements) {
        let target = statement.target;
        formula.statements.push(statement);
        while let Some(pair) = best_split(formula, formula.statements.len() - 1, model) {
            formula.statements.pop();
            formula.statements.extend(pair);
        }
        inherit(&mut whole.provenance, formula, target);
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
pub fn can_factor(formula: &mut Formula, position: usize, model: &Model) -> bool {
    best_split(formula, position, model).is_some()
}

/// The two sums that take the least time, if that is much less than the statement takes.
fn best_split(formula: &mut Formula, position: usize, model: &Model) -> Option<[Statement; 2]> {
    /// They round more often, and may need a further kernel.
    const LEAST_GAIN: f64 = 2.0;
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
    let splits = Vec::from_iter(depth.iter().filter_map(split_at));
    let cost =
        |formula: &mut Formula, position| statement_cost(model, &Profile::of(formula, position));
    let (mut least, mut best, end) =
        (cost(formula, position) / LEAST_GAIN, None, formula.statements.len());
    for split in splits {
        let mut outer = statement.clone();
        apply(formula, &mut outer, &split);
        formula.statements.push(outer);
        let (time, pair) =
            (cost(formula, end) + cost(formula, end + 1), formula.statements.split_off(end));
        if time < least {
            (least, best) = (time, pair.try_into().ok());
        }
    }
    best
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
