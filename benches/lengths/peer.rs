//! The process that runs PyTorch. It takes seconds to start, so it serves all rounds of a row.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use optask::{Error, Result};

const SCRIPT: &str = "with_transformers.py";

/// With these glibc keeps freed memory, which spares PyTorch fresh pages.
const KEEP_MEMORY: [(&str, &str); 2] =
    [("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "17179869184")];

pub struct Peer {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    /// Returns once the peer has written the row's [`Case`](crate::case::Case) to `case`.
    pub fn start(python: Option<&Path>, row: &str, count: usize, case: &Path) -> Result<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers");
        let mut command = Command::new(python.unwrap_or(&folder.join("run")));
        match python {
            Some(_) => command.arg(folder.join(SCRIPT)),
            None => command.args(["torch transformers gguf", SCRIPT]),
        };
        command.args([row, &count.to_string()]).arg(case);
        command.envs(KEEP_MEMORY).env("HF_HUB_DISABLE_PROGRESS_BARS", "1");
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = started.map_err(|error| {
            Error::message(format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut peer = Self { process, answers };
        peer.answer().map(|_| peer)
    }

    /// Has it do the row's work once, or the `part` of that name, and tells how long that took.
    pub fn seconds(&mut self, part: &str) -> Result<f64> {
        writeln!(self.process.stdin.as_ref().expect("it is piped"), "{part}")
            .map_err(Error::message)?;
        self.answer()?.trim().parse().map_err(Error::message)
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.answers.read_line(&mut line).map_err(Error::message)? == 0 {
            let status = self.process.wait().map_err(Error::message)?;
            return Err(Error::message(format!("PyTorch's side ended with {status}")));
        }
        Ok(line)
    }
}

impl Drop for Peer {
    /// Waiting closes its input, which ends it. It then cannot disturb the next measurement.
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}
