//! Turns each `thread_reduce` into warp shuffles, and an exchange through a buffer.
//!
//! A row is the threads with one y and z, and a segment the part of a row in one warp. Shuffles
//! bring each segment's total to its first thread, which stores it. Then every thread of the row
//! reads and combines those totals in one order, so all get the same bits. The buffer is in `warp`
//! memory unless rows span warps, and then moves to `shared`. Later passes lower the one and guard
//! the other with barriers.
//!
//! A thread with no partner keeps its value, so no identity is needed.

use super::{FunctionContext, Outcome};
use crate::base::BinaryOp::{Add, And, Div, Eq, Lt, Min, Mul, Or, Sub};
use crate::base::Result;
use crate::ir::{
    BitOp, Builder, Dim, Function, Launch, Op, Renaming, Space, Stmt, ThreadReduce, Var, WARP_SIZE,
    any_stmt, rescope,
};

const WARP: i64 = WARP_SIZE as i64;
/// With more segments than this to a row, shuffles combine their totals faster than a sequence does.
const MAX_SERIAL_SEGMENTS: i64 = 4;

pub(super) fn run(function: &mut Function, _: &mut FunctionContext) -> Result<Outcome> {
    let reduces = any_stmt(&function.body, |stmt| matches!(stmt, Stmt::ThreadReduce(_)));
    let Some(launch) = function.launch.filter(|_| reduces) else { return Ok(Outcome::Unchanged) };
    let mut buffers = Vec::new();
    Builder::expand(function, |b, stmt| match stmt {
        Stmt::ThreadReduce(reduce) => {
            let (x, lane) = (b.thread_index(Dim::X), b.lane_index());
            let width = launch.threads[0].into();
            let totals =
                Reduction { b, reduce: &reduce, launch, width, x, lane }.lower(&mut buffers);
            for (&var, total) in reduce.results.iter().zip(totals) {
                b.push(Stmt::Let { var, op: Op::Cast(total) });
            }
        }
        other => b.push(other),
    });
    if !launch.rows_fit_warps() {
        rescope(function, &buffers, &Space::Shared.into());
    }
    Ok(Outcome::Changed)
}

struct Reduction<'a> {
    b: &'a mut Builder,
    reduce: &'a ThreadReduce,
    launch: Launch,
    /// The threads of a row.
    width: i64,
    x: Var,
    lane: Var,
}

/// One value for each of those that are reduced together.
type Tuple = Vec<Var>;

