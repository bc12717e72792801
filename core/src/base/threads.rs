//! Shares the compiler's work out among threads.
//!
//! No pool is involved. The caller may be a worker of someone else's, which would take up unrelated jobs
//! while it waited, or never get a turn. Here it does its own items, and then only joins its helpers.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::lock;

/// The helpers that callers with no count of their own have started, in the whole process.
static BORROWED: AtomicUsize = AtomicUsize::new(0);

/// Cores that one call has borrowed, so that many callers at once do not each take them all.
struct Loan(usize);

impl Loan {
    fn of_at_most(wanted: usize) -> Self {
        if wanted == 0 {
            return Self(0);
        }
        let spare = thread::available_parallelism().map_or(0, |cores| cores.get() - 1);
        let granted = |borrowed| wanted.min(spare.saturating_sub(borrowed));
        let add = |borrowed| Some(borrowed + granted(borrowed));
        let (Ok(before) | Err(before)) =
            BORROWED.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        Self(granted(before))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        BORROWED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// What `work` gives for each item, in order. It runs on `threads` threads, or else on the spare cores.
pub fn side_by_side<I: Send, T: Send>(
    items: impl ExactSizeIterator<Item = I> + Send,
    threads: Option<usize>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let wanted = items.len().min(threads.unwrap_or(usize::MAX)).saturating_sub(1);
    let loan = threads.is_none().then(|| Loan::of_at_most(wanted));
    let items = Mutex::new(items.enumerate());
    let share = || {
        let own = std::iter::from_fn(|| lock(&items).next());
        Vec::from_iter(own.map(|(position, item)| (position, work(item))))
    };
    let mut results = thread::scope(|scope| {
        // A helper that the system refuses costs only parallelism.
        let start = |_| thread::Builder::new().spawn_scoped(scope, share).ok();
        let helpers = Vec::from_iter((0..loan.as_ref().map_or(wanted, |it| it.0)).map_while(start));
        let mut results = share();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|&(position, _)| position);
    results.into_iter().map(|(_, result)| result).collect()
}
