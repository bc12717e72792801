//! Rounds a result to 16 bits where it is computed, and not where it is read.
//!
//! An operator computes in f32, and its last statement rounds. That statement is cheap, so inlining
//! would hand it to each reader, and twice the bytes would be stored.

use super::facts::Facts;
use super::members::Group;
use crate::base::{DType, IdVec};
use crate::index::{
    Action, ArrayId, Contraction, Formula, Node, Statement, inlining, replacing_reads,
};
use crate::rewrite::Whole;

/// Joins each rounding with the map before it. Returns which arrays round a matrix product: they must
/// not be inlined, since they can be stored as its tiles are finished.
pub fn round_early(formula: &mut Formula) -> IdVec<ArrayId, bool> {
    let (mut kept, mut producers) = (formula.arrays.map(|_| false), formula.arrays.map(|_| None));
    let mut readers = formula.arrays.map(|_| 0);
    for (position, statement) in formula.statements.iter().enumerate() {
        producers[statement.target] = Some(position);
        statement.reads(&formula.exprs).into_iter().for_each(|array| readers[array] += 1);
    }
    formula.outputs.iter().for_each(|&output| readers[output] += 1);

    for position in 0..formula.statements.len() {
        let rounding = &formula.statements[position];
        let &Node::Convert(DType::F16 | DType::BF16, value) = formula.exprs.node(rounding.value)
        else {
            continue;
        };
        let (target, size) = (rounding.target, formula.elements(rounding.target));
        // The statements that compute, in f32 and for this one alone, as many elements as it has.
        let sources = |formula: &Formula| {
            let reads = formula.statements[position].reads(&formula.exprs).into_iter();
            let own = reads.filter(|&array| {
                readers[array] == 1
                    && formula.has_full_precision(array)
                    && formula.elements(array) == size
            });
            Vec::from_iter(own.filter_map(|array| producers[array]))
        };
        if rounding.action != Action::Define || formula.has_full_precision(target) {
            continue;
        }
        if let (Node::Load { .. }, &[source]) = (formula.exprs.node(value), &sources(formula)[..])
            && formula.statements[source].action == Action::Define
        {
            let Formula { exprs, arrays, statements, .. } = formula;
            let map = statements[source].clone();
            statements[position].map_roots(inlining(exprs, arrays, &map));
        }
        kept[target] =
            sources(formula).into_iter().any(|at| Contraction::of(formula, at).is_some());
    }
    kept
}

/// Stores in 16 bits each map that other kernels only multiply on tensor cores, which would round it anyway.
pub fn round_stored_operands(
    Whole { formula, provenance, .. }: &mut Whole,
    facts: &Facts,
    groups: &[Group],
) {
    let mut types = vec![None; formula.statements.len()];
    for group in groups {
        let dtype = group.rounds_to(formula, provenance);
        group.members.iter().for_each(|&member| types[member] = dtype);
    }
    for (group, &at) in groups.iter().flat_map(|it| it.members.iter().map(move |at| (it, at))) {
        let Statement { target, ref action, value, .. } = formula.statements[at];
        let readers = &facts.readers[target];
        let Some(dtype) = readers.first().and_then(|&reader| types[reader]) else { continue };
        let is_free = *action == Action::Define
            && formula.arrays[target].dtype == DType::F32
            && !provenance[target].is_double
            && !facts.is_output[target];
        let rounds = |&reader: &usize| {
            types[reader] == Some(dtype)
                && group.place(reader).is_none()
                && Contraction::of(formula, reader)
                    .is_some_and(|it| it.only_multiplies(&formula.exprs, target))
        };
        if is_free && readers.iter().all(rounds) {
            let Formula { exprs, arrays, statements, .. } = formula;
            (arrays[target].dtype, statements[at].value) = (dtype, exprs.convert(dtype, value));
            let mut narrow = replacing_reads(exprs, |exprs, array, indices| {
                (array == target).then(|| exprs.load(array, dtype, indices))
            });
            readers.iter().for_each(|&reader| statements[reader].map_roots(&mut narrow));
        }
    }
}
