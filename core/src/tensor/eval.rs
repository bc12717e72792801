//! Turns pending tensors into computed ones.

use std::sync::Arc;

use smallvec::SmallVec;

use super::effects::DRY_RUN_UPDATE;
use super::{Tensor, ambient, programs};
use crate::base::{Data, Error, Result};
use crate::capture::{self, BufferKind};
use crate::graph::{Snapshot, Status, Value};
use crate::runtime::{backend, made_in_dry_run};

const NO_CONTENTS: &str = "this depends on a tensor that has no contents, such as those that the body of \
    `scan` or `repeat` is given; a body cannot read them, and what it makes of them leaves it only by being returned";

/// Computes several tensors as one program, so that the work they share is done once.
pub fn eval<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    evaluate(&Vec::from_iter(tensors.into_iter().map(|tensor| &tensor.0)), &[])
}

impl Tensor {
    /// Computes the tensor now, if it is pending, and lets go of what it was made from.
    pub fn eval(&self) -> Result<()> {
        if self.0.status() == Status::Computed { Ok(()) } else { evaluate(&[&self.0], &[]) }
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
    if roots.iter().any(|root| root.status() == Status::Absent) {
        return Err(Error::message(NO_CONTENTS));
    }
    if !replacements.is_empty()
        && let Some(dry_run) = capture::dry_run()
        && replacements.iter().any(|(old, _)| old.id < dry_run.since)
    {
        return Err(Error::message(DRY_RUN_UPDATE));
    }
    let mut devices = SmallVec::<[_; 2]>::new();
    for root in roots {
        if !devices.contains(&root.device) {
            devices.push(root.device);
        }
    }
    let mut unfinished = Unfinished(replacements);
    for &device in &devices {
        let take = || Snapshot::of(roots.iter().copied().filter(|root| root.device == device));
        let mut snapshot = take();
        // Initial values get a program of their own, so that the first step is like every later one.
        if !snapshot.lasting.is_empty() {
            run(Snapshot::of(&std::mem::take(&mut snapshot).lasting))?;
            snapshot = take();
        }
        // A later device could still fail, after which nothing may have been overwritten.
        if devices.last() == Some(&device) && !replacements.is_empty() {
            snapshot.allow_overwrites(replacements.iter().copied());
        }
        snapshot.allow_updates_in_place();
        run(snapshot)?;
    }
    unfinished.0 = &[];
    Ok(())
}

/// Gives the old values back after an error or a panic, or whoever read them would wait for ever.
struct Unfinished<'a>(&'a [(&'a Arc<Value>, &'a Arc<Value>)]);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|(old, _)| old.give_back());
    }
}

fn run(snapshot: Snapshot) -> Result<()> {
    let Some(device) = snapshot.targets.first().map(|target| target.device) else { return Ok(()) };
    if snapshot.inputs.iter().any(|input| matches!(input, Data::Absent)) {
        return Err(Error::message(NO_CONTENTS));
    }
    let dry_run = capture::dry_run();
    if dry_run.is_none() && snapshot.inputs.iter().any(Data::is_phantom) {
        return Err(made_in_dry_run());
    }
    if capture::is_active() {
        show_inputs(&snapshot);
    }
    let program = match dry_run {
        Some(_) => backend(device)?.compile_dry(&snapshot.graph)?,
        None => programs::find(device, &snapshot)?,
    };
    let buffers = ambient::isolated(|| program.run(&snapshot));
    let buffers = buffers.map_err(|failure| failure.named(&snapshot))?;
    for (target, data) in snapshot.targets.iter().zip(buffers.into_iter().map(Data::Buffer)) {
        match &dry_run {
            Some(dry_run) if target.id < dry_run.since => target.pretend(data, dry_run),
            Some(_) => target.fulfil(data),
            None => {
                target.fulfil(data);
                target.share_with_original();
            }
        }
    }
    Ok(())
}

/// Tells captures of the buffers from before their start that a program reads.
fn show_inputs(snapshot: &Snapshot) {
    for (data, leaf) in snapshot.inputs.iter().zip(&snapshot.graph.leaves) {
        if let Data::Buffer(buffer) = data {
            capture::follow(buffer, || (BufferKind::Earlier, leaf.ty.to_string(), None));
        }
    }
}
