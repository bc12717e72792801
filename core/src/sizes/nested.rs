//! A graph and the bodies of its regions, each in the order in which it runs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::graph::Graph;

pub struct Nested<'a> {
    /// Its collectives are [in sequence](Graph::sequenced).
    pub graph: Cow<'a, Graph>,
    /// How many of its outputs were asked for. Another only keeps its collectives alive.
    pub outputs: usize,
    /// Its position in [`Self::all`] of the outermost.
    pub position: usize,
    /// By step. A body is compiled once, however many trips it has.
    pub bodies: BTreeMap<usize, Self>,
}

impl<'a> Nested<'a> {
    /// `graph` has had its regions lowered.
    pub fn of(graph: &'a Graph) -> Self {
        Self::numbered(graph, &mut 0)
    }

    fn numbered(given: &'a Graph, count: &mut usize) -> Self {
        let ((graph, order), position) = (given.sequenced(), *count);
        *count += 1;
        let bodies = order.iter().enumerate().filter_map(|(position, &step)| {
            let region = given.steps[step].operation.region.as_ref()?;
            Some((position, Self::numbered(&region.body, count)))
        });
        Self { graph, outputs: given.outputs.len(), position, bodies: bodies.collect() }
    }

    /// This one, and then those inside it.
    pub fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.bodies.values().flat_map(Self::all)).collect()
    }
}
