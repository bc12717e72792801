//! The types of IR values, and the machines that a module can be for.

use std::sync::Arc;

use crate::base::DType;

/// The threads of a warp.
pub const WARP_SIZE: u32 = 32;

/// The memory that a buffer lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Visible to the whole launch.
    Global,
    /// One copy for each block.
    Shared,
    /// One copy for each warp.
    Warp,
    /// One copy for each thread.
    Local,
}

/// A buffer's storage scope: its space, and a tag such as the `dyn` of `shared.dyn`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub space: Space,
    pub tag: Option<Arc<str>>,
}

impl From<Space> for Scope {
    fn from(space: Space) -> Self {
        Self { space, tag: None }
    }
}

impl Scope {
    /// Memory that is written once and not read soon, so that stores may bypass the caches.
    pub fn streaming() -> Self {
        Self { space: Space::Global, tag: Some("stream".into()) }
    }

    /// Memory of one thread, with a vector of unused memory at each end.
    pub fn padded() -> Self {
        Self { space: Space::Global, tag: Some("padded".into()) }
    }

    /// A kernel's parameter that tells the bulk copy engine where the lines of a matrix lie.
    pub fn tensor_map() -> Self {
        Self { space: Space::Global, tag: Some("map".into()) }
    }

    /// The shared memory whose size is given at launch.
    pub fn dynamic_shared() -> Self {
        Self { space: Space::Shared, tag: Some("dyn".into()) }
    }

    /// Shared memory that the threads of a warp exchange with no block barrier.
    pub fn volatile_shared() -> Self {
        Self { space: Space::Shared, tag: Some("volatile".into()) }
    }
}

/// The type of a variable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// A scalar, or a vector of more than one lane. f16, bf16, i8 and u8 can only be loaded, stored and
    /// cast.
    Value { dtype: DType, lanes: u16 },
    /// The address of scalar elements. The scope is recorded here and nowhere else.
    Pointer { dtype: DType, scope: Scope, writable: bool },
}

impl Type {
    pub fn scalar(dtype: DType) -> Self {
        Self::Value { dtype, lanes: 1 }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Value { dtype, .. } | Self::Pointer { dtype, .. } => *dtype,
        }
    }

    pub fn lanes(&self) -> u16 {
        match self {
            Self::Value { lanes, .. } => *lanes,
            Self::Pointer { .. } => 1,
        }
    }

    /// Where a pointer points.
    pub fn scope(&self) -> Option<&Scope> {
        match self {
            Self::Value { .. } => None,
            Self::Pointer { scope, .. } => Some(scope),
        }
    }

    pub fn space(&self) -> Option<Space> {
        self.scope().map(|scope| scope.space)
    }

    /// Whether this points to memory that nothing changes while the function runs.
    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::Pointer { writable: false, .. })
    }
}

/// The vector instructions that CPU kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VectorUnit {
    /// AVX-512 F, VL, BW and DQ, with all of `Avx2`.
    Avx512,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AArch64's Advanced SIMD.
    Neon,
    /// 128-bit vectors with no fused multiply-add, which the C compiler maps to whatever there is.
    Portable,
}

impl VectorUnit {
    /// The f32 lanes of one register.
    pub fn lanes(self) -> usize {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
            Self::Neon | Self::Portable => 4,
        }
    }

    /// How many vector registers there are.
    pub fn registers(self) -> usize {
        match self {
            Self::Avx512 | Self::Neon => 32,
            Self::Avx2 | Self::Portable => 16,
        }
    }
}

/// The machine that a module is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Cpu(VectorUnit),
    Cuda,
}
