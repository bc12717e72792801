//! The command line and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use optask::Error;

/// Parses a size on the command line.
pub fn at_least_one(text: &str) -> Result<usize, String> {
    const LARGEST: usize = 1 << 24;
    text.parse()
        .ok()
        .filter(|size| (1..=LARGEST).contains(size))
        .ok_or_else(|| format!("it must be a whole number from 1 to {LARGEST}"))
}

/// Prints a result. `println!` would panic on a closed pipe or a full disk.
pub fn print(line: impl Display) -> optask::Result<()> {
    writeln!(io::stdout(), "{line}")
        .map_err(|error| Error::message(format!("cannot write to standard output: {error}")))
}

pub fn exit(result: optask::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
