//! The parts of the examples that are not about tensors. These are those of `train`, and the others name their own.

mod command;
mod corpus;
mod progress;
mod report;
mod saver;
mod text;

use std::process::ExitCode;

use clap::Parser;
pub use command::{at_least_one, print};
pub use corpus::Corpus;
pub use progress::Progress;
pub use report::Reporter;
pub use saver::{Flags, Saver};

/// Runs `train` with the command line's options, on every rank if there are several. After a signal, the
/// status is the one that a shell would give.
pub fn run<O: Parser>(train: impl FnOnce(&O) -> optask::Result<()>) -> ExitCode {
    optask::distributed::run(|_| match O::try_parse().map(|options| train(&options)) {
        Err(usage) => {
            _ = command::speaks().then(|| usage.print());
            Ok(ExitCode::from(usage.exit_code() as u8))
        }
        Ok(result) => match (result, saver::signal()) {
            (Err(error), Some(signal)) => {
                command::note(format!("interrupted: {error}"));
                Ok(ExitCode::from(128 + signal))
            }
            (result, _) => result.map(|()| ExitCode::SUCCESS),
        },
    })
}
