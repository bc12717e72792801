//! Counts the transfers of a rank, so that a stuck network can be told from a slow rank.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The transfers of one engine, which all ranks make in the same order. One that every rank has begun
/// waits for nothing but the network.
pub struct Tally {
    pub engine: &'static str,
    begun: AtomicU64,
    finished: AtomicU64,
    bytes: AtomicU64,
}

pub static ON_HOST: Tally = Tally::new("MPI");
pub static ON_GPU: Tally = Tally::new("NCCL");

impl Tally {
    const fn new(engine: &'static str) -> Self {
        let [begun, finished, bytes] = [const { AtomicU64::new(0) }; _];
        Self { engine, begun, finished, bytes }
    }

    /// Counts a transfer of about `bytes`, which has finished when `wait` returns.
    pub fn during<T>(&self, bytes: usize, wait: impl FnOnce() -> T) -> T {
        self.bytes.store(bytes as u64, Relaxed);
        self.begun.fetch_add(1, Relaxed);
        let result = wait();
        self.finished.fetch_add(1, Relaxed);
        result
    }

    pub fn begun(&self) -> u64 {
        self.begun.load(Relaxed)
    }

    pub fn finished(&self) -> u64 {
        self.finished.load(Relaxed)
    }

    /// The size of the last one that was begun.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}
