//! The command line and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use optask::Error;
use optask::distributed::World;

/// Parses a size on the command line.
pub fn at_least_one(text: &str) -> Result<usize, String> {
    const LARGEST: usize = 1 << 24;
    text.parse()
        .ok()
        .filter(|size| (1..=LARGEST).contains(size))
        .ok_or_else(|| format!("it must be a whole number from 1 to {LARGEST}"))
}

/// Whether this process is the one that talks: the first of several ranks, or the only one.
pub fn speaks() -> bool {
    World::current().map_or(true, |world| world.is_first())
}

/// Prints a line of the log.
pub fn note(line: impl Display) {
    if speaks() {
        eprintln!("{line}");
    }
}

/// Prints a result. `println!` would panic on a closed pipe or a full disk.
#[allow(dead_code, reason = "`llama` prints in parts")]
pub fn print(line: impl Display) -> optask::Result<()> {
    print_part(format_args!("{line}\n"))
}

/// The same for a part of a line, which is shown at once.
pub fn print_part(part: impl Display) -> optask::Result<()> {
    if !speaks() {
        return Ok(());
    }
    write!(io::stdout(), "{part}")
        .and_then(|()| io::stdout().flush())
        .map_err(|error| Error::message(format!("cannot write to standard output: {error}")))
}

#[allow(dead_code, reason = "`train` ends through `distributed::run`")]
pub fn exit(result: optask::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
