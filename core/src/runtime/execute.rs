//! Feeds the thunks of a program to a device's queue.

use std::time::Instant;

use super::engine::{Engine, Queue};
use super::frame::Frame;
use super::plan::STATUS_WORDS;
use super::program::Program;
use super::thunk::{Location, Thunk};
use super::{Failure, settings};

pub fn execute<'a, E: Engine>(
    program: &'a Program<E>,
    mut queue: E::Queue<'a>,
    frame: &Frame<'_>,
) -> Result<(), Failure> {
    queue.write(frame.address(Location::Word(0)), frame.words().as_flattened())?;
    let timed = settings::debug_level()? >= 1;
    let mut run = Run { program, queue, frame, unchecked: false, timed };
    program.plan.thunks.iter().try_for_each(|thunk| run.thunk(thunk))?;
    run.check()?;
    Ok(run.queue.finish()?)
}

struct Run<'a, 'f, E: Engine> {
    program: &'a Program<E>,
    queue: E::Queue<'a>,
    frame: &'f Frame<'f>,
    /// Whether a check has been queued since the status was last read.
    unchecked: bool,
    timed: bool,
}

impl<E: Engine> Run<'_, '_, E> {
    fn thunk(&mut self, thunk: &Thunk) -> Result<(), Failure> {
        let start = self.timed.then(Instant::now);
        match thunk {
            Thunk::Launch(launch) => {
                let kernel = &self.program.kernels[launch.kernel];
                self.queue.launch(kernel, launch.invocation, &launch.arguments, self.frame)?;
                self.unchecked |= launch.can_fail;
                if E::IS_SYNCHRONOUS {
                    self.check()?;
                }
            }
            Thunk::Native(native) => {
                self.check()?;
                self.queue.native(native, self.frame).map_err(|error| Failure::Step {
                    step: native.step,
                    message: error.to_string(),
                })?;
            }
        }
        if let Some(start) = start {
            self.status()?;
            let label = match thunk {
                Thunk::Launch(launch) => launch.label.clone(),
                Thunk::Native(native) => native.operation.label(),
            };
            eprintln!("optask: {:10.1} us  {label}", start.elapsed().as_secs_f64() * 1e6);
        }
        Ok(())
    }

    /// Waits for the work so far.
    fn status(&mut self) -> Result<[i64; STATUS_WORDS], Failure> {
        let mut status = [0; STATUS_WORDS];
        let address = self.frame.address(Location::Word(0));
        self.queue.read(address, bytemuck::cast_slice_mut(&mut status))?;
        Ok(status)
    }

    /// Fails if one of the checks so far did.
    fn check(&mut self) -> Result<(), Failure> {
        if !std::mem::take(&mut self.unchecked) {
            return Ok(());
        }
        let [code, offender] = self.status()?;
        let checks = &self.program.plan.checks;
        match usize::try_from(code - 1).ok().and_then(|check| checks.get(check)) {
            Some((step, fault)) => {
                Err(Failure::Step { step: *step, message: fault.message(offender) })
            }
            None => Ok(()),
        }
    }
}
