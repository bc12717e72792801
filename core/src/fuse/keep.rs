//! Decides, for each array that a backward needs of its forward, whether to keep it or compute it again.
//!
//! Keeping costs a trip through memory, and rent for as long as the array lies idle. So a backward repeats
//! the cheap maps whose inputs it needs anyway, such as an activation, and whatever the forward's kernels hold
//! only a tile of, such as attention's scores.

use super::facts::Facts;
use super::members::Group;
use crate::base::IdVec;
use crate::index::{Action, ArrayId, Formula};
use crate::plan::cost::count::statement_cost;
use crate::plan::cost::model::Model;
use crate::plan::cost::profile::{Kind, Profile};
use crate::plan::nest::Role;

/// A forward, as it would be fused if it had no backward.
pub struct Forward<'a> {
    pub formula: &'a Formula,
    pub facts: &'a Facts,
    pub groups: &'a [Group],
    /// Whether each statement belongs to the backward.
    pub is_later: &'a [bool],
}

/// What it would cost to have one array in the backward.
#[derive(Clone, Copy, Default)]
struct Price {
    /// Whether the backward itself reads it.
    is_needed: bool,
    is_repeated: bool,
    /// For one more reader.
    further: f64,
}

/// Whether each array is computed again, should the backward need it.
pub fn repeats(forward: &Forward<'_>, model: &Model) -> IdVec<ArrayId, bool> {
    let Forward { formula, facts, is_later, .. } = *forward;
    let mut prices = formula.arrays.map(|_| Price::default());
    let early =
        || facts.profiles.iter().zip(is_later).filter(|(_, later)| !**later).map(|it| &**it.0);
    for profile in early() {
        prices[profile.write.array].is_needed =
            facts.readers[profile.write.array].iter().any(|&at| is_later[at]);
    }
    let needed: f64 =
        early().filter(|it| prices[it.write.array].is_needed).map(|it| it.write.bytes()).sum();
    let inside = inside_kernels(forward);
    for profile in early().filter(|profile| !facts.is_output[profile.write.array]) {
        let (array, bytes) = (profile.write.array, profile.write.bytes());
        let (trip, idle) = (model.stream(bytes, needed), model.stream(bytes, f64::INFINITY));
        // An array that outgrows its kernel's inputs and outputs would soon outgrow all else.
        let growth = inside[array].filter(|&growth| growth > 1.0);
        let rent = idle * (model.rent + growth.map_or(0.0, |growth| 3.0 * growth * growth));
        let keeping = rent + trip * if inside[array].is_some() { 2.5 } else { 1.0 };

        let passing = if inside[array].is_some() {
            0.0
        } else {
            2.5 * model.stream(bytes, bytes) + model.launch_in_work()
        };
        let inputs: f64 = profile.reads.iter().map(|read| prices[read.array].further).sum();
        let repeating = statement_cost(model, profile) + passing + inputs;
        let price = &mut prices[array];
        price.is_repeated = repeating < keeping
            && (profile.kind == Kind::Map || growth.is_some())
            && can_repeat(forward, profile);
        price.further = match (price.is_repeated, price.is_needed) {
            (true, _) => repeating,
            (false, true) => 0.0,
            (false, false) => keeping,
        };
    }
    repeat_wide_results(forward, model, &mut prices);
    prices.map(|price| price.is_repeated)
}

/// For each array that the forward need not store, its size over that of the largest that its kernel does.
fn inside_kernels(
    &Forward { facts, groups, is_later, .. }: &Forward<'_>,
) -> IdVec<ArrayId, Option<f64>> {
    let mut growths = facts.producers.map(|_| None);
    for group in groups {
        let is_inside = |array: ArrayId| {
            facts.producers[array].is_some_and(|at| group.place(at).is_some())
                && !facts.is_output[array]
                && facts.readers[array].iter().all(|&at| is_later[at] || group.place(at).is_some())
        };
        let profiles = || group.members.iter().map(|&member| &*facts.profiles[member]);
        let touched = profiles().flat_map(|profile| {
            let outside = profile.accesses().filter(|it| !is_inside(it.array));
            outside.map(|access| profile.places(access).min(access.elements))
        });
        let largest = touched.max().unwrap_or(1);
        for write in profiles().map(|it| &it.write).filter(|write| is_inside(write.array)) {
            growths[write.array] = Some(write.elements as f64 / largest as f64);
        }
    }
    growths
}

