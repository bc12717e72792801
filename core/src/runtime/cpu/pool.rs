//! Spreads the blocks of a kernel over threads.
//!
//! Kernels follow each other within microseconds, less than it takes to wake a thread, so helpers poll
//! for a while before they sleep. The caller never waits for one to turn up: it takes whatever blocks
//! are left, so a busy machine or pool only costs parallelism.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::signal::Signal;
use crate::base::{Error, Result, forks, lock, lock_process};

pub struct Pool {
    threads: usize,
    /// The calling thread is the first of the threads, so there are none of these for one.
    helpers: Option<Mutex<Helpers>>,
    /// Whether there are more threads than cores.
    is_crowded: bool,
}

/// Work is only ever handed to them, so no caller waits inside `rayon`.
struct Helpers {
    pool: rayon::ThreadPool,
    /// The child of a fork has none of them, and starts its own.
    forks: usize,
}

impl Helpers {
    fn start(count: usize) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(count)
            .thread_name(|helper| format!("optask-{}", helper + 1))
            .build()
            .map_err(|error| Error::Device(format!("cannot start {count} threads: {error}")))?;
        Ok(Self { pool, forks: forks() })
    }

    fn send_to(&mut self, board: &Arc<Board>) {
        let count = self.pool.current_num_threads();
        if self.forks != forks() {
            let Ok(own) = Self::start(count) else { return };
            // Ending the parent's threads would take locks that they may have held.
            std::mem::forget(std::mem::replace(self, own));
        }
        for thread in 1..=count {
            let board = board.clone();
            self.pool.spawn(move || board.serve(thread));
        }
    }
}

impl Pool {
    pub fn new(threads: usize) -> Result<Self> {
        Ok(Self {
            threads,
            helpers: (threads > 1)
                .then(|| Helpers::start(threads - 1).map(Mutex::new))
                .transpose()?,
            is_crowded: std::thread::available_parallelism()
                .is_ok_and(|cores| threads > cores.get()),
        })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The threads for one run of a program. They are called only when a kernel has several blocks.
    pub fn team(&self) -> Team<'_> {
        Team { pool: self, board: None }
    }
}

pub struct Team<'a> {
    pool: &'a Pool,
    board: Option<Arc<Board>>,
}

/// Where the caller posts each kernel.
struct Board {
    job: Mutex<Option<Arc<Job>>>,
    posted: AtomicUsize,
    closed: AtomicBool,
    /// Helpers wait for the first, and the caller for the second.
    news: Signal,
    finished: Signal,
}

struct Job {
    run: Box<dyn Fn(usize, usize) + Send + Sync>,
    /// Each thread starts on its own run of blocks, so that from one kernel to the next it tends to
    /// find its data in its own cache.
    shares: Vec<Share>,
    unfinished: AtomicUsize,
}

/// Aligned so that the counters of two threads are never in one cache line.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Team<'_> {
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Calls `run(thread, block)` once for each block. Every call has ended when this returns.
    pub fn run(&mut self, blocks: usize, run: impl Fn(usize, usize) + Send + Sync + 'static) {
        let Some(helpers) = self.pool.helpers.as_ref().filter(|_| blocks > 1) else {
            return (0..blocks).for_each(|block| run(0, block));
        };
        let threads = self.threads();
        let board = self.board.get_or_insert_with(|| {
            let board = Arc::new(Board::new(self.pool.is_crowded));
            lock_process(helpers).send_to(&board);
            board
        });
        let share = |thread| Share {
            next: AtomicUsize::new(blocks * thread / threads),
            end: blocks * (thread + 1) / threads,
        };
        let job = Arc::new(Job {
            run: Box::new(run),
            shares: (0..threads).map(share).collect(),
            unfinished: AtomicUsize::new(blocks),
        });
        *lock(&board.job) = Some(job.clone());
        board.posted.fetch_add(1, Ordering::Release);
        board.news.notify();
        job.work(0);
        board.finished.wait_until(|| job.unfinished.load(Ordering::Acquire) == 0);
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        if let Some(board) = &self.board {
            board.closed.store(true, Ordering::Release);
            board.news.notify();
        }
    }
}

impl Board {
    /// A helper that waits holds no work, and always offers its core. The caller does so only to its own
    /// helpers, for another process would keep the core for milliseconds.
    fn new(is_crowded: bool) -> Self {
        let (job, posted, closed) = Default::default();
        Self { job, posted, closed, news: Signal::new(true), finished: Signal::new(is_crowded) }
    }

    fn serve(&self, thread: usize) {
        let mut seen = 0;
        loop {
            self.news.wait_until(|| {
                self.closed.load(Ordering::Acquire) || self.posted.load(Ordering::Acquire) != seen
            });
            if self.closed.load(Ordering::Acquire) {
                return;
            }
            seen = self.posted.load(Ordering::Acquire);
            let job = lock(&self.job).clone();
            if job.is_some_and(|job| job.work(thread)) {
                self.finished.notify();
            }
        }
    }
}

impl Job {
    /// Runs this thread's share, and then whatever the others have not yet begun. Tells whether it
    /// was the last to finish.
    fn work(&self, thread: usize) -> bool {
        let mut finished = 0;
        for share in self.shares.iter().cycle().skip(thread).take(self.shares.len()) {
            // Looking first spares the line a trip to every thread in turn.
            while share.next.load(Ordering::Relaxed) < share.end
                && let block = share.next.fetch_add(1, Ordering::Relaxed)
                && block < share.end
            {
                (self.run)(thread, block);
                finished += 1;
            }
        }
        finished > 0 && self.unfinished.fetch_sub(finished, Ordering::Release) == finished
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_runs_once_when_callers_compete_for_the_helpers() {
        let pool = Pool::new(3).unwrap();
        let call = || {
            let mut team = pool.team();
            for blocks in 0..200 {
                let runs = Arc::new(Vec::from_iter((0..blocks).map(|_| AtomicUsize::new(0))));
                let counted = runs.clone();
                team.run(blocks, move |thread, block| {
                    assert!(thread < 3);
                    counted[block].fetch_add(1, Ordering::Relaxed);
                });
                assert!(runs.iter().all(|count| count.load(Ordering::Relaxed) == 1));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(call)));
    }

    #[test]
    fn threads_that_fell_asleep_are_woken() {
        let (pool, nap) = (Pool::new(2).unwrap(), std::time::Duration::from_millis(5));
        let mut team = pool.team();
        for _ in 0..3 {
            // Neither block can end before both have begun, and the helper's ends long after the caller's.
            let both = std::sync::Barrier::new(2);
            team.run(2, move |thread, _| {
                both.wait();
                std::thread::sleep(nap * thread as u32);
            });
            std::thread::sleep(nap);
        }
    }
}
