//! Finds the first few places of a long row, in one pass over it.

use super::entry::Entry;
use super::{Register, Sorter};
use crate::base::{BinaryOp::*, DType, ReduceOp, Scalar, UnaryOp};
use crate::ir::{LoopKind, Space, Var};
use crate::lower::writer::Writer;
use crate::plan::cpu::work::{LANE, VECTOR};
use crate::plan::gpu::layout::{Threads, X, Y};
use crate::plan::sorting::Queue;

/// What a thread knows on its way along the row.
struct Progress {
    queue: Queue,
    queued: Register,
    /// The last of the best entries so far, and on a CPU its key.
    bar: Vec<Register>,
    key: Register,
}

impl Sorter<'_> {
    pub(super) fn select(&self, writer: &mut Writer, queue: Queue) {
        let (zero, filler) =
            (self.counter(writer, 0), Entry::filler(writer, self.room.words.len()));
        self.clear_from(writer, 0);
        let key = writer.ir.constant(self.planned.dtype, Scalar::Int(0));
        let progress = Progress {
            queue,
            queued: Register::new(writer, "queued", zero),
            bar: filler.in_registers(writer),
            key: Register::new(writer, "bar", key),
        };
        let last = writer.ir.binary_int(Add, self.points, -1);
        let last = writer.ir.binary_int(Div, last, (queue.step * self.planned.team.size) as i64);
        let steps = writer.ir.binary_int(Add, last, 1);
        writer.count("step", LoopKind::Serial, zero, steps, |writer, step| {
            let is_last = writer.ir.binary(Eq, step, last);
            let take = |writer: &mut Writer| {
                self.offer(writer, &progress, step);
                let (most, queued) =
                    (self.counter(writer, queue.slots - queue.step), progress.queued.get(writer));
                let is_full = writer.ir.binary(Lt, most, queued);
                let is_full =
                    self.threads.map_or(is_full, |threads| for_any(writer, threads, is_full));
                let is_due = writer.ir.binary(Or, is_full, is_last);
                writer.when(is_due, |writer| self.raise_bar(writer, &progress));
            };
            if self.threads.is_some() {
                return take(writer);
            }
            let may_matter = self.may_matter(writer, &progress, step, is_last);
            writer.when(may_matter, take);
        });
    }

    fn clear_from(&self, writer: &mut Writer, first: usize) {
        let filler = Entry::filler(writer, self.room.words.len());
        let count = self.counter(writer, self.planned.capacity - first);
        self.share_out(writer, count, |writer, nth| {
            let at = writer.ir.binary_int(Add, nth, first as i64);
            filler.store(writer, &self.room, at);
        });
        self.meet(writer);
    }

    /// Queues those of this thread's points in one step that beat the bar.
    fn offer(&self, writer: &mut Writer, progress: &Progress, step: Var) {
        let (team, count) = (self.planned.team.size as i64, progress.queue.step);
        let [zero, end] = [0, count].map(|it| self.counter(writer, it));
        let (bar, ir) = (Entry::get(writer, &progress.bar), &mut writer.ir);
        let passed = ir.binary(Mul, step, end);
        let first_slot = ir.binary_int(Add, self.member, self.planned.sort.places.longest() as i64);
        let kind = if self.threads.is_some() { LoopKind::Unrolled } else { LoopKind::Serial };
        writer.count_to("own", LoopKind::Private, 1, |writer, _| {
            writer.count("nth", kind, zero, end, |writer, nth| {
                let (queued, ir) = (progress.queued.get(writer), &mut writer.ir);
                let turn = ir.binary(Add, passed, nth);
                let [point, slot] =
                    [(turn, self.member), (queued, first_slot)].map(|(turn, first)| {
                        let further = ir.binary_int(Mul, turn, team);
                        ir.binary(Add, first, further)
                    });
                let entry = self.entry_of(writer, point);
                entry.store(writer, &self.room, slot);
                let stays = entry.precedes(writer, &bar);
                progress.queued.count(writer, stays);
            });
        });
    }

    fn raise_bar(&self, writer: &mut Writer, progress: &Progress) {
        let sort = &self.planned.sort;
        let [zero, last, capacity] = [0, sort.places.longest() - 1, self.planned.capacity]
            .map(|it| self.counter(writer, it));
        self.sort(writer, capacity);
        let bar = Entry::load(writer, &self.room, last);
        bar.set(writer, &progress.bar);
        self.clear_from(writer, sort.places.longest());
        progress.queued.set(writer, zero);
        if self.threads.is_none() {
            let point = bar.point(writer, self.points);
            writer.bind(sort.along.position, point);
            let key = writer.value_as(self.planned.dtype, sort.key);
            progress.key.set(writer, key);
        }
    }

    /// On a CPU, false only if no key of this step beats the bar. A tie does not, since its point comes later.
    fn may_matter(&self, writer: &mut Writer, progress: &Progress, step: Var, is_last: Var) -> Var {
        let (sort, dtype, lanes) = (&self.planned.sort, self.planned.dtype, progress.queue.step);
        let (bar, filler) =
            (Entry::get(writer, &progress.bar), Entry::filler(writer, self.room.words.len()));
        let (has_bar, ir) = (bar.precedes(writer, &filler), &mut writer.ir);
        let (is_whole, yes) =
            (ir.unary(UnaryOp::Not, is_last), ir.constant(DType::Bool, Scalar::Bool(true)));
        let (can_tell, matters) =
            (ir.binary(And, has_bar, is_whole), Register::new(writer, "matters", yes));
        writer.when(can_tell, |writer| {
            let exprs = &mut writer.exprs;
            let (vector, lane) = (
                exprs.index(VECTOR, sort.along.longest().div_ceil(lanes)),
                exprs.index(LANE, lanes),
            );
            let point = exprs.linear(&[(vector, lanes as i64), (lane, 1)], 0);
            let key =
                exprs.substitute_with(sort.key, |at| (at == sort.along.position).then_some(point));
            let keys = writer.ir.alloc("keys", dtype, Space::Local, lanes);
            writer.bind(VECTOR, step);
            writer.count_to("lane", LoopKind::Vector, lanes, |writer, lane| {
                writer.bind(LANE, lane);
                writer.lane = Some(LANE);
                let key = writer.value_as(dtype, key);
                writer.ir.store(keys, lane, key);
            });
            let (first, bar, ir) = (writer.int(0), progress.key.get(writer), &mut writer.ir);
            let (keys, bar) =
                (ir.load_vector(keys, first, lanes as u16), ir.splat(bar, lanes as u16));
            let lose =
                if sort.descending { ir.binary(Le, keys, bar) } else { ir.binary(Le, bar, keys) };
            let may_win = ir.unary(UnaryOp::Not, lose);
            let any = ir.fold(ReduceOp::Max, may_win);
            matters.set(writer, any);
        });
        matters.get(writer)
    }
}

/// Whether `holds` for any thread of a block. It passes through shared memory, so that all are seen to agree.
fn for_any(writer: &mut Writer, threads: Threads, holds: Var) -> Var {
    let own = writer.ir.cast(DType::I32, holds);
    let of_row = writer.ir.thread_reduce(&[(ReduceOp::Max, own)])[0];
    let (votes, exprs) =
        (writer.ir.alloc("votes", DType::I32, Space::Shared, threads.y), &mut writer.exprs);
    let (x, y, zero) = (exprs.index(X, threads.x), exprs.index(Y, threads.y), exprs.int(0));
    let leads = exprs.equal(x, zero);
    writer.provided(leads, |writer| {
        let row = writer.index(y);
        writer.ir.store(votes, row, of_row);
    });
    let none = writer.ir.int(DType::I32, 0);
    let any = (0..threads.y).fold(none, |any, row| {
        let vote = writer.get(votes, row);
        writer.ir.binary(Max, any, vote)
    });
    writer.ir.binary(Lt, none, any)
}
