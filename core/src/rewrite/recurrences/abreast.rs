//! Lays a recurrence out with a long free axis last, so that its steps are whole vectors.
//!
//! `light[i, j, g]`, which steps along `g`, becomes `light[i, g, j]`. So do the large temporaries around it,
//! or none does: one transposition on the way would cost what the vectors gain.

use rustc_hash::FxHashMap;

use crate::base::IdVec;
use crate::index::{Action, ArrayId, Contraction, Formula};
use crate::plan::cost::model::Model;
use crate::rewrite::reorder::{Uses, accesses, move_last};
use crate::rewrite::whole::Whole;

/// An axis with fewer points leaves most of a vector empty.
const FEWEST: usize = 8;

/// An array that is this many times smaller than the recurrence may be read in any order.
const FAR_SMALLER: usize = 8;

pub fn put_free_axes_last(Whole { formula, .. }: &mut Whole, _: &Model) {
    if formula.statements.iter().all(|statement| statement.action != Action::Recur) {
        return;
    }
    let (uses, mut is_settled) = (Uses::of(formula), formula.arrays.map(|_| false));
    for position in 0..formula.statements.len() {
        let statement = formula.statements[position].clone();
        if statement.action != Action::Recur {
            continue;
        }
        let (domain, abreast) = (formula.domain(&statement), formula.abreast(&statement));
        let is_free =
            |&axis: &usize| formula.sweep(&statement, axis).is_none() && domain[axis] >= FEWEST;
        let Some(last) = domain.iter().rposition(|&extent| extent > 1) else { continue };
        if is_free(&last) || abreast.contains(last) && domain[last] >= FEWEST {
            continue;
        }
        let free = Vec::from_iter((0..last).rev().filter(is_free));
        let found = free
            .into_iter()
            .find_map(|axis| moves(formula, &uses, &is_settled, (statement.target, axis)));
        for (array, axis) in found.unwrap_or_default() {
            is_settled[array] = true;
            if axis + 1 < formula.rank(array) && uses.is_movable(formula, array) {
                move_last(formula, &uses, array, axis);
            }
        }
    }
}

/// The arrays that must follow if the first has this axis last, each with its own axis, unless one cannot.
fn moves(
    formula: &mut Formula,
    uses: &Uses,
    is_settled: &IdVec<ArrayId, bool>,
    first: (ArrayId, usize),
) -> Option<Vec<(ArrayId, usize)>> {
    let least = formula.elements(first.0) / FAR_SMALLER;
    let (mut found, mut known, mut next) = (vec![first], FxHashMap::from_iter([first]), 0);
    while let Some(&(array, axis)) = found.get(next) {
        next += 1;
        if is_settled[array] || !uses.is_movable(formula, array) {
            formula.shape(array)[axis + 1..].iter().all(|&extent| extent == 1).then_some(())?;
            continue;
        }
        for position in uses.statements(array) {
            let (product, accesses) =
                (Contraction::of(formula, position), accesses(formula, position));
            for (_, indices) in accesses.iter().filter(|(own, _)| *own == array) {
                let var = formula.exprs.as_var(indices[axis])?;
                // A product's vectors cannot run along its batch.
                product
                    .iter()
                    .all(|it| (it.rows | it.columns | it.depth).contains(var))
                    .then_some(())?;
                for (other, at) in
                    accesses.iter().filter(|(other, _)| formula.elements(*other) > least)
                {
                    for own in
                        (0..at.len()).filter(|&own| formula.exprs.vars(at[own]).contains(var))
                    {
                        (at[own] == indices[axis]).then_some(())?;
                        match known.insert(*other, own) {
                            None => found.push((*other, own)),
                            Some(before) => (before == own).then_some(())?,
                        }
                    }
                }
            }
        }
    }
    Some(found)
}
