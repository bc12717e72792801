//! Hands out an array in place of an output that only joins some of its axes. The two have the same bytes.
//!
//! A norm over groups of channels ends in `y[n, c] = t[n, c / 8, c % 8]`. That has no axis for the groups, so it could not
//! share a kernel with their sums.

use super::reorder::Uses;
use super::whole::Whole;
use crate::index::{Action, ArrayId, Formula, Node};

/// The outputs at the positions that `overwrites` has keep their shapes, which are those of their inputs.
pub fn keep_axes_of_outputs(Whole { formula, .. }: &mut Whole, overwrites: &[(usize, usize)]) {
    let uses = Uses::of(formula);
    for position in 0..formula.outputs.len() {
        if let Some(source) =
            uses.writers[formula.outputs[position]].and_then(|writer| joined(formula, writer))
            && uses.is_movable(formula, source)
            && uses.readers[source].len() == 1
            && overwrites.iter().all(|&(output, _)| output != position)
        {
            formula.outputs[position] = source;
        }
    }
}

/// The array that a statement copies in order, if it takes an index apart to do so.
fn joined(formula: &mut Formula, position: usize) -> Option<ArrayId> {
    let statement = formula.statements[position].clone();
    let Node::Load { array, dtype, indices } = formula.exprs.node(statement.value).clone() else {
        return None;
    };
    let is_copy = statement.action == Action::Define
        && dtype == formula.arrays[statement.target].dtype
        && indices.iter().any(|&index| formula.exprs.is_division(index))
        && formula.count(array) == formula.count(statement.target);
    is_copy.then_some(())?;
    let vars = formula.vars(&statement.axes);
    let own = formula.exprs.flatten(&vars, &statement.extents());
    (own == formula.exprs.flatten(&indices, &formula.arrays[array].extents)).then_some(array)
}
