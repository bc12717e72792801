//! Spares a contraction the elements that its readers mask away.
//!
//! In the backward of causal attention, the gradient of the probabilities is only read where
//! `j <= i`, though nothing in its own definition says so.

use super::Contraction;
use super::mask::{boundaries, outside};
use crate::index::{ArrayId, Expr, Formula, Statement};

pub fn guard_by_demand(formula: &mut Formula) {
    let mut readers = formula.arrays.map(|_| Vec::new());
    let mut is_output = formula.arrays.map(|_| false);
    formula.outputs.iter().for_each(|&output| is_output[output] = true);
    for position in (0..formula.statements.len()).rev() {
        let target = formula.statements[position].target;
        if !is_output[target] && Contraction::of(formula, position).is_some() {
            let mut guard = formula.statements[position].guard;
            for condition in demand(formula, target, &readers[target]) {
                guard = formula.exprs.and(guard, condition);
            }
            formula.statements[position].guard = guard;
        }
        for array in formula.statements[position].reads(&formula.exprs) {
            readers[array].push(position);
        }
    }
}

/// Conditions on the axes of `array` that hold wherever the statements at `readers` use it.
pub fn demand(formula: &mut Formula, array: ArrayId, readers: &[usize]) -> Vec<Expr> {
    let mut common: Option<Vec<Expr>> = None;
    for &reader in readers {
        let mut own = demand_of(formula, array, &formula.statements[reader].clone());
        own.retain(|condition| common.as_ref().is_none_or(|common| common.contains(condition)));
        common = Some(own);
    }
    common.unwrap_or_default()
}

fn demand_of(formula: &mut Formula, array: ArrayId, reader: &Statement) -> Vec<Expr> {
    let (roots, own_vars) = (reader.roots(), formula.vars(&formula.axes_of(array)));
    let exprs = &mut formula.exprs;
    let mut loads = exprs.loads(&roots);
    loads.retain(|(read, _)| *read == array);
    let ([(_, indices)], []) = (&loads[..], reader.needs_whole()) else { return Vec::new() };
    let axis_of: Vec<_> = indices.iter().map(|&index| exprs.as_var(index)).collect();
    let renamed = |var| Some(own_vars[axis_of.iter().position(|&axis| axis == Some(var))?]);

    let mut conditions = Vec::new();
    for boundary in boundaries(exprs, &roots) {
        let rest = outside(exprs, &roots, boundary);
        let is_unused =
            exprs.is(rest[0], false) || exprs.loads(&rest).iter().all(|(read, _)| *read != array);
        if is_unused && exprs.vars(boundary).iter().all(|var| renamed(var).is_some()) {
            conditions.push(exprs.substitute_with(boundary, renamed));
        }
    }
    conditions
}
