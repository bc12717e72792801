//! Waits for MPI without taking a core from those who have work for it.
//!
//! MPI moves data only while it is being called, and its own waits spin.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use mpi::request::{Request, Scope};

use crate::__private::lock;
use crate::__private::ranks::ON_HOST;

/// A wait that holds up this rank stays awake for this long. By then the others are not about to come.
const EAGER: Duration = Duration::from_millis(20);

/// One that does not is awake for this long between naps, so that kernels keep their cores.
const BURST: Duration = Duration::from_micros(15);

const NAP: Duration = Duration::from_micros(400);

/// Makes calls to MPI while no other thread does. They must not wait for another rank's work, since that
/// would hold up the heartbeat.
pub fn in_turn<T>(calls: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    calls()
}

/// Starts a collective of about `bytes`, and waits for it.
///
/// `is_urgent` tells whether this rank has nothing else to do. Unparking the thread ends a nap.
pub fn complete<'a, D: ?Sized + 'a, S: Scope<'a>>(
    bytes: usize,
    is_urgent: &dyn Fn() -> bool,
    start: impl FnOnce() -> Request<'a, D, S>,
) {
    ON_HOST.during(bytes, || {
        let mut request = in_turn(start);
        let (mut awake_since, mut urgent_since) = (Instant::now(), None);
        while let Err(unfinished) = in_turn(|| request.test()) {
            request = unfinished;
            if is_urgent() && urgent_since.get_or_insert_with(Instant::now).elapsed() < EAGER {
                thread::yield_now();
            } else if awake_since.elapsed() > BURST {
                thread::park_timeout(NAP);
                awake_since = Instant::now();
            }
        }
    });
}
