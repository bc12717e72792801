//! Finds the variables of which each rank holds only a part.
//!
//! A loss is whole. So what reaches it through a `Reduction` or a `Combine`, with no `Replicate` or
//! `Repartition` before that, differs between the ranks.

use rustc_hash::FxHashSet;

use super::{Operation, Parallel, Region, Tape, ValueId, Yield};

impl Tape<'_> {
    /// For each variable, whether it is a part.
    pub fn parts(&self) -> Vec<bool> {
        let mut is_part = vec![false; self.port_count];
        for entry in self.entries.iter().rev() {
            let operation = &entry.application.operation;
            let results = &is_part[entry.first_result..][..operation.results.len()];
            for position in parts_among_operands(operation, results) {
                entry.operands[position].into_iter().for_each(|port| is_part[port] = true);
            }
        }
        is_part.truncate(self.watch.variables().len());
        is_part
    }
}

/// The positions of the operands that are parts, given which results are.
fn parts_among_operands(operation: &Operation, results: &[bool]) -> Vec<usize> {
    let all = match (&operation.parallel, &operation.region) {
        (Some(Parallel::Combine(_) | Parallel::Reduction { .. }), _) => true,
        (Some(Parallel::Repartition(_) | Parallel::Replicate | Parallel::Broadcast { .. }), _) => {
            false
        }
        (None, Some(region)) => return parts_among_leaves(region, results),
        (None, None) => results.contains(&true),
    };
    let trainable = operation.trainable_operands.iter().enumerate();
    trainable
        .filter(|&(_, &is_trainable)| all && is_trainable)
        .map(|(position, _)| position)
        .collect()
}

fn parts_among_leaves(region: &Region, results: &[bool]) -> Vec<usize> {
    let (body, mut parts) = (&region.body, FxHashSet::default());
    // A carry takes what is found to the trip before.
    loop {
        let known = parts.len();
        for ((output, how), &is_part) in region.outputs().zip(results) {
            let feeds_a_part =
                matches!(how, Yield::Carry(leaf) if parts.contains(&ValueId::Leaf(leaf as u32)));
            parts.extend((is_part || feeds_a_part).then_some(output));
        }
        for (position, step) in body.steps.iter().enumerate().rev() {
            let results =
                Vec::from_iter(body.results_of(position).iter().map(|id| parts.contains(id)));
            let found = parts_among_operands(&step.operation, &results);
            parts.extend(found.into_iter().map(|operand| step.operands[operand]));
        }
        if parts.len() == known {
            let is_part = |&leaf: &usize| parts.contains(&ValueId::Leaf(leaf as u32));
            return (0..body.leaves.len()).filter(is_part).collect();
        }
    }
}
