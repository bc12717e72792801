//! Writes a block's stages as one kernel: its threads, its memory and its barriers.

use rustc_hash::FxHashSet;

use super::block::Block;
use super::layout::{Layout, Threads, X, Y, points, sort_loops};
use super::{Gpu, nest, product};
use crate::base::{BinaryOp, DType, IdVec, Result};
use crate::fuse::Kernel;
use crate::index::{ArrayId, Statement};
use crate::ir::{Dim, Space, Stmt, Var, WARP_SIZE};
use crate::schedule::nest::Loop;
use crate::schedule::stages::{Partial, Stage, Storage};
use crate::schedule::tiling::Role;
use crate::schedule::writer::Writer;
use crate::schedule::{Binding, Schedule};

enum Work {
    Nest(Layout),
    Product(Box<product::Plan>),
}

/// A stage that has been dealt out to threads.
struct Step {
    work: Work,
    reads: Vec<ArrayId>,
    writes: Vec<ArrayId>,
}

/// Adds the launch of `block`, and returns the partial results that it leaves.
pub fn write(
    schedule: &mut Schedule,
    name: &str,
    kernel: &Kernel,
    bindings: &IdVec<ArrayId, Binding>,
    mut block: Block,
    gpu: Gpu,
) -> Result<Vec<(Partial, Binding)>> {
    let status = guard_overwrites(&mut block, kernel);
    let threads = choose_threads(&mut block);
    let steps = lay_out(&mut block, threads);
    let spilled = choose_spills(&block, &steps, gpu);

    // Spilled tiles take global memory for each block, so a few blocks do the work of all.
    let blocks = block.tiled.tiling.blocks();
    let launched = if spilled.is_empty() { blocks } else { blocks.min(2 * gpu.multiprocessors) };
    let shape = [threads.x as u32, threads.y as u32, 1];
    let mut writer = Writer::new(name, &block.tiled, launched, shape, DType::I32)?;
    let partials = writer.declare_arrays(schedule, &block.tiled, bindings);
    let check =
        kernel.formula.statements.iter().any(Statement::is_check).then(|| writer.declare_check());
    if let Some(status) = status {
        let pointer = writer.param("status", DType::I64, false, Binding::Status);
        writer.buffers.insert(status, pointer);
    }
    for (position, dim) in [(X, Dim::X), (Y, Dim::Y)] {
        let index = writer.ir.thread_index(dim);
        writer.bind(position, index);
    }
    let first = writer.ir.block_index();
    for &(tile, bytes) in &spilled {
        let array = &block.tiled.formula.arrays[tile];
        let all =
            writer.param(&array.name, array.dtype, true, schedule.workspace(launched * bytes));
        let index = writer.ir.cast(DType::I64, first);
        let start = writer.ir.binary_int(BinaryOp::Mul, index, (bytes / array.dtype.size()) as i64);
        writer.buffers.insert(tile, writer.ir.offset(all, start));
    }

    let context = nest::Context { check, is_coarse: kernel.rounds_to.is_some() };
    let body = Body { block: &block, steps: &steps, spilled: &spilled, context };
    if launched == blocks {
        body.write(&mut writer, first);
    } else {
        let rounds = Loop::fixed(&mut writer.exprs, 0, blocks.div_ceil(launched), Role::Kept);
        writer.repeat("round", &rounds, |writer| {
            let round = rounds.var(&mut writer.exprs);
            let round = writer.index(round);
            let done = writer.ir.binary_int(BinaryOp::Mul, round, launched as i64);
            let index = writer.ir.binary(BinaryOp::Add, done, first);
            let exists = writer.ir.binary_int(BinaryOp::Lt, index, blocks as i64);
            writer.when(exists, |writer| body.write(writer, index));
        });
    }
    schedule.launch(writer.ir.finish(), writer.bindings, 0);
    Ok(partials)
}

/// Makes the writes that overwrite an input do nothing once a check has failed, since the host does
/// not wait to find out. Returns the buffer that stands for the status.
fn guard_overwrites(block: &mut Block, kernel: &Kernel) -> Option<ArrayId> {
    kernel.in_place.first()?;
    let status = block.new_buffer("status", DType::I64, Storage::None);
    let zero = block.tiled.formula.exprs.int(0);
    let code = block.load(status, zero);
    let exprs = &mut block.tiled.formula.exprs;
    let is_well = exprs.equal(code, zero);
    for stage in &mut block.tiled.stages {
        let Stage::Nest(nest) = stage else { continue };
        for write in &mut nest.writes {
            if kernel.in_place.iter().any(|&(output, _)| output == write.buffer) {
                write.valid = exprs.and(write.valid, is_well);
            }
        }
    }
    Some(status)
}

