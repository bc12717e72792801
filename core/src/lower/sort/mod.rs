//! Writes the [sorting](crate::plan::sorting) of one row, as one thread of its team does it.

mod digits;
mod entry;
mod merge;
mod queue;

use super::writer::Writer;
use crate::base::{BinaryOp, DType};
use crate::ir::{LoopKind, Space, Stmt, Var};
use crate::plan::gpu::layout::Threads;
use crate::plan::sorting::{Algorithm, RUN, Sorting};
use entry::{Entry, Room};

struct Sorter<'a> {
    planned: &'a Sorting,
    /// Those of a GPU's block, all of which run this code.
    threads: Option<Threads>,
    /// The team's part of each tile of entries.
    room: Room,
    /// These have the type of all counters here.
    member: Var,
    points: Var,
}

pub fn write(writer: &mut Writer, planned: &Sorting, threads: Option<Threads>) {
    let Sorting { sort, team, algorithm, capacity, half, words, .. } = planned;
    let highest = writer.int(2 * sort.along.longest() + 4 * capacity);
    let dtype = writer.ir.dtype_of(highest);
    let start = writer.exprs.linear(&[(team.number, 2 * *half as i64)], 0);
    let words = words.iter().map(|&word| writer.pointer(word, start)).collect();
    let room = Room { words, has_gaps: half > capacity };
    let [member, points, places] =
        [team.member, sort.along.len, sort.places.len].map(|it| writer.value_as(dtype, it));
    let sorter = Sorter { planned, threads, room, member, points };
    if threads.is_none() {
        writer.hoist(&[sort.key, sort.counts]);
    }
    let mut sorted = sorter.room.clone();
    match *algorithm {
        Algorithm::Queues(queue) => sorter.select(writer, queue),
        Algorithm::Merges => {
            let runs = writer.exprs.parts(sort.along.len, RUN);
            let len = writer.exprs.linear(&[(runs, RUN as i64)], 0);
            let len = writer.value_as(dtype, len);
            sorter.fill(writer, len);
            sorter.sort(writer, len);
        }
        Algorithm::Digits { bits } => {
            sorter.fill(writer, points);
            sorted = sorter.sort_by_digits(writer, bits);
        }
    }
    sorter.share_out(writer, places, |writer, place| {
        writer.bind(sort.places.position, place);
        writer.provided(team.is_busy, |writer| {
            let point = Entry::load(writer, &sorted, place).point(writer, points);
            let (pointer, index) = writer.address(sort.result, sort.offset);
            let point = writer.ir.cast(DType::I64, point);
            writer.ir.store(pointer, index, point);
        });
    });
    sorter.meet(writer);
}

impl Sorter<'_> {
    fn counter(&self, writer: &mut Writer, value: usize) -> Var {
        writer.ir.int_like(self.points, value as i64)
    }

    fn fill(&self, writer: &mut Writer, len: Var) {
        self.share_out(writer, len, |writer, point| {
            self.entry_of(writer, point).store(writer, &self.room, point)
        });
    }

    /// The team's threads take turns at the numbers below `count`.
    fn share_out(&self, writer: &mut Writer, count: Var, body: impl FnOnce(&mut Writer, Var)) {
        let (size, zero, ir) =
            (self.planned.team.size as i64, self.counter(writer, 0), &mut writer.ir);
        let rounded_up = ir.binary_int(BinaryOp::Add, count, size - 1);
        let turns = ir.binary_int(BinaryOp::Div, rounded_up, size);
        writer.count("turn", LoopKind::Private, zero, turns, |writer, turn| {
            if size == 1 {
                return body(writer, turn);
            }
            let first = writer.ir.binary_int(BinaryOp::Mul, turn, size);
            let own = writer.ir.binary(BinaryOp::Add, first, self.member);
            let exists = writer.ir.binary(BinaryOp::Lt, own, count);
            writer.when(exists, |writer| body(writer, own));
        });
    }

    /// Waits for the other threads. The room may be in global memory, for which no pass plans barriers.
    fn meet(&self, writer: &mut Writer) {
        if self.threads.is_some() {
            writer.ir.push(Stmt::Barrier);
        }
    }
}

/// A value that changes, and that the compiler keeps in a register.
#[derive(Clone, Copy)]
struct Register(Var);

impl Register {
    fn new(writer: &mut Writer, name: &str, value: Var) -> Self {
        let register = Self(writer.ir.alloc(name, writer.ir.dtype_of(value), Space::Local, 1));
        register.set(writer, value);
        register
    }

    fn get(self, writer: &mut Writer) -> Var {
        writer.get(self.0, 0)
    }

    fn set(self, writer: &mut Writer, value: Var) {
        writer.set(self.0, 0, value);
    }

    /// Adds 1 if `condition` holds.
    fn count(self, writer: &mut Writer, condition: Var) {
        let old = self.get(writer);
        let step = writer.ir.cast(writer.ir.dtype_of(old), condition);
        let new = writer.ir.binary(BinaryOp::Add, old, step);
        self.set(writer, new);
    }
}
