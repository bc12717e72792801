//! Plans collectives: each starts where fusion put it, and is waited for only when something needs it.

use super::scope::Scope;
use super::{Location, TaskSummary};
use crate::fuse::Work;
use crate::index::{Action, ArrayId};
use crate::rewrite::NativeStep;
use crate::runtime::thunk::{CollectiveThunk, Task, Thunk, tasks};

impl<'a> Scope<'a, '_> {
    pub(super) fn start_collective(&mut self, work: &'a NativeStep) -> Thunk {
        let operation = self.unit.graph.steps[work.step].operation.clone();
        let (operands, results) = (self.locate_all(&work.operands), self.locate_all(&work.results));
        let summary = TaskSummary::of_collective(&operation.results, self.maker(work.results[0]));
        self.in_flight.push_back(work);
        self.builder
            .task(Task::Collective(CollectiveThunk { operation, operands, results }), summary)
    }

    /// The wait that must come before `work`, which reads `reads`.
    pub(super) fn wait_before(&mut self, work: &Work, reads: &[ArrayId]) -> Option<Thunk> {
        // It may overwrite what a collective is sending, or start collectives of its own.
        let needs_all = match work {
            Work::Native(work) => self.unit.graph.steps[work.step].operation.region.is_some(),
            Work::Kernel(call) => {
                let mut actions = self.statements(call).into_iter().map(|own| &own.action);
                !self.unit.fused.kernels[call.kernel].in_place.is_empty()
                    || actions.any(|action| matches!(action, Action::Update { .. }))
            }
        };
        let is_needed = |collective: &&NativeStep| {
            needs_all || collective.results.iter().any(|result| reads.contains(result))
        };
        let last = self.in_flight.iter().rposition(is_needed)?;
        self.wait_for(last + 1)
    }

    /// Waits for the oldest `count` collectives, whose memory must last until then.
    pub(super) fn wait_for(&mut self, count: usize) -> Option<Thunk> {
        let finished = Vec::from_iter(self.in_flight.drain(..count));
        let summary = TaskSummary::of_wait(self.maker(finished.last()?.results[0]));
        for NativeStep { operands, results, .. } in finished {
            let arrays = [self.bases_of(operands), operands.clone(), results.clone()].concat();
            let locations: Vec<Location> = self.locate_all(&arrays);
            locations
                .into_iter()
                .for_each(|used| self.builder.keep_alive(used, self.builder.now()));
        }
        Some(self.builder.task(Task::Wait { in_flight: self.in_flight.len() }, summary))
    }
}

/// Puts the verdict after the last thunk that could fail. Fusion has put every overwrite of a parameter
/// later than that.
pub(super) fn add_verdict(thunks: &mut Vec<Thunk>) {
    let is_fallible = |task: &Task| match task {
        Task::Launch(launch) => launch.can_fail,
        Task::Native(_) | Task::Collective(_) => true,
        Task::Copy { .. } | Task::Wait { .. } => false,
    };
    let can_fail = |thunk| tasks(std::slice::from_ref(thunk)).into_iter().any(is_fallible);
    let position = thunks.iter().rposition(can_fail).map_or(0, |last| last + 1);
    thunks.insert(position, Thunk::Verdict);
}
