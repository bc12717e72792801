//! The keys from which random numbers are drawn.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::ambient;
use crate::base::{lock_process, mix_bits};

/// The latest seed, and how many threads have derived theirs from it.
static LATEST: Mutex<(u64, u64)> = Mutex::new((0, 0));

/// How many seeds have been given. It changes only under the lock of `LATEST`.
static SEEDINGS: AtomicU64 = AtomicU64::new(0);

/// The random numbers of one thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stream {
    /// The seed, and how many keys have been drawn.
    state: (u64, u64),
    /// If the seed was derived, the count of `SEEDINGS` for which it holds.
    derived_at: Option<u64>,
}

/// Restarts the calling thread's random numbers. After the same seed, the same calls give the same
/// numbers on every device.
///
/// Each thread has a stream of its own, and this also restarts those of the threads that never call it.
/// At its next draw, each derives its seed from this one, and from how many threads have done so since.
pub fn seed(seed: u64) {
    resume_random_state((seed, 0));
}

/// Like [`seed`], from a point that [`random_state`] gave.
pub fn resume_random_state(state @ (seed, drawn): (u64, u64)) {
    let mut latest = lock_process(&LATEST);
    // The threads of a resumed run must not repeat the numbers of those from before.
    *latest = (seed, drawn.rotate_left(32));
    SEEDINGS.fetch_add(1, Ordering::Relaxed);
    ambient::with(|ambient| ambient.stream = Some(Stream { state, derived_at: None }));
}

fn with_stream<T>(look: impl FnOnce(&mut (u64, u64)) -> T) -> T {
    let seedings = || SEEDINGS.load(Ordering::Relaxed);
    let derived = || {
        let (seed, threads) = &mut *lock_process(&LATEST);
        let own = mix_bits(!*seed, std::mem::replace(threads, threads.wrapping_add(1)));
        Stream { state: (own, 0), derived_at: Some(seedings()) }
    };
    ambient::with(|ambient| {
        ambient.stream.take_if(|stream| stream.derived_at.is_some_and(|at| at != seedings()));
        look(&mut ambient.stream.get_or_insert_with(derived).state)
    })
}

/// The calling thread's seed, and how many keys it has drawn.
pub fn random_state() -> (u64, u64) {
    with_stream(|state| *state)
}

/// Takes the calling thread's random numbers, and no other's, to what [`random_state`] gave.
pub fn set_random_state(state: (u64, u64)) {
    ambient::with(|ambient| {
        let derived_at = ambient.stream.and_then(|stream| stream.derived_at);
        ambient.stream = Some(Stream { state, derived_at });
    });
}

/// What `body` gives, unless it has drawn keys. Those are then put back.
pub(super) fn unless_it_draws<T>(body: impl FnOnce() -> T) -> Option<T> {
    let (before, result) = (ambient::with(|ambient| ambient.stream), body());
    ambient::with(|ambient| {
        let unused = |stream: Stream| Stream { state: (stream.state.0, 0), ..stream };
        let restored = before.or(ambient.stream.map(unused));
        (std::mem::replace(&mut ambient.stream, restored) == before).then_some(result)
    })
}

/// Draws the key of one application's random numbers.
pub fn next_key() -> u64 {
    with_stream(|(seed, drawn)| mix_bits(*seed, std::mem::replace(drawn, drawn.wrapping_add(1))))
}
