//! Finds an axis for each statement of a cycle, along which no read looks ahead and some look back.

use crate::base::BinaryOp;
use crate::index::usage::{both, reached_reads};
use crate::index::{Action, ArrayId, Expr, Exprs, Formula, Node, Statement};

/// A loop carries up to this many earlier steps one by one. For more it keeps them all, in one array.
const MOST_CARRIED: i64 = 4;

/// How many steps back a read is.
#[derive(Clone, Copy, PartialEq)]
pub enum Lag {
    Exactly(usize),
    Positive,
    NotNegative,
}

impl Lag {
    fn looks_back(self) -> bool {
        !matches!(self, Self::Exactly(0) | Self::NotNegative)
    }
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

/// Whether `0 <= slack`, with each minimum and maximum in it taken case by case.
fn is_not_negative(exprs: &mut Exprs, slack: Expr, depth: usize) -> bool {
    if exprs.is_never_negative(slack) {
        return true;
    }
    exprs.as_sum(slack).terms.into_iter().filter(|_| depth > 0).any(|(term, factor)| {
        let Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) = *exprs.node(term) else {
            return false;
        };
        let cases = [a, b].map(|case| {
            let slack = exprs.linear(&[(slack, 1), (term, -factor), (case, factor)], 0);
            is_not_negative(exprs, slack, depth - 1)
        });
        if (op == BinaryOp::Max) == (factor > 0) {
            cases.contains(&true)
        } else {
            cases == [true; 2]
        }
    })
}

/// The same, where `guard` holds.
fn follows(exprs: &mut Exprs, slack: Expr, guard: Expr) -> bool {
    const MOST_SPLITS: usize = 3;
    let zero = exprs.int(0);
    let known = exprs.conjuncts(guard).into_iter().filter_map(|part| match *exprs.node(part) {
        Node::Binary(BinaryOp::Le, low, high) if low == zero => Some(high),
        _ => None,
    });
    exprs.is(guard, false)
        || Vec::from_iter([zero].into_iter().chain(known)).into_iter().any(|known| {
            let spare = exprs.sub(slack, known);
            is_not_negative(exprs, spare, MOST_SPLITS)
        })
}

impl Read {
    /// The lag, if `reader` steps along the first of `axes` and the source along the second.
    pub fn lag(
        &self,
        exprs: &mut Exprs,
        reader: &Statement,
        axes: [usize; 2],
        is_reversed: bool,
    ) -> Option<Lag> {
        let (own, sign) =
            (exprs.var(axes[0], reader.axes[axes[0]].extent), if is_reversed { -1 } else { 1 });
        let lag = exprs.linear(&[(own, sign), (self.indices[axes[1]], -sign)], 0);
        if let Some(lag @ 0..=MOST_CARRIED) = exprs.as_int(lag) {
            return Some(Lag::Exactly(lag as usize));
        }
        let beyond = exprs.linear(&[(lag, 1)], -1);
        let claims = [(beyond, Lag::Positive), (lag, Lag::NotNegative)];
        claims.into_iter().find(|&(slack, _)| follows(exprs, slack, self.guard)).map(|(_, lag)| lag)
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

struct Search<'a> {
    formula: &'a mut Formula,
    members: &'a [Statement],
    /// Each with its reader.
    reads: Vec<(usize, Read)>,
    axes: Vec<Option<usize>>,
    is_reversed: bool,
}

impl Search<'_> {
    /// How many reads look back, among the members that have an axis. Nothing if one may look ahead.
    fn reads_back(&mut self) -> Option<usize> {
        let mut count = 0;
        for (reader, read) in &self.reads {
            if let (Some(own), Some(source)) = (self.axes[*reader], self.axes[read.source]) {
                let lag = read.lag(
                    &mut self.formula.exprs,
                    &self.members[*reader],
                    [own, source],
                    self.is_reversed,
                )?;
                count += usize::from(lag.looks_back());
            }
        }
        Some(count)
    }

    /// Gives the other members axes, each next to one that has its own.
    fn complete(&mut self) -> Option<usize> {
        let count = self.reads_back().filter(|&count| count > 0)?;
        let mut pairs = self
            .reads
            .iter()
            .flat_map(|(reader, read)| [(*reader, read.source), (read.source, *reader)]);
        let Some((member, next_to, its_axis)) = pairs.find_map(|(open, known)| {
            self.axes[open].is_none().then_some((open, known, self.axes[known]?))
        }) else {
            return Some(count);
        };
        let (own, usual) = (&self.members[member], self.members[next_to].axes[its_axis].extent);
        let mut axes = Vec::from_iter(0..self.formula.rank(own.target));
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
        if !members
            .iter()
            .all(|it| matches!(it.action, Action::Define | Action::Recur | Action::Reduce(_)))
        {
            return None;
        }
        let reads = members.iter().enumerate().flat_map(|(reader, statement)| {
            reads_of(&mut formula.exprs, &members, statement)
                .into_iter()
                .map(move |read| (reader, read))
        });
        let reads = Vec::from_iter(reads);
        let rank = |member: usize| formula.rank(members[member].target);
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

        let mut search =
            Search { formula, members: &members, reads, axes: Vec::new(), is_reversed: false };
        let mut best: Option<(usize, Vec<usize>, bool)> = None;
        for ((_, start), is_reversed) in starts.into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            if best.as_ref().is_some_and(|(_, axes, _)| {
                start.iter().all(|&(member, axis)| axes[member] == axis)
            }) {
                continue;
            }
            (search.axes, search.is_reversed) = (vec![None; members.len()], is_reversed);
            start.into_iter().for_each(|(member, axis)| search.axes[member] = Some(axis));
            if let Some(count) =
                search.complete().filter(|&count| best.as_ref().is_none_or(|it| count > it.0))
            {
                best = Some((count, search.axes.iter().flatten().copied().collect(), is_reversed));
            }
        }
        best.map(|(_, axes, is_reversed)| Self { members, axes, is_reversed })
    }

    pub fn extent(&self, member: usize) -> Expr {
        self.members[member].axes[self.axes[member]].extent
    }

    pub fn member(&self, array: ArrayId) -> Option<usize> {
        self.members.iter().position(|it| it.target == array)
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
