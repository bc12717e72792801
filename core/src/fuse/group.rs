//! Joins statements into groups, each of which becomes a kernel.
//!
//! A group has shared axes. Every member runs along each of them, and reads what other members wrote
//! only at its own position on them. So a kernel can cut the shared axes into tiles, and take one
//! tile through all members while its temporaries are in cache. That one rule gives a norm row by
//! row, a matrix product with its consumers on the hot tile, and attention with no stored scores.

use rustc_hash::FxHashSet;

use super::access::Access;
use super::acyclic::Dependencies;
use super::order::is_safe_within;
use super::wide::MOST_ARRAYS;
use super::{Contraction, SharedAxis, Whole};
use crate::base::IdVec;
use crate::index::{Action, ArrayId};

/// Work of at most this many points is not worth spreading over threads, or keeping apart.
const SMALL: usize = 1 << 13;

/// A merge may leave no fewer independent points than this, unless there were fewer before.
const FEWEST_POINTS: usize = 8;

const MOST_MEMBERS: usize = 48;

#[derive(Default)]
pub struct Group {
    /// Positions of statements, ascending.
    pub members: Vec<usize>,
    pub shared: Vec<SharedAxis>,
}

impl Group {
    fn place(&self, statement: usize) -> Option<usize> {
        self.members.binary_search(&statement).ok()
    }

    /// Which shared axis a member's own axis is.
    fn shared_axis(&self, statement: usize, axis: usize) -> Option<usize> {
        let place = self.place(statement)?;
        self.shared.iter().position(|shared| shared.axes[place] == axis)
    }

    fn points(&self) -> usize {
        self.shared.iter().map(|axis| axis.extent).product()
    }
}

/// What grouping needs to know of one statement.
struct Facts {
    reads: Vec<Access>,
    write: Access,
    points: usize,
    step: usize,
    kind: Kind,
    oversized: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Map,
    Reduction,
    /// A contraction that touches nothing oversized. It keeps both its rows and its columns to tile.
    Product,
    /// A scatter, a check or a native task.
    Solitary,
}

/// Two statements that touch one array: a producer and a consumer, or two readers.
struct Link<'a> {
    first: (usize, &'a Access),
    second: (usize, &'a Access),
}

/// `offered` has the outputs that may overwrite an input, each with that input.
pub fn group(whole: &mut Whole, offered: &[(ArrayId, ArrayId)]) -> Vec<Group> {
    let facts: Vec<_> =
        (0..whole.formula.statements.len()).map(|statement| facts(whole, statement)).collect();
    let mut producers = whole.formula.arrays.map(|_| None);
    facts
        .iter()
        .enumerate()
        .for_each(|(statement, facts)| producers[facts.write.array] = Some(statement));

    let (mut flows, mut siblings) = (Vec::new(), Vec::new());
    let mut latest_readers: IdVec<ArrayId, Vec<(usize, &Access)>> =
        whole.formula.arrays.map(|_| Vec::new());
    for (statement, own) in facts.iter().enumerate() {
        for read in &own.reads {
            let second = (statement, read);
            flows.extend(
                producers[read.array]
                    .map(|producer| Link { first: (producer, &facts[producer].write), second }),
            );
            let earlier = &mut latest_readers[read.array];
            earlier.retain(|&(reader, _)| facts[reader].step == own.step);
            if 2 * whole.formula.elements(read.array) > own.points {
                siblings.extend(earlier.iter().map(|&first| Link { first, second }));
                earlier.push(second);
            }
        }
    }

    let mut overwritten = whole.formula.arrays.map(|_| None);
    offered.iter().for_each(|&(output, input)| overwritten[output] = Some(input));
    let mut grouping = Grouping {
        overwritten,
        joins_leftovers: false,
        groups: facts
            .iter()
            .enumerate()
            .map(|(statement, facts)| alone(whole, statement, facts))
            .collect(),
        owner: (0..facts.len()).collect(),
        dependencies: Dependencies::new(
            facts.len(),
            flows.iter().map(|link| (link.first.0, link.second.0)),
        ),
        producers,
        facts: &facts,
        whole,
    };
    // An operator's own statements find each other first. Otherwise what a backward recomputes
    // would join the forward, which could supply it sooner, and be stored.
    let (inside, across): (Vec<_>, Vec<_>) =
        flows.iter().partition(|link| facts[link.first.0].step == facts[link.second.0].step);
    let links = inside.iter().copied().chain(&siblings).chain(inside.iter().copied()).chain(across);
    // Merges that save little more than a launch come last. They can tie what precedes a large kernel
    // to what follows it, and so keep two large ones apart.
    for joins_leftovers in [false, true] {
        grouping.joins_leftovers = joins_leftovers;
        links.clone().for_each(|link| grouping.try_merge(link));
    }
    grouping.groups.into_iter().filter(|group| !group.members.is_empty()).collect()
}

fn facts(whole: &mut Whole, position: usize) -> Facts {
    let contracts = Contraction::of(&mut whole.formula, position).is_some();
    let (formula, statement) = (&whole.formula, &whole.formula.statements[position]);
    let (reads, provenance) =
        (Access::reads(formula, statement), whole.provenance[statement.target]);
    let touches_oversized =
        provenance.oversized || reads.iter().any(|read| whole.provenance[read.array].oversized);
    let kind = match statement.action {
        Action::Define => Kind::Map,
        Action::Reduce(_) if contracts && !touches_oversized => Kind::Product,
        Action::Reduce(_) | Action::Recur => Kind::Reduction,
        Action::Scatter { .. } | Action::Update { .. } | Action::Check(_) | Action::Await(_) => {
            Kind::Solitary
        }
    };
    let (write, points) = (Access::write(formula, statement), formula.points(statement));
    Facts { reads, write, points, step: provenance.step, kind, oversized: provenance.oversized }
}

/// A group of one, which shares every axis that can be cut into independent tiles.
fn alone(whole: &Whole, position: usize, facts: &Facts) -> Group {
    let statement = &whole.formula.statements[position];
    let can_tile = |axis| match statement.action {
        Action::Scatter { .. } => facts.write.position_of(axis).is_some(),
        _ => whole.formula.sweep(statement, axis).is_none(),
    };
    let axes = whole
        .formula
        .domain(statement)
        .into_iter()
        .enumerate()
        .filter(|&(axis, extent)| extent > 1 && can_tile(axis));
    Group {
        members: vec![position],
        shared: axes.map(|(axis, extent)| SharedAxis { extent, axes: vec![axis] }).collect(),
    }
}

struct Grouping<'a> {
    whole: &'a Whole,
    facts: &'a [Facts],
    producers: IdVec<ArrayId, Option<usize>>,
    groups: Vec<Group>,
    /// The group of each statement.
    owner: Vec<usize>,
    dependencies: Dependencies,
    /// The input that each output may overwrite.
    overwritten: IdVec<ArrayId, Option<ArrayId>>,
    joins_leftovers: bool,
}

