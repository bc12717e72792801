//! A region that only stands for its body, whose steps take its place before a program is compiled.

use std::sync::Arc;

use super::{Control, Feed, Region, Yield};
use crate::base::Result;
use crate::graph::{Graph, Operation, Table, ValueId};

impl Operation {
    /// To anything but a compilation, it is a checkpoint.
    pub fn inlined(name: &'static str, body: Graph) -> Arc<Self> {
        let (feeds, yields) =
            (vec![Feed::Whole; body.leaves.len()], vec![Yield::Sum; body.outputs.len()]);
        let region =
            Region { is_inlined: true, ..Region::new(Control::Checkpoint, body, feeds, yields) };
        let reached = region.reached_leaves(&vec![true; region.yields.len()]);
        let mut operation = Self::of_region(name, 0, region);
        operation
            .trainable_operands
            .iter_mut()
            .zip(reached)
            .for_each(|(own, reached)| *own &= reached);
        Arc::new(operation)
    }

    pub(in crate::graph) fn inlined_body(&self) -> Option<&Graph> {
        self.region.as_ref().filter(|region| region.is_inlined).map(|region| &region.body)
    }
}

impl Graph {
    /// How many steps it has with the bodies in place, which have none of their own.
    pub fn operations(&self) -> usize {
        let bodies = self.steps.iter().map(|step| step.operation.inlined_body());
        bodies.map(|body| body.map_or(1, |body| body.steps.len())).sum()
    }
}

/// `graph` with the bodies in place, if it has any.
pub fn with_bodies(graph: &Graph) -> Result<Option<Graph>> {
    if !graph.steps.iter().any(|step| step.operation.inlined_body().is_some()) {
        return Ok(None);
    }
    let mut whole = Graph { steps: Vec::new(), ..graph.clone() };
    let leaves = (0..graph.leaves.len() as u32).map(ValueId::Leaf).collect();
    whole.outputs = append(&mut whole, graph, leaves)?;
    Ok(Some(whole))
}

/// Adds the steps of `graph`, and gives its outputs.
fn append(whole: &mut Graph, graph: &Graph, leaves: Vec<ValueId>) -> Result<Vec<ValueId>> {
    let mut ids = Table::of_leaves(leaves);
    for step in &graph.steps {
        let operands = Vec::from_iter(step.operands.iter().map(|&operand| ids[operand]));
        let results = match step.operation.inlined_body() {
            None => whole.add_step(step.operation.clone(), operands, step.blame).into_vec(),
            Some(body) => {
                let outputs = append(whole, body, operands)?.into_iter();
                let made = |id| match id {
                    ValueId::Leaf(_) => whole.add_copy(id, step.blame),
                    ValueId::Result { .. } => Ok(id),
                };
                outputs.map(made).collect::<Result<_>>()?
            }
        };
        ids.results.push(results);
    }
    Ok(graph.outputs.iter().map(|&output| ids[output]).collect())
}
