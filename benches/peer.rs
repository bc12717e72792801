//! The process that runs PyTorch. It takes seconds to start, so it serves all rounds of a row.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use optask::{Error, Result};

/// A file of `benches/peers`, and what must be installed for it.
pub struct Script {
    pub file: &'static str,
    pub packages: &'static str,
}

/// With these glibc keeps freed memory, which spares PyTorch fresh pages.
const KEEP_MEMORY: [(&str, &str); 2] =
    [("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "17179869184")];

pub struct Peer {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    /// Returns once it has said that it is ready. It writes what it computes to `place`, which is its last argument.
    pub fn start<const N: usize>(
        python: Option<&Path>,
        script: Script,
        arguments: [&str; N],
        place: &Path,
    ) -> Result<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers");
        let mut command = Command::new(python.unwrap_or(&folder.join("run")));
        match python {
            Some(_) => command.arg(folder.join(script.file)),
            None => command.args([script.packages, script.file]),
        };
        command.args(arguments).arg(place).env("PYTHONDONTWRITEBYTECODE", "1");
        command.envs(KEEP_MEMORY).env("HF_HUB_DISABLE_PROGRESS_BARS", "1");
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = started.map_err(|error| {
            Error::message(format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut peer = Self { process, answers };
        peer.answer().map(|_| peer)
    }

    pub fn ask(&mut self, request: &str) -> Result<String> {
        writeln!(self.process.stdin.as_ref().expect("it is piped"), "{request}")
            .map_err(Error::message)?;
        self.answer()
    }

    /// The answer as a number, such as the seconds of the work that was asked for.
    pub fn number(&mut self, request: &str) -> Result<f64> {
        self.ask(request)?.trim().parse().map_err(Error::message)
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
