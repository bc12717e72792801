//! Turns pending tensors into computed ones.

use std::sync::Arc;

use super::{Tensor, programs};
use crate::base::{Data, Error, Result};
use crate::graph::{Snapshot, Value};
use crate::runtime::Failure;

const NO_CONTENTS: &str = "this depends on a tensor that has no contents, such as those that the body of \
    `scan` or `repeat` is given; a body cannot read them, and what it makes of them leaves it only by being returned";

/// Computes several tensors as one program, so that the work they share is done once.
pub fn eval<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    evaluate(&Vec::from_iter(tensors.into_iter().map(|tensor| &tensor.0)), &[])
}

impl Tensor {
    /// Computes the tensor now, if it is pending, and lets go of what it was made from.
    pub fn eval(&self) -> Result<()> {
        evaluate(&[&self.0], &[])
    }
}

/// The pending work behind `tensors`.
pub fn snapshot(tensors: &[Tensor]) -> Snapshot {
    Snapshot::of(tensors.iter().map(|tensor| &tensor.0))
}

/// Computes `roots`. In each of `replacements`, the second value may take the buffer of the first.
pub(super) fn evaluate(
    roots: &[&Arc<Value>],
    replacements: &[(&Arc<Value>, &Arc<Value>)],
) -> Result<()> {
    if roots.iter().any(|root| matches!(root.data(), Some(Data::Absent))) {
        return Err(Error::message(NO_CONTENTS));
    }
    let mut devices: Vec<_> = roots.iter().map(|root| root.device).collect();
    while let Some(&device) = devices.first() {
        devices.retain(|&other| other != device);
        let take = || Snapshot::of(roots.iter().copied().filter(|root| root.device == device));
        let mut snapshot = take();
        // Initial values get a program of their own, so that the first step is like every later one.
        if !snapshot.lasting.is_empty() {
            run(Snapshot::of(&std::mem::take(&mut snapshot).lasting))?;
            snapshot = take();
        }
        // A later device could still fail, after which nothing may have been overwritten.
        if devices.is_empty() && !replacements.is_empty() {
            snapshot.allow_overwrites(replacements.iter().copied());
        }
        snapshot.allow_updates_in_place();
        run(snapshot)?;
    }
    Ok(())
}

/// Names the operator and the line behind a failure.
pub(super) fn blame(snapshot: &Snapshot, failure: Failure) -> Error {
    match failure {
        Failure::Step { step, message } => {
            let origin = snapshot.origin(step);
            Error::invalid_at(origin.operator, message, origin.site)
        }
        Failure::Device(error) => error,
    }
}

fn run(snapshot: Snapshot) -> Result<()> {
    let Some(device) = snapshot.targets.first().map(|target| target.device) else { return Ok(()) };
    if snapshot.inputs.iter().any(|input| matches!(input, Data::Absent)) {
        return Err(Error::message(NO_CONTENTS));
    }
    let program = programs::find(device, &snapshot)?;
    let buffers = program.run(&snapshot.inputs).map_err(|failure| blame(&snapshot, failure))?;
    snapshot
        .targets
        .iter()
        .zip(buffers)
        .for_each(|(target, buffer)| target.fulfil(Data::Buffer(buffer)));
    Ok(())
}
