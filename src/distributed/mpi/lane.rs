//! The thread on which the host's collectives run, while kernels go on.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, Thread};
use std::{io, process};

use super::collectives::Collectives;
use crate::__private::lock;
use crate::__private::ranks::{Communicator, Transfer};
use crate::{Error, Result};

pub struct Lane {
    queue: Sender<Vec<Transfer>>,
    thread: Thread,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    unfinished: Mutex<usize>,
    changed: Condvar,
    is_awaited: AtomicBool,
}

impl Lane {
    /// The thread lasts as long as the process.
    pub fn spawn() -> io::Result<&'static Self> {
        let ((queue, started), progress) = (channel::<Vec<_>>(), Arc::<Progress>::default());
        let shared = progress.clone();
        let serve = move || {
            let is_urgent = || shared.is_awaited.load(Ordering::Relaxed);
            let mut collectives = Collectives::new(&is_urgent);
            for transfers in started {
                // SAFETY: whoever starts a collective lends it its memory until it has been waited for,
                // and the plan gives each result a buffer of its own for that time.
                unsafe { collectives.run(&transfers) };
                *lock(&shared.unfinished) -= 1;
                shared.changed.notify_all();
            }
        };
        // After a panic, which would be a bug, every rank would wait for ever.
        let guarded = || catch_unwind(AssertUnwindSafe(serve)).unwrap_or_else(|_| process::abort());
        let thread = thread::Builder::new().name("optask-mpi".to_owned()).spawn(guarded)?;
        Ok(Box::leak(Box::new(Self { queue, thread: thread.thread().clone(), progress })))
    }
}

fn stopped<T>(_: T) -> Error {
    Error::message("the thread that runs collectives has stopped")
}

impl Communicator for Lane {
    unsafe fn start(&self, transfers: Vec<Transfer>) -> Result<()> {
        *lock(&self.progress.unfinished) += 1;
        self.queue.send(transfers).map_err(stopped)
    }

    fn wait(&self, in_flight: usize) -> Result<()> {
        let Progress { unfinished, changed, is_awaited } = &*self.progress;
        is_awaited.store(true, Ordering::Relaxed);
        self.thread.unpark();
        let outcome = changed.wait_while(lock(unfinished), |unfinished| *unfinished > in_flight);
        is_awaited.store(false, Ordering::Relaxed);
        outcome.map(drop).map_err(stopped)
    }
}
