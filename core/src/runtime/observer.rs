//! Tells captures what one run of a plan does: its launches, and the lives of its planned buffers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::memory_plan::MemoryPlan;
use super::thunk::for_each_task;
use crate::base::{Buffer, BufferId};
use crate::capture::{self, BufferKind, BufferRecord, Caller, Estimator, KernelRecord, Printer};
use crate::graph::Snapshot;

pub struct Observer<'a> {
    plan: &'a MemoryPlan,
    snapshot: &'a Snapshot,
    arena: &'a Buffer,
    /// For each moment, the planned buffers whose lives start then.
    births: Vec<Vec<usize>>,
    /// A buffer in a loop's body lives anew on each trip, under a new id.
    live: Vec<(usize, BufferId)>,
    scratch: BufferId,
}

impl<'a> Observer<'a> {
    /// `estimators` has one place for each moment, or none at all. `source` gives that of one of the program's kernels.
    pub fn new(
        plan: &'a MemoryPlan,
        snapshot: &'a Snapshot,
        arena: &'a Buffer,
        estimators: &[Option<Estimator>],
        source: impl Fn(usize) -> String + Clone + Send + 'static,
    ) -> Self {
        capture::each(|recorder| {
            recorder.program(plan.id, || {
                (tasks(plan, snapshot, estimators), printer(plan, source.clone()))
            })
        });
        let mut births = vec![Vec::new(); plan.summaries.len()];
        for (position, buffer) in plan.buffers.iter().enumerate() {
            births.get_mut(buffer.life.first).into_iter().for_each(|born| born.push(position));
        }
        let (live, scratch) = (Vec::new(), BufferId::fresh());
        let observer = Self { plan, snapshot, arena, births, live, scratch };
        let part = plan.arena_bytes..arena.bytes();
        observer.allocate(scratch, part, "scratch and launch parameters", None);
        observer
    }

    fn allocate(
        &self,
        id: BufferId,
        part: std::ops::Range<usize>,
        name: &str,
        caller: Option<Caller>,
    ) {
        let (kind, address) =
            (BufferKind::Planned(self.arena.id()), self.arena.address() + part.start);
        let record =
            BufferRecord { id, kind, bytes: part.len(), address, name: name.to_owned(), caller };
        capture::each(|recorder| recorder.allocated(record.clone()));
    }

    /// Comes before the task at `moment`.
    pub fn reach(&mut self, moment: usize) {
        let buffers = &self.plan.buffers;
        let is_over = |&mut (buffer, _): &mut (usize, BufferId)| {
            !(buffers[buffer].life.first..=buffers[buffer].life.last).contains(&moment)
        };
        for (_, id) in self.live.extract_if(.., is_over) {
            capture::each(|recorder| recorder.freed(id));
        }
        for &born in &self.births[moment] {
            if self.live.iter().all(|&(buffer, _)| buffer != born) {
                let (buffer, id) = (&buffers[born], BufferId::fresh());
                let part = buffer.offset..buffer.offset.saturating_add(buffer.life.bytes);
                self.allocate(id, part, &buffer.name, Some(buffer.maker.caller(self.snapshot)));
                self.live.push((born, id));
            }
        }
    }

    pub fn launched(&self, moment: usize, start: Instant, duration: Duration) {
        capture::each(|recorder| recorder.launched(self.plan.id, moment, start, duration));
    }
}

impl Drop for Observer<'_> {
    fn drop(&mut self) {
        for id in self.live.iter().map(|&(_, id)| id).chain([self.scratch]) {
            capture::each(|recorder| recorder.freed(id));
        }
    }
}

fn tasks(
    plan: &MemoryPlan,
    snapshot: &Snapshot,
    estimators: &[Option<Estimator>],
) -> Vec<KernelRecord> {
    let summaries = plan.summaries.iter().map(|it| (it, it.operations_and_bytes(&plan.formulas)));
    let records = summaries.map(|(summary, (operations, bytes))| KernelRecord {
        name: summary.name.clone(),
        device: snapshot.targets[0].device,
        callers: summary.callers(snapshot),
        operations,
        bytes,
        trips: 1,
        estimator: None,
        formula: Arc::default(),
        source: Arc::default(),
    });
    let mut records = Vec::from_iter(records);
    for_each_task(&plan.thunks, 1, &mut |_, moment, trips| {
        (records[moment].trips, records[moment].estimator) =
            (trips, estimators.get(moment).cloned().flatten());
    });
    records
}

fn printer(plan: &MemoryPlan, source: impl Fn(usize) -> String + Send + 'static) -> Printer {
    let formulas = plan.formulas.clone();
    let kernels = Vec::from_iter(plan.summaries.iter().map(|summary| summary.kernel));
    Box::new(move |records| {
        let print = |kernel: usize| (formulas[kernel].to_string().into(), source(kernel).into());
        let texts: Vec<(Arc<str>, Arc<str>)> = (0..formulas.len()).map(print).collect();
        for (record, kernel) in records.iter_mut().zip(kernels) {
            (record.formula, record.source) =
                kernel.map(|at| texts[at].clone()).unwrap_or_default();
        }
    })
}
