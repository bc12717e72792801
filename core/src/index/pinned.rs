//! The gradient of a read that pins an axis, as `x[0, j]` and `x[i, i]` do.
//!
//! Along such an axis, only a condition varies. Summing at every position of it would make the gradient
//! of `y[i] = x[i] - x[0]` quadratic, so the sum is taken once and the condition is tested afterwards.

use super::{Axis, Expr, Formula, VarSet};
use crate::base::ReduceOp;

impl Formula {
    /// An expression, over the first `kept` axes, for the sum over the others.
    pub fn sum_at_each(
        &mut self,
        name: &str,
        axes: &[Axis],
        kept: usize,
        guard: Expr,
        value: Expr,
    ) -> Expr {
        let (vars, folded) = (self.vars(axes), VarSet::from_iter(kept..axes.len()));
        let exprs = &self.exprs;
        let conditions = exprs.conjuncts(guard);
        let of_terms = conditions.iter().filter(|&&condition| exprs.vars(condition).meets(folded));
        let varying = of_terms.fold(exprs.vars(value), |vars, &part| vars | exprs.vars(part));
        let pinned = exprs.vars(guard).without(varying);
        let (outer, inner): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|&condition| exprs.vars(condition).meets(pinned));

        let left = Vec::from_iter((0..axes.len()).filter(|&axis| !pinned.contains(axis)));
        let own_axes = Vec::from_iter(left.iter().map(|&axis| axes[axis]));
        let own_vars = self.vars(&own_axes);
        let renumber = |axis| Some(own_vars[left.binary_search(&axis).ok()?]);
        let guard = if outer.is_empty() { guard } else { self.exprs.all(inner) };
        let [guard, value] = [guard, value].map(|root| self.exprs.substitute_with(root, renumber));
        let element =
            Vec::from_iter(left.iter().filter(|&&axis| axis < kept).map(|&axis| vars[axis]));
        let sums = self.reduce(name, ReduceOp::Sum, own_axes, element.len(), guard, value);
        let (is_pinned_here, sum) = (self.exprs.all(outer), self.load(sums, &element));
        self.exprs.guarded(is_pinned_here, sum)
    }
}
