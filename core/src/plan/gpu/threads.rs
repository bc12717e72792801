//! Deals a block's stages out to its threads, and finds room for its tiles.

use super::block::Block;
use super::lattice::Lattice;
use super::layout::{Layout, Threads, sort_loops};
use super::scan::{self, Teams};
use super::work::{Blocks, SharedTile, Spill, Step, Work};
use super::{product, sorting};
use crate::base::{BinaryOp, DType};
use crate::index::{ArrayId, Size};
use crate::ir::{Panels, WARP_SIZE};
use crate::plan::choices::Chooser;
use crate::plan::draft::Draft;
use crate::plan::kernel::Kernel;
use crate::plan::machine::Gpu;
use crate::plan::nest::{Loop, Nest, Role, points};
use crate::plan::schedule::{Bindings, Method};
use crate::plan::stages::stage::{Stage, Storage};

/// Adds the launch of `block`, whose inputs and outputs are at `bindings`.
pub fn launch(draft: &mut Draft<'_, '_>, mut block: Block, bindings: &Bindings, gpu: Gpu) {
    let status = guard_overwrites(&mut block, &draft.job.kernel);
    let threads = choose_threads(&mut block, draft.chooser);
    let steps = lay_out(&mut block, threads, gpu, draft.chooser);
    launch_steps(draft, (block, steps), (threads, status), bindings, gpu);
}

/// The same, once its stages have been dealt out.
pub fn launch_steps(
    draft: &mut Draft<'_, '_>,
    (mut block, steps): (Block, Vec<Step>),
    (threads, status): (Threads, Option<ArrayId>),
    bindings: &Bindings,
    gpu: Gpu,
) {
    let spilled = Vec::from_iter(
        spills(&block, &steps, gpu).into_iter().map(|(tile, bytes)| Spill { tile, bytes }),
    );
    // A few blocks do the work of all if they nearly always only start and stop, or if each takes global memory.
    let limit = match draft.job.only_if {
        Some(_) => Some(gpu.multiprocessors),
        None => (!spilled.is_empty()).then_some(2 * gpu.multiprocessors),
    };
    let (blocks, exprs) = (block.tiled.blocks(), &mut block.tiled.formula.exprs);
    let (limit, mut launched) =
        (limit.filter(|&limit| limit < blocks.most()), blocks.within(exprs));
    if let Some(limit) = limit {
        let limit = exprs.int(limit as i64);
        launched = exprs.binary(BinaryOp::Min, launched, limit);
    }
    let only_if = draft.job.only_if.as_ref().map(|flags| (flags.memory, flags.count.within(exprs)));
    let (mut memory, exprs) = (draft.bind(&block.tiled, bindings), &block.tiled.formula.exprs);
    for spill in &spilled {
        memory.bindings[spill.tile] =
            draft.workspace(Size::product(exprs, [launched], spill.bytes));
    }
    let launched = Size::of(exprs, launched);
    let blocks = Blocks { block, steps, threads, limit, launched, only_if, spilled, status };
    draft.launch_tiled(Method::Gpu(Box::new(blocks)), memory);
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
fn choose_threads(block: &mut Block, chooser: &mut Chooser<'_>) -> Threads {
    /// With tiles this large, few blocks fit a multiprocessor, so each needs more threads.
    const LARGE: usize = 48 << 10;
    let warp = WARP_SIZE as usize;
    let mut nests: Vec<_> = block.nests().filter(|nest| nest.only_if.is_none()).cloned().collect();
    let scans = Vec::from_iter(nests.extract_if(.., |nest| nest.scan.is_some()));
    nests.iter_mut().for_each(|nest| _ = take_steps(nest));
    let sorts = block.tiled.stages.iter().filter_map(|stage| match stage {
        Stage::Sort(sort) => Some(sorting::runs(sort)),
        _ => None,
    });
    let others = sorts.chain(scans.iter().map(scan::most_threads));
    let most = nests.iter().map(|nest| points(&nest.loops)).chain(others).max().unwrap_or(1);
    let multiplies = block.tiled.stages.iter().any(|stage| matches!(stage, Stage::Product(_)));
    let count = if multiplies {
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
    let counts = if multiplies { &[product::THREADS][..] } else { &[256, 128, 512, 32] };
    let others = counts.iter().flat_map(|&count| [(count, count), (warp, count)]);
    let options =
        [(x, count)].into_iter().chain(others).map(|(x, count)| Threads { x, y: count / x });
    chooser.pick("threads", options.collect(), Threads::to_string)
}

/// Removes the loops of `nest` that must go in order, and returns them.
fn take_steps(nest: &mut Nest) -> Vec<Loop> {
    let abreast = nest.loops.iter_mut().filter(|range| nest.abreast.contains(range.position));
    abreast.for_each(|range| range.role = Role::Kept);
    nest.loops.extract_if(.., |range| range.role == Role::Ordered).collect()
}

fn lay_out(block: &mut Block, threads: Threads, gpu: Gpu, chooser: &mut Chooser<'_>) -> Vec<Step> {
    let stages = std::mem::take(&mut block.tiled.stages);
    let is_alone = stages.iter().filter(|stage| matches!(stage, Stage::Product(_))).count() == 1;
    let step = |stage: Stage| {
        let (reads, writes) = (stage.reads(&block.tiled.formula.exprs), stage.writes());
        let (subject, was_rare) = (stage.subject(&block.tiled.formula), chooser.is_rare);
        chooser.is_rare |= matches!(stage, Stage::Nest(Nest { only_if: Some(_), .. }));
        let work = match stage {
            Stage::Nest(nest @ Nest { scan: Some(scan), .. }) => {
                let teams = Teams::new(&mut block.tiled, (nest, scan), threads, chooser, &subject);
                Work::Scan(Box::new(teams))
            }
            Stage::Nest(mut nest) if !nest.abreast.is_empty() => {
                let steps = take_steps(&mut nest);
                Work::Lattice(Box::new(Lattice::new(
                    block,
                    (nest, steps),
                    (threads, gpu),
                    chooser,
                    &subject,
                )))
            }
            Stage::Nest(nest) => {
                Work::Nest(Layout::new(&mut block.tiled, nest, threads, chooser, &subject))
            }
            Stage::Product(own) => Work::Product(Box::new(product::plan(
                block,
                *own,
                threads,
                (gpu, is_alone),
                chooser,
                &subject,
            ))),
            Stage::Sort(sort) => sorting::plan(&mut block.tiled, *sort, threads, chooser),
        };
        chooser.is_rare = was_rare;
        Step { work, reads, writes }
    };
    stages.into_iter().map(step).collect()
}

/// The tiles that go to global memory so that the rest fit, largest first, with their sizes.
fn spills(block: &Block, steps: &[Step], gpu: Gpu) -> Vec<(ArrayId, usize)> {
    let exchanges = steps.iter().map(|step| match &step.work {
        Work::Nest(layout) => layout.exchange_bytes(),
        Work::Scan(teams) => teams.exchange_bytes(),
        Work::Lattice(_) => 0,
        Work::Product(plan) => {
            plan.multiplier.operands.iter().filter_map(SharedTile::panels).count()
                * Panels::ALIGNMENT
        }
        Work::Sort { threads, .. } => 2 * threads.count() * size_of::<i32>(),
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
