//! Writes a loop nest as vector code.

use super::lanes::Block;
use super::masked;
use crate::base::{BinaryOp, DType, Kind, ReduceOp, Scalar};
use crate::index::{Expr, Exprs, Interval, Node};
use crate::ir::{LoopKind, Space, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::CACHE_LINE;
use crate::plan::cpu::work::{Ahead, Interior, LANE, Lanes, Masked, Skip, VECTOR, VectorNest};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// `check` has the status and the code through which a check reports.
pub fn write(writer: &mut Writer, planned: &VectorNest, check: Option<(Var, Var)>) {
    let VectorNest {
        copies,
        nest,
        masked,
        interior,
        skips,
        overruns,
        lanes,
        restarts,
        ahead,
        unrolled,
        contracts,
    } = planned;
    copies.iter().for_each(|copy| writer.scoped(|writer| write(writer, copy, None)));
    let variants = masked.iter().flat_map(|masked| masked.within.iter().chain([&masked.beyond]));
    let variants = variants.chain(interior.iter().map(|it| &it.nest));
    let roots = variants.chain([nest]).flat_map(Nest::roots).collect();
    let (masked, interior, lanes) = (masked.as_ref(), interior.as_ref(), lanes.as_ref());
    let own = NestWriter {
        nest,
        masked,
        interior,
        skips,
        overruns: *overruns,
        roots,
        lanes,
        restarts,
        ahead,
        unrolled: *unrolled,
        contracts: *contracts,
        check,
    };
    let condition = nest.only_if.unwrap_or_else(|| writer.exprs.bool(true));
    writer.provided(condition, |writer| own.kept_loops(writer, &nest.loops));
}

struct NestWriter<'a> {
    nest: &'a Nest,
    masked: Option<&'a Masked>,
    interior: Option<&'a Interior>,
    skips: &'a [Skip],
    overruns: bool,
    roots: Vec<Expr>,
    lanes: Option<&'a Lanes>,
    restarts: &'a [usize],
    ahead: &'a [Ahead],
    unrolled: usize,
    contracts: bool,
    check: Option<(Var, Var)>,
}

/// Local memory for each fold, which ends up in registers.
struct Accumulators {
    buffers: Vec<Var>,
    /// The vectors in each, or none if it holds a scalar.
    vectors: Option<usize>,
}

