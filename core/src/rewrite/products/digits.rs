//! Takes apart an axis of a sum's result that its terms divide, as `o / 24` picks the group of a channel.
//!
//! In `sum(|c| x[n, o / 24, c] * w[o, c])` both factors vary along `o`, but only `w` along `o % 24`, as in a matrix
//! product. And where terms count only if `j % 2 == 0`, the other positions need no sum at all.
//! In `sum(|c| x[c, j / 2] * w[c, j % 2])`, as in a transposed convolution, each digit is a side of the product.

use super::is_long_sum;
use crate::base::{BinaryOp, MAX_RANK};
use crate::index::{Action, Axis, Contraction, Expr, Formula, Statement, VarSet};
use crate::plan::cost::model::Model;
use crate::rewrite::whole::{Whole, inherit};

/// A product with fewer columns gains too little for the copy of its result.
const FEWEST_COLUMNS: usize = 16;

pub fn split_divided_axes(Whole { formula, provenance, .. }: &mut Whole, _: &Model) {
    for mut statement in std::mem::take(&mut formula.statements) {
        if is_long_sum(formula, &statement)
            && let Some(value) = by_digits(formula, &statement)
        {
            statement.axes.truncate(formula.rank(statement.target));
            let guard = formula.exprs.bool(true);
            statement = Statement { action: Action::Define, guard, value, ..statement };
        }
        inherit(provenance, formula, statement.target);
        formula.statements.push(statement);
    }
}

/// Appends `sum` over the digits of some axes, if that pays, and returns its target's element.
fn by_digits(formula: &mut Formula, sum: &Statement) -> Option<Expr> {
    let (exprs, rank) = (&formula.exprs, formula.rank(sum.target));
    let quotient = |node| {
        let (var, unit) = exprs.as_digit(BinaryOp::Div, node)?;
        let axis = exprs.as_var(var).filter(|&axis| axis < rank)?;
        (exprs.most(unit) < exprs.most(sum.axes[axis].extent)).then_some((axis, unit))
    };
    let mut quotients =
        Vec::from_iter(exprs.reachable(&[sum.value]).into_iter().filter_map(quotient));
    // The last axis goes first, so that the others keep their positions.
    quotients.sort_by_key(|&(axis, _)| std::cmp::Reverse(axis));
    quotients.dedup_by_key(|&mut (axis, _)| axis);
    if quotients.is_empty() || sum.axes.len() + quotients.len() > MAX_RANK {
        return None;
    }

    let (mut split, mut element) = (sum.clone(), formula.vars(&sum.axes[..rank]));
    let mut is_product = Contraction::of_statement(formula, sum).is_some();
    // The remainders that go first, counted from the last axis of the result.
    let mut phases = Vec::new();
    for (axis, unit) in quotients {
        let mut trial = with_digits(formula, &split, axis, unit);
        let exprs = &formula.exprs;
        let is_skipped = !exprs.vars(trial.value).contains(axis + 1)
            && exprs
                .conjuncts(trial.guard)
                .iter()
                .any(|&it| exprs.vars(it) == VarSet::of(axis + 1));
        let sees = |digit| {
            exprs
                .loads(&[trial.value])
                .into_iter()
                .map(move |(_, at)| exprs.vars_of(&at).contains(digit))
        };
        let is_phase = !is_skipped
            && exprs.most(unit) < FEWEST_COLUMNS
            && sees(axis + 1).any(|it| it)
            && sees(axis).zip(sees(axis + 1)).all(|(a, b)| !(a && b));
        if is_phase {
            phases.push(element.len() - 1 - axis);
        } else if !is_skipped {
            if is_product || exprs.most(unit) < FEWEST_COLUMNS {
                continue;
            }
            let extents = trial.extents()[..=element.len()].to_vec();
            trial.target = formula.declare("", formula.precision(), extents);
            is_product = Contraction::of_statement(formula, &trial).is_some();
            if !is_product {
                continue;
            }
        }
        let digits =
            [BinaryOp::Div, BinaryOp::Rem].map(|op| formula.exprs.binary(op, element[axis], unit));
        element.splice(axis..=axis, digits);
        split = trial;
    }
    (element.len() > rank).then(|| {
        let phases = Vec::from_iter(phases.iter().rev().map(|back| element.len() - 1 - back));
        let others = (0..split.axes.len()).filter(|axis| !phases.contains(axis));
        let order = Vec::from_iter(phases.iter().copied().chain(others));
        let (axes, roots) = formula.over_only(&split.axes, order.iter().copied(), &split.roots());
        let element = Vec::from_iter(order[..element.len()].iter().map(|&axis| element[axis]));
        let name = format!("{}.digits", formula.arrays[sum.target].name);
        let sums = formula.sum_at_each(&name, &axes, element.len(), roots[0], roots[1]);
        formula.exprs.substitute(sums, &element)
    })
}

/// `sum` with its quotient and its remainder by `unit` in the place of `axis`.
fn with_digits(formula: &mut Formula, sum: &Statement, axis: usize, unit: Expr) -> Statement {
    let mut split = sum.clone();
    split.axes[axis].extent = formula.exprs.parts(sum.axes[axis].extent, unit);
    split.axes.insert(axis + 1, Axis { name: "", extent: unit });
    let (mut values, exprs) = (formula.vars(&split.axes), &mut formula.exprs);
    let (remainder, start) = (values.remove(axis + 1), exprs.mul(values[axis], unit));
    values[axis] = exprs.add(start, remainder);
    split.map_roots(|root| exprs.substitute(root, &values));
    split
}
