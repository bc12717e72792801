//! Saves a GPU the launches of checks and updates, which are too small to fill one and which `group` leaves alone.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::members::Group;
use crate::index::{Action, ArrayId, Formula, Node, Statement};
use crate::plan::SharedAxis;
use crate::rewrite::Whole;

/// Lets maps that read what a check does, as a look-up reads its ids, make that check too.
///
/// The maps need nothing else that is computed, and replace no input. So no overwrite has to wait longer for the check.
pub fn join_checks(whole: &Whole, groups: &mut Vec<Group>, offered: &[(ArrayId, ArrayId)]) {
    /// Of the maps that read one array, which may be as many as the checks.
    const MOST_TRIED: usize = 8;
    let formula = &whole.formula;
    let is_check = |group: &Group| formula.statements[group.members[0]].is_check();
    let checks = Vec::from_iter((0..groups.len()).filter(|&at| is_check(&groups[at])));
    if checks.is_empty() {
        return;
    }
    let inputs = FxHashSet::from_iter(formula.inputs.iter().copied());
    let replacing = FxHashSet::from_iter(offered.iter().map(|it| it.0));
    let is_plain = |it: &Statement| it.action == Action::Define && !replacing.contains(&it.target);
    let (mut hosts, mut free) = (FxHashMap::<_, VecDeque<_>>::default(), FxHashMap::default());
    for (at, group) in groups.iter().enumerate() {
        if statements(formula, group).all(is_plain) {
            let needs = reads(formula, group);
            needs.iter().for_each(|&it| hosts.entry(it).or_default().push_back(at));
            free.insert(at, needs);
        }
    }
    for at in checks {
        let (check, own) = (groups[at].members[0], reads(formula, &groups[at]));
        let Some(candidates) = own.iter().min().and_then(|it| hosts.get_mut(it)) else { continue };
        let joined = candidates.iter().take(MOST_TRIED).enumerate().find_map(|(nth, &host)| {
            let (group, needs) = (&groups[host], free.get(&host)?);
            let suits = are_alike(whole, check, group.members[0])
                && own.is_subset(needs)
                && needs.difference(&own).all(|array| inputs.contains(array));
            Some((nth, host, suits.then(|| with_check(formula, group, check))??))
        });
        if let Some((nth, host, group)) = joined {
            (groups[host], groups[at]) = (group, Group::default());
            candidates.remove(nth);
            free.remove(&host);
        }
    }
    groups.retain(|group| !group.members.is_empty());
}

/// The group still shares the axes that the check has too. The others must fit a tile.
fn with_check(formula: &Formula, group: &Group, check: usize) -> Option<Group> {
    const MOST_POINTS: usize = 1 << 12;
    let (statement, first) = (&formula.statements[check], &formula.statements[group.members[0]]);
    let mut unmatched = SharedAxis::all_of(&formula.domain(statement), 1);
    let (place, mut shared, mut whole) =
        (group.members.partition_point(|&member| member < check), Vec::new(), 1usize);
    for mut axis in group.shared.iter().cloned() {
        let extent = first.axes[axis.axes[0]].extent;
        match unmatched.iter().position(|it| statement.axes[it.axes[0]].extent == extent) {
            Some(at) => {
                axis.axes.insert(place, unmatched.remove(at).axes[0]);
                shared.push(axis);
            }
            None => whole = whole.saturating_mul(axis.extent),
        }
    }
    let mut members = group.members.clone();
    members.insert(place, check);
    (unmatched.is_empty() && whole <= MOST_POINTS).then_some(Group { members, shared })
}

/// Puts an update off until the next one of the same shape, as a cache's keys until its values. `groups` are in their
/// final order, in which the outputs `in_place` overwrite inputs.
pub fn join_updates(whole: &Whole, groups: &mut Vec<Group>, in_place: &[(ArrayId, ArrayId)]) {
    /// It holds its operands while it waits.
    const LONGEST_WAIT: usize = 4;
    let formula = &whole.formula;
    let replacing = FxHashSet::from_iter(in_place.iter().map(|it| it.0));
    // The runtime may make a view of such a copy, through which one update would read what the other writes.
    let copied = formula.statements.iter().filter_map(|it| match *formula.exprs.node(it.value) {
        Node::Load { array, .. } if it.action == Action::Define => Some(array),
        _ => None,
    });
    let viewed = FxHashSet::from_iter(copied);
    let update = |group: &Group| match (&group.members[..], statements(formula, group).next()?) {
        (&[member], it @ &Statement { action: Action::Update { base, .. }, .. })
            if !viewed.contains(&base) =>
        {
            Some((member, it, base))
        }
        _ => None,
    };
    let only_computes = |it: &Statement| {
        matches!(it.action, Action::Define | Action::Reduce(_)) && !replacing.contains(&it.target)
    };
    for at in 0..groups.len() {
        let Some((first, own, base)) = update(&groups[at]) else { continue };
        for later in (at + 1..groups.len()).take(LONGEST_WAIT) {
            let needs = reads(formula, &groups[later]);
            if needs.contains(&own.target) || needs.contains(&base) {
                break;
            }
            if let Some((second, other, base)) = update(&groups[later])
                && other.extents() == own.extents()
                && are_alike(whole, first, second)
                && !own.reads(&formula.exprs).contains(&base)
            {
                let members = vec![first.min(second), first.max(second)];
                let shared = SharedAxis::all_of(&formula.domain(own), 2);
                (groups[at], groups[later]) = (Group::default(), Group { members, shared });
                break;
            } else if !statements(formula, &groups[later]).all(only_computes) {
                break;
            }
        }
    }
    groups.retain(|group| !group.members.is_empty());
}

fn statements<'a>(formula: &'a Formula, group: &Group) -> impl Iterator<Item = &'a Statement> {
    group.members.iter().map(|&member| &formula.statements[member])
}

/// What it needs from outside.
fn reads(formula: &Formula, group: &Group) -> FxHashSet<ArrayId> {
    let all = statements(formula, group).flat_map(|it| it.reads(&formula.exprs));
    let mut arrays = FxHashSet::from_iter(all);
    statements(formula, group).for_each(|it| _ = arrays.remove(&it.target));
    arrays
}

/// Whether two statements have one precision, and are of the same slice and the same pass.
fn are_alike(Whole { formula, provenance, .. }: &Whole, a: usize, b: usize) -> bool {
    let [a, b] = [a, b].map(|at| provenance[formula.statements[at].target]);
    (a.is_double, a.slice, a.is_run, a.order) == (b.is_double, b.slice, b.is_run, b.order)
}
