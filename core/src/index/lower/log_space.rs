//! Sums of numbers that are held as their logarithms.
//!
//! Each is written with plain operations, in a form that is an identity near every finite point, so derivatives of
//! any order follow. Where all terms are -inf the result is a constant, which passes no gradient.

use super::{Lowering, Scope};
use crate::base::{ReduceOp, Result, UnaryOp};
use crate::index::derivative::is_infinite;
use crate::index::{Expr, Exprs, Formula, Node};

impl Lowering {
    /// `top + ln1p(exp(a - top) + …)` over all terms but the largest. That one is selected, since `max`
    /// would share its gradient among ties.
    pub(super) fn log_add_exp(&mut self, terms: &[Expr]) -> Result<Expr> {
        let terms = terms.iter().map(|&term| self.floating(term, "logaddexp"));
        let mut others = terms.collect::<Result<Vec<_>>>()?;
        let (exprs, mut top) = (&mut self.formula.exprs, others.remove(0));
        for other in &mut others {
            let is_above = exprs.less(top, *other);
            (top, *other) =
                (exprs.select(is_above, *other, top), exprs.select(is_above, top, *other));
        }
        // Below an infinite `top`, every term vanishes, and none becomes NaN.
        let (is_unbounded, huge) = (is_infinite(exprs, top), exprs.float(exprs.largest_float()));
        let (shift, mut rest) = (exprs.select(is_unbounded, huge, top), exprs.float(-0.0));
        for other in others {
            let gap = exprs.sub(other, shift);
            let ratio = exprs.unary(UnaryOp::Exp, gap);
            rest = exprs.add(ratio, rest);
        }
        let (excess, lowest) = (exprs.unary(UnaryOp::Ln1p, rest), exprs.float(f64::NEG_INFINITY));
        let is_nothing = exprs.equal(top, lowest);
        let top = exprs.select(is_nothing, lowest, top);
        Ok(exprs.add(top, excess))
    }

    /// `logsumexp` of `value`, over the axes that `inner` adds.
    pub(super) fn log_sum_exp(
        &mut self,
        value: Expr,
        outer: &Scope,
        inner: &Scope,
    ) -> Result<Expr> {
        let value = self.floating(value, "logsumexp")?;
        let Some(product) = self.log_product(value, outer, inner) else {
            return Ok(self.term_by_term(value, outer, inner));
        };
        let guard = self.formula.exprs.and(outer.guard, product.is_lost);
        let [outer, inner] = [outer, inner].map(|scope| Scope { guard, ..scope.clone() });
        let known = self.formula.statements.len();
        let exact = self.term_by_term(value, &outer, &inner);
        let Formula { statements, arrays, .. } = &mut self.formula;
        statements[known..].iter().for_each(|it| arrays[it.target].is_rare = true);
        Ok(self.formula.exprs.select(product.is_refused, exact, product.value))
    }

    fn term_by_term(&mut self, value: Expr, outer: &Scope, inner: &Scope) -> Expr {
        let top = self.largest_without_gradient(value, outer, inner);
        let exprs = &mut self.formula.exprs;
        let top = exprs.detach(top);
        let shift = shift_by(exprs, top);
        let ratio = ratio(exprs, value, shift);
        let total = self.lift(ReduceOp::Sum, ratio, outer, inner);
        logarithm(&mut self.formula.exprs, top, total)
    }
}

/// What is taken from each term, where the largest is `top`.
pub(super) fn shift_by(exprs: &mut Exprs, top: Expr) -> Expr {
    let (is_unbounded, zero) = (is_infinite(exprs, top), exprs.float(0.0));
    exprs.select(is_unbounded, zero, top)
}

/// The `logsumexp` whose shifted terms have exponentials that add up to `total`.
pub(super) fn logarithm(exprs: &mut Exprs, top: Expr, total: Expr) -> Expr {
    let (lowest, shift) = (exprs.float(f64::NEG_INFINITY), shift_by(exprs, top));
    let (is_nothing, excess) = (exprs.equal(top, lowest), exprs.unary(UnaryOp::Ln, total));
    let sum = exprs.add(excess, shift);
    exprs.select(is_nothing, lowest, sum)
}

/// `exp(value - shift)`. A mask that makes `value` -inf moves outside, where it is seen to leave terms out.
fn ratio(exprs: &mut Exprs, value: Expr, shift: Expr) -> Expr {
    let lowest = exprs.float(f64::NEG_INFINITY);
    match *exprs.node(value) {
        _ if value == lowest => exprs.float(0.0),
        Node::Select { condition, then, otherwise } if [then, otherwise].contains(&lowest) => {
            let [then, otherwise] = [then, otherwise].map(|arm| ratio(exprs, arm, shift));
            exprs.select(condition, then, otherwise)
        }
        _ => {
            let gap = exprs.sub(value, shift);
            exprs.unary(UnaryOp::Exp, gap)
        }
    }
}
