//! Index arithmetic: sums in canonical form, and division by sizes.
//!
//! These rules are what makes views free. A reshape turns indices into quotients and remainders, and
//! a row-major address multiplies them back together; here the two cancel.

use smallvec::SmallVec;

use super::{Expr, Exprs, Extent, Monomial, Node};
use crate::base::{BinaryOp, Kind, floor_div, floor_rem};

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

    pub(super) fn sum(&mut self, mut sum: Sum) -> Expr {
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

    /// Whether `expr` is a size that is sure to be positive, as is each of its factors.
    pub fn is_divisor(&self, expr: Expr) -> bool {
        let has_positive_factors = match *self.node(expr) {
            Node::Binary(BinaryOp::Mul, a, b) => self.is_divisor(a) && self.is_divisor(b),
            Node::Sum(Sum { ref terms, constant: 0 }) if terms.len() == 1 => {
                self.is_divisor(terms[0].0)
            }
            _ => true,
        };
        self.is_size(expr) && self.bounds(expr).min > 0 && has_positive_factors
    }

    /// `expr` as `(x, d)`, if it is `x op d` for a positive size `d`.
    pub fn as_digit(&self, op: BinaryOp, expr: Expr) -> Option<(Expr, Expr)> {
        match *self.node(expr) {
            Node::Binary(found, left, right) if found == op && self.is_divisor(right) => {
                Some((left, right))
            }
            _ => None,
        }
    }

    /// Whether `expr` is an integer quotient or remainder, and no size.
    pub fn is_division(&self, expr: Expr) -> bool {
        self.kind(expr) == Kind::Int
            && matches!(self.node(expr), Node::Binary(BinaryOp::Div | BinaryOp::Rem, ..))
            && !self.is_size(expr)
    }

    /// Rewrites one `x % d` as `x - x / d * d`, if that cancels a quotient.
    fn rejoin_digits(&mut self, sum: &Sum) -> Option<Sum> {
        let digits = |exprs: &Self, sum: &Sum| {
            let cores = sum.terms.iter().filter_map(|&(term, _)| exprs.as_scaled_term(term, 1).0);
            cores.filter(|&core| exprs.is_division(core)).count()
        };
        let before = digits(self, sum);
        if before < 2 {
            return None;
        }
        for &(term, factor) in &sum.terms {
            let (Some(core), by) = self.as_scaled_term(term, factor) else { continue };
            let Some((value, divisor)) = self.as_digit(BinaryOp::Rem, core) else { continue };
            let (quotient, mut candidate) = (self.div(value, divisor), sum.clone());
            candidate.add_scaled(&self.as_sum(term), factor.wrapping_neg());
            let turn = self.as_monomial(divisor).times(&by).times(&Monomial::constant(-1));
            for (part, by) in [(value, &by), (quotient, &turn)] {
                let scaled = self.scaled_sum(&self.as_sum(part), by);
                candidate.add_scaled(&scaled, 1);
            }
            if digits(self, &candidate) < before {
                return Some(candidate);
            }
        }
        None
    }

    /// `sum * by`, term by term.
    pub(super) fn scaled_sum(&mut self, sum: &Sum, by: &Monomial) -> Sum {
        let mut scaled = Sum::default();
        if by.factors.is_empty() {
            scaled.add_scaled(sum, by.coefficient);
            return scaled;
        }
        let terms =
            Vec::from_iter(sum.terms.iter().map(|&(term, own)| self.as_scaled_term(term, own)));
        for (core, own) in terms.into_iter().chain([(None, Monomial::constant(sum.constant))]) {
            let (term, factor) = self.scaled_term(core, &own.times(by));
            scaled.add_scaled(&self.as_sum(term), factor);
        }
        scaled
    }

    /// Splits `sum` into `(whole, rest)` such that it is `whole * divisor + rest`.
    fn split(&mut self, sum: &Sum, divisor: &Monomial) -> (Sum, Sum) {
        let (mut whole, mut rest) = (Sum::default(), Sum { terms: SmallVec::new(), ..*sum });
        for &(term, factor) in &sum.terms {
            let (core, own) = self.as_scaled_term(term, factor);
            match own.over(divisor).map(|quotient| self.scaled_term(core, &quotient)) {
                Some((term, factor)) => whole.add_scaled(&self.as_sum(term), factor),
                None => rest.terms.push((term, factor)),
            }
        }
        if divisor.factors.is_empty() {
            whole.constant =
                whole.constant.wrapping_add(floor_div(sum.constant, divisor.coefficient));
            rest.constant = floor_rem(sum.constant, divisor.coefficient);
            return (whole, rest);
        }
        // A factor that is itself a sum has dissolved among the sizes.
        let (sizes, others): (SmallVec<[_; 4]>, _) =
            rest.terms.iter().copied().partition(|&(term, _)| self.is_size(term));
        let sizes = self.linear(&sizes, rest.constant);
        if let Some(quotient) = self.as_monomial(sizes).over(divisor) {
            let quotient = self.monomial(&quotient);
            whole.add_scaled(&self.as_sum(quotient), 1);
            rest = Sum { terms: others, constant: 0 };
        }
        (whole, rest)
    }

    /// `value / divisor` rounded down, for a positive divisor.
    pub fn quotient(&mut self, value: Expr, divisor: i64) -> Expr {
        self.divide(BinaryOp::Div, value, &Monomial::constant(divisor))
    }

    /// `value % divisor`, for a positive divisor.
    pub fn remainder(&mut self, value: Expr, divisor: i64) -> Expr {
        self.divide(BinaryOp::Rem, value, &Monomial::constant(divisor))
    }

    pub(super) fn divide(&mut self, op: BinaryOp, value: Expr, divisor: &Monomial) -> Expr {
        if !self.bounds(value).is_exact() && *divisor != Monomial::constant(1) {
            let divisor = self.monomial(divisor);
            return self.intern(Node::Binary(op, value, divisor));
        }
        let (whole, rest) = self.split(&self.as_sum(value), divisor);
        let result = self.divide_rest(op, rest, divisor);
        if op == BinaryOp::Rem {
            return result;
        }
        let whole = self.sum(whole);
        self.linear(&[(whole, 1), (result, 1)], 0)
    }

    /// `sum / divisor`, if that is a constant.
    fn only_quotient(&mut self, sum: &Sum, divisor: &Monomial) -> Option<i64> {
        let bounds = self.bounds_of_sum(sum);
        if divisor.factors.is_empty() {
            let quotient = floor_div(bounds.min, divisor.coefficient);
            if quotient == floor_div(bounds.max, divisor.coefficient) {
                return Some(quotient);
            }
            if sum.terms.iter().all(|&(term, _)| !self.is_symbolic(term)) {
                return None;
            }
        }
        let (value, divisor) = (self.sum(sum.clone()), self.monomial(divisor));
        [0, -1].into_iter().find(|&quotient| {
            let [low, high] = [quotient, quotient + 1].map(|it| self.linear(&[(divisor, it)], 0));
            self.is_below(low, 0, value) && self.is_below(value, 1, high)
        })
    }

    /// Divides a sum none of whose terms is a multiple of `divisor`.
    fn divide_rest(&mut self, op: BinaryOp, rest: Sum, divisor: &Monomial) -> Expr {
        let dividing = op == BinaryOp::Div;
        if let Some(quotient) = self.only_quotient(&rest, divisor) {
            let rest = self.sum(rest);
            if dividing {
                return self.int(quotient);
            }
            let taken =
                self.scaled_term(None, &divisor.clone().times(&Monomial::constant(-quotient)));
            return self.linear(&[(rest, 1), taken], 0);
        }

        // With `low` below `unit`, `(unit * high + low) / (unit * d)` is `high / d`.
        let unit = |&(term, factor): &_| divisor.common(&self.as_scaled_term(term, factor).1);
        let mut units = Vec::from_iter(rest.terms.iter().map(unit));
        units.retain(|unit| *unit != Monomial::constant(1));
        units.sort_unstable_by_key(|unit| (unit.factors.len(), unit.coefficient));
        for unit in units.into_iter().rev() {
            let (high, low) = self.split(&rest, &unit);
            if self.only_quotient(&low, &unit) == Some(0)
                && let Some(left) = divisor.over(&unit)
            {
                let (high, low) = (self.sum(high), self.sum(low));
                let high = self.divide(op, high, &left);
                if dividing {
                    return high;
                }
                let mut total = self.scaled_sum(&self.as_sum(high), &unit);
                total.add_scaled(&self.as_sum(low), 1);
                return self.sum(total);
            }
        }

        let (value, size) = (self.sum(rest), self.monomial(divisor));
        if let Some((inner, first)) = self.as_digit(BinaryOp::Div, value)
            && dividing
            && self.bounds(first).max.checked_mul(self.bounds(size).max).is_some()
        {
            let both = self.as_monomial(first).times(divisor);
            return self.divide(op, inner, &both);
        }
        if let Some((inner, modulus)) = self.as_digit(BinaryOp::Rem, value)
            && let Some(left) = self.as_monomial(modulus).over(divisor)
        {
            let result = self.divide(op, inner, divisor);
            return if dividing { self.divide(BinaryOp::Rem, result, &left) } else { result };
        }
        self.intern(Node::Binary(op, value, size))
    }

    /// The distance between neighbours along each axis of a row-major array.
    pub fn strides(&mut self, shape: &[impl Extent]) -> Vec<Expr> {
        let mut strides = vec![self.int(1); shape.len()];
        for axis in (1..shape.len()).rev() {
            let extent = shape[axis].expr(self);
            strides[axis - 1] = self.mul(strides[axis], extent);
        }
        strides
    }

    /// The sum of each index times its stride.
    pub fn offset(&mut self, indices: &[Expr], strides: &[Expr]) -> Expr {
        let term = |(&index, &stride)| match self.as_int(stride) {
            Some(stride) => (index, stride),
            None => (self.mul(index, stride), 1),
        };
        let terms = Vec::from_iter(indices.iter().zip(strides).map(term));
        self.linear(&terms, 0)
    }

    /// The row-major offset of `indices` in an array of this shape.
    pub fn flatten(&mut self, indices: &[Expr], shape: &[impl Extent]) -> Expr {
        let strides = self.strides(shape);
        self.offset(indices, &strides)
    }

    /// The indices of the element at `offset` in a row-major array of this shape.
    pub fn unflatten(&mut self, offset: Expr, shape: &[impl Extent]) -> Vec<Expr> {
        let (one, strides) = (self.int(1), self.strides(shape));
        let shape = Vec::from_iter(shape.iter().map(|extent| extent.expr(self)));
        let outermost = shape.iter().position(|&extent| extent != one);
        let digit = |(axis, (extent, stride))| {
            let [extent, stride] =
                [extent, stride].map(|it| if self.as_int(it) == Some(0) { one } else { it });
            let above = self.div(offset, stride);
            if Some(axis) == outermost { above } else { self.binary(BinaryOp::Rem, above, extent) }
        };
        shape.iter().copied().zip(strides).enumerate().map(digit).collect()
    }
}
