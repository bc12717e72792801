//! Tells whether a fold may leave out the terms where a condition fails.
//!
//! Under a mask, attention's weights are `exp(-inf - top)`, and its terms are those times `v`. They are 0 unless
//! something is not finite. So a bound on their size is computed first, and the walk takes in everything unless
//! that is 0.

use rustc_hash::FxHashMap;

use super::Walker;
use crate::base::{BinaryOp, Kind, ReduceOp, Scalar, UnaryOp};
use crate::index::{Action, Axis, Expr, Exprs, Node, Statement, VarSet, outside};

/// What the terms come to.
#[derive(Clone, Copy, PartialEq)]
pub enum Outside {
    Nothing,
    /// The same all along the axis, in a maximum or minimum. One such term does for all.
    Same(Expr),
    /// Nothing, if all is finite.
    Vanishing(Expr),
}

impl Outside {
    pub fn of(
        exprs: &mut Exprs,
        statement: &Statement,
        term: Expr,
        condition: Expr,
        axis: usize,
    ) -> Option<Self> {
        let (op, rest) = (statement.action.fold(), outside(exprs, &[term], condition)[0]);
        let identity = op.identity(exprs.kind(term));
        let is_identity = |it: Scalar| it == identity || op == ReduceOp::Sum && it.float() == 0.0;
        match op {
            _ if exprs.as_const(rest).is_some_and(is_identity) => Some(Self::Nothing),
            // The terms of a scatter go to different elements, so none does for another.
            ReduceOp::Max | ReduceOp::Min if !matches!(statement.action, Action::Reduce(_)) => None,
            ReduceOp::Max | ReduceOp::Min if !exprs.vars(rest).contains(axis) => {
                Some(Self::Same(rest))
            }
            ReduceOp::Max if is_far_down(exprs, rest) => Some(Self::Vanishing(rest)),
            ReduceOp::Sum if may_vanish(exprs, rest) => Some(Self::Vanishing(rest)),
            _ => None,
        }
    }
}

/// Whether a float is a sum with a constant whose exponential is 0.
fn is_far_down(exprs: &Exprs, root: Expr) -> bool {
    const FAR: f64 = -1e3;
    let mut is_down = FxHashMap::<Expr, bool>::default();
    for node in exprs.reachable(&[root]) {
        let own = match *exprs.node(node) {
            Node::Const(value) => value.kind() == Kind::Float && value.float() <= FAR,
            Node::Binary(BinaryOp::Add, a, b) => is_down[&a] || is_down[&b],
            Node::Select { then, otherwise, .. } => is_down[&then] && is_down[&otherwise],
            Node::Binary(BinaryOp::Sub, a, _) | Node::Convert(_, a) | Node::Detach(a) => {
                is_down[&a]
            }
            _ => false,
        };
        is_down.insert(node, own);
    }
    is_down[&root]
}

fn may_vanish(exprs: &Exprs, root: Expr) -> bool {
    let mut may = FxHashMap::<Expr, bool>::default();
    for node in exprs.reachable(&[root]) {
        let own = match *exprs.node(node) {
            Node::Const(value) => value.kind() != Kind::Bool && value.float() == 0.0,
            Node::Unary(UnaryOp::Exp, exponent) => is_far_down(exprs, exponent),
            Node::Binary(BinaryOp::Mul, a, b) => may[&a] || may[&b],
            Node::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => may[&a] && may[&b],
            // A score that is masked equals no maximum.
            Node::Select { condition, then, otherwise } => {
                let is_test = |it| matches!(*exprs.node(it), Node::Binary(BinaryOp::Eq, score, _) if is_far_down(exprs, score));
                let is_masked = || exprs.reachable(&[condition]).into_iter().any(is_test);
                may[&otherwise] && (may[&then] || is_masked())
            }
            Node::Binary(BinaryOp::Div, a, _)
            | Node::Unary(UnaryOp::Neg, a)
            | Node::Convert(_, a)
            | Node::Detach(a) => may[&a],
            _ => false,
        };
        may.insert(node, own);
    }
    may[&root]
}

/// Bounds, over all points, an expression that varies with both a row and a position, without visiting each pair.
/// A bound is NaN where the expression may be.
struct Bounds<'a, 'w> {
    walker: &'a mut Walker<'w>,
    axes: Vec<Axis>,
    pair: [VarSet; 2],
    known: FxHashMap<Expr, Option<Expr>>,
}

impl Walker<'_> {
    /// A condition that holds unless all of the [vanishing](Outside::Vanishing) terms do vanish.
    pub(super) fn doubt(
        &mut self,
        statement: &Statement,
        pair: [VarSet; 2],
        term: Expr,
    ) -> Option<Expr> {
        let mut bounds = Bounds {
            walker: self,
            axes: statement.axes.clone(),
            pair,
            known: FxHashMap::default(),
        };
        let op = statement.action.fold();
        let bound = if op == ReduceOp::Max { bounds.ceiling(term) } else { bounds.size(term) }?;
        let exprs = &mut self.formula().exprs;
        let identity = exprs.constant(op.identity(Kind::Float));
        Some(exprs.binary(BinaryOp::Ne, bound, identity))
    }
}

impl Bounds<'_, '_> {
    fn exprs(&mut self) -> &mut Exprs {
        &mut self.walker.formula().exprs
    }

    fn is_narrow(&mut self, value: Expr) -> bool {
        let vars = self.exprs().vars(value);
        !self.pair.iter().all(|&axes| vars.meets(axes))
    }

    fn highest(&mut self, value: Expr) -> Expr {
        let vars = self.exprs().vars(value);
        self.walker.folded(("bound", ReduceOp::Max), (&self.axes, vars), value)
    }

