//! Drops the terms of a sum that a stride rules out, as in the gradient of a strided convolution.
//!
//! Where a term counts only if `(j - r) % m == 0`, write `j = m * j' + p` and `r = m * t + p`. Every `t`
//! counts, so there are `m` times fewer terms, and the phase `p` is one more axis of the result. Or each
//! phase is a sum of its own, with no more terms than it needs, and the result selects among them.

use super::whole::{Whole, inherit};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

use crate::base::{BinaryOp, ReduceOp};
use crate::index::{Action, Axis, Contraction, Expr, Exprs, Formula, Node, Statement, VarSet};

/// The condition `(kept + shift - folded) % period == 0`.
struct Stride {
    kept: usize,
    folded: usize,
    shift: i64,
    period: i64,
}

/// With more phases than this, a kernel for each would take too long to compile.
const MOST_APART: i64 = 4;

pub fn split_phases(whole: &mut Whole, model: &Model) {
    // A GPU would take a launch for each phase.
    let prefers_apart = matches!(model.machine, Machine::Cpu(_));
    let formula = &mut whole.formula;
    for mut statement in std::mem::take(&mut formula.statements) {
        guard_by_strides(&mut formula.exprs, &mut statement);
        let strides = strides(formula, &statement);
        if let Action::Reduce(op) = statement.action
            && !strides.is_empty()
            && statement.axes.len() + strides.len() <= VarSet::MAX_AXES
        {
            let is_apart = prefers_apart
                && !needs_phases_as_rows(formula, &statement)
                && strides.iter().map(|stride| stride.period).product::<i64>() <= MOST_APART
                && strides.iter().all(|stride| {
                    let mut axes = [stride.kept, stride.folded].into_iter();
                    axes.all(|axis| outlasts(formula, &statement, axis, stride.period))
                });
            let value = match is_apart {
                true => phases_apart(formula, &statement, op, &strides, &[]),
                false => phases_together(formula, &statement, op, &strides),
            };
            statement.axes.truncate(formula.rank(statement.target));
            let guard = formula.exprs.bool(true);
            statement = Statement { action: Action::Define, guard, value, ..statement };
            inherit(&mut whole.provenance, formula, statement.target);
        }
        formula.statements.push(statement);
    }
}

/// Makes a guard of an `if` that leaves out the terms of a sum by a stride.
fn guard_by_strides(exprs: &mut Exprs, sum: &mut Statement) {
    if let Node::Select { condition, then, otherwise } = *exprs.node(sum.value)
        && sum.action == Action::Reduce(ReduceOp::Sum)
        && otherwise == exprs.zero(exprs.kind(then))
        && exprs.conjuncts(condition).into_iter().any(|part| stride(exprs, part).is_some())
    {
        (sum.guard, sum.value) = (exprs.and(sum.guard, condition), then);
    }
}

/// Whether a long sum is no matrix product. With its phases as further rows, it may be one.
fn needs_phases_as_rows(formula: &mut Formula, statement: &Statement) -> bool {
    const LONG: usize = 256;
    Contraction::of_statement(formula, statement).is_none()
        && formula.points(statement) >= LONG * formula.elements(statement.target)
}

fn outlasts(formula: &Formula, statement: &Statement, axis: usize, period: i64) -> bool {
    formula.exprs.bounds(statement.axes[axis].extent).min >= period
}

/// How many periods cover `extent` and `more`.
fn periods(exprs: &mut Exprs, extent: Expr, more: i64, period: i64) -> Expr {
    let extent = exprs.linear(&[(extent, 1)], more);
    exprs.parts(extent, period as usize)
}

fn strides(formula: &Formula, statement: &Statement) -> Vec<Stride> {
    let (exprs, rank) = (&formula.exprs, formula.rank(statement.target));
    let mut found: Vec<Stride> = Vec::new();
    if matches!(statement.action, Action::Reduce(_)) {
        for mut stride in
            exprs.conjuncts(statement.guard).into_iter().filter_map(|part| stride(exprs, part))
        {
            if stride.kept >= rank {
                let Stride { kept, folded, shift, period } = stride;
                stride =
                    Stride { kept: folded, folded: kept, shift: (period - shift) % period, period };
            }
            let is_new =
                |known: &Stride| known.kept != stride.kept && known.folded != stride.folded;
            let may_outlast =
                exprs.bounds(statement.axes[stride.folded].extent).max >= stride.period;
            if stride.kept < rank
                && stride.folded >= rank
                && may_outlast
                && found.iter().all(is_new)
            {
                found.push(stride);
            }
        }
    }
    found
}

