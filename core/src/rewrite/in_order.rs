//! Lightens a scatter of single values or short rows, which a CPU adds one after another.
//!
//! Such a loop has no vectors, and with sorted ids each addition waits for the last. So dear values are computed before
//! it, and it takes turns among a few stretches of its values, which seldom meet in one bin.

use super::whole::{Whole, inherit};
use crate::index::{Action, Axis, Formula, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

/// Fewer values do not pay for another kernel.
const FEWEST_VALUES: usize = 1 << 12;

/// Up to this many simple operations are hidden by the wait for a bin.
const LIGHT: usize = 8;

const STRETCHES: usize = 4;

pub fn lighten_ordered_scatters(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    if !matches!(model.machine, Machine::Cpu(_)) {
        return;
    }
    for mut statement in std::mem::take(&mut formula.statements) {
        if let Some(axis) = ordered_axis(formula, &statement, model) {
            store_dear_values(formula, &mut statement);
            take_turns(formula, &mut statement, axis);
            inherit(provenance, formula, statement.target);
        }
        formula.statements.push(statement);
    }
}

/// The axis along which ids from data are taken in order, if the others are too short for vectors.
fn ordered_axis(formula: &Formula, scatter: &Statement, model: &Model) -> Option<usize> {
    let Action::Scatter { indices, .. } = &scatter.action else { return None };
    let (exprs, domain) = (&formula.exprs, formula.domain(scatter));
    let ids = Vec::from_iter(indices.iter().copied().filter(|&it| exprs.reads_memory(it)));
    let axis = exprs.vars_of(&ids).iter().max_by_key(|&axis| domain[axis])?;
    let is_thin = ((formula.points(scatter) / domain[axis]) as f64) <= model.lanes;
    (is_thin && domain[axis] >= FEWEST_VALUES && domain.len() < VarSet::MAX_AXES).then_some(axis)
}

fn store_dear_values(formula: &mut Formula, scatter: &mut Statement) {
    if formula.exprs.work(&[scatter.value]) > LIGHT {
        let name = format!("{}.values", formula.arrays[scatter.target].name);
        let values = formula.define(&name, scatter.axes.clone(), scatter.value);
        scatter.value = formula.load_in_place(values);
    }
}

fn take_turns(formula: &mut Formula, scatter: &mut Statement, axis: usize) {
    let (whole, exprs) = (scatter.axes[axis].extent, &mut formula.exprs);
    let length = exprs.parts(whole, STRETCHES);
    scatter.axes[axis].extent = length;
    scatter.axes.insert(axis + 1, Axis { name: "", extent: exprs.int(STRETCHES as i64) });
    let (mut values, exprs) = (formula.vars(&scatter.axes), &mut formula.exprs);
    let start = exprs.mul(values.remove(axis + 1), length);
    values[axis] = exprs.add(start, values[axis]);
    scatter.map_roots(|root| exprs.substitute(root, &values));
    let exists = exprs.in_range(values[axis], whole);
    scatter.guard = exprs.and(exists, scatter.guard);
}
