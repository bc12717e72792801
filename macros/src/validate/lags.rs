//! How far a subscript is from one of its statement's own indices.
//!
//! Extents and static arguments count as positive here. The call checks the order again, with their values.

use std::cell::Cell;

use super::Checker;
use crate::checked::Term;

/// What is known of `subscript - index`.
#[derive(Clone, Copy, Default)]
pub struct Offset {
    least: Option<i64>,
    most: Option<i64>,
    /// Whether it is the same at every point.
    pub is_constant: bool,
}

impl Offset {
    pub fn is_zero(self) -> bool {
        (self.least, self.most) == (Some(0), Some(0))
    }

    /// How many steps back it surely is, for a recurrence that runs this way. Nothing if it may be ahead.
    pub fn lag(self, is_reversed: bool) -> Option<i64> {
        // Only the call knows which way a step by an argument goes.
        if self.is_constant && (self.least.is_none() || self.least != self.most) {
            return Some(1);
        }
        let lag = if is_reversed { self.least } else { self.most.and_then(i64::checked_neg) };
        lag.filter(|&lag| lag >= 0)
    }

    pub fn steps(self) -> bool {
        self.lag(false) > Some(0) || self.lag(true) > Some(0)
    }
}

/// That `low + gap <= high`, where this many indices are in scope.
pub struct Ordering {
    low: Term,
    high: Term,
    gap: i64,
    scope: usize,
    /// Whether it holds only if `low <= high` is known too, as that of `low != high` does.
    only_parts: bool,
}

impl Ordering {
    /// Those that hold if `condition` comes out as `outcome`.
    pub fn shown_by(condition: &Term, outcome: bool, scope: usize) -> Vec<Self> {
        let (low, high, is_strict) = match condition {
            Term::Unary("Not", inner) => return Self::shown_by(inner, !outcome, scope),
            Term::Binary(op, left, right) if *op == if outcome { "And" } else { "Or" } => {
                return [left, right]
                    .iter()
                    .flat_map(|it| Self::shown_by(it, outcome, scope))
                    .collect();
            }
            Term::Binary(op @ ("Eq" | "Ne"), left, right) => {
                let only_parts = (*op == "Ne") == outcome;
                let ordering = |(low, high): (&Term, &Term)| {
                    let (low, high) = (low.clone(), high.clone());
                    Self { low, high, gap: only_parts.into(), scope, only_parts }
                };
                return [(&**left, &**right), (right, left)].map(ordering).into();
            }
            Term::Binary(op @ ("Lt" | "Le"), left, right) => (left, right, *op == "Lt"),
            Term::Greater { or_equal, left, right } => (right, left, !or_equal),
            _ => return Vec::new(),
        };
        let [low, high] = if outcome { [low, high] } else { [high, low] }.map(|it| (**it).clone());
        vec![Self { low, high, gap: (is_strict == outcome).into(), scope, only_parts: false }]
    }
}

/// `factor * index + constant`.
#[derive(Clone, Copy, PartialEq)]
struct Line {
    factor: i64,
    constant: i64,
}

impl Line {
    fn plus(self, other: Self, times: i64) -> Option<Self> {
        let add = |own: i64, more: i64| own.checked_add(more.checked_mul(times)?);
        Some(Self {
            factor: add(self.factor, other.factor)?,
            constant: add(self.constant, other.constant)?,
        })
    }
}

const fn number(constant: i64) -> Line {
    Line { factor: 0, constant }
}

/// The best of several bounds. One that moves with the index comes first.
fn tightest(lines: impl Iterator<Item = Line>, is_upper: bool) -> Option<Line> {
    let sign = if is_upper { 1 } else { -1 };
    lines.min_by_key(|it| (it.factor == 0, it.constant.saturating_mul(sign)))
}

struct Bounds<'a> {
    checker: &'a Checker<'a>,
    /// The position of the index among those in scope.
    index: usize,
    orderings: Vec<&'a Ordering>,
    /// Locals share their terms, so a short text can be a huge tree.
    fuel: Cell<usize>,
}

