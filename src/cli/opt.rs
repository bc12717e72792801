//! `optask opt`

use std::io::{self, Read, Write};
use std::num::NonZeroU8;
use std::path::PathBuf;

use clap::Args;

use crate::__private::emit;
use crate::__private::passes::{PassManager, Report, lower, opt};
use crate::{Error, Result};

#[derive(Args)]
pub struct Opt {
    /// Kernel IR or a reproducer; - is standard input
    file: PathBuf,
    /// Passes to run, as in `func(simplify,cse),dead-functions`, or `lower` for all that a kernel gets
    #[arg(long, value_name = "TEXT")]
    pipeline: Option<String>,
    /// Prints the C or CUDA source of the lowered result, in place of its IR
    #[arg(long)]
    source: bool,
    /// Prints the IR to standard error after each pass that changes it
    #[arg(long)]
    dump: bool,
    /// Prints the time of each pass to standard error
    #[arg(long)]
    timing: bool,
    /// How many functions to work on at once [default: one for each processor]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU8>,
    /// Where a failing pipeline leaves a file that replays it
    #[arg(long, value_name = "DIR")]
    reproducer: Option<PathBuf>,
}

impl Opt {
    pub fn execute(self) -> Result<()> {
        let text = self.read()?;
        let manager = PassManager {
            threads: self.threads.map(|count| count.get().into()),
            verify: true,
            dump: self.dump,
            reproducer_dir: self.reproducer,
        };
        let mut report = Report::default();
        let modules = opt(&text, self.pipeline.as_deref(), &manager, &mut report);
        let timing = if self.timing { report.timing_table() } else { String::new() };
        let _ = write!(io::stderr(), "{}{timing}", report.log);
        let mut texts = Vec::new();
        for mut module in modules? {
            texts.push(if self.source {
                lower(&mut module)?;
                emit::source(&module)
            } else {
                module.to_string()
            });
        }
        super::print(&texts.join("\n"))
    }

    /// Bytes that are not UTF-8 are left for the parser to point at.
    fn read(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let read = match self.file.to_str() {
            Some("-") => io::stdin().read_to_end(&mut bytes),
            _ => std::fs::File::open(&self.file).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        read.map_err(|error| {
            Error::message(format!("cannot read {}: {error}", self.file.display()))
        })?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
