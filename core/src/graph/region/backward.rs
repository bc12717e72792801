//! The backward of a region is a region, whose body is the backward of its body.
//!
//! A loop's runs the other way, and carries the gradients of the carries. It reads the forward's
//! residuals, and computes the rest of each trip again. A checkpoint has no residuals.

use std::sync::Arc;

use smallvec::smallvec;

use super::trace::Substitutes;
use super::undo::Updates;
use super::{Control, Feed, Region, Trace, Yield};
use crate::base::{Data, Device, Result, TensorId, TensorType};
use crate::graph::operation::Derived;
use crate::graph::{Application, Blame, Operation, Origin, Table, Value, Watch, gradients};
use crate::index::{GradientRequest, Operand};

/// Nothing is computed on it: the values only pass through the usual differentiation.
pub(super) const NOWHERE: Device = Device::Reference;

pub(super) fn placeholder(ty: &TensorType) -> Arc<Value> {
    Value::computed(ty.clone(), NOWHERE, Data::Absent)
}

/// A leaf that a derivative's body may have, and how it is fed.
type Input = (Arc<Value>, Feed, Operand);

impl Region {
    /// `operation` is the one that runs this region.
    pub(in crate::graph) fn backward(
        &self,
        operation: &Operation,
        request: &GradientRequest,
        origin: Origin,
    ) -> Result<Derived> {
        let (since, active) = (TensorId::fresh(), self.active_leaves(&request.wanted));
        let leaves = Vec::from_iter(self.body.leaves.iter().map(|leaf| placeholder(&leaf.ty)));
        let variables: Vec<_> = (0..leaves.len()).filter(|&leaf| active[leaf]).collect();
        let watch = Watch::new(variables.iter().map(|&leaf| leaves[leaf].clone()).collect());
        let (values, seeded) = (self.replay(leaves, origin), self.seeded_results(&request.given));

        let (mut inputs, mut seeds, mut carried) = (self.kept(&values), Vec::new(), Vec::new());
        for (result, (output, how)) in self.outputs().enumerate() {
            let feed = match how {
                Yield::Carry(leaf) if active[leaf] => Feed::Carry,
                Yield::Stack if request.given[result] => Feed::Slice,
                Yield::Sum if request.given[result] => Feed::Whole,
                Yield::Carry(_) | Yield::Stack | Yield::Sum => continue,
            };
            let gradient = placeholder(self.body.type_of(output));
            if let Yield::Carry(leaf) = how {
                carried.push((leaf, gradient.clone()));
            }
            seeds.extend(seeded[result].then(|| (values[output].clone(), gradient.clone())));
            inputs.push((gradient, feed, Operand::OutputGradient(result)));
        }

        let mut found =
            Vec::from_iter(variables.into_iter().zip(gradients(&watch, &seeds, origin)?));
        found.sort_by_key(|&(leaf, _)| !request.wanted[leaf]);
        let (mut outputs, mut yields) = (Vec::new(), Vec::new());
        for (leaf, gradient) in found {
            let zeros = || Value::zeros(self.body.leaves[leaf].ty.clone(), NOWHERE, origin);
            outputs.push(gradient.map_or_else(zeros, Ok)?);
            yields.push(match carried.iter().position(|&(carry, _)| carry == leaf) {
                Some(position) => Yield::Carry(position),
                None if self.feeds[leaf] == Feed::Whole => Yield::Sum,
                None => Yield::Stack,
            });
        }

        let mut carried = Vec::from_iter(carried.into_iter().map(|(_, gradient)| gradient));
        let mut given = Vec::from_iter(inputs.iter().map(|(value, ..)| value.clone()));
        let (updated, mut substitutes) = (self.updated_carries(), Substitutes::default());
        given.extend(updated.iter().flat_map(Updates::values).map(|value| values[value].clone()));
        let read = Trace::of_all(&[], &given, &outputs, since, &substitutes).leaves;
        for carry in &updated {
            if self.is_filled(carry) {
                let own = values.leaves[carry.leaf].clone();
                inputs.push((own, Feed::Whole, Operand::Output(carry.result)));
            } else if carry.values().any(|value| read.iter().any(|it| it.id == values[value].id)) {
                let last = values[carry.updated[0]].clone();
                outputs.push(self.undo(carry, &values, &mut substitutes, origin));
                yields.push(Yield::Carry(carried.len()));
                carried.push(last.clone());
                inputs.push((last, Feed::Carry, Operand::Output(carry.result)));
            }
        }
        let trace = Trace::of_all(&carried, &given, &outputs, since, &substitutes);
        let control = match self.control {
            Control::Loop { trips, reversed } => Control::Loop { trips, reversed: !reversed },
            Control::Checkpoint => Control::Checkpoint,
        };
        let (region, operands) = self.derived(control, trace, &inputs, yields);
        let operation = Operation::region(operation.name, operation.order + 1, region)?;
        Ok(Derived::new(operation, operands))
    }

