//! Joins statements into groups, each of which becomes a kernel.
//!
//! A group has shared axes. Every member runs along each of them, and reads what other members wrote
//! only at its own position on them. So a kernel can cut the shared axes into tiles, and take one
//! tile through all members while its temporaries are in cache. That one rule gives a norm row by
//! row, a matrix product with its consumers on the hot tile, and attention with no stored scores.
//!
//! Two groups that touch one array are joined if the cost model finds that faster. The largest arrays
//! come first: a merge that saves little can tie what precedes a large kernel to what follows it.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::acyclic::Dependencies;
use super::facts::Facts;
use super::members::Group;
use super::order::is_safe_within;
use crate::base::IdVec;
use crate::index::{Action, ArrayId};
use crate::plan::cost::model::Model;
use crate::plan::cost::profile::{Access, Kind, Profile};
use crate::plan::cost::sketch::Sketch;
use crate::plan::nest::Role;
use crate::plan::{Gpu, Machine, SharedAxis, estimate};
use crate::rewrite::{MOST_ARRAYS, Whole};

/// More statements in one kernel would take too long to compile.
const MOST_MEMBERS: usize = 48;

/// The share by which the model's times may be off. In doubt, groups are joined, which saves memory and a
/// compilation, but a product keeps a kernel of its own, for which there are the best plans.
const DOUBT: f64 = 0.05;

/// Two readers of an array are joined only if at most so many statements lie between them. Otherwise one
/// would run far from its place, and its result or its inputs would be held meanwhile.
const FARTHEST_SIBLING: usize = 32;

/// The cost model's estimates so far, by the fingerprints of their sketches.
pub type Estimates = FxHashMap<u64, f64>;

/// Two statements that touch one array: a producer and a consumer, or two readers.
struct Link<'a> {
    first: (usize, &'a Access),
    second: (usize, &'a Access),
}

/// Groups the statements of an order below `orders`, as if there were no others. `offered` has the outputs
/// that may overwrite an input, each with that input.
pub fn group(
    whole: &Whole,
    facts: &Facts,
    orders: usize,
    offered: &[(ArrayId, ArrayId)],
    (model, estimates): (&Model, &mut Estimates),
) -> Vec<Group> {
    let (count, mut overwritten) = (facts.profiles.len(), whole.formula.arrays.map(|_| None));
    offered.iter().for_each(|&(output, input)| overwritten[output] = Some(input));
    let (flows, siblings) = links(facts);
    let mut grouping = Grouping {
        whole,
        facts,
        model,
        estimates,
        orders,
        overwritten,
        groups: facts.profiles.iter().enumerate().map(|(at, profile)| alone(at, profile)).collect(),
        costs: vec![None; count],
        owner: (0..count).collect(),
        refused: FxHashSet::default(),
        dependencies: Dependencies::new(
            count,
            flows
                .iter()
                .map(|link| (link.first.0, link.second.0))
                .chain(before_updates(whole, facts)),
        ),
    };
    let order_of = |at: usize| whole.provenance[facts.profiles[at].write.array].order;
    let mut links = Vec::from_iter(flows.iter().chain(&siblings));
    links.retain(|link| grouping.can_join(link.first.0) && grouping.can_join(link.second.0));
    let turn = |&&Link { first, second }: &&Link<'_>| {
        // Some merges save only a launch, and must not stand in the way of a larger gain: that of two readers of a
        // small array, and that of two small statements.
        let is_flow = facts.producers[first.1.array] == Some(first.0);
        let points = facts.profiles[first.0].points().max(facts.profiles[second.0].points());
        let is_slight =
            model.level_for(if is_flow { 4.0 * points as f64 } else { first.1.bytes() }) == 0;
        // A backward's own statements find each other first. The forward could supply some of them sooner,
        // which would then be stored.
        (is_slight, order_of(first.0) != order_of(second.0), Reverse(first.1.elements))
    };
    let has_sum = |link: &Link<'_>| {
        [link.first.0, link.second.0].iter().any(|&at| facts.profiles[at].kind != Kind::Map)
    };
    links.sort_by_key(|link| (turn(link), has_sum(link)));
    // A product that rounds its own result writes half the bytes, and can stay with a GPU's library. One that
    // reads wider operands, such as scores, must stay free to join the kernel that makes them.
    let rounds_a_product = |link: &&&Link<'_>| {
        let [sum, map] = [link.first.0, link.second.0].map(|at| &*facts.profiles[at]);
        matches!(model.machine, Machine::Cuda(_))
            && (sum.kind, map.kind, map.write.size) == (Kind::Product, Kind::Map, 2)
            && sum.reads.iter().all(|read| read.size == 2)
            && facts.readers[sum.write.array] == [link.second.0]
            && map.reads.iter().filter(|read| read.elements >= sum.write.elements).count() == 1
    };
    links.iter().filter(rounds_a_product).for_each(|link| grouping.try_merge(link));
    let (weighty, slight) = links.split_at(links.partition_point(|link| !turn(link).0));
    // One merge can make another pay, or close the way round that kept it from being made.
    let twice = |links| {
        <[_]>::chunk_by(links, |a, b| turn(a) == turn(b)).flat_map(|it| it.iter().chain(it))
    };
    twice(weighty)
        .chain(weighty)
        .chain(twice(slight))
        .chain(&links)
        .for_each(|link| grouping.try_merge(link));
    grouping.groups.into_iter().filter(|group| !group.members.is_empty()).collect()
}

