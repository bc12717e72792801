//! Ordinary programs that must be right under default settings, on whichever device is current.

mod cuda;
mod files;
mod gradients;
mod growth;
mod lists;
mod numbers;
mod operators;
#[expect(dead_code, reason = "the stress tests use the rest")]
#[path = "../stress/process.rs"]
mod process;
mod scaling;
mod threads;
mod updates;
