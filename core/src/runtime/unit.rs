//! The compiled code of a pattern, and how it looks to one call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::base::Result;
use crate::fuse::Fused;
use crate::graph::Graph;
use crate::index::Formula;
use crate::sizes::{Formulas, Nested};

/// A graph and the bodies of its regions, cut into kernels that serve all sizes of one pattern.
pub struct Code<K> {
    /// For each of [the graphs](Nested::all): its calls, and where its kernels start.
    graphs: Vec<(Fused, usize)>,
    pub kernels: Vec<K>,
    /// The statements of each kernel.
    pub formulas: Arc<[Formula]>,
    /// Whether a run of it has, at any sizes.
    pub has_succeeded: AtomicBool,
}

/// One graph of a call, with its code.
pub struct Unit<'a> {
    pub graph: &'a Graph,
    /// How many of its outputs were asked for.
    pub outputs: usize,
    pub fused: &'a Fused,
    /// Where the fused graph's kernels start among those of the program.
    pub first_kernel: usize,
    /// By step.
    pub bodies: BTreeMap<usize, Self>,
}

impl<K> Code<K> {
    /// `build` fuses one graph, and makes something of each of its kernels.
    pub fn new(
        formulas: &[Formulas<'_>],
        build: impl Fn(&Formulas<'_>) -> Result<(Fused, Vec<K>)>,
    ) -> Result<Self> {
        let (mut graphs, mut kernels) = (Vec::new(), Vec::new());
        for formulas in formulas {
            let (fused, built) = build(formulas)?;
            graphs.push((fused, kernels.len()));
            kernels.extend(built);
        }
        let all = graphs.iter().flat_map(|(fused, _)| &fused.kernels);
        Ok(Self {
            formulas: all.map(|kernel| kernel.formula.clone()).collect(),
            graphs,
            kernels,
            has_succeeded: false.into(),
        })
    }

    /// The calls of one of the graphs.
    pub fn fused(&self, position: usize) -> &Fused {
        &self.graphs[position].0
    }

    /// `nested` has the pattern that this was made for.
    pub fn unit<'a>(&'a self, nested: &'a Nested<'_>) -> Unit<'a> {
        let (fused, first_kernel) = &self.graphs[nested.position];
        let bodies = nested.bodies.iter().map(|(&step, body)| (step, self.unit(body))).collect();
        Unit {
            graph: &nested.graph,
            outputs: nested.outputs,
            fused,
            first_kernel: *first_kernel,
            bodies,
        }
    }
}
