//! Buffers in this process's memory.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc};
use std::marker::PhantomData;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;

use bytemuck::CheckedBitPattern;

use super::allocator::CachingAllocator;
use super::capacity::{Bounded, host_capacity};
use super::settings;
use crate::base::{Allocator, Buffer, Device, Error, Lazy, Result, TrackedAllocator};

const HUGE_PAGE: usize = 2 << 20;

struct HostAllocator;

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), if bytes >= HUGE_PAGE { HUGE_PAGE } else { 256 }).ok()
}

// SAFETY: each block is a new one of the global allocator.
unsafe impl Allocator for HostAllocator {
    fn device(&self) -> Option<Device> {
        Some(Device::Cpu)
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the layout is not empty.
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

    unsafe fn free(&self, address: usize, bytes: usize) {
        if let Some(layout) = layout(bytes) {
            // SAFETY: the caller promises that `allocate` gave this address for the same layout.
            unsafe { dealloc(with_exposed_provenance_mut(address), layout) };
        }
    }
}

pub fn allocator() -> &'static Arc<dyn Allocator> {
    static ALLOCATOR: Lazy<Arc<dyn Allocator>> = Lazy::new(|| {
        let system = Bounded::new(HostAllocator, host_capacity());
        // Blocks that are rounded up and used again would hide small overruns from AddressSanitizer.
        match settings::variable("ASAN_OPTIONS") {
            Some(_) => Arc::new(TrackedAllocator::new(system)),
            None => Arc::new(CachingAllocator::new(system)),
        }
    });
    &ALLOCATOR
}

/// Writes `bytes` after what a host buffer has so far.
pub fn append(buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
    // SAFETY: the buffer is borrowed exclusively, and gives the address of that much room in host memory.
    unsafe {
        buffer.append(Device::Cpu, bytes.len(), |address| {
            let start = with_exposed_provenance_mut::<u8>(address);
            start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(())
        })
    }
}

pub fn upload(bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = Buffer::new(allocator(), bytes.len())?;
    append(&mut buffer, bytes).map(|()| buffer)
}

pub fn zeroed(bytes: usize) -> Result<Buffer> {
    let buffer = Buffer::new(allocator(), bytes)?;
    // SAFETY: the buffer is new, and owns this many bytes of host memory.
    unsafe {
        with_exposed_provenance_mut::<u8>(buffer.address()).write_bytes(0, bytes);
        buffer.assume_written();
    }
    Ok(buffer)
}

/// It panics unless the buffer is in host memory and has been written in full.
pub fn contents(buffer: &Buffer) -> &[u8] {
    let address = buffer.address_to_read(Device::Cpu, &(0..buffer.bytes()));
    // SAFETY: the buffer owns these bytes, and a program overwrites it only when nothing else holds it.
    unsafe { std::slice::from_raw_parts(with_exposed_provenance(address), buffer.bytes()) }
}

/// The same, to be changed.
pub fn contents_mut(buffer: &mut Buffer) -> &mut [u8] {
    let address = buffer.address_to_read(Device::Cpu, &(0..buffer.bytes()));
    // SAFETY: the buffer owns these bytes, and is borrowed exclusively.
    unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(address), buffer.bytes()) }
}

/// A host buffer that is known to hold valid elements of `T`.
pub struct Lent<T>(Arc<Buffer>, PhantomData<T>);

impl<T: CheckedBitPattern> Lent<T> {
    /// Nothing if it does not, as where a file has a bool that is neither 0 nor 1.
    pub fn of(buffer: Arc<Buffer>) -> Option<Self> {
        let is_valid = bytemuck::checked::try_cast_slice::<_, T>(contents(&buffer)).is_ok();
        is_valid.then_some(Self(buffer, PhantomData))
    }

    pub fn elements(&self) -> &[T] {
        let bytes = contents(&self.0);
        // SAFETY: `of` has checked these bytes, and nothing overwrites a buffer that is held.
        unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / size_of::<T>()) }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::capture::phantom;

    #[test]
    fn only_written_memory_of_the_host_is_lent() {
        let is_lent = |it: &Buffer| catch_unwind(AssertUnwindSafe(|| contents(it).len())).is_ok();
        let mut buffer = Buffer::new(allocator(), 3).unwrap();
        append(&mut buffer, &[1, 2]).unwrap();
        assert!(!is_lent(&buffer) && !is_lent(&phantom(0).unwrap()));
        assert!(catch_unwind(AssertUnwindSafe(|| append(&mut buffer, &[3, 4]))).is_err());
        append(&mut buffer, &[3]).unwrap();
        assert_eq!(contents(&buffer), [1, 2, 3]);
    }
}