fn stride(exprs: &Exprs, condition: Expr) -> Option<Stride> {
    let Node::Binary(BinaryOp::Eq, remainder, zero) = *exprs.node(condition) else { return None };
    let (value, period) = exprs.as_division(BinaryOp::Rem, remainder)?;
    let sum = exprs.as_sum(value);
    let ([(kept, 1), (folded, -1)] | [(folded, -1), (kept, 1)]) = sum.terms[..] else {
        return None;
    };
    let (kept, folded) = (exprs.as_var(kept)?, exprs.as_var(folded)?);
    let shift = sum.constant.rem_euclid(period);
    (exprs.as_int(zero) == Some(0)).then_some(Stride { kept, folded, shift, period })
}

/// Appends a reduction for each phase, and returns the target's element. `remainders` has those of
/// the kept axes of the first strides.
fn phases_apart(
    formula: &mut Formula,
    statement: &Statement,
    op: ReduceOp,
    strides: &[Stride],
    remainders: &[i64],
) -> Expr {
    let rank = formula.rank(statement.target);
    let mut element = formula.vars(&statement.axes[..rank]);
    if let Some(&Stride { kept, period, .. }) = strides.get(remainders.len()) {
        let mut value = None;
        for remainder in 0..period {
            let own =
                phases_apart(formula, statement, op, strides, &[remainders, &[remainder]].concat());
            let exprs = &mut formula.exprs;
            let (actual, expected) = (exprs.remainder(element[kept], period), exprs.int(remainder));
            let applies = exprs.equal(actual, expected);
            value = Some(value.map_or(own, |other| exprs.select(applies, own, other)));
        }
        return value.expect("a period is positive");
    }
    let (mut axes, mut starts) = (statement.axes.clone(), Vec::new());
    for (&Stride { kept, folded, shift, period }, &remainder) in strides.iter().zip(remainders) {
        for (axis, start) in [(kept, remainder), (folded, (remainder + shift) % period)] {
            axes[axis].extent = periods(&mut formula.exprs, axes[axis].extent, -start, period);
            starts.push((axis, period, start));
        }
        element[kept] = formula.exprs.quotient(element[kept], period);
    }
    let mut values = formula.vars(&axes);
    for (axis, period, start) in starts {
        values[axis] = formula.exprs.linear(&[(values[axis], period)], start);
    }
    let [guard, value] =
        [statement.guard, statement.value].map(|root| formula.exprs.substitute(root, &values));
    let name = format!("{}.phase", formula.arrays[statement.target].name);
    let phase = formula.reduce(&name, op, axes, rank, guard, value);
    formula.load(phase, &element)
}

/// Appends one reduction for all phases, and returns the target's element.
fn phases_together(
    formula: &mut Formula,
    statement: &Statement,
    op: ReduceOp,
    strides: &[Stride],
) -> Expr {
    let target = statement.target;
    let rank = formula.rank(target);
    let (mut phases, mut axes) = (Vec::new(), statement.axes.clone());
    for &Stride { kept, folded, shift, period } in strides {
        phases.push(Axis { name: "", extent: formula.exprs.int(period) });
        for (axis, shift) in [(kept, shift), (folded, 0)] {
            axes[axis].extent = periods(&mut formula.exprs, axes[axis].extent, shift, period);
        }
    }
    let axes = [phases, axes].concat();
    let (vars, mut element) = (formula.vars(&axes), formula.vars(&statement.axes[..rank]));
    let (mut values, mut digits) = (vars[strides.len()..].to_vec(), Vec::new());
    let exprs = &mut formula.exprs;
    let mut conditions = Vec::new();
    for (&Stride { kept, folded, shift, period }, &phase) in strides.iter().zip(&vars) {
        values[kept] = exprs.linear(&[(values[kept], period), (phase, 1)], -shift);
        values[folded] = exprs.linear(&[(values[folded], period), (phase, 1)], 0);
        conditions.push(exprs.in_range(values[folded], statement.axes[folded].extent));
        let shifted = exprs.linear(&[(element[kept], 1)], shift);
        digits.push(exprs.remainder(shifted, period));
        element[kept] = exprs.quotient(shifted, period);
    }
    let [guard, value] =
        [statement.guard, statement.value].map(|root| exprs.substitute(root, &values));
    let guard = exprs.all([guard].into_iter().chain(conditions));

    let name = format!("{}.phases", formula.arrays[target].name);
    let phased = formula.reduce(&name, op, axes, strides.len() + rank, guard, value);
    formula.load(phased, &[digits, element].concat())
}
