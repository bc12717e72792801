//! Spares a contraction the elements that its readers mask away.
//!
//! In the backward of causal attention, the gradient of the probabilities is only read where
//! `j <= i`, though nothing in its own definition says so.

use super::whole::Whole;
use crate::index::{Contraction, demand};
use crate::plan::cost::model::Model;

pub fn guard_by_demand(Whole { formula, .. }: &mut Whole, _: &Model) {
    let mut readers = formula.arrays.map(|_| Vec::new());
    let mut is_output = formula.arrays.map(|_| false);
    formula.outputs.iter().for_each(|&output| is_output[output] = true);
    for position in (0..formula.statements.len()).rev() {
        let target = formula.statements[position].target;
        if !is_output[target] && Contraction::of(formula, position).is_some() {
            let mut guard = formula.statements[position].guard;
            for condition in demand(formula, target, &readers[target]) {
                guard = formula.exprs.and(guard, condition);
            }
            formula.statements[position].guard = guard;
        }
        for array in formula.statements[position].reads(&formula.exprs) {
            readers[array].push(position);
        }
    }
}
