//! Runs pipelines of passes.
//!
//! A function pass holds the only reference to its function, and a context that shows just the
//! signatures of the others, so functions run in parallel. Each thread writes to a [`Report`] of its
//! own, and reports are joined in the order of the functions. Nothing is locked, so a pass can run a
//! pipeline from inside itself, and the outcome is the same at any number of threads.

mod analysis;
mod context;
mod pipeline;
mod report;

use std::io::Write;
use std::path::PathBuf;

use crate::base::{Error, Result};
use crate::ir::{Module, verify};
pub use analysis::Analysis;
pub use context::{FunctionContext, ModuleContext};
pub use pipeline::{FunctionPass, FunctionPipeline, ModulePass, Outcome, Pipeline, Registry};
pub use report::{Report, Timing};

/// Starts the line of a reproducer that holds its pipeline.
pub(super) const PIPELINE_COMMENT: &str = "// pipeline: ";

/// How to run pipelines.
#[derive(Clone, Debug)]
pub struct PassManager {
    /// With `None`, functions run on whatever cores are spare.
    pub threads: Option<usize>,
    /// Verify the input, and the result of each pass that changes it.
    pub verify: bool,
    /// Add the IR to the report after each pass that changes it.
    pub dump: bool,
    /// Where a failure leaves its input and pipeline, in a new file that `optask opt` replays.
    pub reproducer_dir: Option<PathBuf>,
}

impl Default for PassManager {
    fn default() -> Self {
        Self { threads: None, verify: cfg!(debug_assertions), dump: false, reproducer_dir: None }
    }
}

impl PassManager {
    /// Runs `pipeline`. After an error, `module` is in no particular state, and `report` holds
    /// what happened up to then.
    pub fn run(&self, pipeline: &Pipeline, module: &mut Module, report: &mut Report) -> Result<()> {
        let input = self.reproducer_dir.as_ref().map(|dir| (dir, module.clone()));
        let verified = if self.verify { verify(module) } else { Ok(()) };
        let result = verified.and_then(|()| ModuleContext::new(self, report).run(pipeline, module));
        let (Err(error), Some((dir, input))) = (&result, input) else { return result };
        let saved =
            tempfile::Builder::new().prefix("optask-").suffix(".ir").tempfile_in(dir).and_then(
                |mut file| {
                    write!(file, "{PIPELINE_COMMENT}{pipeline}\n{input}")?;
                    Ok(file.keep()?.1)
                },
            );
        Err(Error::Compile(match saved {
            Ok(path) => format!("{error}\nto replay this: optask opt {}", path.display()),
            Err(cause) => {
                format!("{error}\ncannot write a reproducer in {}: {cause}", dir.display())
            }
        }))
    }

    /// Runs `pipeline` on the function called `name`, and leaves the others alone.
    pub fn run_on_function(
        &self,
        pipeline: &FunctionPipeline,
        module: &mut Module,
        name: &str,
        report: &mut Report,
    ) -> Result<()> {
        if self.verify {
            verify(module)?;
        }
        ModuleContext::new(self, report).run_on_function(pipeline, module, name)
    }
}
