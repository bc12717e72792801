//! Takes each chunk of a tile from its scores to its sums. A group weighs each score while its later products run.

use super::columns::Columns;
use super::place::{CHUNK, Place, TILE_NUMBER};
use super::products::{Products, Queue};
use super::weights::{Part, Weigher};
use crate::base::DType;
use crate::index::Expr;
use crate::ir::{LoopKind, Var};
use crate::lower::writer::Writer;

pub struct Chunks<'a> {
    pub place: Place<'a>,
    pub products: Products<'a>,
    pub columns: &'a Columns<'a>,
    /// The registers of each fold.
    pub totals: &'a [Var],
}

impl Chunks<'_> {
    /// `stage` has the tile of `turn`.
    pub fn write(&self, writer: &mut Writer, stage: Expr, turn: Expr) {
        let (place, shape) = (self.place, self.place.shape);
        let count = shape.tile() / shape.chunk_columns();
        writer.count_to("chunk", LoopKind::Serial, count, |writer, chunk| {
            writer.bind(CHUNK, chunk);
            let exprs = &mut writer.exprs;
            let (is_due, is_whole) = (place.chunk_is_due(exprs), place.chunk_is_whole(exprs));
            if exprs.is(is_whole, true) {
                return self.take(writer, stage, turn, Part::Whole);
            }
            let is_whole = writer.value(is_whole);
            writer.either(
                is_whole,
                |writer| self.take(writer, stage, turn, Part::Whole),
                |writer| writer.provided(is_due, |writer| self.take_edge(writer, stage, turn)),
            );
        });
    }

    /// The first rows under a causal mask have a few large weights, whose rounding errors in bf16 would show beside the
    /// small results of later rows. So in the first tile, what rounding leaves is multiplied too.
    fn take_edge(&self, writer: &mut Writer, stage: Expr, turn: Expr) {
        writer.scoped(|writer| self.take(writer, stage, turn, Part::Edge));
        let (pass, exprs) = (self.place.pass, &mut writer.exprs);
        let multiplies = pass.folds.iter().any(|fold| fold.partner.is_some());
        if pass.mask.is_some() && pass.dtype == DType::BF16 && multiplies {
            let (tile, first) = (self.place.tile(exprs), exprs.int(0));
            let is_first = exprs.equal(tile, first);
            writer.provided(is_first, |writer| {
                // After a shuffle, no compiler keeps the edge's tests and random numbers in registers for this.
                let [tile, lane] = [tile, first].map(|it| writer.index(it));
                let tile = writer.ir.warp_shuffle(tile, lane);
                writer.bind(TILE_NUMBER, tile);
                self.take(writer, stage, turn, Part::Residues);
            });
        }
    }

    fn take(&self, writer: &mut Writer, stage: Expr, turn: Expr, part: Part) {
        let (mut weigher, mut queue) = (Weigher::new(writer, self, turn, part), Queue::default());
        self.products.start_scores(writer, stage, &mut queue);
        for score in 0..self.place.pass.scores.len() {
            self.products.finish_score(writer, stage, score, &mut queue);
            for (fold, pairs) in weigher.after(writer, score) {
                self.products.fold(writer, stage, (fold, pairs), self.totals[fold], &mut queue);
            }
        }
        queue.finish(writer);
    }
}
