//! The kernel IR, its passes and the emitter: as text, and by running what they make.

mod support;

mod math;
mod operations;
mod reductions;
mod shared_memory;
mod vector_loops;
