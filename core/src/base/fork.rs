//! Keeps the process's own state usable in the child of a `fork`, which has none of the other threads.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::lock;

/// How many [`ProcessGuard`]s exist, plus `FORKING` during a fork.
static GUARDS: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = 1 << (usize::BITS - 1);

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A lock that every thread may need. A fork waits until none is held, or the child would find it held
/// for ever. So it must be brief, and start no process.
pub struct ProcessGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    _counted: Counted,
}

struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        GUARDS.fetch_sub(1, Ordering::Release);
    }
}

pub fn lock_process<T>(mutex: &Mutex<T>) -> ProcessGuard<'_, T> {
    watch_forks();
    while GUARDS.fetch_add(1, Ordering::Acquire) >= FORKING {
        drop(Counted);
        std::thread::yield_now();
    }
    ProcessGuard { guard: lock(mutex), _counted: Counted }
}

impl<T> Deref for ProcessGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for ProcessGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// A number that changes when the process becomes the child of a fork.
pub fn forks() -> usize {
    watch_forks();
    FORKS.load(Ordering::Relaxed)
}

#[cfg(unix)]
fn watch_forks() {
    extern "C" fn before() {
        while GUARDS.compare_exchange(0, FORKING, Ordering::Acquire, Ordering::Relaxed).is_err() {
            std::thread::yield_now();
        }
    }
    extern "C" fn in_parent() {
        GUARDS.fetch_sub(FORKING, Ordering::Release);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        GUARDS.store(0, Ordering::Release);
    }
    static WATCHING: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handlers touch only atomics, which the child of a fork may do.
    WATCHING.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}

#[cfg(not(unix))]
fn watch_forks() {}
