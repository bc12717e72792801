//! The GPUs that code can be planned for with none at hand.

use std::fmt;
use std::str::FromStr;

use super::cuda::Version;
use super::platform::Platform;
use crate::plan::Machine;

/// A compute capability, as a common GPU has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture {
    pub(super) capability: Version,
    pub(super) multiprocessors: usize,
    /// The shared memory that a block may have.
    shared_kib: usize,
}

impl Architecture {
    pub const A100: Self = Self::new(Version(8, 0), 108, 163);
    pub const H100: Self = Self::new(Version::HOPPER, 132, 227);

    pub(super) const ALL: [Self; 6] = [
        Self::A100,
        Self::new(Version(8, 6), 84, 99),
        Self::new(Version(8, 9), 142, 99),
        Self::H100,
        Self::new(Version(10, 0), 148, 227),
        Self::new(Version(12, 0), 170, 99),
    ];

    const fn new(capability: Version, multiprocessors: usize, shared_kib: usize) -> Self {
        Self { capability, multiprocessors, shared_kib }
    }

    pub(super) fn platform(self, multiprocessors: usize) -> Platform {
        let Self { capability, shared_kib, .. } = self;
        Platform::Gpu {
            capability,
            multiprocessors,
            shared_bytes: shared_kib << 10,
            has_blas: true,
        }
    }

    /// It has no cuBLAS.
    pub fn machine(self) -> Machine {
        self.platform(self.multiprocessors).machine(None)
    }
}

impl FromStr for Architecture {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_named =
            |own: &Self| name == own.to_string() || name == own.capability.architecture();
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            format!("the architectures are {}", Self::ALL.map(|it| it.to_string()).join(", "))
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.capability.instruction_set())
    }
}
