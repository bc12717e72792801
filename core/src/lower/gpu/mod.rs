//! Writes a GPU kernel: the threads of a block take a tile through its stages together.

pub mod copy;
pub mod kernel;
mod multiply;
mod nest;
mod product;
mod quick;
pub mod rerun;
pub mod sweep;
