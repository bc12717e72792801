//! Writes out a fold over a few constant steps of a recurrence, as a filter's taps are.
//!
//! One kernel can then run the recurrence, where a reduction would make it a loop around several.

use std::cmp::Reverse;

use super::{Lowering, Scope};
use crate::base::{Kind, ReduceOp, element_count};
use crate::index::{ArrayId, Axis, Expr, Node, VarSet};

const MOST_TERMS: usize = 32;

impl Lowering {
    /// The start and extent of a box around a short range, such as `max(i - 3, 0)..i`, whose points are constant steps.
    pub(super) fn band(&mut self, start: Expr, end: Expr) -> Option<(Expr, Expr)> {
        let recurs = self.remaining.iter().any(|it| it.recurrence.is_some());
        let exprs = &mut self.formula.exprs;
        let (count, always) = (exprs.sub(end, start), exprs.bool(true));
        // A range that is short only because its axis is would be another at other sizes.
        let widest = exprs.bounds(count).max.min(MOST_TERMS as i64 + 1);
        (recurs && !self.is_for_print && !exprs.reads_memory(count)).then_some(())?;
        let width = (1..widest).find(|&width| {
            let slack = exprs.linear(&[(count, -1)], width);
            exprs.follows(slack, always)
        })?;
        let is_plain = |end| exprs.as_sum(end).terms.iter().all(|it| exprs.as_var(it.0).is_some());
        let origin = if is_plain(end) { exprs.linear(&[(end, 1)], -width) } else { start };
        Some((origin, exprs.int(width)))
    }

    /// The fold of `value` over the axes that `inner` adds, under the `conditions`, if it is such a one.
    pub(super) fn written_out(
        &mut self,
        op: ReduceOp,
        (conditions, value): (&[Expr], Expr),
        outer: &Scope,
        inner: &Scope,
    ) -> Option<Expr> {
        let (exprs, first) = (&self.formula.exprs, outer.axes.len());
        let extent = |axis: &Axis| usize::try_from(exprs.as_int(axis.extent)?).ok();
        let shape: Vec<_> = inner.axes[first..].iter().map(extent).collect::<Option<_>>()?;
        let count = element_count(&shape).filter(|count| (1..=MOST_TERMS).contains(count))?;
        // A statement for a single term might have no axis to step along. Several extremes share a gradient equally.
        let is_exact = matches!(op, ReduceOp::Sum | ReduceOp::Prod)
            || exprs.kind(value) != Kind::Float
            || matches!(exprs.node(value), Node::Detach(_));
        let waiting = self.waiting();
        let applies = match count {
            1 => self.reads_unfinished(value),
            _ => {
                is_exact
                    && !waiting.is_empty()
                    && self.steps_constantly(value, &waiting, outer, count)
            }
        };
        applies.then_some(())?;
        let exprs = &mut self.formula.exprs;
        let (counts, identity) =
            (exprs.all(conditions.iter().copied()), exprs.constant(op.identity(exprs.kind(value))));
        let term = exprs.select(counts, value, identity);
        let mut terms = Vec::from_iter((0..count).map(|point| {
            let point = exprs.int(point as i64);
            let point = exprs.unflatten(point, &shape);
            exprs.substitute_with(term, |axis| point.get(axis.checked_sub(first)?).copied())
        }));
        // The latest step comes last, so that the other terms need not wait for it.
        terms.sort_by_cached_key(|&term| {
            let reads = exprs.loads(&[term]).into_iter().filter(|it| waiting.contains(&it.0));
            let distances = reads
                .map(|(_, at)| at.iter().map(|&it| exprs.as_sum(it).constant.unsigned_abs()).max());
            Reverse(distances.min())
        });
        terms.into_iter().reduce(|all, term| exprs.binary(op.step(), all, term))
    }

    /// Whether each term of a fold reads `waiting` arrays, and only a constant step from the indices of `outer`. Its `count`
    /// terms must leave out some of the steps.
    fn steps_constantly(
        &mut self,
        term: Expr,
        waiting: &[ArrayId],
        outer: &Scope,
        count: usize,
    ) -> bool {
        let (vars, exprs) = (self.formula.vars(&outer.axes), &mut self.formula.exprs);
        let (mut reads, own) = (exprs.loads(&[term]), VarSet::from_iter(0..vars.len()));
        reads.retain(|(array, _)| waiting.contains(array));
        let mut is_long = false;
        let is_constant = reads.iter().all(|(_, indices)| {
            indices.len() == vars.len()
                && indices.iter().zip(&vars).zip(&outer.axes).all(|((&index, &var), axis)| {
                    let step = exprs.sub(index, var);
                    is_long |= !exprs.vars(step).is_empty()
                        && exprs.is_size(axis.extent)
                        && exprs.most(axis.extent) > count + 1;
                    !exprs.reads_memory(step) && !exprs.vars(step).meets(own)
                })
        });
        is_constant && is_long
    }
}
