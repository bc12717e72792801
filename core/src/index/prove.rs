//! Proves inequalities that hold at every size, such as `b * T + t < B * T`, where intervals are too coarse.
//!
//! The claim is multiplied out to a polynomial. Its outermost part that is no size parameter then gives way to
//! a bound on it, again and again, until what is left cancels or intervals decide.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Expr, Exprs, Interval, Node};
use crate::base::{BinaryOp, Kind};

/// How many claims one proof may look at.
const STEPS: usize = 96;

type Parts = SmallVec<[Expr; 3]>;

/// The coefficient of each product of sorted parts. Its arithmetic gives `None` on overflow.
#[derive(Clone, Default)]
struct Polynomial(BTreeMap<Parts, i128>);

impl Polynomial {
    fn constant(value: i64) -> Self {
        Self(BTreeMap::from_iter((value != 0).then_some((Parts::new(), value.into()))))
    }

    /// `self + a * b`.
    fn plus(mut self, a: &Self, b: &Self) -> Option<Self> {
        for ((left, x), (right, y)) in a.0.iter().flat_map(|it| b.0.iter().map(move |to| (it, to)))
        {
            let mut parts = Parts::from_iter(left.iter().chain(right).copied());
            parts.sort_unstable();
            let total = self.0.entry(parts).or_default();
            *total = total.checked_add(x.checked_mul(*y)?)?;
        }
        self.0.retain(|_, coefficient| *coefficient != 0);
        Some(self)
    }

    fn plus_times(self, other: &Self, factor: i64) -> Option<Self> {
        self.plus(other, &Self::constant(factor))
    }

    fn shifted(self, by: i64) -> Option<Self> {
        self.plus_times(&Self::constant(by), 1)
    }

    /// `(a, b)` such that it is `a * part + b`, and `b` has no `part`.
    fn split(&self, part: Expr) -> (Self, Self) {
        let (mut with, mut without) = (Self::default(), Self::default());
        for (parts, &coefficient) in &self.0 {
            let mut parts = parts.clone();
            let found = parts.binary_search(&part).map(|at| parts.remove(at));
            if found.is_ok() { &mut with } else { &mut without }.0.insert(parts, coefficient);
        }
        (with, without)
    }
}

struct Prover<'a> {
    exprs: &'a Exprs,
    steps: usize,
}

impl Prover<'_> {
    fn expand(&self, expr: Expr) -> Option<Polynomial> {
        self.exprs.bounds(expr).is_exact().then_some(())?;
        match *self.exprs.node(expr) {
            Node::Const(value) => Some(Polynomial::constant(value.int())),
            Node::Sum(ref sum) => {
                let add =
                    |all: Polynomial, &(term, by): &_| all.plus_times(&self.expand(term)?, by);
                sum.terms.iter().try_fold(Polynomial::constant(sum.constant), add)
            }
            Node::Binary(BinaryOp::Mul, a, b) if self.exprs.is_size(b) => {
                Polynomial::default().plus(&self.expand(a)?, &self.expand(b)?)
            }
            _ => Some(Polynomial([(Parts::from_slice(&[expr]), 1)].into())),
        }
    }

    /// The least and the greatest value, by intervals.
    fn ends(&self, polynomial: &Polynomial) -> Option<[i128; 2]> {
        let mut total = [0i128; 2];
        for (parts, &coefficient) in &polynomial.0 {
            let mut ends = [coefficient; 2];
            for Interval { min, max } in parts.iter().map(|&part| self.exprs.bounds(part)) {
                let [a, b] = ends.map(|end| [min, max].map(|by| end.checked_mul(by.into())));
                let all = [a[0]?, a[1]?, b[0]?, b[1]?];
                ends = [all.into_iter().min()?, all.into_iter().max()?];
            }
            total = [total[0].checked_add(ends[0])?, total[1].checked_add(ends[1])?];
        }
        Some(total)
    }

    /// Succeeds only if `claim` is never negative.
    fn prove(&mut self, claim: &Polynomial) -> Option<()> {
        self.steps = self.steps.checked_sub(1)?;
        match self.ends(claim)? {
            [least, _] if least >= 0 => return Some(()),
            [_, most] if most < 0 => return None,
            _ => {}
        }
        let is_open = |part: &&Expr| !matches!(self.exprs.node(**part), Node::Parameter { .. });
        // Sizes go last, since a variable's bound may cancel them. A part is younger than what it is made of.
        let parts = claim.0.keys().flatten().filter(is_open);
        let &part = parts.max_by_key(|&&part| (!self.exprs.is_size(part), part))?;
        let (weight, rest) = claim.split(part);
        let rises = self.prove(&weight).is_some();
        if !rises {
            self.prove(&Polynomial::default().plus_times(&weight, -1)?)?;
        }
        let at = |prover: &mut Self, bound: Option<Polynomial>| {
            prover.prove(&rest.clone().plus(&weight, &bound?)?)
        };
        let is_positive = |divisor| self.exprs.bounds(divisor).min > 0;
        let sharply = match *self.exprs.node(part) {
            Node::Var { extent: end, .. } | Node::Binary(BinaryOp::Rem, _, end)
                if !rises && is_positive(end) =>
            {
                at(self, self.expand(end).and_then(|end| end.shifted(-1)))
            }
            Node::Binary(BinaryOp::Div, value, divisor) if is_positive(divisor) => {
                let claim = self.times_divisor([&weight, &rest], [value, divisor], rises);
                claim.and_then(|claim| self.prove(&claim))
            }
            Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) => {
                let mut sides = [a, b].into_iter().map(|side| at(self, self.expand(side)));
                let needs_both = rises == (op == BinaryOp::Min);
                if needs_both { sides.collect() } else { sides.find_map(|proof| proof) }
            }
            Node::Select { then, otherwise, .. } => {
                [then, otherwise].into_iter().map(|side| at(self, self.expand(side))).collect()
            }
            _ => None,
        };
        let Interval { min, max } = self.exprs.bounds(part);
        sharply.or_else(|| at(self, Some(Polynomial::constant(if rises { min } else { max }))))
    }

    /// A claim with no quotient that implies `weight * (value / divisor) + rest >= 0`. A whole number is not
    /// negative if it is above -1, which wins back what rounding the quotient loses.
    fn times_divisor(
        &self,
        [weight, rest]: [&Polynomial; 2],
        [value, divisor]: [Expr; 2],
        rises: bool,
    ) -> Option<Polynomial> {
        let (mut bound, divisor) = (self.expand(value)?, self.expand(divisor)?);
        if rises {
            bound = bound.plus_times(&divisor, -1)?.shifted(1)?;
        }
        Polynomial::constant(-1).plus(&divisor, &rest.clone().shifted(1)?)?.plus(weight, &bound)
    }
}

