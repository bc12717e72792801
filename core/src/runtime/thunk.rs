//! The steps of a program, which are the same on every device.

use std::sync::Arc;

use smallvec::SmallVec;

use super::location::Location;
use super::offset::{Module, Offset};
use super::quantity::Quantity;
use crate::graph::{Blame, Operation};
use crate::task::native::NativeTask;

pub enum Thunk {
    /// Work for the device, and its position in [`MemoryPlan::summaries`](super::memory_plan::MemoryPlan::moments).
    Task(Task, usize),
    Loop(LoopThunk),
    DynamicSlice(DynamicSliceThunk),
    Wave(WaveThunk),
    /// Runs its body if no earlier run has left this one of the plan's [copies](super::memory_plan::KeptCopy).
    UnlessKept {
        copy: usize,
        body: Vec<Thunk>,
    },
    /// The ranks tell each other whether they have failed. A program with collectives has one.
    Verdict,
    /// Comes before the first overwrite of a parameter, and before any verdict.
    Claim,
}

pub enum Task {
    Launch(LaunchThunk),
    Native(NativeThunk),
    Copy {
        from: Location,
        to: Location,
        bytes: Quantity,
    },
    /// Starts a collective, which then runs beside the tasks that follow.
    Collective(CollectiveThunk),
    /// Waits for all collectives but the latest `in_flight`.
    Wait {
        in_flight: usize,
    },
}

impl Task {
    /// All that it reads or writes.
    pub fn locations(&self) -> Vec<Location> {
        match self {
            Self::Launch(launch) => launch.arguments.clone(),
            Self::Native(native) => [&native.operands[..], &native.results].concat(),
            Self::Copy { from, to, .. } => vec![*from, *to],
            Self::Collective(thunk) => [&thunk.operands[..], &thunk.results].concat(),
            Self::Wait { .. } => Vec::new(),
        }
    }
}

pub struct CollectiveThunk {
    pub operation: Arc<Operation>,
    pub operands: Vec<Location>,
    /// One for each operand.
    pub results: Vec<Location>,
}

/// One invocation of one of the program's kernels: generated code, or a library call.
pub struct LaunchThunk {
    pub kernel: usize,
    pub invocation: usize,
    /// The kernel's size parameters.
    pub sizes: SmallVec<[i64; 4]>,
    /// Which of the program's each of those is.
    pub parameters: SmallVec<[usize; 4]>,
    pub arguments: Vec<Location>,
    pub can_fail: bool,
}

pub struct NativeThunk {
    pub blame: Blame,
    pub operation: Arc<Operation>,
    /// The task's tensors, then its scalars.
    pub operands: Vec<Location>,
    pub results: Vec<Location>,
}

impl NativeThunk {
    pub fn task(&self) -> &NativeTask {
        self.operation.native.as_ref().expect("only a native operation gets a native thunk")
    }
}

/// The launches of calls that do not depend on each other.
pub struct WaveThunk {
    /// Call by call, as they run if each is timed.
    pub launches: Vec<Thunk>,
    /// The same, as they run otherwise.
    pub steps: Vec<Sharing>,
}

/// Launches that may run at once.
pub struct Sharing {
    /// Which of the plan's bundles does them, if any.
    pub bundle: Option<usize>,
    /// The position of each in its wave, and among the members of that bundle.
    pub launches: Vec<(usize, usize)>,
}

/// Runs its body `trips` times. The induction variable lives on the host, so nothing waits for the
/// device, and it starts afresh each time that the loop is entered.
pub struct LoopThunk {
    pub trips: Quantity,
    pub init: Module,
    /// Gives the next value of the induction variable from the current one.
    pub update: Module,
    pub carries: Vec<Carry>,
    pub body: Vec<Thunk>,
}

/// A value that each trip hands to the next, where it lies.
pub struct Carry {
    pub initial: Location,
    /// Where the last trip writes it.
    pub result: Location,
    pub between: Between,
    /// The views through which the body reads and writes it.
    pub read: usize,
    pub written: usize,
}

/// Where a carry is between trips.
pub enum Between {
    /// This buffer and the result take turns. They are the same where the body works in place.
    Turns(Location),
    /// In the slice of this stack that the next value of the induction variable names.
    Stack { base: Location, stride_bytes: Quantity },
}

/// Runs its body on views of larger buffers.
pub struct DynamicSliceThunk {
    /// A slice may be of a view that comes before it.
    pub slices: Vec<Slice>,
    pub body: Vec<Thunk>,
}

/// Points `view` at a contiguous part of `base`.
#[derive(Clone)]
pub struct Slice {
    pub view: usize,
    pub base: Location,
    pub starts: Vec<Start>,
}

/// Where a slice starts along one axis.
#[derive(Clone)]
pub struct Start {
    pub offset: Offset,
    /// The offset is clamped to `0..=last`, which is the full extent less the slice's.
    pub last: i64,
    pub stride_bytes: Quantity,
}

/// Every task among `thunks`, however deep.
pub fn tasks(thunks: &[Thunk]) -> Vec<&Task> {
    let nested = thunks.iter().flat_map(|thunk| match thunk {
        Thunk::Task(task, _) => vec![task],
        Thunk::Loop(LoopThunk { body, .. })
        | Thunk::Wave(WaveThunk { launches: body, .. })
        | Thunk::UnlessKept { body, .. }
        | Thunk::DynamicSlice(DynamicSliceThunk { body, .. }) => tasks(body),
        Thunk::Verdict | Thunk::Claim => Vec::new(),
    });
    nested.collect()
}

/// Visits each task with its moment, and how often one run does it.
pub fn for_each_task(thunks: &[Thunk], times: usize, visit: &mut impl FnMut(&Task, usize, usize)) {
    for thunk in thunks {
        match thunk {
            Thunk::Task(task, moment) => visit(task, *moment, times),
            Thunk::Loop(LoopThunk { body, trips, .. }) => {
                for_each_task(body, times.saturating_mul(trips.value), visit)
            }
            Thunk::DynamicSlice(DynamicSliceThunk { body, .. })
            | Thunk::UnlessKept { body, .. }
            | Thunk::Wave(WaveThunk { launches: body, .. }) => for_each_task(body, times, visit),
            Thunk::Verdict | Thunk::Claim => {}
        }
    }
}
