//! Lets a backward compute a map again, where its inputs have to be kept for the backward anyway.
//!
//! An activation's output is then never stored beside its input, nor a norm's.

use super::reads::replacing_reads;
use super::{Provenance, Whole};
use crate::base::IdVec;
use crate::index::{Action, ArrayId, Formula, Statement};

/// A smaller array saves too little to pay for another kernel.
const FEWEST_ELEMENTS: usize = 1 << 16;

/// The dearest element that is computed twice.
const MOST_COST: usize = 48;

/// Inputs this many times smaller than the map may be kept for its sake.
const NEGLIGIBLE: usize = 16;

pub fn recompute_maps(whole: &mut Whole) {
    let Whole { formula, provenance, .. } = whole;
    let mut readers: IdVec<ArrayId, Vec<usize>> = formula.arrays.map(|_| Vec::new());
    for (position, statement) in formula.statements.iter().enumerate() {
        statement.reads(&formula.exprs).into_iter().for_each(|array| readers[array].push(position));
    }
    let mut copies = Vec::new();
    for position in 0..formula.statements.len() {
        let statement = formula.statements[position].clone();
        let original = statement.target;
        let is_backward = |&at: &usize| provenance[formula.statements[at].target].is_backward;
        let (late, early): (Vec<_>, Vec<_>) =
            readers[original].iter().copied().partition(is_backward);
        let Some(&first) = late.first() else { continue };
        let outlives = |array: ArrayId| readers[array].last().is_some_and(|&last| last >= first);
        let needs_it_whole = |&at: &usize| formula.statements[at].needs_whole().contains(&original);
        if provenance[original].is_backward
            || provenance[original].oversized
            || early.last().is_none_or(|&last| last > first)
            || late.iter().any(needs_it_whole)
            || !is_worth_repeating(formula, &statement, outlives)
        {
            continue;
        }

        let target = formula.arrays.push(formula.arrays[original].clone());
        provenance
            .push(Provenance { is_repeat: true, ..provenance[formula.statements[first].target] });
        provenance[target].oversized = false;
        late.iter().for_each(|&reader| redirect(formula, reader, original, target));
        readers[original] = early;
        readers.push(late);
        copies.push((first, Statement { target, ..statement }));
    }
    copies.sort_by_key(|&(before, _)| before);
    for (before, copy) in copies.into_iter().rev() {
        formula.statements.insert(before, copy);
    }
}

fn is_worth_repeating(
    formula: &Formula,
    map: &Statement,
    outlives: impl Fn(ArrayId) -> bool,
) -> bool {
    let (exprs, size) = (&formula.exprs, formula.elements(map.target));
    let is_at_hand = |array| formula.elements(array) <= size / NEGLIGIBLE || outlives(array);
    map.action == Action::Define
        && size >= FEWEST_ELEMENTS
        && !formula.outputs.contains(&map.target)
        && exprs.reachable(&[map.value]).into_iter().map(|node| exprs.cost(node)).sum::<usize>()
            <= MOST_COST
        && map.reads(exprs).into_iter().all(is_at_hand)
}

fn redirect(formula: &mut Formula, reader: usize, from: ArrayId, to: ArrayId) {
    let Formula { exprs, arrays, statements, .. } = formula;
    statements[reader].map_roots(replacing_reads(exprs, |exprs, array, indices| {
        (array == from).then(|| exprs.load(to, arrays[to].dtype, indices))
    }));
}
