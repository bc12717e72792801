//! A kernel as the machine runs it: calls inlined, names resolved, one step for each instruction.

pub(crate) mod hopper;

use crate::memory::Intent;
use crate::numbers::Type;
use crate::registers::{Compute, Register};

/// A decoded kernel, ready for [`Device::launch`](crate::Device::launch).
#[derive(Default)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) steps: Vec<Step>,
    /// For each step, the instruction that it came from.
    pub(crate) origins: Vec<String>,
    /// For each step, its turn when a warp has diverged: the lowest runs first.
    pub(crate) turns: Vec<u32>,
    /// For each step, the rows of the registers that its instruction reads. Only a kernel that `is_async` has them.
    pub(crate) reads: Vec<Vec<u32>>,
    /// Whether `wgmma` or the copy engine touch its shared memory.
    pub(crate) is_async: bool,
    pub(crate) rows: u32,
    pub(crate) presets: Vec<(Register, Preset)>,
    pub(crate) parameters: Vec<Declared>,
    pub(crate) shared: Vec<Declared>,
    pub(crate) local: Vec<Declared>,
    pub(crate) max_threads: Option<[u32; 3]>,
    pub(crate) required_threads: Option<[u32; 3]>,
}

impl Kernel {
    /// The size in bytes of each parameter.
    pub fn parameter_sizes(&self) -> impl Iterator<Item = usize> {
        self.parameters.iter().map(|parameter| parameter.bytes)
    }

    pub(crate) fn static_shared_bytes(&self) -> usize {
        total_bytes(&self.shared)
    }
}

/// A variable. Its place in its list gives its address.
#[derive(Clone)]
pub(crate) struct Declared {
    pub name: String,
    pub bytes: usize,
    pub alignment: usize,
}

/// The size of variables laid end to end.
pub(crate) fn total_bytes(variables: &[Declared]) -> usize {
    variables.iter().fold(0, |end, next| end.next_multiple_of(next.alignment) + next.bytes)
}

/// What a read-only register holds. Literals are registers too, so that steps have one form.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Preset {
    Literal(u64),
    Parameter { index: usize, offset: usize, ty: Type },
    Thread(usize),
    Block(usize),
    BlockExtent(usize),
    GridExtent(usize),
    Lane,
    DynamicSharedBytes,
}

pub(crate) struct Step {
    /// A predicate, and the value that lets a lane through.
    pub guard: Option<(Register, bool)>,
    pub action: Action,
}

pub(crate) enum Action {
    Compute(Compute),
    Memory(Box<MemoryAction>),
    Bulk(Box<hopper::Bulk>),
    /// Waits for the lanes that `members` names, then acts on all of them together.
    Collective {
        members: Register,
        action: Box<Collective>,
    },
    Barrier(Option<BarrierReduction>),
    Branch(usize),
    Exit,
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Shared,
    Local,
    /// The kernel's parameters.
    Parameter,
    /// An inlined call's arguments. They live in local memory, but cost nothing and may hold
    /// unwritten padding.
    Argument,
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub space: Space,
    pub base: Register,
    pub offset: u64,
}

pub(crate) struct Transfer {
    pub address: Address,
    pub element: Type,
    pub registers: Vec<Register>,
    /// A bit for each element of a vector load that nothing reads. NVRTC pads three loads to four,
    /// past the end of an array if need be, and that is no fault of the program.
    pub padding: u8,
}

/// The new value in memory, from the old one and the instruction's two operands.
pub(crate) type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub(crate) enum MemoryAction {
    Load(Transfer, Intent),
    Store(Transfer),
    Atomic {
        address: Address,
        ty: Type,
        old: Register,
        operands: [Register; 2],
        update: Update,
    },
    /// `cp.async`: copies `valid` bytes and fills the rest of `size` with zeros.
    StartCopy {
        to: Address,
        from: Address,
        size: usize,
        valid: Register,
    },
    CommitCopies,
    AwaitCopies {
        groups_left: u32,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

pub(crate) struct Shuffle {
    pub mode: ShuffleMode,
    pub result: Register,
    pub in_range: Register,
    pub value: Register,
    pub selector: Register,
    pub bounds: Register,
}

pub(crate) enum Collective {
    Synchronise,
    Shuffle(Shuffle),
    /// `vote` and `redux`: every lane gets its members' values, folded.
    Reduce {
        result: Register,
        value: Register,
        fold: fn(u32, u32) -> u32,
    },
    /// `ldmatrix` and `stmatrix`, with one register for each 8×8 matrix.
    MoveMatrices {
        address: Address,
        registers: Vec<Register>,
        transposed: bool,
        store: bool,
    },
    Multiply(Compute),
    Warpgroup(hopper::Warpgroup),
    Elect {
        leader: Register,
        is_leader: Register,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct BarrierReduction {
    pub result: Register,
    pub predicate: Register,
    /// The result, from the number of threads whose predicate holds and the number of threads.
    pub finish: fn(u32, u32) -> u32,
}
