//! Writes a loop nest as the work of one thread.

use super::copy::VectorCopy;
use super::quick;
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{Expr, Node, VarSet};
use crate::ir::{BitOp, LoopKind, Space, Stmt, Var, WARP_SIZE};
use crate::lower::writer::Writer;
use crate::plan::gpu::layout::{FOLDED_TRIP, KEPT_TRIP, LANE, Layout, Sharing, X, Y};
use crate::plan::nest::Write;

/// The most terms that one f32 accumulator takes before it is added to another. Error then grows with
/// the logarithm of a sum's length.
const LONGEST_RUN: usize = 64;

/// What a nest needs to know of its kernel.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// The status and code through which a check reports.
    pub check: Option<(Var, Var)>,
    /// Whether all sums belong to 16-bit operators.
    pub is_coarse: bool,
    /// Whether what follows awaits the nest's copies.
    pub leaves_copies: bool,
}

pub fn write(writer: &mut Writer, layout: &Layout, context: Context) {
    let nest = NestWriter { layout, context, copies: VectorCopy::all(writer, layout) };
    let edges = layout.edges.as_deref();
    let condition = layout.nest.only_if.unwrap_or_else(|| writer.exprs.bool(true));
    writer.provided(condition, |writer| {
        read_common_inputs(writer, layout);
        let kind = match layout.sharing {
            _ if layout.is_unrolled => LoopKind::Unrolled,
            Sharing::None => LoopKind::Private,
            Sharing::Row | Sharing::Column(_) => LoopKind::Serial,
        };
        writer.count_to("trip", kind, layout.kept.trips, |writer, trip| {
            writer.bind(KEPT_TRIP, trip);
            let totals = nest.start(writer);
            privately(writer, layout.kept.inside, |writer| {
                let first = writer.int(0);
                nest.terms(writer, &totals, first, layout.folded.trips);
                if let Some(layout) = edges.filter(|_| !totals.is_empty()) {
                    let edges = NestWriter { layout, context, copies: None };
                    edges.terms(writer, &totals, first, layout.folded.trips);
                }
            });
            if !totals.is_empty() {
                nest.finish(writer, &totals);
            }
        });
        if let Some(edges) = edges.filter(|_| nest.folds().next().is_none()) {
            write(writer, edges, context);
        }
        if nest.copies.is_some() && !context.leaves_copies {
            writer.ir.push(Stmt::AwaitCopies { pending: 0 });
        }
    });
}

/// Reads once what is the same at every point. No later pass can, where only some trips have a point.
fn read_common_inputs(writer: &mut Writer, layout: &Layout) {
    let own = VarSet::from_iter([X, Y, LANE, KEPT_TRIP, FOLDED_TRIP]);
    for expr in writer.exprs.reachable(&layout.nest.roots()) {
        let is_input = |(buffer, _)| writer.ir.type_of(writer.buffers[&buffer]).is_read_only();
        if matches!(writer.exprs.node(expr), Node::Load { .. })
            && !writer.exprs.vars(expr).meets(own)
            && writer.exprs.loads(&[expr]).into_iter().all(is_input)
        {
            writer.value(expr);
        }
    }
}

/// Work that the threads for which `condition` holds do on elements of their own. Only some threads would
/// reach a barrier there, and the passes cannot always prove that none is needed, so they are told.
pub fn privately(writer: &mut Writer, condition: Expr, body: impl FnOnce(&mut Writer)) {
    writer.count_to("own", LoopKind::Private, 1, |writer, _| writer.provided(condition, body));
}

struct NestWriter<'a> {
    layout: &'a Layout,
    context: Context,
    /// The nest's work, if it does nothing but copy.
    copies: Option<Vec<VectorCopy>>,
}

