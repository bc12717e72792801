//! The parts of the examples that are not about tensors. `train` uses all, and the others some.

mod command;
mod corpus;
mod progress;
mod report;
mod sampling;
mod saver;
mod text;

use std::process::ExitCode;

pub use command::{at_least_one, print};
pub use corpus::{Batch, Corpus};
pub use progress::Progress;
pub use report::Reporter;
pub use sampling::draw;
pub use saver::{Flags, Saver};

/// Reports how a run ended. After a signal, the status is the one that a shell would give.
pub fn exit(result: optask::Result<()>) -> ExitCode {
    match (result, saver::signal()) {
        (Err(error), Some(signal)) => {
            eprintln!("interrupted: {error}");
            ExitCode::from(128 + signal)
        }
        (result, _) => command::exit(result),
    }
}
