//! Ends this process once it has lost the other ranks.
//!
//! Its thread only reads counters and sleeps, so nothing that hangs inside MPI or NCCL can hold it up.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use super::super::launch::fail;
use crate::__private::lock;
use crate::__private::ranks::{ON_GPU, ON_HOST, Tally};

const VARIABLE: &str = "OPTASK_RANK_TIMEOUT";
const DEFAULT_SECONDS: u64 = 300;

/// A transfer gets one more second for this many bytes, so that a slow network is not taken for a dead one.
const BYTES_PER_SECOND: u64 = 10_000_000;

/// Time is counted in ticks and not by a clock, so a job that is suspended as a whole loses none.
const TICK: Duration = Duration::from_millis(100);

pub const TALLIES: [&Tally; 2] = [&ON_HOST, &ON_GPU];

#[derive(Clone, Copy)]
pub enum Phase {
    Starting,
    Running { rank: usize },
    Ending,
    Over,
}

struct State {
    phase: Phase,
    /// The timeout in seconds, if one was set.
    setting: Option<u64>,
    /// How long ago the phase began, or all ranks last answered.
    silence: Duration,
    transfers: [Transfers; 2],
}

/// What is known of one of the [`TALLIES`].
#[derive(Clone, Copy, Default)]
struct Transfers {
    begun_by_all: u64,
    finished: u64,
    /// How long the next one has waited for the network alone.
    stuck: Duration,
}

#[derive(Clone)]
pub struct Watchdog(Arc<Mutex<State>>);

impl Watchdog {
    pub fn spawn() -> Result<Self, String> {
        let (phase, silence, transfers) = (Phase::Starting, Duration::ZERO, Default::default());
        let state = Arc::new(Mutex::new(State { phase, setting: setting()?, silence, transfers }));
        let watchdog = Self(state.clone());
        let watch = move || {
            while !matches!(lock(&state).phase, Phase::Over) {
                thread::sleep(TICK);
                lock(&state).tick().unwrap_or_else(|message| end(message));
            }
        };
        let thread = thread::Builder::new().name("optask-watchdog".to_owned()).spawn(watch);
        thread.map(|_| watchdog).map_err(|error| format!("cannot start a thread: {error}"))
    }

    pub fn setting(&self) -> Option<u64> {
        lock(&self.0).setting
    }

    pub fn enter(&self, phase: Phase) {
        let mut state = lock(&self.0);
        (state.phase, state.silence) = (phase, Duration::ZERO);
    }

    /// All ranks have answered, with the least of their settings and of their counts of begun transfers.
    pub fn hear(&self, setting: Option<u64>, begun: [u64; 2]) {
        let mut state = lock(&self.0);
        (state.setting, state.silence) = (setting, Duration::ZERO);
        state.transfers.iter_mut().zip(begun).for_each(|(known, begun)| known.begun_by_all = begun);
    }
}

fn setting() -> Result<Option<u64>, String> {
    let Some(text) = env::var_os(VARIABLE).filter(|text| !text.is_empty()) else { return Ok(None) };
    let text = text.to_string_lossy();
    let seconds = text.trim().parse::<u32>().ok().filter(|&seconds| seconds > 0);
    seconds.map(|seconds| Some(seconds.into())).ok_or_else(|| {
        format!(
            "{VARIABLE} must be a whole number of seconds from 1 to {}, but it is `{text}`",
            u32::MAX
        )
    })
}

impl State {
    /// The error says why the ranks are lost.
    fn tick(&mut self) -> Result<(), String> {
        let seconds = self.setting.unwrap_or(DEFAULT_SECONDS);
        let lost = |cause: String| {
            Err(format!(
                "the ranks have lost each other: {cause}. The network has failed, or a machine or a \
                 process has stopped. {VARIABLE} sets the seconds to wait"
            ))
        };
        self.silence += TICK;
        if self.silence.as_secs() >= seconds {
            return match self.phase {
                Phase::Starting => {
                    lost(format!("the start of MPI has not finished in {seconds} s"))
                }
                Phase::Running { rank } => lost(format!(
                    "rank {rank} has had no answer from some of the others for {seconds} s"
                )),
                Phase::Ending => lost(format!("the end of MPI has not finished in {seconds} s")),
                Phase::Over => Ok(()),
            };
        }
        for (known, tally) in self.transfers.iter_mut().zip(TALLIES) {
            let finished = tally.finished();
            let is_stuck = finished == known.finished && finished < known.begun_by_all;
            known.stuck = if is_stuck { known.stuck + TICK } else { Duration::ZERO };
            known.finished = finished;
            let (engine, allowed) = (tally.engine, seconds + tally.bytes() / BYTES_PER_SECOND);
            if known.stuck.as_secs() >= allowed {
                return lost(format!(
                    "all have begun an exchange through {engine}, and it has not finished in {allowed} s"
                ));
            }
        }
        Ok(())
    }
}

/// Standard error may lead over the dead network, and so may `MPI_Abort` and the exit handlers of MPI and
/// CUDA. So this waits for none of them. The other ranks have watchdogs of their own.
fn end(message: String) -> ! {
    if let Ok(speaker) = thread::Builder::new().spawn(|| fail(message)) {
        (0..20).take_while(|_| !speaker.is_finished()).for_each(|_| thread::sleep(TICK));
    }
    // SAFETY: it takes a number, and ends the process.
    unsafe { libc::_exit(1) }
}
