//! Which operands of an operation the gradients of some of its results can reach.
//!
//! A parameter that feeds only results which the loss ignores must get no gradient, and not one of
//! zeros, or it would be taken for a part of the model.

use super::{Graph, Operation, Table, ValueId};
use crate::base::remembered;
use crate::index::Formula;

impl Operation {
    /// Clears `wanted` for each operand that none of the `given` results depends on.
    pub(super) fn drop_unreached(&self, given: &[bool], wanted: &mut [bool]) {
        let reached = match &self.region {
            Some(region) => region.reached_leaves(given),
            None if !given.contains(&false) || self.has_own_backward() => return,
            None => {
                // What feeds no result, as when an axis is empty, keeps its gradient of zeros.
                let feeds_any = inputs_behind(&self.formula, &vec![true; given.len()]);
                let feeds_given = inputs_behind(&self.formula, given);
                feeds_given.iter().zip(feeds_any).map(|(&given, any)| given || !any).collect()
            }
        };
        wanted.iter_mut().zip(reached).for_each(|(wanted, reached)| *wanted &= reached);
    }

    /// For each operand, whether the gradient of `result` can reach it.
    pub(super) fn operands_behind(&self, result: usize) -> &[bool] {
        let count = self.results.len();
        if count == 1 || self.trainable_operands.len() == 1 {
            return &self.trainable_operands;
        }
        let behind = |result| {
            let given = Vec::from_iter((0..count).map(|other| other == result));
            let mut wanted = self.trainable_operands.clone();
            self.drop_unreached(&given, &mut wanted);
            wanted
        };
        &remembered(&self.reaches, || (0..count).map(behind).collect())[result]
    }

    /// Whether its author decides where gradients go.
    fn has_own_backward(&self) -> bool {
        self.native.is_some() || !self.formula.written.of_inputs.is_empty()
    }
}

/// For each input, whether one of the `chosen` outputs is computed from it.
fn inputs_behind(formula: &Formula, chosen: &[bool]) -> Vec<bool> {
    let mut needed = formula.arrays.map(|_| false);
    formula.outputs.iter().zip(chosen).for_each(|(&output, &chosen)| needed[output] = chosen);
    for statement in formula.statements.iter().rev() {
        if needed[statement.target] {
            statement.reads(&formula.exprs).into_iter().for_each(|array| needed[array] = true);
        }
    }
    formula.inputs.iter().map(|&input| needed[input]).collect()
}

impl Graph {
    /// The values that gradients of `roots` can reach, themselves included.
    pub(super) fn reached_from(&self, roots: impl IntoIterator<Item = ValueId>) -> Table<bool> {
        let mut reached = self.table(|_| false);
        roots.into_iter().for_each(|root| reached[root] = true);
        for (position, step) in self.steps.iter().enumerate().rev() {
            let results = reached.results[position].iter().zip(&step.operation.trainable_results);
            let given = Vec::from_iter(results.map(|(&reached, &trainable)| reached && trainable));
            if given.contains(&true) {
                let mut wanted = step.operation.trainable_operands.clone();
                step.operation.drop_unreached(&given, &mut wanted);
                let operands = step.operands.iter().zip(wanted);
                operands.for_each(|(&operand, wanted)| reached[operand] |= wanted);
            }
        }
        reached
    }
}