fn can_repeat(forward: &Forward<'_>, profile: &Profile) -> bool {
    let (array, statements) = (profile.write.array, &forward.formula.statements);
    let needs_whole =
        |&at: &usize| forward.is_later[at] && statements[at].needs_whole().contains(&array);
    let own = forward.facts.producers[array].map(|at| &statements[at]);
    // By then an update will have overwritten it.
    let is_updated = |array: ArrayId| {
        let updates = |&at: &usize| matches!(statements[at].action, Action::Update { base, .. } if base == array);
        forward.facts.readers[array].iter().any(updates)
    };
    // Keys that were summed again might fall in another order.
    !matches!(profile.kind, Kind::Sort | Kind::Other)
        && !profile.reads.iter().any(|read| is_updated(read.array))
        && own.is_some_and(|it| it.needs_whole().is_empty())
        && !forward.facts.readers[array].iter().any(needs_whole)
}

/// Also repeats stored results that are much wider than their inputs, if they would lie idle while the most
/// memory is in use. That is dear, so products such as a transformer's hidden layer have a budget.
fn repeat_wide_results(forward: &Forward<'_>, model: &Model, prices: &mut IdVec<ArrayId, Price>) {
    /// They may add one part in this many to the work of all products.
    const WORK_SHARE: usize = 10;
    let facts = forward.facts;
    let products = facts.profiles.iter().filter(|profile| profile.kind == Kind::Product);
    let (mut budget, mut kept_later) =
        (products.map(|it| it.points() / WORK_SHARE).sum::<usize>(), 0.0);
    for (last, _) in facts.profiles.iter().zip(forward.is_later).rev().filter(|(_, later)| !**later)
    {
        let (array, bytes) = (last.write.array, last.write.bytes());
        if !prices[array].is_needed || prices[array].is_repeated || facts.is_output[array] {
            continue;
        }
        // The statement that does the work: this one, or one that it alone maps over.
        let is_behind = |it: &&Profile| {
            it.write.elements == last.write.elements && facts.readers[it.write.array].len() == 1
        };
        let behind = last
            .reads
            .iter()
            .filter_map(|read| facts.producers[read.array])
            .map(|at| &*facts.profiles[at]);
        let source = behind
            .filter(is_behind)
            .find(|it| last.kind == Kind::Map && it.kind != Kind::Map)
            .unwrap_or(last);
        let rent = model.rent * model.stream(bytes, f64::INFINITY);
        let is_at_hand = |read: ArrayId| {
            read == source.write.array
                || prices[read].further < rent / 2.0
                || prices[read].is_needed
        };
        let is_affordable =
            widens(source) && source.points() <= budget && rent > 3.0 * model.launch_in_work();
        let is_bulky = facts.rent(model, array, bytes) > statement_cost(model, source);
        if bytes <= kept_later
            && (is_affordable || is_bulky)
            && [last, source].iter().all(|it| {
                can_repeat(forward, it) && it.reads.iter().all(|read| is_at_hand(read.array))
            })
        {
            budget = budget.saturating_sub(source.points());
            [array, source.write.array]
                .into_iter()
                .for_each(|array| prices[array].is_repeated = true);
        } else {
            kept_later += bytes;
        }
    }
}

/// Whether it is a product of two matrices, with no window, that makes each row much longer.
fn widens(profile: &Profile) -> bool {
    const LEAST_WIDENING: f64 = 4.0;
    let lens = Vec::from_iter(profile.domain.iter().map(|&extent| extent as f64));
    let [columns, depth] = [Role::Column, Role::Folded].map(|role| profile.along(&lens, role));
    profile.kind == Kind::Product && !profile.has_windows() && columns >= LEAST_WIDENING * depth
}
