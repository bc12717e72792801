//! Finds a matrix product in `logsumexp(|i| a[n, i] + b[i, j])`, as a chain's forward algorithm has it.
//!
//! Each operand is shifted by its own maximum, so it takes an `exp` for each of its elements, and none for each term.
//! The two maxima may lie at different `i`, though, and then all terms could vanish. Such a row is summed term by term.

use super::{Lowering, Scope};
use crate::base::{BinaryOp, ReduceOp, UnaryOp};
use crate::index::derivative::is_infinite;
use crate::index::{Contraction, Expr, Node, VarSet};

/// In a sum above this, the terms that underflowed are nothing, and its second derivative is in range.
const LEAST_TOTAL: f64 = 1e-15;

pub(super) struct LogProduct {
    pub value: Expr,
    /// Where that is of no use. It holds in whole rows, so that a kernel can skip the others.
    pub is_lost: Expr,
    /// The same, but it first reads the product. That then counts as read everywhere, and a loop needs no masks for it.
    pub is_refused: Expr,
}

impl Lowering {
    /// The `logsumexp` of `value` over the axes that `inner` adds, if it is a product.
    pub(super) fn log_product(
        &mut self,
        value: Expr,
        outer: &Scope,
        inner: &Scope,
    ) -> Option<LogProduct> {
        let (operands, columns) = self.operands_of_log_product(value, outer, inner)?;
        let [(left, first), (right, second)] =
            operands.map(|it| self.shifted_exponential(it, outer, inner));
        let term = self.formula.exprs.mul(left, right);
        let total = self.lift(ReduceOp::Sum, term, outer, inner);

        let exprs = &mut self.formula.exprs;
        let [least, infinity] = [LEAST_TOTAL, f64::INFINITY].map(|value| exprs.float(value));
        let tests = [exprs.less(least, total), exprs.less(total, infinity)];
        let (is_safe, zero, one) = (exprs.all(tests), exprs.int(0), exprs.int(1));
        let (lost, always) = (exprs.select(is_safe, zero, one), exprs.bool(true));
        let rows = exprs.vars(total).without(columns);
        let lost = self.fold(ReduceOp::Sum, outer, rows, columns, [always; 2], lost);

        let exprs = &mut self.formula.exprs;
        let (is_lost, is_nan) =
            (exprs.binary(BinaryOp::Ne, lost, zero), exprs.unary(UnaryOp::IsNan, total));
        let (excess, shift) = (exprs.unary(UnaryOp::Ln, total), exprs.add(first, second));
        Some(LogProduct {
            value: exprs.add(excess, shift),
            is_lost,
            is_refused: exprs.or(is_nan, is_lost),
        })
    }

    /// The two sides of a sum, and the axes that only one of them has. No recurrence steps along those.
    fn operands_of_log_product(
        &self,
        value: Expr,
        outer: &Scope,
        inner: &Scope,
    ) -> Option<([Expr; 2], VarSet)> {
        let exprs = &self.formula.exprs;
        let Node::Binary(BinaryOp::Add, a, b) = *exprs.node(value) else { return None };
        // The products of an operator of 16 bits may round their operands to a far smaller range.
        let is_narrow = self.dtypes.iter().flatten().any(|it| it.is_float() && it.size() == 2);
        if self.is_for_print || is_narrow || inner.guard != outer.guard {
            return None;
        }
        let (waiting, depth) =
            (self.waiting(), VarSet::from_iter(outer.axes.len()..inner.axes.len()));
        let waits = |side| exprs.loads(&[side]).iter().any(|it| waiting.contains(&it.0));
        let [rows, columns] =
            [(a, b), (b, a)].map(|(own, other)| exprs.vars(own).without(exprs.vars(other)));
        let is_long = |axes: VarSet| {
            axes.iter().any(|at| exprs.most(inner.axes[at].extent) > Contraction::FEWEST)
        };
        let is_product = [rows, columns, depth].into_iter().all(is_long)
            && [a, b].iter().all(|&side| depth.without(exprs.vars(side)).is_empty());
        let columns = match [a, b].map(waits) {
            [true, true] => return None,
            [false, false] if rows.iter().next_back() < columns.iter().next_back() => columns,
            [true, false] => columns,
            [false, _] => rows,
        };
        is_product.then_some(([a, b], columns))
    }

    /// An array of `exp(operand - shift)`, and the shift, which is its maximum over the axes that `inner` adds.
    fn shifted_exponential(&mut self, operand: Expr, outer: &Scope, inner: &Scope) -> (Expr, Expr) {
        let top = self.lift(ReduceOp::Max, operand, outer, inner);
        let (name, formula) = (self.helper_name(), &mut self.formula);
        let (vars, exprs) = (formula.vars(&inner.axes), &mut formula.exprs);
        let (top, zero) = (exprs.detach(top), exprs.float(0.0));
        let is_unbounded = is_infinite(exprs, top);
        let shift = exprs.select(is_unbounded, zero, top);
        let gap = exprs.sub(operand, shift);
        let ratio = exprs.unary(UnaryOp::Exp, gap);
        let used = exprs.vars(ratio).iter();
        let (axes, roots) = formula.over_only(&inner.axes, used.clone(), &[ratio]);
        let ratios = formula.define(&name, axes, roots[0]);
        (formula.load(ratios, &Vec::from_iter(used.map(|at| vars[at]))), shift)
    }
}
