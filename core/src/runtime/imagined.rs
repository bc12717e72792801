//! A GPU that is only planned for. It stands in for `cuda` during one dry run.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::dry::{DryDevice, DryProgram};
use super::prepare::plan_kernels;
use super::{Architecture, Backend, Executable, Planner, made_in_dry_run};
use crate::base::{Allocator, Buffer, NoMemory, Result, lock_process};
use crate::capture;
use crate::graph::Graph;
use crate::ir::COPY_BYTES;
use crate::plan::Machine;

thread_local! {
    static CURRENT: Cell<Option<&'static Imagined>> = const { Cell::new(None) };
}

struct Imagined {
    gpu: Architecture,
    memory: Arc<dyn Allocator>,
}

/// Runs `body`, in whose dry runs every `cuda` device is such a `gpu`, with cuBLAS.
pub fn imagining<T>(gpu: Architecture, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<&'static Imagined>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    static ALL: Mutex<Vec<&'static Imagined>> = Mutex::new(Vec::new());
    let mut all = lock_process(&ALL);
    let known = all.iter().copied().find(|it| it.gpu == gpu);
    let new = || *all.push_mut(Box::leak(Box::new(Imagined { gpu, memory: Arc::new(NoMemory) })));
    let _restore = Restore(CURRENT.replace(Some(known.unwrap_or_else(new))));
    drop(all);
    body()
}

pub fn backend() -> Option<&'static dyn Backend> {
    Some(CURRENT.get().filter(|_| capture::is_dry_run())?)
}

impl Backend for Imagined {
    fn memory(&self) -> &Arc<dyn Allocator> {
        &self.memory
    }

    fn machine(&self) -> Option<Machine> {
        Some(self.gpu.machine_with_library())
    }

    fn store(&self, _: &mut Buffer, _: &[u8]) -> Result<()> {
        Err(made_in_dry_run())
    }

    fn fetch(&self, _: &Buffer, range: Range<usize>, _: &mut dyn FnMut(&[u8])) -> Result<()> {
        if range.is_empty() { Ok(()) } else { Err(made_in_dry_run()) }
    }

    fn compile(
        &'static self,
        _: &Graph,
        _: Option<&Planner>,
    ) -> Result<(Arc<dyn Executable>, bool)> {
        Err(made_in_dry_run())
    }

    fn compile_dry(
        &'static self,
        graph: &Graph,
        planner: Option<&Planner>,
    ) -> Result<Arc<dyn Executable>> {
        let machine = self.gpu.machine_with_library();
        let device =
            DryDevice { allocator: &self.memory, threads: 1, alignment: COPY_BYTES, machine };
        Ok(Arc::new(DryProgram::new(device, graph, planner, |formulas| {
            plan_kernels(formulas, planner, machine, |_| Ok(()))
        })?))
    }
}
