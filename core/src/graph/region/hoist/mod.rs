//! Moves work out of a loop, where it is done for all trips at once.
//!
//! What does not depend on the carry goes before the loop. What the carry does not depend on goes
//! after it. Either way a small product on every trip becomes one large product.

mod decide;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::lower::NewLoop;
use super::{Feed, Region, Yield};
use crate::base::{Result, TensorType};
use crate::graph::recipe::Change;
use crate::graph::{Blame, Graph, Leaf, Operation, Results, Step, ValueId};
use crate::index::{Formula, Primitive, Size};
use decide::{Decisions, Level, Summing, decide};

/// Adds to `graph` what computes the `live` results of `step`, which runs the loop `region`.
pub fn hoist(
    graph: &mut Graph,
    region: &Region,
    step: &Step,
    live: &[bool],
) -> Result<Vec<Option<ValueId>>> {
    let (decisions, (outside, sums)) = (decide(region, step, live), Default::default());
    let mut hoisting = Hoisting { graph, region, step, decisions, outside, sums };
    for (leaf, (&operand, &feed)) in (0..).zip(step.operands.iter().zip(&region.feeds)) {
        if feed != Feed::Carry {
            hoisting.outside.insert(ValueId::Leaf(leaf), operand);
        }
    }
    hoisting.add_steps_outside(|level| level < Level::Loop);
    let finals = hoisting.add_loop()?;
    hoisting.add_steps_outside(|level| level == Level::Loop);
    hoisting.add_sums()?;

    let results = region.outputs().zip(live).map(|((output, how), live)| {
        let value = match how {
            _ if !live => return Ok(None),
            Yield::Carry(leaf) => finals[&leaf],
            Yield::Sum => hoisting.sums[&output],
            Yield::Stack => {
                let shape = region.stacked(region.body.type_of(output)).shape;
                let value = hoisting.outside[&output];
                // An invariant has no axis for the trips yet, and an operand no buffer of its own.
                match hoisting.varies(output) && matches!(value, ValueId::Result { .. }) {
                    true => value,
                    false => {
                        let spread = Primitive::Broadcast(shape);
                        hoisting.graph.add_primitive(spread, &[value], step.blame)?
                    }
                }
            }
        };
        Ok(Some(value))
    });
    results.collect()
}

struct Hoisting<'a> {
    graph: &'a mut Graph,
    region: &'a Region,
    step: &'a Step,
    decisions: Decisions,
    /// For values of the body, where `graph` has them: stacked, unless they are invariant.
    outside: FxHashMap<ValueId, ValueId>,
    sums: FxHashMap<ValueId, ValueId>,
}

