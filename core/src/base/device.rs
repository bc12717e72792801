//! The names of devices.

use std::fmt;
use std::str::FromStr;

use super::Error;

/// Where a tensor lives and is computed. It parses from `cpu`, `cuda`, `cuda:N` and `reference`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Vector kernels on this machine's cores.
    Cpu,
    /// The NVIDIA GPU of this number.
    Cuda(usize),
    /// A slow f64 interpreter that needs no compiler, to check the others against.
    Reference,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Reference => f.write_str("reference"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "reference" => Ok(Self::Reference),
            _ => name
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| {
                    Error::Device(format!(
                        "`{name}` is not a device; the devices are cpu, cuda, cuda:N and reference"
                    ))
                }),
        }
    }
}
