//! Tells whether a condition can hold anywhere in a box of indices, so that the box can be skipped.

use super::nest::Loop;
use crate::base::BinaryOp;
use crate::index::{Expr, Exprs, Memo, Node, VarSet};

/// The first and last value of some variables, by position.
#[derive(Clone, Default)]
pub struct Region(Vec<(usize, [Expr; 2])>);

impl Region {
    /// Adds `size` steps of `range`, from where its variable now is.
    pub fn piece(mut self, exprs: &mut Exprs, range: &Loop, size: usize) -> Self {
        let first = range.var(exprs);
        self.0.push((range.position, [first, exprs.linear(&[(first, 1)], size as i64 - 1)]));
        self
    }

    /// Adds the steps of `range` from one to another.
    pub fn span(mut self, range: &Loop, ends: [Expr; 2]) -> Self {
        self.0.push((range.position, ends));
        self
    }

    /// Adds all of `range`.
    pub fn whole(mut self, exprs: &mut Exprs, range: &Loop) -> Self {
        self.0.push((range.position, [exprs.int(0), exprs.linear(&[(range.len, 1)], -1)]));
        self
    }

    fn varies(&self, exprs: &Exprs, expr: Expr) -> bool {
        exprs.vars(expr).meets(self.0.iter().map(|&(position, _)| position).collect::<VarSet>())
    }

    /// A condition that is false only if `condition` is false in the whole region.
    pub fn may_hold(&self, exprs: &mut Exprs, condition: Expr) -> Expr {
        match *exprs.node(condition) {
            _ if !self.varies(exprs, condition) => condition,
            Node::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                let [a, b] = [a, b].map(|part| self.may_hold(exprs, part));
                exprs.binary(op, a, b)
            }
            _ if let Some(digit) = self.digit_read_by(exprs, condition) => {
                let [first, last] = self.ends(exprs, digit);
                // A spare variable stands for its first value, which does not vary though it has the region's variables.
                let taken = exprs.vars(condition);
                let spare =
                    (0..u128::BITS as usize).rfind(|&at| !taken.contains(at)).expect("one is free");
                let fixed = exprs.index(spare, exprs.bounds(digit).max as usize + 1);
                let at_first = exprs.rewrite(
                    condition,
                    &mut Memo::from_iter([(digit, fixed)]),
                    &mut |_, _| None,
                );
                let moves = exprs.binary(BinaryOp::Ne, first, last);
                let holds = self.may_hold(exprs, at_first);
                let holds = exprs.substitute_with(holds, |at| (at == spare).then_some(first));
                exprs.or(moves, holds)
            }
            Node::Binary(op @ (BinaryOp::Le | BinaryOp::Lt), low, high)
                if [low, high]
                    .iter()
                    .all(|&it| !self.varies(exprs, it) || exprs.bounds(it).is_exact()) =>
            {
                let ([lowest, _], [_, highest]) = (self.ends(exprs, low), self.ends(exprs, high));
                exprs.binary(op, lowest, highest)
            }
            _ => exprs.bool(true),
        }
    }

    /// A quotient in the place of a read, as in `starts[at / K]`. It has one value in most regions.
    fn digit_read_by(&self, exprs: &Exprs, condition: Expr) -> Option<Expr> {
        let places = Vec::from_iter(exprs.loads(&[condition]).into_iter().flat_map(|(_, at)| at));
        let is_digit = |&it: &Expr| {
            self.varies(exprs, it)
                && exprs.bounds(it).min >= 0
                && exprs.bounds(it).is_exact()
                && exprs.as_digit(BinaryOp::Div, it).is_some()
        };
        exprs.reachable(&places).into_iter().find(is_digit)
    }

    /// Bounds on an integer over the region.
    fn ends(&self, exprs: &mut Exprs, expr: Expr) -> [Expr; 2] {
        if !self.varies(exprs, expr) {
            return [expr; 2];
        }
        let bounds = exprs.bounds(expr);
        let widest = [bounds.min, bounds.max].map(|end| exprs.int(end));
        let digit =
            |op| exprs.as_digit(op, expr).filter(|&(value, _)| exprs.bounds(value).is_exact());
        if let Some((value, divisor)) = digit(BinaryOp::Div) {
            return self.ends(exprs, value).map(|end| exprs.div(end, divisor));
        }
        if let Some((value, divisor)) = digit(BinaryOp::Rem) {
            let ends = self.ends(exprs, value);
            let [first, last] = ends.map(|end| exprs.div(end, divisor));
            let in_one_turn = exprs.equal(first, last);
            return [0, 1].map(|which| {
                let end = exprs.binary(BinaryOp::Rem, ends[which], divisor);
                exprs.select(in_one_turn, end, widest[which])
            });
        }
        match exprs.node(expr).clone() {
            Node::Var { position, .. } => {
                self.0.iter().find(|(at, _)| *at == position).map_or(widest, |&(_, ends)| ends)
            }
            Node::Binary(BinaryOp::Mul, value, size)
                if exprs.is_divisor(size) && bounds.is_exact() =>
            {
                self.ends(exprs, value).map(|end| exprs.mul(end, size))
            }
            Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b)
                if bounds.is_exact() && [a, b].iter().all(|&it| exprs.bounds(it).is_exact()) =>
            {
                let [a, b] = [a, b].map(|side| self.ends(exprs, side));
                [0, 1].map(|which| exprs.binary(op, a[which], b[which]))
            }
            Node::Sum(sum) => [false, true].map(|highest| {
                let end = |&(term, factor): &(Expr, i64)| {
                    (self.ends(exprs, term)[usize::from(highest == (factor > 0))], factor)
                };
                let terms: Vec<_> = sum.terms.iter().map(end).collect();
                exprs.linear(&terms, sum.constant)
            }),
            _ => widest,
        }
    }
}
