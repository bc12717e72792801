//! Pending work as a function that the reference interpreter can evaluate again and again.

use std::sync::Arc;

use super::{Tensor, snapshot, to_scalars};
use crate::base::{DType, Data, Result, Scalar};
use crate::graph::{Graph, Snapshot, Step, Value};
use crate::reference::Arithmetic;
use crate::runtime::interpret_graph_with;

/// The function from some computed tensors, on any device, to some that were made from them.
pub struct Oracle {
    snapshot: Snapshot,
    leaves: Vec<Source>,
    results: Vec<Source>,
}

enum Source {
    Input(usize),
    Constant(Vec<Scalar>),
    /// An output of the graph.
    Computed(usize),
}

impl Oracle {
    /// Freezes the work behind `results`. It must be called before they are evaluated.
    pub fn new(inputs: &[Tensor], results: &[Tensor]) -> Result<Self> {
        // Inputs are known by their buffers, which the variables of a gradient call share.
        let source = |tensor: &Tensor| {
            let shares = |input: &Tensor| match (input.0.data(), tensor.0.data()) {
                (Some(Data::Buffer(own)), Some(Data::Buffer(other))) => Arc::ptr_eq(&own, &other),
                _ => false,
            };
            Ok(match (inputs.iter().position(shares), tensor.0.data()) {
                (Some(input), _) => Source::Input(input),
                (None, Some(Data::Scalar(value))) => Source::Constant(vec![value]),
                (None, _) => Source::Constant(to_scalars(tensor)?),
            })
        };
        let snapshot = snapshot(results);
        let leaves = snapshot.graph.leaves.iter().zip(&snapshot.inputs).map(|(leaf, data)| {
            source(&Tensor(Value::computed(leaf.ty.clone(), results[0].device(), data.clone())))
        });
        let leaves = leaves.collect::<Result<_>>()?;
        let results = results.iter().map(|result| {
            let output = snapshot.targets.iter().position(|target| Arc::ptr_eq(target, &result.0));
            output.map_or_else(|| source(result), |output| Ok(Source::Computed(output)))
        });
        Ok(Self { leaves, results: results.collect::<Result<_>>()?, snapshot })
    }

    /// The results for these values of the inputs.
    pub fn run(
        &self,
        inputs: &[Vec<Scalar>],
        arithmetic: &mut Arithmetic,
    ) -> Result<Vec<Vec<Scalar>>> {
        let values = |sources: &[Source], outputs: &[Vec<Scalar>]| {
            Vec::from_iter(sources.iter().map(|source| match source {
                Source::Input(input) => inputs[*input].clone(),
                Source::Constant(values) => values.clone(),
                Source::Computed(output) => outputs[*output].clone(),
            }))
        };
        let outputs =
            interpret_graph_with(&self.snapshot.graph, &values(&self.leaves, &[]), arithmetic)
                .map_err(|failure| failure.named(&self.snapshot))?;
        Ok(values(&self.results, &outputs))
    }

    /// The operations, producers first.
    pub fn steps(&self) -> &[Step] {
        &self.snapshot.graph.steps
    }

    /// Whether some step is a native task, which computes in the types of its tensors and not in f64.
    pub fn is_native(&self) -> bool {
        runs(&self.snapshot.graph, 1).iter().any(|(step, _)| step.operation.native.is_some())
    }

    /// Whether some step gives floats that are narrower than f64.
    pub fn has_narrow_floats(&self) -> bool {
        runs(&self.snapshot.graph, 1).iter().any(|(step, _)| {
            let types = step.operation.results.iter().map(|ty| ty.dtype);
            types.filter(|dtype| dtype.is_float()).any(|dtype| dtype != DType::F64)
        })
    }

    /// Whether some step is a native task that has no backward.
    pub fn lacks_backward(&self) -> bool {
        let runs = runs(&self.snapshot.graph, 1);
        let mut tasks = runs.iter().filter_map(|(step, _)| step.operation.native.as_ref());
        tasks.any(|task| task.call.backward.is_none())
    }

    /// How many points one run visits, counting one for each leaf element.
    pub fn work(&self) -> usize {
        let points = runs(&self.snapshot.graph, 1).into_iter().flat_map(|(step, times)| {
            let formula = &step.operation.formula;
            let domains = formula.statements.iter().map(|statement| formula.domain(statement));
            domains.map(move |domain| domain.into_iter().fold(times, usize::saturating_mul))
        });
        let leaves = self.snapshot.graph.leaves.iter().map(|leaf| leaf.ty.elements());
        points.chain(leaves).fold(0, usize::saturating_add)
    }
}

/// The steps of `graph` and of its regions, and how often each runs if the graph does so `times` times.
fn runs(graph: &Graph, times: usize) -> Vec<(&Step, usize)> {
    let each = graph.steps.iter().flat_map(|step| match &step.operation.region {
        Some(region) => runs(&region.body, times.saturating_mul(region.trips())),
        None => vec![(step, times)],
    });
    each.collect()
}
