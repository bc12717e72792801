//! The processes that take turns. Each answers a line of text with a line of numbers.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use optask::{Device, Error, Result};

/// With these glibc keeps freed memory, which spares PyTorch fresh pages.
const KEEP_MEMORY: [(&str, &str); 2] =
    [("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "17179869184")];

/// A child process, which is ended when this is dropped.
pub struct Process {
    child: Child,
    answers: Receiver<String>,
    /// How long an answer may take.
    patience: Duration,
}

impl Process {
    /// PyTorch's side, which takes seconds to start, and so serves every case. A relative `script` is found from
    /// `benches/peers`. Without a `python` that has the packages, they are installed.
    pub fn peer(python: Option<&Path>, script: &Path, device: Device) -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut command = Command::new(python.unwrap_or(&root.join("../benches/peers/run")));
        match python {
            Some(_) => command.arg(root.join("../benches/peers").join(script)),
            None => command.arg("torch numpy safetensors").arg(script),
        };
        command.env("TWINS_DEVICE", device.to_string()).env("PYTHONPATH", root.join("twins"));
        // The second keeps PyTorch's profiler quiet.
        command.envs([("PYTHONDONTWRITEBYTECODE", "1"), ("KINETO_LOG_LEVEL", "6")]);
        Self::start(command.envs(KEEP_MEMORY), Duration::MAX)
    }

    /// Runs `command`, whose answers may each take as long as `patience`.
    pub fn start(command: &mut Command, patience: Duration) -> Result<Self> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| {
            Error::message(format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (sender, answers) = channel();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { child, answers, patience })
    }

    /// Sends a line, and gives the numbers that answer it.
    pub fn ask<const N: usize>(&mut self, request: &str) -> Result<[f64; N]> {
        // If it has ended, the missing answer says why.
        writeln!(self.child.stdin.as_ref().expect("it is piped"), "{request}").ok();
        let answer = self.answers.recv_timeout(self.patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => {
                Error::message(format!("unfinished after {:?}", self.patience))
            }
            RecvTimeoutError::Disconnected => self.last_words(),
        })?;
        let numbers = answer.split(' ').map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>();
        numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| Error::message(answer))
    }

    fn last_words(&mut self) -> Error {
        let mut words = String::new();
        self.child.stderr.take().map(|mut stderr| stderr.read_to_string(&mut words));
        match (words.trim(), self.child.wait()) {
            ("", Ok(status)) => Error::message(format!("a process ended with {status}")),
            (words, _) => Error::message(words.replace('\n', " ")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
