//! Operators whose tasks are written by hand, in Rust and optionally in CUDA C.

mod access;
mod gpu;
mod run;
mod slots;
mod traits;

pub use access::{Memory, MemoryMut, ReadOnly, ReadWrite, Scratch, Trainable, WriteOnly};
pub use gpu::{Gpu, KernelArgument, Launch, Launcher};
pub use run::{Entry, Invocation, NativeCall, NativeTask};
pub use slots::{FromScalars, Setting, Settings, Slots};
pub use traits::{
    BackwardProbe, ImplementsNative, Native, NativeBackward, NativeInit, NativeOperator,
    NativeShapes, NoBackward,
};
