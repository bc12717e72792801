//! Finds an axis for each statement of a cycle, along which no read looks ahead and some look back.

use rustc_hash::FxHashMap;

use crate::index::usage::{both, reached_reads};
use crate::index::{Action, ArrayId, Expr, Exprs, Formula, Statement};

/// A loop carries up to this many earlier steps one by one. For more it keeps them all, in one array.
const MOST_CARRIED: i64 = 4;

/// How many steps back a read is.
#[derive(Clone, Copy, PartialEq)]
pub enum Lag {
    Exactly(usize),
    Positive,
    NotNegative,
}

/// A read of one member by another, and the condition under which it counts.
pub struct Read {
    pub source: usize,
    pub indices: Vec<Expr>,
    guard: Expr,
}

/// Statements that run step by step.
#[derive(Clone)]
pub struct Steps {
    pub members: Vec<Statement>,
    /// The axis along which each steps.
    pub axes: Vec<usize>,
    pub is_reversed: bool,
}

impl Read {
    /// How many steps back it is, if `reader` steps along the first of `axes` and the source along the second.
    fn distance(
        &self,
        exprs: &mut Exprs,
        reader: &Statement,
        axes: [usize; 2],
        is_reversed: bool,
    ) -> Expr {
        let (own, sign) =
            (exprs.var(axes[0], reader.axes[axes[0]].extent), if is_reversed { -1 } else { 1 });
        exprs.linear(&[(own, sign), (self.indices[axes[1]], -sign)], 0)
    }

    /// What is known of that distance, unless it may be negative.
    pub fn lag(
        &self,
        exprs: &mut Exprs,
        reader: &Statement,
        axes: [usize; 2],
        is_reversed: bool,
    ) -> Option<Lag> {
        let distance = self.distance(exprs, reader, axes, is_reversed);
        if let Some(lag @ 0..=MOST_CARRIED) = exprs.as_int(distance) {
            return Some(Lag::Exactly(lag as usize));
        }
        self.least(exprs, distance, 0)
            .map(|least| if least > 0 { Lag::Positive } else { Lag::NotNegative })
    }

    /// A number that `distance` is never below, unless that would be under `floor`. It looks no further above 1 than that is below 0.
    fn least(&self, exprs: &mut Exprs, distance: Expr, floor: i64) -> Option<i64> {
        if let Some(constant) = exprs.as_int(distance).filter(|&it| it >= floor) {
            return Some(constant);
        }
        let mut holds = |least: i64| {
            let slack = exprs.linear(&[(distance, 1)], -least);
            exprs.follows(slack, self.guard)
        };
        let (mut sure, mut unsure) = (holds(floor).then_some(floor)?, 2 - floor);
        while sure + 1 < unsure {
            let middle = sure + (unsure - sure) / 2;
            *(if holds(middle) { &mut sure } else { &mut unsure }) = middle;
        }
        Some(sure)
    }
}

/// The reads of `members` by `reader`.
pub fn reads_of(exprs: &mut Exprs, members: &[Statement], reader: &Statement) -> Vec<Read> {
    let position = |array: ArrayId| members.iter().position(|it| it.target == array);
    let reads = reached_reads(exprs, &reader.roots()).into_iter().filter_map(
        |(array, indices, reached)| {
            Some(Read {
                source: position(array)?,
                indices,
                guard: both(exprs, reader.guard, reached),
            })
        },
    );
    reads.collect()
}

/// How many of its first axes a statement shares with its target. It may step along those.
fn kept_axes(formula: &Formula, statement: &Statement) -> usize {
    formula.rank(statement.target) - usize::from(statement.is_sort())
}

/// How many reads look back, and the delay of each member.
type Found = (usize, Vec<i64>);

struct Search<'a> {
    formula: &'a mut Formula,
    members: &'a [Statement],
    /// Each with its reader.
    reads: Vec<(usize, Read)>,
    axes: Vec<Option<usize>>,
    is_reversed: bool,
    /// How many steps ahead a read may look, if its reader can be moved as far.
    leeway: i64,
    /// The least lag of a read, by its position, its two axes and the direction.
    known: FxHashMap<(usize, [usize; 2], bool), Option<i64>>,
}

impl Search<'_> {
    /// The reader, the source and the least lag of each read among the members that have an axis.
    fn lags(&mut self) -> Option<Vec<(usize, usize, i64)>> {
        let (exprs, mut lags) = (&mut self.formula.exprs, Vec::new());
        for (position, &(reader, ref read)) in self.reads.iter().enumerate() {
            if let (Some(own), Some(source)) = (self.axes[reader], self.axes[read.source]) {
                let (axes, is_reversed) = ([own, source], self.is_reversed);
                let least = self.known.entry((position, axes, is_reversed)).or_insert_with(|| {
                    let distance = read.distance(exprs, &self.members[reader], axes, is_reversed);
                    read.least(exprs, distance, -self.leeway)
                });
                lags.push((reader, read.source, (*least)?));
            }
        }
        Some(lags)
    }

    /// By how many steps each member must be delayed so that none of these reads looks ahead, if that is possible.
    fn delays(&self, lags: &[(usize, usize, i64)]) -> Option<Vec<i64>> {
        let mut delays = vec![0i64; self.members.len()];
        for _ in 0..=delays.len() {
            let before = delays.clone();
            for &(reader, source, lag) in lags {
                delays[reader] = delays[reader].max(delays[source] - lag);
            }
            if delays == before {
                return Some(delays);
            }
        }
        None
    }

    /// Gives the other members axes, each next to one that has its own.
    fn complete(&mut self) -> Option<Found> {
        let lags = self.lags().filter(|lags| lags.iter().any(|it| it.2 > 0))?;
        let delays = self.delays(&lags)?;
        let mut pairs = self
            .reads
            .iter()
            .flat_map(|(reader, read)| [(*reader, read.source), (read.source, *reader)]);
        let Some((member, next_to, its_axis)) = pairs.find_map(|(open, known)| {
            self.axes[open].is_none().then_some((open, known, self.axes[known]?))
        }) else {
            let count = lags.iter().filter(|it| it.2 > delays[it.1] - delays[it.0]).count();
            return (count > 0).then_some((count, delays));
        };
        let (own, usual) = (&self.members[member], self.members[next_to].axes[its_axis].extent);
        let mut axes = Vec::from_iter(0..kept_axes(self.formula, own));
        axes.sort_by_key(|&axis| own.axes[axis].extent != usual);
        let found = axes.into_iter().find_map(|axis| {
            self.axes[member] = Some(axis);
            self.complete()
        });
        self.axes[member] = self.axes[member].filter(|_| found.is_some());
        found
    }
}

