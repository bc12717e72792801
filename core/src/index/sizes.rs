//! Sizes: integers that are fixed for a launch, and known only by their bounds before it.
//!
//! A *size* is any integer expression with no variable and no read. Products with sizes have one form, as
//! sums do: `(i + j) * T * D` is `i * T * D + j * T * D`. A size that is a sum, such as `T - 1`, stays whole as a
//! factor, so that a division by it can find it again.

use smallvec::SmallVec;

use super::{Expr, Exprs, Interval, Memo, Node};
use crate::base::{BinaryOp, Kind, Scalar};

/// A constant times some sizes, which are sorted and no products themselves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monomial {
    pub coefficient: i64,
    pub factors: SmallVec<[Expr; 2]>,
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.wrapping_abs() } else { gcd(b, a % b) }
}

impl Monomial {
    pub fn constant(coefficient: i64) -> Self {
        Self { coefficient, factors: SmallVec::new() }
    }

    pub fn times(mut self, other: &Self) -> Self {
        self.coefficient = self.coefficient.wrapping_mul(other.coefficient);
        self.factors.extend_from_slice(&other.factors);
        self.factors.sort_unstable();
        self
    }

    /// The quotient, if a positive `divisor` leaves nothing over.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let mut factors =
            (self.coefficient % divisor.coefficient == 0).then(|| self.factors.clone())?;
        for factor in &divisor.factors {
            factors.remove(factors.binary_search(factor).ok()?);
        }
        Some(Self { coefficient: self.coefficient / divisor.coefficient, factors })
    }

    /// The greatest that divides both.
    pub fn common(&self, other: &Self) -> Self {
        let (mut factors, mut left) = (self.factors.clone(), other.factors.clone());
        factors.retain(|factor| left.binary_search(factor).map(|at| left.remove(at)).is_ok());
        Self { coefficient: gcd(self.coefficient, other.coefficient), factors }
    }
}

/// A number or a size, where either will do.
pub trait Extent: Copy {
    fn expr(self, exprs: &mut Exprs) -> Expr;
}

impl Extent for Expr {
    fn expr(self, _: &mut Exprs) -> Expr {
        self
    }
}

impl Extent for usize {
    fn expr(self, exprs: &mut Exprs) -> Expr {
        exprs.int(self as i64)
    }
}

impl Exprs {
    /// The size parameter numbered `index`.
    pub fn parameter(&mut self, index: usize, bounds: Interval) -> Expr {
        self.intern(Node::Parameter { index, bounds })
    }

    pub fn is_size(&self, expr: Expr) -> bool {
        self.kind(expr) == Kind::Int && self.vars(expr).is_empty() && !self.reads_memory(expr)
    }

    /// Whether `expr` is a size, and no constant.
    pub fn is_open_size(&self, expr: Expr) -> bool {
        self.is_symbolic(expr) && self.is_size(expr)
    }

    /// The greatest value of an extent.
    pub fn most(&self, extent: Expr) -> usize {
        self.bounds(extent).max as usize
    }

    pub fn least(&self, extent: Expr) -> usize {
        self.bounds(extent).min.max(0) as usize
    }

    /// The size parameters under `roots`, each with its number.
    pub fn parameters_in(&self, roots: &[Expr]) -> Vec<(usize, Expr)> {
        let numbered = |expr| match *self.node(expr) {
            Node::Parameter { index, .. } => Some((index, expr)),
            _ => None,
        };
        self.reachable(roots).into_iter().filter_map(numbered).collect()
    }

    /// The value of a size, given those of the parameters.
    pub fn evaluate(&self, size: Expr, parameters: &[i64]) -> i64 {
        self.scalar(size, parameters).int()
    }

    /// The same for an expression of any kind that has no variable and no read.
    pub fn scalar(&self, expr: Expr, parameters: &[i64]) -> Scalar {
        let value = |expr| self.scalar(expr, parameters);
        match *self.node(expr) {
            Node::Const(constant) => constant,
            Node::Parameter { index, .. } => Scalar::Int(parameters[index]),
            Node::Sum(ref sum) => {
                let terms = sum.terms.iter().map(|&(term, by)| value(term).int().wrapping_mul(by));
                Scalar::Int(terms.fold(sum.constant, i64::wrapping_add))
            }
            Node::Unary(op, operand) => op.apply(value(operand)),
            Node::Binary(op, left, right) => op.apply(value(left), value(right)),
            Node::Select { condition, then, otherwise } => {
                value(if value(condition).truth() { then } else { otherwise })
            }
            Node::Convert(dtype, operand) => value(operand).convert(dtype),
            Node::Detach(operand) => value(operand),
            Node::Var { .. } | Node::Load { .. } => unreachable!("a size has no variable or read"),
        }
    }

    /// A size as a product.
    pub fn as_monomial(&mut self, size: Expr) -> Monomial {
        let mut sum = self.as_sum(size);
        match sum.terms[..] {
            [] => Monomial::constant(sum.constant),
            [(term, coefficient)] if sum.constant == 0 => self.as_scaled_term(term, coefficient).1,
            _ => {
                let coefficient = sum.terms.iter().fold(sum.constant, |all, it| gcd(all, it.1));
                sum.terms.iter_mut().for_each(|(_, factor)| *factor /= coefficient);
                let factor = self.linear(&sum.terms, sum.constant / coefficient);
                Monomial { coefficient, factors: SmallVec::from_slice(&[factor]) }
            }
        }
    }

