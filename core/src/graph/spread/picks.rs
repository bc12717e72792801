//! Rows that a slice, ids or a loop have picked from a rank's own.
//!
//! One process would pick from the whole batch, and so find others. Such work is right only if every row gets
//! its turn, alone: as when a batch is cut into pieces, whose results are joined or added up.

use super::rules::Spread::{self, Mixed, Picked, Rows, Statistic, Untraced};
use super::rules::{Batch, Layout};
use crate::base::mix_bits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    cover: Cover,
    /// The axis that has them, unless there is none or it is not known.
    pub(super) line: Option<Line>,
    /// Whether an element is a sum over several rows, which only linear work may follow.
    pub(super) is_added: bool,
    /// Whether it has been divided by what may be a count of rows.
    pub(super) is_divided: bool,
}

/// A set of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cover {
    /// How many the rank has.
    of: usize,
    first: usize,
    last: usize,
    /// One bit for each, where rows 128 apart share theirs.
    bits: u128,
    /// Whether some count for more than others.
    is_uneven: bool,
}

/// Each element belongs to the place `offset / stride % places`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Line {
    pub stride: usize,
    pub places: usize,
    pub order: Order,
}

/// Which row each place has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// Its own number plus this.
    Shifted(i64),
    /// Any other, by its hash.
    Other(u64),
}

impl Cover {
    /// The number of rows in the body of a loop along them, which is never through with all.
    const IN_LOOP: usize = usize::MAX;

    fn one(row: usize, of: usize) -> Self {
        Self { of, first: row, last: row, bits: 1 << (row % 128), is_uneven: false }
    }

    fn all(of: usize) -> Self {
        Self { last: of - 1, bits: u128::MAX >> (128 - of.min(128)), ..Self::one(0, of) }
    }

    fn and(self, other: Self) -> Self {
        Self {
            of: self.of.max(other.of),
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            bits: self.bits | other.bits,
            is_uneven: self.is_uneven || other.is_uneven,
        }
    }
}

impl Pick {
    fn of(cover: Cover) -> Self {
        Self { cover, line: None, is_added: false, is_divided: false }
    }

    /// Every row, in a layout that is not known.
    pub(super) fn all(batch: Batch) -> Self {
        Self::of(Cover::all(batch.rows))
    }

    /// What has `rows[k]`, if any, at position `k`. The positions are `step` elements apart, if they are one axis.
    /// With `are_ids`, a row may come any number of times.
    pub(super) fn at(
        rows: &[Option<usize>],
        step: Option<usize>,
        are_ids: bool,
        batch: Batch,
    ) -> Spread {
        let Some(mut cover) =
            rows.iter().flatten().map(|&row| Cover::one(row, batch.rows)).reduce(Cover::and)
        else {
            return Untraced;
        };
        let mut counts = vec![0; batch.rows];
        rows.iter().flatten().for_each(|&row| counts[row] += 1);
        let has_hidden_gaps = cover == Cover::all(batch.rows) && counts.contains(&0);
        counts.retain(|&count| count > 0);
        cover.is_uneven = has_hidden_gaps || are_ids && counts.iter().any(|&it| it != counts[0]);

        let run = rows.chunk_by(PartialEq::eq).map(<[_]>::len).fold(0, common_divisor);
        let places = Vec::from_iter(rows.iter().copied().step_by(run));
        let mut shifts = (0..).zip(&places).filter_map(|(at, row)| Some((*row)? as i64 - at));
        let order = match shifts.next() {
            Some(shift) if shifts.all(|other| other == shift) => Order::Shifted(shift),
            _ => Order::Other(
                places
                    .iter()
                    .fold(0, |hash, row| mix_bits(hash, row.map_or(0, |it| it as u64 + 1))),
            ),
        };
        let line = step.filter(|_| places.len() > 1);
        let line = line.map(|step| Line { stride: step * run, places: places.len(), order });
        Self { line, ..Self::of(cover) }.settled()
    }

    /// It is plain rows again once all are back in their places.
    fn settled(self) -> Spread {
        match self.line {
            Some(Line { stride, places, order: Order::Shifted(0) })
                if places == self.cover.of && self.has_all() && !self.is_added =>
            {
                Rows(Layout { stride, ..Layout::default() })
            }
            _ => Picked(self),
        }
    }

    fn has_all(self) -> bool {
        self.cover.of != Cover::IN_LOOP && self.cover == Cover::all(self.cover.of)
    }

    /// Whether the ranks' values, weighted by their rows, may make that of the whole batch.
    pub fn may_be_mean(self) -> bool {
        self.has_all() && (self.is_divided || !self.is_added)
    }

