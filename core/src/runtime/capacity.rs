//! Refuses memory that the machine does not have.
//!
//! Linux grants more than it can back, and kills the process when the pages are touched. What the
//! tensors alone could never fit in is an error instead.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::base::{Allocator, Device, Error, Result};

/// The limits of a container, in versions 2 and 1 of control groups.
const CONTAINER_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

/// The bytes of memory and swap that this process could have at best. Other systems set no bound.
pub fn host_capacity() -> usize {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    capacity(&read("/proc/meminfo"), &CONTAINER_LIMITS.map(read))
}

fn capacity(meminfo: &str, limits: &[String]) -> usize {
    let bytes_of = |field: &str| {
        let text = meminfo.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))?;
        Some(text.trim().parse::<usize>().ok()?.saturating_mul(1024))
    };
    let limits = limits.iter().filter_map(|limit| limit.trim().parse().ok());
    let memory = limits.chain(bytes_of("MemTotal:")).min().unwrap_or(usize::MAX);
    memory.saturating_add(bytes_of("SwapTotal:").unwrap_or(0))
}

/// An allocator of host memory that never has more than a capacity out at once.
pub struct Bounded<A> {
    inner: A,
    left: AtomicUsize,
}

impl<A> Bounded<A> {
    pub fn new(inner: A, capacity: usize) -> Self {
        Self { inner, left: AtomicUsize::new(capacity) }
    }
}

// SAFETY: its memory is the inner allocator's.
unsafe impl<A: Allocator> Allocator for Bounded<A> {
    fn device(&self) -> Option<Device> {
        self.inner.device()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes))
            .map_err(|_| Error::OutOfMemory { device: Device::Cpu, bytes })?;
        self.inner
            .allocate(bytes)
            .inspect_err(|_| _ = self.left.fetch_add(bytes, Ordering::Relaxed))
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        // SAFETY: the caller promises the same.
        unsafe { self.inner.free(address, bytes) };
        self.left.fetch_add(bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::base::Buffer;
    use crate::runtime::host;

    #[test]
    fn the_capacity_is_the_least_limit_and_the_swap() {
        let meminfo = "MemTotal:       8 kB\nMemFree:  1 kB\nSwapTotal:     2 kB\n";
        assert_eq!(capacity(meminfo, &["max\n".into(), String::new()]), 10_240);
        assert_eq!(capacity(meminfo, &["4096\n".into()]), 6144);
        assert_eq!(capacity("", &[]), usize::MAX);
    }

    #[test]
    fn allocations_that_each_fit_are_refused_together() {
        let bounded: Arc<dyn Allocator> = Arc::new(Bounded::new(host::allocator().clone(), 1000));
        let first = Buffer::new(&bounded, 600).unwrap();
        assert!(matches!(bounded.allocate(600), Err(Error::OutOfMemory { bytes: 600, .. })));
        drop(first);
        Buffer::new(&bounded, 1000).unwrap();
    }
}
