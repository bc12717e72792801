//! Lets a statement read and write, with one of its variables last, arrays that have that axis elsewhere.

use rustc_hash::FxHashMap;

use super::reorder::{permute, with_last};
use crate::index::{Action, ArrayId, Expr, Formula, Statement, replacing_reads};

/// Where `var` stands alone among `indices`, unless that is last.
pub fn misplaced(formula: &Formula, indices: &[Expr], var: usize) -> Option<usize> {
    let axis = indices.iter().position(|&index| formula.exprs.as_var(index) == Some(var))?;
    (axis + 1 < indices.len()).then_some(axis)
}

/// `indices` with the one at `axis` last.
fn reordered(indices: &[Expr], axis: usize) -> Vec<Expr> {
    with_last(indices.len(), axis).into_iter().map(|it| indices[it]).collect()
}

/// For an array and one of its axes, an array with the same elements and that axis last.
#[derive(Default)]
pub struct Transposes(FxHashMap<(ArrayId, usize), ArrayId>);

impl Transposes {
    fn of(&mut self, formula: &mut Formula, array: ArrayId, axis: usize) -> ArrayId {
        *self.0.entry((array, axis)).or_insert_with(|| {
            let (like, value) = (formula.arrays[array].clone(), formula.load_in_place(array));
            let copy = formula.define_as(&like.name, like.dtype, formula.axes_of(array), value);
            permute(
                formula,
                formula.statements.len() - 1,
                &[],
                &with_last(like.extents.len(), axis),
            );
            copy
        })
    }

    /// Puts `var` last in all that `statement` reads.
    pub fn read_with_last(&mut self, formula: &mut Formula, statement: &mut Statement, var: usize) {
        let mut reads = FxHashMap::default();
        for (array, indices) in formula.exprs.loads(&statement.roots()) {
            if let Some(axis) = misplaced(formula, &indices, var) {
                reads.insert((array, axis), self.of(formula, array, axis));
            }
        }
        let arrays = &formula.arrays;
        statement.map_roots(replacing_reads(&mut formula.exprs, |exprs, array, indices| {
            let axis = indices.iter().position(|&index| exprs.as_var(index) == Some(var))?;
            Some(exprs.load(
                *reads.get(&(array, axis))?,
                arrays[array].dtype,
                &reordered(indices, axis),
            ))
        }));
    }

    /// Appends `statement`, with `var` last in all that it reads and writes.
    pub fn push(&mut self, formula: &mut Formula, mut statement: Statement, var: usize) {
        self.read_with_last(formula, &mut statement, var);
        let (target, like) = (statement.target, formula.arrays[statement.target].clone());
        let own = formula.vars(&formula.axes_of(target));
        let written = if let Action::Scatter { indices, .. } = &statement.action {
            &indices[..]
        } else {
            &own
        };
        let Some(axis) = misplaced(formula, written, var) else {
            return formula.statements.push(statement);
        };
        statement.target = formula.arrays.push(like);
        let transposed = statement.target;
        if let Action::Scatter { base, indices, .. } = &mut statement.action {
            formula.arrays[transposed].extents = reordered(&formula.extents(target), axis);
            *indices = reordered(indices, axis).into();
            *base = base.map(|base| self.of(formula, base, axis));
            formula.statements.push(statement);
        } else {
            formula.statements.push(statement);
            permute(formula, formula.statements.len() - 1, &[], &with_last(own.len(), axis));
        }
        self.0.insert((target, axis), transposed);
        let (guard, value) =
            (formula.exprs.bool(true), formula.load(transposed, &reordered(&own, axis)));
        let axes = formula.axes_of(target);
        formula.statements.push(Statement { target, axes, action: Action::Define, guard, value });
    }
}
