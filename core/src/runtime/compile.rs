//! Takes kernels from statements to source, and shows each stage on request.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::{cuda, settings};
use crate::base::{Result, lock_process, side_by_side};
use crate::fuse::{Fused, Kernel, fuse};
use crate::graph::Graph;
use crate::ir::Module;
use crate::schedule::{Gpu, Machine, Schedule, schedule};
use crate::{emit, passes};

/// A point on the way from a graph to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The statements of each kernel, after fusion.
    Graph,
    /// Kernel IR for this CPU, as the schedules write it.
    Ir,
    /// The same for a GPU.
    CudaIr,
    C,
    /// One translation unit for an H100, in which every product is a generated kernel.
    Cuda,
    Ptx,
}

/// The text of `graph` at `stage`. All of its kernels are in one module.
pub fn render(graph: &Graph, stage: Stage) -> Result<String> {
    let machine = match stage {
        Stage::Graph | Stage::Ir | Stage::C => {
            Machine::Cpu { unit: settings::vector_unit()?, threads: settings::threads()? }
        }
        Stage::CudaIr | Stage::Cuda | Stage::Ptx => Machine::Cuda(Gpu::H100),
    };
    let fused = fuse(graph, machine.target());
    if stage == Stage::Graph {
        return Ok(fused.to_string());
    }
    let mut module = Module { target: machine.target(), functions: Vec::new() };
    for (position, kernel) in fused.kernels.iter().enumerate() {
        module
            .functions
            .extend(schedule(&format!("kernel_{position}"), kernel, machine)?.module.functions);
    }
    if matches!(stage, Stage::Ir | Stage::CudaIr) {
        return Ok(module.to_string());
    }
    passes::lower(&mut module)?;
    let source = emit::source(&module);
    if stage == Stage::Ptx { cuda::nvrtc::ptx(&source) } else { Ok(source) }
}

/// A kernel that is ready to launch.
pub struct Built<Code> {
    /// Its module has been lowered.
    pub schedule: Schedule,
    pub code: Code,
}

/// The kernels that one device has loaded. Each lives as long as some program uses it.
pub struct Kernels<Code> {
    machine: Machine,
    loaded: Mutex<FxHashMap<Kernel, Weak<Built<Code>>>>,
}

impl<Code: Send + Sync> Kernels<Code> {
    pub fn new(machine: Machine) -> Self {
        Self { machine, loaded: Mutex::default() }
    }

    pub fn machine(&self) -> Machine {
        self.machine
    }

    /// Fuses `graph`, and builds its kernels side by side. `load` turns source into code.
    pub fn compile(
        &self,
        graph: &Graph,
        load: impl Fn(&Schedule, &str) -> Result<Code> + Sync,
    ) -> Result<(Fused, Vec<Arc<Built<Code>>>)> {
        let (debug, fused) = (settings::debug_level()?, fuse(graph, self.machine.target()));
        if debug >= 2 {
            eprint!("{fused}");
        }
        lock_process(&self.loaded).retain(|_, built| built.strong_count() > 0);
        let build = |(position, kernel): (usize, &Kernel)| {
            if let Some(built) = lock_process(&self.loaded).get(kernel).and_then(Weak::upgrade) {
                return Ok(built);
            }
            // Every kernel has the same name, so that its source is the same in every program.
            let mut schedule = schedule("kernel", kernel, self.machine)?;
            if debug >= 3 {
                eprint!("// kernel {position}\n{}", schedule.module);
            }
            passes::lower(&mut schedule.module)?;
            let source = emit::source(&schedule.module);
            if debug >= 4 {
                eprint!("// kernel {position}\n{source}");
            }
            let built = Arc::new(Built { code: load(&schedule, &source)?, schedule });
            lock_process(&self.loaded).insert(kernel.clone(), Arc::downgrade(&built));
            Ok(built)
        };
        // After a failure, the kernels that are left are not worth the wait.
        let failure = OnceLock::new();
        let attempt = |kernel| {
            failure.get().is_none().then(|| build(kernel))?.map_err(|it| failure.set(it)).ok()
        };
        let kernels = side_by_side(fused.kernels.iter().enumerate(), None, attempt);
        match failure.into_inner() {
            None => Ok((fused, kernels.into_iter().flatten().collect())),
            Some(error) => Err(error),
        }
    }
}