    /// One term of a sum, as what is no size, if any, and what that is multiplied by.
    pub fn as_scaled_term(&self, mut term: Expr, coefficient: i64) -> (Option<Expr>, Monomial) {
        let mut factors = SmallVec::new();
        while let Node::Binary(BinaryOp::Mul, rest, factor) = *self.node(term)
            && self.is_open_size(factor)
        {
            factors.push(factor);
            term = rest;
        }
        let is_size = self.is_open_size(term);
        factors.extend(is_size.then_some(term));
        factors.reverse();
        ((!is_size).then_some(term), Monomial { coefficient, factors })
    }

    /// The opposite of [`Self::as_scaled_term`].
    pub(super) fn scaled_term(&mut self, core: Option<Expr>, by: &Monomial) -> (Expr, i64) {
        let parts = core.into_iter().chain(by.factors.iter().copied());
        let product = parts.reduce(|a, b| self.intern(Node::Binary(BinaryOp::Mul, a, b)));
        (product.unwrap_or_else(|| self.int(1)), by.coefficient)
    }

    pub fn monomial(&mut self, monomial: &Monomial) -> Expr {
        let term = self.scaled_term(None, monomial);
        self.linear(&[term], 0)
    }

    /// `value * size`.
    pub(super) fn scale(&mut self, value: Expr, size: Expr) -> Expr {
        let by = self.as_monomial(size);
        if self.is_size(value) {
            let product = self.as_monomial(value).times(&by);
            return self.monomial(&product);
        }
        let scaled = self.scaled_sum(&self.as_sum(value), &by);
        self.sum(scaled)
    }

    pub fn product(&mut self, extents: &[Expr]) -> Expr {
        let one = self.int(1);
        extents.iter().fold(one, |product, &extent| self.mul(product, extent))
    }

    /// How many parts of `size` cover `extent`.
    pub fn parts(&mut self, extent: Expr, size: impl Extent) -> Expr {
        let size = size.expr(self);
        let rounded_up = self.linear(&[(extent, 1), (size, 1)], -1);
        self.div(rounded_up, size)
    }

    /// Whether `unit` is seen to divide `value`.
    pub fn divides(&mut self, unit: impl Extent, value: Expr) -> bool {
        let unit = unit.expr(self);
        let left_over = self.binary(BinaryOp::Rem, value, unit);
        self.as_int(left_over) == Some(0)
    }

    /// `root` with these values for its size parameters.
    pub fn at_sizes(&mut self, root: Expr, parameters: &[i64]) -> Expr {
        self.rewrite(root, &mut Memo::default(), &mut |exprs, node| match *node {
            Node::Parameter { index, .. } => Some(exprs.int(parameters[index])),
            Node::Var { position, extent } => {
                Some(exprs.index(position, exprs.evaluate(extent, parameters) as usize))
            }
            _ => None,
        })
    }

    /// `root` as it is planned for: with each size parameter at the top of its class.
    pub fn at_greatest_sizes(&mut self, root: Expr) -> Expr {
        if !self.is_symbolic(root) {
            return root;
        }
        self.rewrite(root, &mut Memo::default(), &mut |exprs, node| match *node {
            Node::Parameter { bounds, .. } => Some(exprs.int(bounds.max)),
            _ => None,
        })
    }

    /// Copies `root` here, as it is, from another arena.
    pub fn copy(&mut self, source: &Self, root: Expr) -> Expr {
        match source.as_int(root) {
            Some(value) => self.int(value),
            None => self.import(source, root, &mut Memo::default(), &mut |_, _| None),
        }
    }
}

/// A size that has left its arena.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    exprs: Exprs,
    root: Expr,
}

impl Size {
    pub fn of(source: &Exprs, size: Expr) -> Self {
        Self::product(source, [size], 1)
    }

    pub fn product(source: &Exprs, sizes: impl IntoIterator<Item = Expr>, factor: usize) -> Self {
        let mut exprs = Exprs::default();
        let mut sizes = Vec::from_iter(sizes.into_iter().map(|size| exprs.copy(source, size)));
        sizes.push(exprs.int(factor as i64));
        Self { root: exprs.product(&sizes), exprs }
    }

    pub fn fixed(value: usize) -> Self {
        let mut exprs = Exprs::default();
        Self { root: exprs.int(value as i64), exprs }
    }

    /// Its copy in `exprs`.
    pub fn within(&self, exprs: &mut Exprs) -> Expr {
        exprs.copy(&self.exprs, self.root)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        other.within(&mut self.exprs.clone()) == self.root
    }

    pub fn at(&self, parameters: &[i64]) -> usize {
        self.exprs.evaluate(self.root, parameters) as usize
    }

    pub fn most(&self) -> usize {
        self.exprs.most(self.root)
    }

    /// What it is seen to be a multiple of.
    pub fn coefficient(&self) -> usize {
        self.exprs.clone().as_monomial(self.root).coefficient.unsigned_abs() as usize
    }

    /// The same, with `numbers[index]` as the number of each size parameter.
    pub fn renumbered(&self, numbers: &[usize]) -> Self {
        let mut exprs = Exprs::default();
        let root =
            exprs.import(&self.exprs, self.root, &mut Memo::default(), &mut |exprs, node| {
                let Node::Parameter { index, bounds } = *node else { return None };
                Some(exprs.parameter(numbers[index], bounds))
            });
        Self { exprs, root }
    }

    pub fn parts(&self) -> (&Exprs, Expr) {
        (&self.exprs, self.root)
    }
}
