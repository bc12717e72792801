//! The keys from which random numbers are drawn.

use std::sync::Mutex;

use super::ambient;
use crate::base::{lock_process, mix_bits};

/// The latest seed, and how many threads have derived theirs from it.
static LATEST: Mutex<(u64, u64)> = Mutex::new((0, 0));

/// Restarts the calling thread's random numbers. After the same seed, the same calls give the same
/// numbers on every device.
///
/// Each thread has a stream of its own. One that never calls this derives its seed from the latest
/// that any thread gave, or from 0, and from how many threads have done so since.
pub fn seed(seed: u64) {
    resume_random_state((seed, 0));
}

/// Like [`seed`], from a point that [`random_state`] gave.
pub fn resume_random_state((seed, drawn): (u64, u64)) {
    // The threads of a resumed run must not repeat the numbers of those from before.
    *lock_process(&LATEST) = (seed, drawn.rotate_left(32));
    set_random_state((seed, drawn));
}

/// The calling thread's seed, and how many keys it has drawn.
pub fn random_state() -> (u64, u64) {
    let derived = || {
        let (seed, threads) = &mut *lock_process(&LATEST);
        (mix_bits(!*seed, std::mem::replace(threads, threads.wrapping_add(1))), 0)
    };
    ambient::with(|ambient| *ambient.stream.get_or_insert_with(derived))
}

/// Takes the calling thread's random numbers, and no other's, to what [`random_state`] gave.
pub fn set_random_state(state: (u64, u64)) {
    ambient::with(|ambient| ambient.stream = Some(state));
}

/// Draws the key of one application's random numbers.
pub fn next_key() -> u64 {
    let (seed, drawn) = random_state();
    set_random_state((seed, drawn.wrapping_add(1)));
    mix_bits(seed, drawn)
}
