//! Runs one loop a vector at a time.

use crate::base::{BinaryOp, DType};
use crate::index::{Expr, Exprs};
use crate::ir::{LoopKind, Var};
use crate::schedule::nest::{Loop, position};
use crate::schedule::writer::Writer;

/// The variables of the vector within a loop, and of the lane within the vector.
pub const VECTOR: usize = position::FREE;
pub const LANE: usize = VECTOR + 1;

/// A loop whose variable has become `VECTOR * width + LANE`.
pub struct Lanes {
    pub range: Loop,
    pub width: usize,
    /// The old variable.
    pub var: Expr,
    /// How many vectors are handled side by side, to hide the latency of accumulating.
    pub abreast: usize,
}

/// Some consecutive vectors of a loop.
pub struct Block<'a> {
    pub lanes: &'a Lanes,
    pub first: Var,
    pub count: usize,
    /// Whether some lanes may lie past the end of the loop.
    masked: bool,
}

impl Lanes {
    pub fn new(exprs: &mut Exprs, range: &Loop, width: usize, abreast: usize) -> Self {
        let (vector, lane) =
            (exprs.index(VECTOR, range.longest().div_ceil(width)), exprs.index(LANE, width));
        let var = exprs.linear(&[(vector, width as i64), (lane, 1)], 0);
        Self {
            range: range.clone(),
            width,
            var,
            abreast: abreast.min(range.longest() / width).max(1),
        }
    }

    /// Runs `body` for whole blocks, and then for the vectors that are left, one by one.
    pub fn for_each_block(
        &self,
        writer: &mut Writer,
        mut body: impl FnMut(&mut Writer, &Block<'_>),
    ) {
        let (exprs, size) = (&mut writer.exprs, self.width * self.abreast);
        let blocks = exprs.quotient(self.range.len, size as i64);
        let done = exprs.linear(&[(blocks, self.abreast as i64)], 0);
        let rounded_up = exprs.linear(&[(self.range.len, 1)], self.width as i64 - 1);
        let vectors = exprs.quotient(rounded_up, self.width as i64);
        if self.range.longest() >= size {
            let (start, end) = (writer.int(0), writer.index(blocks));
            writer.count("block", LoopKind::Serial, start, end, |writer, block| {
                let first = writer.ir.binary_int(BinaryOp::Mul, block, self.abreast as i64);
                body(writer, &Block { lanes: self, first, count: self.abreast, masked: false });
            });
        }
        if !self.range.is_multiple_of(size) {
            let (start, end, masked) =
                (writer.index(done), writer.index(vectors), !self.range.is_multiple_of(self.width));
            writer.count("rest", LoopKind::Serial, start, end, |writer, first| {
                body(writer, &Block { lanes: self, first, count: 1, masked })
            });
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