    fn largest(&mut self, value: Expr) -> Expr {
        let value = self.exprs().as_float(value);
        let size = self.exprs().unary(UnaryOp::Abs, value);
        self.highest(size)
    }

    fn ceiling(&mut self, value: Expr) -> Option<Expr> {
        let (op, [a, b]) = match self.exprs().node(value).clone() {
            _ if self.is_narrow(value) => return Some(self.highest(value)),
            Node::Binary(BinaryOp::Add, a, b) => (BinaryOp::Add, [a, b]),
            Node::Binary(BinaryOp::Sub, a, b) => {
                (BinaryOp::Add, [a, self.exprs().unary(UnaryOp::Neg, b)])
            }
            Node::Select { then, otherwise, .. } => (BinaryOp::Max, [then, otherwise]),
            Node::Convert(dtype, a) if self.exprs().kind(a) == Kind::Float => {
                return self.ceiling(a).map(|it| self.exprs().convert(dtype, it));
            }
            _ => return self.size(value),
        };
        let (a, b) = (self.ceiling(a)?, self.ceiling(b)?);
        Some(self.exprs().binary(op, a, b))
    }

    /// False only if `condition` holds nowhere. It knows the test by which a score attains its maximum.
    fn may_hold(&mut self, condition: Expr) -> Expr {
        let found = match self.exprs().node(condition).clone() {
            Node::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                let [a, b] = [a, b].map(|part| self.may_hold(part));
                Some(self.exprs().binary(op, a, b))
            }
            _ if self.is_narrow(condition) => {
                let (size, zero) = (self.largest(condition), self.exprs().float(0.0));
                Some(self.exprs().less(zero, size))
            }
            Node::Unary(UnaryOp::IsNan, a) => {
                self.ceiling(a).map(|it| self.exprs().unary(UnaryOp::IsNan, it))
            }
            Node::Binary(BinaryOp::Eq, a, b) if self.exprs().kind(a) == Kind::Float => {
                let negated = self.exprs().unary(UnaryOp::Neg, b);
                self.ceiling(a).zip(self.ceiling(negated)).map(|(a, negated)| {
                    let (gap, zero) = (self.exprs().add(a, negated), self.exprs().float(0.0));
                    let is_below = self.exprs().less(gap, zero);
                    self.exprs().not(is_below)
                })
            }
            _ => None,
        };
        found.unwrap_or_else(|| self.exprs().bool(true))
    }

    fn size(&mut self, value: Expr) -> Option<Expr> {
        if !self.known.contains_key(&value) {
            let size = if self.is_narrow(value) {
                Some(self.largest(value))
            } else {
                self.wide_size(value)
            };
            self.known.insert(value, size);
        }
        self.known[&value]
    }

    fn wide_size(&mut self, value: Expr) -> Option<Expr> {
        use {BinaryOp::*, UnaryOp::*};
        let (op, [a, b]) = match self.exprs().node(value).clone() {
            Node::Load { array, indices, .. }
                if self.walker.is_wide_at(array, &indices, self.pair, 0) =>
            {
                let definition = self.walker.definitions[&array].clone();
                return self.size_of_temporary(&definition, &indices);
            }
            Node::Load { .. } => return Some(self.largest(value)),
            _ if self.exprs().kind(value) != Kind::Float
                && !matches!(self.exprs().node(value), Node::Select { .. }) =>
            {
                return None;
            }
            Node::Select { condition, then, otherwise } => {
                let (may_hold, size) = (self.may_hold(condition), self.size(then)?);
                let (size, other) = (self.exprs().guarded(may_hold, size), self.size(otherwise)?);
                return Some(self.exprs().add(size, other));
            }
            Node::Binary(Add | Sub | Min | Max, a, b) => (Add, [a, b]),
            Node::Binary(Mul, a, b) => (Mul, [a, b]),
            Node::Binary(Div, a, b) if self.is_narrow(b) => {
                let one = self.exprs().float(1.0);
                (Mul, [a, self.exprs().div(one, b)])
            }
            Node::Binary(Random, ..) => return Some(self.exprs().float(1.0)),
            Node::Unary(Exp, a) => return self.ceiling(a).map(|it| self.exprs().unary(Exp, it)),
            Node::Unary(Sigmoid | Cos, a) => (Add, [a, self.exprs().float(1.0)]),
            Node::Unary(Neg | Abs | Tanh | Sin | Erf, a) | Node::Detach(a) => return self.size(a),
            Node::Convert(dtype, a) => {
                return self.size(a).map(|it| self.exprs().convert(dtype, it));
            }
            _ => return None,
        };
        let (a, b) = (self.size(a)?, self.size(b)?);
        Some(self.exprs().binary(op, a, b))
    }

    fn size_of_temporary(&mut self, definition: &Statement, indices: &[Expr]) -> Option<Expr> {
        let folded = &definition.axes[indices.len()..];
        if !matches!(definition.action, Action::Define | Action::Reduce(ReduceOp::Sum))
            || self.axes.len() + folded.len() > VarSet::MAX_AXES
        {
            return None;
        }
        let (mut values, first) = (indices.to_vec(), self.axes.len());
        self.axes.extend(folded);
        let exprs = self.exprs();
        values.extend(folded.iter().zip(first..).map(|(axis, at)| exprs.var(at, axis.extent)));
        let terms = exprs.product(&definition.extents()[indices.len()..]);
        let (terms, term) = (exprs.as_float(terms), exprs.substitute(definition.value, &values));
        let size = self.size(term)?;
        Some(self.exprs().mul(size, terms))
    }
}
