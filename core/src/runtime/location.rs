//! Where a thunk's arguments are.

/// Where an argument points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Input(usize),
    Output(usize),
    /// The buffer at this position in [`MemoryPlan::buffers`](super::memory_plan::MemoryPlan::buffers).
    Arena(usize),
    /// An 8-byte word of the parameter block: the status, each scalar input, each size, then each check's code.
    /// Whatever changes between runs without changing the code arrives this way.
    Word(usize),
    /// This many bytes into the scratch of the CPU thread that runs the block.
    Scratch(usize),
    /// An address that an enclosing thunk works out as the program runs.
    View(usize),
}
