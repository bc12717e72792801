//! Copies an array of short rows, such as points with three coordinates, into one plane for each column.
//!
//! Vectors run across such rows, and would shuffle each of them anew for every pair that it is in.

use rustc_hash::FxHashMap;

use super::reorder::{permute, with_last};
use super::whole::{Whole, inherit};
use crate::index::{Action, ArrayId, Contraction, Expr, Formula, Statement, replacing_reads};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

const LONGEST_ROW: usize = 4;
const FEWEST_ROWS: usize = 64;

/// Each element must be read so often, and all of them together often enough to pay for a launch.
const FEWEST_READS: usize = 32;
const FEWEST_POINTS: usize = 1 << 18;

pub fn split_into_planes(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    if !matches!(model.machine, Machine::Cpu(_)) {
        return;
    }
    let mut copies = FxHashMap::<ArrayId, ArrayId>::default();
    for mut statement in std::mem::take(&mut formula.statements) {
        let mut arrays = formula.exprs.loads(&statement.roots());
        arrays.retain(|(array, indices)| pays(formula, &statement, *array, indices));
        if !arrays.is_empty() && Contraction::of_statement(formula, &statement).is_none() {
            for &(array, _) in &arrays {
                copies.entry(array).or_insert_with(|| planes_of(formula, array));
            }
            let declared = &formula.arrays;
            statement.map_roots(replacing_reads(&mut formula.exprs, |exprs, array, indices| {
                arrays.iter().any(|(own, _)| *own == array).then(|| {
                    let order = with_last(indices.len(), indices.len() - 2);
                    let indices = Vec::from_iter(order.into_iter().map(|axis| indices[axis]));
                    exprs.load(copies[&array], declared[array].dtype, &indices)
                })
            }));
            inherit(provenance, formula, statement.target);
        }
        formula.statements.push(statement);
    }
}

fn pays(formula: &Formula, statement: &Statement, array: ArrayId, indices: &[Expr]) -> bool {
    let (&[.., rows, columns], &[.., row, _]) = (&formula.shape(array)[..], indices) else {
        return false;
    };
    let points = formula.points(statement);
    matches!(statement.action, Action::Define | Action::Reduce(_))
        && (2..=LONGEST_ROW).contains(&columns)
        && rows >= FEWEST_ROWS
        && formula.exprs.as_var(row).is_some()
        && points >= FEWEST_POINTS.max(formula.elements(array).saturating_mul(FEWEST_READS))
}

fn planes_of(formula: &mut Formula, array: ArrayId) -> ArrayId {
    let (like, value) = (formula.arrays[array].clone(), formula.load_in_place(array));
    let name = format!("{}.planes", like.name);
    let copy = formula.define_as(&name, like.dtype, formula.axes_of(array), value);
    let order = with_last(like.extents.len(), like.extents.len() - 2);
    permute(formula, formula.statements.len() - 1, &[], &order);
    copy
}
