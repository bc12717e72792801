//! Keeps optask usable in the child of a `fork`, which has none of the other threads.
//!
//! A fork waits until no other thread holds a lock, or the child would find it held for ever. What lasts
//! longer, such as a gradient call, records its [`Thread`], and counts only while that exists.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::lock;

/// A count on a cache line of its own.
#[repr(align(128))]
struct Count(AtomicUsize);

/// How many threads hold a [`NoFork`]. They are counted in groups, so that they seldom share a line.
static HOLDERS: [Count; 32] = [const { Count(AtomicUsize::new(0)) }; 32];

static GATE: AtomicU8 = AtomicU8::new(OPEN);
const OPEN: u8 = 0;
/// A fork waits for the holders.
const CLOSING: u8 = 1;
const CLOSED: u8 = 2;

/// A thread lets a waiting fork go first for this long. A holder may in turn be waiting for that thread.
const COURTESY: Duration = Duration::from_millis(200);

static FORKS: AtomicUsize = AtomicUsize::new(0);

static NEXT_THREAD: AtomicUsize = AtomicUsize::new(1);
/// The thread that made this process by a fork, and the first that came after that.
static SURVIVOR: AtomicUsize = AtomicUsize::new(0);
static FIRST_NEW_THREAD: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CURRENT: Cell<Option<Thread>> = const { Cell::new(None) };
    /// How many [`NoFork`]s this thread holds.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// One of the threads that have used optask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Thread(NonZeroUsize);

impl Thread {
    #[inline]
    pub fn current() -> Self {
        CURRENT.get().unwrap_or_else(Self::enrol)
    }

    #[cold]
    fn enrol() -> Self {
        watch_forks();
        let own =
            Self(NonZeroUsize::new(NEXT_THREAD.fetch_add(1, Relaxed)).expect("it starts at 1"));
        CURRENT.set(Some(own));
        own
    }

    /// Whether a fork has left it behind in the parent.
    #[inline]
    pub fn is_left_behind(self) -> bool {
        self.0.get() < FIRST_NEW_THREAD.load(Relaxed) && self.0.get() != SURVIVOR.load(Relaxed)
    }

    #[inline]
    fn holders(self) -> &'static AtomicUsize {
        &HOLDERS[self.0.get() % HOLDERS.len()].0
    }
}

/// While it lives, no other thread forks. So it must not wait for a user's code. Only a thread's outermost one
/// costs an atomic operation, so code that takes many locks in a row holds one around them.
pub struct NoFork(PhantomData<*const ()>);

impl NoFork {
    #[inline]
    pub fn begin() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            let holders = Thread::current().holders();
            holders.fetch_add(1, SeqCst);
            if GATE.load(SeqCst) != OPEN {
                give_way(holders);
            }
        }
        Self(PhantomData)
    }
}

#[cold]
fn give_way(holders: &AtomicUsize) {
    let start = Instant::now();
    let may_pass = || match GATE.load(SeqCst) {
        CLOSING => start.elapsed() > COURTESY,
        gate => gate == OPEN,
    };
    while !may_pass() {
        holders.fetch_sub(1, Release);
        while !may_pass() {
            std::thread::yield_now();
        }
        holders.fetch_add(1, SeqCst);
    }
}

impl Drop for NoFork {
    #[inline]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            Thread::current().holders().fetch_sub(1, Release);
        }
    }
}

/// A lock that any thread may need, and for which a fork therefore waits.
pub struct ProcessGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    _no_fork: NoFork,
}

#[inline]
pub fn lock_process<T>(mutex: &Mutex<T>) -> ProcessGuard<'_, T> {
    let _no_fork = NoFork::begin();
    ProcessGuard { guard: lock(mutex), _no_fork }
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
    Thread::current();
    FORKS.load(Relaxed)
}

#[cfg(unix)]
fn watch_forks() {
    /// What the calling thread adds to `holders`.
    fn own_share(holders: &AtomicUsize) -> usize {
        usize::from(DEPTH.get() > 0 && std::ptr::eq(holders, Thread::current().holders()))
    }
    extern "C" fn before() {
        while GATE.compare_exchange(OPEN, CLOSED, SeqCst, Relaxed).is_err() {
            std::thread::yield_now();
        }
        while HOLDERS.iter().any(|Count(holders)| holders.load(SeqCst) != own_share(holders)) {
            GATE.store(CLOSING, SeqCst);
            std::thread::yield_now();
            GATE.store(CLOSED, SeqCst);
        }
    }
    extern "C" fn in_parent() {
        GATE.store(OPEN, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        SURVIVOR.store(Thread::current().0.get(), Relaxed);
        FIRST_NEW_THREAD.store(NEXT_THREAD.load(Relaxed), Relaxed);
        // A thread may have been about to give way.
        HOLDERS.iter().for_each(|Count(holders)| holders.store(own_share(holders), Relaxed));
        GATE.store(OPEN, SeqCst);
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handlers touch only atomics and plain thread-locals, which the child of a fork may do.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

#[cfg(not(unix))]
fn watch_forks() {}