impl Hoisting<'_> {
    fn varies(&self, value: ValueId) -> bool {
        self.decisions.level[value] != Level::Invariant
    }

    /// The values of the body, producers first.
    fn values(&self) -> Vec<ValueId> {
        let body = &self.region.body;
        let results = (0..body.steps.len()).flat_map(|step| body.results_of(step));
        (0..body.leaves.len() as u32).map(ValueId::Leaf).chain(results).collect()
    }

    /// Adds `step` for all trips. Its results are stacked, unless it `sums` them.
    fn add_widened(&mut self, step: &Step, sums: bool) -> Results {
        let (Step { operation, operands, blame }, trips) = (step, self.region.trips());
        let varying = Vec::from_iter(operands.iter().map(|&operand| self.varies(operand)));
        let widen = if sums { Formula::folded } else { Formula::batched };
        let formula = widen(&operation.formula, &Size::fixed(trips), &varying);
        let instance = operation.instance.changed(Change::Widened { varying, sums }, Some(trips));
        let operation =
            Arc::new(Operation::new(operation.name, operation.order, formula, instance));
        self.graph.add_step(operation, operands.iter().map(|operand| self.outside[operand]), *blame)
    }

    fn add_steps_outside(&mut self, chosen: impl Fn(Level) -> bool) {
        let body = &self.region.body;
        for (position, step) in body.steps.iter().enumerate() {
            let level = self.decisions.level.results[position][0];
            if !self.decisions.runs_outside[position] || !chosen(level) {
                continue;
            }
            let results = if level == Level::Invariant {
                let operands = step.operands.iter().map(|operand| self.outside[operand]);
                self.graph.add_step(step.operation.clone(), operands, step.blame)
            } else {
                self.add_widened(step, false)
            };
            self.outside.extend(body.results_of(position).into_iter().zip(results));
        }
    }

    /// Copies into `new` what stays in the loop, and tells where each value is there.
    fn fill_body(&self, new: &mut NewLoop) -> FxHashMap<ValueId, ValueId> {
        let (body, demand) = (&self.region.body, &self.decisions.demand);
        let mut inside = FxHashMap::default();
        for (leaf, &feed) in self.region.feeds.iter().enumerate() {
            let id = ValueId::Leaf(leaf as u32);
            if feed == Feed::Carry || demand[id].inside {
                let operand = self.step.operands[leaf];
                inside.insert(id, new.add_leaf(body.leaves[leaf].clone(), feed, operand));
            }
        }
        for (position, step) in body.steps.iter().enumerate() {
            let results = body.results_of(position);
            if self.decisions.runs_inside[position] {
                let operands = Vec::from_iter(step.operands.iter().map(|operand| inside[operand]));
                let copies = new.region.body.add_step(step.operation.clone(), operands, step.blame);
                inside.extend(results.into_iter().zip(copies));
                continue;
            }
            for result in results.into_iter().filter(|&result| demand[result].inside) {
                let leaf = Leaf::tensor(body.type_of(result).clone());
                let feed = if self.varies(result) { Feed::Slice } else { Feed::Whole };
                inside.insert(result, new.add_leaf(leaf, feed, self.outside[&result]));
            }
        }
        inside
    }

    /// Adds what is left of the loop, and gives the final value of each carry by its leaf.
    fn add_loop(&mut self) -> Result<FxHashMap<usize, ValueId>> {
        let mut new = NewLoop::new(self.region.control);
        let inside = self.fill_body(&mut new);
        let (mut finals, mut stacks, mut totals) = (Vec::new(), Vec::new(), Vec::new());
        let mut histories = Vec::new();
        for (output, how) in self.region.outputs() {
            if let Yield::Carry(leaf) = how
                && let ValueId::Leaf(own) = inside[&ValueId::Leaf(leaf as u32)]
            {
                finals.push((
                    leaf,
                    new.region.add_output(inside[&output], Yield::Carry(own as usize)),
                ));
            }
        }
        for value in self.values() {
            let demand = self.decisions.demand[value];
            let is_sunk = matches!(value, ValueId::Result { step, .. } if self.decisions.runs_outside[step as usize]);
            if demand.outside && !is_sunk && !self.outside.contains_key(&value) {
                match (value, inside[&value]) {
                    (ValueId::Leaf(_), ValueId::Leaf(carry)) => {
                        new.region.histories.push(carry as usize);
                        histories.push(value);
                    }
                    (_, output) => {
                        stacks.push((value, new.region.add_output(output, Yield::Stack)))
                    }
                }
            }
            if demand.sum == Some(Summing::Carried) {
                totals.push((value, self.carry_total(&mut new, inside[&value])?));
            }
        }
        if new.region.yields.is_empty() {
            return Ok(FxHashMap::default());
        }

        stacks.extend(histories.into_iter().zip(new.region.yields.len()..));
        let results = self.graph.add_region(new.region, new.operands, self.step)?;
        self.outside.extend(stacks.into_iter().map(|(value, result)| (value, results[result])));
        for (value, result) in totals {
            let narrow = Primitive::Cast(self.region.body.type_of(value).dtype);
            let total = self.graph.add_primitive(narrow, &[results[result]], self.step.blame)?;
            self.sums.insert(value, total);
        }
        Ok(finals.into_iter().map(|(leaf, result)| (leaf, results[result])).collect())
    }

    /// Makes the loop add up `term` at full precision, and tells which of its results that is.
    fn carry_total(&mut self, new: &mut NewLoop, term: ValueId) -> Result<usize> {
        let (blame, leaf) = (self.step.blame, new.operands.len());
        let like = new.region.body.type_of(term);
        let ty = TensorType::new(like.dtype.precision(), &like.shape);
        let zeros = self.graph.add_primitive(Primitive::Zeros(ty.clone()), &[], blame)?;
        let so_far = new.add_leaf(Leaf::tensor(ty), Feed::Carry, zeros);
        let total = new.region.body.add_primitive(Primitive::Total, &[so_far, term], blame)?;
        Ok(new.region.add_output(total, Yield::Carry(leaf)))
    }

    fn add_sums(&mut self) -> Result<()> {
        let body = &self.region.body;
        for value in self.values() {
            let sum = match (self.decisions.demand[value].sum, body.producer(value)) {
                (None | Some(Summing::Carried), _) => continue,
                (Some(Summing::Linear), Some(step)) => {
                    let operands =
                        step.operands.iter().map(|operand| match self.varies(*operand) {
                            true => self.sums[operand],
                            false => self.outside[operand],
                        });
                    let operands: Vec<_> = operands.collect();
                    self.graph.add_step(step.operation.clone(), operands, step.blame)
                }
                (Some(Summing::Folded), Some(step)) => self.add_widened(step, true),
                (Some(_), _) => {
                    let copy = copy_of(value, body.type_of(value), self.step.blame)?;
                    self.add_widened(&copy, true)
                }
            };
            self.sums.insert(value, sum[0]);
        }
        Ok(())
    }
}

fn copy_of(value: ValueId, ty: &TensorType, blame: Blame) -> Result<Step> {
    let operation = Operation::primitive(Primitive::Cast(ty.dtype), [ty].into_iter())?;
    Ok(Step { operation, operands: [value].into_iter().collect(), blame })
}