    /// Whether the sum of the ranks' values may be that of the whole batch.
    pub fn may_be_sum(self) -> bool {
        self.has_all() && !self.is_divided
    }

    /// A mean over its rows, unless those are all.
    pub(super) fn mean_of_some(self) -> Option<Self> {
        (!self.has_all()).then_some(Self { line: None, is_added: true, is_divided: true, ..self })
    }

    pub(super) fn has(self, row: usize) -> bool {
        (self.cover.first..=self.cover.last).contains(&row)
            && self.cover.bits >> (row % 128) & 1 > 0
    }

    /// Whether as few as `elements` cannot keep its rows apart.
    pub(super) fn is_crowded_in(self, elements: usize) -> bool {
        elements < self.cover.bits.count_ones() as usize
    }

    pub(super) fn bent(self) -> Spread {
        if self.is_added { Statistic } else { Picked(Self { is_divided: false, ..self }) }
    }

    /// Whether each element of the two may belong to the same row.
    fn lines_up_with(self, other: Spread) -> bool {
        let (cover, line) = match other {
            Picked(other) => (other.cover, other.line),
            Rows(Layout { stride, .. }) if self.has_all() => {
                let is_in_place = |it: Line| (it.stride, it.order) == (stride, Order::Shifted(0));
                return self.line.is_none_or(is_in_place);
            }
            _ => return false,
        };
        self.cover == cover && self.line.zip(line).is_none_or(|(own, other)| own == other)
    }

    /// Any function of it and of `other`, which are both bent.
    pub(super) fn with(self, other: Spread) -> Spread {
        match other {
            Untraced => Untraced,
            _ if !other.depends_on_rows() || self.lines_up_with(other) => Picked(self),
            _ => Mixed,
        }
    }

    pub(super) fn plus(self, other: Spread) -> Spread {
        match other {
            Picked(second) => {
                let is_aligned = self.lines_up_with(other);
                Picked(Self {
                    cover: self.cover.and(second.cover),
                    line: self.line.filter(|_| is_aligned),
                    is_added: self.is_added || second.is_added || !is_aligned,
                    is_divided: self.is_divided && second.is_divided,
                })
            }
            Spread::Mean { .. } => Picked(Self {
                is_added: true,
                is_divided: self.is_divided || !self.is_added,
                ..self
            }),
            Spread::Sum(_) if self.may_be_sum() => other,
            Spread::Sum(_) => Statistic,
            Rows(layout) if self.is_added && self.may_be_mean() => {
                Rows(Layout { has_mean: true, ..layout })
            }
            Rows(_) if self.is_added => Mixed,
            _ => self.with(other),
        }
    }

    /// Each element is from one of the two.
    pub(super) fn or(self, other: Spread) -> Spread {
        match other {
            Picked(second) => {
                let line = self.line.zip(second.line).and_then(|(own, other)| {
                    let order = match (own.order, other.order) {
                        (first, second) if first == second => first,
                        (first, second) => Order::Other(mix_bits(first.hash(), second.hash())),
                    };
                    (own == Line { order: own.order, ..other }).then_some(Line { order, ..own })
                });
                let joined = Self {
                    cover: self.cover.and(second.cover),
                    line,
                    is_added: self.is_added || second.is_added,
                    is_divided: self.is_divided && second.is_divided,
                };
                joined.settled()
            }
            Rows(_) if !self.is_added && !self.lines_up_with(other) => Untraced,
            _ => self.plus(other),
        }
    }

    /// The row of one trip of a loop along the rows.
    pub(super) fn of_trip() -> Self {
        Self::of(Cover::one(1, Cover::IN_LOOP))
    }

    pub(super) fn is_in_loop(self) -> bool {
        self.cover.of == Cover::IN_LOOP
    }

    /// The same, as the next trip sees it.
    pub(super) fn carried(self) -> Self {
        Self { cover: Cover::one(0, Cover::IN_LOOP), ..self }
    }

    /// Whether it has seen no row but that of its own trip.
    pub(super) fn is_of_trip(self) -> bool {
        self.cover == Self::of_trip().cover && !self.is_added
    }

    /// What is left of it after the last trip. With `is_summed`, the loop adds it up.
    pub(super) fn after_loop(self, is_summed: bool, batch: Batch) -> Self {
        match self.is_added || is_summed {
            true => Self { cover: Cover::all(batch.rows), is_added: true, ..self },
            false => Self { cover: Cover::one(batch.rows - 1, batch.rows), ..self },
        }
    }
}

impl Order {
    fn hash(self) -> u64 {
        match self {
            Self::Shifted(shift) => shift as u64,
            Self::Other(hash) => hash,
        }
    }
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
