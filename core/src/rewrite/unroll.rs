//! Writes reductions over a few points, such as a pooling window, as plain expressions.
//!
//! They then fuse like any map, and their neighbours find the terms in registers.

use super::whole::Whole;
use crate::plan::cost::model::Model;

use crate::base::strides;
use crate::index::{Action, Contraction, Formula, Statement};

/// Up to this many terms are always unrolled.
const FEW_TERMS: usize = 4;

/// Up to this many are, unless they lie side by side in memory and so make a vector.
const MOST_TERMS: usize = 9;

/// No statement grows past this many nodes.
const MOST_NODES: usize = 200;

pub fn unroll_short_reductions(Whole { formula, .. }: &mut Whole, _: &Model) {
    for position in 0..formula.statements.len() {
        let statement = formula.statements[position].clone();
        let Action::Reduce(op) = statement.action else { continue };
        let (target, rank) = (statement.target, formula.rank(statement.target));
        let window = formula.domain(&statement)[rank..].to_vec();
        let terms: usize = window.iter().product();
        if terms > MOST_TERMS
            || statement.axes[rank..].iter().any(|axis| formula.exprs.is_symbolic(axis.extent))
            || terms > FEW_TERMS && folds_last_axis(formula, &statement)
            || terms * size(formula, &statement) > MOST_NODES
            || terms > FEW_TERMS && Contraction::of(formula, position).is_some()
        {
            continue;
        }
        let exprs = &mut formula.exprs;
        let identity = exprs.constant(op.identity(exprs.kind(statement.value)));
        let term = exprs.select(statement.guard, statement.value, identity);
        let mut total = None;
        for point in 0..terms {
            let digits = window.iter().zip(strides(&window));
            let at: Vec<_> = digits
                .map(|(extent, stride)| exprs.int((point / stride % extent) as i64))
                .collect();
            let term = exprs.substitute_with(term, |var| Some(at[var.checked_sub(rank)?]));
            total = Some(total.map_or(term, |total| exprs.binary(op.step(), total, term)));
        }
        formula.statements[position] = Statement {
            target,
            action: Action::Define,
            guard: exprs.bool(true),
            value: total.unwrap_or(identity),
            axes: statement.axes[..rank].to_vec(),
        };
    }
}

/// The nodes that each term adds. Index arithmetic mostly folds away.
fn size(formula: &Formula, statement: &Statement) -> usize {
    let nodes = formula.exprs.reachable(&statement.roots());
    nodes.into_iter().filter(|&node| formula.exprs.reads_memory(node)).count()
}

fn folds_last_axis(formula: &Formula, statement: &Statement) -> bool {
    let (exprs, rank) = (&formula.exprs, formula.rank(statement.target));
    let last_kept = formula.shape(statement.target).iter().rposition(|&extent| extent > 1);
    exprs.loads(&statement.roots()).into_iter().any(|(_, indices)| {
        let last = indices.last().and_then(|&index| exprs.as_var(index));
        last.is_some_and(|axis| axis >= rank)
            && last_kept.is_none_or(|kept| exprs.vars_of(&indices).contains(kept))
    })
}
