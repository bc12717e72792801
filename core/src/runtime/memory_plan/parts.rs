//! What a memory plan holds.

use std::sync::Arc;

use super::summary::{Maker, TaskSummary};
use crate::base::TensorType;
use crate::graph::Blame;
use crate::index::{Fault, Formula};
use crate::runtime::arena::Lifetime;
use crate::runtime::bundles::Member;
use crate::runtime::quantity::Quantity;
use crate::runtime::thunk::Thunk;

/// The words at the start of the parameter block, in which a failed check reports.
pub const STATUS_WORDS: usize = 2;

pub struct Output {
    pub ty: TensorType,
    pub name: String,
    pub maker: Maker,
    /// The input whose buffer it takes.
    pub overwrites: Option<usize>,
}

/// What a kernel makes of a steady weight. The weight's buffer keeps it for later runs, also of other programs.
pub struct KeptCopy {
    pub input: usize,
    /// A hash of the kernel.
    pub key: u64,
    /// Through which the thunks find it.
    pub view: usize,
    pub bytes: usize,
    pub name: String,
    pub maker: Maker,
}

/// A part of the arena.
pub struct PlannedBuffer {
    pub offset: usize,
    /// From one moment to another. A moment is the position of a task among the summaries.
    pub life: Lifetime,
    pub bytes: Quantity,
    /// The name and type of what it holds.
    pub name: String,
    pub maker: Maker,
}

#[derive(Default)]
pub struct MemoryPlan {
    /// No other plan has it.
    pub id: u64,
    pub thunks: Vec<Thunk>,
    /// One for each task, in the order of a run in which every loop has one trip.
    pub summaries: Vec<TaskSummary>,
    /// The statements of each of the program's kernels.
    pub formulas: Arc<[Formula]>,
    /// The members of each bundle that its waves use.
    pub bundles: Vec<Vec<Member>>,
    pub outputs: Vec<Output>,
    /// By [`Overwrite`](crate::runtime::Overwrite): the outputs that take the buffer of an input.
    pub overwriting: [Vec<usize>; 2],
    /// The inputs that are launch parameters, in the order of their words.
    pub scalars: Vec<usize>,
    /// The size parameters, whose words follow those.
    pub sizes: Vec<i64>,
    /// Who made each check, and its message. Its code is its position plus 1.
    pub checks: Vec<(Blame, Arc<Fault>)>,
    pub buffers: Vec<PlannedBuffer>,
    pub copies: Vec<KeptCopy>,
    pub arena_bytes: usize,
    /// How many views the thunks use.
    pub views: usize,
}

impl MemoryPlan {
    pub fn first_size_word(&self) -> usize {
        STATUS_WORDS + self.scalars.len()
    }

    pub fn first_check_word(&self) -> usize {
        self.first_size_word() + self.sizes.len()
    }
}
