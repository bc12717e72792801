//! Operations whose body is a graph: loops, and regions that a backward computes again.
//!
//! `trace` finds a body behind the values that a closure returned. `backward` differentiates a region
//! into another, and `undo`, `filled` and `rows` spare it the history of a carry of which a trip changes or reads little.
//! `tangent` differentiates one in forward mode.
//! When a program is compiled, `lower` drops the results that nobody reads, and `hoist`
//! moves out of each loop whatever can be done for all trips at once. The reference interpreter runs
//! regions as they were traced, so it checks those two.

mod backward;
mod filled;
mod hoist;
mod inlined;
mod lower;
mod rows;
mod split;
mod tangent;
mod trace;
mod undo;

use std::sync::Arc;

pub use lower::lower_regions;
pub use trace::Trace;

use super::operation::Key;
use super::recipe::Instance;
use super::{Graph, Leaf, Operation, ValueId};
use crate::base::{Result, TensorType};
use crate::index::{Action, ArrayId, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    /// Runs the body for each position along the first axis of its slices.
    Loop { trips: usize, reversed: bool },
    /// Runs it once, and keeps nothing for the backward.
    Checkpoint,
}

/// What a leaf of the body gets from its operand, on each trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feed {
    Whole,
    /// The trip's position along the first axis.
    Slice,
    /// The same, of an operand that is known to count from 0.
    Index,
    /// The operand on the first trip, and then what the trip before yielded for this leaf.
    Carry,
}

/// How the values of one output of the body, on all trips, make a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Yield {
    /// Each feeds this leaf on the next trip, and the last is the result.
    Carry(usize),
    /// Each goes to the trip's position along a new first axis.
    Stack,
    Sum,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Region {
    pub control: Control,
    pub body: Graph,
    /// One for each leaf of the body, and so for each operand.
    pub feeds: Vec<Feed>,
    /// One for each output of the body, and so for each result.
    pub yields: Vec<Yield>,
    /// Carried leaves whose values on every trip make further results. Only lowering sets these, in place
    /// of outputs that stack such a leaf, so that the carry can live in its stack.
    pub histories: Vec<usize>,
    /// How many of the last outputs are residuals that no backward is expected to read.
    pub spare: usize,
    /// The carried leaves whose operands are given again, for the last leaves.
    pub starts: Vec<usize>,
    /// Whether it is a checkpoint that [only stands for its body](inlined).
    pub is_inlined: bool,
}

impl Region {
    pub fn new(control: Control, body: Graph, feeds: Vec<Feed>, yields: Vec<Yield>) -> Self {
        let (histories, spare, starts, is_inlined) = Default::default();
        Self { control, body, feeds, yields, histories, spare, starts, is_inlined }
    }

    pub fn trips(&self) -> usize {
        match self.control {
            Control::Loop { trips, .. } => trips,
            Control::Checkpoint => 1,
        }
    }

    /// The position of each trip, in the order in which they run.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        let trips = self.trips();
        let reversed = matches!(self.control, Control::Loop { reversed: true, .. });
        (0..trips).map(move |trip| if reversed { trips - 1 - trip } else { trip })
    }

    pub fn outputs(&self) -> impl Iterator<Item = (ValueId, Yield)> {
        self.body.outputs.iter().copied().zip(self.yields.iter().copied())
    }

    /// The value of the body behind each result.
    pub fn results(&self) -> impl Iterator<Item = (ValueId, Yield)> {
        let histories =
            self.histories.iter().map(|&leaf| (ValueId::Leaf(leaf as u32), Yield::Stack));
        self.outputs().chain(histories)
    }

    /// Those of its `operands` and `results` that have an element for each trip.
    pub fn stacks<'a, T>(
        &self,
        operands: &'a [T],
        results: &'a [T],
    ) -> impl Iterator<Item = &'a T> {
        let sliced =
            operands.iter().zip(&self.feeds).filter(|it| matches!(it.1, Feed::Slice | Feed::Index));
        let stacked = results.iter().zip(self.results()).filter(|it| it.1.1 == Yield::Stack);
        sliced.map(|it| it.0).chain(stacked.map(|it| it.0))
    }

    fn add_output(&mut self, value: ValueId, how: Yield) -> usize {
        self.body.outputs.push(value);
        self.yields.push(how);
        self.yields.len() - 1
    }

    fn stacked(&self, ty: &TensorType) -> TensorType {
        TensorType::new(ty.dtype, &[&[self.trips()], &ty.shape[..]].concat())
    }

    /// The result that has `value` from every trip, if there is one.
    fn stack_of(&self, value: ValueId) -> Option<usize> {
        self.outputs().position(|output| output == (value, Yield::Stack))
    }

    /// The values that the backward reads from this loop: the carries, or what [undoes](undo) a trip's updates
    /// of one, the [rows] that it looks up in one, and whatever is dear to compute again.
    fn residuals(&self) -> Vec<ValueId> {
        if self.control == Control::Checkpoint {
            return Vec::new();
        }
        let updated = self.updated_carries();
        let is_kept = |&leaf: &usize| {
            self.feeds[leaf] == Feed::Carry && updated.iter().all(|carry| carry.leaf != leaf)
        };
        let carries = (0..self.feeds.len()).filter(is_kept).map(|leaf| ValueId::Leaf(leaf as u32));
        let undone = updated.iter().filter(|carry| !self.is_filled(carry));
        let undoing = undone.flat_map(|carry| &carry.updated).flat_map(|&updated| {
            let starts = self.body.update(updated).operands[1];
            self.body
                .overwritten_by(updated)
                .into_iter()
                .chain(self.body.producer(starts).map(|_| starts))
        });
        let steps = self.body.steps.iter().enumerate();
        let dear = steps
            .filter(|(_, step)| step.operation.is_dear() && !step.operation.folds_single_terms());
        let dear = dear.flat_map(|(position, _)| self.body.results_of(position));
        carries.chain(undoing).chain(self.looked_up_rows()).chain(dear).collect()
    }
}

