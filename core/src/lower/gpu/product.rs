//! Writes a matrix product: blocks of both operands go to shared memory, and the threads multiply
//! them into sums that stay in registers.

use super::nest;
use crate::base::BinaryOp;
use crate::index::Expr;
use crate::ir::{Hopper, LoopKind, Op, Space, Stmt, Type, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::work::Multiplication;
use crate::plan::stages::stage::Product;

impl Multiplication {
    pub fn write(&self, writer: &mut Writer) {
        writer.repeat("batch", &self.product.batch, |writer| {
            writer.repeat("rows", &self.patches[0], |writer| {
                writer.repeat("columns", &self.patches[1], |writer| {
                    writer.repeat("run", &self.runs, |writer| self.run(writer));
                });
            });
        });
    }

    fn run(&self, writer: &mut Writer) {
        let count = self.multiplier.sums();
        let sums = writer.ir.alloc("sums", writer.exprs.precision(), Space::Local, count);
        let zero = writer.exprs.float(0.0);
        let zero = writer.value(zero);
        for slot in 0..count {
            let slot = writer.int(slot);
            writer.ir.store(sums, slot, zero);
        }
        if self.stages > 1 {
            self.pipeline(writer, sums);
        } else {
            writer.repeat("block", &self.blocks, |writer| {
                writer.provided(self.is_due, |writer| {
                    self.pack(writer);
                    self.publish(writer);
                    self.multiplier.multiply(writer, sums);
                });
            });
        }
        for piece in self.multiplier.pieces(&mut writer.exprs) {
            let values = piece.slots.map(|slot| {
                let slot = writer.int(slot);
                writer.ir.load(sums, slot, None)
            });
            let values: Vec<_> = values.collect();
            self.store(writer, piece.place, piece.is_own, &values);
        }
    }

    fn pack(&self, writer: &mut Writer) {
        let context = nest::Context { leaves_copies: self.stages > 1, ..Default::default() };
        self.packs
            .iter()
            .for_each(|pack| writer.scoped(|writer| nest::write(writer, pack, context)));
    }

    fn publish(&self, writer: &mut Writer) {
        if self.multiplier.is_grouped() {
            writer.ir.push(Stmt::Hopper { op: Hopper::Publish, args: Vec::new() });
        }
    }

    /// Each turn starts to fill the stage that the last one multiplied, and multiplies the stage that was filled earliest.
    fn pipeline(&self, writer: &mut Writer, sums: Var) {
        let (ahead, blocks) = (self.stages - 1, writer.index(self.blocks.len));
        let (zero, turns) = (
            writer.ir.int_like(blocks, 0),
            writer.ir.binary_int(BinaryOp::Add, blocks, ahead as i64),
        );
        writer.count("turn", LoopKind::Private, zero, turns, |writer, turn| {
            writer.ir.push(Stmt::AwaitCopies { pending: ahead as u8 - 1 });
            self.publish(writer);
            writer.ir.push(Stmt::Barrier);
            let earliest = writer.ir.binary_int(BinaryOp::Sub, turn, ahead as i64);
            let fills = writer.ir.binary(BinaryOp::Lt, turn, blocks);
            let multiplies = writer.ir.binary(BinaryOp::Le, zero, earliest);
            writer.when(fills, |writer| {
                writer.bind(self.blocks.position, turn);
                writer.provided(self.is_due, |writer| self.pack(writer));
            });
            writer.when(multiplies, |writer| {
                // Clamping changes nothing, but tells the passes its bounds.
                let block = writer.ir.binary(BinaryOp::Max, earliest, zero);
                writer.bind(self.blocks.position, block);
                writer.provided(self.is_due, |writer| self.multiplier.multiply(writer, sums));
            });
        });
    }

    /// Stores some neighbouring sums of a row of the patch, or adds them to those of earlier runs.
    fn store(&self, writer: &mut Writer, place: [Expr; 2], is_own: Expr, values: &[Var]) {
        let (Product { start, result, row_stride, .. }, exprs) = (&self.product, &mut writer.exprs);
        let [row, column] = [0, 1].map(|side| {
            let patch = self.patches[side].var(exprs);
            exprs
                .linear(&[(patch, self.multiplier.operands[side].size as i64), (place[side], 1)], 0)
        });
        let ends = [exprs.int(self.product.rows.longest() as i64), *row_stride];
        let fits = exprs.inside(&[row, column], &ends);
        let (stores, zero, run) = (exprs.and(is_own, fits), exprs.int(0), self.runs.var(exprs));
        let is_later = exprs.less(zero, run);
        let adds = exprs.and(stores, is_later);
        let offset = {
            let one = exprs.int(1);
            exprs.offset(&[*start, row, column], &[one, *row_stride, one])
        };

        let (pointer, index) = writer.address(*result, offset);
        let ty = Type::Value { dtype: writer.exprs.precision(), lanes: values.len() as u16 };
        let mut value = match values {
            [only] => *only,
            _ => writer.ir.define(ty.clone(), Op::Pack(values.to_vec())),
        };
        if self.runs.longest() > 1 {
            let mask = Some(writer.value(adds));
            let earlier = writer.ir.define(ty, Op::Load { pointer, index, mask });
            value = writer.ir.binary(BinaryOp::Add, earlier, value);
        }
        let mask = Some(writer.value(stores));
        writer.ir.push(Stmt::Store { pointer, index, value, mask });
    }
}
