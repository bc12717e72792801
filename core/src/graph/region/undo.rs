//! Carries of which a trip changes only some windows.
//!
//! A backward needs such a carry as each trip saw it. The forward keeps only what each update overwrote, and
//! the backward starts from the last carry and puts that back, trip by trip.

use super::{Region, Yield};
use crate::base::Result;
use crate::graph::{Graph, Step, Table, ValueId};
use crate::index::Primitive;

/// The updates that lead from a carry's leaf to its next value.
pub(super) struct Updates {
    pub leaf: usize,
    /// The carry's position among the results.
    pub result: usize,
    /// The result of each update, last first.
    pub updated: Vec<ValueId>,
}

impl Updates {
    /// The carry at each point of a trip.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.updated.iter().copied().chain([ValueId::Leaf(self.leaf as u32)])
    }
}

impl Graph {
    /// The step that gives `updated`, which is the result of an update.
    pub(super) fn update(&self, updated: ValueId) -> &Step {
        self.producer(updated).expect("an update is a step")
    }

    /// What takes the window that an update replaces, and its operands.
    fn window_of(&self, updated: ValueId) -> (Primitive, [ValueId; 2]) {
        let Step { operation, operands, .. } = self.update(updated);
        let Some(Primitive::DynamicUpdate { moving }) = operation.primitive.clone() else {
            unreachable!("only updates are listed")
        };
        let sizes = self.type_of(operands[2]).shape.clone();
        (Primitive::DynamicSlice { moving, sizes }, [operands[0], operands[1]])
    }

    /// What that window held before, if some step takes it.
    pub(super) fn overwritten_by(&self, updated: ValueId) -> Option<ValueId> {
        let (window, operands) = self.window_of(updated);
        let takes_it = |step: &Step| {
            step.operation.primitive.as_ref() == Some(&window) && step.operands[..] == operands
        };
        self.steps.iter().position(takes_it).map(|step| self.results_of(step)[0])
    }
}

impl Region {
    /// The carries of which a trip overwrites at most half.
    pub(super) fn updated_carries(&self) -> Vec<Updates> {
        let body = &self.body;
        let updates = |(result, (mut value, how))| {
            let Yield::Carry(leaf) = how else { return None };
            let (mut updated, mut written) = (Vec::new(), 0usize);
            while let Some(step) = body.producer(value).filter(|step| step.operation.is_update()) {
                updated.push(std::mem::replace(&mut value, step.operands[0]));
                written = written.saturating_add(body.type_of(step.operands[2]).elements());
            }
            let is_small = !updated.is_empty() && written <= body.type_of(value).elements() / 2;
            (is_small && value == ValueId::Leaf(leaf as u32)).then_some(Updates {
                leaf,
                result,
                updated,
            })
        };
        let mut carries = Vec::from_iter(self.outputs().enumerate().filter_map(updates));
        // A carry that says where a window starts must be at hand before anything is undone.
        let steps = body.steps.iter().filter(|step| step.operation.is_update());
        let starts = Vec::from_iter(steps.map(|step| step.operands[1]));
        carries.retain(|carry| carry.values().all(|value| !starts.contains(&value)));
        carries
    }

    /// Adds the steps that take what those updates overwrite.
    pub(super) fn take_overwritten_windows(&mut self) -> Result<()> {
        let mut undone = self.updated_carries();
        undone.retain(|carry| !self.is_filled(carry));
        for updated in undone.into_iter().flat_map(|carry| carry.updated) {
            if self.body.overwritten_by(updated).is_none() {
                let (window, operands) = self.body.window_of(updated);
                self.body.add_primitive(window, &operands, self.body.update(updated).blame)?;
            }
        }
        Ok(())
    }

    /// The values that are such a carry at some point of a trip, or a map of one that is no smaller. To keep
    /// one for every trip would be to keep the carry after all.
    pub(super) fn copies_of_updated_carries(&self) -> Table<bool> {
        let (body, mut is_copy) = (&self.body, self.body.table(|_| false));
        self.updated_carries().iter().for_each(|carry| is_copy.leaves[carry.leaf] = true);
        for (position, step) in body.steps.iter().enumerate() {
            for result in body.results_of(position) {
                let size = |value| body.type_of(value).elements();
                is_copy[result] = !step.operation.is_dear()
                    && step.operands.iter().any(|&it| is_copy[it] && size(it) <= size(result));
            }
        }
        is_copy
    }
}
