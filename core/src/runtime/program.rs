//! Takes a graph through the three phases of its thunks.
//!
//! **Prepare** collects what they need, when the graph is compiled. **Initialize** has the device
//! serve that, before the first run. **Execute** only queues work: it allocates and compiles nothing.

use std::sync::{Arc, OnceLock};

use super::compile::Built;
use super::engine::{Engine, ResourceRequests};
use super::execute::execute;
use super::frame::Frame;
use super::plan::Plan;
use super::thunk::{Task, tasks};
use super::unit::Unit;
use super::{Backend, Executable, Failure};
use crate::base::{Buffer, Data, Result};
use crate::graph::{Graph, lower_regions};
use crate::schedule::Schedule;

pub struct Program<E: Engine> {
    engine: &'static E,
    pub plan: Plan,
    pub kernels: Vec<Arc<Built<E::Code>>>,
    requests: ResourceRequests,
    resources: OnceLock<E::Resources>,
}

impl<E: Engine> Backend for E {
    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = Buffer::new(self.allocator(), bytes.len())?;
        self.write(&buffer, bytes)?;
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.read(buffer, read)
    }

    fn compile(&'static self, graph: &Graph) -> Result<Arc<dyn Executable>> {
        let load = |schedule: &Schedule, source: &str| self.load(schedule, source);
        let (graph, mut kernels) = (lower_regions(graph)?, Vec::new());
        let unit = Unit::new(&graph, &|graph| self.kernels().compile(graph, load), &mut kernels)?;
        let schedules: Vec<_> = kernels.iter().map(|kernel| &kernel.schedule).collect();
        let plan = Plan::new(&unit, &schedules, E::ALIGNMENT);
        let (requests, resources) = (ResourceRequests::default(), OnceLock::new());
        let mut program = Program { engine: self, plan, kernels, requests, resources };
        program.requests = program.prepare();
        Ok(Arc::new(program))
    }
}

impl<E: Engine> Program<E> {
    fn prepare(&self) -> ResourceRequests {
        let mut requests = ResourceRequests::default();
        for task in tasks(&self.plan.thunks) {
            match task {
                Task::Launch(launch) => {
                    let kernel = &self.kernels[launch.kernel];
                    let scratch = kernel.schedule.invocations[launch.invocation].scratch;
                    requests.thread_scratch = requests.thread_scratch.max(scratch);
                    self.engine.prepare(kernel, launch.invocation, &mut requests);
                }
                Task::Copy { .. } => {}
                Task::Native(native) => requests.request_scratch(native.task().entry.scratch),
            }
        }
        requests
    }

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
    fn run(&self, inputs: &[Data]) -> Result<Vec<Arc<Buffer>>, Failure> {
        let (engine, resources) = (self.engine, self.initialize()?);
        let frame =
            Frame::new(&self.plan, &self.requests, inputs, engine.allocator(), engine.threads())?;
        execute(self, engine.queue(resources)?, &frame)?;
        Ok(frame.into_outputs())
    }
}
