//! Counts what has been compiled.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::settings;

static PROGRAMS: AtomicUsize = AtomicUsize::new(0);
static COMPILER_CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN_PROGRAMS: Cell<usize> = const { Cell::new(0) };
}

/// What [`compilations`] has counted since the process began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compilations {
    /// The programs that were fused and planned, whether or not their kernels were on disk.
    pub programs: usize,
    /// Those of them that the calling thread asked for. Other threads, such as other tests, do not change it.
    pub programs_on_this_thread: usize,
    /// The kernels that were not on disk, and went to the C compiler or to NVRTC.
    pub compiler_calls: usize,
}

/// How much this process has compiled so far. The counts stand still once a loop is warm.
pub fn compilations() -> Compilations {
    Compilations {
        programs: PROGRAMS.load(Ordering::Relaxed),
        programs_on_this_thread: OWN_PROGRAMS.get(),
        compiler_calls: COMPILER_CALLS.load(Ordering::Relaxed),
    }
}

pub fn count_program() {
    PROGRAMS.fetch_add(1, Ordering::Relaxed);
    OWN_PROGRAMS.set(OWN_PROGRAMS.get() + 1);
}

pub fn count_compiler_call() {
    COMPILER_CALLS.fetch_add(settings::is_observed().into(), Ordering::Relaxed);
}