impl NestWriter<'_> {
    fn folds(&self) -> impl Iterator<Item = (ReduceOp, &Write)> {
        self.layout.nest.folds()
    }

    fn for_each_lane(&self, writer: &mut Writer, body: impl FnOnce(&mut Writer, Var)) {
        writer.count_to("lane", LoopKind::Vector, self.layout.width, |writer, lane| {
            writer.bind(LANE, lane);
            body(writer, lane);
        });
    }

    /// Accumulators for each fold, one for each lane.
    fn start(&self, writer: &mut Writer) -> Vec<Var> {
        let start = |(op, write): (ReduceOp, &Write)| {
            let dtype = writer.accumulator_type(write);
            let total = writer.ir.alloc("total", dtype, Space::Local, self.layout.width);
            let identity = writer.ir.constant(dtype, op.identity(dtype.kind()));
            self.for_each_lane(writer, |writer, lane| writer.ir.store(total, lane, identity));
            total
        };
        self.folds().map(start).collect()
    }

    /// Folds into `totals` the vectors of `parts` that start at `first`.
    fn add(&self, writer: &mut Writer, totals: &[Var], parts: &[Var], first: Var) {
        self.for_each_lane(writer, |writer, lane| {
            let (ir, folds) = (&mut writer.ir, self.folds());
            let slot = ir.binary(BinaryOp::Add, first, lane);
            for (((op, _), &total), &part) in folds.zip(totals).zip(parts) {
                let (so_far, more) = (ir.load(total, lane, None), ir.load(part, slot, None));
                let both = ir.binary(op.step(), so_far, more);
                ir.store(total, lane, both);
            }
        });
    }

    /// Does `count` folded trips from `first` on, or as many as are left.
    fn terms(&self, writer: &mut Writer, totals: &[Var], first: Var, count: usize) {
        let rounds = |(op, write): (ReduceOp, &Write)| {
            op == ReduceOp::Sum && writer.exprs.kind(write.value) == Kind::Float
        };
        if count > 2 * LONGEST_RUN && self.folds().any(rounds) {
            let run = LONGEST_RUN.pow((count - 1).ilog(LONGEST_RUN));
            return writer.count_to("run", LoopKind::Serial, count.div_ceil(run), |writer, nth| {
                let (parts, zero) = (self.start(writer), writer.int(0));
                let done = writer.ir.binary_int(BinaryOp::Mul, nth, run as i64);
                let first = writer.ir.binary(BinaryOp::Add, first, done);
                self.terms(writer, &parts, first, run);
                self.add(writer, totals, &parts, zero);
            });
        }
        let end = writer.ir.binary_int(BinaryOp::Add, first, count as i64);
        let end = writer.ir.binary_int(BinaryOp::Min, end, self.layout.folded.trips as i64);
        let kind = if self.layout.is_unrolled { LoopKind::Unrolled } else { LoopKind::Private };
        writer.count("term", kind, first, end, |writer, trip| {
            writer.bind(FOLDED_TRIP, trip);
            writer.provided(self.layout.folded.inside, |writer| match &self.copies {
                Some(copies) => copies.iter().for_each(|copy| copy.start(writer)),
                None => self.for_each_lane(writer, |writer, lane| self.point(writer, totals, lane)),
            });
        });
    }

    fn point(&self, writer: &mut Writer, totals: &[Var], lane: Var) {
        let nest = &self.layout.nest;
        if let Some((status, check)) = self.context.check.zip(nest.check) {
            writer.report(status, check);
        }
        if self.context.is_coarse {
            let [sums, others] = [true, false].map(|sums| {
                let those =
                    nest.writes.iter().filter(|write| (write.fold == Some(ReduceOp::Sum)) == sums);
                Vec::from_iter(those.map(|write| write.value))
            });
            for exponential in quick::exponentials(&writer.exprs, &sums, others) {
                quick::exponentiate(writer, exponential);
            }
        }
        for ((op, write), &total) in self.folds().zip(totals) {
            let so_far = writer.ir.load(total, lane, None);
            let more = writer.accumulate(op, write, so_far);
            writer.ir.store(total, lane, more);
        }
        let mut maps: Vec<_> = nest.writes.iter().filter(|write| write.fold.is_none()).collect();
        // Among registers, a merge is a thread's own running fold.
        for write in maps.extract_if(.., |write| self.layout.is_unrolled && write.merge.is_some()) {
            let (pointer, index) = writer.address(write.buffer, write.offset);
            let so_far = writer.ir.load(pointer, index, None);
            let more = writer.accumulate(write.merge.expect("it merges").0, write, so_far);
            writer.ir.store(pointer, index, more);
        }
        if let [write] = maps[..] {
            // Most points of a scatter belong to other threads, and should cost them no reads.
            return writer.provided(write.valid, |writer| {
                let (value, valid) = (writer.stored_value(write), writer.exprs.bool(true));
                writer.store(&Write { valid, ..write.clone() }, value);
            });
        }
        let values: Vec<_> = maps.iter().map(|write| writer.stored_value(write)).collect();
        maps.iter().zip(values).for_each(|(write, value)| writer.store(write, value));
    }

    fn finish(&self, writer: &mut Writer, totals: &[Var]) {
        match self.layout.sharing {
            Sharing::None => writer.provided(self.layout.kept.inside, |writer| {
                self.store_lanes(writer, totals);
            }),
            Sharing::Row => self.finish_rows(writer, totals),
            Sharing::Column(columns) => self.finish_columns(writer, totals, columns),
        }
    }

    fn store_lanes(&self, writer: &mut Writer, totals: &[Var]) {
        self.for_each_lane(writer, |writer, lane| {
            for ((_, write), &total) in self.folds().zip(totals) {
                let value = writer.ir.load(total, lane, None);
                writer.store(write, value);
            }
        });
    }

    fn finish_rows(&self, writer: &mut Writer, totals: &[Var]) {
        let (first, width) = (writer.int(0), self.layout.width as u16);
        let own = self.folds().zip(totals).map(|((op, _), &total)| {
            let lanes = writer.ir.load_vector(total, first, width);
            (op, if width == 1 { lanes } else { writer.ir.fold(op, lanes) })
        });
        let own: Vec<_> = own.collect();
        let results = writer.ir.thread_reduce(&own);
        let exprs = &mut writer.exprs;
        let (x, zero) = (exprs.index(X, self.layout.threads.x), exprs.int(0));
        let leads = exprs.equal(x, zero);
        // In registers, each thread has its own copy.
        let stores = match self.layout.is_unrolled {
            true => exprs.bool(true),
            false => exprs.and(leads, self.layout.kept.inside),
        };
        privately(writer, stores, |writer| {
            self.folds().zip(results).for_each(|((_, write), value)| writer.store(write, value));
        });
    }

    /// Folds the totals of the threads of a warp that have the same column.
    fn fold_within_warps(&self, writer: &mut Writer, totals: &[Var], columns: usize) {
        for distance in (columns.ilog2()..WARP_SIZE.ilog2()).map(|step| 1 << step) {
            let lane = writer.ir.lane_index();
            let distance = writer.ir.int_like(lane, distance);
            let partner = writer.ir.bits(BitOp::Xor, lane, distance);
            for ((op, _), &total) in self.folds().zip(totals) {
                for slot in 0..self.layout.width {
                    let own = writer.get(total, slot);
                    let other = writer.ir.warp_shuffle(own, partner);
                    let both = writer.ir.binary(op.step(), own, other);
                    writer.set(total, slot, both);
                }
            }
        }
    }

    /// Every warp leaves its totals in shared memory, and the first `columns` threads add them up.
    fn finish_columns(&self, writer: &mut Writer, totals: &[Var], columns: usize) {
        let Layout { threads, width, kept, .. } = *self.layout;
        self.fold_within_warps(writer, totals, columns);
        let period = columns.max(WARP_SIZE as usize);
        let exprs = &mut writer.exprs;
        let (rank, end) = (threads.rank(exprs), exprs.int(columns as i64));
        let (own, leads) = (exprs.linear(&[(rank, width as i64)], 0), exprs.less(rank, end));
        let (stores, own) = (exprs.and(leads, kept.inside), writer.index(own));
        let publish = |&total: &Var| {
            let (dtype, first) = (writer.ir.dtype_of(total), writer.int(0));
            let shared = writer.ir.alloc("totals", dtype, Space::Shared, threads.count() * width);
            let lanes = writer.ir.load_vector(total, first, width as u16);
            writer.ir.store(shared, own, lanes);
            shared
        };
        let shared: Vec<_> = totals.iter().map(publish).collect();
        privately(writer, stores, |writer| {
            let (second, groups) = (writer.int(1), writer.int(threads.count() / period));
            writer.count("group", LoopKind::Serial, second, groups, |writer, group| {
                let further = writer.ir.binary_int(BinaryOp::Mul, group, (period * width) as i64);
                let first = writer.ir.binary(BinaryOp::Add, own, further);
                self.add(writer, totals, &shared, first);
            });
            self.store_lanes(writer, totals);
        });
    }
}
