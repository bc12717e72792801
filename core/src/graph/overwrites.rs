//! Decides which buffers a run may overwrite, because no one could see them afterwards.
//!
//! A program is compiled for the overwrites that are *offered*. Each run then *claims* them, just before the
//! first, and works on a copy of a buffer that it cannot have. So nothing is locked while a program is
//! compiled, and who else holds a parameter is no part of it.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use smallvec::SmallVec;

use super::value::Claim;
use super::{Snapshot, Value, ValueId};
use crate::base::{Data, Thread};

/// What would become of one value of the graph after the run.
#[derive(Clone, Copy, Default)]
struct Fate {
    /// The references to it that are left, once the walk has come across it.
    holders: Option<usize>,
    /// Whether it is a target that drops its history, whoever holds it.
    forgets: bool,
}

/// The values that stand for one leaf. Only a parameter's can be several.
type Faces<'a> = SmallVec<[&'a Arc<Value>; 1]>;

/// The values whose buffers a run has taken. Dropping this gives them back as they were.
#[derive(Default)]
pub struct Claims(Vec<Arc<Value>>);

impl Claims {
    /// Says that the run has overwritten them, and that nothing leads to them any more.
    pub fn keep(mut self) {
        self.0.clear();
    }

    /// Says that the run has failed after it began to overwrite them.
    pub fn lose(mut self) {
        for value in self.0.drain(..) {
            let mut state = value.state();
            state.claim = Claim::Lost;
            let spoiled = state.data.replace(Data::Absent);
            drop(state);
            drop(spoiled);
        }
    }

    /// Takes the buffer of `faces`, if only they and `data` hold it.
    fn take(&mut self, faces: &Faces<'_>, data: &Data) -> bool {
        let Data::Buffer(buffer) = data else { return false };
        let before = self.0.len();
        for &face in faces {
            let mut state = face.state();
            let has_it = matches!(&state.data, Some(Data::Buffer(own)) if Arc::ptr_eq(own, buffer));
            if has_it && state.claim == Claim::Free {
                state.claim = Claim::Taken(Thread::current());
                self.0.push(face.clone());
            }
        }
        // Whoever comes to one of them from here on waits, and whoever came before is counted.
        if self.0.len() - before < faces.len() || Arc::strong_count(buffer) > faces.len() + 1 {
            drop(Self(self.0.split_off(before)));
            return false;
        }
        // The reads of the thread that let go last must come before the writes.
        fence(Ordering::Acquire);
        true
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        self.0.iter().for_each(|value| value.state().claim = Claim::Free);
    }
}

impl Snapshot {
    /// Offers each target that is an update the buffer of what it updates, if only the update holds
    /// that. Doing an update twice changes nothing, so no one can tell, not even after a failure.
    pub fn offer_windows(&mut self) {
        for output in 0..self.targets.len() {
            let ValueId::Result { step, .. } = self.graph.outputs[output] else { continue };
            let (application, step) =
                (&self.applications[step as usize], &self.graph.steps[step as usize]);
            if step.operation.is_update()
                && let ValueId::Leaf(leaf) = step.operands[0]
                && application.operands[0].version.get().is_none()
                && Arc::strong_count(&application.operands[0]) == 1
                && !self.targets[output].is_watched()
                && self.graph.overwrites.iter().all(|&(taken, _)| taken != output)
            {
                self.graph.overwrites.push((output, leaf as usize));
                self.graph.disposable.push(leaf as usize);
            }
        }
    }

    /// Offers each new value of a parameter the buffer of the old one, given as its leaf.
    pub fn offer_replacements<'a>(&mut self, pairs: impl Iterator<Item = (usize, &'a Arc<Value>)>) {
        let offers = pairs.filter_map(|(leaf, new)| Some((self.output_of(new)?, leaf)));
        let mut offers = Vec::from_iter(offers);
        offers.sort_unstable();
        offers.dedup_by_key(|&mut (output, _)| output);
        self.graph.overwrites = offers;
    }

    /// Tells which of `leaves` may be overwritten, and adds those to `claims`. The caller holds each of
    /// `owned` once, keeps others from it, and will let go of it if the run succeeds.
    pub fn claim<'a>(
        &self,
        leaves: &[usize],
        owned: impl Iterator<Item = &'a Arc<Value>>,
        claims: &mut Claims,
    ) -> Vec<bool> {
        let (mut fates, faces) = self.fates();
        for value in owned {
            if let Some(leaf) = self.leaf_of(value)
                && faces[leaf].iter().any(|face| Arc::ptr_eq(face, value))
            {
                fates[leaf].holders = fates[leaf].holders.and_then(|count| count.checked_sub(1));
            }
        }
        claims.0.reserve(leaves.len());
        let claim = |&leaf: &usize| {
            fates[leaf].holders == Some(0) && claims.take(&faces[leaf], &self.inputs[leaf])
        };
        leaves.iter().map(claim).collect()
    }

    /// Plays through what is dropped when the targets forget their history, consumers first. The fates
    /// are in the order of [`Places`](super::frozen::Places).
    fn fates(&self) -> (Vec<Fate>, Vec<Faces<'_>>) {
        let places = self.graph.places();
        let mut fates = vec![Fate::default(); places.count];
        let mut faces = vec![Faces::new(); self.graph.leaves.len()];
        for (target, &id) in self.targets.iter().zip(&self.graph.outputs) {
            let holders = Some(Arc::strong_count(target));
            fates[places.of(id)] = Fate { holders, forgets: !target.is_watched() };
        }
        for (step, application) in self.applications.iter().enumerate().rev() {
            let results = &fates[places.of_results(step)][..application.operation.results.len()];
            let letting_go = results.iter().filter(|fate| fate.forgets || fate.holders == Some(0));
            let is_dropped = Arc::strong_count(application) == 1 + letting_go.count();
            for (operand, id) in self.operands_of(step) {
                let holders = &mut fates[places.of(id)].holders;
                if let ValueId::Leaf(leaf) = id
                    && let faces = &mut faces[leaf as usize]
                    && !faces.iter().any(|face| Arc::ptr_eq(face, operand))
                {
                    faces.push(operand);
                    *holders = Some(holders.unwrap_or(0) + Arc::strong_count(operand));
                }
                let holders = holders.get_or_insert(Arc::strong_count(operand));
                *holders = holders.saturating_sub(usize::from(is_dropped));
            }
        }
        (fates, faces)
    }
}