impl Reduction<'_> {
    fn lower(mut self, all_buffers: &mut Vec<Var>) -> Tuple {
        let values = self.reduce.values.clone();
        if self.width == 1 {
            return values;
        }
        let tidy = self.width % WARP == 0 || WARP % self.width == 0;
        let totals = self.fold_down(values, self.x, self.width, tidy);
        let within_warps = self.launch.rows_fit_warps();
        let segments = (self.width + if tidy { 0 } else { WARP - 1 } + WARP - 1) / WARP;
        let rows = i64::from(self.launch.thread_count()) / self.width;
        let len = if within_warps { WARP } else { rows * segments };
        let buffers: Vec<Var> = totals
            .iter()
            .map(|&total| self.b.alloc("totals", self.b.dtype_of(total), Space::Warp, len as usize))
            .collect();
        all_buffers.extend(&buffers);
        if !within_warps {
            return self.across_warps(&buffers, &totals, segments, tidy);
        }
        self.store(&buffers, self.lane, &totals, None);
        let leader = self.b.binary(Sub, self.lane, self.x);
        self.load(&buffers, leader)
    }

    /// Each row has `segments` slots, all of which it fills if rows are `tidy` multiples of a warp.
    fn across_warps(
        &mut self,
        buffers: &[Var],
        totals: &[Var],
        segments: i64,
        tidy: bool,
    ) -> Tuple {
        let b = &mut *self.b;
        let rank = b.thread_rank();
        let row = b.binary_int(Div, rank, self.width);
        let first_slot = b.binary_int(Mul, row, segments);
        let row_start = b.binary_int(Mul, row, self.width);
        let [first_warp, last_warp] = [0, self.width - 1].map(|x| {
            let rank = b.binary_int(Add, row_start, x);
            b.binary_int(Div, rank, WARP)
        });
        let last_segment = b.binary(Sub, last_warp, first_warp);
        let segment = if tidy {
            b.binary_int(Div, self.x, WARP)
        } else {
            let warp = b.binary_int(Div, rank, WARP);
            b.binary(Sub, warp, first_warp)
        };
        let slot = b.binary(Add, first_slot, segment);
        let [starts_row, starts_warp] =
            [self.x, self.lane].map(|position| b.binary_int(Eq, position, 0));
        let leads = if tidy { starts_warp } else { b.binary(Or, starts_row, starts_warp) };
        self.store(buffers, slot, totals, Some(leads));

        if tidy && segments > MAX_SERIAL_SEGMENTS {
            let segment = self.b.binary_int(Min, self.lane, segments - 1);
            let slot = self.b.binary(Add, first_slot, segment);
            let totals = self.load(buffers, slot);
            let totals = self.fold_down(totals, self.lane, segments, segments.count_ones() == 1);
            let first_lane = self.b.int_like(self.lane, 0);
            return totals
                .into_iter()
                .map(|total| self.b.warp_shuffle(total, first_lane))
                .collect();
        }
        let mut result = self.load(buffers, first_slot);
        for segment in 1..segments {
            let (mut index, mut exists) = (self.b.int_like(self.x, segment), None);
            if segment * WARP >= self.width {
                let before = self.b.int_like(self.x, segment - 1);
                exists = Some(self.b.binary(Lt, before, last_segment));
                index = self.b.binary(Min, index, last_segment);
            }
            let slot = self.b.binary(Add, first_slot, index);
            let next = self.load(buffers, slot);
            result = self.combine(&result, &next, exists);
        }
        result
    }

    /// Brings to the first lane of each segment the total of the `position`s below `count`. If all
    /// segments are `tidy` powers of two, no lane that matters lacks a partner.
    fn fold_down(&mut self, mut values: Tuple, position: Var, count: i64, tidy: bool) -> Tuple {
        let size = (count.min(WARP) as u64).next_power_of_two() as i64;
        for distance in (0..size.ilog2()).rev().map(|step| 1 << step) {
            let b = &mut *self.b;
            let (partner, exists) = if tidy {
                let distance = b.int_like(self.lane, distance);
                (b.bits(BitOp::Xor, self.lane, distance), None)
            } else {
                let in_warp = b.binary_int(Lt, self.lane, WARP - distance);
                let in_row = b.binary_int(Lt, position, count - distance);
                let (exists, further) =
                    (b.binary(And, in_warp, in_row), b.binary_int(Add, self.lane, distance));
                (b.select(exists, further, self.lane), Some(exists))
            };
            let others: Tuple =
                values.iter().map(|&value| b.warp_shuffle(value, partner)).collect();
            values = self.combine(&values, &others, exists);
        }
        values
    }

    /// A copy of the combiner. Where `exists` is false, the result is `left`.
    fn combine(&mut self, left: &[Var], right: &[Var], exists: Option<Var>) -> Tuple {
        let mut renaming = Renaming::default();
        let params = self.reduce.left.iter().chain(&self.reduce.right);
        params
            .zip(left.iter().chain(right))
            .for_each(|(&param, &value)| renaming.insert(param, value));
        for mut stmt in self.reduce.combine.iter().cloned() {
            renaming.refresh(self.b, &mut stmt);
            self.b.push(stmt);
        }
        let combined = self.reduce.combined.iter().map(|&var| renaming.get(var)).zip(left);
        combined
            .map(|(both, &alone)| exists.map_or(both, |exists| self.b.select(exists, both, alone)))
            .collect()
    }

    fn store(&mut self, buffers: &[Var], index: Var, values: &[Var], mask: Option<Var>) {
        for (&pointer, &value) in buffers.iter().zip(values) {
            self.b.push(Stmt::Store { pointer, index, value, mask });
        }
    }

    fn load(&mut self, buffers: &[Var], index: Var) -> Tuple {
        buffers.iter().map(|&buffer| self.b.load(buffer, index, None)).collect()
    }
}
