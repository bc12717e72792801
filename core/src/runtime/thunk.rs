//! The steps of a program, which are the same on every device.

use std::sync::Arc;

use crate::graph::Operation;
use crate::task::native::NativeTask;

/// Where an argument points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Input(usize),
    Output(usize),
    /// The buffer at this position in [`Plan::offsets`](super::plan::Plan::offsets).
    Arena(usize),
    /// An 8-byte word of the parameter block: the status, each scalar input, then each check's code.
    /// Whatever changes between runs without changing the code arrives this way.
    Word(usize),
    /// This many bytes into the scratch of the CPU thread that runs the block.
    Scratch(usize),
}

pub enum Thunk {
    Launch(LaunchThunk),
    Native(NativeThunk),
}

/// One invocation of one of the program's kernels: generated code, or a library call.
pub struct LaunchThunk {
    pub kernel: usize,
    pub invocation: usize,
    pub arguments: Vec<Location>,
    pub can_fail: bool,
    /// What it computes, in a few words.
    pub label: String,
}

pub struct NativeThunk {
    pub step: usize,
    pub operation: Arc<Operation>,
    /// The task's tensors, then its scalars.
    pub operands: Vec<Location>,
    pub results: Vec<Location>,
}

impl NativeThunk {
    pub fn task(&self) -> &NativeTask {
        self.operation.native.as_ref().expect("only a native operation gets a native thunk")
    }
}
