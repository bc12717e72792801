//! The kernel IR: structured loops over single-assignment values, with scoped pointers.

mod bounds;
mod builder;
mod divergence;
mod function;
mod hopper;
mod parse;
mod pointers;
mod print;
mod rescope;
mod samples;
mod types;
mod verify;
mod walk;

pub use bounds::{Bounds, Range};
pub use builder::Builder;
pub use divergence::{Axes, Divergence};
pub use function::{
    BitOp, COPY_BYTES, Dim, Function, Launch, LoopKind, Module, Op, Stmt, ThreadReduce, Var,
    VarInfo,
};
pub use hopper::{GROUP_ROWS, GROUP_THREADS, GROUP_WARPS, GroupProduct, Hopper, Panels};
pub use parse::{LINE_ENDS, parse_modules};
pub use pointers::{Origin, Pointers};
pub(crate) use print::word;
pub use rescope::rescope;
pub use samples::{Sample, Sampler};
pub use types::{Scope, Space, Target, Type, VectorUnit, WARP_SIZE};
pub use verify::{Signature, Signatures, verify, verify_function};
pub use walk::{Renaming, any_stmt, for_each_stmt};
