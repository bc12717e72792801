//! Gives each statement in a loop's body a step of its own.
//!
//! One operator may hold both work that needs the carry and work that does not, and a backward makes
//! the gradients of inputs and of weights together. Apart, each can be kept or moved on its own merits.
//! Fusion joins again whatever stays.

use std::sync::Arc;

use super::{Feed, Region};
use crate::base::IdVec;
use crate::graph::recipe::{Change, outline};
use crate::graph::{Graph, Step, Table, ValueId};
use crate::index::{ArrayId, Primitive};

pub fn split_steps(region @ Region { body, feeds, .. }: &Region) -> Graph {
    let mut split = Graph { leaves: body.leaves.clone(), ..Graph::default() };
    let mut ids = Table::of_leaves((0..body.leaves.len() as u32).map(ValueId::Leaf));
    for (step, apart) in body.steps.iter().zip(region.sparsely_read()) {
        let operands = step.operands.iter().map(|&operand| ids[operand]).collect();
        let mut step = Step { operands, ..step.clone() };
        if let Some(Primitive::DynamicSlice { .. }) = step.operation.primitive
            && matches!(step.operands[0], ValueId::Leaf(x) if feeds[x as usize] == Feed::Whole)
        {
            let formula = step.operation.formula.with_scattered_gradient();
            step.operation = Arc::new(step.operation.changed(formula, Change::ScatteredGradient));
        }
        ids.results.push(add_pieces(&mut split, &step, &apart));
    }
    split.outputs = body.outputs.iter().map(|&output| ids[output]).collect();
    split
}

/// Each look-up in one of the inputs `apart` is a piece too.
fn add_pieces(
    graph: &mut Graph,
    Step { operation, operands, blame }: &Step,
    apart: &[ArrayId],
) -> Vec<ValueId> {
    let formula = &operation.formula.with_lookups_apart(apart).with_unread_detached();
    let mut results = operation.results.iter().zip(&operation.trainable_results);
    // The statements that read an untrainable result do get a gradient through it.
    let is_plain = results.all(|(ty, &trainable)| trainable || !ty.dtype.is_float());
    // A parallel operation has a gradient that its formula does not show.
    let Some(pieces) = formula.pieces().filter(|_| is_plain && operation.parallel.is_none()) else {
        return graph.add_step(operation.clone(), operands.clone(), *blame).to_vec();
    };
    let mut ids: IdVec<ArrayId, _> = formula.arrays.map(|_| None);
    formula.inputs.iter().zip(operands).for_each(|(&input, &operand)| ids[input] = Some(operand));
    for (position, piece) in pieces.into_iter().enumerate() {
        let change = Change::Piece { position, apart: apart.to_vec(), outline: outline(formula) };
        let mut piece = operation.changed(piece, change);
        for (trainable, input) in piece.trainable_operands.iter_mut().zip(&piece.formula.inputs) {
            let position = formula.inputs.iter().position(|own| own == input);
            *trainable &= position.is_none_or(|position| operation.trainable_operands[position]);
            // A gradient of zeros would still be carried through the statement behind a temporary.
            *trainable &= position.is_some() || piece.formula.passes_gradient_to(*input);
        }
        let operands = Vec::from_iter(piece.formula.inputs.iter().filter_map(|&input| ids[input]));
        let target = piece.formula.outputs[0];
        ids[target] = Some(graph.add_step(Arc::new(piece), operands, *blame)[0]);
    }
    formula.outputs.iter().filter_map(|&output| ids[output]).collect()
}
