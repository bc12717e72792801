//! Prepares the regions of a graph for planning.
//!
//! Afterwards a region has only results that are read, and carries. Each output of its body is the
//! result of a step. No loop yields a sum, and none has no trips.

use std::borrow::Cow;
use std::sync::Arc;

use super::hoist::hoist;
use super::inlined::with_bodies;
use super::{Control, Feed, Region, Yield};
use crate::base::Result;
use crate::graph::{Blame, Graph, Leaf, Operation, Results, Step, Table, ValueId};
use crate::index::Primitive;

pub fn lower_regions(graph: &Graph) -> Result<Cow<'_, Graph>> {
    if graph.steps.iter().all(|step| step.operation.region.is_none()) {
        return Ok(Cow::Borrowed(graph));
    }
    let whole = with_bodies(graph)?;
    let graph = whole.as_ref().unwrap_or(graph);
    let live = graph.ancestors(graph.outputs.iter().copied());
    let mut lowered = Graph { steps: Vec::new(), ..graph.clone() };
    let mut ids = Table::of_leaves((0..graph.leaves.len() as u32).map(ValueId::Leaf).map(Some));
    for (step, live) in graph.steps.iter().zip(&live.results) {
        let operands = step.operands.iter().filter_map(|&operand| ids[operand]).collect();
        let step = Step { operands, ..step.clone() };
        ids.results.push(match &step.operation.region {
            _ if !live.contains(&true) => vec![None; live.len()],
            None => {
                let results = lowered.add_step(step.operation, step.operands, step.blame);
                results.into_iter().map(Some).collect()
            }
            Some(region) if region.trips() == 0 => skip(&mut lowered, region, &step)?,
            Some(region) if region.control == Control::Checkpoint => {
                prune(&mut lowered, region, &step, live)?
            }
            Some(region) => hoist(&mut lowered, region, &step, live)?,
        });
    }
    lowered.outputs = graph.outputs.iter().filter_map(|&output| ids[output]).collect();
    Ok(Cow::Owned(lowered))
}

impl Graph {
    pub(super) fn add_primitive(
        &mut self,
        primitive: Primitive,
        operands: &[ValueId],
        blame: Blame,
    ) -> Result<ValueId> {
        let operation =
            Operation::primitive(primitive, operands.iter().map(|&id| self.type_of(id)))?;
        Ok(self.add_step(operation, operands.iter().copied(), blame)[0])
    }

    pub fn add_copy(&mut self, value: ValueId, blame: Blame) -> Result<ValueId> {
        self.add_primitive(Primitive::Cast(self.type_of(value).dtype), &[value], blame)
    }

    /// Adds a step like `like` that runs `region`, once the regions inside that have been lowered too.
    pub(super) fn add_region(
        &mut self,
        mut region: Region,
        operands: Vec<ValueId>,
        like: &Step,
    ) -> Result<Results> {
        let mut body = lower_regions(&region.body)?.into_owned();
        for output in 0..body.outputs.len() {
            if let leaf @ ValueId::Leaf(_) = body.outputs[output] {
                body.outputs[output] = body.add_copy(leaf, like.blame)?;
            }
        }
        region.body = body;
        let operation = Operation::of_region(like.operation.name, like.operation.order, region);
        Ok(self.add_step(Arc::new(operation), operands, like.blame))
    }
}

/// The results of a loop of no trips.
fn skip(graph: &mut Graph, region: &Region, step: &Step) -> Result<Vec<Option<ValueId>>> {
    let results = region.yields.iter().zip(&step.operation.results).map(|(how, ty)| match *how {
        Yield::Carry(leaf) => graph.add_copy(step.operands[leaf], step.blame),
        Yield::Stack | Yield::Sum => {
            graph.add_primitive(Primitive::Zeros(ty.clone()), &[], step.blame)
        }
    });
    results.map(|result| result.map(Some)).collect()
}

/// Adds a checkpoint with only its `live` results.
fn prune(
    graph: &mut Graph,
    region: &Region,
    step: &Step,
    live: &[bool],
) -> Result<Vec<Option<ValueId>>> {
    let mut pruned = Region { yields: Vec::new(), ..region.clone() };
    pruned.body.outputs.clear();
    let mut keep = |(output, how)| pruned.add_output(output, how);
    let kept = Vec::from_iter(region.outputs().zip(live).map(|(at, live)| live.then(|| keep(at))));
    let results = graph.add_region(pruned, step.operands.to_vec(), step)?;
    Ok(kept.into_iter().map(|position| Some(results[position?])).collect())
}

/// A loop under construction, and its operands in the graph around it.
pub(super) struct NewLoop {
    pub region: Region,
    pub operands: Vec<ValueId>,
}

impl NewLoop {
    pub fn new(control: Control) -> Self {
        let (body, feeds, yields) = Default::default();
        Self { region: Region::new(control, body, feeds, yields), operands: Vec::new() }
    }

    pub fn add_leaf(&mut self, leaf: Leaf, feed: Feed, operand: ValueId) -> ValueId {
        self.region.feeds.push(feed);
        self.operands.push(operand);
        self.region.body.add_leaf(leaf)
    }
}
