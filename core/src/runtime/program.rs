//! Takes a graph through the three phases of its thunks.
//!
//! **Prepare** collects what they need, when the graph is compiled. **Initialize** has the device
//! serve that, before the first run. **Execute** only queues work: it allocates and compiles nothing.

use std::sync::{Arc, OnceLock};

use super::compile::Built;
use super::dry::DryProgram;
use super::engine::{Engine, ResourceRequests};
use super::execute::execute;
use super::frame::Frame;
use super::observer::Observer;
use super::plan::Plan;
use super::thunk::{Task, tasks};
use super::unit::Unit;
use super::{Backend, Executable, Failure};
use crate::base::{Allocator, Buffer, Result};
use crate::graph::{Graph, Snapshot, lower_regions};
use crate::schedule::Schedule;
use crate::{capture, emit};

pub struct Program<E: Engine> {
    engine: &'static E,
    pub plan: Plan,
    pub kernels: Vec<Arc<Built<E::Code>>>,
    requests: ResourceRequests,
    resources: OnceLock<E::Resources>,
}

impl<E: Engine> Backend for E {
    fn memory(&self) -> &Arc<dyn Allocator> {
        self.allocator()
    }

    fn store(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        self.write(buffer, bytes)
    }

    fn fetch(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.read(buffer, read)
    }

    fn compile(&'static self, graph: &Graph) -> Result<Arc<dyn Executable>> {
        let load = |schedule: &Schedule, source: &str| self.load(schedule, source);
        let (graph, mut kernels) = (lower_regions(graph)?, Vec::new());
        let unit = Unit::new(&graph, &|graph| self.kernels().compile(graph, load), &mut kernels)?;
        let schedules: Vec<_> = kernels.iter().map(|kernel| &kernel.schedule).collect();
        let plan = Plan::new(&unit, &schedules, E::ALIGNMENT);
        let mut requests = ResourceRequests::of_memory(&plan, &schedules);
        for task in tasks(&plan.thunks) {
            if let Task::Launch(launch) = task {
                self.prepare(&kernels[launch.kernel], launch.invocation, &mut requests);
            }
        }
        Ok(Arc::new(Program { engine: self, plan, kernels, requests, resources: OnceLock::new() }))
    }

    fn compile_dry(&'static self, graph: &Graph) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(DryProgram::new(self, graph)?))
    }
}

impl<E: Engine> Program<E> {
    /// A failure is not remembered, so the next run tries again.
    fn initialize(&self) -> Result<&E::Resources, Failure> {
        if let Some(resources) = self.resources.get() {
            return Ok(resources);
        }
        for task in tasks(&self.plan.thunks) {
            if let Task::Native(native) = task {
                let state = native.task().state(self.engine.device());
                state
                    .and_then(|_| self.engine.initialize(native))
                    .map_err(|error| Failure::of(native.blame, error.to_string()))?;
            }
        }
        let resources = self.engine.serve(&self.requests)?;
        Ok(self.resources.get_or_init(|| resources))
    }
}

impl<E: Engine> Executable for Program<E> {
    fn run(&self, snapshot: &Snapshot) -> Result<Vec<Arc<Buffer>>, Failure> {
        let resources = self.initialize()?;
        let frame = Frame::new(self.engine, &self.plan, &self.requests, snapshot)?;
        let observer = capture::is_active().then(|| {
            let kernels = self.kernels.clone();
            let source = move |kernel: usize| emit::source(&kernels[kernel].schedule.module);
            Observer::new(&self.plan, snapshot, frame.arena(), source)
        });
        execute(self, self.engine.queue(resources)?, &frame, snapshot, observer)?;
        Ok(frame.into_outputs())
    }
}