impl Grouping<'_> {
    fn try_merge(&mut self, link: &Link<'_>) {
        let (a, b) = (self.owner[link.first.0], self.owner[link.second.0]);
        let is_solitary = [link.first.0, link.second.0]
            .iter()
            .any(|&statement| self.facts[statement].kind == Kind::Solitary);
        if a == b
            || is_solitary
            || !self.may_join_repeats(link)
            || self.groups[a].members.len() + self.groups[b].members.len() > MOST_MEMBERS
        {
            return;
        }
        let merged = self.union(&self.groups[a], &self.groups[b], link);
        if self.pays(&self.groups[a], &self.groups[b], &merged, link)
            && !self.is_too_wide(&merged)
            && self.overwrites(&merged)
                >= self.overwrites(&self.groups[a]) + self.overwrites(&self.groups[b])
            && self.dependencies.merge(a, b)
        {
            merged.members.iter().for_each(|&member| self.owner[member] = a);
            (self.groups[a], self.groups[b]) = (merged, Group::default());
        }
    }

    /// What is repeated for the backward stays apart, but for a product and the maps over it.
    fn may_join_repeats(&self, link: &Link<'_>) -> bool {
        let [first, second] = [link.first.0, link.second.0].map(|statement| &self.facts[statement]);
        let is_repeat = |facts: &Facts| self.whole.provenance[facts.write.array].is_repeat;
        match (is_repeat(first), is_repeat(second)) {
            (true, true) => first.kind == Kind::Product,
            (first, second) => !first && !second,
        }
    }

    /// The members of both groups, with the axes that `link` lines up and every flow respects.
    fn union(&self, a: &Group, b: &Group, link: &Link<'_>) -> Group {
        let mut members = [a.members.as_slice(), &b.members].concat();
        members.sort_unstable();
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        for (&first, &second) in link.first.1.axes.iter().zip(&link.second.1.axes) {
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
            for read in &self.facts[member].reads {
                let Some(producer) =
                    self.producers[read.array].and_then(|producer| merged.place(producer))
                else {
                    continue;
                };
                let write = &self.facts[merged.members[producer]].write;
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

    fn is_too_wide(&self, group: &Group) -> bool {
        let accesses =
            self.facts_of(group).flat_map(|facts| facts.reads.iter().chain([&facts.write]));
        let arrays = accesses.map(|access| access.array);
        arrays.clone().count() > MOST_ARRAYS && FxHashSet::from_iter(arrays).len() > MOST_ARRAYS
    }

    /// How many of a group's outputs can overwrite their inputs.
    fn overwrites(&self, group: &Group) -> usize {
        let is_in_place = |&output: &ArrayId| {
            self.overwritten[output]
                .is_some_and(|input| is_safe_within(&self.whole.formula, group, output, input))
        };
        self.facts_of(group).map(|facts| facts.write.array).filter(is_in_place).count()
    }

    fn facts_of(&self, group: &Group) -> impl Iterator<Item = &Facts> + Clone {
        group.members.iter().map(|&member| &self.facts[member])
    }

    fn pays(&self, a: &Group, b: &Group, merged: &Group, link: &Link<'_>) -> bool {
        let work = |group: &Group| {
            self.facts_of(group).map(|facts| facts.points).fold(0, usize::saturating_add)
        };
        if self.facts_of(merged).any(|facts| facts.kind == Kind::Product) {
            return self.is_product_with_epilogue(merged);
        }
        if self.whole.provenance[link.first.1.array].oversized {
            return merged.points() > 1;
        }
        let array = link.first.1.array;
        let is_minor = |facts: &Facts| facts.points / 16 > self.whole.formula.elements(array);
        let are_siblings = self.producers[array] != Some(link.first.0);
        if are_siblings && !self.joins_leftovers && self.facts_of(merged).any(is_minor) {
            return false;
        }
        // Rounding a gain's gradient must not keep that sum from the kernel whose rows it reads.
        let (source, reader) = (&self.facts[link.first.0], &self.facts[link.second.0]);
        let only_rounds = (reader.kind, reader.reads.len()) == (Kind::Map, 1)
            && self.whole.formula.arrays[reader.write.array].dtype.size() == 2;
        if !are_siblings && !self.joins_leftovers && only_rounds && is_minor(source) {
            return false;
        }
        if work(merged) <= SMALL {
            return self.joins_leftovers || merged.points() > 1;
        }
        let loses_rows = |big: &Group, small: &Group| {
            let several = self.facts_of(big).filter(|facts| facts.points > work(small)).count() > 1;
            several && work(big) / 16 > work(small) && self.keeps_only_last_axis(big, merged)
        };
        merged.points() >= FEWEST_POINTS.min(a.points()).min(b.points()).max(2)
            && !loses_rows(a, b)
            && !loses_rows(b, a)
            && self.holds_only_rows_of_oversized(merged)
    }

    /// Whether the group is one matrix product, and maps over exactly its result.
    fn is_product_with_epilogue(&self, group: &Group) -> bool {
        let mut others = self.facts_of(group).filter(|facts| facts.kind != Kind::Map);
        let (Some(product), None) = (others.next(), others.next()) else { return false };
        let size = self.whole.formula.elements(product.write.array);
        let is_fed_from_inside = product
            .reads
            .iter()
            .any(|read| self.producers[read.array].and_then(|at| group.place(at)).is_some());
        let keeps = |place: usize| {
            group.shared.iter().all(|axis| {
                self.facts[group.members[place]].write.position_of(axis.axes[place]).is_some()
            })
        };
        group.points() == size
            && !Contraction::is_deep(size, product.points / size)
            && !is_fed_from_inside
            && (0..group.members.len()).all(keeps)
            && self.facts_of(group).all(|facts| facts.kind != Kind::Map || facts.points == size)
    }

    /// Whether `merged` would make `group` walk its arrays in columns.
    fn keeps_only_last_axis(&self, group: &Group, merged: &Group) -> bool {
        let is_column = |(member, read): (usize, &Access)| {
            let last = read.axes.iter().rev().flatten().next();
            merged.shared.len() == 1
                && group.shared.len() > 1
                && last.is_some_and(|&axis| merged.shared_axis(member, axis).is_some())
        };
        let reads = group
            .members
            .iter()
            .flat_map(|&member| self.facts[member].reads.iter().map(move |read| (member, read)));
        reads.max_by_key(|(_, read)| self.whole.formula.elements(read.array)).is_some_and(is_column)
    }

    /// Whether each oversized array has at most one axis that a tile must hold whole.
    fn holds_only_rows_of_oversized(&self, group: &Group) -> bool {
        self.facts_of(group)
            .filter(|facts| facts.oversized)
            .all(|facts| facts.write.axes.iter().flatten().count() <= group.shared.len() + 1)
    }
}
