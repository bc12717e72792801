//! Owned memory on some device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Result, Scalar};

/// A source of memory on one device. Addresses are aligned to 256 bytes.
pub trait Allocator: Send + Sync {
    /// The address of `bytes` bytes, which is at least 1. What they hold is unspecified.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// Takes back what `allocate(bytes)` gave.
    fn free(&self, address: usize, bytes: usize);
}

/// Names a buffer for good. Its address does not, because addresses are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(u64);

/// An allocation, which goes back to its allocator when dropped.
pub struct Buffer {
    id: BufferId,
    address: usize,
    bytes: usize,
    allocator: Arc<dyn Allocator>,
}

impl Buffer {
    pub fn new(allocator: &Arc<dyn Allocator>, bytes: usize) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let address = allocator.allocate(bytes.max(1))?;
        let id = BufferId(NEXT.fetch_add(1, Ordering::Relaxed));
        Ok(Self { id, address, bytes, allocator: allocator.clone() })
    }

    pub fn id(&self) -> BufferId {
        self.id
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.allocator.free(self.address, self.bytes.max(1));
    }
}

/// The contents of a value that needs no more computing.
#[derive(Clone)]
pub enum Data {
    /// Row-major elements.
    Buffer(Arc<Buffer>),
    /// A launch parameter, such as a float argument or a random key.
    Scalar(Scalar),
    /// Nothing, for a value that is compiled against and never read.
    Absent,
}
