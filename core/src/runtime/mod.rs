//! Devices, and the programs that run on them.

pub mod ahead;
mod allocator;
mod architecture;
mod arena;
mod bundles;
mod cache;
mod capacity;
mod collective;
mod compile;
mod counts;
mod cpu;
mod cuda;
mod dry;
mod engine;
mod estimates;
mod execute;
mod folder;
mod foresight;
mod frame;
pub mod host;
mod imagined;
mod interpreter;
mod inventory;
mod location;
mod memory_plan;
mod native;
mod observer;
mod offset;
mod patterns;
mod planner;
mod platform;
mod prepare;
mod probes;
mod program;
mod provide;
mod quantity;
mod render;
mod report;
mod requests;
mod settings;
mod supply;
mod targets;
mod thunk;
mod trial;
mod tuned;
mod tuning;
mod unit;

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Allocator, Buffer, DType, Device, Error, Lazy, Result, Spans};
use crate::capture::{self, BufferKind};
use crate::graph::{Blame, Graph, Origin, Snapshot};
use crate::plan::Machine;
pub use architecture::Architecture;
pub use counts::{Compilations, compilations, count_program};
pub use imagined::imagining;
pub use interpreter::{interpret_graph, interpret_graph_with};
pub use planner::{KernelTuning, Met, Planner, Planning};
pub use render::{Stage, render};
pub use report::{builds_kernels, findings};
pub use settings::cpu as this_cpu;

/// What the front door needs of a device.
pub trait Backend: Send + Sync {
    fn memory(&self) -> &Arc<dyn Allocator>;

    /// What its kernels are planned for, if it has any.
    fn machine(&self) -> Option<Machine> {
        None
    }

    /// Writes `bytes` after what the buffer has so far.
    fn store(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()>;

    /// Shows some bytes of a buffer to `read`, once all work so far is done.
    fn fetch(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<()>;

    /// Also says whether its code is new. It is not if a graph with like sizes came before.
    fn compile(
        &'static self,
        graph: &Graph,
        planner: Option<&Planner>,
    ) -> Result<(Arc<dyn Executable>, bool)>;

    /// Lets go of the code that was compiled under some planners, given by their ids. The id of none is 0.
    fn forget(&self, _is_stale: &dyn Fn(u64) -> bool) {}

    /// A program that only goes through the motions, for a dry run.
    fn compile_dry(
        &'static self,
        graph: &Graph,
        planner: Option<&Planner>,
    ) -> Result<Arc<dyn Executable>>;
}

impl dyn Backend {
    /// A tensor's buffer, which must be written in full before it is read.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let unnamed = || (BufferKind::Tensor, String::new(), None);
        capture::allocate(self.memory(), bytes, unnamed)
    }

    /// `bytes` are whole elements of `dtype`.
    pub fn append(&self, buffer: &mut Buffer, dtype: DType, bytes: &[u8]) -> Result<()> {
        if buffer.is_phantom() {
            return Ok(());
        }
        buffer.set_spans(self.widen(buffer.spans().unwrap_or_default(), buffer, dtype, bytes));
        self.store(buffer, bytes)
    }

    /// Adds some elements of `buffer` to `spans`, if they may be ids that the host could not look at again without a wait.
    pub fn widen(
        &self,
        spans: Spans,
        buffer: &Buffer,
        dtype: DType,
        bytes: &[u8],
    ) -> Option<Spans> {
        /// More single bytes than this are images or weights, and no ids.
        const MOST_BYTE_IDS: usize = 1 << 20;
        let is_far = matches!(self.memory().device(), Some(Device::Cuda(_)));
        let may_be_ids = dtype.size() > 1 || buffer.bytes() <= MOST_BYTE_IDS;
        (is_far && may_be_ids).then(|| spans.with_elements(dtype, bytes))?
    }

    pub fn upload(&self, dtype: DType, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.allocate(bytes.len())?;
        self.append(&mut buffer, dtype, bytes).map(|()| buffer)
    }

    /// Shows some bytes of one of this device's buffers to `read`.
    pub fn download(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        if capture::dry_run().is_some() {
            return Err(Error::message(
                "a dry run computes nothing, so no tensor can be read in one",
            ));
        }
        if buffer.is_phantom() {
            return Err(made_in_dry_run());
        }
        self.fetch(buffer, range, read)
    }
}

pub fn made_in_dry_run() -> Error {
    Error::message("a tensor that was made in a dry run has no contents")
}

/// A graph that is ready to run.
pub trait Executable: Send + Sync {
    /// Computes the graph's outputs from its leaves. It overwrites only those that `claim` grants.
    fn run(&self, snapshot: &Snapshot, claim: Claim<'_>) -> Result<Vec<Arc<Buffer>>, Failure>;
}

/// The two kinds of leaf that a program overwrites, in the order in which it asks for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    /// The base of an update, which need not outlast a failure.
    Window,
    /// An old value of a parameter. No check or native task comes after this.
    Parameter,
}

/// Tells, of some leaves, which the run may overwrite.
pub type Claim<'a> = &'a mut dyn FnMut(Overwrite, &[usize]) -> Vec<bool>;

/// Why a run failed.
pub enum Failure {
    /// One of the graph's steps was given something that it cannot work with.
    Step {
        step: usize,
        message: String,
    },
    Device(Error),
    /// The device failed after it had begun to overwrite parameters. No other failure changes one.
    Midway(Error),
}

impl Failure {
    fn of(blame: Blame, message: String) -> Self {
        match blame {
            Blame::Application(step) => Self::Step { step: step as usize, message },
            Blame::Origin(origin) => {
                Error::invalid_at(origin.operator, message, origin.site).into()
            }
        }
    }

    /// Names the operator and the line behind it.
    pub fn named(self, snapshot: &Snapshot) -> Error {
        match self {
            Self::Step { step, message } => {
                let origin = snapshot.origin(step);
                Error::invalid_at(origin.operator, message, origin.site)
            }
            Self::Device(error) => error,
            Self::Midway(error) => Error::Device(format!(
                "{error}. Some parameters were being updated in place, and are lost; restore a checkpoint"
            )),
        }
    }
}

impl Snapshot {
    fn origin_of(&self, blame: Blame) -> Origin {
        match blame {
            Blame::Application(step) => self.origin(step as usize),
            Blame::Origin(origin) => origin,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

/// The back end of `device`, or why this machine has none.
pub fn backend(device: Device) -> Result<&'static dyn Backend> {
    static REFERENCE: Lazy<interpreter::Interpreter> = Lazy::new(Default::default);
    match device {
        Device::Reference => Ok(&*REFERENCE),
        Device::Cpu => Ok(cpu::backend()?),
        Device::Cuda(_) if let Some(imagined) = imagined::backend() => Ok(imagined),
        Device::Cuda(ordinal) => Ok(cuda::backend(ordinal)?),
    }
}

/// What the kernels of `device` are planned for, if it has any.
pub fn machine_of(device: Device) -> Result<Option<Machine>> {
    Ok(backend(device)?.machine())
}

/// `cuda` if it works, and otherwise `cpu`.
pub fn default_device() -> Device {
    // With no NVRTC, a cache has only what earlier runs left there, so a processor that can compile is safer.
    let is_meant = || folder::shipped().is_some() || cpu::cc::version().is_err();
    match builds_kernels(Device::Cuda(0)) {
        Ok(builds) if builds || is_meant() => Device::Cuda(0),
        _ => Device::Cpu,
    }
}
