//! Restates the walks of a kernel as loops, and keeps its results in tiles from step to step.

use super::stage::Stage;
use super::stager::Stager;
use crate::base::{Kind, ReduceOp};
use crate::index::{Expr, Monomial};
use crate::plan::nest::{Nest, Role, Write, position};
use crate::plan::tiling::MOST_DIMS;
use crate::plan::walk::Walk;

impl Stager<'_> {
    /// `start` has its addresses already.
    pub(super) fn walk(&mut self, statement: usize, start: Expr, end: Expr) {
        let end = self.addressed(end);
        let coordinates = self.coordinates(statement, &[]);
        let last = self.analysis.formula.statements[statement].axes.len() - 1;
        let dim = (0..self.cuts.len()).find(|&dim| self.axes_of_dim(statement, dim) == [last]);
        let formula = &mut self.analysis.formula;
        let is_innermost = !formula.statements[statement + 1].is_walk();
        let (cursor, exprs) = (formula.statements[statement].target, &mut formula.exprs);
        let zero = exprs.int(0);
        let [start, end] = [start, end].map(|root| {
            let value = |at| coordinates.iter().find(|it| it.0 == at).map(|it| it.1);
            let root = exprs.substitute_with(root, value);
            let is_within = |at| (position::WITHIN..position::TILE).contains(&at);
            exprs.substitute_with(root, |at| is_within(at).then_some(zero))
        });
        // A walk has the variables of a dimension that the tiling does not have.
        let [position, more, first] = [position::WITHIN, position::TILE, position::BLOCK]
            .map(|kind| kind + MOST_DIMS - 1 - self.walks.len());
        assert!(position >= position::WITHIN + self.cuts.len(), "a pass has few wide tiles");
        let (mut point, mut step) = (exprs.var(first, formula.arrays[cursor].extents[0]), 1);
        if let Some(cut) = dim.filter(|_| is_innermost).map(|dim| &mut self.cuts[dim]) {
            step = cut.within.longest();
            let more = exprs.index(more, step);
            let (len, one) = (exprs.linear(&[(more, 1)], 1), Monomial::constant(1));
            cut.within = cut.within.with_open_len(exprs, cut.within.position, len, step, one);
            point = exprs.add(point, cut.point);
        }
        self.walks.push(Walk { cursor, start, end, step, first, more, position, point });
    }

    /// The write that adds one step to a result. Stages before and after the walks start and store it.
    pub(super) fn accumulate(&mut self, statement: usize, op: ReduceOp, value: Expr) -> Write {
        /// Up to this many steps, plain additions meet the tolerance.
        const MOST_PLAIN: usize = 256;
        let (target, spans) =
            (self.analysis.formula.statements[statement].target, self.spans(statement));
        let (tile, whole) = (self.plain_tile(target, &spans), self.whole(target));
        let [running, result] =
            [&tile, &whole].map(|address| self.write_to(target, address, value));
        let formula = &self.analysis.formula;
        let steps = self.walks.iter().map(|walk| formula.elements(walk.cursor).div_ceil(walk.step));
        let dtype = formula.arrays[tile.buffer].dtype;
        let is_long = (op, dtype.kind()) == (ReduceOp::Sum, Kind::Float)
            && steps.fold(1, usize::saturating_mul) > MOST_PLAIN;
        let residues = is_long.then(|| self.new_buffer(target, self.storage[tile.buffer]));

        let coordinates = self.coordinates(statement, &spans);
        let exprs = &mut self.analysis.formula.exprs;
        let (always, identity) = (exprs.bool(true), exprs.constant(op.identity(dtype.kind())));
        let buffers = Vec::from_iter([tile.buffer].into_iter().chain(residues));
        let parts = Vec::from_iter(
            buffers.iter().map(|&it| exprs.load(it, dtype, &[running.offset, always])),
        );
        let total = parts[1..].iter().fold(parts[0], |sum, &residue| exprs.add(sum, residue));
        let start = |&buffer| Write { buffer, value: identity, ..running.clone() };
        let writes = [buffers.iter().map(start).collect(), vec![Write { value: total, ..result }]];
        for (stages, writes) in [&mut self.opening, &mut self.closing].into_iter().zip(writes) {
            let kept = spans.iter().filter(|span| span.role != Role::Folded);
            let loops = kept.map(|span| span.range.clone()).collect();
            let mut nest = Nest { loops, writes, ..Nest::default() };
            nest.substitute(exprs, &coordinates);
            stages.push(Stage::Nest(nest));
        }
        Write { merge: Some((op, always)), residues, ..running }
    }
}
