//! Version numbers, and the oldest that work.

use std::fmt;

/// A major and a minor number: of CUDA, or of a GPU's compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub i32, pub i32);

impl Version {
    pub const OLDEST_CUDA: Self = Self(12, 0);
    /// The major versions of CUDA's libraries that are known to work, newest first.
    pub const MAJORS: [u32; 2] = [13, 12];
    /// Older GPUs cannot convert to bf16.
    pub const OLDEST_GPU: Self = Self(8, 0);
    pub const HOPPER: Self = Self(9, 0);

    /// NVIDIA's name for this compute capability, such as `sm_90`.
    pub fn architecture(self) -> String {
        format!("sm_{}{}", self.0, self.1)
    }

    /// What follows `sm_` or `compute_` for a compiler. Hopper's own instructions need `90a`.
    pub fn instruction_set(self) -> String {
        format!("{}{}{}", self.0, self.1, if self == Self::HOPPER { "a" } else { "" })
    }

    pub fn of_architecture(name: &str) -> Option<Self> {
        let number = i32::from(name.strip_prefix("sm_")?.parse::<u16>().ok()?);
        Some(Self(number / 10, number % 10))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
