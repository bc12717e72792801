//! A launch's shape, and the limits that it must respect.

use crate::fault::{Fault, FaultKind};
use crate::kernel::{Kernel, total_bytes};

pub(crate) const MAX_THREADS: u32 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(crate) const DEFAULT_SHARED_BYTES: usize = 48 << 10;
const MAX_PARAMETER_BYTES: usize = 4096;

/// How to run a kernel.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// `gridDim`.
    pub grid: [u32; 3],
    /// `blockDim`.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory for each block.
    pub shared_bytes: usize,
    /// The most dynamic shared memory allowed, if the function's attribute has been set.
    pub shared_limit: Option<usize>,
    /// The bytes of each parameter.
    pub arguments: Vec<Vec<u8>>,
}

impl Launch {
    pub(crate) fn threads(&self) -> u32 {
        volume(self.block)
    }

    pub(crate) fn check(&self, kernel: &Kernel) -> Result<(), Fault> {
        match self.broken_limit(kernel) {
            Some(detail) => Err(Fault::new(FaultKind::BadLaunch, detail).in_kernel(&kernel.name)),
            None => Ok(()),
        }
    }

    fn broken_limit(&self, kernel: &Kernel) -> Option<String> {
        let Self { grid, block, shared_bytes, .. } = *self;
        for (what, extents, limits) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
            if (0..3).any(|axis| !(1..=limits[axis]).contains(&extents[axis])) {
                return Some(format!(
                    "the {what} {extents:?} is not within [1, 1, 1] to {limits:?}"
                ));
            }
        }
        let (threads, most) =
            (self.threads(), kernel.max_threads.map_or(MAX_THREADS, volume).min(MAX_THREADS));
        if threads > most {
            return Some(format!("the block {block:?} has {threads} threads; the limit is {most}"));
        }
        if let Some(required) = kernel.required_threads.filter(|required| *required != block) {
            return Some(format!("the block is {block:?}, but the kernel requires {required:?}"));
        }
        let limit =
            self.shared_limit.unwrap_or(DEFAULT_SHARED_BYTES - kernel.static_shared_bytes());
        if shared_bytes > limit {
            return Some(format!(
                "{shared_bytes} bytes of dynamic shared memory exceed the function's limit of \
                 {limit}; CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES raises it"
            ));
        }
        let bytes = total_bytes(&kernel.parameters);
        if bytes > MAX_PARAMETER_BYTES {
            return Some(format!(
                "the parameters take {bytes} bytes; the limit is {MAX_PARAMETER_BYTES}"
            ));
        }
        let given: Vec<_> = self.arguments.iter().map(Vec::len).collect();
        let expected: Vec<_> = kernel.parameter_sizes().collect();
        (given != expected)
            .then(|| format!("the arguments have sizes {given:?}, the parameters {expected:?}"))
    }
}

pub(crate) fn volume(extents: [u32; 3]) -> u32 {
    extents.into_iter().fold(1, u32::saturating_mul)
}

/// The coordinates of the `index`th thread or block; x varies fastest.
pub(crate) fn coordinates(index: u64, extents: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extents.map(u64::from);
    [index % x, index / x % y, index / (x * y)].map(|coordinate| coordinate as u32)
}
