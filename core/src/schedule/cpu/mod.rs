//! CPU schedules: a block is one task for one thread, and its tiles live in that thread's scratch.

mod ahead;
mod lanes;
mod loops;
mod masked;
mod micro;
mod nest;
mod pack;
mod product;
mod product_tiles;
mod recurrence;
mod reuse;
mod rows_ahead;
mod stream;
mod tiles;
mod transpose;
mod window;

use super::nest::{Loop, Nest};
use super::stages::{Partial, Stage, Storage, Tiled, stage};
use super::tiling::Survey;
use super::writer::Writer;
use super::{Binding, Schedule};
use crate::base::{DType, IdVec, Result};
use crate::fuse::Kernel;
use crate::index::{ArrayId, Expr, Exprs, Formula, Statement};
use crate::ir::{Function, Var, VectorUnit};
use ahead::Patch;
use recurrence::Chain;
use transpose::Transposing;

const CACHE_LINE: usize = 64;

/// What the stages of one kernel share.
struct Context {
    name: String,
    unit: VectorUnit,
    /// Has an array for each buffer, including those that stages add.
    formula: Formula,
    scratch: usize,
    /// The status and code through which a check reports.
    check: Option<(Var, Var)>,
    micro_kernels: Vec<(micro::Shape, Function)>,
    inputs: Vec<ArrayId>,
    /// The dimension along which a block takes several tiles, and the condition that it is at its first.
    sequence: Option<(usize, Expr)>,
    /// The inputs and outputs that are worth fetching ahead of their use.
    distant: Vec<ArrayId>,
    /// What the nests after a lone product touch of those.
    finishing: Vec<Patch>,
    /// What the current stage fetches ahead.
    ahead: Vec<rows_ahead::Ahead<i64>>,
}

impl Context {
    fn distant_patch(
        &self,
        exprs: &mut Exprs,
        buffer: ArrayId,
        offset: Expr,
        loops: &[Loop],
    ) -> Option<Patch> {
        let is_plain = self.distant.contains(&buffer) && !exprs.reads_memory(offset);
        let dtype = self.formula.arrays[buffer].dtype;
        is_plain.then(|| Patch::of(exprs, (buffer, dtype), offset, loops))?
    }

    /// Notes the distant memory that `nest` touches.
    fn expect(&mut self, writer: &mut Writer, nest: &Nest) {
        let loads = writer.exprs.loads(&nest.roots()).into_iter().map(|(from, at)| (from, at[0]));
        for (buffer, offset) in loads.chain(nest.writes.iter().map(|to| (to.buffer, to.offset))) {
            let patch = self.distant_patch(&mut writer.exprs, buffer, offset, &nest.loops);
            self.finishing.extend(patch.filter(|patch| !self.finishing.contains(patch)));
        }
    }

    /// Gives `buffer` room in the thread's scratch.
    fn reserve(&mut self, writer: &mut Writer, buffer: ArrayId, len: usize) {
        let array = &self.formula.arrays[buffer];
        let pointer = writer.param(&array.name, array.dtype, true, Binding::Scratch(self.scratch));
        writer.buffers.insert(buffer, pointer);
        self.scratch += (len * array.dtype.size()).next_multiple_of(CACHE_LINE);
    }

    fn new_scratch(&mut self, writer: &mut Writer, name: &str, len: usize) -> ArrayId {
        let buffer = self.formula.declare(name, DType::F32, Vec::new());
        self.reserve(writer, buffer, len);
        buffer
    }
}

/// Whole vectors, and no multiple of 1 KiB, at which the rows of a tile would crowd into a few sets
/// of the cache.
fn row_stride(unit: VectorUnit, columns: usize) -> usize {
    let stride = columns.next_multiple_of(unit.lanes());
    if stride.is_multiple_of(256) { stride + CACHE_LINE / size_of::<f32>() } else { stride }
}

