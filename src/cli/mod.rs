//! The command line, over every operator that is linked into the program.

mod check;
mod describe;
mod doctor;
mod emit;
mod export;
mod files;
mod ops;
mod opt;
mod plans;
mod profile;
mod run;
mod subject;
mod tune;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::testing::without_location;
use crate::{Device, Error, Result};

/// Lists, explains, runs and checks tensor operators.
#[derive(Parser)]
#[command(name = "optask", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Lists the registered operators
    Ops,
    /// Shows an operator's documentation, formula, signatures and derived backward
    Describe(describe::Describe),
    /// Applies an operator to a safetensors file, and writes one
    Run(run::Run),
    /// Prints a stage of compiling an operator for given shapes
    Emit(emit::Emit),
    /// Compiles an operator for all sizes, into a library with a C header and a Python package
    Export(export::Export),
    /// Times an operator and its backward, on a file's tensors or random ones, and counts their memory
    Profile(profile::Profile),
    /// Times other plans for an operator's kernels, and keeps the best in the kernel cache
    Tune(tune::Tune),
    /// Compares values with the reference interpreter, and gradients with finite differences
    Check(check::Check),
    /// Parses and verifies kernel IR, runs passes on it, and prints it
    Opt(opt::Opt),
    /// Says which compiler, vector unit, driver and libraries were found, and how to get the rest
    Doctor,
}

/// Runs the command that the process was given. It is the whole of the `optask` binary, so a crate
/// whose `main` calls it gets the same commands over its own operators too.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     optask::cli::main()
/// }
/// ```
pub fn main() -> ExitCode {
    let command = match CommandLine::try_parse() {
        Ok(line) => line.command,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { 2 } else { 0 });
        }
    };
    let outcome = match command {
        Command::Ops => ops::execute(),
        Command::Describe(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Emit(command) => command.execute(),
        Command::Export(command) => command.execute(),
        Command::Profile(command) => command.execute(),
        Command::Tune(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Opt(command) => command.execute(),
        Command::Doctor => doctor::execute(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", without_location(&error));
            ExitCode::FAILURE
        }
    }
}

/// Writes to standard output. A reader that has stopped, such as `head`, is no failure.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::message(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

#[derive(Args)]
struct Arguments {
    /// Sets an argument of the operator; a list is written 1,-2
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = assignment)]
    pairs: Vec<(String, String)>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it needs a `=` after the name")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

#[derive(Args)]
struct DeviceChoice {
    /// cpu, cuda, cuda:N or reference [default: OPTASK_DEVICE, else cuda if it works, else cpu]
    #[arg(long)]
    device: Option<Device>,
}

impl DeviceChoice {
    fn scope<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.device.map_or_else(Device::current, Ok)?.scope(body)
    }
}
