//! Runs one loop a vector at a time.

use crate::base::{BinaryOp, DType};
use crate::index::Expr;
use crate::ir::{LoopKind, Var};
use crate::lower::writer::Writer;
use crate::plan::cpu::work::{LANE, Lanes, VECTOR};

/// Some consecutive vectors of a loop.
pub struct Block<'a> {
    pub lanes: &'a Lanes,
    pub first: Var,
    pub count: usize,
    /// Whether it is one of the whole blocks that come first.
    pub is_leading: bool,
    /// Whether some lanes may lie past the end of the loop.
    pub masked: bool,
}

impl Lanes {
    /// Runs `body` for the whole blocks in the first `leading` steps, and then for the vectors that are left, one by one.
    /// `kind` is that of the loop over the blocks.
    pub fn for_each_block(
        &self,
        writer: &mut Writer,
        leading: Expr,
        kind: LoopKind,
        mut body: impl FnMut(&mut Writer, &Block<'_>),
    ) {
        let (exprs, size) = (&mut writer.exprs, self.width * self.abreast);
        let blocks = exprs.quotient(leading, size as i64);
        let done = exprs.linear(&[(blocks, self.abreast as i64)], 0);
        let rounded_up = exprs.linear(&[(self.range.len, 1)], self.width as i64 - 1);
        let vectors = exprs.quotient(rounded_up, self.width as i64);
        if self.range.longest() >= size {
            let (start, end) = (writer.int(0), writer.index(blocks));
            writer.count("block", kind, start, end, |writer, block| {
                let first = writer.ir.binary_int(BinaryOp::Mul, block, self.abreast as i64);
                body(
                    writer,
                    &Block {
                        lanes: self,
                        first,
                        count: self.abreast,
                        is_leading: true,
                        masked: false,
                    },
                );
            });
        }
        if !self.range.is_multiple_of(size) {
            let (start, end, masked) =
                (writer.index(done), writer.index(vectors), !self.range.is_multiple_of(self.width));
            let mut rest = |writer: &mut Writer, first| {
                body(writer, &Block { lanes: self, first, count: 1, is_leading: false, masked })
            };
            if self.abreast > 1 || leading != self.range.len {
                return writer.count("rest", LoopKind::Serial, start, end, rest);
            }
            // The C compiler would take a loop for as hot as the one before it, and share out registers evenly.
            let is_left = writer.ir.binary(BinaryOp::Lt, start, end);
            writer.when(is_left, |writer| rest(writer, start));
        }
    }
}

impl Block<'_> {
    /// Runs `body` in each lane that is inside the loop, and tells it the lane's number in the block.
    pub fn for_each_lane(&self, writer: &mut Writer, body: impl FnOnce(&mut Writer, Var)) {
        let Lanes { width, var, .. } = *self.lanes;
        writer.count_to("", LoopKind::Unrolled, self.count, |writer, nth| {
            let vector = writer.ir.binary(BinaryOp::Add, self.first, nth);
            writer.bind(VECTOR, vector);
            writer.count_to("lane", LoopKind::Vector, width, |writer, lane| {
                writer.bind(LANE, lane);
                writer.lane = Some(LANE);
                let before = writer.ir.binary_int(BinaryOp::Mul, nth, width as i64);
                let before = writer.ir.cast(DType::I32, before);
                let slot = writer.ir.binary(BinaryOp::Add, before, lane);
                let inside = if self.masked {
                    writer.exprs.less(var, self.lanes.range.len)
                } else {
                    writer.exprs.bool(true)
                };
                writer.provided(inside, |writer| body(writer, slot));
            });
        });
    }
}
