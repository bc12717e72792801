//! Modules, functions, statements and operations.

use super::{Hopper, Target, Type, WARP_SIZE};
use crate::base::{BinaryOp, DType, IdVec, ReduceOp, Scalar, UnaryOp, define_id};

define_id! {
    /// A value or pointer of one function. It is defined once, and visible in the rest of its block.
    Var
}

/// One translation unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub target: Target,
    pub functions: Vec<Function>,
}

/// A kernel, or a function that kernels call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: String,
    /// Present on kernels, whose parameters are all global pointers.
    pub launch: Option<Launch>,
    /// Memory that is written through one pointer parameter is reached through no other.
    pub params: Vec<Var>,
    pub vars: IdVec<Var, VarInfo>,
    pub body: Vec<Stmt>,
}

impl Function {
    /// A variable that no statement defines yet.
    pub fn declare(&mut self, hint: &str, ty: Type) -> Var {
        self.vars.push(VarInfo { hint: hint.to_owned(), ty })
    }
}

/// How many times a kernel runs. On the CPU a block is one task of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    /// The number of blocks, along one axis.
    pub blocks: u32,
    /// The threads of a block, along x, y and z.
    pub threads: [u32; 3],
    /// How many blocks the registers of a GPU's multiprocessor must have room for.
    pub resident: u32,
}

impl Launch {
    pub fn new(blocks: u32, threads: [u32; 3]) -> Self {
        Self { blocks, threads, resident: 1 }
    }

    /// The threads of one block.
    pub fn thread_count(self) -> u32 {
        self.threads.into_iter().fold(1, u32::saturating_mul)
    }

    /// Whether threads with the same y and z are always in the same warp.
    pub fn rows_fit_warps(self) -> bool {
        WARP_SIZE.is_multiple_of(self.threads[0]) || self.thread_count() <= WARP_SIZE
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VarInfo {
    /// A word for readers, or nothing. It need not be unique.
    pub hint: String,
    pub ty: Type,
}

/// An axis of a block's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    X,
    Y,
    Z,
}

impl Dim {
    pub const ALL: [Self; 3] = [Self::X, Self::Y, Self::Z];

    pub fn name(self) -> &'static str {
        ["x", "y", "z"][self as usize]
    }
}

/// What the passes should do with a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopKind {
    Serial,
    /// Serial, with the promise that it needs no barrier inside but those that it has, even where the
    /// passes could not tell.
    Private,
    /// Has constant bounds, and becomes a copy of its body for each iteration.
    Unrolled,
    /// Runs from 0 to a constant, has independent iterations, and becomes one lane for each.
    Vector,
}

/// What [`Stmt::StartCopy`] moves.
pub const COPY_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    Let {
        var: Var,
        op: Op,
    },
    /// Uninitialised room for `len` elements until the end of the block, aligned for any vector.
    Alloc {
        pointer: Var,
        len: usize,
    },
    /// The counterpart of [`Op::Load`].
    Store {
        pointer: Var,
        index: Var,
        value: Var,
        mask: Option<Var>,
    },
    /// Counts `var` from `start` up to, but not including, `end`.
    For {
        var: Var,
        start: Var,
        end: Var,
        kind: LoopKind,
        body: Vec<Stmt>,
    },
    If {
        condition: Var,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    Call {
        function: String,
        args: Vec<Var>,
    },
    /// Asks a CPU to bring the line at `pointer` into its cache. The address need not be valid.
    Prefetch {
        pointer: Var,
        /// Whether into the first cache, and not only the second.
        near: bool,
    },
    /// Waits for all threads of the block, and makes their writes visible to each other.
    Barrier,
    /// The same for the threads of one warp.
    WarpBarrier,
    /// Atomically, if `status[0]` is 0: sets it to `code`, and `status[1]` to `value`. All are i64.
    Report {
        status: Var,
        code: Var,
        value: Var,
    },
    /// Combines values across the x axis of a block, for each y and z. All threads must reach it.
    ThreadReduce(Box<ThreadReduce>),
    /// The threads of a warp load a 16 x 16 square of 16-bit floats from shared memory, each into 4
    /// local i32s. Thread `8 * quarter + n` points at line `n` of that quarter, which is 8 aligned
    /// elements. The quarters are the top left, bottom left, top right and bottom right.
    LoadMatrix {
        fragment: Var,
        line: Var,
        /// Whether a line is a column of its quarter, and not a row.
        transposed: bool,
    },
    /// The threads of a warp add `left` times the transpose of `right` to `sums`, on the tensor cores.
    /// Thread `4 * row + pair` has 8 local f32s: that pair of that row in each quarter. `right` has its
    /// top right quarter before its bottom left, since an instruction takes neighbouring registers.
    MatrixMulAdd {
        dtype: DType,
        sums: Var,
        left: Var,
        right: Var,
    },
    /// Starts to copy an aligned vector from global to shared memory, or zeros where the mask is false.
    /// Barriers are planned as for a store, so it must be awaited before the next access to that memory.
    StartCopy {
        to: Var,
        from: Var,
        mask: Var,
    },
    /// Ends a batch of this thread's copies, and waits for all batches but the latest few.
    AwaitCopies {
        pending: u8,
    },
    Hopper {
        op: Hopper,
        args: Vec<Var>,
    },
}

