//! Gives each backward its own copies of the statements that it [computes again](super::keep).

use super::facts::Facts;
use super::group::{Estimates, group};
use super::keep::{Forward, repeats};
use crate::base::IdVec;
use crate::index::{ArrayId, Formula, Statement, replacing_reads};
use crate::plan::cost::model::Model;
use crate::rewrite::{Provenance, Whole};

/// Tells whether it has made any copies.
pub fn recompute(whole: &mut Whole, model: &Model, estimates: &mut Estimates) -> bool {
    let orders = |whole: &Whole| {
        Vec::from_iter(whole.formula.statements.iter().map(|it| whole.provenance[it.target].order))
    };
    let (mut present, mut has_copied) = (orders(whole), false);
    present.sort_unstable();
    present.dedup();
    for &order in present.iter().skip(1) {
        let (facts, is_later) = (
            Facts::of(&mut whole.formula),
            Vec::from_iter(orders(whole).into_iter().map(|it| it >= order)),
        );
        let groups = group(whole, &facts, order, &[], (model, estimates));
        let forward = Forward {
            formula: &whole.formula,
            facts: &facts,
            groups: &groups,
            is_later: &is_later,
        };
        let is_repeated = repeats(&forward, model);
        has_copied |= copy(whole, &facts, &is_later, &is_repeated);
    }
    has_copied
}

/// Puts each copy just before the first statement that needs it.
fn copy(
    whole: &mut Whole,
    facts: &Facts,
    is_later: &[bool],
    is_repeated: &IdVec<ArrayId, bool>,
) -> bool {
    let Whole { formula: Formula { exprs, arrays, statements, .. }, provenance, .. } = whole;
    let (mut first_users, mut copies) = (arrays.map(|_| None::<usize>), arrays.map(|_| None));
    let mut added = Vec::new();
    for (at, profile) in facts.profiles.iter().enumerate().rev() {
        let array = profile.write.array;
        let user =
            if is_later[at] { Some(at) } else { first_users[array].filter(|_| is_repeated[array]) };
        let Some(user) = user else { continue };
        for read in &profile.reads {
            first_users[read.array] =
                Some(first_users[read.array].map_or(user, |first| first.min(user)));
        }
        if !is_later[at] {
            let (target, Provenance { step, order, .. }) =
                (arrays.push(arrays[array].clone()), provenance[statements[user].target]);
            provenance.push(Provenance { step, order, original: Some(array), ..provenance[array] });
            copies[array] = Some(target);
            added.push((user, Statement { target, ..statements[at].clone() }));
        }
    }
    if added.is_empty() {
        return false;
    }
    let mut redirect = replacing_reads(exprs, |exprs, array, indices| {
        copies[array].map(|copy| exprs.load(copy, arrays[copy].dtype, indices))
    });
    // Sorting keeps the copies for one place last to first, in which order they are popped.
    added.sort_by_key(|&(user, _)| std::cmp::Reverse(user));
    for (at, mut statement) in std::mem::take(statements).into_iter().enumerate() {
        while let Some((_, mut copy)) = added.pop_if(|(user, _)| *user == at) {
            copy.map_roots(&mut redirect);
            statements.push(copy);
        }
        if is_later[at] {
            statement.map_roots(&mut redirect);
        }
        statements.push(statement);
    }
    drop(redirect);
    whole.formula.remove_dead_statements();
    true
}
