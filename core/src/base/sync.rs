//! Locking that survives a panic, and answers that are found once.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::NoFork;

/// Locks `mutex` even after a panic elsewhere. No lock here guards a state that is ever half made.
///
/// One that the child of a fork could need takes [`lock_process`](super::lock_process).
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks once or, in a race, a few times: no thread waits while another asks, which may start a process.
pub fn remembered<T>(answer: &OnceLock<T>, ask: impl FnOnce() -> T) -> &T {
    answer.get().unwrap_or_else(|| {
        let (own, _no_fork) = (ask(), NoFork::begin());
        answer.get_or_init(|| own)
    })
}

/// A static that is made once, at its first use. A fork waits for that to end.
pub struct Lazy<T>(OnceLock<T>, fn() -> T);

impl<T> Lazy<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self(OnceLock::new(), make)
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.get().unwrap_or_else(|| {
            let _no_fork = NoFork::begin();
            self.0.get_or_init(self.1)
        })
    }
}
