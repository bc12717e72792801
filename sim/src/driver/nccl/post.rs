//! Carries messages between the processes of a communicator, as files in one temporary folder.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use crate::driver::properties::number;
use crate::driver::status::{Code, Error, Outcome, refuse};

/// A real collective would wait for ever.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const NAP: Duration = Duration::from_micros(500);

/// How the name of every folder starts.
const PREFIX: &str = "optask-sim-nccl-";

pub struct Post {
    folder: PathBuf,
    pub rank: usize,
    pub size: usize,
    sent: usize,
    received: usize,
    /// How many messages get through before the network fails.
    delivered: usize,
}

fn failed(error: io::Error) -> Error {
    Error::new(Code::UNKNOWN, format!("cannot reach the other ranks through files: {error}"))
}

impl Post {
    /// A name that no other communicator has.
    pub fn new_name() -> String {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        format!("{PREFIX}{}-{time}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn open(name: &str, rank: usize, size: usize) -> Outcome<Self> {
        let is_number = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || c == '-');
        if !name.strip_prefix(PREFIX).is_some_and(is_number) {
            return refuse(Code::INVALID_VALUE, "the id is not from ncclGetUniqueId");
        }
        let delivered =
            number("OPTASK_SIM_NCCL_MESSAGES")?.map_or(usize::MAX, |count| count as usize);
        Ok(Self {
            delivered,
            folder: std::env::temp_dir().join(name),
            rank,
            size,
            sent: 0,
            received: 0,
        })
    }

    /// Sends `bytes` to every rank, this one too. `call` must be the same on all.
    pub fn send(&mut self, call: &str, bytes: &[u8]) -> Outcome {
        let message = [call.as_bytes(), b"\n", bytes].concat();
        let partial = self.folder.join(format!("partial.{}", self.rank));
        fs::create_dir_all(&self.folder).map_err(failed)?;
        for rank in (0..self.size).filter(|_| self.sent < self.delivered) {
            let path = self.folder.join(format!("{}.{}.{rank}", self.sent, self.rank));
            fs::write(&partial, &message)
                .and_then(|()| fs::rename(&partial, path))
                .map_err(failed)?;
        }
        self.sent += 1;
        Ok(())
    }

    fn path(&self, number: usize, sender: usize) -> PathBuf {
        self.folder.join(format!("{number}.{sender}.{}", self.rank))
    }

    /// Whether the next `count` calls can be received without waiting.
    pub fn has_arrived(&self, count: usize) -> bool {
        count == 0 || (0..self.size).all(|rank| self.path(self.received + count - 1, rank).exists())
    }

    /// The bytes that each rank sent with the oldest call that has not been received.
    pub fn receive(&mut self, call: &str) -> Outcome<Vec<Vec<u8>>> {
        let (number, start) = (self.received, Instant::now());
        self.received += 1;
        let take = |rank: usize| {
            let path = self.path(number, rank);
            while !path.exists() {
                if start.elapsed() > PATIENCE {
                    return refuse(
                        Code::LAUNCH_TIMEOUT,
                        format!("rank {rank} never came to {call}"),
                    );
                }
                thread::sleep(NAP);
            }
            let message = fs::read(&path).map_err(failed)?;
            fs::remove_file(path).map_err(failed)?;
            let mut parts = message.splitn(2, |&byte| byte == b'\n');
            match parts.next().map(String::from_utf8_lossy).unwrap_or_default() {
                theirs if theirs == call => Ok(parts.next().unwrap_or_default().to_vec()),
                theirs => {
                    refuse(Code::ILLEGAL_STATE, format!("{call} met {theirs} on rank {rank}"))
                }
            }
        };
        (0..self.size).map(take).collect()
    }
}

/// The last rank to go finds the folder empty.
impl Drop for Post {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.folder);
    }
}
