//! Writes a schedule as kernel IR. It makes no choices: all are in the schedule's plan.

mod cpu;
mod features;
mod gpu;
mod sort;
mod writer;

use crate::base::{Error, Result};
use crate::index::Size;
use crate::ir::{Launch, Module};
use crate::plan::{
    Binding, CACHE_LINE, Feature, Features, Machine, Method, OpenGemm, Schedule, TensorMap,
};

/// One launch of a function of the module, or one call of a library.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub function: String,
    /// It has the most blocks that there can be.
    pub launch: Launch,
    pub blocks: Size,
    pub bindings: Vec<Binding>,
    /// The parameters, by position, that take a map of their memory and not its address.
    pub maps: Vec<(usize, TensorMap<Size>)>,
    /// The bytes of each tile in a CPU thread's scratch.
    pub scratch: Vec<Size>,
    /// The product that a library computes in place of a function, on its bindings.
    pub gemm: Option<Box<OpenGemm>>,
}

impl Invocation {
    /// Where a `tile` starts in a thread's scratch at these `sizes`. A line lies before the first, and after each.
    pub fn scratch_offset(&self, tile: usize, sizes: &[i64]) -> usize {
        let earlier = self.scratch[..tile]
            .iter()
            .map(|it| it.at(sizes).next_multiple_of(CACHE_LINE) + CACHE_LINE);
        CACHE_LINE + earlier.sum::<usize>()
    }

    pub fn scratch_bytes(&self, sizes: &[i64]) -> usize {
        if self.scratch.is_empty() { 0 } else { self.scratch_offset(self.scratch.len(), sizes) }
    }
}

/// One kernel as IR, and how to run it.
#[derive(Clone, Debug)]
pub struct Lowered {
    pub module: Module,
    /// In order. After a function come those that combine its partial results.
    pub invocations: Vec<Invocation>,
    /// Sizes in bytes.
    pub workspaces: Vec<Size>,
    pub features: Features,
}

/// The most blocks of one launch.
const MOST_BLOCKS: usize = i32::MAX as usize;

/// The names of the functions start with `name`.
pub fn lower(name: &str, schedule: &Schedule, machine: Machine) -> Result<Lowered> {
    let lowered = lower_for_any_blocks(name, schedule, machine);
    match lowered.invocations.iter().map(|it| it.blocks.most()).find(|&it| it > MOST_BLOCKS) {
        Some(most) => {
            Err(Error::Compile(format!("a kernel would need {most} blocks, which is too many")))
        }
        None => Ok(lowered),
    }
}

/// The same, for a caller that checks at each launch that the count of blocks fits an i32.
pub fn lower_for_any_blocks(name: &str, schedule: &Schedule, machine: Machine) -> Lowered {
    let mut module = Module { target: machine.target(), functions: Vec::new() };
    let (mut invocations, mut features) = (Vec::new(), Features::NONE);
    for launch in &schedule.launches {
        let (name, bindings) = (format!("{name}{}", launch.suffix), &launch.bindings);
        let mut written = match &launch.method {
            Method::Cpu(tasks) => cpu::write(&name, tasks, bindings),
            Method::Gpu(blocks) => gpu::kernel::write(&name, blocks, bindings),
            Method::Sweep(sweep, flags) => {
                gpu::sweep::write(&format!("{name}_sweep"), sweep, bindings, flags.as_ref())
            }
            Method::Library(gemm, arrays) => {
                invocations.push(Invocation {
                    function: String::new(),
                    launch: Launch::new(0, [0; 3]),
                    blocks: Size::fixed(0),
                    bindings: arrays.iter().map(|&array| bindings[array]).collect(),
                    maps: Vec::new(),
                    scratch: Vec::new(),
                    gemm: Some(gemm.clone()),
                });
                features = features | features::used(&launch.method, None);
                continue;
            }
        };
        if machine.avoided().contains(Feature::AsyncCopies) {
            gpu::copy::through_registers(&mut written.function);
        }
        features = features | features::used(&launch.method, Some(&written.function));
        invocations.push(Invocation {
            function: written.function.name.clone(),
            launch: written.function.launch.expect("only kernels are launched"),
            blocks: written.blocks,
            bindings: written.bindings,
            maps: written.maps,
            scratch: written.scratch,
            gemm: None,
        });
        module.functions.extend(written.callees.into_iter().chain([written.function]));
    }
    Lowered { module, invocations, workspaces: schedule.workspaces.clone(), features }
}
