//! The kernel IR: structured loops over single-assignment values, with scoped pointers.

mod builder;
mod function;
mod types;

pub use builder::Builder;
pub use function::{Dim, Function, Launch, LoopKind, Module, Op, Stmt, Var, VarInfo};
pub use types::{Scope, Space, Target, Type, VectorUnit};
