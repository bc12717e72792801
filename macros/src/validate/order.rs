//! Checks that some order computes the statements that depend on each other.
//!
//! Each must have an axis along which no read looks ahead, and some look back. The reads that stay within a step must
//! then have an order of their own.

use std::collections::BTreeMap;

use super::Checker;
use super::lags::Offset;
use crate::diagnostics::Location;

/// A read by one statement of what another writes, both by position.
#[derive(Clone)]
pub struct Dependence {
    pub reader: usize,
    pub source: usize,
    /// For each of the reader's own indices, and each subscript of the read. A scatter has no indices of its own.
    pub offsets: Vec<Vec<Offset>>,
    pub location: Location,
    pub text: String,
}

/// The axis of some statements.
type Axes = BTreeMap<usize, usize>;

impl Dependence {
    fn lag(&self, axes: &Axes, is_reversed: bool) -> Option<Option<i64>> {
        let (own, its) = (*axes.get(&self.reader)?, *axes.get(&self.source)?);
        Some(self.offsets.get(own).and_then(|row| row.get(its)?.lag(is_reversed)))
    }

    /// Each pair of axes along which it does not look ahead, and its lag there.
    fn pairs(&self, is_reversed: bool) -> impl Iterator<Item = (usize, usize, i64)> {
        self.offsets.iter().enumerate().flat_map(move |(own, row)| {
            row.iter()
                .enumerate()
                .filter_map(move |(its, offset)| Some((own, its, offset.lag(is_reversed)?)))
        })
    }
}

/// The statements that depend on `statement`, or else those that it depends on.
fn related(reads: &[&Dependence], statement: usize, are_readers: bool) -> Vec<usize> {
    let (mut found, mut next) = (vec![statement], 0);
    while let Some(&known) = found.get(next) {
        for read in reads {
            let (from, to) =
                if are_readers { (read.source, read.reader) } else { (read.reader, read.source) };
            if from == known && !found.contains(&to) {
                found.push(to);
            }
        }
        next += 1;
    }
    found
}

/// The reads among the statements that form a cycle with `statement`.
fn cycle<'a>(reads: &[&'a Dependence], statement: usize) -> Vec<&'a Dependence> {
    let (readers, sources) = (related(reads, statement, true), related(reads, statement, false));
    reads
        .iter()
        .copied()
        .filter(|read| readers.contains(&read.source) && sources.contains(&read.reader))
        .collect()
}

/// Adds an axis for each other statement of `cycle`, so that no read looks ahead.
fn completed(cycle: &[&Dependence], axes: Axes, is_reversed: bool) -> Option<Axes> {
    if cycle.iter().any(|read| read.lag(&axes, is_reversed) == Some(None)) {
        return None;
    }
    let is_open =
        |read: &&&Dependence| axes.contains_key(&read.reader) && !axes.contains_key(&read.source);
    let Some(read) = cycle.iter().find(is_open) else { return Some(axes) };
    read.pairs(is_reversed).filter(|pair| pair.0 == axes[&read.reader]).find_map(|(_, its, _)| {
        completed(
            cycle,
            axes.clone().into_iter().chain([(read.source, its)]).collect(),
            is_reversed,
        )
    })
}

fn has_order(cycle_reads: &[&Dependence]) -> bool {
    let ways = cycle_reads.iter().flat_map(|read| [(read, false), (read, true)]);
    let mut starts = ways.flat_map(|(read, is_reversed)| {
        let pairs = read
            .pairs(is_reversed)
            .filter(|&(own, its, lag)| lag > 0 && (read.reader != read.source || own == its));
        pairs.map(move |(own, its, _)| {
            (Axes::from([(read.reader, own), (read.source, its)]), is_reversed)
        })
    });
    let found = starts.find_map(|(axes, is_reversed)| {
        Some((completed(cycle_reads, axes, is_reversed)?, is_reversed))
    });
    let Some((axes, is_reversed)) = found else { return cycle_reads.is_empty() };
    let mut left = cycle_reads.to_vec();
    left.retain(|read| read.lag(&axes, is_reversed) == Some(Some(0)));
    while let Some(ahead) = left.iter().find(|read| read.source >= read.reader) {
        let (statement, inner) = (ahead.reader, cycle(&left, ahead.reader));
        if !has_order(&inner) {
            return false;
        }
        left.retain(|read| {
            read.reader != statement && inner.iter().all(|it| it.reader != read.reader)
        });
    }
    true
}

impl Checker<'_> {
    /// Reports each read of an unfinished statement that leaves no order.
    pub(super) fn order(&mut self) {
        let all = std::mem::take(&mut self.dependences);
        let (ahead, mut known): (Vec<_>, Vec<_>) =
            all.iter().partition(|read| read.source >= read.reader);
        for read in ahead {
            known.push(read);
            let cycle = cycle(&known, read.reader);
            if has_order(&cycle) {
                continue;
            }
            let (text, name) = (&read.text, &self.block[read.source].target.name);
            let message = match cycle
                .iter()
                .find(|it| it.offsets.is_empty())
                .map(|it| &self.block[it.reader])
            {
                Some(whole) => format!(
                    "`{text}` is needed for `{}`, which has no axis to step along, and `{name}` needs that; give it an \
                     index for the step, and define it with one `=`",
                    whole.target
                ),
                None => format!(
                    "`{text}` leaves no order that can compute `{name}`; along one axis, all reads in a recurrence must go \
                     the same way, by a constant step or by a range such as `|j: 0..i|`"
                ),
            };
            self.diagnostics.error(read.location, message);
            known.pop();
        }
    }
}
