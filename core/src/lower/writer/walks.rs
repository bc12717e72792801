//! Writes the loops whose ends come from data.

use super::function::Writer;
use crate::base::BinaryOp;
use crate::ir::LoopKind;
use crate::plan::walk::{Walk, Walks};

impl Writer {
    /// Runs `write` for each of `stages`, with the loops of `walks` around those that they repeat.
    pub fn for_each_stage<T>(
        &mut self,
        Walks { nested, repeated }: &Walks,
        stages: &[T],
        mut write: impl FnMut(&mut Self, &T),
    ) {
        let mut write_all =
            |writer: &mut Self, stages: &[T]| stages.iter().for_each(|stage| write(writer, stage));
        if nested.is_empty() {
            return write_all(self, stages);
        }
        write_all(self, &stages[..repeated.start]);
        self.walk(nested, &mut |writer| write_all(writer, &stages[repeated.clone()]));
        write_all(self, &stages[repeated.end..]);
    }

    fn walk(&mut self, nested: &[Walk], body: &mut dyn FnMut(&mut Self)) {
        let Some((walk, inner)) = nested.split_first() else { return body(self) };
        let (exprs, step) = (&mut self.exprs, walk.step as i64);
        let length = exprs.sub(walk.end, walk.start);
        let steps = exprs.parts(length, walk.step);
        let [start, end, steps] =
            [walk.start, walk.end, steps].map(|it| self.value_as(self.index_type, it));
        let none = self.ir.int_like(steps, 0);
        self.count("step", LoopKind::Serial, none, steps, |writer, nth| {
            let passed = writer.ir.binary_int(BinaryOp::Mul, nth, step);
            let first = writer.ir.binary(BinaryOp::Add, start, passed);
            let left = writer.ir.binary(BinaryOp::Sub, end, first);
            let more = writer.ir.binary_int(BinaryOp::Sub, left, 1);
            // Clamping from below changes nothing, but tells the passes the bounds.
            let more = writer.ir.binary_int(BinaryOp::Max, more, 0);
            let more = writer.ir.binary_int(BinaryOp::Min, more, step - 1);
            writer.bind(walk.first, first);
            writer.bind(walk.more, more);
            writer.walk(inner, body);
        });
    }
}
