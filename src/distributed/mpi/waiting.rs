//! Waits for MPI without taking a core from those who have work for it.
//!
//! MPI moves data only while it is being called, and its own waits spin.

use std::thread;
use std::time::{Duration, Instant};

use mpi::request::{Request, Scope};

/// A wait that holds up this rank stays awake for this long. By then the others are not about to come.
const EAGER: Duration = Duration::from_millis(20);

/// One that does not is awake for this long between naps, so that kernels keep their cores.
const BURST: Duration = Duration::from_micros(15);

const NAP: Duration = Duration::from_micros(400);

/// `is_urgent` tells whether this rank has nothing else to do. Unparking the thread ends a nap.
pub fn complete<'a, D: ?Sized, S: Scope<'a>>(
    mut request: Request<'a, D, S>,
    is_urgent: &dyn Fn() -> bool,
) {
    let (mut awake_since, mut urgent_since) = (Instant::now(), None);
    while let Err(unfinished) = request.test() {
        request = unfinished;
        if is_urgent() && urgent_since.get_or_insert_with(Instant::now).elapsed() < EAGER {
            thread::yield_now();
        } else if awake_since.elapsed() > BURST {
            thread::park_timeout(NAP);
            awake_since = Instant::now();
        }
    }
}
