//! The processes of one job, and what the runtime needs of the engines that connect them.
//!
//! Tensors travel through a [`Communicator`], one for each device. Before that, the ranks hold a
//! [meeting](Session::meet) over the [`Transport`], so that none waits for data that will never come.
#![allow(unsafe_code)]

mod meeting;
mod tally;

use std::sync::{Mutex, Once, OnceLock};

pub use meeting::{Item, Session};
pub use tally::{ON_GPU, ON_HOST, Tally};

use crate::base::{DType, Error, Result, lock};

/// What a transfer does with the elements of each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Movement {
    /// Adds them, as f32, f64 or i64. All ranks get the same bits.
    Sum,
    /// Lays them end to end, in the order of the ranks.
    Gather,
    /// Copies those of this rank. The others read nothing.
    Broadcast(usize),
}

/// One array's part in a collective. All but the addresses is the same on every rank.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub movement: Movement,
    pub dtype: DType,
    /// How many are at `from`, which is at least 1.
    pub elements: usize,
    pub from: usize,
    /// The result does not overlap the source.
    pub to: usize,
}

impl Transfer {
    /// No gather gives more bytes than this, since MPI counts in 32 bits.
    pub const LARGEST_GATHER: usize = 1 << 30;

    pub fn bytes(&self) -> usize {
        self.elements * self.dtype.size()
    }
}

/// Runs collectives on one device's memory, in the order of their starts, beside the device's other work.
pub trait Communicator: Send + Sync {
    /// Starts a collective, after the work that the device has been sent.
    ///
    /// # Safety
    ///
    /// The transfers must be of this device's memory. Until the collective has been waited for, nothing
    /// else may free or write that memory, or read the results.
    unsafe fn start(&self, transfers: Vec<Transfer>) -> Result<()>;

    /// Holds back the device's later work until only the latest `in_flight` collectives are unfinished.
    fn wait(&self, in_flight: usize) -> Result<()>;

    /// Every rank calls this once, last of all.
    fn close(&self) {}
}

/// Carries the small messages between the hosts. Every rank makes the same calls, and never while its
/// host's communicator is at work. A failure ends the job.
pub trait Transport: Send + Sync {
    /// Whether every rank gave this word.
    fn is_unanimous(&self, word: u64) -> bool;

    /// What each rank gave.
    fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>>;

    /// Ends every process of the job.
    fn abort(&self) -> !;
}

/// Where one process stands among those of its job.
#[derive(Clone, Debug)]
pub struct Place {
    pub rank: usize,
    pub size: usize,
    /// The same two among the ranks of this machine.
    pub local_rank: usize,
    pub local_size: usize,
    /// Its share of this machine's cores.
    pub cores: usize,
    /// What to tell a user who computes on those cores.
    pub warning: Option<String>,
}

pub struct Job {
    pub place: Place,
    transport: &'static dyn Transport,
    /// For the memory of the host.
    pub host: &'static dyn Communicator,
    devices: Mutex<Vec<&'static dyn Communicator>>,
    /// Whether it has ended. A [`Session`] holds the lock.
    ended: Mutex<bool>,
}

static JOB: OnceLock<Job> = OnceLock::new();

/// The job that this process has joined.
pub fn job() -> Option<&'static Job> {
    JOB.get()
}

/// The same, if it has other ranks.
pub fn job_of_several() -> Option<&'static Job> {
    job().filter(|job| job.place.size > 1)
}

/// The job, for work that could only have been made inside one.
pub fn joined() -> Result<&'static Job> {
    job().ok_or_else(|| Error::Internal("a collective was made outside a job".to_owned()))
}

impl Job {
    /// Makes this process one rank of a job, for the rest of its life.
    pub fn join(
        place: Place,
        transport: &'static dyn Transport,
        host: &'static dyn Communicator,
    ) -> &'static Self {
        let (devices, ended) = Default::default();
        JOB.get_or_init(|| Self { place, transport, host, devices, ended })
    }

    /// How many threads this rank's kernels should run on.
    pub fn threads(&self) -> usize {
        static WARNED: Once = Once::new();
        if let Some(warning) = &self.place.warning {
            WARNED.call_once(|| eprintln!("optask: warning: {warning}"));
        }
        self.place.cores
    }

    /// Has a device's communicator closed when the job ends.
    pub fn adopt(&self, communicator: &'static dyn Communicator) {
        lock(&self.devices).push(communicator);
    }

    /// Ends the job at once, for a failure of which the other ranks cannot be told.
    pub fn abort(&self, message: &str) -> ! {
        eprintln!("error: rank {}: {message}", self.place.rank);
        self.transport.abort()
    }
}