/// Each reader of an array, with a later update of it. If a merge put the reader second, the update would
/// have to copy the array.
fn before_updates(whole: &Whole, facts: &Facts) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for (position, statement) in whole.formula.statements.iter().enumerate() {
        if let Action::Update { base, .. } = statement.action {
            let earlier = facts.readers[base].iter().take_while(|&&reader| reader < position);
            pairs.extend(earlier.map(|&reader| (reader, position)));
        }
    }
    pairs
}

/// The links from each producer to its consumers, and those between readers that go through a whole array.
fn links(facts: &Facts) -> (Vec<Link<'_>>, Vec<Link<'_>>) {
    let (mut flows, mut siblings) = (Vec::new(), Vec::new());
    let mut latest: IdVec<ArrayId, Vec<(usize, &Access)>> = facts.producers.map(|_| Vec::new());
    for (statement, profile) in facts.profiles.iter().enumerate() {
        siblings.extend(
            statement.checked_sub(1).and_then(|before| same_terms(facts, [before, statement])),
        );
        for read in &profile.reads {
            let (second, producer) = ((statement, read), facts.producers[read.array]);
            flows
                .extend(producer.map(|at| Link { first: (at, &facts.profiles[at].write), second }));
            if 2 * read.elements > profile.points() && read.axes.iter().any(Option::is_some) {
                let earlier = &mut latest[read.array];
                earlier.retain(|&(reader, _)| {
                    reader != statement && statement - reader <= FARTHEST_SIBLING
                });
                siblings.extend(earlier.iter().rev().take(4).map(|&first| Link { first, second }));
                earlier.push(second);
            }
        }
    }
    (flows, siblings)
}

/// A link between two reductions that read the same elements many times over, as the sums of one mean may.
fn same_terms(facts: &Facts, statements: [usize; 2]) -> Option<Link<'_>> {
    let [first, second] = statements.map(|at| &*facts.profiles[at]);
    let pairs = || first.reads.iter().zip(&second.reads);
    let are_alike = [first.kind, second.kind] == [Kind::Reduction; 2]
        && (&first.domain, first.reads.len()) == (&second.domain, second.reads.len())
        && pairs().all(|(a, b)| {
            a.array == b.array && a.steps == b.steps && 2 * a.elements <= first.points()
        });
    let (a, b) =
        pairs().filter(|_| are_alike).max_by_key(|(read, _)| read.axes.iter().flatten().count())?;
    Some(Link { first: (statements[0], a), second: (statements[1], b) })
}

/// A group of one, which shares every axis that can be cut into independent tiles.
fn alone(position: usize, profile: &Profile) -> Group {
    let mut shared = SharedAxis::all_of(&profile.domain, 1);
    shared.retain(|axis| match profile.kind {
        Kind::Scatter => profile.write.position_of(axis.axes[0]).is_some(),
        _ => profile.roles[axis.axes[0]] != Role::Ordered,
    });
    Group { members: vec![position], shared }
}

