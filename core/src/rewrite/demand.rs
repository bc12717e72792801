//! Spares a contraction, or a dear map, the elements that its readers mask away.
//!
//! In the backward of causal attention, the gradient of the probabilities is only read where
//! `j <= i`, though nothing in its own definition says so. A cheap map between the two hands the mask on.

use super::whole::Whole;
use crate::index::{Action, Contraction, Statement, demand};
use crate::plan::cost::model::Model;

/// The simple operations of an `exp`.
const DEAR: usize = 12;

pub fn guard_by_demand(Whole { formula, .. }: &mut Whole, _: &Model) {
    let mut readers = formula.arrays.map(|_| Vec::new());
    let mut is_output = formula.arrays.map(|_| false);
    formula.outputs.iter().for_each(|&output| is_output[output] = true);
    let mut is_dear = formula.arrays.map(|_| false);
    for position in 0..formula.statements.len() {
        let statement = &formula.statements[position];
        let (target, exprs) = (statement.target, &formula.exprs);
        let hands_on = |&read: &_| is_dear[read] && formula.are_alike(read, target);
        let is_dear_map = statement.action == Action::Define
            && (exprs.work(&[statement.value]) >= DEAR
                || statement.reads(exprs).iter().any(hands_on));
        is_dear[target] =
            !is_output[target] && (is_dear_map || Contraction::of(formula, position).is_some());
    }
    for position in (0..formula.statements.len()).rev() {
        let target = formula.statements[position].target;
        let Statement { guard, value, ref action, .. } = formula.statements[position];
        let is_map = *action == Action::Define;
        if is_dear[target] {
            let conditions = demand(formula, target, &readers[target]);
            let (exprs, statement) = (&mut formula.exprs, &mut formula.statements[position]);
            let needed = exprs.all([guard].into_iter().chain(conditions));
            match is_map {
                true => statement.value = exprs.guarded(needed, value),
                false => statement.guard = needed,
            }
        }
        for array in formula.statements[position].reads(&formula.exprs) {
            readers[array].push(position);
        }
    }
}
