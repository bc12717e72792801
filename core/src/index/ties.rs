//! The gradient of a maximum or minimum, which the values that attain it share equally.

use super::derivative::Adjoint;
use super::records::Records;
use super::{Action, ArrayId, Expr, Exprs, Formula, Statement};
use crate::base::{BinaryOp, DType, ReduceOp, UnaryOp};

pub(super) fn attains(exprs: &mut Exprs, value: Expr, extreme: Expr) -> Expr {
    let (equal, is_nan) = (exprs.equal(value, extreme), exprs.unary(UnaryOp::IsNan, value));
    exprs.or(equal, is_nan)
}

impl Formula {
    /// Appends `fold` again. An extreme is found by comparing for equality, which the forward's own result, from a
    /// kernel that may have rounded differently, could fail.
    pub(super) fn extreme_again(&mut self, fold: &Statement) -> ArrayId {
        let target = self.declare(
            "extreme",
            self.exprs.kind(fold.value).dtype(self.precision()),
            self.extents(fold.target),
        );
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

    /// A statement with the values of a reduction, whose result has the gradient `seed`, and the gradient of each.
    pub(super) fn share_among_ties(
        &mut self,
        fold: &Statement,
        seed: Adjoint,
    ) -> (Statement, Adjoint) {
        let Some(records) = Records::of(self, fold) else {
            let [counts, ties] = self.ties(fold);
            return (fold.clone(), self.shared(seed, counts, ties));
        };
        let ties = self.running_ties(&records);
        let value = self.per_tie(seed.value, ties);
        records.shares(self, Adjoint { value, ..seed })
    }

    /// Appends the mean of `term` over the ties of a reduction, in which it is 0 outside its guard. Also gives the
    /// points that count, or more.
    pub(super) fn mean_over_ties(
        &mut self,
        name: &str,
        fold: &Statement,
        term: Adjoint,
    ) -> (ArrayId, Expr) {
        let (rank, records) = (self.rank(fold.target), Records::of(self, fold));
        let (sum, ties, guard) = if let Some(records) = records {
            let sum = records.fold(self, ReduceOp::Sum, term.guard, term.value);
            (sum, self.running_ties(&records), self.exprs.and(term.guard, fold.guard))
        } else {
            let [counts, ties] = self.ties(fold);
            let guard = self.exprs.all([fold.guard, term.guard, counts]);
            let sum = self.reduce(name, ReduceOp::Sum, fold.axes.clone(), rank, guard, term.value);
            (sum, ties, guard)
        };
        let sum = self.load_in_place(sum);
        let mean = self.per_tie(sum, ties);
        (self.define(name, fold.axes[..rank].to_vec(), mean), guard)
    }

    /// `value / ties`, or `value` where a fold is empty.
    fn per_tie(&mut self, value: Expr, ties: Expr) -> Expr {
        let one = self.exprs.int(1);
        let ties = self.exprs.binary(BinaryOp::Max, ties, one);
        let ties = self.exprs.as_float(ties);
        self.exprs.div(value, ties)
    }

    fn running_ties(&mut self, records: &Records) -> Expr {
        let (always, one) = (self.exprs.bool(true), self.exprs.int(1));
        let ties = records.fold(self, ReduceOp::Sum, always, one);
        self.load_in_place(ties)
    }

    /// Whether a value of a reduction attains its result, and how many do.
    fn ties(&mut self, fold: &Statement) -> [Expr; 2] {
        let extreme = self.extreme_again(fold);
        let extreme = self.load_in_place(extreme);
        let counts = attains(&mut self.exprs, fold.value, extreme);
        let ties = self.count_ties(fold, Action::Reduce(ReduceOp::Sum), counts);
        [counts, self.load_in_place(ties)]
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
