//! Finds the passes that finish a cluster in the least time and memory.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::cluster::{Cluster, can_slice, finish_of};
use crate::fuse::facts::Facts;
use crate::fuse::group::time_alone;
use crate::index::{ArrayId, Formula};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::plan::nest::Role;
use crate::rewrite::Whole;

/// What it is worth to store none of a cluster's temporaries, as a share of its time, besides their rent.
const WORTH: f64 = 0.75;

const VAST_BYTES: f64 = (1u64 << 30) as f64;

const MOST_PASSES: usize = 3;

/// Each slice adds its statements to the formula.
const MOST_SLICES: usize = 64;
const FEWEST_SLICES: usize = 4;

#[derive(Clone)]
pub struct Pass {
    /// The statements that run for each slice, with the axis of each that is cut.
    pub members: BTreeMap<usize, usize>,
    /// Those that it finishes. The others make temporaries, which later passes may make again.
    pub results: BTreeSet<usize>,
    pub slices: usize,
    /// The length of a slice is a multiple of this, but for the last.
    pub unit: usize,
    time: f64,
    bytes: f64,
}

/// When an array exists, as one pass sees it. Any other does before the pass.
#[derive(Clone, Copy)]
enum When {
    /// A slice at a time, along this axis.
    Sliced(usize),
    After,
}

struct Search<'a> {
    formula: &'a Formula,
    facts: &'a Facts,
    cluster: &'a Cluster,
    model: &'a Model,
    /// Of each statement of the cluster, as a kernel of its own.
    times: BTreeMap<usize, f64>,
    /// What a byte is worth, in cycles.
    price: f64,
    /// Whether cuBLAS computes the products of a slice.
    by_library: bool,
}

/// None are better than to store the temporaries.
pub fn cheapest(
    whole: &Whole,
    facts: &Facts,
    cluster: &Cluster,
    model: &Model,
) -> Option<Vec<Pass>> {
    let times = BTreeMap::from_iter(
        cluster.statements().map(|at| (at, time_alone(whole, facts, at, model))),
    );
    let rent = |&at: &usize| {
        let write = &facts.profiles[at].write;
        model.spread(facts.rent(model, write.array, write.bytes()))
    };
    let time: f64 = times.values().sum();
    let rent = cluster.wide.iter().map(rent).fold(0.0, f64::max);
    let worth = WORTH * time + rent;
    // A GPU is fast only on large products. So it slices only what pays rent or is vast, and gives little time for smaller slices.
    // A search is bound by its sort instead.
    let by_library = matches!(model.machine, Machine::Cuda(_)) && !cluster.sorts(&whole.formula);
    if by_library && rent == 0.0 && cluster.stored_bytes < VAST_BYTES {
        return None;
    }
    let further = if by_library { WORTH * time / 2.0 } else { worth };
    let (formula, price) = (&whole.formula, further / cluster.stored_bytes);
    let search = Search { formula, facts, cluster, model, times, price, by_library };
    let most = if cluster.compares(formula) { 1 } else { MOST_PASSES };
    search.finish(&BTreeSet::new(), most).filter(|passes| search.cost(passes) < time + worth)
}

