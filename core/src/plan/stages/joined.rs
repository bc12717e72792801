//! Adds up the parts of a sum as they are finished, where one task computes them all.

use super::stage::Stage;
use super::stager::{Address, Stager};
use crate::base::ReduceOp;
use crate::plan::nest::{Nest, Role, Write, position};

impl Stager<'_> {
    /// A tile for the current part of a statement's result, which is folded over the dimensions `folded`.
    /// The parts are added to the output in order and from zero, which gives the bits of a combining kernel.
    pub(super) fn joined_part(
        &mut self,
        statement: usize,
        op: ReduceOp,
        folded: &[usize],
    ) -> Option<Address> {
        /// A combining kernel may add the parts of a smaller result, or more parts, in another order.
        const SMALLEST: usize = 1024;
        const MOST_PARTS: usize = 256;
        let (dim, formula) = (self.tiling.joined()?, &self.analysis.formula);
        let target = formula.statements[statement].target;
        // Only a product's order of sums is sure not to depend on the layout of its result.
        if folded != [dim]
            || self.analysis.contractions[statement].is_none()
            || self.tiling.blocks_along(dim) > MOST_PARTS
            || (op, formula.arrays[target].dtype) != (ReduceOp::Sum, formula.precision())
            || formula.elements(target) < SMALLEST
        {
            return None;
        }
        let spans = self.spans(statement);
        let (part, whole) = (self.plain_tile(target, &spans), self.whole(target));
        let exprs = &mut self.analysis.formula.exprs;
        let (nothing, always) = (exprs.float(0.0), exprs.bool(true));
        let offset = self.write_to(target, &part, nothing).offset;

        let (tiles, parts) = (self.cuts[dim].tiles, self.cuts[dim].blocks);
        let exprs = &mut self.analysis.formula.exprs;
        let (tile, which) =
            (exprs.var(position::TILE + dim, tiles), exprs.var(position::BLOCK + dim, parts));
        // The parts take tiles in turn.
        let (zero, last_unfinished) = (exprs.int(0), exprs.linear(&[(tiles, 1), (parts, -1)], -1));
        let (is_later, is_finished) = (exprs.less(zero, which), exprs.less(last_unfinished, tile));
        let sum = exprs.load(part.buffer, exprs.precision(), &[offset, always]);
        let sum = exprs.add(nothing, sum);
        let write = Write { merge: Some((op, is_later)), ..self.write_to(target, &whole, sum) };

        let kept = spans.iter().filter(|span| span.role != Role::Folded);
        let loops = kept.map(|span| span.range.clone()).collect();
        let mut nest =
            Nest { loops, writes: vec![write], only_if: Some(is_finished), ..Nest::default() };
        let coordinates = self.coordinates(statement, &spans);
        nest.substitute(&mut self.analysis.formula.exprs, &coordinates);
        self.closing.push(Stage::Nest(nest));
        Some(part)
    }
}
