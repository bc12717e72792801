//! Moves a product's batch axis to the front of the arrays in which it comes last.
//!
//! For each `c`, `sum(|k| a[i, k, c] * b[j, k, c])` would use one element of every cache line that it touches. So
//! the operands and the result go through transposed copies, which fuse with the maps around them.

use rustc_hash::FxHashMap;

use super::is_long_sum;
use crate::index::{Action, ArrayId, Contraction, Formula, Statement, VarSet, replacing_reads};
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::passing;
use crate::plan::cost::profile::Footprint;
use crate::rewrite::whole::{Whole, inherit};

pub fn put_batches_first(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    // Each array's copy for one order of derivative, which a backward does not keep waiting.
    let mut copies = FxHashMap::default();
    for mut statement in std::mem::take(&mut formula.statements) {
        let (target, order) = (statement.target, provenance[statement.target].order);
        let mut after = None;
        for (array, axes) in misplaced(formula, &statement, model) {
            let from = Vec::from_iter(axes.iter().map(|&axis| formula.axes_of(array)[axis]));
            let (name, dtype) =
                (format!("{}.batches", formula.arrays[array].name), formula.arrays[array].dtype);
            if array == target {
                let own = formula.vars(&formula.axes_of(target));
                let element = Vec::from_iter(axes.iter().map(|&axis| own[axis]));
                let all = axes.iter().copied().chain(axes.len()..statement.axes.len());
                let (moved, roots) = formula.over_only(&statement.axes, all, &statement.roots());
                let extents = from.iter().map(|axis| axis.extent).collect();
                let result = formula.declare(&name, dtype, extents);
                let (guard, value) = (formula.exprs.bool(true), formula.load(result, &element));
                let axes = statement.axes[..axes.len()].to_vec();
                after = Some(Statement { target, axes, action: Action::Define, guard, value });
                statement = Statement {
                    target: result,
                    axes: moved,
                    guard: roots[0],
                    value: roots[1],
                    ..statement
                };
            } else {
                let copy = *copies.entry((array, axes.clone(), order)).or_insert_with(|| {
                    let value = formula.load_in_place(array);
                    let (axes, roots) =
                        formula.over_only(&formula.axes_of(array), axes.iter().copied(), &[value]);
                    formula.define_as(&name, dtype, axes, roots[0])
                });
                statement.map_roots(replacing_reads(&mut formula.exprs, |exprs, read, indices| {
                    let moved = || Vec::from_iter(axes.iter().map(|&axis| indices[axis]));
                    (read == array).then(|| exprs.load(copy, dtype, &moved()))
                }));
            }
            inherit(provenance, formula, target);
        }
        formula.statements.extend([statement].into_iter().chain(after));
    }
}

/// The arrays of a product whose last axis is a batch, each with a better order of its axes. The result comes last.
pub(super) fn misplaced(
    formula: &mut Formula,
    statement: &Statement,
    model: &Model,
) -> Vec<(ArrayId, Vec<usize>)> {
    let rank = formula.rank(statement.target);
    let product = (rank > 2 && is_long_sum(formula, statement))
        .then(|| Contraction::of_statement(formula, statement));
    let Some(product) = product.flatten() else { return Vec::new() };
    let batch = VarSet::from_iter(0..rank).without(product.rows | product.columns);
    let mut accesses = formula.exprs.loads(&[product.left, product.right]);
    accesses.push((statement.target, formula.vars(&statement.axes[..rank]).into()));
    let mut found: Vec<(ArrayId, Vec<usize>)> = Vec::new();
    for (array, indices) in accesses {
        let (shape, exprs) = (formula.shape(array), &formula.exprs);
        let is_batch = |&axis: &usize| exprs.vars(indices[axis]).without(batch).is_empty();
        let trailing = (0..shape.len()).rev().take_while(is_batch);
        let apart: usize = trailing.map(|axis| shape[axis]).product();
        let (places, ty) =
            (formula.points_of(statement, exprs.vars_of(&indices)), formula.type_of(array));
        let run_bytes = model.line.min((apart * ty.dtype.size()) as f64);
        let scattered =
            model.fetch(Footprint { runs: places as f64, run_bytes }, ty.bytes() as f64);
        if apart > 1
            && apart < ty.elements()
            && scattered > passing(model, ty.bytes() as f64)
            && found.iter().all(|(known, _)| *known != array)
        {
            let mut axes = Vec::from_iter(0..shape.len());
            axes.sort_by_key(|axis| !is_batch(axis));
            found.push((array, axes));
        }
    }
    found
}
