//! The ways in which a tensor can lie across the ranks, and what arithmetic makes of them.

use super::picks::{Line, Pick};
use crate::base::ReduceOp;
use Spread::{Mean, Mixed, Picked, Plain, Rows, Statistic, Sum, Untraced, Whole};

/// How a tensor on this rank stands to the one that a single process would have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// It comes from the host, or from indices.
    Number(Number),
    /// Nothing says how it lies.
    Plain,
    /// It has passed through `Replicate`, and has met no result of a collective.
    Replicated,
    /// It descends from the variables of a gradient, and from no row.
    Trained,
    /// It descends from a collective.
    Whole,
    /// It descends from `Repartition`, with no collective since.
    Part,
    /// It depends on this rank's rows, in a way that could not be followed. It is never refused.
    Untraced,
    Rows(Layout),
    /// Some of the rows, or all of them in other places.
    Picked(Pick),
    /// The sum of the ranks' values is the whole batch's.
    Sum(Terms),
    /// Their mean, weighted by rows, is. It is a guess if a factor only looked like a count.
    Mean {
        is_guess: bool,
    },
    /// Some other function of all of this rank's rows.
    Statistic,
    /// A row has seen the rank's other rows, which no later collective can mend.
    Mixed,
}

/// As much of a number as can tell a sum from a mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Zero,
    Count(usize),
    OneOver(usize),
    Other,
    /// It may be a count.
    Unknown,
}

/// Each element belongs to one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The row is `offset / stride % rows`, so a reshape changes nothing. It is 0 for a single row,
    /// whose axis looks like any other of extent 1.
    pub stride: usize,
    /// A multiple of the rows by which it has been divided, so that its sum may be a mean.
    pub divisor: Option<usize>,
    /// Whether a mean has been added, which only linear work may follow.
    pub has_mean: bool,
    /// For a single row, the reduction that has just made it, and may have been over that row.
    pub fold: Option<ReduceOp>,
}

/// How many terms each row gives a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Along its first axis, along its first two, and in all.
    pub along: [usize; 3],
    /// How many such sums have been added up, as a loop over time does.
    pub sums: usize,
}

/// How many rows this rank has, and how many all have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub rows: usize,
    pub total: usize,
}

impl Number {
    pub fn of(value: f64) -> Self {
        // A random key is no count.
        let count = |x: f64| {
            ((1.0..1e12).contains(&x.round()) && (x - x.round()).abs() <= 2e-7 * x)
                .then_some(x.round() as usize)
        };
        let other = if value == 0.0 { Self::Zero } else { Self::Other };
        count(value.abs())
            .map(Self::Count)
            .or_else(|| count(value.abs().recip()).map(Self::OneOver))
            .unwrap_or(other)
    }

    /// A count outlasts the factors beside it: `sum / (n * 0.5)` is a mean.
    fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Zero, _) | (_, Self::Zero) => Self::Zero,
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Other | Self::Count(1), kept) | (kept, Self::Other | Self::Count(1)) => kept,
            (Self::Count(a), Self::Count(b)) => Self::Count(a.saturating_mul(b)),
            (Self::OneOver(a), Self::OneOver(b)) => Self::OneOver(a.saturating_mul(b)),
            (count @ Self::Count(_), _) | (_, count @ Self::Count(_)) => count,
        }
    }

    fn reciprocal(self) -> Self {
        match self {
            Self::Count(count) => Self::OneOver(count),
            Self::OneOver(count) => Self::Count(count),
            Self::Zero | Self::Other => Self::Other,
            Self::Unknown => Self::Unknown,
        }
    }
}

impl Layout {
    /// What a single row becomes in a scalar, which has no axis left for it.
    pub fn as_scalar(self) -> Spread {
        match (self.fold, self.divisor) {
            (Some(ReduceOp::Sum), None) => Sum(Terms::ONE),
            (Some(ReduceOp::Sum), Some(_)) => Mean { is_guess: true },
            (None, _) => Mean { is_guess: false },
            (Some(_), _) => Statistic,
        }
    }
}

impl Terms {
    pub const ONE: Self = Self { along: [1; 3], sums: 1 };

    /// Whether `divisor` is the number of rows, or of the terms along their leading axes. For a single row,
    /// any may be.
    pub fn are_counted_by(self, divisor: usize, batch: Batch) -> bool {
        let counts = |terms: usize| {
            let own = terms.saturating_mul(batch.rows);
            // Two sums over the size of the whole batch are no mean, though two ranks make it look so.
            divisor == own || divisor == own.saturating_mul(self.sums) && divisor != batch.total
        };
        batch.rows == 1 || counts(1) || self.along.into_iter().any(counts)
    }
}

impl Spread {
    pub fn depends_on_rows(self) -> bool {
        matches!(self, Untraced | Rows(_)) || self.crosses_rows()
    }

    /// Whether several of this rank's rows have gone into one element, or have left their places.
    pub fn crosses_rows(self) -> bool {
        matches!(
            self,
            Picked(_)
                | Sum(_)
                | Mean { .. }
                | Statistic
                | Mixed
                | Rows(Layout { has_mean: true, .. })
        )
    }

