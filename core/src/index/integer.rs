//! Index arithmetic: sums in canonical form, and division by constants.
//!
//! These rules are what makes views free. A reshape turns indices into quotients and remainders, and
//! a row-major address multiplies them back together; here the two cancel.

use smallvec::SmallVec;

use super::{Expr, Exprs, Node};
use crate::base::{BinaryOp, Kind, floor_div, floor_rem, strides};

/// `constant` plus each term times its factor. Terms are sorted, distinct, and no sums themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sum {
    pub terms: SmallVec<[(Expr, i64); 4]>,
    pub constant: i64,
}

impl Sum {
    fn add_scaled(&mut self, other: &Self, scale: i64) {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(scale));
        for &(term, factor) in &other.terms {
            let factor = factor.wrapping_mul(scale);
            match self.terms.binary_search_by_key(&term, |&(term, _)| term) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(factor),
                Err(at) => self.terms.insert(at, (term, factor)),
            }
        }
        self.terms.retain(|&mut (_, factor)| factor != 0);
    }

    /// Splits into `(whole, rest)` such that `self = whole * divisor + rest`.
    fn split(&self, divisor: i64) -> (Self, Self) {
        let (whole, rest): (SmallVec<[_; 4]>, _) =
            self.terms.iter().copied().partition(|(_, factor)| factor % divisor == 0);
        let whole = whole.into_iter().map(|(term, factor)| (term, factor / divisor)).collect();
        (
            Self { terms: whole, constant: floor_div(self.constant, divisor) },
            Self { terms: rest, constant: floor_rem(self.constant, divisor) },
        )
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Exprs {
    /// Any integer expression, seen as a sum.
    pub fn as_sum(&self, expr: Expr) -> Sum {
        match self.node(expr) {
            Node::Sum(sum) => sum.clone(),
            Node::Const(value) => Sum { terms: SmallVec::new(), constant: value.int() },
            _ => Sum { terms: [(expr, 1)].into_iter().collect(), constant: 0 },
        }
    }

    /// `constant` plus each expression times its factor.
    pub fn linear(&mut self, terms: &[(Expr, i64)], constant: i64) -> Expr {
        let mut sum = Sum { terms: SmallVec::new(), constant };
        for &(term, factor) in terms {
            sum.add_scaled(&self.as_sum(term), factor);
        }
        self.sum(sum)
    }

    fn sum(&mut self, mut sum: Sum) -> Expr {
        while let Some(simpler) = self.rejoin_digits(&sum) {
            sum = simpler;
        }
        match sum.terms[..] {
            [] => self.int(sum.constant),
            [(term, 1)] if sum.constant == 0 => term,
            _ => self.intern(Node::Sum(sum)),
        }
    }

    /// `expr` as `(x, d)`, if it is `x op d` for a positive constant `d`.
    pub fn as_division(&self, op: BinaryOp, expr: Expr) -> Option<(Expr, i64)> {
        match *self.node(expr) {
            Node::Binary(found, left, right) if found == op => {
                self.as_int(right).filter(|&divisor| divisor > 0).map(|divisor| (left, divisor))
            }
            _ => None,
        }
    }

    /// Whether `expr` is an integer quotient or remainder.
    pub fn is_division(&self, expr: Expr) -> bool {
        self.kind(expr) == Kind::Int
            && matches!(self.node(expr), Node::Binary(BinaryOp::Div | BinaryOp::Rem, ..))
    }

    /// Rewrites one `x % d` as `x - x / d * d`, if that cancels a quotient.
    fn rejoin_digits(&mut self, sum: &Sum) -> Option<Sum> {
        let digits = |exprs: &Self, sum: &Sum| {
            sum.terms.iter().filter(|&&(term, _)| exprs.is_division(term)).count()
        };
        let before = digits(self, sum);
        if before < 2 {
            return None;
        }
        for &(term, factor) in &sum.terms {
            let Some((value, divisor)) = self.as_division(BinaryOp::Rem, term) else { continue };
            let quotient = self.quotient(value, divisor);
            let mut candidate = sum.clone();
            candidate.add_scaled(&self.as_sum(term), factor.wrapping_neg());
            candidate.add_scaled(&self.as_sum(value), factor);
            candidate
                .add_scaled(&self.as_sum(quotient), factor.wrapping_mul(divisor).wrapping_neg());
            if digits(self, &candidate) < before {
                return Some(candidate);
            }
        }
        None
    }

    /// `value / divisor` rounded down, for a positive divisor.
    pub fn quotient(&mut self, value: Expr, divisor: i64) -> Expr {
        self.divide(BinaryOp::Div, value, divisor)
    }

    /// `value % divisor`, for a positive divisor.
    pub fn remainder(&mut self, value: Expr, divisor: i64) -> Expr {
        self.divide(BinaryOp::Rem, value, divisor)
    }

    pub(super) fn divide(&mut self, op: BinaryOp, value: Expr, divisor: i64) -> Expr {
        if !self.bounds(value).is_exact() && divisor > 1 {
            let divisor = self.int(divisor);
            return self.intern(Node::Binary(op, value, divisor));
        }
        let (whole, rest) = self.as_sum(value).split(divisor);
        let result = self.divide_rest(op, rest, divisor);
        if op == BinaryOp::Rem {
            return result;
        }
        let whole = self.sum(whole);
        self.linear(&[(whole, 1), (result, 1)], 0)
    }

    /// Divides a sum none of whose terms is a multiple of `divisor`.
    fn divide_rest(&mut self, op: BinaryOp, rest: Sum, divisor: i64) -> Expr {
        let dividing = op == BinaryOp::Div;
        let bounds = self.bounds_of_sum(&rest);
        let quotient = floor_div(bounds.min, divisor);
        if quotient == floor_div(bounds.max, divisor) {
            let rest = self.sum(rest);
            return if dividing {
                self.int(quotient)
            } else {
                self.linear(&[(rest, 1)], -quotient * divisor)
            };
        }

        // With `low` below `unit`, `(unit * high + low) / (unit * d)` is `high / d`.
        let mut units: Vec<i64> =
            rest.terms.iter().map(|&(_, factor)| gcd(divisor, factor)).collect();
        units.sort_unstable();
        for unit in units.into_iter().rev().filter(|&unit| unit > 1) {
            let (high, low) = rest.split(unit);
            let low_bounds = self.bounds_of_sum(&low);
            if low_bounds.min >= 0 && low_bounds.max < unit {
                let (high, low) = (self.sum(high), self.sum(low));
                let high = self.divide(op, high, divisor / unit);
                return if dividing { high } else { self.linear(&[(high, unit), (low, 1)], 0) };
            }
        }

        let value = self.sum(rest);
        if let Some((inner, first)) = self.as_division(BinaryOp::Div, value)
            && let Some(both) = first.checked_mul(divisor).filter(|_| dividing)
        {
            return self.quotient(inner, both);
        }
        if let Some((inner, modulus)) = self.as_division(BinaryOp::Rem, value)
            && modulus % divisor == 0
        {
            let result = self.divide(op, inner, divisor);
            return if dividing { self.remainder(result, modulus / divisor) } else { result };
        }
        let divisor = self.int(divisor);
        self.intern(Node::Binary(op, value, divisor))
    }

    /// The row-major offset of `indices` in an array of this shape.
    pub fn flatten(&mut self, indices: &[Expr], shape: &[usize]) -> Expr {
        let terms: Vec<_> = indices
            .iter()
            .zip(strides(shape))
            .map(|(&index, stride)| (index, stride as i64))
            .collect();
        self.linear(&terms, 0)
    }

    /// The indices of the element at `offset` in a row-major array of this shape.
    pub fn unflatten(&mut self, offset: Expr, shape: &[usize]) -> Vec<Expr> {
        let outermost = shape.iter().position(|&extent| extent != 1);
        let mut digit = |axis, extent: usize, stride: usize| {
            let above = self.quotient(offset, stride.max(1) as i64);
            if Some(axis) == outermost {
                above
            } else {
                self.remainder(above, extent.max(1) as i64)
            }
        };
        shape
            .iter()
            .zip(strides(shape))
            .enumerate()
            .map(|(axis, (&extent, stride))| digit(axis, extent, stride))
            .collect()
    }
}
