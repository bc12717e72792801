//! Writes a GPU kernel: the threads of a block take a tile through its stages together.

mod carry;
pub mod copy;
pub mod kernel;
mod multiply;
mod nest;
mod product;
mod quick;
pub mod rerun;
mod scan;
pub mod sweep;
