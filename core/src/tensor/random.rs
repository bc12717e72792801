//! The keys from which random numbers are drawn.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::mix_bits;

/// The latest seed, from which threads that were given none derive theirs.
static SEED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// This thread's seed, and how many keys it has drawn.
    static STREAM: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Restarts the calling thread's random numbers. After the same seed, the same calls give the same
/// numbers on every device.
///
/// Each thread has a stream of its own. One that never calls this derives its seed from the latest
/// that any thread gave, or from 0.
pub fn seed(seed: u64) {
    set_random_state((seed, 0));
}

/// The calling thread's seed, and how many keys it has drawn.
pub fn random_state() -> (u64, u64) {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    let unseeded =
        || (mix_bits(!SEED.load(Ordering::Relaxed), THREADS.fetch_add(1, Ordering::Relaxed)), 0);
    let state = STREAM.get().unwrap_or_else(unseeded);
    STREAM.set(Some(state));
    state
}

/// Takes the calling thread's random numbers back to what [`random_state`] gave.
pub fn set_random_state((seed, drawn): (u64, u64)) {
    SEED.store(seed, Ordering::Relaxed);
    STREAM.set(Some((seed, drawn)));
}

/// Draws the key of one application's random numbers.
pub fn next_key() -> u64 {
    let (seed, drawn) = random_state();
    STREAM.set(Some((seed, drawn.wrapping_add(1))));
    mix_bits(seed, drawn)
}
