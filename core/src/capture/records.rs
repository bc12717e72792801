//! What a capture holds. Times are counted from its start, and threads from 0 as they appear.

use std::sync::Arc;
use std::time::Duration;

use super::{Estimate, Estimator};
use crate::base::{BufferId, DType, Device, MemoryUsage, Result, Site, TensorId};

/// Everything that a capture saw, each list in order of appearance.
///
/// Which kernels and buffers a program has, and what they are called, may change in any release.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Records {
    /// Whether nothing was really allocated or computed.
    pub is_dry: bool,
    /// How long the capture took.
    pub duration: Duration,
    /// What was allocated during the capture. Buffers from before it are not counted.
    pub usage: MemoryUsage,
    /// The applications of operators. They are lazy, so their work comes later, as `launches`.
    pub operators: Vec<OperatorRecord>,
    /// The tensors that were made or used.
    pub tensors: Vec<TensorRecord>,
    /// The buffers that were allocated or used.
    pub buffers: Vec<BufferRecord>,
    /// When each of them came and went.
    pub memory: Vec<MemoryEvent>,
    /// The tasks of the programs that ran.
    pub kernels: Vec<KernelRecord>,
    /// Each run of one of them.
    pub launches: Vec<LaunchRecord>,
}

/// An operator, and the line that applied it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caller {
    /// Its name, with a prime for each time that it was differentiated.
    pub operator: String,
    /// The call. For a backward, it is that of the forward.
    pub location: Site,
}

/// One application.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperatorRecord {
    /// What was applied, and where.
    pub caller: Caller,
    /// The position of the composite operator, loop or checkpoint that it is inside.
    pub parent: Option<usize>,
    /// The thread that applied it.
    pub thread: usize,
    /// When.
    pub start: Duration,
    /// How long it took to apply those inside it.
    pub duration: Duration,
    /// The tensors that it was given.
    pub inputs: Vec<TensorId>,
    /// The tensors that it gave.
    pub outputs: Vec<TensorId>,
}

/// One tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorRecord {
    /// What [`Tensor::id`](crate::Tensor::id) gives.
    pub id: TensorId,
    /// The type of its elements.
    pub dtype: DType,
    /// Its extents.
    pub shape: Vec<usize>,
    /// Where it lives.
    pub device: Device,
    /// What holds its elements. It has none if it was never computed, or only on the way to another.
    pub buffer: Option<BufferId>,
}

/// Where a buffer's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BufferKind {
    /// An allocation that holds a tensor.
    Tensor,
    /// The same, made before the capture began.
    Earlier,
    /// The allocation that holds all the intermediate values of one run of a program.
    Arena,
    /// A part of that arena.
    Planned(BufferId),
}

/// One buffer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferRecord {
    /// No other buffer has it.
    pub id: BufferId,
    /// Where its memory comes from.
    pub kind: BufferKind,
    /// Its size.
    pub bytes: usize,
    /// Other buffers may have had it before. It means nothing in a dry run.
    pub address: usize,
    /// The name and type of what it holds.
    pub name: String,
    /// Who made it, if that is known.
    pub caller: Option<Caller>,
}

/// An allocation or a free.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MemoryEvent {
    /// The position of the buffer in [`Records::buffers`].
    pub buffer: usize,
    /// Whether it is the allocation.
    pub is_allocation: bool,
    /// When.
    pub time: Duration,
}

/// One task of a program: a generated kernel, a library call, a native task or a copy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelRecord {
    /// Tasks of one program that run the same code have the same name.
    pub name: String,
    /// Where it runs.
    pub device: Device,
    /// The operators that were fused into it.
    pub callers: Vec<Caller>,
    /// The arithmetic operations of its formulas, including those at points that a guard skips.
    pub operations: u64,
    /// The least traffic that it could cause: each element that it reads or writes, once.
    pub bytes: u64,
    /// How often one run of its program does it, which is more than once in a loop.
    pub trips: usize,
    pub(crate) estimator: Option<Estimator>,
    pub(crate) formula: Arc<str>,
    pub(crate) source: Arc<str>,
}

impl KernelRecord {
    /// Its statements in index notation, for people to read.
    pub fn formula(&self) -> &str {
        &self.formula
    }

    /// Its C or CUDA C. It is empty in a dry run, which generates none.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// In a dry run on a GPU, what a launch or a copy is expected to take. The first call compiles its kernel,
    /// if there is an NVRTC.
    pub fn estimate(&self) -> Result<Option<&Estimate>> {
        let estimate = self.estimator.as_ref().map(|it| (***it).as_ref().map_err(Clone::clone));
        estimate.transpose()
    }
}

/// One run of a task.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LaunchRecord {
    /// Its position in [`Records::kernels`].
    pub kernel: usize,
    /// The thread that ran the program.
    pub thread: usize,
    /// When.
    pub start: Duration,
    /// How long it took, or 0 in a dry run.
    pub duration: Duration,
}
