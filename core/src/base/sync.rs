//! Locking that survives a panic, and answers that are found once.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Locks `mutex` even after a panic elsewhere. No lock here guards a state that is ever half made.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks once or, in a race, a few times: no thread waits while another asks, which may start a process.
pub fn remembered<T>(answer: &OnceLock<T>, ask: impl FnOnce() -> T) -> &T {
    answer.get().unwrap_or_else(|| {
        let own = ask();
        answer.get_or_init(|| own)
    })
}
