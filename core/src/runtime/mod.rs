//! Devices, and the programs that run on them.

mod allocator;
mod arena;
mod cache;
mod compile;
mod cpu;
mod cuda;
mod engine;
mod execute;
mod frame;
mod host;
mod interpreter;
mod native;
mod plan;
mod program;
mod settings;
mod thunk;

use std::sync::{Arc, LazyLock};

use crate::base::{Buffer, Data, Device, Error, Result};
use crate::graph::Graph;
pub use compile::{Stage, render};
pub use interpreter::{interpret_graph, interpret_graph_with};

/// What the front door needs of a device.
pub trait Backend: Send + Sync {
    fn upload(&self, bytes: &[u8]) -> Result<Buffer>;

    /// Shows the contents of one of this device's buffers to `read`.
    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()>;

    fn compile(&'static self, graph: &Graph) -> Result<Arc<dyn Executable>>;
}

/// A graph that is ready to run.
pub trait Executable: Send + Sync {
    /// Computes the graph's outputs from its leaves. If it fails, no leaf has been changed.
    fn run(&self, inputs: &[Data]) -> Result<Vec<Arc<Buffer>>, Failure>;
}

/// Why a run failed.
pub enum Failure {
    /// One of the graph's steps was given something that it cannot work with.
    Step {
        step: usize,
        message: String,
    },
    Device(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

/// The back end of `device`, or why this machine has none.
pub fn backend(device: Device) -> Result<&'static dyn Backend> {
    static REFERENCE: LazyLock<interpreter::Interpreter> = LazyLock::new(Default::default);
    match device {
        Device::Reference => Ok(&*REFERENCE),
        Device::Cpu => Ok(cpu::backend()?),
        Device::Cuda(ordinal) => Ok(cuda::backend(ordinal)?),
    }
}
