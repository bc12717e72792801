//! The command line and the exit status.

use std::process::ExitCode;

/// Parses a size on the command line.
pub fn at_least_one(text: &str) -> Result<usize, String> {
    const LARGEST: usize = 1 << 24;
    text.parse()
        .ok()
        .filter(|size| (1..=LARGEST).contains(size))
        .ok_or_else(|| format!("it must be a whole number from 1 to {LARGEST}"))
}

pub fn exit(result: optask::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
