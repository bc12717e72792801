//! Keeps freed memory for the next request of the same size, or of a somewhat smaller one.
//!
//! A training step asks for the same sizes every time, so after the first it never reaches the
//! system's allocator, whose fresh pages cost more than most kernels that fill them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use crate::base::{Allocator, Device, MemoryUsage, Result, TrackedAllocator, lock_process};

/// This much may always be kept, however little is in use.
const ALWAYS_KEPT: usize = 64 << 20;

/// A request of this many bytes or more may take a block of up to twice its size, so that a new length finds one.
const LARGE: usize = 4 << 20;

pub struct CachingAllocator<A> {
    inner: TrackedAllocator<A>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    spare: BTreeMap<usize, Vec<usize>>,
    /// The size of each block in use that is larger than was asked for, by its address.
    oversized: FxHashMap<usize, usize>,
    spare_bytes: usize,
    used_bytes: usize,
    peak_bytes: usize,
}

/// Rounds up by at most an eighth, so that sizes which creep still find spare blocks.
fn size_class(bytes: usize) -> usize {
    let step = (1usize << bytes.max(1).ilog2().saturating_sub(3)).max(256);
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

impl<A: Allocator> CachingAllocator<A> {
    pub fn new(inner: A) -> Self {
        Self { inner: TrackedAllocator::new(inner), state: Mutex::default() }
    }

    fn release(&self, state: &mut State) {
        for (size, addresses) in std::mem::take(&mut state.spare) {
            // SAFETY: a spare block came from the inner allocator with this size, and no one has it.
            addresses.into_iter().for_each(|address| unsafe { self.inner.free(address, size) });
        }
        state.spare_bytes = 0;
    }
}

// SAFETY: each block is the inner allocator's, at least as large as was asked, and has one owner at a time.
unsafe impl<A: Allocator> Allocator for CachingAllocator<A> {
    fn device(&self) -> Option<Device> {
        self.inner.device()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        let (mut size, mut state) = (size_class(bytes), lock_process(&self.state));
        let mut fitting =
            state.spare.range_mut(size..=if size < LARGE { size } else { size.saturating_mul(2) });
        let address = if let Some((found, address)) =
            fitting.find_map(|(&size, it)| Some((size, it.pop()?)))
        {
            state.oversized.extend((found > size).then_some((address, found)));
            size = found;
            state.spare_bytes -= size;
            address
        } else {
            if state.spare_bytes > ALWAYS_KEPT.max(state.peak_bytes) {
                self.release(&mut state);
            }
            self.inner.allocate(size).or_else(|_| {
                self.release(&mut state);
                self.inner.allocate(size)
            })?
        };
        state.used_bytes += size;
        state.peak_bytes = state.peak_bytes.max(state.used_bytes);
        Ok(address)
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        let (class, mut state) = (size_class(bytes), lock_process(&self.state));
        let size =
            (class >= LARGE).then(|| state.oversized.remove(&address)).flatten().unwrap_or(class);
        state.spare.entry(size).or_default().push(address);
        state.spare_bytes += size;
        state.used_bytes -= size;
    }

    fn release_spare(&self) {
        self.release(&mut lock_process(&self.state));
    }

    fn usage(&self) -> Option<MemoryUsage> {
        self.inner.usage()
    }
}