impl Steps {
    /// The axes along which most reads look back. The reads that do not may form smaller cycles, within a step.
    pub fn of(formula: &mut Formula, members: Vec<Statement>) -> Option<Self> {
        Self::search(formula, members, 0).map(|(steps, _)| steps)
    }

    /// The same, if each member may first be moved up its axis, and how far it must be.
    pub fn shifted(formula: &mut Formula, members: Vec<Statement>) -> Option<(Self, Vec<i64>)> {
        let longest = members.iter().flat_map(|it| formula.domain(it)).max()?;
        let (steps, delays) = Self::search(formula, members, longest as i64)?;
        let latest = *delays.iter().max()?;
        let shifts =
            delays.iter().map(|&it| if steps.is_reversed { latest - it } else { it }).collect();
        Some((steps, shifts))
    }

    fn search(
        formula: &mut Formula,
        members: Vec<Statement>,
        leeway: i64,
    ) -> Option<(Self, Vec<i64>)> {
        if !members.iter().all(|it| {
            matches!(it.action, Action::Define | Action::Recur | Action::Reduce(_))
                || it.is_sort() && leeway == 0
        }) {
            return None;
        }
        let reads = members.iter().enumerate().flat_map(|(reader, statement)| {
            reads_of(&mut formula.exprs, &members, statement)
                .into_iter()
                .map(move |read| (reader, read))
        });
        let reads = Vec::from_iter(reads);
        let rank = |member: usize| kept_axes(formula, &members[member]);
        let mut starts = Vec::new();
        for (reader, source) in reads.iter().map(|(reader, read)| (*reader, read.source)) {
            for (own, its) in
                (0..rank(reader)).flat_map(|own| (0..rank(source)).map(move |its| (own, its)))
            {
                let differ = members[reader].axes[own].extent != members[source].axes[its].extent;
                starts.extend(
                    (reader != source || own == its)
                        .then_some((differ, [(reader, own), (source, its)])),
                );
            }
        }
        starts.sort_by_key(|&(differ, _)| differ);

        let mut search = Search {
            formula,
            members: &members,
            reads,
            axes: Vec::new(),
            is_reversed: false,
            leeway,
            known: FxHashMap::default(),
        };
        let mut best: Option<(Found, Vec<usize>, bool)> = None;
        for ((_, start), is_reversed) in starts.into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            if best.as_ref().is_some_and(|(_, axes, _)| {
                start.iter().all(|&(member, axis)| axes[member] == axis)
            }) {
                continue;
            }
            (search.axes, search.is_reversed) = (vec![None; members.len()], is_reversed);
            start.into_iter().for_each(|(member, axis)| search.axes[member] = Some(axis));
            if let Some(found) =
                search.complete().filter(|found| best.as_ref().is_none_or(|it| found.0 > it.0.0))
            {
                best = Some((found, search.axes.iter().flatten().copied().collect(), is_reversed));
            }
        }
        best.map(|((_, delays), axes, is_reversed)| (Self { members, axes, is_reversed }, delays))
    }

    pub fn extent(&self, member: usize) -> Expr {
        self.members[member].axes[self.axes[member]].extent
    }

    pub fn member(&self, array: ArrayId) -> Option<usize> {
        self.members.iter().position(|it| it.target == array)
    }

    /// Whether some member reads `member` in a later trip.
    pub fn is_carried(&self, exprs: &mut Exprs, member: usize) -> bool {
        self.members.iter().zip(&self.axes).any(|(reader, &axis)| {
            reads_of(exprs, &self.members, reader).iter().filter(|it| it.source == member).any(
                |read| {
                    read.lag(exprs, reader, [axis, self.axes[member]], self.is_reversed)
                        != Some(Lag::Exactly(0))
                },
            )
        })
    }

    /// The axis along which `statement` could step with the members, for `trips` steps and with no need of a history.
    pub fn axis_to_follow(
        &self,
        formula: &mut Formula,
        statement: &Statement,
        trips: Expr,
    ) -> Option<usize> {
        let reads = reads_of(&mut formula.exprs, &self.members, statement);
        (0..formula.rank(statement.target))
            .filter(|&axis| statement.axes[axis].extent == trips)
            .find(|&axis| {
                reads.iter().all(|read| {
                    let lag = read.lag(
                        &mut formula.exprs,
                        statement,
                        [axis, self.axes[read.source]],
                        self.is_reversed,
                    );
                    matches!(lag, Some(Lag::Exactly(_)))
                })
            })
    }
}
