//! Forward-mode differentiation of a formula, which gives another formula.
//!
//! Like a backward, it starts as a copy of the forward, with which it merges when the two are compiled together.
//!
//! | File | Does |
//! |---|---|
//! | `statements` | Gives each statement one for its tangent. |
//! | `expressions` | Applies the chain rule from the reads of one up to its value. |
//! | `terms` | Keeps the tangent of a matrix product a sum of matrix products. |
//! | `written` | Transposes the gradients that an author wrote. |

mod expressions;
mod statements;
mod terms;
mod written;

use super::shift::only_shifts;
use super::{ArrayId, Formula, Operand};
use statements::Sweep;
use written::Transposed;

/// Which tangents are wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TangentRequest {
    /// For each input, whether it has a tangent.
    pub given: Vec<bool>,
    /// For each output, whether its tangent is wanted.
    pub wanted: Vec<bool>,
}

pub struct Tangents {
    pub formula: Formula,
    /// One for each input of `formula`. What it never reads is not here.
    pub operands: Vec<Operand>,
    /// For each output of `formula`, the forward's output whose tangent it is. One that is always 0 is not here.
    pub results: Vec<usize>,
}

/// Derives the tangents of `forward`. It reads the outputs that are `trainable`, as a backward does.
pub fn tangents(forward: &Formula, trainable: &[bool], request: &TangentRequest) -> Tangents {
    let Transposed { mut formula, mut inputs, shares } =
        Transposed::of(forward, trainable, request);
    let is_written = |input| forward.written.of_inputs.iter().any(|&(of, _)| of == input);
    let mut given = Vec::new();
    for (position, &input) in forward.inputs.iter().enumerate() {
        inputs.push((input, Operand::Input(position)));
        if request.given[position] && !is_written(input) {
            let like = &forward.arrays[input];
            let tangent =
                formula.declare(&tangent_name(&like.name), like.dtype, like.extents.clone());
            inputs.push((tangent, Operand::InputTangent(position)));
            given.push((input, tangent));
        }
    }

    let mut statements = forward.statements.clone();
    // The tangents do not change with a shift either, though their formula no longer shows that.
    for (position, statement) in statements.iter_mut().enumerate() {
        if only_shifts(forward, position) {
            statement.value = formula.exprs.detach(statement.value);
        }
    }
    let mut copies = statements.clone();
    for (position, &output) in forward.outputs.iter().enumerate().filter(|&(at, _)| trainable[at]) {
        copies.retain(|statement| statement.target != output);
        inputs.push((output, Operand::Output(position)));
    }
    formula.statements.splice(..0, copies);
    (formula.inputs, formula.outputs) = (inputs.iter().map(|it| it.0).collect(), Vec::new());

    let mut sweep = Sweep::new(formula, &statements, &given);
    statements.iter().for_each(|statement| sweep.advance(statement));
    let derived = Vec::from_iter(forward.outputs.iter().map(|&output| sweep.tangent_of(output)));
    let (mut formula, mut results) = (sweep.formula, Vec::new());
    for (position, &output) in forward.outputs.iter().enumerate() {
        let (like, parts) = (&forward.arrays[output], [derived[position], shares[position]]);
        let (name, parts) = (tangent_name(&like.name), Vec::from_iter(parts.into_iter().flatten()));
        if let Some(tangent) = formula.total_of(&name, &parts).filter(|_| request.wanted[position])
        {
            formula.output(&name, like.dtype, tangent);
            results.push(position);
        }
    }

    let read = formula.remove_dead_statements();
    let operands;
    (formula.inputs, operands) = inputs.into_iter().filter(|(input, _)| read[*input]).unzip();
    Tangents { formula, operands, results }
}

fn tangent_name(name: &str) -> String {
    format!("{name}.tangent")
}

impl Formula {
    /// The sum of some arrays of one shape, if there are any.
    fn total_of(&mut self, name: &str, parts: &[ArrayId]) -> Option<ArrayId> {
        let [first, _, ..] = *parts else { return parts.first().copied() };
        let reads = Vec::from_iter(parts.iter().map(|&part| self.load_in_place(part)));
        let sum = reads.into_iter().reduce(|sum, read| self.exprs.add(sum, read))?;
        Some(self.define(name, self.axes_of(first), sum))
    }
}
