//! Drops the terms of a sum that a stride rules out, as in the gradient of a strided convolution.
//!
//! Where a term counts only if `(j - r) % m == 0`, write `j = m * j' + p` and `r = m * t + p`. Every `t`
//! counts, so there are `m` times fewer terms, and the phase `p` is one more axis of the result.

use super::Whole;
use crate::base::BinaryOp;
use crate::index::{Action, Axis, Expr, Exprs, Formula, Node, Statement, VarSet};

/// The condition `(kept + shift - folded) % period == 0`.
struct Stride {
    kept: usize,
    folded: usize,
    shift: i64,
    period: i64,
}

pub fn split_phases(whole: &mut Whole) {
    let formula = &mut whole.formula;
    for mut statement in std::mem::take(&mut formula.statements) {
        let strides = strides(formula, &statement);
        if !strides.is_empty() && statement.axes.len() + strides.len() <= VarSet::MAX_AXES {
            statement = by_phases(formula, &statement, &strides);
            whole.provenance.push(whole.provenance[statement.target]);
        }
        formula.statements.push(statement);
    }
}

fn strides(formula: &Formula, statement: &Statement) -> Vec<Stride> {
    let (exprs, rank) = (&formula.exprs, formula.rank(statement.target));
    let mut found: Vec<Stride> = Vec::new();
    if matches!(statement.action, Action::Reduce(_)) {
        for stride in
            exprs.conjuncts(statement.guard).into_iter().filter_map(|part| stride(exprs, part))
        {
            let is_new =
                |known: &Stride| known.kept != stride.kept && known.folded != stride.folded;
            let outlasts = formula.domain(statement)[stride.folded] as i64 >= stride.period;
            if stride.kept < rank && stride.folded >= rank && outlasts && found.iter().all(is_new) {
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

/// Appends the reduction by phases, and returns a definition of the target as a view of it.
fn by_phases(formula: &mut Formula, statement: &Statement, strides: &[Stride]) -> Statement {
    let (Action::Reduce(op), target) = (&statement.action, statement.target) else {
        unreachable!("only a reduction has strides")
    };
    let (rank, domain) = (formula.rank(target), formula.domain(statement));
    let (mut phases, mut axes) = (Vec::new(), statement.axes.clone());
    for &Stride { kept, folded, shift, period } in strides {
        phases.push(Axis { name: "", extent: formula.exprs.int(period) });
        for (axis, shift) in [(kept, shift), (folded, 0)] {
            axes[axis].extent =
                formula.exprs.int((domain[axis] as i64 + shift + period - 1) / period);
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
    let phased = formula.reduce(&name, *op, axes, strides.len() + rank, guard, value);
    Statement {
        target,
        axes: statement.axes[..rank].to_vec(),
        action: Action::Define,
        guard: formula.exprs.bool(true),
        value: formula.load(phased, &[digits, element].concat()),
    }
}
