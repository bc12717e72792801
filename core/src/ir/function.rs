//! Modules, functions, statements and operations.

use super::{Target, Type};
use crate::base::{BinaryOp, IdVec, ReduceOp, Scalar, UnaryOp, define_id};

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
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    /// Present on kernels, whose parameters are all global pointers.
    pub launch: Option<Launch>,
    /// Memory that is written through one pointer parameter is reached through no other.
    pub params: Vec<Var>,
    pub vars: IdVec<Var, VarInfo>,
    pub body: Vec<Stmt>,
}

/// How many times a kernel runs. On the CPU a block is one task of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    /// The number of blocks, along one axis.
    pub blocks: u32,
    /// The threads of a block, along x, y and z.
    pub threads: [u32; 3],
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

/// What the passes should do with a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopKind {
    Serial,
    /// Has constant bounds, and becomes a copy of its body for each iteration.
    Unrolled,
    /// Runs from 0 to a constant, has independent iterations, and becomes one lane for each.
    Vector,
}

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
    /// Waits for all threads of the block, and makes their writes visible to each other.
    Barrier,
    /// Atomically, if `status[0]` is 0: sets it to `code`, and `status[1]` to `value`. All are i64.
    Report {
        status: Var,
        code: Var,
        value: Var,
    },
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
    /// Folds the lanes of a vector, in a fixed order.
    Fold(ReduceOp, Var),
    BlockIndex,
    ThreadIndex(Dim),
}
