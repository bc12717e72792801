//! Owned memory on some device.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::{MemoryUsage, Result, Scalar, lock};

/// A source of memory on one device. Addresses are aligned to 256 bytes.
pub trait Allocator: Send + Sync {
    /// The address of `bytes` bytes, which is at least 1. What they hold is unspecified.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// Takes back what `allocate(bytes)` gave.
    fn free(&self, address: usize, bytes: usize);

    /// What it has taken from its source, if it counts.
    fn usage(&self) -> Option<MemoryUsage> {
        None
    }
}

/// Names a buffer for good. Its address does not, because addresses are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(u64);

impl BufferId {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl From<BufferId> for u64 {
    fn from(id: BufferId) -> Self {
        id.0
    }
}

/// An allocation, which goes back to its allocator when dropped.
pub struct Buffer {
    id: BufferId,
    address: usize,
    bytes: usize,
    allocator: Arc<dyn Allocator>,
    on_free: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Buffer {
    pub fn new(allocator: &Arc<dyn Allocator>, bytes: usize) -> Result<Self> {
        let (id, address) = (BufferId::fresh(), allocator.allocate(bytes.max(1))?);
        Ok(Self { id, address, bytes, allocator: allocator.clone(), on_free: Mutex::default() })
    }

    /// Whether a dry run made it, so that it has no memory.
    pub fn is_phantom(&self) -> bool {
        self.address == 0
    }

    pub fn on_free(&self, report: impl FnOnce() + Send + 'static) {
        lock(&self.on_free).push(Box::new(report));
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
        lock(&self.on_free).drain(..).for_each(|report| report());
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

impl Data {
    pub fn is_phantom(&self) -> bool {
        matches!(self, Self::Buffer(buffer) if buffer.is_phantom())
    }
}