impl Search<'_> {
    fn cost(&self, passes: &[Pass]) -> f64 {
        let bytes = passes.iter().map(|pass| pass.bytes).fold(0.0, f64::max);
        passes.iter().map(|pass| pass.time).sum::<f64>() + self.price * bytes
    }

    /// The best of at `most` so many passes, after those that have `done` some statements.
    fn finish(&self, done: &BTreeSet<usize>, most: usize) -> Option<Vec<Pass>> {
        if self.cluster.sinks.is_subset(done) {
            return Some(Vec::new());
        }
        let (most, rank) =
            (most.checked_sub(1)?, self.facts.profiles[self.cluster.seed].write.axes.len());
        let options = (0..rank).flat_map(|axis| [(axis, true), (axis, false)]);
        let mut passes =
            Vec::from_iter(options.filter_map(|(axis, folds)| self.pass(done, axis, folds)));
        passes.dedup_by(|a, b| a.members == b.members);
        let whole = |first: Pass| {
            let rest = self.finish(&(done | &first.results), most)?;
            Some([vec![first], rest].concat())
        };
        passes.into_iter().filter_map(whole).min_by(|a, b| self.cost(a).total_cmp(&self.cost(b)))
    }

    /// All that one pass can do along an `axis` of the seed. Large sums over that axis are left out unless it `folds`.
    fn pass(&self, done: &BTreeSet<usize>, axis: usize, folds: bool) -> Option<Pass> {
        let Self { facts, cluster, model, .. } = *self;
        let (most, unit) = self.slices(axis)?;
        let write = |at: usize| &facts.profiles[at].write;
        let is_large = |at: usize| write(at).bytes() * MOST_SLICES as f64 > cluster.stored_bytes;
        let able = self.able(done, axis);
        let is_folded = |at: usize| able[&at] >= write(at).axes.len();

        let sinks = cluster.sinks.iter().copied().filter(|at| able.contains_key(at));
        let mut pending =
            Vec::from_iter(sinks.filter(|&at| folds || !is_folded(at) || !is_large(at)));
        let mut members = BTreeMap::new();
        while let Some(at) = pending.pop() {
            if members.insert(at, able[&at]).is_some() {
                continue;
            }
            let sources =
                facts.profiles[at].reads.iter().filter_map(|read| facts.producers[read.array]);
            let follower = finish_of(facts, at).filter(|_| !cluster.wide.contains(&at));
            pending.extend(sources.chain(follower).filter(|it| able.contains_key(it)));
        }
        let results =
            BTreeSet::from_iter(members.keys().copied().filter(|it| !cluster.wide.contains(it)));
        let sums: f64 =
            results.iter().filter(|&&at| is_folded(at)).map(|&at| write(at).bytes()).sum();
        let adding = model.spread(3.0 * model.stream(sums, 3.0 * sums));
        let launches = results.len() as f64 * model.launched(model.launch_in_work());
        let whole: f64 = members.keys().filter_map(|at| self.times.get(at)).sum();
        let time = |slices: usize| whole + slices as f64 * (adding + launches);
        // A library writes its part of a sum, and does not add it.
        let held = if self.by_library { 3.0 } else { 2.0 } * sums;
        // The last slice also has what is left over, which is much along a short axis.
        let least = self.formula.exprs.least(self.formula.extents(write(cluster.seed).array)[axis]);
        let left_over = |slices: usize| {
            if self.by_library { ((slices - 1) * unit) as f64 / least as f64 } else { 0.0 }
        };
        let bytes = |slices: usize| {
            cluster.stored_bytes * (1.0 / slices as f64 + left_over(slices) / 2.0) + held
        };
        let cost = |&slices: &usize| time(slices) + self.price * bytes(slices);
        let fewer = (FEWEST_SLICES..most).filter(|it| it.is_power_of_two() && self.by_library);
        let slices = fewer.chain([most]).min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
        let (time, bytes) = (time(slices), bytes(slices));
        (!results.is_empty()).then_some(Pass { members, results, slices, unit, time, bytes })
    }

    /// The statements that could run slice by slice along an `axis` of the seed, each with its own axis.
    fn able(&self, done: &BTreeSet<usize>, axis: usize) -> BTreeMap<usize, usize> {
        let Self { formula, facts, cluster, .. } = *self;
        let (along, mut able) = (cluster.along(facts, axis), BTreeMap::new());
        let mut whens = FxHashMap::<ArrayId, When>::default();
        let (first, last) = (cluster.statements().min(), facts.profiles.len());
        for at in (first.unwrap_or(last)..last).filter(|at| !done.contains(at)) {
            let profile = &facts.profiles[at];
            // The axis that each read of the pass's own arrays calls for.
            let mut needs =
                profile.reads.iter().filter_map(|read| match *whens.get(&read.array)? {
                    When::Sliced(axis) => Some(read.axes.get(axis).copied().flatten()),
                    When::After => Some(None),
                });
            let own = match cluster.wide.contains(&at) {
                true => along.get(&at).copied().filter(|&axis| axis < profile.write.axes.len()),
                false => match needs.next() {
                    Some(axis) => axis,
                    None => continue,
                },
            };
            let can_cut = |&axis: &usize| profile.roles[axis] != Role::Ordered;
            let own = own
                .filter(|_| can_slice(&formula.statements[at]) && needs.all(|it| it == own))
                .filter(can_cut);
            able.extend(own.map(|axis| (at, axis)));
            let kept = own.filter(|&axis| axis < profile.write.axes.len());
            whens.insert(profile.write.array, kept.map_or(When::After, When::Sliced));
        }
        able
    }

    /// The most slices that are of use along an `axis` of the seed, and what their length is a multiple of.
    fn slices(&self, axis: usize) -> Option<(usize, usize)> {
        /// Slices need be no smaller than this, or than this share of the inputs and results.
        const BYTES: f64 = (16 << 20) as f64;
        const SHARE: f64 = 0.25;
        let Self { formula, cluster, .. } = *self;
        let extents = formula.extents(self.facts.profiles[cluster.seed].write.array);
        let unit = if axis + 1 == extents.len() { 8 } else { 1 };
        // A product over fewer rows would wait for its other operand. The longest other axis is not among them.
        let fewest_rows = if let Machine::Cuda(_) = self.model.machine { 512 } else { 256 };
        let mut others = Vec::from_iter(extents.iter().map(|&it| formula.exprs.most(it)));
        let all = others.iter().product::<usize>();
        others.remove(axis);
        let rows = all / others.into_iter().max().unwrap_or(1);
        let wanted = (cluster.stored_bytes / BYTES.max(SHARE * cluster.outer_bytes)) as usize;
        let most =
            MOST_SLICES.min(rows / fewest_rows).min(formula.exprs.least(extents[axis]) / unit);
        let slices = wanted.next_power_of_two().min(most);
        (slices > 1).then_some((slices, unit))
    }
}
