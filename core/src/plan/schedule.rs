//! What a plan comes to for one kernel: launches in which nothing is left to choose.

use super::choices::{Offer, Plan};
use super::cpu::work::Tasks;
use super::gpu::gemm::OpenGemm;
use super::gpu::sweep::shape::Sweep;
use super::gpu::work::Blocks;
use crate::base::IdVec;
use crate::index::{ArrayId, Size};

/// What to pass for one parameter of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// One of the kernel's inputs or outputs.
    Array(ArrayId),
    /// Memory that lasts from the kernel's first launch to its last, by its position in
    /// [`Schedule::workspaces`].
    Workspace(usize),
    /// The i64 that is one of the kernel's size parameters. A GPU takes it by value.
    Size(usize),
    /// On the CPU, a tile in the running thread's own memory, by its position among the launch's.
    Scratch(usize),
    /// The two i64s in which a failed check leaves its code and the offending value.
    Status,
    /// The i64 by which the program knows this kernel's check.
    CheckCode,
}

/// The memory behind each buffer of a launch, but for its tiles.
pub type Bindings = IdVec<ArrayId, Binding>;

/// `count` f32s that a sweep leaves, of which any NaN says that its results cannot be trusted.
#[derive(Clone)]
pub struct Flags {
    pub memory: Binding,
    pub count: Size,
}

impl Flags {
    /// Their count is a multiple of this, since each warp of a block leaves one.
    pub const VECTOR: usize = 4;
}

pub enum Method {
    Cpu(Box<Tasks>),
    Gpu(Box<Blocks>),
    /// With the flags that it leaves, if its results can be in doubt.
    Sweep(Box<Sweep>, Option<Flags>),
    /// A call of the device's BLAS on these arrays.
    Library(Box<OpenGemm>, Vec<ArrayId>),
}

pub struct Launch {
    /// Follows the kernel's name in that of its function.
    pub suffix: String,
    pub method: Method,
    pub bindings: Bindings,
}

#[derive(Default)]
pub struct Schedule {
    pub plan: Plan,
    /// One for each choice of the plan.
    pub offers: Vec<Offer>,
    /// The cost model's estimate.
    pub seconds: f64,
    pub launches: Vec<Launch>,
    /// Sizes in bytes.
    pub workspaces: Vec<Size>,
}
