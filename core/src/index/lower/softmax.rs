//! Takes the division of a softmax out of a sum that it weighs, where it is spelt with a `logsumexp`.
//!
//! `sum(|j| exp(s[j] - logsumexp(|k| s[k])) * v[j])` becomes `sum(|j| exp(s[j] - top) * v[j]) / total`, which is the
//! spelling that later stages know. The two sums then share one pass and their exponentials, a GPU finds `top` in that
//! pass too, and the backward gets the gradient of `total` from the result.

use super::log_space::{logarithm, shift_by};
use super::{Lowering, Scope};
use crate::base::{BinaryOp, Kind, ReduceOp, UnaryOp};
use crate::index::{Action, Expr, Node, Statement, VarSet, combine, factors_of};
use crate::task::definition::Body;

impl Lowering {
    /// The sum of `value` over the axes that `inner` adds, if it is weighed so.
    pub(super) fn softmax_sum(
        &mut self,
        value: Expr,
        outer: &Scope,
        inner: &Scope,
    ) -> Option<Expr> {
        let Body::Formula { forward, .. } = self.definition.body else { return None };
        // A loop is cut at arrays that must be the same at all sizes.
        let recurs = forward.iter().any(|it| it.recurrence.is_some());
        if recurs || self.is_for_print || self.formula.exprs.kind(value) != Kind::Float {
            return None;
        }
        let exprs = &mut self.formula.exprs;
        let (mut parts, folded) = (factors_of(exprs, value), outer.axes.len()..inner.axes.len());
        let is_condition = |it: &&Expr| exprs.kind(**it) == Kind::Bool;
        let masks = Vec::from_iter(parts.iter().filter(is_condition).copied());
        let conditions = [exprs.conjuncts(inner.guard), masks.clone()].concat();
        let (at, weight) = (0..parts.len()).find_map(|at| {
            Some((at, self.weight(parts[at], &conditions, folded.clone().collect(), inner)?))
        })?;

        // As an array, the weights may be stored where that pays.
        let (name, formula) = (self.helper_name(), &mut self.formula);
        let (used, vars) = (formula.exprs.vars(weight), formula.vars(&inner.axes));
        let (axes, roots) = formula.over_only(&inner.axes, used.iter(), &[weight]);
        let weights = formula.define(&name, axes, roots[0]);
        parts[at] = formula.load(weights, &Vec::from_iter(used.iter().map(|axis| vars[axis])));
        let [total, sum] = [[masks, vec![parts[at]]].concat(), parts].map(|parts| {
            let (guard, product) = combine(&mut self.formula.exprs, &parts);
            let term = self.formula.exprs.guarded(guard, product);
            self.lift(ReduceOp::Sum, term, outer, inner)
        });
        // The largest weight is 1 or NaN, so only a sum of no terms has a total of 0.
        let exprs = &mut self.formula.exprs;
        let (zero, one) = (exprs.float(0.0), exprs.float(1.0));
        let is_empty = exprs.equal(total, zero);
        let divisor = exprs.select(is_empty, one, total);
        Some(exprs.div(sum, divisor))
    }

    /// `exp(score - top)`, if `factor` is `exp(score - logsumexp(score))`, and that has the very points of the
    /// `folded` axes at which the `conditions` hold.
    fn weight(
        &mut self,
        factor: Expr,
        conditions: &[Expr],
        folded: VarSet,
        scope: &Scope,
    ) -> Option<Expr> {
        let Node::Unary(UnaryOp::Exp, gap) = self.unfolded(factor) else { return None };
        let Node::Binary(BinaryOp::Sub, score, log_sum) = self.unfolded(gap) else { return None };
        let (top, total) = self.as_log_sum(log_sum)?;
        let (sum, mut point) = self.definition_of(total, &Action::Reduce(ReduceOp::Sum))?;

        let (vars, exprs) = (self.formula.vars(&scope.axes), &mut self.formula.exprs);
        let extents = folded.iter().map(|axis| scope.axes[axis].extent);
        if exprs.vars(total).meets(folded) || !extents.eq(sum.extents().split_off(point.len())) {
            return None;
        }
        point.extend(folded.iter().map(|axis| vars[axis]));
        let (mut own, term) = exprs.peeled(&sum, ReduceOp::Sum);
        own.iter_mut().for_each(|it| *it = exprs.substitute(*it, &point));
        let [shifted, weight] = [shift_by(exprs, top), top].map(|shift| {
            let gap = exprs.sub(score, shift);
            exprs.unary(UnaryOp::Exp, gap)
        });
        let is_same = own.iter().all(|it| conditions.contains(it))
            && conditions.iter().all(|it| own.contains(it) || !exprs.vars(*it).meets(folded))
            && exprs.substitute(term, &point) == shifted;
        is_same.then_some(weight)
    }

    /// The largest term of a `logsumexp`, and its sum of exponentials.
    fn as_log_sum(&mut self, value: Expr) -> Option<(Expr, Expr)> {
        let node @ Node::Select { condition, otherwise, .. } = self.unfolded(value) else {
            return None;
        };
        let exprs = &mut self.formula.exprs;
        let Node::Binary(BinaryOp::Eq, top, _) = *exprs.node(condition) else { return None };
        let Node::Binary(BinaryOp::Add, excess, _) = *exprs.node(otherwise) else { return None };
        let Node::Unary(UnaryOp::Ln, total) = *exprs.node(excess) else { return None };
        (logarithm(exprs, top, total) == exprs.make(node)).then_some((top, total))
    }

    /// The root of `value`, with a read of a map replaced by its definition.
    fn unfolded(&mut self, mut value: Expr) -> Node {
        while let Some((map, point)) = self.definition_of(value, &Action::Define) {
            value = self.formula.exprs.substitute(map.value, &point);
        }
        self.formula.exprs.node(value).clone()
    }

    /// The statement whose result `read` takes, and where, if that is in range and the statement has this `action`.
    fn definition_of(&mut self, read: Expr, action: &Action) -> Option<(Statement, Vec<Expr>)> {
        let formula = &mut self.formula;
        let Node::Load { array, indices, .. } = formula.exprs.node(read).clone() else {
            return None;
        };
        let inside = formula.inside(array, &indices);
        let statement = formula.statements.iter().rfind(|it| it.target == array)?;
        (statement.action == *action && formula.exprs.is(inside, true))
            .then(|| (statement.clone(), indices.to_vec()))
    }
}
