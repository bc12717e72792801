//! Copies from the host with no wait, through pinned memory.
//!
//! A small copy takes its turn in the stream. The target of a large one may still be in use by queued work, so it
//! travels at once, on a second stream, to a place of its own on the GPU. Only its last step takes a turn.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_void;

use cudarc::driver::result::{self as cuda, DriverError};
use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUevent_wait_flags, CUstream};

use super::stream::Handle;

const SMALL_BYTES: usize = 64 << 10;
const LARGE_BYTES: usize = 1 << 20;

/// Of each size. Once all are on their way, the host waits for the oldest.
const MOST_SLOTS: usize = 128;

/// It lasts as long as the process.
struct Slot {
    pinned: Handle<*mut c_void>,
    /// Its place on the GPU, if it has one.
    landing: Option<u64>,
    /// It is free once this has happened.
    event: Handle<CUevent>,
}

pub struct Uploads {
    side: Handle<CUstream>,
    /// Small and large slots, each from the one that was used longest ago.
    slots: [VecDeque<Slot>; 2],
}

impl Uploads {
    pub fn new() -> Result<Self, DriverError> {
        let side = Handle(cuda::stream::create(cuda::stream::StreamKind::NonBlocking)?);
        Ok(Self { side, slots: Default::default() })
    }

    /// # Safety
    ///
    /// `stream` must be alive and not capturing, and `address` be of enough memory of the current GPU.
    pub unsafe fn send(
        &mut self,
        stream: CUstream,
        address: u64,
        bytes: &[u8],
    ) -> Result<(), DriverError> {
        for (piece, to) in bytes.chunks(LARGE_BYTES).zip((address..).step_by(LARGE_BYTES)) {
            let is_large = piece.len() > SMALL_BYTES;
            let slot = self.free_slot(is_large)?;
            // SAFETY: the slot is free and large enough, and the caller promises the rest.
            let sent = unsafe { slot.send([self.side.0, stream], to, piece) };
            self.slots[usize::from(is_large)].push_back(slot);
            sent?;
        }
        Ok(())
    }

    fn free_slot(&mut self, is_large: bool) -> Result<Slot, DriverError> {
        let slots = &mut self.slots[usize::from(is_large)];
        // SAFETY: the event is alive.
        let is_free = |slot: &mut Slot| unsafe { sys::cuEventQuery(slot.event.0) }.result().is_ok();
        if let Some(slot) = slots.pop_front_if(is_free) {
            return Ok(slot);
        }
        if slots.len() < MOST_SLOTS {
            let new = Slot::new(is_large);
            if new.is_ok() || slots.is_empty() {
                return new;
            }
        }
        let oldest = slots.pop_front().expect("there are some");
        // SAFETY: the event is alive.
        unsafe { cuda::event::synchronize(oldest.event.0) }.map(|()| oldest)
    }
}

impl Slot {
    fn new(is_large: bool) -> Result<Self, DriverError> {
        let bytes = if is_large { LARGE_BYTES } else { SMALL_BYTES };
        // SAFETY: neither memory is read before it is written.
        unsafe {
            Ok(Self {
                pinned: Handle(cuda::malloc_host(bytes, 0)?),
                event: Handle(cuda::event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING)?),
                landing: is_large.then(|| cuda::malloc_sync(bytes).ok()).flatten(),
            })
        }
    }

    /// # Safety
    ///
    /// It must be free, and have room for `bytes`.
    unsafe fn send(
        &self,
        [side, stream]: [CUstream; 2],
        to: u64,
        bytes: &[u8],
    ) -> Result<(), DriverError> {
        let (pinned, event) = (self.pinned.0, self.event.0);
        // SAFETY: the caller promises that nothing else uses the slot. A stream waits for an event as that was last
        // recorded, so it may be recorded again.
        unsafe {
            pinned.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            if let Some(landing) = self.landing {
                sys::cuMemcpyHtoDAsync_v2(landing, pinned, bytes.len(), side).result()?;
                cuda::event::record(event, side)?;
                cuda::stream::wait_event(stream, event, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)?;
                cuda::memcpy_dtod_async(to, landing, bytes.len(), stream)?;
            } else {
                sys::cuMemcpyHtoDAsync_v2(to, pinned, bytes.len(), stream).result()?;
            }
            cuda::event::record(event, stream)
        }
    }
}
