//! Counts the memory that passes through an allocator.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use super::{Allocator, Device, Result, lock_process};

/// How much memory has been allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// The bytes that have not been freed.
    pub bytes: usize,
    /// The most that `bytes` has ever been.
    pub peak_bytes: usize,
    /// How many allocations there have been.
    pub allocations: usize,
}

/// An allocator that passes each call on to another, and counts.
pub struct TrackedAllocator<A> {
    inner: A,
    usage: Arc<Mutex<MemoryUsage>>,
}

impl<A: Allocator> TrackedAllocator<A> {
    pub fn new(inner: A) -> Self {
        Self::counting_in(inner, Arc::default())
    }

    /// Several allocators may keep one count, whose peak is then that of their sum.
    pub fn counting_in(inner: A, usage: Arc<Mutex<MemoryUsage>>) -> Self {
        Self { inner, usage }
    }
}

// SAFETY: its memory is the inner allocator's.
unsafe impl<A: Allocator> Allocator for TrackedAllocator<A> {
    fn device(&self) -> Option<Device> {
        self.inner.device()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        let (address, mut usage) = (self.inner.allocate(bytes)?, lock_process(&self.usage));
        usage.bytes = usage.bytes.saturating_add(bytes);
        usage.peak_bytes = usage.peak_bytes.max(usage.bytes);
        usage.allocations += 1;
        Ok(address)
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        // SAFETY: the caller promises the same.
        unsafe { self.inner.free(address, bytes) };
        let mut usage = lock_process(&self.usage);
        usage.bytes = usage.bytes.saturating_sub(bytes);
    }

    fn usage(&self) -> Option<MemoryUsage> {
        Some(*lock_process(&self.usage))
    }
}

// SAFETY: the same.
unsafe impl Allocator for Arc<dyn Allocator> {
    fn device(&self) -> Option<Device> {
        (**self).device()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        (**self).allocate(bytes)
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        // SAFETY: the caller promises the same.
        unsafe { (**self).free(address, bytes) };
    }

    fn release_spare(&self) {
        (**self).release_spare();
    }

    fn usage(&self) -> Option<MemoryUsage> {
        (**self).usage()
    }
}
