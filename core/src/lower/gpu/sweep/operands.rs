//! Brings the operands of a pass to shared memory, with copies that no thread waits for.

use super::place::{Place, THREADS};
use crate::index::{ArrayId, Expr};
use crate::ir::{Space, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::pass::{Factor, OWN};
use crate::plan::gpu::sweep::shape::{TILE, VECTOR};
use crate::plan::gpu::work::{SQUARE, SharedTile};

/// An operand's lines in shared memory.
pub struct OperandTile {
    pub operand: Factor,
    pub tile: ArrayId,
    pub source: (ArrayId, Expr),
}

impl OperandTile {
    pub fn allocate(&self, writer: &mut Writer, place: Place<'_>) {
        let len = place.shape.lines(&self.operand) * self.operand.stride();
        let name = if self.operand.streams { "streamed" } else { "resident" };
        let tile = writer.ir.alloc(name, place.pass.dtype, Space::Shared, len);
        writer.buffers.insert(self.tile, tile);
    }

    /// Starts to copy the band's lines, or the current tile's, to the lines from `first` on.
    pub fn start_copy(&self, writer: &mut Writer, place: Place<'_>, first: Expr) {
        let (operand, pass) = (&self.operand, place.pass);
        let lines = if operand.streams { TILE } else { place.shape.block_rows() };
        let shape = [lines, operand.squares() * SQUARE / VECTOR];
        for done in (0..shape[0] * shape[1]).step_by(THREADS.count()) {
            let exprs = &mut writer.exprs;
            let rank = THREADS.rank(exprs);
            let vector = exprs.linear(&[(rank, 1)], done as i64);
            let digits = exprs.unflatten(vector, &shape);
            let (within, own) = (digits[0], exprs.linear(&[(digits[1], VECTOR as i64)], 0));
            let (axis, line) = if operand.streams {
                (&pass.columns, place.column_of_tile(exprs, within))
            } else {
                let row = place.row_of_band(exprs, within);
                (&pass.rows, place.clamped(exprs, row))
            };
            let from = exprs.substitute_with(self.source.1, |position| match position {
                OWN => Some(own),
                _ => (position == axis.position).then_some(line),
            });
            let stride = operand.stride() as i64;
            let to = exprs.linear(&[(first, stride), (within, stride), (own, 1)], 0);
            let exists = exprs.inside(&[line, own], &[axis.len, operand.extent]);
            let (to, from) = (writer.pointer(self.tile, to), writer.pointer(self.source.0, from));
            let mask = writer.value(exists);
            writer.ir.push(Stmt::StartCopy { to, from, mask });
        }
    }

    /// Loads the square that starts at `line`, and is number `square` along it. `along_lines` says
    /// whether the product's depth runs along the lines.
    pub fn load(&self, writer: &mut Writer, line: Expr, square: usize, along_lines: bool) -> Var {
        let (stride, own) = (self.operand.stride(), writer.exprs.int((square * SQUARE) as i64));
        let tile = SharedTile { tile: self.tile, size: SQUARE, depth_last: along_lines, stride };
        // What streams is the right operand of every product.
        tile.load_square(
            writer,
            THREADS,
            self.operand.streams.into(),
            if along_lines { [line, own] } else { [own, line] },
        )
    }
}