    /// Of several operands, the one that is highest here says most about the result.
    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Number(Number::Unknown) => 1,
            Self::Number(_) => 0,
            Plain => 2,
            Self::Replicated => 3,
            Self::Trained => 4,
            Whole => 5,
            Self::Part => 6,
            Untraced => 7,
            Rows(Layout { has_mean: false, .. }) => 8,
            Rows(_) | Mean { .. } => 9,
            Sum(_) => 10,
            Picked(_) => 11,
            Statistic => 12,
            Mixed => 13,
        }
    }

    /// The two, with that of higher precedence first.
    fn ordered(self, other: Self) -> (Self, Self) {
        if self.precedence() >= other.precedence() { (self, other) } else { (other, self) }
    }

    /// The same rows, `stride` elements apart.
    pub(super) fn with_stride(self, stride: usize) -> Self {
        match self {
            Rows(layout) => Rows(Layout { stride, ..layout }),
            Picked(mut pick) => {
                pick.line = pick.line.map(|line| Line { stride, ..line });
                Picked(pick)
            }
            _ => self,
        }
    }

    /// Any function of it that need not be linear.
    pub fn bent(self) -> Self {
        match self {
            Self::Number(Number::Unknown) => self,
            Self::Number(_) => Self::Number(Number::Other),
            Rows(Layout { has_mean: true, .. }) => Mixed,
            Rows(layout) => Rows(Layout { divisor: None, ..layout }),
            Picked(pick) => pick.bent(),
            Sum(_) | Mean { .. } => Statistic,
            _ => self,
        }
    }

    /// Any function of the two.
    pub(super) fn with(self, other: Self) -> Self {
        match self.bent().ordered(other.bent()) {
            (Statistic, Rows(_) | Picked(_)) => Mixed,
            (Picked(pick), other) => pick.with(other),
            (Rows(a), Rows(b)) if a.stride != b.stride => Mixed,
            (first, _) => first,
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        match self.ordered(other) {
            (first, Self::Number(Number::Zero)) | (Self::Number(Number::Zero), first) => first,
            (Picked(pick), other) => pick.plus(other),
            (Sum(a), Sum(b)) => {
                Sum(Terms { along: a.along.max(b.along), sums: a.sums.saturating_add(b.sums) })
            }
            // A running total starts from zeros, which need not look like them.
            (Sum(terms), Plain | Self::Number(Number::Unknown)) => Sum(terms),
            (Sum(_), Untraced) => Untraced,
            (Mean { is_guess: a }, Mean { is_guess: b }) => Mean { is_guess: a && b },
            (Mean { .. }, Rows(layout)) | (Rows(layout), Mean { .. }) => {
                Rows(Layout { has_mean: true, ..layout })
            }
            (Rows(a), Rows(b)) if a.stride == b.stride => {
                Rows(Layout { divisor: a.divisor.filter(|_| a.divisor == b.divisor), ..a })
            }
            (first @ (Mean { .. } | Rows(_)), second)
                if second == Untraced || !second.depends_on_rows() =>
            {
                first
            }
            _ => self.with(other),
        }
    }

    /// Each element is from one of the two.
    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Picked(pick), other) | (other, Picked(pick)) => pick.or(other),
            (Sum(_), Sum(_)) => self,
            (Rows(a), Rows(b)) if a.stride != b.stride => Untraced,
            _ => self.plus(other),
        }
    }

    pub(super) fn times(self, other: Self, batch: Batch) -> Self {
        match self.ordered(other) {
            (Self::Number(a), Self::Number(b)) => Self::Number(a.times(b)),
            (first, Self::Number(Number::Count(1))) => {
                first.times(Self::Number(Number::OneOver(1)), batch)
            }
            (Sum(terms), Self::Number(Number::OneOver(divisor)))
                if terms.are_counted_by(divisor, batch) =>
            {
                Mean { is_guess: true }
            }
            (Picked(mut pick), Self::Number(Number::OneOver(divisor @ 2..)))
                if pick.is_added || divisor.is_multiple_of(batch.rows) =>
            {
                pick.is_divided = true;
                Picked(pick)
            }
            (Rows(layout), Self::Number(Number::OneOver(divisor)))
                if divisor.is_multiple_of(batch.rows) =>
            {
                Rows(Layout { divisor: Some(divisor), ..layout })
            }
            (Rows(a), Rows(b)) if a.stride == b.stride && !a.has_mean => {
                Rows(Layout { divisor: a.divisor.or(b.divisor), ..a })
            }
            (first, second) if !second.depends_on_rows() => first,
            _ => self.with(other),
        }
    }

    pub(super) fn over(self, divisor: Self, batch: Batch) -> Self {
        match (self, divisor) {
            (Sum(terms), Self::Number(Number::Count(count))) => {
                // `2 * n` is as good as `n`, unless it may stand for the rows of the whole batch.
                let is_own = count.is_multiple_of(batch.rows) && !count.is_multiple_of(batch.total);
                if is_own || terms.are_counted_by(count, batch) {
                    Mean { is_guess: batch.rows == 1 }
                } else {
                    self
                }
            }
            (Sum(_), Self::Number(Number::Unknown)) => Mean { is_guess: true },
            (Picked(mut pick), Self::Number(Number::Unknown)) => {
                pick.is_divided = true;
                Picked(pick)
            }
            (_, Self::Number(number)) => self.times(Self::Number(number.reciprocal()), batch),
            _ => self.times(divisor.bent(), batch),
        }
    }
}
