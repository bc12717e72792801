//! The GPUs that code can be planned for with none at hand.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::cuda::Version;
use super::platform::Platform;
use crate::base::{Device, Result};
use crate::estimate::Rates;
use crate::plan::{Gemm, Gpu, Machine, ProductLibrary};

/// A compute capability, as a common GPU has it. It parses from a name such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture {
    pub(super) capability: Version,
    pub(super) multiprocessors: usize,
    /// The shared memory that a block may have.
    pub(super) shared_kib: usize,
}

impl Architecture {
    /// `sm_80`
    pub const A100: Self = Self::new(Version(8, 0), 108, 163);
    /// `sm_90a`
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
    #[doc(hidden)]
    pub fn machine(self) -> Machine {
        self.platform(self.multiprocessors).machine(None)
    }

    pub(super) fn machine_with_library(self) -> Machine {
        self.platform(self.multiprocessors).machine(Some(&Assumed { takes_bias: true }))
    }

    /// The one that is most like `device`, if that is a GPU.
    pub fn of(device: Device) -> Result<Option<Self>> {
        Ok(super::machine_of(device)?.and_then(Self::nearest))
    }

    pub(super) fn nearest(machine: Machine) -> Option<Self> {
        let Machine::Cuda(Gpu { multiprocessors, shared_bytes, has_groups, .. }) = machine else {
            return None;
        };
        Self::ALL.into_iter().min_by_key(|own| {
            let differs = (own.capability == Version::HOPPER) != has_groups;
            (
                differs,
                shared_bytes.abs_diff(own.shared_kib << 10),
                multiprocessors.abs_diff(own.multiprocessors),
            )
        })
    }

    /// The GPU whose rates its estimates assume.
    pub fn model(self) -> &'static str {
        self.rates().name
    }

    /// The least time in which that GPU could move so many `bytes`, and do so many operations on its tensor cores
    /// and beside them. It is never less than one launch.
    pub fn roofline(self, bytes: u64, product_operations: u64, float_operations: u64) -> Duration {
        let rates = self.rates();
        rates.roofline(
            bytes as f64,
            rates.computing(product_operations as f64, float_operations as f64),
        )
    }

    pub(super) fn rates(self) -> Rates {
        match self.capability {
            Version(8, 0) => Rates::A100,
            Version(8, 6) => Rates::A40,
            Version(8, _) => Rates::L40S,
            Version(9, _) => Rates::H100,
            Version(10, _) => Rates::B200,
            _ => Rates::RTX_5090,
        }
    }
}

/// Stands in for the cuBLAS of another machine. Only that can say whether it has an algorithm for a
/// product with a bias, so kernels are built for both answers.
pub(super) struct Assumed {
    pub takes_bias: bool,
}

impl ProductLibrary for Assumed {
    fn takes(&self, gemm: &Gemm) -> Result<bool> {
        Ok(self.takes_bias || !gemm.has_bias)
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
