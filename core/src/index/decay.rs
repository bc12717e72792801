//! Finds a factor by which all terms of a running sum shrink at each step.
//!
//! `y[t] = sum(|j: 0..=t| powf(g, float(t - j)) * x[j])` is `y[t] = g * y[t - 1] + x[t]`.
//!
//! With `exp(k[j] - float(t - j) * w)`, one large `k` would leave that recurrence infinite for good, though the sum comes
//! back into range. So it runs relative to its largest exponent, as an online softmax does. The exponent may
//! then also have an offset that is the same in all terms, as the shift of a running `logsumexp` is.

use super::{
    Action, Expr, Exprs, Formula, Frontier, Node, Statement, VarSet, collect_factors, combine,
    stride_along,
};
use crate::base::{BinaryOp, Kind, ReduceOp, UnaryOp};

#[derive(Clone, Copy)]
pub(super) enum Decay {
    /// Each step multiplies by this.
    Power(Expr),
    /// Each term is `rest * exp(exponent + offset)`, and each step adds `slope` to all exponents.
    Exponential { rest: Expr, exponent: Expr, slope: Expr, offset: Option<Expr> },
}

/// A running sum, in terms of its own element a step before.
pub(super) struct Decaying {
    /// What is left of that element.
    pub kept: Expr,
    /// The term of the fold, and its result.
    pub term: Expr,
    pub total: Expr,
}

