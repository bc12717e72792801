//! The thread by which the ranks show each other that they are still there.
//!
//! A beat is a small all-reduce, on a communicator of its own. It goes on whatever the rank is doing, so
//! one that compiles, loads or saves for hours still answers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

use super::waiting::in_turn;
use super::watchdog::{TALLIES, Watchdog};

const BETWEEN_BEATS: Duration = Duration::from_millis(250);
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

/// What a rank gives for a timeout that it has not set.
const UNSET: u64 = u32::MAX as u64 + 1;

pub struct Heartbeat {
    is_ending: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Heartbeat {
    /// All ranks call this together.
    pub fn spawn(watchdog: Watchdog) -> io::Result<Self> {
        let (is_ending, (connected, connection)) = (Arc::<AtomicBool>::default(), channel());
        let flag = is_ending.clone();
        let beat_to_the_end = move || {
            let ranks = in_turn(|| SimpleCommunicator::world().duplicate());
            _ = connected.send(());
            while !beat(&ranks, &watchdog, flag.load(Ordering::Relaxed)) {
                if !flag.load(Ordering::Relaxed) {
                    thread::park_timeout(BETWEEN_BEATS);
                }
            }
            in_turn(|| drop(ranks));
        };
        let thread =
            thread::Builder::new().name("optask-heartbeat".to_owned()).spawn(beat_to_the_end)?;
        // Making the communicator is a collective, which must come before any other on every rank.
        connection.recv().map_err(io::Error::other)?;
        Ok(Self { is_ending, thread })
    }

    /// Waits for the first beat at which all ranks have called this.
    pub fn stop(self) {
        self.is_ending.store(true, Ordering::Relaxed);
        self.thread.thread().unpark();
        _ = self.thread.join();
    }
}

/// Whether all ranks are ending.
fn beat(ranks: &SimpleCommunicator, watchdog: &Watchdog, is_ending: bool) -> bool {
    let [on_host, on_gpu] = TALLIES.map(|tally| tally.begun());
    let own = [is_ending.into(), watchdog.setting().unwrap_or(UNSET), on_host, on_gpu];
    let mut least = [0; 4];
    mpi::request::scope(|scope| {
        let (least, min) = (&mut least[..], SystemOperation::min());
        let mut request = in_turn(|| ranks.immediate_all_reduce_into(scope, &own[..], least, min));
        while let Err(unfinished) = in_turn(|| request.test()) {
            request = unfinished;
            thread::sleep(BETWEEN_LOOKS);
        }
    });
    let [are_ending, setting, begun @ ..] = least;
    watchdog.hear(Some(setting).filter(|&setting| setting != UNSET), begun);
    are_ending == 1
}