    /// A region whose body was traced from some of the `inputs`, and where each of its operands comes from.
    pub(super) fn derived(
        &self,
        control: Control,
        Trace { mut body, leaves, .. }: Trace,
        inputs: &[Input],
        yields: Vec<Yield>,
    ) -> (Self, Vec<Operand>) {
        let input = |leaf: &Arc<Value>| {
            let found = inputs.iter().find(|(value, ..)| value.id == leaf.id);
            let &(_, feed, operand) = found.expect("a derivative reads only what it is given");
            (feed, operand)
        };
        let (feeds, operands): (_, Vec<_>) = leaves.iter().map(input).unzip();
        for (leaf, operand) in body.leaves.iter_mut().zip(&operands) {
            leaf.is_scalar =
                matches!(*operand, Operand::Input(at) if self.body.leaves[at].is_scalar);
        }
        (Self::new(control, body, feeds, yields), operands)
    }

    /// The carry as a trip found it, made from what the trip left. Each of its values on the way becomes a
    /// substitute for the one among `values`.
    fn undo(
        &self,
        carry: &Updates,
        values: &Table<Arc<Value>>,
        substitutes: &mut Substitutes,
        origin: Origin,
    ) -> Arc<Value> {
        let mut restored = values[carry.updated[0]].clone();
        for &updated in &carry.updated {
            let step = self.body.update(updated);
            let window = self.body.overwritten_by(updated).expect("the forward has taken it");
            let operands =
                smallvec![restored, values[step.operands[1]].clone(), values[window].clone()];
            restored =
                Application::apply(step.operation.clone(), operands, NOWHERE, origin).remove(0);
            substitutes.insert(values[step.operands[0]].id, restored.clone());
        }
        restored
    }

    /// The leaves whose gradients are wanted, and the carries that come to depend on those.
    pub(super) fn active_leaves(&self, wanted: &[bool]) -> Vec<bool> {
        let mut leaves = wanted.to_vec();
        loop {
            let mut active = Table::of_leaves(leaves.iter().copied());
            for step in &self.body.steps {
                let mut operands = step.operands.iter().zip(&step.operation.trainable_operands);
                let is_fed = operands.any(|(&operand, &trainable)| trainable && active[operand]);
                let results = step.operation.trainable_results.iter();
                active.results.push(results.map(|&trainable| trainable && is_fed).collect());
            }
            for (output, how) in self.outputs() {
                if let Yield::Carry(leaf) = how {
                    leaves[leaf] |= active[output];
                }
            }
            if leaves == active.leaves {
                return leaves;
            }
        }
    }

    /// The results whose gradients are `given`, and the carries that those come to depend on. Any other
    /// has a gradient of 0, which an infinite slope would turn into NaN.
    fn seeded_results(&self, given: &[bool]) -> Vec<bool> {
        let mut seeded = given.to_vec();
        loop {
            let read = self.leaves_behind(&seeded);
            let is_seeded = |(how, &seeded): (&Yield, &bool)| {
                seeded || matches!(*how, Yield::Carry(leaf) if read[leaf])
            };
            let grown = Vec::from_iter(self.yields.iter().zip(&seeded).map(is_seeded));
            if grown == seeded {
                return seeded;
            }
            seeded = grown;
        }
    }

    /// The leaves that the gradients of the `chosen` outputs reach in one trip.
    fn leaves_behind(&self, chosen: &[bool]) -> Vec<bool> {
        let outputs = self.body.outputs.iter().zip(chosen).filter(|(_, chosen)| **chosen);
        self.body.reached_from(outputs.map(|(&output, _)| output)).leaves
    }

    /// The leaves that the gradients of the `given` results reach in any number of trips.
    pub(in crate::graph) fn reached_leaves(&self, given: &[bool]) -> Vec<bool> {
        let mut reached = self.leaves_behind(&self.seeded_results(given));
        for (how, &given) in self.yields.iter().zip(given) {
            if let Yield::Carry(leaf) = *how {
                reached[leaf] |= given && self.trips() == 0;
            }
        }
        reached
    }

    /// Applies the body's steps to `leaves`.
    pub(super) fn replay(&self, leaves: Vec<Arc<Value>>, origin: Origin) -> Table<Arc<Value>> {
        let mut values = Table::of_leaves(leaves);
        for step in &self.body.steps {
            let operands = step.operands.iter().map(|&operand| values[operand].clone()).collect();
            let origin = if let Blame::Origin(own) = step.blame { own } else { origin };
            let results = Application::apply(step.operation.clone(), operands, NOWHERE, origin);
            values.results.push(results.into_vec());
        }
        values
    }

    /// The values of a trip that the forward's operands and results still have.
    fn kept(&self, values: &Table<Arc<Value>>) -> Vec<Input> {
        let fed = self.feeds.iter().enumerate().filter(|(_, feed)| **feed != Feed::Carry);
        let fed =
            fed.map(|(leaf, &feed)| (values.leaves[leaf].clone(), feed, Operand::Input(leaf)));
        let stored = self.residuals().into_iter().filter_map(|residual| {
            Some((values[residual].clone(), Feed::Slice, Operand::Output(self.stack_of(residual)?)))
        });
        fed.chain(stored).collect()
    }
}
