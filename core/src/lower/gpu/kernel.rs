//! Writes a block's stages as one kernel: its threads, its memory and its barriers.

use rustc_hash::FxHashSet;

use super::{nest, rerun, scan};
use crate::base::{BinaryOp, DType};
use crate::index::{ArrayId, Statement};
use crate::ir::{Dim, LoopKind, Space, Stmt, Var};
use crate::lower::sort;
use crate::lower::writer::{Writer, Written};
use crate::plan::gpu::block::Block;
use crate::plan::gpu::lattice::Lattice;
use crate::plan::gpu::layout::{KEPT_TRIP, X, Y};
use crate::plan::gpu::work::{Blocks, Spill, Step, Work};
use crate::plan::nest::{Loop, Role};
use crate::plan::stages::stage::Storage;
use crate::plan::walk::Walks;
use crate::plan::{Binding, Bindings};

pub fn write(name: &str, planned: &Blocks, bindings: &Bindings) -> Written {
    let Blocks { ref block, ref steps, threads, limit, ref launched, only_if, ref spilled, status } =
        *planned;
    let shape = [threads.x as u32, threads.y as u32, 1];
    let mut writer = Writer::new(name, &block.tiled, launched.clone(), shape, DType::I32);
    writer.declare_arrays(&block.tiled, bindings, &[]);
    let check = block
        .tiled
        .formula
        .statements
        .iter()
        .any(Statement::is_check)
        .then(|| writer.declare_check());
    if let Some(status) = status {
        let pointer = writer.param("status", DType::I64, false, Binding::Status);
        writer.buffers.insert(status, pointer);
    }
    for (position, dim) in [(X, Dim::X), (Y, Dim::Y)] {
        let index = writer.ir.thread_index(dim);
        writer.bind(position, index);
    }
    let first = writer.ir.block_index();
    for &Spill { tile, bytes } in spilled {
        let array = &block.tiled.formula.arrays[tile];
        let all = writer.param(&array.name, array.dtype, true, bindings[tile]);
        let index = writer.ir.cast(DType::I64, first);
        let start = writer.ir.binary_int(BinaryOp::Mul, index, (bytes / array.dtype.size()) as i64);
        writer.buffers.insert(tile, writer.ir.offset(all, start));
    }

    let context =
        nest::Context { check, is_coarse: block.rounds_to.is_some(), leaves_copies: false };
    let body = Body { block, steps, spilled, context };
    let work = |writer: &mut Writer| match limit {
        Some(limit) => body.write_rounds(writer, first, limit),
        None => body.write(writer, first),
    };
    match only_if.map(|flags| rerun::is_raised(&mut writer, threads, flags)) {
        Some(is_raised) => writer.when(is_raised, work),
        None => work(&mut writer),
    }
    writer.finish()
}

struct Body<'a> {
    block: &'a Block,
    steps: &'a [Step],
    spilled: &'a [Spill],
    context: nest::Context,
}

