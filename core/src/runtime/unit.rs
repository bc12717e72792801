//! A graph cut into kernels, together with the bodies of its regions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::base::Result;
use crate::fuse::{Fused, Work};
use crate::graph::Graph;
use crate::index::Formula;

pub struct Unit<'a> {
    pub graph: Cow<'a, Graph>,
    /// How many of its outputs were asked for. Another only keeps its collectives alive.
    pub outputs: usize,
    pub fused: Fused,
    /// Where the fused graph's kernels start among those of the program.
    pub first_kernel: usize,
    /// By step. A body is compiled once, however many trips it has.
    pub bodies: BTreeMap<usize, Self>,
}

impl<'a> Unit<'a> {
    /// `graph` has had its regions lowered. `build` fuses one graph and makes something of each of its
    /// kernels, which is added to `kernels`.
    pub fn new<K>(
        graph: &'a Graph,
        build: &impl Fn(&Graph) -> Result<(Fused, Vec<K>)>,
        kernels: &mut Vec<K>,
    ) -> Result<Self> {
        let (given, outputs) = (graph, graph.outputs.len());
        let (graph, order) = given.sequenced();
        let ((mut fused, built), first_kernel) = (build(&graph)?, kernels.len());
        kernels.extend(built);
        // The operands that chain the collectives have done their job.
        for work in &mut fused.work {
            if let Work::Native(work) = work {
                work.operands.truncate(given.steps[order[work.step]].operands.len());
            }
        }
        let mut bodies = BTreeMap::default();
        for (position, &step) in order.iter().enumerate() {
            if let Some(region) = &given.steps[step].operation.region {
                bodies.insert(position, Self::new(&region.body, build, kernels)?);
            }
        }
        Ok(Self { graph, outputs, fused, first_kernel, bodies })
    }

    /// The statements of each kernel, in the order in which they were added.
    pub fn formulas(&self) -> Vec<Formula> {
        let own = self.fused.kernels.iter().map(|kernel| kernel.formula.clone());
        own.chain(self.bodies.values().flat_map(Self::formulas)).collect()
    }
}
