//! Computes once what the weights of a whole column share, one turn ahead, and hands it over in shared memory.

use super::place::{Cell, LANES, Place, Point, QUAD};
use crate::base::{BinaryOp, DType};
use crate::index::{Expr, Exprs, Node};
use crate::ir::{Op, Space, Type, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::layout::X;
use crate::plan::gpu::work::SQUARE;

/// The columns that a thread has of one square.
pub const OWN_COLUMNS: usize = SQUARE / QUAD;

pub struct Columns<'a> {
    place: Place<'a>,
    /// Each value, and its memory for two tiles. The columns that one thread has of a square are neighbours there.
    values: Vec<(Expr, Var)>,
}

impl<'a> Columns<'a> {
    pub fn new(writer: &mut Writer, place: Place<'a>) -> Self {
        let values = place.pass.weighing.of_columns.iter().map(|&value| {
            let dtype = match *writer.exprs.node(value) {
                Node::Load { dtype: DType::I8 | DType::U8 | DType::I32, .. } => DType::I32,
                _ => writer.exprs.dtype(value),
            };
            (value, writer.ir.alloc("columns", dtype, Space::Shared, 2 * place.shape.tile()))
        });
        Self { place, values: values.collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The thread's column within the tile, and the values there. Threads that have the same one store the same, since
    /// the compiler would move the reads into a branch.
    fn own(&self, exprs: &mut Exprs) -> (Expr, Vec<Expr>) {
        let rank = self.place.shape.threads().rank(exprs);
        let within = exprs.remainder(rank, self.place.shape.tile() as i64);
        // Columns past the end repeat the last one, so they raise no doubt that it does not.
        let last = exprs.linear(&[(self.place.pass.columns.len, 1)], -1);
        let column = self.place.column_of_tile(exprs, within);
        let mut point =
            Point::anywhere(self.place.pass).column(exprs.binary(BinaryOp::Min, column, last));
        (within, self.values.iter().map(|&(value, _)| point.of(exprs, value)).collect())
    }

    /// Starts the reads for the tile of `step`.
    pub fn fetch(&self, writer: &mut Writer, step: Expr) -> Vec<(Expr, Var)> {
        writer.scoped(|writer| {
            self.place.enter_step(writer, step);
            let (_, values) = self.own(&mut writer.exprs);
            let mut reads = writer.exprs.reachable(&values);
            reads.retain(|&node| matches!(writer.exprs.node(node), Node::Load { .. }));
            reads.into_iter().map(|read| (read, writer.value(read))).collect()
        })
    }

    /// Stores what follows from them, for `turn`. A barrier must come before that.
    pub fn store(&self, writer: &mut Writer, [step, turn]: [Expr; 2], fetched: &[(Expr, Var)]) {
        writer.scoped(|writer| {
            self.place.enter_step(writer, step);
            fetched.iter().for_each(|&(read, value)| writer.provide(read, |_| value));
            let exprs = &mut writer.exprs;
            let (within, values) = self.own(exprs);
            let digits = exprs.unflatten(within, &[self.place.shape.tile() / SQUARE, 2, QUAD, 2]);
            let steps = [SQUARE, 2, OWN_COLUMNS, 1].map(|it| it as i64);
            let place = exprs.linear(&Vec::from_iter(digits.into_iter().zip(steps)), 0);
            let index = self.index(writer, turn, place);
            for (&(_, memory), value) in self.values.iter().zip(values) {
                let value = writer.value_as(writer.ir.dtype_of(memory), value);
                writer.ir.store(memory, index, value);
            }
        });
    }

    fn index(&self, writer: &mut Writer, turn: Expr, place: Expr) -> Var {
        let half = writer.exprs.remainder(turn, 2);
        let index = writer.exprs.linear(&[(half, self.place.shape.tile() as i64), (place, 1)], 0);
        writer.index(index)
    }

    /// Reads the values that are `wanted`, for the thread's columns of one square of the chunk. To read one again
    /// for a later score saves its registers.
    pub fn provide(&self, writer: &mut Writer, turn: Expr, square: usize, wanted: &[Expr]) {
        for &(value, memory) in self.values.iter().filter(|it| wanted.contains(&it.0)) {
            let exprs = &mut writer.exprs;
            let (chunk, lane) = (self.place.chunk(exprs), exprs.index(X, LANES));
            let member = exprs.remainder(lane, QUAD as i64);
            let first = (square * SQUARE) as i64;
            let place = exprs.linear(&[(chunk, 1), (member, OWN_COLUMNS as i64)], first);
            let (index, dtype) = (self.index(writer, turn, place), writer.ir.dtype_of(memory));
            let load = Op::Load { pointer: memory, index, mask: None };
            let all = writer.ir.define(Type::Value { dtype, lanes: OWN_COLUMNS as u16 }, load);
            for own in 0..OWN_COLUMNS {
                let (exprs, cell) =
                    (&mut writer.exprs, Cell { row: 0, column: square * OWN_COLUMNS + own });
                let value = Point::in_chunk(exprs, self.place, cell).of(exprs, value);
                writer.forget(value);
                writer.provide(value, |writer| {
                    writer.ir.define(Type::scalar(dtype), Op::Extract(all, own as u16))
                });
            }
        }
    }
}
