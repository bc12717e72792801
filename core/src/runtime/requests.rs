//! What a program asks its device for.

use std::collections::BTreeSet;

use super::bundles::Bundle;
use super::memory_plan::MemoryPlan;
use super::thunk::{Task, tasks};
use crate::lower::Lowered;
use crate::plan::Gemm;

/// What the thunks of a program need, beside the buffers that the plan gives them.
#[derive(Debug, Default)]
pub struct ResourceRequests {
    /// The bytes that each host thread may use during one launch.
    pub thread_scratch: usize,
    /// The bytes that one native task may use while it runs.
    pub scratch: usize,
    /// The libraries for which the device must have handles, by the names that it knows them by.
    pub libraries: BTreeSet<&'static str>,
    /// The distinct products that it leaves to one, which must be able to compute them.
    pub products: Vec<Gemm>,
    /// One for each of the plan's.
    pub bundles: Vec<Bundle>,
    /// Whether the device must be connected to those of the other ranks.
    pub communicator: bool,
}

impl ResourceRequests {
    /// What the tasks of `plan` ask for on any device. Those that need scratch run one at a time, so the
    /// largest request serves them all.
    pub fn of_plan(plan: &MemoryPlan, lowered: &[&Lowered]) -> Self {
        let mut requests = Self::default();
        for task in tasks(&plan.thunks) {
            match task {
                Task::Launch(launch) => {
                    let bytes = lowered[launch.kernel].invocations[launch.invocation]
                        .scratch_bytes(&launch.sizes);
                    requests.thread_scratch = requests.thread_scratch.max(bytes);
                }
                Task::Native(native) => {
                    requests.scratch = requests.scratch.max(native.task().entry.scratch)
                }
                Task::Collective(_) => requests.communicator = true,
                Task::Copy { .. } | Task::Wait { .. } => {}
            }
        }
        requests
    }
}