impl NestWriter<'_> {
    fn lanes_with(&self, role: Role) -> Option<&Lanes> {
        self.lanes.filter(|lanes| lanes.range.role == role)
    }

    fn width(&self) -> usize {
        self.lanes.map_or(1, |lanes| lanes.width)
    }

    fn leading(&self, lanes: &Lanes) -> Expr {
        self.interior.map_or(lanes.range.len, |interior| interior.len)
    }

    /// That of the first of the folded `loops` or, if there are none, of the one over the vectors.
    fn kind(&self, loops: &[Loop]) -> LoopKind {
        if loops.len() < self.unrolled { LoopKind::Unrolled } else { LoopKind::Serial }
    }

    /// Runs `body`, which has `loops`, unless it is skipped. A nest that folds skips only those that are `folded`.
    fn unless_skipped(
        &self,
        writer: &mut Writer,
        loops: &[Loop],
        folded: bool,
        body: impl FnOnce(&mut Writer),
    ) {
        let applies = folded == self.nest.folds().next().is_some();
        let tests = self.skips.iter().filter(|skip| applies && skip.loops == loops.len());
        let counts = writer.exprs.all(tests.map(|skip| skip.unless));
        writer.provided(counts, body);
    }

    fn kept_loops(&self, writer: &mut Writer, loops: &[Loop]) {
        self.unless_skipped(writer, loops, false, |writer| self.results(writer, loops));
    }

    fn results(&self, writer: &mut Writer, loops: &[Loop]) {
        writer.hoist(&self.roots);
        match (loops.split_first(), self.lanes_with(Role::Kept)) {
            (Some((range, inner)), _) if range.role != Role::Folded => {
                writer.repeat("i", range, |writer| self.kept_loops(writer, inner))
            }
            (_, Some(lanes)) => lanes.for_each_block(
                writer,
                self.leading(lanes),
                LoopKind::Serial,
                |writer, block| {
                    let totals = self.start(writer, Some(block.count));
                    self.folded_loops(writer, loops, Some(block), &totals);
                    if !totals.buffers.is_empty() {
                        block.for_each_lane(writer, |writer, slot| {
                            self.finish(writer, &totals, |writer, _, buffer| {
                                writer.ir.load(buffer, slot, None)
                            })
                        });
                    }
                },
            ),
            (_, None) => {
                let totals = self.start(writer, self.lanes.map(|lanes| lanes.abreast));
                self.folded_loops(writer, loops, None, &totals);
                self.finish(writer, &totals, |writer, op, buffer| {
                    self.across_lanes(writer, op, buffer, totals.vectors)
                });
            }
        }
    }

    /// `block` is set if the vectors run along a kept loop.
    fn folded_loops(
        &self,
        writer: &mut Writer,
        loops: &[Loop],
        block: Option<&Block<'_>>,
        totals: &Accumulators,
    ) {
        self.unless_skipped(writer, loops, true, |writer| self.terms(writer, loops, block, totals));
    }

    fn terms(
        &self,
        writer: &mut Writer,
        loops: &[Loop],
        block: Option<&Block<'_>>,
        totals: &Accumulators,
    ) {
        writer.hoist(&self.roots);
        match (loops.split_first(), block, self.lanes_with(Role::Folded)) {
            (Some((range, inner)), ..) => {
                writer.repeat_as("k", self.kind(loops), range, |writer| {
                    if !self.restarts.contains(&range.position) {
                        return self.folded_loops(writer, inner, block, totals);
                    }
                    let parts = self.start(writer, totals.vectors);
                    self.folded_loops(writer, inner, block, &parts);
                    self.for_each_slot(writer, totals.vectors, |writer, slot| {
                        for (((op, _), &total), &part) in
                            self.nest.folds().zip(&totals.buffers).zip(&parts.buffers)
                        {
                            let (so_far, more) = (
                                writer.ir.load(total, slot, None),
                                writer.ir.load(part, slot, None),
                            );
                            let sum = writer.ir.binary(op.step(), so_far, more);
                            writer.ir.store(total, slot, sum);
                        }
                    });
                })
            }
            (None, Some(block), _) => self.block(writer, block, totals),
            (None, None, Some(lanes)) => lanes.for_each_block(
                writer,
                self.leading(lanes),
                self.kind(loops),
                |writer, block| self.block(writer, block, totals),
            ),
            (None, None, None) => self.for_each_slot(writer, None, |writer, slot| {
                self.point(writer, self.nest, totals, slot)
            }),
        }
    }

    fn block(&self, writer: &mut Writer, block: &Block<'_>, totals: &Accumulators) {
        request(writer, block, self.ahead);
        if block.masked && self.overruns {
            return overrun(writer, block, &self.nest.writes[0]);
        }
        let run = |writer: &mut Writer, nest: &Nest| {
            block.for_each_lane(writer, |writer, slot| self.point(writer, nest, totals, slot));
        };
        match (self.masked, self.interior) {
            (Some(masked), _) => masked::choose(masked, writer, block, self.nest, &run),
            (_, Some(interior)) if block.is_leading => run(writer, &interior.nest),
            _ => run(writer, self.nest),
        }
    }

    /// The work of `nest` at one point. Its accumulators are at `slot`.
    fn point(&self, writer: &mut Writer, nest: &Nest, totals: &Accumulators, slot: Var) {
        if let Some((status, check)) = self.check.zip(nest.check) {
            writer.report(status, check);
        }
        for ((op, write), &buffer) in nest.folds().zip(&totals.buffers) {
            if self.contracts {
                contract(writer, write.value);
            }
            let total = writer.ir.load(buffer, slot, None);
            let total = writer.accumulate(op, write, total);
            writer.ir.store(buffer, slot, total);
        }
        let maps = nest.writes.iter().filter(|write| write.fold.is_none());
        let values: Vec<_> = maps.map(|write| (write, writer.stored_value(write))).collect();
        values.into_iter().for_each(|(write, value)| writer.store(write, value));
    }

    fn for_each_slot(
        &self,
        writer: &mut Writer,
        vectors: Option<usize>,
        body: impl FnOnce(&mut Writer, Var),
    ) {
        let Some(vectors) = vectors else {
            let only = writer.int(0);
            return body(writer, only);
        };
        writer.count_to("", LoopKind::Unrolled, vectors, |writer, nth| {
            let before = writer.ir.binary_int(BinaryOp::Mul, nth, self.width() as i64);
            writer.count_to("lane", LoopKind::Vector, self.width(), |writer, lane| {
                let lane = writer.ir.cast(DType::I64, lane);
                let slot = writer.ir.binary(BinaryOp::Add, before, lane);
                body(writer, slot);
            });
        });
    }

    /// What a fold of integers starts from, if it fits 32 bits, of which a vector holds twice as many.
    fn narrow_identity(&self, exprs: &Exprs, op: ReduceOp, value: Expr) -> Option<Scalar> {
        let loops = self.nest.loops.iter().chain(self.lanes.map(|lanes| &lanes.range));
        let (terms, identity) = match op {
            ReduceOp::Sum => {
                let folded = loops.filter(|range| range.role == Role::Folded);
                (folded.map(Loop::longest).product(), 0)
            }
            ReduceOp::Min => (1, i32::MAX),
            ReduceOp::Max => (1, i32::MIN),
            ReduceOp::Prod => return None,
        };
        let limit = i64::from(i32::MAX) / terms as i64;
        let fits = exprs.bounds(value).within(Interval { min: -limit, max: limit });
        (exprs.kind(value) == Kind::Int && fits).then_some(Scalar::Int(identity.into()))
    }

    fn start(&self, writer: &mut Writer, vectors: Option<usize>) -> Accumulators {
        let mut buffers = Vec::new();
        for (op, write) in self.nest.folds() {
            let (dtype, identity) = match self.narrow_identity(&writer.exprs, op, write.value) {
                Some(identity) => (DType::I32, identity),
                None => {
                    let dtype = writer.accumulator_type(write);
                    (dtype, op.identity(dtype.kind()))
                }
            };
            let buffer = writer.ir.alloc(
                "total",
                dtype,
                Space::Local,
                vectors.map_or(1, |vectors| vectors * self.width()),
            );
            let identity = writer.ir.constant(dtype, identity);
            self.for_each_slot(writer, vectors, |writer, slot| {
                writer.ir.store(buffer, slot, identity)
            });
            buffers.push(buffer);
        }
        Accumulators { buffers, vectors }
    }

    fn across_lanes(
        &self,
        writer: &mut Writer,
        op: ReduceOp,
        buffer: Var,
        vectors: Option<usize>,
    ) -> Var {
        let first = writer.int(0);
        let Some(vectors) = vectors else { return writer.ir.load(buffer, first, None) };
        let mut total = writer.ir.load_vector(buffer, first, self.width() as u16);
        for nth in 1..vectors {
            let start = writer.int(nth * self.width());
            let more = writer.ir.load_vector(buffer, start, self.width() as u16);
            total = writer.ir.binary(op.step(), total, more);
        }
        writer.ir.fold(op, total)
    }

    fn finish(
        &self,
        writer: &mut Writer,
        totals: &Accumulators,
        result: impl Fn(&mut Writer, ReduceOp, Var) -> Var,
    ) {
        for ((op, write), &buffer) in self.nest.folds().zip(&totals.buffers) {
            let value = result(writer, op, buffer);
            let value = writer.ir.cast(writer.accumulator_type(write), value);
            writer.store(write, value);
        }
    }
}

