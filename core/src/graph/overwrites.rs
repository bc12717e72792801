//! Finds the buffers that a program may overwrite, because no one could see them afterwards.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::{Snapshot, Step, Value, ValueId};
use crate::base::Data;
use crate::index::Primitive;

/// What would become of one value of the graph after the run.
#[derive(Clone, Copy, Default)]
struct Fate {
    /// The references to it that are left, once the walk has come across it.
    holders: Option<usize>,
    /// Whether it is a target that drops its history, whoever holds it.
    forgets: bool,
}

impl Snapshot {
    /// Each operand of each step, with its id.
    fn operands_of(&self, step: usize) -> impl Iterator<Item = (&Arc<Value>, ValueId)> {
        self.applications[step].operands.iter().zip(self.graph.steps[step].operands.iter().copied())
    }

    /// Makes a target of each tensor that is only read on the way to something else, and would be computed
    /// anew every time: an updated one that someone still holds, such as a cache, and one whose other pieces
    /// are yet to be read.
    pub(super) fn keep_shared_work(&mut self) {
        /// A tensor that this many pending pieces hold is worth its memory.
        const MANY_PIECES: usize = 8;
        let is_window =
            |step: &Step| matches!(step.operation.primitive, Some(Primitive::DynamicSlice { .. }));
        let is_lasting = |step: &Step| step.operation.is_update() || step.operation.gives_list;
        if !self.graph.steps.iter().any(|step| is_lasting(step) || is_window(step)) {
            return;
        }
        let operands = || (0..self.applications.len()).flat_map(|step| self.operands_of(step));
        let (mut uses, mut is_cut) = (self.graph.table(|_| 0), self.graph.table(|_| false));
        operands().for_each(|(_, id)| uses[id] += 1);
        let windows = self.graph.steps.iter().filter(|step| is_window(step));
        windows.for_each(|window| is_cut[window.operands[0]] = true);
        let is_kept = |&(value, id): &(&Arc<Value>, ValueId)| {
            let Some(step) = self.graph.producer(id) else { return false };
            // It may be far larger than what it is made from, and a piece of it costs no more than a copy.
            let is_spread = matches!(
                step.operation.primitive,
                Some(Primitive::Broadcast(_) | Primitive::Fill(_) | Primitive::Zeros(_))
            );
            let others = Arc::strong_count(value).saturating_sub(uses[id]);
            (is_lasting(step) && others > 0 || is_cut[id] && !is_spread && others >= MANY_PIECES)
                && self.output_of(value).is_none()
        };
        let mut kept: Vec<_> = operands().filter(is_kept).collect();
        kept.sort_unstable_by_key(|&(_, id)| id);
        kept.dedup_by_key(|&mut (_, id)| id);
        for (value, id) in Vec::from_iter(kept.into_iter().map(|(value, id)| (value.clone(), id))) {
            self.add_target(value, id);
        }
    }

    /// Offers the buffer of `leaf` to `output`, if only the leaf's value and this snapshot hold it.
    fn offer(&mut self, output: usize, leaf: usize) -> bool {
        let is_free = matches!(&self.inputs[leaf], Data::Buffer(it) if Arc::strong_count(it) == 2)
            && self.graph.overwrites.iter().all(|&(taken, _)| taken != output);
        if is_free {
            // The reads of the thread that let go last must come before the writes.
            fence(Ordering::Acquire);
            self.graph.overwrites.push((output, leaf));
        }
        is_free
    }

    /// Lets each target that is an update take the buffer of what it updates, if only the update holds
    /// that. Doing an update twice changes nothing, so no one can tell, not even after a failure.
    pub fn allow_updates_in_place(&mut self) {
        for output in 0..self.targets.len() {
            let ValueId::Result { step, .. } = self.graph.outputs[output] else { continue };
            let (application, step) =
                (&self.applications[step as usize], &self.graph.steps[step as usize]);
            if step.operation.is_update()
                && let ValueId::Leaf(leaf) = step.operands[0]
                && Arc::strong_count(&application.operands[0]) == 1
                // The target holds the application, and so does the snapshot.
                && Arc::strong_count(application) == 2
                && !self.targets[output].is_watched()
            {
                self.offer(output, leaf as usize);
                self.graph.disposable.push(leaf as usize);
            }
        }
    }

    /// Lets each new value take the buffer of the old one that it replaces. The caller holds each old
    /// value exactly once, and will let go of it, or else [give it back](Value::give_back).
    pub fn allow_overwrites<'a>(
        &mut self,
        replacements: impl Iterator<Item = (&'a Arc<Value>, &'a Arc<Value>)>,
    ) {
        let fates = self.fates();
        self.graph.overwrites.reserve(replacements.size_hint().0);
        for (old, new) in replacements {
            if let (Some(leaf), Some(output)) = (self.leaf_of(old), self.output_of(new))
                && fates[leaf].holders == Some(1)
                && old.ty == new.ty
            {
                // Until the run ends, other threads can still reach it through a pending target.
                let mut state = old.state();
                state.taken = self.offer(output, leaf);
            }
        }
    }

    /// Plays through what is dropped when the targets forget their history, consumers first. It lists
    /// the leaves, and then the results of each step.
    fn fates(&self) -> Vec<Fate> {
        let (steps, mut count) = (&self.graph.steps, self.graph.leaves.len());
        let mut starts = Vec::with_capacity(steps.len());
        for step in steps {
            starts.push(count);
            count += step.operation.results.len();
        }
        let place = |id| match id {
            ValueId::Leaf(leaf) => leaf as usize,
            ValueId::Result { step, result } => starts[step as usize] + result as usize,
        };
        let mut fates = vec![Fate::default(); count];
        for (target, &id) in self.targets.iter().zip(&self.graph.outputs) {
            let holders = Some(Arc::strong_count(target));
            fates[place(id)] = Fate { holders, forgets: !target.is_watched() };
        }
        for (step, application) in self.applications.iter().enumerate().rev() {
            let results = &fates[starts[step]..][..application.operation.results.len()];
            let letting_go = results.iter().filter(|fate| fate.forgets || fate.holders == Some(0));
            let is_dropped = Arc::strong_count(application) == 1 + letting_go.count();
            for (operand, id) in self.operands_of(step) {
                let holders = fates[place(id)].holders.get_or_insert(Arc::strong_count(operand));
                *holders = holders.saturating_sub(usize::from(is_dropped));
            }
        }
        fates
    }
}
