//! Turns a scatter by the indices of a sort, as in that sort's gradient, into an update. No two of its values meet, so
//! they can be written side by side.

use rustc_hash::FxHashMap;

use super::whole::{Whole, inherit};
use crate::base::{BinaryOp, ReduceOp};
use crate::index::{Action, ArrayId, Expr, Formula, Node, Statement, VarSet};
use crate::plan::cost::model::Model;

/// One thread adds so few in order as quickly.
const FEWEST_PLACES: usize = 64;

pub fn update_by_permutations(Whole { formula, provenance, .. }: &mut Whole, _: &Model) {
    if !formula.statements.iter().any(Statement::is_sort) {
        return;
    }
    let mut writers = FxHashMap::default();
    for mut statement in std::mem::take(&mut formula.statements) {
        if let Action::Scatter { op: ReduceOp::Sum, base, indices } = statement.action.clone()
            && formula.exprs.is(statement.guard, true)
            && is_permutation(formula, &writers, &statement, &indices)
        {
            let (like, axes) =
                (formula.arrays[statement.target].clone(), formula.axes_of(statement.target));
            let (zero, adds) = (formula.exprs.zero(like.dtype.kind()), base.is_some());
            let base =
                base.unwrap_or_else(|| formula.define_as(&like.name, like.dtype, axes, zero));
            statement.action = Action::Update { base, indices, adds };
            inherit(provenance, formula, statement.target);
        }
        writers.insert(statement.target, formula.statements.len());
        formula.statements.push(statement);
    }
}

/// Whether one of the `indices` is a sort's at a place that is a variable, and the others are all other variables.
fn is_permutation(
    formula: &mut Formula,
    writers: &FxHashMap<ArrayId, usize>,
    scatter: &Statement,
    indices: &[Expr],
) -> bool {
    let Some(axis) = indices.iter().position(|&index| formula.exprs.reads_memory(index)) else {
        return false;
    };
    let (extent, inside) =
        (formula.arrays[scatter.target].extents[axis], formula.inside(scatter.target, indices));
    let Some(place) = sorted_place(formula, writers, indices[axis], extent) else { return false };
    let rows = VarSet::from_iter(indices.iter().filter_map(|&index| formula.exprs.as_var(index)));
    let domain = formula.domain(scatter);
    formula.exprs.is(inside, true)
        && domain[place] >= FEWEST_PLACES
        && (0..domain.len()).all(|var| var == place || domain[var] == 1 || rows.contains(var))
}

/// The variable at whose place `index` reads a sort of `extent` points, if it does nothing else with that variable.
fn sorted_place(
    formula: &mut Formula,
    writers: &FxHashMap<ArrayId, usize>,
    mut index: Expr,
    extent: Expr,
) -> Option<usize> {
    let clamps = [
        (BinaryOp::Max, formula.exprs.int(0)),
        (BinaryOp::Min, formula.exprs.linear(&[(extent, 1)], -1)),
    ];
    loop {
        index = match formula.exprs.node(index).clone() {
            Node::Binary(op, inner, end) | Node::Binary(op, end, inner)
                if clamps.contains(&(op, end)) =>
            {
                inner
            }
            Node::Load { array, indices, .. } => {
                let inside = formula.inside(array, &indices);
                let (writer, exprs) =
                    (&formula.statements[*writers.get(&array)?], &mut formula.exprs);
                exprs.is(inside, true).then_some(())?;
                if writer.action != Action::Define {
                    let (&place, row) = indices.split_last()?;
                    let is_whole = writer.is_sort()
                        && exprs.is(writer.guard, true)
                        && writer.axes[row.len()].extent == extent;
                    return exprs
                        .as_var(place)
                        .filter(|&var| is_whole && !exprs.vars_of(row).contains(var));
                }
                exprs.substitute(writer.value, &indices)
            }
            _ => return None,
        };
    }
}
