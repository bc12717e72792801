//! The kernel IR, its passes and the emitter: as text, and by running what they make.

mod support;

mod double_math;
mod manager;
mod math;
mod operations;
mod pass_files;
mod random;
mod reductions;
mod shared_memory;
mod source;
mod text;
mod vector_loops;
mod verifier;