impl Operation {
    /// An operation that runs `region`. After the region's own results come those that only its
    /// backward needs, which cost nothing unless they are read.
    pub fn region(name: &'static str, order: usize, region: Region) -> Result<Arc<Self>> {
        Self::cached(Key::Region(name, order, region.clone()), || {
            Self::prepared(name, order, region)
        })
    }

    /// The same for a body as its user wrote it. This one also takes the operands of the region's `starts`.
    pub fn traced_region(name: &'static str, mut region: Region) -> Result<Arc<Self>> {
        Self::cached(Key::Traced(name, region.clone()), || {
            region.read_starts_apart();
            Self::prepared(name, 0, region)
        })
    }

    fn prepared(name: &'static str, order: usize, mut region: Region) -> Result<Self> {
        if region.control != Control::Checkpoint {
            region.body = split::split_steps(&region);
            region.take_overwritten_windows()?;
        }
        let (mut residuals, is_spare) = (region.residuals(), region.spare_residuals());
        residuals.sort_by_key(|&residual| is_spare[residual]);
        for residual in residuals {
            if region.stack_of(residual).is_none() {
                region.add_output(residual, Yield::Stack);
                region.spare += usize::from(is_spare[residual]);
            }
        }
        Ok(Self::of_region(name, order, region))
    }

    fn of_region(name: &'static str, order: usize, region: Region) -> Self {
        let input = |(leaf, feed): (&Leaf, &Feed)| match feed {
            Feed::Whole | Feed::Carry => leaf.ty.clone(),
            Feed::Slice | Feed::Index => region.stacked(&leaf.ty),
        };
        let inputs = Vec::from_iter(region.body.leaves.iter().zip(&region.feeds).map(input));
        let outputs = Vec::from_iter(region.results().map(|(value, how)| match how {
            Yield::Stack => region.stacked(region.body.type_of(value)),
            Yield::Carry(_) | Yield::Sum => region.body.type_of(value).clone(),
        }));
        let instance = Instance::of_slots((name, 0), [&inputs, &outputs], false, |_, _| None);
        let mut operation = Self::new(name, order, instance.formula(), instance);
        operation.region = Some(region);
        operation
    }

    /// Whether its reductions have one term each, as that of an outer product has.
    fn folds_single_terms(&self) -> bool {
        let formula = &self.formula;
        let is_cheap = |statement: &Statement| match statement.action {
            Action::Reduce(_) => formula.points(statement) <= formula.elements(statement.target),
            _ => statement.action == Action::Define || statement.is_check(),
        };
        !self.is_opaque() && formula.statements.iter().all(is_cheap)
    }

    /// Whether it does more than a few instructions for each element of its results.
    fn is_dear(&self) -> bool {
        let is_rare = |&output: &ArrayId| self.formula.arrays[output].is_rare;
        self.is_opaque() || self.formula.accumulates() && !self.formula.outputs.iter().all(is_rare)
    }
}
