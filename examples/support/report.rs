//! Writes a page about one training step.

use std::ops::Range;
use std::path::PathBuf;

use optask::profile::capture;
use optask::{Error, Result};

use super::command::speaks;

pub struct Reporter {
    /// The file, and the step that it is about.
    plan: Option<(PathBuf, u64)>,
}

impl Reporter {
    /// It picks an early one of `steps`, but not the first, which also compiles. Of several ranks, only the
    /// first reports.
    pub fn new(file: Option<PathBuf>, steps: &Range<u64>) -> Result<Self> {
        match (file, steps.clone().take(3).last()) {
            (Some(_), None) => {
                Err(Error::message("--report needs a step, and none is left to run"))
            }
            (file, step) => Ok(Self { plan: file.zip(step).filter(|_| speaks()) }),
        }
    }

    pub fn step<T>(&self, step: u64, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some((file, _)) = self.plan.as_ref().filter(|(_, chosen)| *chosen == step) else {
            return run();
        };
        let (result, seen) = capture(run)?;
        seen.titled(format!("train, step {}", step + 1)).save_html(file)?;
        Ok(result)
    }
}
