//! A merge sort of the entries in a team's room. No branch depends on a key.

use super::entry::{Entry, Room};
use super::{Register, Sorter};
use crate::base::{BinaryOp::*, UnaryOp};
use crate::ir::{BitOp, LoopKind, Var};
use crate::lower::writer::Writer;
use crate::plan::sorting::RUN;

/// The exchanges that sort a run: Batcher's odd-even network.
#[rustfmt::skip]
const NETWORK: [[usize; 2]; 19] = [
    [0, 1], [2, 3], [4, 5], [6, 7], [0, 2], [1, 3], [4, 6], [5, 7], [1, 2], [5, 6],
    [0, 4], [1, 5], [2, 6], [3, 7], [2, 4], [3, 5], [1, 2], [3, 4], [5, 6],
];

/// One pass, which merges pairs of runs.
struct Pass {
    from: Room,
    to: Room,
    len: Var,
    /// The entries of a run, which is `1 << log`.
    width: Var,
    log: Var,
}

impl Sorter<'_> {
    /// Finds the wanted places among the first `len` entries, which are whole runs, and spoils the rest. All threads of a block
    /// must agree on `len`.
    pub(super) fn sort(&self, writer: &mut Writer, len: Var) {
        let widths = (0..).map(|pass| RUN << pass).take_while(|&it| it < self.planned.capacity);
        let zero = self.counter(writer, 0);
        let passes = widths.fold(zero, |passes, width| {
            let (width, ir) = (self.counter(writer, width), &mut writer.ir);
            let is_needed = ir.binary(Lt, width, len);
            let more = ir.cast(ir.dtype_of(len), is_needed);
            ir.binary(Add, passes, more)
        });
        self.meet(writer);
        let (runs, first) = (writer.ir.binary_int(Div, len, RUN as i64), self.half(writer, passes));
        self.share_out(writer, runs, |writer, run| self.sort_run(writer, run, &first));
        self.meet(writer);
        writer.count("pass", LoopKind::Serial, zero, passes, |writer, pass| {
            let (one, ir) = (self.counter(writer, 1), &mut writer.ir);
            let (left, log) =
                (ir.binary(Sub, passes, pass), ir.binary_int(Add, pass, RUN.ilog2().into()));
            let (fewer, width) = (ir.binary(Sub, left, one), ir.bits(BitOp::Shl, one, log));
            let [from, to] = [left, fewer].map(|left| self.half(writer, left));
            self.merge(writer, &Pass { from, to, len, width, log });
            self.meet(writer);
        });
    }

    /// Where the entries lie at so many passes from the first half.
    pub(super) fn half(&self, writer: &mut Writer, passes: Var) -> Room {
        let (one, ir) = (self.counter(writer, 1), &mut writer.ir);
        let which = ir.bits(BitOp::And, passes, one);
        let start = ir.binary_int(Mul, which, self.planned.half as i64);
        Room {
            words: self.room.words.iter().map(|&word| ir.offset(word, start)).collect(),
            ..self.room
        }
    }

    fn sort_run(&self, writer: &mut Writer, run: Var, to: &Room) {
        let first = writer.ir.binary_int(Mul, run, RUN as i64);
        let places: [_; RUN] =
            std::array::from_fn(|at| writer.ir.binary_int(Add, first, at as i64));
        let mut entries = places.map(|at| Entry::load(writer, &self.room, at));
        for [low, high] in NETWORK {
            let (a, b) = (entries[low].clone(), entries[high].clone());
            let swaps = b.precedes(writer, &a);
            (entries[low], entries[high]) = (b.or(writer, swaps, &a), a.or(writer, swaps, &b));
        }
        entries.iter().zip(places).for_each(|(entry, at)| entry.store(writer, to, at));
    }

    /// Each thread makes some pieces of the result. Once pairs of runs are fewer than threads, several share one.
    fn merge(&self, writer: &mut Writer, pass: &Pass) {
        let &Pass { ref from, ref to, len, width, .. } = pass;
        let (team, zero, ir) = (self.planned.team.size, self.counter(writer, 0), &mut writer.ir);
        let longest = self.planned.capacity.div_ceil(team).next_power_of_two().max(RUN);
        let pair = ir.binary(Add, width, width);
        let (piece, last) = (ir.binary_int(Min, pair, longest as i64), ir.binary_int(Add, len, -1));
        let whole = ir.binary(Div, last, piece);
        let pieces = ir.binary_int(Add, whole, 1);
        self.share_out(writer, pieces, |writer, which| {
            let ir = &mut writer.ir;
            let (start, mask) = (ir.binary(Mul, which, piece), ir.unary(UnaryOp::Neg, pair));
            let low = ir.bits(BitOp::And, start, mask);
            let [middle, high, end] =
                [(low, width), (low, pair), (start, piece)].map(|(first, count)| {
                    let end = ir.binary(Add, first, count);
                    ir.binary(Min, end, len)
                });
            let wanted = ir.binary_int(Add, low, self.planned.sort.places.longest() as i64);
            let (start, end) = (ir.binary(Min, start, wanted), ir.binary(Min, end, wanted));
            let done = ir.binary(Sub, start, low);
            let of_left =
                if team == 1 { zero } else { self.split(writer, pass, [low, middle, high], done) };
            let of_right = writer.ir.binary(Sub, done, of_left);
            let cursors = [(low, of_left), (middle, of_right)].map(|(first, taken)| {
                let next = writer.ir.binary(Add, first, taken);
                Register::new(writer, "next", next)
            });
            writer.count("at", LoopKind::Serial, start, end, |writer, at| {
                let next = cursors.map(|cursor| cursor.get(writer));
                let ir = &mut writer.ir;
                let has_more = [ir.binary(Lt, next[0], middle), ir.binary(Lt, next[1], high)];
                let [left, right] = [0, 1].map(|side| {
                    let next = writer.ir.select(has_more[side], next[side], low);
                    Entry::load(writer, from, next)
                });
                let (is_better, ir) = (right.precedes(writer, &left), &mut writer.ir);
                let is_alone = ir.unary(UnaryOp::Not, has_more[0]);
                let is_due = ir.binary(Or, is_alone, is_better);
                let takes_right = ir.binary(And, has_more[1], is_due);
                let takes_left = ir.unary(UnaryOp::Not, takes_right);
                right.or(writer, takes_right, &left).store(writer, to, at);
                cursors[0].count(writer, takes_left);
                cursors[1].count(writer, takes_right);
            });
        });
    }

    /// How many of the first `done` entries of a merge come from its left run, by bisection.
    fn split(
        &self,
        writer: &mut Writer,
        pass: &Pass,
        [low, middle, high]: [Var; 3],
        done: Var,
    ) -> Var {
        let (zero, ir) = (self.counter(writer, 0), &mut writer.ir);
        let (left, right) = (ir.binary(Sub, middle, low), ir.binary(Sub, high, middle));
        let beyond = ir.binary(Sub, done, right);
        let (ends, rounds) = (
            [ir.binary(Max, beyond, zero), ir.binary(Min, done, left)],
            ir.binary_int(Add, pass.log, 1),
        );
        let ends = ends.map(|end| Register::new(writer, "taken", end));
        writer.count("round", LoopKind::Serial, zero, rounds, |writer, _| {
            let [fewest, most] = ends.map(|end| end.get(writer));
            let is_open = writer.ir.binary(Lt, fewest, most);
            writer.when(is_open, |writer| {
                let ir = &mut writer.ir;
                let both = ir.binary(Add, fewest, most);
                let guess = ir.binary_int(Div, both, 2);
                let (more, end) = (ir.binary_int(Add, guess, 1), ir.binary(Add, middle, done));
                let places = [ir.binary(Add, low, guess), ir.binary(Sub, end, more)];
                let [left, right] = places.map(|at| Entry::load(writer, &pass.from, at));
                let is_enough = right.precedes(writer, &left);
                writer.either(
                    is_enough,
                    |writer| ends[1].set(writer, guess),
                    |writer| ends[0].set(writer, more),
                );
            });
        });
        ends[0].get(writer)
    }
}