impl Body<'_> {
    fn is_spilled(&self, buffer: ArrayId) -> bool {
        self.spilled.iter().any(|spill| spill.tile == buffer)
    }

    fn allocate(&self, writer: &mut Writer, carried: bool) {
        for &(buffer, len) in &self.block.registers {
            if self.block.carried.contains(&buffer) == carried {
                let array = &self.block.tiled.formula.arrays[buffer];
                writer
                    .buffers
                    .insert(buffer, writer.ir.alloc(&array.name, array.dtype, Space::Local, len));
            }
        }
        for (tile, bytes) in self.block.tiles() {
            if self.block.carried.contains(&tile) == carried && !self.is_spilled(tile) {
                let array = &self.block.tiled.formula.arrays[tile];
                let len = bytes / array.dtype.size();
                writer
                    .buffers
                    .insert(tile, writer.ir.alloc(&array.name, array.dtype, Space::Shared, len));
            }
        }
    }

    /// The writable global memory behind each of `buffers` that has some.
    fn global(&self, buffers: &[ArrayId]) -> FxHashSet<ArrayId> {
        let behind = |&buffer: &ArrayId| match self.block.tiled.storage[buffer] {
            Storage::Overwritten(by) => Some(by),
            Storage::Output | Storage::Partial(_) | Storage::Residues => Some(buffer),
            Storage::Tile(_) => self.is_spilled(buffer).then_some(buffer),
            Storage::Input | Storage::None => None,
        };
        buffers.iter().filter_map(behind).collect()
    }

    fn repeats_in_global_memory(&self) -> bool {
        let Walks { nested, repeated } = &self.block.tiled.walks;
        let mut steps = self.steps[repeated.clone()].iter();
        !nested.is_empty() && steps.any(|step| !self.global(&step.writes).is_empty())
    }

    /// Does the work of block `first`, and of each that is a multiple of `launched` further on.
    fn write_rounds(&self, writer: &mut Writer, first: Var, launched: usize) {
        let exprs = &mut writer.exprs;
        let blocks = self.block.tiled.blocks().within(exprs);
        let rounds = exprs.parts(blocks, launched);
        let rounds = Loop::fixed(exprs, 0, rounds, Role::Kept);
        writer.repeat("round", &rounds, |writer| {
            let round = rounds.var(&mut writer.exprs);
            let [round, blocks] = [round, blocks].map(|it| writer.value_as(DType::I32, it));
            let done = writer.ir.binary_int(BinaryOp::Mul, round, launched as i64);
            let index = writer.ir.binary(BinaryOp::Add, done, first);
            let exists = writer.ir.binary(BinaryOp::Lt, index, blocks);
            writer.when(exists, |writer| self.write(writer, index));
        });
    }

    fn write_lattice(&self, writer: &mut Writer, Lattice { fetch, steps, step }: &Lattice) {
        let meeting = |writer: &mut Writer, layout| {
            writer.scoped(|writer| nest::write(writer, layout, self.context));
            writer.ir.push(Stmt::Barrier);
        };
        let stretch =
            |writer: &mut Writer| writer.repeat_all("step", steps, &mut |it| meeting(it, step));
        let Some((stretches, copy)) = fetch else { return stretch(writer) };
        writer.repeat("stretch", stretches, |writer| {
            meeting(writer, copy);
            stretch(writer);
        });
    }

    /// The passes plan the barriers for shared memory. Those for global memory are written here.
    fn write(&self, writer: &mut Writer, index: Var) {
        self.allocate(writer, true);
        writer.for_each_tile(&self.block.tiled, false, index, |writer| {
            self.allocate(writer, false);
            let (mut read, mut written) = (FxHashSet::default(), FxHashSet::default());
            let mut has_waited = false;
            writer.for_each_stage(&self.block.tiled.walks, self.steps, |writer, step| {
                let (reads, writes) = (self.global(&step.reads), self.global(&step.writes));
                if reads.iter().chain(&writes).any(|buffer| written.contains(buffer))
                    || !writes.is_disjoint(&read)
                {
                    writer.ir.push(Stmt::Barrier);
                    (read, written) = Default::default();
                    has_waited = true;
                }
                read.extend(reads);
                written.extend(writes);
                writer.scoped(|writer| match &step.work {
                    Work::Nest(layout) => nest::write(writer, layout, self.context),
                    Work::Lattice(lattice) => self.write_lattice(writer, lattice),
                    Work::Scan(teams) => scan::write(writer, teams),
                    Work::Product(plan) => plan.write(writer),
                    Work::Sort { sorting, trips, threads } => {
                        writer.count_to("trip", LoopKind::Serial, *trips, |writer, trip| {
                            writer.bind(KEPT_TRIP, trip);
                            sort::write(writer, sorting, Some(*threads));
                        })
                    }
                });
                // The next step of a walk uses the same memory.
                if self.repeats_in_global_memory() {
                    writer.ir.push(Stmt::Barrier);
                    (read, written) = Default::default();
                }
            });
            // The next tile may use the same memory.
            if has_waited && self.block.tiled.tiling.sequence.is_some() || !self.spilled.is_empty()
            {
                writer.ir.push(Stmt::Barrier);
            }
        });
    }
}
