//! Spares a run the wait for its checks, where the host knows enough about the ids to be sure of them.

use super::memory_plan::MemoryPlan;
use super::unit::Code;
use crate::base::{Data, Scalar, Spans};
use crate::fuse::Work;
use crate::graph::Snapshot;
use crate::index::{Foresight, Known};

pub struct Forecaster {
    /// The position of the outermost graph in the code.
    graph: usize,
    foresight: Foresight,
    /// Those in the bodies of regions are not followed.
    sees_all_checks: bool,
}

#[derive(Default)]
pub struct Forecast {
    /// Whether no check can fail.
    pub is_sure: bool,
    /// For each output.
    pub spans: Vec<Option<Spans>>,
}

impl Forecaster {
    pub fn new<K>(code: &Code<K>, graph: usize, plan: &MemoryPlan) -> Self {
        let fused = code.fused(graph);
        let formula = &fused.whole.formula;
        let statements = fused.work.iter().flat_map(|work| match work {
            Work::Kernel(call) => &call.statements[..],
            Work::Native(_) => &[],
        });
        let checks = statements.filter(|&&at| formula.statements[at].is_check()).count();
        Self {
            graph,
            foresight: Foresight::of(formula),
            sees_all_checks: checks == plan.checks.len(),
        }
    }

    pub fn forecast<K>(&self, code: &Code<K>, plan: &MemoryPlan, snapshot: &Snapshot) -> Forecast {
        let formula = &code.fused(self.graph).whole.formula;
        let spans = |(&array, input): (_, &Data)| match *input {
            Data::Buffer(ref buffer) if !formula.arrays[array].dtype.is_float() => {
                Some((array, buffer.spans()?))
            }
            Data::Scalar(Scalar::Int(value)) => Some((array, Spans::default().with([value; 2]))),
            _ => None,
        };
        let mut known: Known =
            formula.inputs.iter().zip(&snapshot.inputs).filter_map(spans).collect();
        let is_sure = self.foresight.follow(formula, &plan.sizes, &mut known);
        let spans = formula.outputs.iter().map(|output| known.get(output).copied()).collect();
        Forecast { is_sure: is_sure && self.sees_all_checks, spans }
    }
}
