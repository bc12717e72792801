//! The tangent of a region is a region that computes the results and their tangents side by side.
//!
//! A loop carries a tangent beside each carry, so it keeps nothing from its trips.

use super::backward::{NOWHERE, placeholder};
use super::trace::Substitutes;
use super::{Feed, Region, Trace, Yield};
use crate::base::{Result, TensorId};
use crate::graph::linearized::{Linearized, Outcome};
use crate::graph::{Operation, Origin, Tape, Value, Watch};
use crate::index::{Operand, TangentRequest};

impl Region {
    /// `operation` is the one that runs this region.
    pub(in crate::graph) fn linearized(
        &self,
        operation: &Operation,
        request: &TangentRequest,
        origin: Origin,
    ) -> Result<Linearized> {
        let (since, active) = (TensorId::fresh(), self.active_leaves(&request.given));
        let input = |leaf: usize, operand: fn(usize) -> Operand| {
            (placeholder(&self.body.leaves[leaf].ty), self.feeds[leaf], operand(leaf))
        };
        let mut inputs = Vec::from_iter((0..active.len()).map(|leaf| input(leaf, Operand::Input)));
        let variables = Vec::from_iter((0..active.len()).filter(|&leaf| active[leaf]));
        let watch = Watch::new(variables.iter().map(|&leaf| inputs[leaf].0.clone()).collect());
        let values = self.replay(inputs.iter().map(|it| it.0.clone()).collect(), origin);
        inputs.extend(variables.iter().map(|&leaf| input(leaf, Operand::InputTangent)));

        let mut kept = Vec::from_iter(self.outputs().enumerate());
        kept.retain(|&(result, (_, how))| request.wanted[result] || matches!(how, Yield::Carry(_)));
        let tape = Tape::new(&watch, kept.iter().map(|&(_, (output, _))| &values[output]));
        let (duals, _) =
            tape.recording.advance(inputs[active.len()..].iter().map(|it| it.0.clone()))?;

        let carried = Vec::from_iter(inputs.iter().filter(|(_, feed, _)| *feed == Feed::Carry));
        let (mut outputs, mut yields, mut results) = (Vec::new(), Vec::new(), Vec::new());
        let mut add = |value, how, operand: fn(usize) -> Operand, outcome| {
            outputs.push(value);
            results.push(outcome);
            yields.push(match how {
                Yield::Carry(leaf) => {
                    let position = carried.iter().position(|it| it.2 == operand(leaf));
                    Yield::Carry(position.expect("each carry has a leaf"))
                }
                Yield::Stack | Yield::Sum => how,
            });
        };
        for ((result, (output, how)), dual) in kept.into_iter().zip(duals) {
            let value = dual.substitute.unwrap_or_else(|| values[output].clone());
            let tangent = match (how, dual.tangent) {
                (Yield::Carry(leaf), None) if active[leaf] => {
                    Some(Value::zeros(value.ty.clone(), NOWHERE, origin)?)
                }
                (_, tangent) => tangent,
            };
            add(value, how, Operand::Input, Outcome::Value(result));
            if let Some(tangent) = tangent {
                add(tangent, how, Operand::InputTangent, Outcome::Tangent(result));
            }
        }

        let carried = Vec::from_iter(carried.into_iter().map(|it| it.0.clone()));
        let trace = Trace::of_all(&carried, &[], &outputs, since, &Substitutes::default());
        let (region, operands) = self.derived(self.control, trace, &inputs, yields);
        let operation = Operation::region(operation.name, operation.order, region)?;
        Ok(Linearized { operation, operands, results })
    }
}
