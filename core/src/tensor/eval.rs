//! Turns pending tensors into computed ones.

use std::sync::Arc;

use smallvec::SmallVec;

use super::catch_up::after_filling;
use super::replace::Replacement;
use super::{Tensor, ambient, programs};
use crate::base::{Data, Error, NoFork, Result};
use crate::capture::{self, BufferKind};
use crate::graph::{Claims, Kept, Snapshot, Status, Value};
use crate::runtime::{Failure, Overwrite, backend, made_in_dry_run};

const NO_CONTENTS: &str = "this depends on a tensor that has no contents, such as those that the body of \
    `scan` or `repeat` is given; a body cannot read them, and what it makes of them leaves it only by being returned";

const LOST: &str = "this depends on a parameter that was lost when its device failed in the middle of an \
    update; restore a checkpoint";

/// Finds the values that are computed before the rest of a snapshot.
type Earlier = fn(&Snapshot) -> Vec<Arc<Value>>;

/// Initial values, what a loop has carried here and the data that it samples get programs of their own, so
/// that each step is like every other.
const EARLIER: [(Earlier, Kept); 3] = [
    (|snapshot| snapshot.lasting.clone(), Kept::Shared),
    (Snapshot::carried, Kept::Shared),
    (Snapshot::sampled, Kept::Long),
];

/// Computes several tensors as one program, so that the work they share is done once.
pub fn eval<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    let roots = Vec::from_iter(tensors.into_iter().map(|tensor| &tensor.0));
    evaluate(&roots, Kept::Shared, None).map(after_filling)
}

impl Tensor {
    /// Computes the tensor now, if it is pending, and lets go of what it was made from.
    pub fn eval(&self) -> Result<()> {
        if self.0.status() == Status::Computed { Ok(()) } else { eval([self]) }
    }
}

/// The pending work behind `tensors`.
pub fn snapshot(tensors: &[Tensor]) -> Snapshot {
    let mut snapshot = Snapshot::of(tensors.iter().map(|tensor| &tensor.0), Kept::Shared);
    snapshot.settle_steady_leaves();
    snapshot
}

/// Computes `roots`, among which are the new values of `replacement`. Gives the bytes of new memory that
/// it has filled.
pub(super) fn evaluate(
    roots: &[&Arc<Value>],
    kept: Kept,
    mut replacement: Option<&mut Replacement<'_>>,
) -> Result<usize> {
    let mut devices = SmallVec::<[_; 2]>::new();
    let no_fork = NoFork::begin();
    for root in roots {
        match root.status() {
            Status::Absent => return Err(Error::message(NO_CONTENTS)),
            Status::Lost => return Err(Error::message(LOST)),
            Status::Pending if !devices.contains(&root.device) => devices.push(root.device),
            Status::Pending | Status::Computed | Status::Scalar => {}
        }
    }
    drop(no_fork);
    let mut filled = 0;
    for &device in &devices {
        let take = || Snapshot::of(roots.iter().copied().filter(|it| it.device == device), kept);
        let mut snapshot = take();
        for (earlier, kept) in EARLIER {
            let earlier = earlier(&snapshot);
            if !earlier.is_empty() {
                drop(snapshot);
                filled += run(Snapshot::of(&earlier, kept), None)?;
                drop(earlier);
                snapshot = take();
            }
        }
        // A later device could still fail, after which nothing may have been overwritten.
        filled += run(snapshot, replacement.take_if(|_| devices.last() == Some(&device)))?;
    }
    Ok(filled)
}

fn run(mut snapshot: Snapshot, mut replacement: Option<&mut Replacement<'_>>) -> Result<usize> {
    let Some(device) = snapshot.targets.first().map(|target| target.device) else { return Ok(0) };
    if snapshot.inputs.iter().any(|input| matches!(input, Data::Absent)) {
        return Err(Error::message(if snapshot.is_lost { LOST } else { NO_CONTENTS }));
    }
    let dry_run = capture::dry_run();
    if dry_run.is_none() && snapshot.inputs.iter().any(Data::is_phantom) {
        return Err(made_in_dry_run());
    }
    let asked = snapshot.targets.len();
    snapshot.use_residuals(dry_run.is_some());
    snapshot.keep_residuals();
    if capture::is_active() {
        show_inputs(&snapshot);
    }
    let replaced = replacement.as_ref().map_or_else(Vec::new, |it| it.offer(&mut snapshot));
    snapshot.offer_windows();
    snapshot.settle_steady_leaves();
    let program = match dry_run {
        Some(_) => backend(device)?.compile_dry(&snapshot.graph, programs::planner().as_deref())?,
        None => programs::find(device, &snapshot)?,
    };
    let mut lineages = snapshot.lineages(&replaced).into_iter();

    let (mut windows, mut parameters, mut reused) = (Claims::default(), Claims::default(), 0);
    let mut claim = |kind, leaves: &[usize]| {
        let granted = match (kind, &mut replacement) {
            (Overwrite::Parameter, Some(it)) => snapshot.claim(leaves, it.lock(), &mut parameters),
            _ => snapshot.claim(leaves, [].into_iter(), &mut windows),
        };
        let leaves = leaves.iter().zip(&granted).filter(|(_, granted)| **granted);
        reused += leaves.map(|(&leaf, _)| snapshot.graph.leaves[leaf].ty.bytes()).sum::<usize>();
        granted
    };
    let buffers = match ambient::isolated(|| program.run(&snapshot, &mut claim)) {
        Ok(buffers) => buffers,
        Err(failure) => {
            if let Failure::Midway(_) = failure {
                parameters.lose();
            }
            return Err(failure.named(&snapshot));
        }
    };
    let filled = buffers.iter().map(|buffer| buffer.bytes()).fold(0, usize::saturating_add);
    for (target, data) in snapshot.targets.iter().zip(buffers.into_iter().map(Data::Buffer)) {
        let lineage = lineages.next().flatten();
        match &dry_run {
            Some(dry_run) if target.birth() < dry_run.since => target.pretend(data, dry_run),
            _ => {
                target.fulfil(data, lineage);
                target.share_with_original(dry_run.as_deref());
            }
        }
    }
    snapshot.store_residuals(asked);
    if dry_run.is_none() {
        snapshot.mark_as_run();
        windows.keep();
        parameters.keep();
    }
    Ok(filled - reused)
}

/// Tells captures of the buffers from before their start that a program reads.
fn show_inputs(snapshot: &Snapshot) {
    for (data, leaf) in snapshot.inputs.iter().zip(&snapshot.graph.leaves) {
        if let Data::Buffer(buffer) = data {
            capture::follow(buffer, || (BufferKind::Earlier, leaf.ty.to_string(), None));
        }
    }
}
