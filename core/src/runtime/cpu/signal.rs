//! Waits for something that is nearly always microseconds away, and now and then far off.

use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::base::lock;

/// A wait that lasts longer is for a thread that has lost its core, or for a long task. Sleeping then
/// frees this core, and costs little beside the wait.
const PATIENCE: Duration = Duration::from_micros(300);

const LOOKS_BETWEEN_CLOCKS: usize = 64;

pub struct Signal {
    /// Whether a waiter lets other threads have its core between looks.
    yields: bool,
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Signal {
    pub fn new(yields: bool) -> Self {
        let (sleepers, bed, alarm) = Default::default();
        Self { yields, sleepers, bed, alarm }
    }

    /// Whoever makes `is_over` true must call [`notify`](Self::notify) afterwards.
    pub fn wait_until(&self, is_over: impl Fn() -> bool) {
        let mut since = None;
        while since.is_none_or(|since: Instant| since.elapsed() < PATIENCE) {
            for _ in 0..LOOKS_BETWEEN_CLOCKS {
                if is_over() {
                    return;
                }
                std::hint::spin_loop();
            }
            since.get_or_insert_with(Instant::now);
            if self.yields {
                std::thread::yield_now();
            }
        }
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        // With the fence in `notify`, either this thread sees the change or that one sees a sleeper.
        fence(Ordering::SeqCst);
        let woken = self.alarm.wait_while(lock(&self.bed), |()| !is_over());
        drop(woken.unwrap_or_else(PoisonError::into_inner));
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn notify(&self) {
        fence(Ordering::SeqCst);
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            // A sleeper holds the lock from its last look until it sleeps.
            drop(lock(&self.bed));
            self.alarm.notify_all();
        }
    }
}
