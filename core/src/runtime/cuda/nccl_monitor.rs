//! Follows NCCL's collectives on the GPU, and counts them for the watchdog of the job.
//!
//! The thread that starts them runs ahead of the GPU, and may then block anywhere in the driver. So the
//! counting has a thread of its own.
#![allow(unsafe_code)]

use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cudarc::driver::result::{self as cuda, DriverError};
use cudarc::driver::sys::{CUevent, CUresult};

use super::stream::{Handle, Stream};
use crate::base::{Error, Result};
use crate::ranks::ON_GPU;

/// Nothing waits for this thread, so it can look seldom.
const NAP: Duration = Duration::from_millis(20);

/// A collective, between two events of its stream that nothing else uses.
pub struct Span {
    pub start: Handle<CUevent>,
    pub end: Handle<CUevent>,
    pub bytes: usize,
}

pub struct Monitor {
    spans: Sender<Span>,
    thread: JoinHandle<()>,
}

impl Monitor {
    pub fn spawn(kernels: &'static Stream) -> Result<Self> {
        let (spans, started) = channel();
        let follow = move || {
            // A failure of the GPU is reported by the thread that gives it work.
            _ = kernels.select();
            for Span { start, end, bytes } in started {
                consume(start);
                ON_GPU.during(bytes, || consume(end));
            }
        };
        let thread = thread::Builder::new().name("optask-nccl".to_owned()).spawn(follow);
        let thread =
            thread.map_err(|error| Error::Device(format!("cannot start a thread: {error}")))?;
        Ok(Self { spans, thread })
    }

    pub fn follow(&self, span: Span) {
        _ = self.spans.send(span);
    }

    /// Waits until all that it follows has finished.
    pub fn stop(self) {
        drop(self.spans);
        _ = self.thread.join();
    }
}

/// Waits for `event` without spinning, and destroys it.
fn consume(event: Handle<CUevent>) {
    // SAFETY: the event is alive, since only this function destroys it.
    while unsafe { cuda::event::query(event.0) } == Err(DriverError(CUresult::CUDA_ERROR_NOT_READY))
    {
        thread::sleep(NAP);
    }
    // SAFETY: nothing else has the event.
    _ = unsafe { cuda::event::destroy(event.0) };
}
