//! Carries of which each trip writes the row at its own index, as a triangular solve does.
//!
//! The rows before that index never change again. If a trip reads no others, the backward can read the last carry in
//! place of each trip's. Nothing is then undone, and what needs only that and the trip's gradient leaves the loop.
//!
//! A product over all rows is first made two. That over the rows from the index on reads what the carry started as.

use std::sync::Arc;

use super::undo::Updates;
use super::{Control, Feed, Region};
use crate::graph::recipe::Change;
use crate::graph::{Leaf, Step, Table, ValueId};
use crate::index::Primitive;

/// How a trip fills a carry, and the steps and operands that read it before.
struct Filling {
    axis: usize,
    index: ValueId,
    readers: Vec<(usize, usize)>,
}

impl Region {
    fn filling(&self, carry: &Updates) -> Option<Filling> {
        let (&[updated], Control::Loop { trips, reversed: false }) =
            (&carry.updated[..], self.control)
        else {
            return None;
        };
        let (body, leaf) = (&self.body, ValueId::Leaf(carry.leaf as u32));
        let Step { operation, operands, .. } = body.update(updated);
        let Some(Primitive::DynamicUpdate { moving }) = &operation.primitive else { return None };
        let (&[axis], index @ ValueId::Leaf(start)) = (&moving[..], operands[1]) else {
            return None;
        };
        let is_filled = self.feeds[start as usize] == Feed::Index
            && body.type_of(operands[2]).shape[axis] == 1
            && trips <= body.type_of(leaf).shape[axis]
            && !body.outputs.contains(&leaf)
            && body.steps.iter().all(|step| !step.operands.contains(&updated));
        let others =
            body.steps.iter().enumerate().filter(|&(at, _)| body.results_of(at)[..] != [updated]);
        let readers = others.flat_map(|(position, step)| {
            let operands = 0..step.operands.len();
            operands.filter(|&at| step.operands[at] == leaf).map(move |at| (position, at))
        });
        is_filled.then(|| Filling { axis, index, readers: readers.collect() })
    }

    fn reads_only_filled(&self, filling: &Filling, (step, operand): (usize, usize)) -> bool {
        let Step { operation, operands, .. } = &self.body.steps[step];
        let (formula, Filling { axis, index, .. }) = (&operation.formula, filling);
        let indices = formula.inputs.iter().zip(operands).filter(|it| it.1 == index);
        let indices = Vec::from_iter(indices.map(|it| *it.0));
        !operation.is_opaque()
            && operation.parallel.is_none()
            && formula.reads_only_filled(formula.inputs[operand], *axis, &indices, self.trips())
    }

    /// Whether a trip reads the same in the last value of `carry` as in its own.
    pub(super) fn is_filled(&self, carry: &Updates) -> bool {
        self.filling(carry).is_some_and(|filling| {
            filling.readers.iter().all(|&reader| self.reads_only_filled(&filling, reader))
        })
    }

    /// Makes such a carry of each whose unfilled rows only enter sums that can leave the loop.
    pub(super) fn read_starts_apart(&mut self) {
        for carry in self.updated_carries() {
            let Some(mut filling) = self.filling(&carry) else { continue };
            let (readers, is_carried) =
                (std::mem::take(&mut filling.readers), self.carried_values());
            let strays = readers.into_iter().filter(|&it| !self.reads_only_filled(&filling, it));
            let apart = strays.map(|(step, position)| {
                let Step { operation, operands, .. } = &self.body.steps[step];
                let is_alone = operands.iter().filter(|&&it| is_carried[it]).count() == 1;
                (is_alone && !operation.is_opaque() && operation.parallel.is_none())
                    .then_some(())?;
                let axis = filling.axis;
                let formula = operation.formula.with_unfilled_rows_apart(position, axis)?;
                let mut apart =
                    operation.changed(formula, Change::UnfilledApart { position, axis });
                let trainable = &operation.trainable_operands;
                apart.trainable_operands = [trainable, &[trainable[position], false][..]].concat();
                apart.trainable_results.clone_from(&operation.trainable_results);
                Some((step, Arc::new(apart)))
            });
            let Some(apart) = apart.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty()) else {
                continue;
            };
            let start = self.body.add_leaf(Leaf::tensor(self.body.leaves[carry.leaf].ty.clone()));
            self.feeds.push(Feed::Whole);
            self.starts.push(carry.leaf);
            for (step, operation) in apart {
                self.body.steps[step].operation = operation;
                self.body.steps[step].operands.extend([start, filling.index]);
            }
        }
    }

    /// The values that depend on a carry.
    fn carried_values(&self) -> Table<bool> {
        let mut is_carried = Table::of_leaves(self.feeds.iter().map(|&feed| feed == Feed::Carry));
        for Step { operation, operands, .. } in &self.body.steps {
            let follows = operands.iter().any(|&operand| is_carried[operand]);
            is_carried.results.push(vec![follows; operation.results.len()]);
        }
        is_carried
    }
}
