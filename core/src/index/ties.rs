//! The gradient of a maximum or minimum, which the values that attain it share equally.

use super::derivative::Adjoint;
use super::{Action, ArrayId, Expr, Exprs, Formula, Statement};
use crate::base::{DType, ReduceOp, UnaryOp};

fn attains(exprs: &mut Exprs, value: Expr, extreme: Expr) -> Expr {
    let (equal, is_nan) = (exprs.equal(value, extreme), exprs.unary(UnaryOp::IsNan, value));
    exprs.or(equal, is_nan)
}

impl Formula {
    /// Appends `fold` again. An extreme is found by comparing for equality, which the forward's own result, from a
    /// kernel that may have rounded differently, could fail.
    fn extreme_again(&mut self, fold: &Statement) -> ArrayId {
        let target = self.declare("extreme", self.precision(), self.extents(fold.target));
        self.arrays[target].recomputed = true;
        self.statements.push(Statement { target, ..fold.clone() });
        target
    }

    /// Appends a count, by `action`, of the points of `fold` where `condition` holds.
    fn count_ties(&mut self, fold: &Statement, action: Action, condition: Expr) -> ArrayId {
        let target = self.declare("ties", DType::I64, self.extents(fold.target));
        let (guard, value) = (self.exprs.and(fold.guard, condition), self.exprs.int(1));
        self.statements.push(Statement { target, axes: fold.axes.clone(), action, guard, value });
        target
    }

    fn shared(&mut self, seed: Adjoint, attains: Expr, ties: Expr) -> Adjoint {
        let ties = self.exprs.as_float(ties);
        Adjoint {
            guard: self.exprs.and(seed.guard, attains),
            value: self.exprs.div(seed.value, ties),
        }
    }

    /// The gradient of each value of a reduction, whose result has the gradient `seed`.
    pub(super) fn share_among_ties(&mut self, fold: &Statement, seed: Adjoint) -> Adjoint {
        let extreme = self.extreme_again(fold);
        let extreme = self.load_in_place(extreme);
        let counts = attains(&mut self.exprs, fold.value, extreme);
        let ties = self.count_ties(fold, Action::Reduce(ReduceOp::Sum), counts);
        let ties = self.load_in_place(ties);
        self.shared(seed, counts, ties)
    }

    /// The same for a scatter, and the gradient of its base. `whole` is that of its target, element by element.
    pub(super) fn share_scattered_ties(
        &mut self,
        scatter: &Statement,
        seed: Adjoint,
        whole: Expr,
    ) -> (Adjoint, Expr) {
        let Action::Scatter { base: Some(base), ref indices, .. } = scatter.action else {
            unreachable!("`max=` and `min=` have a start")
        };
        let extreme = self.extreme_again(scatter);
        let [start, own] = [base, extreme].map(|array| self.load_in_place(array));
        let found = self.load(extreme, indices);
        let stays = attains(&mut self.exprs, start, own);
        let counts = attains(&mut self.exprs, scatter.value, found);
        let first = self.define_as("ties", DType::I64, self.axes_of(base), stays);
        let action =
            Action::Scatter { op: ReduceOp::Sum, base: Some(first), indices: indices.clone() };
        let ties = self.count_ties(scatter, action, counts);
        let (own, found) = (self.load_in_place(ties), self.load(ties, indices));
        let always = self.exprs.bool(true);
        let kept = self.shared(Adjoint { guard: always, value: whole }, stays, own);
        (self.shared(seed, counts, found), self.exprs.guarded(kept.guard, kept.value))
    }
}
