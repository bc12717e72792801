//! Allocations, copies and fills.

use super::status::{Code, Outcome, refuse};
use super::stream::LEGACY;
use super::work::{Work, count_wait};
use super::{Driver, Handle, Out, export, put};

/// The unit of page-locked host memory, which gives it its alignment.
#[derive(Clone)]
#[repr(align(256))]
pub(super) struct HostLine(#[allow(dead_code)] [u8; 256]);

impl Driver {
    pub(super) fn is_pinned(&self, address: usize, size: usize) -> bool {
        let below = self.pinned.range(..=address).next_back();
        below.is_some_and(|(start, lines)| address + size <= start + size_of_val(&**lines))
    }

    fn allocate_pinned(&mut self, size: usize) -> Outcome<usize> {
        self.forbid_during_own_capture()?;
        let count = size.div_ceil(size_of::<HostLine>()).max(1);
        let mut lines = vec![HostLine([0; 256]); count].into_boxed_slice();
        let address = lines.as_mut_ptr() as usize;
        self.pinned.insert(address, lines);
        Ok(address)
    }

    fn free(&mut self, address: u64) -> Outcome {
        if address != 0 {
            self.device.free(address)?;
        }
        Ok(())
    }

    /// A call that returns only when its work is done.
    fn submit_and_wait(&mut self, work: Work) -> Outcome {
        self.forbid_during_own_capture()?;
        self.submit(LEGACY, work).map(|()| count_wait())
    }
}

fn fill(to: u64, pattern: &[u8], count: usize) -> Work {
    Work::Fill { to, pattern: pattern.to_vec(), count }
}

export! { with_context(driver):
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        put(free, driver.device.available())?;
        put(total, driver.device.capacity)
    }

    fn cuMemAlloc_v2(out: Out<u64>, size: usize) {
        driver.forbid_during_own_capture()?;
        if size == 0 {
            return refuse(Code::INVALID_VALUE, "an allocation cannot be empty");
        }
        put(out, driver.device.allocate(size)?)
    }

    fn cuMemAllocAsync(out: Out<u64>, size: usize, stream: Handle) {
        driver.forbid_capture_on(stream)?;
        put(out, if size == 0 { 0 } else { driver.device.allocate(size)? })
    }

    fn cuMemFree_v2(address: u64) {
        driver.forbid_during_own_capture()?;
        driver.free(address)
    }

    fn cuMemFreeAsync(address: u64, stream: Handle) {
        driver.forbid_capture_on(stream)?;
        driver.free(address)
    }

    fn cuMemHostAlloc(out: Out<usize>, size: usize, _flags: u32) {
        put(out, driver.allocate_pinned(size)?)
    }

    fn cuMemAllocHost_v2(out: Out<usize>, size: usize) {
        put(out, driver.allocate_pinned(size)?)
    }

    fn cuMemFreeHost(address: usize) {
        driver.forbid_during_own_capture()?;
        match driver.pinned.remove(&address) {
            Some(_) => Ok(()),
            None => {
                refuse(Code::INVALID_VALUE, format!("no host allocation starts at {address:#x}"))
            }
        }
    }

    fn cuMemcpyHtoD_v2(to: u64, from: usize, size: usize) {
        driver.submit_and_wait(Work::Upload { to, from, size })
    }

    fn cuMemcpyDtoH_v2(to: usize, from: u64, size: usize) {
        driver.submit_and_wait(Work::Download { to, from, size })
    }

    fn cuMemcpyDtoD_v2(to: u64, from: u64, size: usize) {
        driver.submit_and_wait(Work::Copy { to, from, size })
    }

    fn cuMemsetD8_v2(to: u64, value: u8, count: usize) {
        driver.submit_and_wait(fill(to, &[value], count))
    }

    fn cuMemsetD16_v2(to: u64, value: u16, count: usize) {
        driver.submit_and_wait(fill(to, &value.to_le_bytes(), count))
    }

    fn cuMemsetD32_v2(to: u64, value: u32, count: usize) {
        driver.submit_and_wait(fill(to, &value.to_le_bytes(), count))
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: usize, size: usize, stream: Handle) {
        driver.submit(stream, Work::Upload { to, from, size })
    }

    fn cuMemcpyDtoHAsync_v2(to: usize, from: u64, size: usize, stream: Handle) {
        driver.submit(stream, Work::Download { to, from, size })
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) {
        driver.submit(stream, Work::Copy { to, from, size })
    }

    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle) {
        driver.submit(stream, fill(to, &[value], count))
    }

    fn cuMemsetD16Async(to: u64, value: u16, count: usize, stream: Handle) {
        driver.submit(stream, fill(to, &value.to_le_bytes(), count))
    }

    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) {
        driver.submit(stream, fill(to, &value.to_le_bytes(), count))
    }
}