impl Exprs {
    /// How much a float grows with each step along `axis`, if that is the same at all steps.
    fn slope(&mut self, expr: Expr, axis: usize) -> Option<Expr> {
        let moves = |exprs: &Self, side| exprs.vars(side).contains(axis);
        Some(match *self.node(expr) {
            Node::Convert(dtype, index)
                if self.kind(index) == Kind::Int && dtype == self.precision() =>
            {
                self.float(stride_along(self, index, axis)? as f64)
            }
            Node::Unary(UnaryOp::Neg, value) => {
                let slope = self.slope(value, axis)?;
                self.unary(UnaryOp::Neg, slope)
            }
            Node::Binary(op, a, b) => match (op, [a, b].map(|side| moves(self, side))) {
                (BinaryOp::Add | BinaryOp::Sub, [true, false]) => self.slope(a, axis)?,
                (BinaryOp::Add, [false, true]) => self.slope(b, axis)?,
                (BinaryOp::Sub, [false, true]) => {
                    let slope = self.slope(b, axis)?;
                    self.unary(UnaryOp::Neg, slope)
                }
                (BinaryOp::Mul | BinaryOp::Div, [true, false]) => {
                    let slope = self.slope(a, axis)?;
                    self.binary(op, slope, b)
                }
                (BinaryOp::Mul, [false, true]) => {
                    let slope = self.slope(b, axis)?;
                    self.mul(a, slope)
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// `expr` as the sum of two parts, of which the second has none of the `folded` axes. Only the last addition is
    /// taken apart, since another grouping could cancel.
    fn offset_apart(&mut self, expr: Expr, folded: VarSet) -> Option<[Expr; 2]> {
        let Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) = *self.node(expr) else {
            return None;
        };
        let b = if op == BinaryOp::Sub { self.unary(UnaryOp::Neg, b) } else { b };
        [[a, b], [b, a]].into_iter().find(|&[_, offset]| !self.vars(offset).meets(folded))
    }
}

impl Formula {
    /// How the term `value` of `sum` changes from step to step, if only one factor does, and alike in all terms.
    pub(super) fn decay(
        &mut self,
        sum: &Statement,
        frontier: &Frontier,
        value: Expr,
    ) -> Option<Decay> {
        let folded = VarSet::from_iter(self.rank(sum.target)..sum.axes.len());
        let (exprs, mut factors) = (&mut self.exprs, Vec::new());
        (exprs.kind(value) == Kind::Float).then_some(())?;
        collect_factors(exprs, value, &mut factors);
        let (moving, rest): (Vec<_>, Vec<_>) =
            factors.into_iter().partition(|&it| exprs.vars(it).contains(frontier.kept));
        let [factor] = moving[..] else { return None };
        let (base, exponent) = match *exprs.node(factor) {
            Node::Unary(UnaryOp::Exp, exponent) => (None, exponent),
            Node::Binary(BinaryOp::Pow, base, exponent) => (Some(base), exponent),
            _ => return None,
        };
        let (exponent, slope, offset) = match exprs.slope(exponent, frontier.kept) {
            Some(slope) => (exponent, slope, None),
            None => {
                let [own, offset] =
                    exprs.offset_apart(exponent, folded).filter(|_| base.is_none())?;
                let slope = match exprs.vars(own).contains(frontier.kept) {
                    true => exprs.slope(own, frontier.kept)?,
                    false => exprs.float(0.0),
                };
                (own, slope, Some(offset))
            }
        };
        let step = exprs.float(frontier.step as f64);
        let slope = exprs.mul(slope, step);
        let Some(base) = base else {
            let others = folded.without(VarSet::of(frontier.folded));
            let is_common = !exprs.vars(slope).meets(folded) && !exprs.vars(exponent).meets(others);
            let rest = combine(exprs, &rest).1;
            return is_common.then_some(Decay::Exponential { rest, exponent, slope, offset });
        };
        // A power of anything but the distance could overflow on its way.
        let newest = frontier.at_admitted(exprs, exponent);
        let is_plain = slope == exprs.float(1.0)
            && exprs.as_const(newest).is_some()
            && !exprs.vars(base).meets(folded | VarSet::of(frontier.kept));
        is_plain.then_some(Decay::Power(base))
    }

    /// The parts of the recurrence for `sum`, whose term is `value` under the `conditions`, given its elements a step
    /// before and at this step.
    pub(super) fn decaying(
        &mut self,
        sum: &Statement,
        (frontier, decay): (&Frontier, Decay),
        (conditions, value): (&[Expr], Expr),
        [previous, total]: [Expr; 2],
    ) -> Decaying {
        let (rest, exponent, slope, offset) = match decay {
            Decay::Exponential { rest, exponent, slope, offset } => (rest, exponent, slope, offset),
            Decay::Power(base) => {
                return Decaying { kept: self.exprs.mul(base, previous), term: value, total };
            }
        };
        let [top, last_top] = self.largest_exponents(sum, frontier, conditions, [exponent, slope]);
        let exprs = &mut self.exprs;
        let fall = exprs.sub(last_top, top);
        let fall = exprs.add(fall, slope);
        // A rounded factor near 1 would err the same way at every step.
        let [factor, excess, distance] =
            [UnaryOp::Exp, UnaryOp::Expm1, UnaryOp::Abs].map(|op| exprs.unary(op, fall));
        let [far, change] = [factor, excess].map(|by| exprs.mul(previous, by));
        let (near, size) = (exprs.add(previous, change), exprs.unary(UnaryOp::Abs, previous));
        let [half, infinity] = [0.5, f64::INFINITY].map(|value| exprs.float(value));
        let tests = [exprs.less(distance, half), exprs.less(size, infinity)];
        let (is_near, gap) = (exprs.all(tests), exprs.sub(exponent, top));
        let level = offset.map_or(top, |offset| exprs.add(top, offset));
        let [ratio, scale] = [gap, level].map(|it| exprs.unary(UnaryOp::Exp, it));
        let (term, mut total) = (exprs.mul(ratio, rest), exprs.mul(scale, total));
        let kept = exprs.select(is_near, near, far);
        if offset.is_some() {
            // Before the first term, an offset may be anything.
            let has_terms = self.has_terms(sum, conditions);
            total = self.exprs.guarded(has_terms, total);
        }
        Decaying { kept, term, total }
    }

    /// Where the running sum has had a term that meets the `conditions`.
    fn has_terms(&mut self, sum: &Statement, conditions: &[Expr]) -> Expr {
        let (rank, vars) = (self.rank(sum.target), self.vars(&sum.axes));
        let folded = VarSet::from_iter(rank..sum.axes.len());
        let (mut tests, _) = self.exprs.peeled(sum, ReduceOp::Sum);
        tests.retain(|&it| conditions.contains(&it) || self.exprs.vars(it).meets(folded));
        let (guard, zero, one) = (self.exprs.all(tests), self.exprs.int(0), self.exprs.int(1));
        let rows = self.exprs.vars(guard).without(folded);
        let (axes, roots) = self.over_only(&sum.axes, rows.iter().chain(folded.iter()), &[guard]);
        let counts = self.reduce("terms", ReduceOp::Sum, axes, rows.iter().count(), roots[0], one);
        let count = self.statements.pop().expect("it was just added");
        if !self.push_as_recurrence(&count, 0) {
            self.statements.push(count);
        }
        let count = self.load(counts, &Vec::from_iter(rows.iter().map(|axis| vars[axis])));
        self.exprs.less(zero, count)
    }

    /// Appends a recurrence for the largest exponent among the terms, which is kept finite. Gives its elements at
    /// this step and the one before. They cancel in the result, so they need no gradient.
    fn largest_exponents(
        &mut self,
        sum: &Statement,
        frontier: &Frontier,
        conditions: &[Expr],
        [exponent, slope]: [Expr; 2],
    ) -> [Expr; 2] {
        let (vars, folded) =
            (self.vars(&sum.axes), VarSet::from_iter(self.rank(sum.target)..sum.axes.len()));
        let (exprs, mut tests) = (&mut self.exprs, conditions.to_vec());
        tests.iter_mut().for_each(|test| *test = frontier.at_admitted(exprs, *test));
        tests.retain(|&test| !exprs.vars(test).meets(folded));
        tests.push(exprs.in_range(frontier.admitted, sum.axes[frontier.folded].extent));
        let [lowest, highest] = [-1.0, 1.0].map(|sign| exprs.float(sign * exprs.largest_float()));
        let (counts, newest) = (exprs.all(tests), frontier.at_admitted(exprs, exponent));
        let newest = exprs.select(counts, newest, lowest);

        let used = exprs.vars_of(&[newest, slope]) | VarSet::of(frontier.kept);
        let name = format!("{}.top", self.arrays[sum.target].name);
        let extents = used.iter().map(|axis| sum.axes[axis].extent).collect();
        let target = self.declare(&name, self.arrays[sum.target].dtype, extents);
        let [own, before] = [0, frontier.step].map(|back| {
            let back = |axis| if axis == frontier.kept { -back } else { 0 };
            Vec::from_iter(
                used.iter().map(|axis| self.exprs.linear(&[(vars[axis], 1)], back(axis))),
            )
        });
        let (exists, tops) =
            (self.inside(target, &before), [own, before].map(|at| self.load(target, &at)));
        let exprs = &mut self.exprs;
        let older = exprs.add(tops[1], slope);
        let older = exprs.select(exists, older, lowest);
        let top =
            [older, lowest].into_iter().fold(newest, |a, b| exprs.binary(BinaryOp::Max, a, b));
        let (top, guard) = (exprs.binary(BinaryOp::Min, top, highest), exprs.bool(true));
        let (axes, roots) = self.over_only(&sum.axes, used.iter(), &[top]);
        self.statements.push(Statement {
            target,
            axes,
            action: Action::Recur,
            guard,
            value: roots[0],
        });
        tops.map(|top| self.exprs.detach(top))
    }
}