/// The inputs and outputs that are too large to be found in the second cache, and that pass through it.
fn distant(kernel: &Kernel, tiled: &Tiled, streamed: &[ArrayId]) -> Vec<ArrayId> {
    const SMALLEST: usize = 128 << 10;
    let is_distant = |&(array, storage): &(ArrayId, &Storage)| {
        matches!(storage, Storage::Input | Storage::Output)
            && kernel.formula.type_of(array).bytes() >= SMALLEST
            && !streamed.contains(&array)
    };
    tiled.storage.iter().filter(is_distant).map(|(array, _)| array).collect()
}

/// Adds the launch of `kernel`, and returns the partial results that it leaves.
pub(super) fn schedule(
    schedule: &mut Schedule,
    name: &str,
    kernel: &Kernel,
    bindings: &IdVec<ArrayId, Binding>,
    unit: VectorUnit,
    threads: usize,
) -> Result<Vec<(Partial, Binding)>> {
    let mut survey = Survey::new(kernel);
    product_tiles::orient(&mut survey);
    let tiling = tiles::choose(&survey, unit, threads);
    let is_lone_product = survey.lone_product().is_some();
    let row_stride = |columns| row_stride(unit, columns);
    let tiled = stage(survey, tiling, &row_stride, Some(unit.lanes()));
    let is_invariant = reuse::invariant_stages(&tiled);
    let in_place = reuse::tiles_in_place(&tiled, &is_invariant);

    let mut writer = Writer::new(name, &tiled, tiled.tiling.blocks(), [1; 3], DType::I64)?;
    writer.interleaves =
        !is_lone_product && tiled.stages.iter().any(|stage| matches!(stage, Stage::Product(_)));
    writer.streamed = stream::streamed(kernel, &tiled);
    let partials = writer.declare_arrays(schedule, &tiled, bindings);
    let check =
        kernel.formula.statements.iter().any(Statement::is_check).then(|| writer.declare_check());
    let distant = distant(kernel, &tiled, &writer.streamed);
    let ahead = rows_ahead::plan(&writer.exprs, &tiled, &distant);
    let along = tiled.tiling.sequence.map(|(dim, _)| dim);
    let mut context = Context {
        name: name.to_owned(),
        unit,
        formula: tiled.formula,
        scratch: 0,
        check,
        micro_kernels: Vec::new(),
        inputs: kernel.formula.inputs.clone(),
        sequence: along.zip(tiled.tiling.is_first_tile(&mut writer.exprs)),
        distant: if is_lone_product { distant } else { Vec::new() },
        finishing: Vec::new(),
        ahead: Vec::new(),
    };
    for stage in &tiled.stages {
        if let Stage::Nest(nest @ Nest { only_if: None, .. }) = stage {
            context.expect(&mut writer, nest);
        }
    }
    for (buffer, storage) in tiled.storage.iter() {
        if let Storage::Tile(len) = *storage
            && in_place.iter().all(|&(tile, _)| tile != buffer)
        {
            context.reserve(&mut writer, buffer, len);
        }
    }
    for (tile, spent) in in_place {
        writer.buffers.insert(tile, writer.buffers[&spent]);
    }
    let block = writer.ir.block_index();
    writer.for_each_tile(&tiled.tiling, block, |writer| {
        for ((stage, ahead), is_invariant) in tiled.stages.iter().zip(ahead).zip(is_invariant) {
            context.ahead = ahead;
            match context.sequence.filter(|_| is_invariant) {
                Some((_, is_first)) => {
                    writer.provided(is_first, |writer| write(writer, &mut context, stage))
                }
                None => write(writer, &mut context, stage),
            }
        }
    });
    schedule
        .module
        .functions
        .extend(context.micro_kernels.into_iter().map(|(_, function)| function));
    schedule.launch(writer.ir.finish(), writer.bindings, context.scratch);
    Ok(partials)
}

fn write(writer: &mut Writer, context: &mut Context, stage: &Stage) {
    writer.scoped(|writer| match stage {
        Stage::Nest(nest) if let Some(chain) = Chain::of(&writer.exprs, nest) => {
            chain.write(writer, context)
        }
        Stage::Nest(nest) => match Transposing::of(&mut writer.exprs, nest, context.unit.lanes()) {
            Some(map) => map.write(writer, context),
            None => stream::write(writer, context, nest.clone()),
        },
        Stage::Product(product) => product::write(writer, context, product),
    });
}
