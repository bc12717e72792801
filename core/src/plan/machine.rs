//! What a plan is made for.

use super::gpu::features::{Feature, Features};
use super::gpu::gemm::Gemm;
use super::gpu::layout::VECTOR_BYTES;
use crate::base::{DType, Result};
use crate::ir::{Target, VectorUnit};

#[derive(Clone, Copy)]
pub enum Machine {
    Cpu(Cpu),
    Cuda(Gpu),
}

impl Machine {
    pub fn target(self) -> Target {
        match self {
            Self::Cpu(cpu) => Target::Cpu(cpu.unit),
            Self::Cuda(_) => Target::Cuda,
        }
    }

    /// The same machine, for a kernel whose floats are computed in `precision`.
    pub fn computing_in(self, precision: DType) -> Self {
        if let Self::Cpu(cpu) = self { Self::Cpu(Cpu { precision, ..cpu }) } else { self }
    }

    /// The same machine, whose plans do without `features` too.
    pub fn avoiding(self, features: Features) -> Self {
        let Self::Cuda(gpu) = self else { return self };
        let library = gpu.library.filter(|_| !features.contains(Feature::Library));
        Self::Cuda(Gpu { avoided: gpu.avoided | features, library, ..gpu })
    }

    pub fn avoided(self) -> Features {
        if let Self::Cuda(gpu) = self { gpu.avoided } else { Features::NONE }
    }

    /// The lanes of its widest vector, if it can move only vectors that are aligned.
    pub fn aligned_lanes(self) -> Option<usize> {
        matches!(self, Self::Cuda(_)).then_some(VECTOR_BYTES / DType::F16.size())
    }

    /// All that can make one plan faster on it than on another machine.
    pub fn description(self) -> String {
        match self {
            Self::Cpu(Cpu { unit, threads, caches, .. }) => {
                format!("Cpu {{ unit: {unit:?}, threads: {threads}, caches: {caches:?} }}")
            }
            Self::Cuda(Gpu { multiprocessors, shared_bytes, has_groups, library, avoided }) => {
                let has_library = library.is_some();
                format!(
                    "Gpu {multiprocessors} {shared_bytes} {has_groups} {has_library} {avoided:?}"
                )
            }
        }
    }
}

/// The bytes of a CPU's cache line.
pub const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub unit: VectorUnit,
    /// It decides only among plans that add in the same order.
    pub threads: usize,
    /// The bytes of each level of data cache, nearest first.
    pub caches: [usize; 3],
    /// The type of a vector's lanes.
    precision: DType,
}

impl Cpu {
    /// The caches that are assumed where the system does not tell them.
    pub const USUAL_CACHES: [usize; 3] = [32 << 10, 512 << 10, 32 << 20];

    pub const fn new(unit: VectorUnit, threads: usize, caches: [usize; 3]) -> Self {
        Self { unit, threads, caches, precision: DType::F32 }
    }

    /// The floats in one register.
    pub fn lanes(self) -> usize {
        self.unit.lanes() * size_of::<f32>() / self.float_bytes()
    }

    pub fn float_bytes(self) -> usize {
        self.precision.size()
    }

    /// The rows, and the vectors across, of the largest register tile that is at most `vectors` wide. It
    /// leaves a register for each vector of the right operand, and one for the left.
    pub fn register_tile(self, vectors: usize) -> (usize, usize) {
        const TALLEST: usize = 12;
        let vectors = vectors.min(self.unit.registers() / 8);
        let rows = (self.unit.registers() - 1 - vectors) / vectors;
        (rows.min(TALLEST) / 2 * 2, vectors)
    }

    /// The distance between the rows of a tile: whole vectors, and no multiple of 1 KiB, at which the rows
    /// would crowd into a few sets of the cache.
    pub fn row_stride(self, columns: usize) -> usize {
        let stride = columns.next_multiple_of(self.lanes());
        if (stride * self.float_bytes()).is_multiple_of(1024) {
            stride + CACHE_LINE / self.float_bytes()
        } else {
            stride
        }
    }

    /// Whether a packed operand of so many floats can stay in the second cache for all tiles of a task.
    pub fn can_keep(self, elements: usize) -> bool {
        elements * self.float_bytes() <= self.caches[1]
    }
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub multiprocessors: usize,
    /// The most shared memory that one block may have.
    pub shared_bytes: usize,
    /// Whether groups of warps can multiply together, and there is a bulk copy engine, as on `sm_90a`.
    pub has_groups: bool,
    pub library: Option<&'static dyn ProductLibrary>,
    /// What has failed its check on this GPU, or was ruled out by the user.
    pub avoided: Features,
}

impl Gpu {
    /// With no cuBLAS.
    pub const H100: Self = Self {
        multiprocessors: 132,
        shared_bytes: 227 << 10,
        has_groups: true,
        library: None,
        avoided: Features::NONE,
    };
}

/// A library for plain matrix products.
pub trait ProductLibrary: Sync {
    /// Whether it has an algorithm for `gemm`.
    fn takes(&self, gemm: &Gemm) -> Result<bool>;
}