/// A reduction of one tuple from each thread. All of its lists have one length.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadReduce {
    /// Defined by the statement, with the same bits in every thread that took part.
    pub results: Vec<Var>,
    pub values: Vec<Var>,
    /// The two tuples that `combine` sees, which are visible only there.
    pub left: Vec<Var>,
    pub right: Vec<Var>,
    /// Only `Let`s, which compute an associative and commutative function.
    pub combine: Vec<Stmt>,
    /// The tuple that `combine` gives.
    pub combined: Vec<Var>,
}

/// Machine operations on two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BitOp {
    And,
    Or,
    Xor,
    /// The count is below the width of the type.
    Shl,
    /// Likewise, and keeps the sign.
    Shr,
    /// Unsigned, by a divisor that is not zero.
    Udiv,
}

impl BitOp {
    pub const ALL: &[Self] = &[Self::And, Self::Or, Self::Xor, Self::Shl, Self::Shr, Self::Udiv];

    pub fn name(self) -> &'static str {
        match self {
            Self::And => "bit_and",
            Self::Or => "bit_or",
            Self::Xor => "bit_xor",
            Self::Shl => "shl",
            Self::Shr => "shr",
            Self::Udiv => "udiv",
        }
    }
}

/// A computation with no side effect. Its type is that of the variable it defines.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(Scalar),
    Unary(UnaryOp, Var),
    Binary(BinaryOp, Var, Var),
    /// `a * b + c`, rounded once where the machine can. Nothing else is ever contracted, so a value
    /// that is recomputed has the same bits.
    MulAdd(Var, Var, Var),
    Select {
        condition: Var,
        then: Var,
        otherwise: Var,
    },
    /// Converts as [`Scalar::convert`] does.
    Cast(Var),
    /// The bits of a scalar float, as an integer of its size.
    BitsOf(Var),
    /// Reads consecutive elements from a scalar index, or gathers at a vector of them. Where the
    /// mask, a scalar or a vector, is false, it touches no memory and gives zero.
    Load {
        pointer: Var,
        index: Var,
        mask: Option<Var>,
    },
    /// The address `index` elements further on.
    Offset {
        pointer: Var,
        index: Var,
    },
    /// A scalar in every lane.
    Splat(Var),
    /// The vector 0, 1, 2 and so on.
    Iota,
    /// Picks lanes from two vectors laid end to end.
    Shuffle {
        low: Var,
        high: Var,
        lanes: Vec<u16>,
    },
    /// Folds the lanes of a vector, in a fixed order. Of bools, `Max` is any and `Min` is all.
    Fold(ReduceOp, Var),
    BlockIndex,
    ThreadIndex(Dim),
    Bits(BitOp, Var, Var),
    /// One lane of a vector.
    Extract(Var, u16),
    /// The vector with these scalars as its lanes.
    Pack(Vec<Var>),
    /// The same address, as the start of a buffer of `len` elements of another type.
    View {
        pointer: Var,
        len: usize,
    },
    /// `value` as thread `lane` of this warp has it. Every thread of the warp must get here.
    WarpShuffle {
        value: Var,
        lane: Var,
    },
    /// Two f32s rounded to a 16-bit type, as the low and the high half of an i32.
    Pair(DType, Var, Var),
    /// `exp` in two instructions of a GPU. Its relative error is about `(2 + |x|) / 2^23`, and it gives
    /// 0 in place of a subnormal result.
    QuickExp(Var),
    /// The larger of two f32s in one instruction of a GPU. Of 0 and -0 it gives 0 in either order.
    QuickMax(Var, Var),
}

impl Op {
    /// The constant of `dtype` that `value` converts to.
    pub fn constant(dtype: DType, value: Scalar) -> Self {
        Self::Const(value.round_to(dtype))
    }

    /// Whether the result depends on the operands alone, and not on memory that changes or on other
    /// threads.
    pub fn is_pure(&self, vars: &IdVec<Var, VarInfo>) -> bool {
        match self {
            Self::Load { pointer, .. } => vars[*pointer].ty.is_read_only(),
            Self::WarpShuffle { .. } => false,
            _ => true,
        }
    }
}

impl Stmt {
    /// Whether the threads of a warp or of a block must reach this statement together.
    pub fn joins_threads(&self) -> bool {
        matches!(
            self,
            Self::Barrier
                | Self::WarpBarrier
                | Self::ThreadReduce(_)
                | Self::LoadMatrix { .. }
                | Self::MatrixMulAdd { .. }
                | Self::Let { op: Op::WarpShuffle { .. }, .. }
        ) || matches!(self, Self::Hopper { op, .. } if op.joins_group())
    }
}
