//! Computes once a dear function that two statements of an oversized array would each compute.
//!
//! The backward of `s = cap * tanh(raw / cap)` needs that `tanh` both for `s` and for its slope.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::demand::demand;
use super::{Whole, inherit};
use crate::index::{Action, Expr, Formula, Memo, Statement};

/// A cheaper function is no dearer than storing and loading its result.
const LEAST_COST: usize = 12;

pub fn share_dear_functions(whole: &mut Whole) {
    let (mut added, mut repeated) = (Vec::new(), repeated_functions(whole));
    repeated.retain(|&(_, users)| are_linked(whole, users));
    for (function, users) in repeated {
        let formula = &mut whole.formula;
        let still_uses = |&at: &usize| {
            formula.exprs.reachable(&[formula.statements[at].value]).contains(&function)
        };
        if !users.iter().all(still_uses) {
            continue;
        }
        let first = formula.statements[users[0]].clone();
        let like = formula.arrays[first.target].clone();
        let dtype = formula.exprs.kind(function).dtype();
        let target = formula.declare(&format!("{}.shared", like.name), dtype, like.extents);
        inherit(&mut whole.provenance, formula, first.target);
        let mut memo = Memo::from_iter([(function, formula.load_in_place(target))]);
        for at in users {
            let value = &mut formula.statements[at].value;
            *value = formula.exprs.rewrite(*value, &mut memo, &mut |_, _| None);
        }
        let conditions = demand(formula, target, &users);
        let is_used = formula.exprs.all(conditions);
        let value = formula.exprs.guarded(is_used, function);
        added.push((users[0], Statement { target, value, ..first }));
    }
    added.sort_by_key(|&(before, _)| before);
    for (before, statement) in added.into_iter().rev() {
        whole.formula.statements.insert(before, statement);
    }
}

/// Dear functions, outermost first, with two definitions of one operator and shape that have each.
fn repeated_functions(whole: &Whole) -> Vec<(Expr, [usize; 2])> {
    let (formula, exprs) = (&whole.formula, &whole.formula.exprs);
    let (mut first_users, mut repeated) = (FxHashMap::default(), Vec::new());
    for (at, statement) in formula.statements.iter().enumerate() {
        let provenance = whole.provenance[statement.target];
        if statement.action != Action::Define || !provenance.oversized {
            continue;
        }
        let is_dear = |&node: &Expr| {
            exprs.cost(node) >= LEAST_COST && exprs.vars(node) == exprs.vars(statement.value)
        };
        for function in exprs.reachable(&[statement.value]).into_iter().rev().filter(is_dear) {
            match first_users.entry((provenance.step, formula.shape(statement.target), function)) {
                Entry::Occupied(first) => repeated.push((function, [first.remove(), at])),
                Entry::Vacant(place) => drop(place.insert(at)),
            }
        }
    }
    repeated
}

/// Whether oversized arrays lead from one statement to the other. Without such a link the two may end up
/// in different kernels, and what they share would be stored.
fn are_linked(whole: &Whole, [first, second]: [usize; 2]) -> bool {
    let Formula { exprs, statements, .. } = &whole.formula;
    let mut reached = vec![statements[first].target];
    for statement in &statements[first + 1..=second] {
        let reads = statement.reads(exprs);
        if whole.provenance[statement.target].oversized
            && reads.iter().any(|read| reached.contains(read))
        {
            reached.push(statement.target);
        }
    }
    reached.contains(&statements[second].target)
}
