//! Carries of which a trip looks up only a few rows.
//!
//! Each such look-up is a step of its own, whose result the loop keeps. A backward that needs nothing else of the
//! carry then leaves its history unread, and so unstored.

use super::{Feed, Region};
use crate::graph::{Step, Table, ValueId};
use crate::index::{ArrayId, GradientRequest, Operand, differentiate};

/// The rows are at most one part in so many of the carry, which is all that they add if it is kept as well.
const PARTS: usize = 8;

impl Region {
    /// For each step, the inputs of its formula that come from a carry, and of which it looks up a few rows.
    pub(super) fn sparsely_read(&self) -> Vec<Vec<ArrayId>> {
        let (body, is_undone) = (&self.body, self.copies_of_updated_carries());
        let carries = body.leaves.iter().zip(&self.feeds).filter(|it| *it.1 == Feed::Carry);
        let largest = carries.map(|(leaf, _)| leaf.ty.elements()).max().unwrap_or(0);
        let mut is_carried = Table::of_leaves(self.feeds.iter().map(|&feed| feed == Feed::Carry));
        let inputs = |Step { operation, operands, .. }: &Step| {
            let formula = &operation.formula;
            let is_sparse = |&(&input, &operand): &(&ArrayId, &ValueId)| {
                let few = formula.elements(input).min(largest) / PARTS;
                is_carried[operand]
                    && !is_undone[operand]
                    && operation.primitive.is_none()
                    && formula.arrays[input].dtype.is_float()
                    && (1..=few).contains(&formula.elements_looked_up(input))
            };
            let sparse = formula.inputs.iter().zip(operands).filter(is_sparse);
            let sparse = sparse.map(|(&input, _)| input).collect();
            let follows = operands.iter().any(|&operand| is_carried[operand]);
            is_carried.results.push(vec![follows; operation.results.len()]);
            sparse
        };
        body.steps.iter().map(inputs).collect()
    }

    /// The results of the steps that only make such a look-up.
    pub(super) fn looked_up_rows(&self) -> Vec<ValueId> {
        let steps = self.body.steps.iter().zip(self.sparsely_read()).enumerate();
        let lookups = steps.filter(|(_, (step, inputs))| {
            !inputs.is_empty() && step.operation.formula.only_reads()
        });
        lookups.flat_map(|(position, _)| self.body.results_of(position)).collect()
    }

    /// The residuals that those rows leave the backward no need of.
    pub(super) fn spare_residuals(&self) -> Table<bool> {
        let (body, residuals) = (&self.body, self.residuals());
        if self.looked_up_rows().is_empty() {
            return body.table(|_| false);
        }
        let mut is_spare = body.table(|_| true);
        for (position, Step { operation, operands, .. }) in body.steps.iter().enumerate().rev() {
            let results = body.results_of(position);
            if operation.is_opaque() || operation.parallel.is_some() {
                operands.iter().chain(&results).for_each(|&value| is_spare[value] = false);
                continue;
            }
            let (given, wanted) =
                (operation.trainable_results.clone(), operation.trainable_operands.clone());
            let request = GradientRequest { given, wanted };
            for read in differentiate(&operation.formula, &request.given, &request).operands {
                match read {
                    Operand::Input(at) => is_spare[operands[at]] = false,
                    Operand::Output(at) => is_spare[results[at]] = false,
                    Operand::OutputGradient(_) | Operand::InputTangent(_) => {}
                }
            }
            // What is needed and not kept is computed again.
            if results.iter().any(|result| !is_spare[*result] && !residuals.contains(result)) {
                operands.iter().for_each(|&operand| is_spare[operand] = false);
            }
        }
        is_spare
    }
}
