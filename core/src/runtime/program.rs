//! Takes a graph through the three phases of its thunks.
//!
//! **Prepare** collects what they need, when the graph is compiled. **Initialize** has the device
//! serve that, before the first run. **Execute** only queues work: it compiles nothing, and allocates
//! only the copy of a buffer that it may not overwrite.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::bundles::Bundle;
use super::collective::{Agenda, Exchange};

use super::dry::{DryDevice, DryProgram};
use super::engine::Engine;
use super::execute::{Program, execute};
use super::foresight::{Forecast, Forecaster};
use super::frame::Frame;
use super::memory_plan::MemoryPlan;
use super::observer::Observer;
use super::planner::Planner;
use super::prepare::{prepare, sizes_of};
use super::provide::{build_for_targets, provide};
use super::requests::ResourceRequests;
use super::thunk::{Task, tasks};
use super::{Backend, Claim, Executable, Failure};
use crate::base::{Allocator, Buffer, Result, remembered};
use crate::graph::{Graph, Snapshot, lower_regions};
use crate::plan::Machine;
use crate::sizes::Nested;
use crate::{capture, emit, ranks};

impl<E: Engine> Backend for E {
    fn memory(&self) -> &Arc<dyn Allocator> {
        self.allocator()
    }

    fn machine(&self) -> Option<Machine> {
        Some(self.kernels().machine())
    }

    fn store(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
        self.write(buffer, bytes)
    }

    fn fetch(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        self.read(buffer, range, read)
    }

    fn compile(
        &'static self,
        graph: &Graph,
        planner: Option<&Planner>,
    ) -> Result<(Arc<dyn Executable>, bool)> {
        let graph = lower_regions(graph)?;
        let nested = Nested::of(&graph);
        let mut sizes = sizes_of(&nested, planner, self.kernels().machine());
        let id = planner.map_or(0, |planner| planner.id);
        let found = build_for_targets(self, &nested, planner).and_then(|()| {
            self.kernels().patterns.find(id, &mut sizes, |it| provide(self, it, planner))
        });
        let (code, is_new) = match found {
            // The other ranks are waiting for this one at the program's first meeting.
            Err(error) if graph.communicates() => ranks::joined()?.session()?.meet(&[], Err(error)),
            outcome => outcome,
        }?;
        let lowered: Vec<_> = code.kernels.iter().map(|kernel| &kernel.lowered).collect();
        let plan = MemoryPlan::new(&code, &nested, sizes.values(), &lowered, E::ALIGNMENT);
        let mut requests = ResourceRequests::of_plan(&plan, &lowered);
        requests.bundles.extend(plan.bundles.iter().map(|members| Bundle::new(members, &lowered)));
        for task in tasks(&plan.thunks) {
            if let Task::Launch(launch) = task {
                self.prepare(
                    &code.kernels[launch.kernel],
                    launch.invocation,
                    &launch.sizes,
                    &mut requests,
                );
            }
        }
        let agenda = requests.communicator.then(|| Agenda::of(&graph, self.device()));
        let forecaster =
            (!E::IS_SYNCHRONOUS).then(|| Forecaster::new(&code, nested.position, &plan));
        let resources = Default::default();
        Ok((
            Arc::new(Program { engine: self, plan, code, requests, agenda, forecaster, resources }),
            is_new,
        ))
    }

    fn forget(&self, is_stale: &dyn Fn(u64) -> bool) {
        self.kernels().patterns.forget(is_stale);
    }

    fn compile_dry(
        &'static self,
        graph: &Graph,
        planner: Option<&Planner>,
    ) -> Result<Arc<dyn Executable>> {
        let (allocator, machine) = (self.allocator(), self.kernels().machine());
        let device =
            DryDevice { allocator, threads: self.threads(), alignment: E::ALIGNMENT, machine };
        Ok(Arc::new(DryProgram::new(device, graph, planner, |it| {
            prepare(self, it, planner, machine)
        })?))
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
        Ok(remembered(&self.resources, || resources))
    }
}

impl<E: Engine> Executable for Program<E> {
    fn run(&self, snapshot: &Snapshot, claim: Claim<'_>) -> Result<Vec<Arc<Buffer>>, Failure> {
        let prepared = self.initialize().and_then(|resources| {
            let frame = Frame::new(
                self.engine.allocator(),
                self.engine.threads(),
                &self.plan,
                &self.requests,
                snapshot,
            )?;
            Ok((frame, self.engine.queue(resources)?))
        });
        let ((frame, queue), exchange) = match &self.agenda {
            None => (prepared?, None),
            Some(agenda) => {
                let session = ranks::joined()?.session()?;
                let prepared = agenda.open(&session, snapshot, prepared)?;
                let communicator = self.engine.connect(&session)?;
                (prepared, Some(Exchange::new(session, communicator)))
            }
        };
        let observer = capture::is_active().then(|| {
            let code = self.code.clone();
            let source = move |kernel: usize| emit::source(&code.kernels[kernel].lowered.module);
            Observer::new(&self.plan, snapshot, frame.arena(), &[], source)
        });
        let forecast =
            self.forecaster.as_ref().map(|it| it.forecast(&self.code, &self.plan, snapshot));
        let Forecast { is_sure, spans } = forecast.unwrap_or_default();
        // SAFETY: the frame was made for this program's plan, on its device.
        unsafe { execute(self, queue, exchange, &frame, (snapshot, is_sure), claim, observer) }?;
        self.code.has_succeeded.store(true, Ordering::Relaxed);
        frame.keep_copies();
        let outputs = frame.into_outputs();
        // SAFETY: a run that succeeds writes every output in full.
        outputs.iter().for_each(|output| unsafe { output.assume_written() });
        let known = outputs.iter().zip(spans).filter(|(_, spans)| spans.is_some());
        known.for_each(|(output, spans)| output.set_spans(spans));
        Ok(outputs)
    }
}
