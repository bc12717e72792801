//! Adds tasks and buffers to a memory plan, and keeps track of how long each buffer lives.

use super::parts::{MemoryPlan, PlannedBuffer};
use super::summary::{Maker, TaskSummary};
use crate::base::TensorType;
use crate::index::{ArrayId, Formula};
use crate::lower::Lowered;
use crate::runtime::arena::Lifetime;
use crate::runtime::location::Location;
use crate::runtime::thunk::{Task, Thunk};

pub(super) fn describe(formula: &Formula, array: ArrayId, sizes: &[i64]) -> String {
    format!("{}: {}", formula.arrays[array].name, formula.type_at(array, sizes))
}

/// What all the scopes of a program share.
pub(super) struct Builder<'a> {
    pub plan: MemoryPlan,
    pub lowered: &'a [&'a Lowered],
    pub alignment: usize,
}

impl Builder<'_> {
    /// A buffer whose life starts when it is first touched.
    pub fn reserve(&mut self, bytes: usize, name: String, maker: Maker) -> Location {
        let life = Lifetime { bytes, first: usize::MAX, last: 0 };
        self.plan.buffers.push(PlannedBuffer { offset: 0, life, name, maker });
        Location::Arena(self.plan.buffers.len() - 1)
    }

    /// The moment of the next task.
    pub fn now(&self) -> usize {
        self.plan.summaries.len()
    }

    pub fn keep_alive(&mut self, location: Location, moment: usize) {
        if let Location::Arena(buffer) = location {
            let life = &mut self.plan.buffers[buffer].life;
            (life.first, life.last) = (life.first.min(moment), life.last.max(moment));
        }
    }

    /// Adds a task at the next moment.
    pub fn task(&mut self, task: Task, summary: TaskSummary) -> Thunk {
        task.locations().into_iter().for_each(|location| self.keep_alive(location, self.now()));
        self.plan.summaries.push(summary);
        Thunk::Task(task, self.now() - 1)
    }

    pub fn copy(&mut self, from: Location, to: Location, bytes: usize, maker: Maker) -> Thunk {
        self.task(Task::Copy { from, to, bytes }, TaskSummary::of_copy(bytes, maker))
    }

    pub fn new_view(&mut self) -> usize {
        self.plan.views += 1;
        self.plan.views - 1
    }

    /// Whether kernels can be given views of type `ty` that are multiples of `stride_bytes` apart.
    pub fn is_aligned(&self, ty: &TensorType, stride_bytes: usize) -> bool {
        ty.elements() <= 1 || stride_bytes.is_multiple_of(self.alignment)
    }
}
