//! Sizes that are yet to be tied to each other. The value of each is known, which guides guesses and makes any
//! equation solvable: at worst its unknowns become constants.

use crate::base::BinaryOp;
use crate::graph::OPEN;
use crate::index::{Expr, Exprs, Memo, Node};

/// Why an unknown is expected to vary. Of two that are equal, the lesser gives way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A number that an operation was given, which most likely is some other size.
    Setting,
    /// The length of a part of a constant axis. Unless it turns out to be the size of some data, it is a constant too.
    Part,
    Data,
    /// The first of several axes of some data.
    Batch,
}

#[derive(Default)]
pub struct Unknowns {
    /// Its size parameters are the unknowns.
    pub exprs: Exprs,
    pub values: Vec<i64>,
    origins: Vec<Origin>,
    solutions: Vec<Option<Expr>>,
}

impl Unknowns {
    /// A new unknown, unless a size of this value is always a constant.
    pub fn add(&mut self, value: usize, origin: Origin) -> Expr {
        if !(OPEN.min..=OPEN.max).contains(&(value as i64)) {
            return self.exprs.int(value as i64);
        }
        self.values.push(value as i64);
        self.origins.push(origin);
        self.solutions.push(None);
        self.exprs.parameter(self.values.len() - 1, OPEN)
    }

    pub fn value(&self, size: Expr) -> i64 {
        self.exprs.evaluate(size, &self.values)
    }

    /// Which unknown `size` is, if it is a bare one.
    pub fn index(&self, size: Expr) -> Option<usize> {
        if let Node::Parameter { index, .. } = *self.exprs.node(size) { Some(index) } else { None }
    }

    pub fn is_batch(&self, index: usize) -> bool {
        self.origins[index] == Origin::Batch
    }

    /// That of a resolved size, if it is a bare unknown.
    pub fn origin(&self, size: Expr) -> Option<Origin> {
        Some(self.origins[self.index(size)?])
    }

    /// Whether a resolved size is a bare unknown that no data has.
    pub fn is_loose(&self, size: Expr) -> bool {
        self.origin(size).is_some_and(|origin| origin < Origin::Data)
    }

    /// `size` in terms of the unknowns that have no solution.
    pub fn resolve(&mut self, size: Expr) -> Expr {
        if let Some(index) = self.index(size) {
            self.solutions[index] = self.solutions[index].map(|solution| self.resolve(solution));
            return self.solutions[index].unwrap_or(size);
        }
        if !self.exprs.is_symbolic(size) {
            return size;
        }
        let unknowns = self.exprs.parameters_in(&[size]).into_iter();
        let mut memo =
            Memo::from_iter(unknowns.map(|(_, unknown)| (unknown, self.resolve(unknown))));
        self.exprs.rewrite(size, &mut memo, &mut |_, _| None)
    }

    /// Raises the origin of each unknown in `size`.
    pub fn raise(&mut self, size: Expr, origin: Origin) {
        let size = self.resolve(size);
        for (index, _) in self.exprs.parameters_in(&[size]) {
            self.origins[index] = self.origins[index].max(origin);
        }
    }

    fn solve(&mut self, index: usize, solution: Expr) {
        debug_assert_eq!(self.value(solution), self.values[index]);
        self.raise(solution, self.origins[index]);
        self.solutions[index] = Some(solution);
    }

    /// Makes a constant of each unknown in `size`.
    pub fn fix(&mut self, size: Expr) {
        let size = self.resolve(size);
        for (index, _) in self.exprs.parameters_in(&[size]) {
            self.solutions[index] = Some(self.exprs.int(self.values[index]));
        }
    }

    pub fn fix_parts(&mut self) {
        for index in 0..self.values.len() {
            if self.origins[index] == Origin::Part && self.solutions[index].is_none() {
                self.solutions[index] = Some(self.exprs.int(self.values[index]));
            }
        }
    }

    /// Makes two sizes of one value the same expression, and says whether it could.
    pub fn equate(&mut self, a: Expr, b: Expr) -> bool {
        let (a, b) = (self.resolve(a), self.resolve(b));
        if a == b {
            return true;
        }
        let difference = self.exprs.sub(a, b);
        let terms = self.exprs.as_sum(difference).terms;
        let stands_alone = |&(term, factor): &(Expr, i64)| {
            let index = self.index(term).filter(|_| factor.abs() == 1)?;
            let others = Vec::from_iter(terms.iter().map(|it| it.0).filter(|&other| other != term));
            (!self.exprs.reachable(&others).contains(&term)).then_some((index, term, factor))
        };
        let candidates = terms.iter().filter_map(stands_alone);
        match candidates.min_by_key(|&(index, ..)| (self.origins[index], !index)) {
            Some((index, term, factor)) => {
                let solution = self.exprs.linear(&[(term, 1), (difference, -factor)], 0);
                self.solve(index, solution);
            }
            None if [a, b].iter().any(|&side| !self.exprs.is_symbolic(side)) => {
                self.fix(difference)
            }
            None => {
                let quotient = |side| self.exprs.as_division(BinaryOp::Div, side);
                return match (quotient(a), quotient(b)) {
                    (Some((a, by)), Some((b, also_by)))
                        if by == also_by && self.value(a) == self.value(b) =>
                    {
                        self.equate(a, b)
                    }
                    _ => false,
                };
            }
        }
        true
    }

    /// Takes an unknown that one of `sizes` divides with nothing left over to be a multiple. Then an image that is
    /// halved and doubled has the size that it had. Says whether there was one.
    pub fn assume_multiple(&mut self, sizes: &[Expr]) -> bool {
        let sizes = Vec::from_iter(sizes.iter().map(|&size| self.resolve(size)));
        let found = self.exprs.reachable(&sizes).into_iter().find_map(|size| {
            let (dividend, divisor) = self.exprs.as_division(BinaryOp::Div, size)?;
            let [(unknown, 1)] = self.exprs.as_sum(dividend).terms[..] else { return None };
            let index = self.index(unknown)?;
            let is_even = |&unit: &i64| self.values[index] % unit == 0;
            Some((
                index,
                [divisor, 2].into_iter().filter(|unit| divisor % unit == 0).find(is_even)?,
            ))
        });
        let Some((index, unit)) = found else { return false };
        let count = self.add((self.values[index] / unit) as usize, Origin::Setting);
        let multiple = self.exprs.linear(&[(count, unit)], 0);
        self.solve(index, multiple);
        true
    }
}
