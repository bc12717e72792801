//! Adds tasks and buffers to a memory plan, and keeps track of how long each buffer lives.

use super::parts::{MemoryPlan, PlannedBuffer};
use super::summary::{Maker, TaskSummary};
use crate::base::TensorType;
use crate::index::{ArrayId, Formula, Size};
use crate::lower::Lowered;
use crate::runtime::arena::Lifetime;
use crate::runtime::location::Location;
use crate::runtime::quantity::Quantity;
use crate::runtime::thunk::{Task, Thunk};

pub(super) fn describe(formula: &Formula, array: ArrayId, sizes: &[i64]) -> String {
    format!("{}: {}", formula.arrays[array].name, formula.type_at(array, sizes))
}

/// What all the scopes of a program share.
pub(super) struct Builder<'a> {
    pub plan: MemoryPlan,
    pub lowered: &'a [&'a Lowered],
    pub alignment: usize,
    /// Whether the plan must hold at all values of the size parameters.
    pub is_open: bool,
}

/// The room that one array takes.
#[derive(Clone)]
pub(super) struct Room {
    pub ty: TensorType,
    pub bytes: Quantity,
}

impl Builder<'_> {
    /// `value` is what `size` comes to at the plan's sizes.
    pub fn quantity(&self, value: usize, size: impl FnOnce() -> Size) -> Quantity {
        Quantity { value, size: self.is_open.then(|| size().into()) }
    }

    pub fn room(&self, formula: &Formula, array: ArrayId) -> Room {
        let ty = formula.type_at(array, &self.plan.sizes);
        Room { bytes: self.quantity(ty.bytes(), || formula.bytes(array)), ty }
    }

    /// A buffer whose life starts when it is first touched.
    pub fn reserve(&mut self, bytes: Quantity, name: String, maker: Maker) -> Location {
        let life = Lifetime { bytes: bytes.value, first: usize::MAX, last: 0 };
        self.plan.buffers.push(PlannedBuffer { offset: 0, life, bytes, name, maker });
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

    pub fn copy(&mut self, from: Location, to: Location, bytes: Quantity, maker: Maker) -> Thunk {
        let summary = TaskSummary::of_copy(bytes.value, maker);
        self.task(Task::Copy { from, to, bytes }, summary)
    }

    pub fn new_view(&mut self) -> usize {
        self.plan.views += 1;
        self.plan.views - 1
    }

    /// Whether kernels can be given views of this `room` that are multiples of `stride_bytes` apart.
    pub fn is_aligned(&self, room: &Room, stride_bytes: &Quantity) -> bool {
        room.bytes.most() <= room.ty.dtype.size() || stride_bytes.is_multiple_of(self.alignment)
    }
}