/// Rows of threads suit the largest reduction whose terms are neighbours in memory.
fn choose_threads(block: &mut Block) -> Threads {
    /// With tiles this large, few blocks fit a multiprocessor, so each needs more threads.
    const LARGE: usize = 48 << 10;
    let warp = WARP_SIZE as usize;
    let mut nests: Vec<_> = block.nests().filter(|nest| nest.only_if.is_none()).cloned().collect();
    nests.iter_mut().for_each(|nest| nest.loops.retain(|range| range.role != Role::Ordered));
    let most = nests.iter().map(|nest| points(&nest.loops)).max().unwrap_or(1);
    let count = if block.tiled.stages.iter().any(|stage| matches!(stage, Stage::Product(_))) {
        product::THREADS
    } else {
        most.next_power_of_two().clamp(warp, if block.tile_bytes() > LARGE { 512 } else { 256 })
    };
    nests.iter_mut().for_each(|nest| sort_loops(&mut block.tiled, nest));
    nests.retain(|nest| nest.loops.last().is_some_and(|range| range.role == Role::Folded));
    let x = nests.iter().max_by_key(|nest| points(&nest.loops)).map_or(count, |nest| {
        let (terms, results): (Vec<_>, Vec<_>) =
            nest.loops.iter().cloned().partition(|range| range.role == Role::Folded);
        let vectors = points(&terms) / if points(&terms).is_multiple_of(4) { 4 } else { 1 };
        (count / points(&results).next_power_of_two()).max(vectors.next_power_of_two().min(warp))
    });
    Threads { x, y: count / x }
}

fn lay_out(block: &mut Block, threads: Threads) -> Vec<Step> {
    let stages = std::mem::take(&mut block.tiled.stages);
    let step = |stage: Stage| {
        let (reads, writes) = (stage.reads(&block.tiled.formula.exprs), stage.writes());
        let work = match stage {
            Stage::Nest(nest) => Work::Nest(Layout::new(&mut block.tiled, nest, threads)),
            Stage::Product(own) => Work::Product(Box::new(product::Plan::new(block, own, threads))),
        };
        Step { work, reads, writes }
    };
    stages.into_iter().map(step).collect()
}

/// The tiles that go to global memory so that the rest fit, largest first, with their sizes.
fn choose_spills(block: &Block, steps: &[Step], gpu: Gpu) -> Vec<(ArrayId, usize)> {
    let exchanges = steps.iter().map(|step| match &step.work {
        Work::Nest(layout) => layout.exchange_bytes(),
        Work::Product(_) => 0,
    });
    let mut needed = block.tile_bytes() + exchanges.sum::<usize>();
    let mut tiles: Vec<_> =
        block.tiles().filter(|(tile, _)| !block.operands.contains(tile)).collect();
    tiles.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    tiles.retain(|&(_, bytes)| {
        let spills = needed > gpu.shared_bytes;
        needed -= if spills { bytes } else { 0 };
        spills
    });
    tiles
}

struct Body<'a> {
    block: &'a Block,
    steps: &'a [Step],
    spilled: &'a [(ArrayId, usize)],
    context: nest::Context,
}

impl Body<'_> {
    fn is_spilled(&self, buffer: ArrayId) -> bool {
        self.spilled.iter().any(|&(tile, _)| tile == buffer)
    }

    fn allocate(&self, writer: &mut Writer, carried: bool) {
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

    /// The passes plan the barriers for shared memory. Those for global memory are written here.
    fn write(&self, writer: &mut Writer, index: Var) {
        self.allocate(writer, true);
        writer.for_each_tile(&self.block.tiled.tiling, index, |writer| {
            self.allocate(writer, false);
            let (mut read, mut written) = (FxHashSet::default(), FxHashSet::default());
            let mut has_waited = false;
            for step in self.steps {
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
                    Work::Product(plan) => plan.write(writer),
                });
            }
            // The next tile may use the same memory.
            if has_waited && self.block.tiled.tiling.sequence.is_some() || !self.spilled.is_empty()
            {
                writer.ir.push(Stmt::Barrier);
            }
        });
    }
}