/// The time of one statement as a kernel of its own.
pub fn time_alone(whole: &Whole, facts: &Facts, position: usize, model: &Model) -> f64 {
    let profile = &facts.profiles[position];
    let group = alone(position, profile);
    let rounds = group.rounds_to(&whole.formula, &whole.provenance).is_some();
    estimate(model, &Sketch::new(vec![profile.clone()], group.shared, rounds, |it| it, |_| true))
}

struct Grouping<'a> {
    whole: &'a Whole,
    facts: &'a Facts,
    model: &'a Model,
    estimates: &'a mut Estimates,
    orders: usize,
    /// The input that each output may overwrite.
    overwritten: IdVec<ArrayId, Option<ArrayId>>,
    groups: Vec<Group>,
    costs: Vec<Option<f64>>,
    /// The group of each statement.
    owner: Vec<usize>,
    /// The merged groups that have been found not to pay, or to close a cycle.
    refused: FxHashSet<(Vec<usize>, Vec<SharedAxis>)>,
    dependencies: Dependencies,
}

impl Grouping<'_> {
    fn try_merge(&mut self, link: &Link<'_>) {
        /// How far to look for the groups that lie between two others.
        const STEPS: usize = 256;
        let ends = [self.owner[link.first.0], self.owner[link.second.0]];
        if ends[0] == ends[1] {
            return;
        }
        // Attention's backward leads from the weights through their totals back to the weights. To hold only a
        // tile of such an array, the groups on that way join too.
        let is_slice = self.whole.provenance[link.first.1.array].slice != 0;
        let is_wide = self.facts.expansions[link.first.1.array] > 1.0 && !is_slice;
        let parts = is_wide
            .then(|| self.dependencies.on_the_way(ends, STEPS))
            .flatten()
            .unwrap_or(ends.into());
        let Some(merged) = self.merged(&parts, link) else { return };
        if self.repeats_a_deep_product(&merged)
            || self.sorts_a_long_product(&merged)
            || self.only_moves_a_launch(&merged, link)
        {
            return;
        }
        let doubt = match (is_wide || !self.takes_a_lone_product(&merged, link), self.model.machine)
        {
            (true, _) => DOUBT,
            // A slice is small so that it can be stored, and has too few rows for a chain of products.
            (false, _) if is_slice => return,
            // No GPU has confirmed that saving a launch is worth leaving the library.
            (false, Machine::Cuda(Gpu { library: Some(_), .. })) => return,
            (false, _) => -DOUBT,
        };
        let key = (merged.members.clone(), merged.shared.clone());
        if self.refused.contains(&key) {
            return;
        }
        let is_allowed = !self.is_too_wide(&merged)
            && !self.stores_a_repeat_early(&merged)
            && self.overwrites(&merged)
                >= parts.iter().map(|&part| self.overwrites(&self.groups[part])).sum();
        let Some(cost) =
            is_allowed.then(|| self.cost_if_it_pays(&merged, &parts, ends, doubt)).flatten()
        else {
            self.refused.insert(key);
            return;
        };
        // In their order, either the first merge closes a cycle or none does.
        if parts[1..].iter().all(|&part| self.dependencies.merge(parts[0], part)) {
            merged.members.iter().for_each(|&member| self.owner[member] = parts[0]);
            parts.iter().for_each(|&part| self.groups[part] = Group::default());
            (self.groups[parts[0]], self.costs[parts[0]]) = (merged, Some(cost));
        } else {
            self.refused.insert(key);
        }
    }

    /// The groups `parts` as one, of which `link` joins two.
    fn merged(&self, parts: &[usize], link: &Link<'_>) -> Option<Group> {
        let groups = || parts.iter().map(|&part| &self.groups[part]);
        let members = groups().flat_map(|group| &group.members);
        // Slices that ran together would be in memory together, and a kernel has one precision.
        let side = |at: usize| {
            let provenance = self.whole.provenance[self.facts.profiles[at].write.array];
            (provenance.slice, provenance.is_run, provenance.is_double)
        };
        if members.clone().count() > MOST_MEMBERS
            || !members.into_iter().all(|&it| self.can_join(it) && side(it) == side(link.first.0))
        {
            return None;
        }
        let [first, second] = [link.first.0, link.second.0].map(|at| &self.groups[self.owner[at]]);
        let mut merged = self.union(first, second, link);
        for group in
            groups().filter(|group| !std::ptr::eq(*group, first) && !std::ptr::eq(*group, second))
        {
            let reads = group
                .members
                .iter()
                .flat_map(|&at| self.facts.profiles[at].reads.iter().map(move |read| (at, read)));
            let links = reads.filter_map(|second| {
                let producer = self.facts.producers[second.1.array]
                    .filter(|&at| merged.place(at).is_some())?;
                Some(Link { first: (producer, &self.facts.profiles[producer].write), second })
            });
            merged = self.union(&merged, group, &links.max_by_key(|link| link.first.1.elements)?);
        }
        Some(merged)
    }

    fn can_join(&self, statement: usize) -> bool {
        self.order(statement) < self.orders
            && !self.whole.provenance[self.facts.profiles[statement].write.array].is_kept
            && !matches!(self.facts.profiles[statement].kind, Kind::Scatter | Kind::Other)
    }

    fn cost_if_it_pays(
        &mut self,
        merged: &Group,
        parts: &[usize],
        [a, b]: [usize; 2],
        doubt: f64,
    ) -> Option<f64> {
        let mut apart = 0.0;
        for &part in parts {
            let group = std::mem::take(&mut self.groups[part]);
            let cost = self.costs[part].unwrap_or_else(|| self.cost(&group));
            (self.groups[part], self.costs[part], apart) = (group, Some(cost), apart + cost);
        }
        let held = if parts.len() == 2 {
            self.held_meanwhile([a, b]) + self.held_meanwhile([b, a])
        } else {
            0.0
        };
        Some(self.cost(merged)).filter(|&together| together + held <= apart * (1.0 + doubt))
    }

    /// The rent for the memory that the `early` group would hold while it waits for the inputs of the `late` one.
    fn held_meanwhile(&self, [early, late]: [usize; 2]) -> f64 {
        /// So few statements are over at once.
        const SHORT_WAIT: usize = 8;
        let [early, late] = [early, late].map(|at| &self.groups[at]);
        let producer = |read: &Access| self.facts.producers[read.array];
        let stored =
            self.profiles(early).filter(|profile| self.is_stored(early, profile.write.array));
        let results: f64 = stored.map(|profile| profile.write.bytes()).sum();
        let (end, awaited) =
            (early.members[early.members.len() - 1], self.profiles(late).flat_map(|it| &it.reads));
        // Small inputs, such as an optimizer's factors, are made as soon as they are needed.
        let mut awaited = awaited.filter(|read| 2.0 * read.bytes() >= results).filter_map(producer);
        if !awaited.any(|at| at > end + SHORT_WAIT && late.place(at).is_none()) {
            return 0.0;
        }
        let inputs = self.profiles(early).flat_map(|profile| &profile.reads);
        let inputs =
            inputs.filter(|read| producer(read).is_some_and(|at| early.place(at).is_none()));
        let more = inputs.map(Access::bytes).sum::<f64>() - results;
        if more > 0.0 {
            self.model.launched(self.model.stream(more, f64::INFINITY)) * 2.0
        } else {
            0.0
        }
    }

    /// Its time, and its share of rents. The kernel that stores an array pays half, and its readers the rest.
    fn cost(&mut self, group: &Group) -> f64 {
        let (facts, Whole { formula, provenance, .. }) = (self.facts, self.whole);
        // A copy that has ended up beside its original is not computed.
        let original = |array: ArrayId| {
            let is_here = |&it: &ArrayId| {
                facts.producers[it].is_some_and(|at| group.place(at).is_some())
                    && !self.is_stored(group, it)
            };
            provenance[array].original.filter(|it| is_here(it) && is_here(&array)).unwrap_or(array)
        };
        let target = |place: usize| facts.profiles[group.members[place]].write.array;
        let places = Vec::from_iter(
            (0..group.members.len()).filter(|&place| original(target(place)) == target(place)),
        );
        let profiles =
            places.iter().map(|&place| facts.profiles[group.members[place]].clone()).collect();
        let shared = group.shared.iter().map(|axis| axis.among(&places)).collect();
        let rounds = group.rounds_to(formula, provenance).is_some();
        let sketch =
            Sketch::new(profiles, shared, rounds, original, |array| self.is_stored(group, array));
        let time = *self
            .estimates
            .entry(sketch.fingerprint())
            .or_insert_with(|| estimate(self.model, &sketch));
        let reads = self.profiles(group).flat_map(|profile| &profile.reads);
        let outside = reads
            .filter(|read| facts.producers[read.array].is_some_and(|at| group.place(at).is_none()));
        let rent = |access: &Access| facts.rent(self.model, access.array, access.bytes());
        let read: f64 =
            outside.map(|read| rent(read) / facts.readers[read.array].len() as f64).sum();
        let stored =
            self.profiles(group).map(|it| &it.write).filter(|it| self.is_stored(group, it.array));
        time + self.model.spread((read + stored.map(rent).sum::<f64>()) / 2.0)
    }

    /// Whether a GPU would compute again, in each of its passes over long rows, what is cheaper to store.
    fn repeats_a_deep_product(&self, group: &Group) -> bool {
        const DEEPEST: usize = 512;
        let is_deep = |it: &Profile| {
            it.kind == Kind::Product
                && it.points() > DEEPEST * it.write.elements
                && self.facts.expansions[it.write.array] > 1.0
        };
        matches!(self.model.machine, Machine::Cuda(_))
            && self.profiles(group).filter(|it| it.kind != Kind::Map).count() > 1
            && self.profiles(group).any(is_deep)
    }

    /// Whether a GPU would need whole rows of a product at once, of which too few fit a block to share its operands.
    fn sorts_a_long_product(&self, group: &Group) -> bool {
        const LONGEST: usize = 1024;
        let is_long = |it: &Profile| it.kind == Kind::Sort && it.domain.last() > Some(&LONGEST);
        matches!(self.model.machine, Machine::Cuda(_))
            && self.profiles(group).any(is_long)
            && self.profiles(group).any(|it| it.kind == Kind::Product)
    }

    /// Whether a GPU would take the total of a short array in the many blocks that make it. To add their parts takes a launch,
    /// and the total could no longer join its readers in one block, as in the norm of one token.
    fn only_moves_a_launch(&self, merged: &Group, link: &Link<'_>) -> bool {
        const LONGEST: usize = 1 << 13;
        const POINTS_OF_MANY_BLOCKS: usize = 1 << 15;
        let (total, place) = (&*self.facts.profiles[link.second.0], merged.place(link.second.0));
        let is_folded =
            |axis: &SharedAxis| place.is_some_and(|it| total.roles[axis.axes[it]] == Role::Folded);
        matches!(self.model.machine, Machine::Cuda(_))
            && total.kind == Kind::Reduction
            && total.points() <= LONGEST
            && !self.facts.readers[total.write.array].is_empty()
            && !merged.shared.is_empty()
            && merged.shared.iter().all(is_folded)
            && self.profiles(merged).any(|it| it.points() >= POINTS_OF_MANY_BLOCKS)
    }

    /// Whether a matrix product that has a kernel to itself, but for maps, would then have to share it.
    fn takes_a_lone_product(&self, merged: &Group, link: &Link<'_>) -> bool {
        let is_lone = |group: &Group| {
            let mut others =
                self.profiles(group).enumerate().filter(|(_, it)| it.kind != Kind::Map);
            let is_tiled_freely = |(place, product): (usize, &Profile)| {
                let kept = group
                    .shared
                    .iter()
                    .filter(|axis| product.roles[axis.axes[place]] != Role::Folded);
                product.kind == Kind::Product
                    && kept.map(|axis| axis.extent).product::<usize>() == product.write.elements
            };
            others.next().is_some_and(is_tiled_freely) && others.next().is_none()
        };
        [link.first.0, link.second.0].iter().any(|&at| is_lone(&self.groups[self.owner[at]]))
            && !is_lone(merged)
    }

    fn order(&self, statement: usize) -> usize {
        self.whole.provenance[self.facts.profiles[statement].write.array].order
    }

    fn is_stored(&self, group: &Group, array: ArrayId) -> bool {
        let is_outside =
            |&reader: &usize| self.order(reader) < self.orders && group.place(reader).is_none();
        self.facts.is_output[array] || self.facts.readers[array].iter().any(is_outside)
    }

    /// Whether it would compute with the forward, and store, what is repeated so as not to be stored then.
    fn stores_a_repeat_early(&self, group: &Group) -> bool {
        let lowest = group.members.iter().map(|&member| self.order(member)).min();
        self.profiles(group).map(|profile| profile.write.array).any(|array| {
            let provenance = self.whole.provenance[array];
            provenance.original.is_some()
                && Some(provenance.order) > lowest
                && self.is_stored(group, array)
        })
    }

    /// The members of both groups, with the axes that `link` lines up and every flow respects.
    fn union(&self, a: &Group, b: &Group, link: &Link<'_>) -> Group {
        let mut members = [a.members.as_slice(), &b.members].concat();
        members.sort_unstable();
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        let by_array = link.first.1.axes.iter().copied().zip(link.second.1.axes.iter().copied());
        let alike = self.axes_read_alike(link).map(|axis| (Some(axis), Some(axis)));
        for (first, second) in by_array.chain(alike) {
            let in_a = first.and_then(|axis| a.shared_axis(link.first.0, axis));
            let in_b = second.and_then(|axis| b.shared_axis(link.second.0, axis));
            let is_new = |pair: &(usize, usize)| {
                pairs.iter().all(|known| known.0 != pair.0 && known.1 != pair.1)
            };
            pairs.extend(in_a.zip(in_b).filter(is_new));
        }
        let shared = pairs.into_iter().map(|(in_a, in_b)| {
            let axis_of = |&member: &usize| match (a.place(member), b.place(member)) {
                (Some(place), _) => a.shared[in_a].axes[place],
                (None, place) => {
                    b.shared[in_b].axes[place.expect("a member comes from one of the two")]
                }
            };
            SharedAxis {
                extent: a.shared[in_a].extent,
                axes: members.iter().map(axis_of).collect(),
            }
        });
        let mut merged = Group { shared: shared.collect(), members };

        for (consumer, &member) in merged.members.iter().enumerate() {
            for read in &self.facts.profiles[member].reads {
                let Some(producer) =
                    self.facts.producers[read.array].and_then(|producer| merged.place(producer))
                else {
                    continue;
                };
                let write = &self.facts.profiles[merged.members[producer]].write;
                let lines_up = |axis: &SharedAxis| {
                    write
                        .position_of(axis.axes[producer])
                        .is_some_and(|along| read.axes[along] == Some(axis.axes[consumer]))
                };
                merged.shared.retain(lines_up);
            }
        }
        merged
    }

    /// The axes of two readers that go through an array in the same way. Both `g` and `c` of `x[8 * g + c]` are such.
    fn axes_read_alike(&self, link: &Link<'_>) -> impl Iterator<Item = usize> {
        let Link { first: (first, a), second: (second, b) } = *link;
        let statements = &self.whole.formula.statements;
        let are_alike = self.facts.producers[a.array] != Some(first)
            && statements[first].extents() == statements[second].extents()
            && a.steps == b.steps
            && (a.irregular | b.irregular).is_empty();
        (0..a.steps.len()).filter(move |&axis| are_alike && a.steps[axis] != 0)
    }

    fn is_too_wide(&self, group: &Group) -> bool {
        let arrays = self.profiles(group).flat_map(Profile::accesses).map(|access| access.array);
        arrays.clone().count() > MOST_ARRAYS && FxHashSet::from_iter(arrays).len() > MOST_ARRAYS
    }

    /// How many of a group's outputs can overwrite their inputs.
    fn overwrites(&self, group: &Group) -> usize {
        let is_in_place = |&output: &ArrayId| {
            self.overwritten[output]
                .is_some_and(|input| is_safe_within(&self.whole.formula, group, output, input))
        };
        self.profiles(group).map(|profile| profile.write.array).filter(is_in_place).count()
    }

    fn profiles(&self, group: &Group) -> impl Iterator<Item = &Profile> + Clone {
        group.members.iter().map(|&member| &*self.facts.profiles[member])
    }
}
