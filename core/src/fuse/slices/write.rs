//! Spells a pass out: its statements for each slice, and those that put the results together.
//!
//! A slice reads its number from memory, so that all but the last are the same kernels.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::passes::Pass;
use crate::base::DType;
use crate::index::{Action, ArrayId, Expr, Formula, Statement, replacing_reads};
use crate::rewrite::{Provenance, Whole};

/// `pass` has positions in `written`, the statements as they were before any pass. `count` is that of all slices so far.
pub fn write(whole: &mut Whole, written: &[Statement], pass: &Pass, count: &mut usize) {
    let results = BTreeSet::from_iter(pass.results.iter().map(|&at| written[at].target));
    let formula = &mut whole.formula;
    let mut before = std::mem::take(&mut formula.statements);
    let end = before.iter().rposition(|it| results.contains(&it.target)).map_or(0, |last| last + 1);
    let (mut after, mut late, mut waiting) = (before.split_off(end), results.clone(), Vec::new());
    for statement in before.into_iter().filter(|it| !results.contains(&it.target)) {
        if statement.reads(&formula.exprs).iter().any(|array| late.contains(array)) {
            late.insert(statement.target);
            waiting.push(statement);
        } else {
            formula.statements.push(statement);
        }
    }

    // A result that only the pass reads is dropped afterwards, like any statement that nothing needs.
    let (&first, &axis) = pass.members.first_key_value().expect("a pass has a statement");
    let (extent, exprs) = (written[first].axes[axis].extent, &mut formula.exprs);
    let round = (pass.slices * pass.unit) as i64;
    let (units, left_over) = (exprs.quotient(extent, round), exprs.remainder(extent, round));
    let len = exprs.linear(&[(units, pass.unit as i64)], 0);
    // The terms of an index are ordered by age, and must be in one order in all slices.
    pass.members.values().for_each(|&axis| _ = exprs.var(axis, len));
    let (mut counter, mut so_far) = (None, FxHashMap::default());
    for number in 0..pass.slices {
        *count += 1;
        let (formula, is_last) = (&mut whole.formula, number + 1 == pass.slices);
        let (place, own_len) = if is_last && formula.exprs.as_int(left_over) != Some(0) {
            (formula.exprs.int(number as i64), formula.exprs.add(len, left_over))
        } else {
            let zero = formula.exprs.int(0);
            let next = counter.map_or(zero, |last| formula.exprs.linear(&[(last, 1)], 1));
            let array = formula.define_as("slice", DType::I64, Vec::new(), next);
            let own = *counter.insert(formula.load(array, &[]));
            (formula.exprs.remainder(own, pass.slices as i64), len)
        };
        let start = formula.exprs.mul(place, len);
        let mut slice = Slice { start, len: own_len, arrays: FxHashMap::default() };
        for (&at, &axis) in &pass.members {
            let (formula, target) = (&mut whole.formula, written[at].target);
            let part = slice.restate(formula, &written[at], axis);
            if pass.results.contains(&at) {
                let earlier = so_far.get(&target).copied();
                so_far.insert(
                    target,
                    slice.join(formula, &written[at], axis, (earlier, part), is_last),
                );
            }
            let own = Provenance { slice: *count, original: None, ..whole.provenance[target] };
            while whole.provenance.len() < formula.arrays.len() {
                whole.provenance.push(own);
            }
            if is_last && pass.results.contains(&at) {
                whole.provenance[target] = own;
            }
        }
    }
    whole.formula.statements.extend(waiting);
    whole.formula.statements.append(&mut after);
}

struct Slice {
    start: Expr,
    len: Expr,
    /// What it has of each array that it has made so far, and along which axis.
    arrays: FxHashMap<ArrayId, (ArrayId, usize)>,
}

impl Slice {
    /// Appends `statement` for the slice of its `axis`, and returns the target of that.
    fn restate(&mut self, formula: &mut Formula, statement: &Statement, axis: usize) -> ArrayId {
        let (mut own, like) = (statement.clone(), formula.arrays[statement.target].clone());
        own.axes[axis].extent = self.len;
        let mut extents = like.extents;
        extents.get_mut(axis).into_iter().for_each(|extent| *extent = self.len);
        own.target = formula.declare(&like.name, like.dtype, extents);
        let Formula { exprs, arrays, statements, .. } = formula;
        let within = exprs.var(axis, self.len);
        let point = exprs.add(self.start, within);
        own.map_roots(|root| exprs.substitute_with(root, |at| (at == axis).then_some(point)));
        own.map_roots(replacing_reads(exprs, |exprs, array, indices| {
            let (&(part, along), mut indices) = (self.arrays.get(&array)?, indices.to_vec());
            indices[along] = within;
            Some(exprs.load(part, arrays[part].dtype, &indices))
        }));
        self.arrays.insert(statement.target, (own.target, axis));
        statements.push_mut(own).target
    }

    /// Appends what joins this `part` of the result of `statement` to the `earlier` ones, and returns the target of that.
    fn join(
        &self,
        formula: &mut Formula,
        statement: &Statement,
        axis: usize,
        (earlier, part): (Option<ArrayId>, ArrayId),
        is_last: bool,
    ) -> ArrayId {
        let like = formula.arrays[statement.target].clone();
        let (axes, mut value) = (formula.axes_of(part), formula.load_in_place(part));
        let action = match statement.action {
            Action::Reduce(op) if axis >= axes.len() => {
                let Some(earlier) = earlier else { return part };
                let earlier = formula.load_in_place(earlier);
                value = formula.exprs.binary(op.step(), earlier, value);
                Action::Define
            }
            _ => {
                let base = earlier.unwrap_or_else(|| {
                    let zero = formula.exprs.zero(like.dtype.kind());
                    formula.define_as(
                        &like.name,
                        like.dtype,
                        formula.axes_of(statement.target),
                        zero,
                    )
                });
                let mut indices = formula.vars(&axes);
                indices[axis] = formula.exprs.add(self.start, indices[axis]);
                Action::Update { base, indices: indices.into(), adds: false }
            }
        };
        let target = if is_last { statement.target } else { formula.arrays.push(like) };
        let guard = formula.exprs.bool(true);
        formula.statements.push(Statement { target, axes, action, guard, value });
        target
    }
}
