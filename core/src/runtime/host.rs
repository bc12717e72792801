//! Buffers in this process's memory.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::{Arc, LazyLock};

use super::allocator::CachingAllocator;
use super::capacity::{Bounded, host_capacity};
use super::settings;
use crate::base::{Allocator, Buffer, Device, Error, Result, TrackedAllocator};

const HUGE_PAGE: usize = 2 << 20;

struct HostAllocator;

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes, if bytes >= HUGE_PAGE { HUGE_PAGE } else { 256 }).ok()
}

impl Allocator for HostAllocator {
    fn allocate(&self, bytes: usize) -> Result<usize> {
        // SAFETY: an allocator is never asked for 0 bytes.
        let pointer = layout(bytes)
            .map(|layout| unsafe { alloc(layout) })
            .filter(|pointer| !pointer.is_null());
        let pointer = pointer.ok_or(Error::OutOfMemory { device: Device::Cpu, bytes })?;
        // Strided reads of a large matrix miss the TLB on every row without huge pages.
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_PAGE {
            // SAFETY: the range is page-aligned and ours, and the advice changes no contents.
            unsafe { libc::madvise(pointer.cast(), bytes, libc::MADV_HUGEPAGE) };
        }
        Ok(pointer.expose_provenance())
    }

    fn free(&self, address: usize, bytes: usize) {
        if let Some(layout) = layout(bytes) {
            // SAFETY: `allocate` returned this address for the same layout.
            unsafe { dealloc(with_exposed_provenance_mut(address), layout) };
        }
    }
}

pub fn allocator() -> &'static Arc<dyn Allocator> {
    static ALLOCATOR: LazyLock<Arc<dyn Allocator>> = LazyLock::new(|| {
        let system = Bounded::new(HostAllocator, host_capacity());
        // Blocks that are rounded up and used again would hide small overruns from AddressSanitizer.
        match settings::variable("ASAN_OPTIONS") {
            Some(_) => Arc::new(TrackedAllocator::new(system)),
            None => Arc::new(CachingAllocator::new(system)),
        }
    });
    &ALLOCATOR
}

/// A buffer that must be written before it is read.
pub fn allocate(bytes: usize) -> Result<Buffer> {
    Buffer::new(allocator(), bytes)
}

/// Copies `bytes` into a host buffer that nothing else is using, `offset` bytes in.
pub fn write(buffer: &Buffer, offset: usize, bytes: &[u8]) {
    assert!(offset + bytes.len() <= buffer.bytes());
    let start = with_exposed_provenance_mut::<u8>(buffer.address() + offset);
    // SAFETY: the range is inside the buffer, which no slice borrows.
    unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}

pub fn upload(bytes: &[u8]) -> Result<Buffer> {
    let buffer = allocate(bytes.len())?;
    write(&buffer, 0, bytes);
    Ok(buffer)
}

/// The contents of a host buffer that has been written in full.
pub fn contents(buffer: &Buffer) -> &[u8] {
    // SAFETY: the buffer owns these bytes, and is overwritten only when nothing else holds it.
    unsafe { std::slice::from_raw_parts(with_exposed_provenance(buffer.address()), buffer.bytes()) }
}

/// Fills a host buffer with zeros, and lends its bytes.
pub fn zeroed(buffer: &mut Buffer) -> &mut [u8] {
    let start = with_exposed_provenance_mut::<u8>(buffer.address());
    // SAFETY: the buffer owns these bytes and is borrowed exclusively, and they are set before the
    // slice exists.
    unsafe {
        start.write_bytes(0, buffer.bytes());
        std::slice::from_raw_parts_mut(start, buffer.bytes())
    }
}
