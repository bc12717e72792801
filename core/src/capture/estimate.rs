//! What a launch is expected to take on a GPU.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::base::Result;

/// Makes an estimate when it is first asked for, since that may compile a kernel.
pub type Estimator = Arc<LazyLock<Result<Estimate>, Box<dyn FnOnce() -> Result<Estimate> + Send>>>;

/// A model's figures for one launch on a GPU. None of them is measured.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Estimate {
    /// The name of its function in the kernel's source, or `cuBLAS`, or `copy`.
    pub function: String,
    /// Its time in a graph, with the gap after the launch before it.
    pub time: Duration,
    /// The least time for its `bytes` and operations, or for any launch.
    pub roofline: Duration,
    /// What it is most short of.
    pub limit: Limit,
    /// What it must move to and from main memory.
    pub bytes: u64,
    /// What its instructions read from global memory. Lanes that share an address count once.
    pub read_bytes: u64,
    /// What they write there.
    pub written_bytes: u64,
    /// The pieces of 32 bytes that those instructions touch.
    pub sectors: u64,
    /// Multiplications and additions on the tensor cores, without the tiles that it skips.
    pub product_operations: u64,
    /// All other operations on floats.
    pub float_operations: u64,
    /// Machine instructions, each of one warp.
    pub instructions: u64,
    /// How often a block meets at a barrier, for all blocks together.
    pub barriers: u64,
    /// A library call and a copy have none.
    pub occupancy: Option<Occupancy>,
    /// The machine code that has its function, if NVRTC was found.
    pub cubin: Option<Arc<[u8]>>,
}

/// How the blocks of a launch fill a multiprocessor.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Occupancy {
    /// Of the whole launch.
    pub blocks: usize,
    /// Of a block.
    pub threads: usize,
    /// Of a thread, as NVRTC reports them. With no NVRTC there are none, and the other figures rest on a guess.
    pub registers: Option<usize>,
    /// What the code's spills store and load, as NVRTC reports it.
    pub spilled_bytes: usize,
    /// Of a block.
    pub shared_bytes: usize,
    /// How many blocks the busiest multiprocessor has at once.
    pub resident_blocks: usize,
    /// Their warps, over the most that it can hold.
    pub share: f64,
}

/// What bounds the time of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Limit {
    /// It is shorter than the gap between two launches.
    #[default]
    Launch,
    /// The bandwidth of main memory.
    Memory,
    /// That of the cache which all multiprocessors share, or of one's way to it.
    SecondCache,
    /// That of shared memory and the first cache, which scattered accesses and bank conflicts use up.
    SharedMemory,
    /// The tensor cores, or a library's arithmetic.
    Products,
    /// The units for exponentials, reciprocals and conversions.
    SpecialFunctions,
    /// The rate at which instructions are issued.
    Instructions,
    /// Warps wait for memory or for each other's results, and too few others are there to fill the time.
    Latency,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Launch => "launch",
            Self::Memory => "memory",
            Self::SecondCache => "L2",
            Self::SharedMemory => "shared/L1",
            Self::Products => "products",
            Self::SpecialFunctions => "MUFU",
            Self::Instructions => "instructions",
            Self::Latency => "latency",
        })
    }
}