/// Computes each `a * b + c` under `root` as one multiply-add.
fn contract(writer: &mut Writer, root: Expr) {
    for sum in writer.exprs.reachable(&[root]) {
        let Node::Binary(BinaryOp::Add, left, right) = *writer.exprs.node(sum) else { continue };
        let parts = [(left, right), (right, left)].into_iter().find_map(|(product, c)| {
            let Node::Binary(BinaryOp::Mul, a, b) = *writer.exprs.node(product) else {
                return None;
            };
            (writer.exprs.kind(sum) == Kind::Float).then_some([a, b, c])
        });
        let Some(parts) = parts else { continue };
        writer.provide(sum, |writer| {
            let [a, b, c] = parts.map(|part| writer.value(part));
            writer.ir.mul_add(a, b, c)
        });
    }
}

/// Stores the last vector of a run whole. A masked store takes some processors as long as twenty plain ones.
fn overrun(writer: &mut Writer, block: &Block<'_>, write: &Write) {
    let (width, first) = (block.lanes.width, writer.int(0));
    let dtype = writer.ir.dtype_of(writer.buffers[&write.buffer]);
    let vector = writer.ir.alloc("last", dtype, Space::Local, width);
    let zero = writer.ir.constant(dtype, Scalar::Float(0.0));
    let zeros = writer.ir.splat(zero, width as u16);
    writer.ir.store(vector, first, zeros);
    block.for_each_lane(writer, |writer, slot| {
        let value = writer.stored_value(write);
        writer.ir.store(vector, slot, value);
    });
    writer.scoped(|writer| {
        writer.bind(VECTOR, block.first);
        writer.bind(LANE, first);
        let pointer = writer.pointer(write.buffer, write.offset);
        let whole = writer.ir.load_vector(vector, first, width as u16);
        writer.ir.store(pointer, first, whole);
    });
}

/// Asks for the lines at `offsets`, for the vectors of `block`.
fn request(writer: &mut Writer, block: &Block<'_>, offsets: &[Ahead]) {
    for &Ahead { buffer, at: offset, near } in offsets {
        let bytes = block.lanes.width * writer.ir.dtype_of(writer.buffers[&buffer]).size();
        let vectors_in_line = CACHE_LINE.div_ceil(bytes);
        let lines = block.count.div_ceil(vectors_in_line);
        writer.count_to("", LoopKind::Unrolled, lines, |writer, line| {
            let passed = writer.ir.binary_int(BinaryOp::Mul, line, vectors_in_line as i64);
            let vector = writer.ir.binary(BinaryOp::Add, block.first, passed);
            writer.bind(VECTOR, vector);
            let pointer = writer.pointer(buffer, offset);
            writer.ir.push(Stmt::Prefetch { pointer, near });
        });
    }
}