impl Exprs {
    /// Whether `0 <= slack` is seen to hold at every size.
    pub fn is_never_negative(&mut self, slack: Expr) -> bool {
        debug_assert_eq!(self.kind(slack), Kind::Int);
        let Interval { min, max } = self.bounds(slack);
        if min >= 0 || max < 0 || !self.is_symbolic(slack) {
            return min >= 0;
        }
        if let Some(&known) = self.proofs.get(&slack) {
            return known;
        }
        let mut prover = Prover { exprs: self, steps: STEPS };
        let holds = prover.expand(slack).and_then(|claim| prover.prove(&claim)).is_some();
        self.proofs.insert(slack, holds);
        holds
    }

    /// Whether `low + gap <= high` is seen to hold at every size.
    pub fn is_below(&mut self, low: Expr, gap: i64, high: Expr) -> bool {
        let [a, b] = [low, high].map(|side| self.bounds(side));
        if !self.is_symbolic(low) && !self.is_symbolic(high) || !a.is_exact() || !b.is_exact() {
            return i128::from(a.max) + i128::from(gap) <= i128::from(b.min);
        }
        let slack = self.linear(&[(high, 1), (low, -1)], -gap);
        self.is_never_negative(slack)
    }

    /// Sizes that an integer is never below, and never above.
    pub fn ends(&mut self, expr: Expr) -> [Expr; 2] {
        let Interval { min, max } = self.bounds(expr);
        let widest = [min, max].map(|end| self.int(end));
        match self.node(expr).clone() {
            _ if self.is_size(expr) => [expr; 2],
            _ if !self.is_symbolic(expr) || !self.bounds(expr).is_exact() => widest,
            Node::Var { extent, .. } => [widest[0], self.linear(&[(extent, 1)], -1)],
            Node::Sum(sum) => {
                let ends =
                    Vec::from_iter(sum.terms.iter().map(|&(term, by)| (self.ends(term), by)));
                [false, true].map(|highest| {
                    let terms =
                        ends.iter().map(|&(ends, by)| (ends[usize::from(highest == (by > 0))], by));
                    self.linear(&Vec::from_iter(terms), sum.constant)
                })
            }
            Node::Binary(op @ (BinaryOp::Mul | BinaryOp::Div), value, by)
                if self.is_size(by) && self.bounds(by).min > 0 =>
            {
                self.ends(value).map(|end| self.binary(op, end, by))
            }
            Node::Binary(BinaryOp::Rem, _, by) if self.is_size(by) && self.bounds(by).min > 0 => {
                [widest[0], self.linear(&[(by, 1)], -1)]
            }
            Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) => {
                let [a, b] = [a, b].map(|side| self.ends(side));
                [0, 1].map(|which| self.binary(op, a[which], b[which]))
            }
            _ => widest,
        }
    }
}
