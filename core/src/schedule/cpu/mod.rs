//! CPU schedules: a block is one task for one thread, and its tiles live in that thread's scratch.

mod lanes;
mod micro;
mod nest;
mod pack;
mod product;
mod tiles;

use super::stages::{Partial, Stage, Storage, stage};
use super::tiling::Survey;
use super::writer::Writer;
use super::{Binding, Schedule};
use crate::base::{DType, IdVec, Result};
use crate::fuse::Kernel;
use crate::index::{ArrayId, Formula, Statement};
use crate::ir::{Function, Var, VectorUnit};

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
}

impl Context {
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

/// Adds the launch of `kernel`, and returns the partial results that it leaves.
pub(super) fn schedule(
    schedule: &mut Schedule,
    name: &str,
    kernel: &Kernel,
    bindings: &IdVec<ArrayId, Binding>,
    unit: VectorUnit,
    threads: usize,
) -> Result<Vec<(Partial, Binding)>> {
    let survey = Survey::new(kernel);
    let tiling = tiles::choose(&survey, unit, threads);
    let row_stride = |columns| row_stride(unit, columns);
    let tiled = stage(survey, tiling, &row_stride);

    let mut writer = Writer::new(name, &tiled, tiled.tiling.blocks(), [1; 3], DType::I64)?;
    let partials = writer.declare_arrays(schedule, &tiled, bindings);
    let check =
        kernel.formula.statements.iter().any(Statement::is_check).then(|| writer.declare_check());
    let mut context = Context {
        name: name.to_owned(),
        unit,
        formula: tiled.formula,
        scratch: 0,
        check,
        micro_kernels: Vec::new(),
    };
    for (buffer, storage) in tiled.storage.iter() {
        if let Storage::Tile(len) = *storage {
            context.reserve(&mut writer, buffer, len);
        }
    }
    let block = writer.ir.block_index();
    writer.for_each_tile(&tiled.tiling, block, |writer| {
        for stage in &tiled.stages {
            writer.scoped(|writer| match stage {
                Stage::Nest(nest) => nest::write(writer, &context, nest.clone()),
                Stage::Product(product) => product::write(writer, &mut context, product),
            });
        }
    });
    schedule
        .module
        .functions
        .extend(context.micro_kernels.into_iter().map(|(_, function)| function));
    schedule.launch(writer.ir.finish(), writer.bindings, context.scratch);
    Ok(partials)
}
