//! GPU schedules: the threads of a block take a tile through its stages together, in shared memory.
//!
//! 1. `library` gives lone products to cuBLAS. `chain` and `parts` cut a kernel that suits no tiling.
//!    `strips` takes the passes of a 16-bit chain, and keeps them in registers.
//! 2. `tiles` chooses the tiling, for which the kernel is restated as stages.
//! 3. `running`, `online`, `staging` and `scatter` rearrange the stages.
//! 4. `layout` and `product` deal each stage out to the threads, and `kernel` joins them.

mod block;
mod chain;
mod copy;
mod gemm;
mod kernel;
mod layout;
mod library;
mod multiply;
mod nest;
mod online;
mod packed;
mod parts;
mod product;
mod quick;
mod running;
mod scatter;
mod staging;
mod strips;
mod tiles;

use super::stages::{Partial, stage};
use super::tiling::Survey;
use super::{Binding, Machine, Schedule};
use crate::base::{IdVec, Result};
use crate::fuse::Kernel;
use crate::index::{Action, ArrayId};
use block::Block;
pub use gemm::{Gemm, Matrix};
use strips::Strips;

/// What a schedule needs to know of a GPU.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub multiprocessors: usize,
    /// The most shared memory that one block may have.
    pub shared_bytes: usize,
    pub library: Option<&'static dyn ProductLibrary>,
}

/// A library for plain matrix products.
pub trait ProductLibrary: Sync {
    /// Whether it has an algorithm for `gemm`.
    fn takes(&self, gemm: &Gemm) -> Result<bool>;
}

impl Gpu {
    /// What source is shown for when no GPU is involved.
    pub const H100: Self = Self { multiprocessors: 132, shared_bytes: 227 << 10, library: None };
}

/// Adds the launches of `kernel`, and returns the partial results that they leave.
pub(super) fn schedule(
    schedule: &mut Schedule,
    name: &str,
    kernel: &Kernel,
    bindings: &IdVec<ArrayId, Binding>,
    gpu: Gpu,
) -> Result<Vec<(Partial, Binding)>> {
    let mut survey = Survey::new(kernel);
    if let Some(library) = gpu.library
        && let Some(call) = library::Call::new(&survey)
        && library.takes(&call.gemm)?
    {
        call.write(schedule, name, bindings.clone(), gpu)?;
        return Ok(Vec::new());
    }
    if let Some(parts) = chain::cut(&survey) {
        let kernel = chain::with_rounded_operands(&survey);
        parts::add(schedule, name, (&kernel, &parts), bindings.clone(), gpu)?;
        return Ok(Vec::new());
    }
    if let Some(parts) = parts::spread_out(&mut survey, gpu) {
        parts::add(schedule, name, (kernel, &parts), bindings.clone(), gpu)?;
        return Ok(Vec::new());
    }
    let Some(strips) = Strips::new(&survey, gpu) else {
        return general(schedule, name, kernel, bindings, gpu);
    };
    let swept = strips.write(schedule, name, bindings.clone(), gpu)?;
    schedule.combine(name, kernel, Machine::Cuda(gpu), bindings, swept.partials)?;
    if let Some(doubts) = swept.doubts {
        let (name, first) = (&format!("{name}_again"), schedule.invocations.len());
        let partials = general(schedule, name, kernel, bindings, gpu)?;
        schedule.combine(name, kernel, Machine::Cuda(gpu), bindings, partials)?;
        doubts.guard(schedule, first, gpu);
    }
    Ok(Vec::new())
}

/// The schedule that suits any kernel.
fn general(
    schedule: &mut Schedule,
    name: &str,
    kernel: &Kernel,
    bindings: &IdVec<ArrayId, Binding>,
    gpu: Gpu,
) -> Result<Vec<(Partial, Binding)>> {
    let mut block = fit(kernel, gpu);
    let mut bindings = bindings.clone();
    if let Action::Scatter { .. } = kernel.formula.statements[0].action {
        scatter::fill(schedule, name, kernel, &mut bindings, &mut block, gpu)?;
        scatter::share_out(&mut block, gpu);
    }
    kernel::write(schedule, name, kernel, &bindings, block, gpu)
}

/// The stages for the first tiling whose tiles fit in shared memory, or else for the last.
fn fit(kernel: &Kernel, gpu: Gpu) -> Block {
    /// What is left for reductions to exchange their results, and for the slabs of products.
    const EXCHANGES: usize = 16 << 10;
    const SLABS: usize = 36 << 10;
    let mut tilings = tiles::candidates(&mut Survey::new(kernel), gpu).into_iter().peekable();
    let maxima = online::running_maxima(kernel);
    loop {
        let survey = Survey::new(kernel);
        let multiplies = survey.contractions.iter().any(Option::is_some);
        let budget = gpu.shared_bytes.saturating_sub(if multiplies { SLABS } else { EXCHANGES });
        let mut tiling = tilings.next().expect("the last tiling is taken");
        // A running maximum is right only once one block has seen all of its tiles.
        if let Some((dim, each)) = tiling.sequence.as_mut().filter(|_| !maxima.is_empty()) {
            *each = tiling.dims[*dim].tiles();
        }
        let mut block =
            Block::new(stage(survey, tiling, &product::row_stride, None), kernel.rounds_to);
        let is_scatter = matches!(kernel.formula.statements[0].action, Action::Scatter { .. });
        if !is_scatter {
            running::keep_running_results(&mut block, &maxima);
        }
        if block.tile_bytes() <= budget || tilings.peek().is_none() {
            // Around a product, a copy would save little and leave room for fewer blocks.
            if !multiplies && !is_scatter {
                staging::stage_inputs(&mut block, budget);
            }
            return block;
        }
    }
}