impl Bounds<'_> {
    fn has_fuel(&self) -> bool {
        self.fuel.replace(self.fuel.get().saturating_sub(1)) > 0
    }

    /// A line that `term` is never above, or else never below. It sees the first `scope` indices.
    fn of(&self, term: &Term, is_upper: bool, scope: usize) -> Option<Line> {
        let tested = |only_parts: bool| {
            let orderings = self.orderings.iter();
            let orderings =
                orderings.filter(move |it| it.scope <= scope && it.only_parts == only_parts);
            orderings.filter_map(move |it| {
                let (own, other, gap) = match is_upper {
                    true => (&it.low, &it.high, -it.gap),
                    false => (&it.high, &it.low, it.gap),
                };
                (own == term).then_some((other, number(gap)))
            })
        };
        let lines = tested(false)
            .filter_map(|(other, gap)| self.by_form(other, is_upper, scope)?.plus(gap, 1));
        let line =
            tightest(self.by_form(term, is_upper, scope).into_iter().chain(lines), is_upper)?;
        let is_line = |other| {
            [false, true].iter().all(|&side| self.by_form(other, side, scope) == Some(line))
        };
        match tested(true).find(|&(other, _)| is_line(other)) {
            Some((_, gap)) => line.plus(gap, 1),
            None => Some(line),
        }
    }

    /// The same, by how `term` is made alone.
    fn by_form(&self, term: &Term, is_upper: bool, scope: usize) -> Option<Line> {
        let same = |term| self.of(term, is_upper, scope);
        let scaled =
            |term, by: i64| number(0).plus(self.of(term, is_upper == (by > 0), scope)?, by);
        match term {
            _ if !self.has_fuel() => None,
            Term::Int(value) => Some(number(*value)),
            Term::Argument(at, _) if self.checker.operator.arguments[*at].is_dynamic() => None,
            Term::Extent(_) | Term::Length(_) | Term::Argument(..) => {
                (!is_upper).then_some(number(1))
            }
            Term::Local(local) => same(self.checker.locals.value(*local)),
            Term::Let(_, value) => same(value),
            Term::Index(name) => {
                let position =
                    self.checker.indices[..scope].iter().rposition(|it| it.name == *name)?;
                match (&self.checker.indices[position].given, is_upper) {
                    _ if position == self.index => Some(Line { factor: 1, constant: 0 }),
                    (Some(span), true) => self.of(&span.end, true, position)?.plus(number(1), -1),
                    (Some(span), false) => self.of(&span.start, false, position),
                    (None, _) => (!is_upper).then_some(number(0)),
                }
            }
            Term::Unary("Neg", value) => scaled(value, -1),
            Term::Binary("Add", left, right) => same(left)?.plus(same(right)?, 1),
            Term::Binary("Sub", left, right) => same(left)?.plus(scaled(right, -1)?, 1),
            Term::Binary("Mul", left, right) => match (&**left, &**right) {
                (Term::Int(by), value) | (value, Term::Int(by)) => scaled(value, *by),
                _ if is_upper => None,
                _ => {
                    let least =
                        |side| same(side).filter(|it: &Line| it.factor == 0 && it.constant >= 0);
                    least(left)?.constant.checked_mul(least(right)?.constant).map(number)
                }
            },
            Term::Binary(op @ ("Min" | "Max"), left, right) if (*op == "Min") == is_upper => {
                tightest([left, right].into_iter().filter_map(|side| same(side)), is_upper)
            }
            _ => None,
        }
    }

    /// How many times `term` has the index, if all else in it is the same at every point.
    fn multiple(&self, term: &Term) -> Option<i64> {
        match term {
            _ if !self.has_fuel() => None,
            Term::Int(_) | Term::Extent(_) | Term::Length(_) => Some(0),
            Term::Local(local) => self.multiple(self.checker.locals.value(*local)),
            Term::Let(_, value) => self.multiple(value),
            Term::Index(name) => (self.checker.indices.iter().rposition(|it| it.name == *name)
                == Some(self.index))
            .then_some(1),
            Term::Binary("Add", left, right) => Some(self.multiple(left)? + self.multiple(right)?),
            Term::Binary("Sub", left, right) => Some(self.multiple(left)? - self.multiple(right)?),
            Term::Argument(argument, _)
                if self.checker.operator.arguments[*argument].is_dynamic() =>
            {
                None
            }
            Term::Argument(..) | Term::Unary(..) | Term::Binary(..) => term
                .children()
                .into_iter()
                .all(|child| self.multiple(child) == Some(0))
                .then_some(0),
            _ => None,
        }
    }
}

impl Checker<'_> {
    /// How far `subscript` is from the index at this position among those in scope.
    pub(super) fn offset(&self, subscript: &Term, index: usize) -> Offset {
        const MOST_TERMS: usize = 1024;
        let bounds =
            |orderings| Bounds { checker: self, index, orderings, fuel: Cell::new(MOST_TERMS) };
        // A later index may hide one that a condition has tested.
        let is_current = |it: &&Ordering| {
            self.indices.split_at_checked(it.scope).is_some_and(|(outer, inner)| {
                inner.iter().all(|index| outer.iter().all(|it| it.name != index.name))
            })
        };
        let both = [Vec::new(), self.orderings.iter().filter(is_current).collect()].map(bounds);
        let [least, most] = [false, true].map(|is_upper| {
            let lines = both.iter().filter_map(|it| it.of(subscript, is_upper, self.indices.len()));
            tightest(lines.filter(|it| it.factor == 1), is_upper).map(|it| it.constant)
        });
        Offset { least, most, is_constant: both[0].multiple(subscript) == Some(1) }
    }
}
