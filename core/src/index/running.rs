//! Restates a fold over all earlier positions, or all later ones, as a recurrence.
//!
//! `y[t] = sum(|j: 0..=t| x[j])` has a square of points, and `y[t] = y[t - 1] + x[t]` a row of them.

use super::decay::{Decay, Decaying};
use super::{Action, Expr, Exprs, Formula, Node, Statement, VarSet, stride_along};
use crate::base::{BinaryOp, ReduceOp};

/// A condition under which each step along a kept axis admits one more point of a folded one.
#[derive(Clone, Copy)]
pub struct Frontier {
    pub kept: usize,
    pub folded: usize,
    /// 1 if the fold grows with the kept axis, or else -1.
    pub step: i64,
    /// The point that a step admits.
    pub(super) admitted: Expr,
}

impl Frontier {
    pub(super) fn at_admitted(&self, exprs: &mut Exprs, root: Expr) -> Expr {
        exprs.substitute_with(root, |axis| (axis == self.folded).then_some(self.admitted))
    }
}

impl Formula {
    /// Appends statements that do the work of `fold`, if it runs along an axis of more than `fewest` points.
    /// Tells whether it has.
    pub fn push_as_recurrence(&mut self, fold: &Statement, fewest: usize) -> bool {
        let Action::Reduce(op) = fold.action else { return false };
        let (rank, exprs) = (self.rank(fold.target), &mut self.exprs);
        let identity = exprs.constant(op.identity(exprs.kind(fold.value)));
        let (conditions, value) = exprs.peeled(fold, op);
        let found = conditions.clone().into_iter().find_map(|condition| {
            let frontier = self.frontier(fold, condition, identity)?;
            let decay = match self.exprs.vars(value).contains(frontier.kept) {
                true => Some(self.decay(fold, &frontier, value).filter(|_| op == ReduceOp::Sum)?),
                false => None,
            };
            let others = conditions.iter().copied().filter(|&other| other != condition);
            let (outer, inner): (Vec<_>, Vec<_>) =
                others.partition(|&other| self.exprs.vars(other).contains(frontier.kept));
            let is_apart = !self.exprs.vars_of(&outer).meets((rank..fold.axes.len()).collect());
            let is_long = self.exprs.most(fold.axes[frontier.folded].extent) > fewest;
            (is_apart && is_long).then_some((frontier, decay, outer, inner))
        });
        let Some((frontier, decay, outer, inner)) = found else { return false };

        let (axes, like) = (fold.axes[..rank].to_vec(), self.arrays[fold.target].clone());
        let target = match outer.is_empty() && !matches!(decay, Some(Decay::Exponential { .. })) {
            true => fold.target,
            false => self.declare(&like.name, like.dtype, like.extents),
        };
        let mut before = self.vars(&axes);
        before[frontier.kept] = self.exprs.linear(&[(before[frontier.kept], 1)], -frontier.step);
        let (exists, previous) = (self.inside(target, &before), self.load(target, &before));
        let total = self.load_in_place(target);
        let Decaying { kept, term, total } = match decay {
            Some(decay) => {
                self.decaying(fold, (&frontier, decay), (&inner, value), [previous, total])
            }
            None => Decaying { kept: previous, term: value, total },
        };
        let guard = self.exprs.all(inner);
        let term = self.admitted_term(fold, op, &frontier, guard, term);
        let exprs = &mut self.exprs;
        let so_far = exprs.select(exists, kept, identity);
        let (guard, value) = (exprs.bool(true), exprs.binary(op.step(), so_far, term));
        let running = Statement { target, axes, action: Action::Recur, guard, value };
        self.statements.push(running.clone());
        if target != fold.target {
            let holds = self.exprs.all(outer);
            let value = self.exprs.select(holds, total, identity);
            self.statements.push(Statement {
                target: fold.target,
                action: Action::Define,
                value,
                ..running
            });
        }
        true
    }

    /// `condition` as a frontier, if `value` is the same all along its kept axis, and the first step has no
    /// more than its own point.
    pub fn frontier(&mut self, fold: &Statement, condition: Expr, value: Expr) -> Option<Frontier> {
        let (rank, vars, exprs) = (self.rank(fold.target), self.vars(&fold.axes), &mut self.exprs);
        let Node::Binary(BinaryOp::Le, zero, slack) = *exprs.node(condition) else { return None };
        let [kept, folded] = Vec::from_iter(exprs.vars(slack).iter())[..] else { return None };
        let step = stride_along(exprs, slack, kept).filter(|step| step.abs() == 1)?;
        if exprs.as_int(zero) != Some(0)
            || exprs.reads_memory(slack)
            || !(kept + 1..=folded).contains(&rank)
            || exprs.vars(value).contains(kept)
            || stride_along(exprs, slack, folded) != Some(-step)
        {
            return None;
        }
        let first = |axis: usize| {
            if step == 1 { zero } else { exprs.linear(&[(fold.axes[axis].extent, 1)], -1) }
        };
        let firsts = [kept, folded].map(first);
        let at_first =
            exprs.substitute_with(slack, |axis| Some(firsts[usize::from(axis == folded)]));
        let lack = exprs.sub(zero, at_first);
        let admitted = exprs.linear(&[(vars[folded], 1), (slack, step)], 0);
        exprs.is_never_negative(lack).then_some(Frontier { kept, folded, step, admitted })
    }

    /// What each step adds: `value` at the admitted point, folded over any other axes, where `guard` holds.
    pub fn admitted_term(
        &mut self,
        fold: &Statement,
        op: ReduceOp,
        frontier: &Frontier,
        guard: Expr,
        value: Expr,
    ) -> Expr {
        let (rank, mut point) = (self.rank(fold.target), self.vars(&fold.axes));
        let others = VarSet::from_iter(rank..fold.axes.len()).without(VarSet::of(frontier.folded));
        point[frontier.folded] = frontier.admitted;
        let exprs = &mut self.exprs;
        let exists = exprs.in_range(frontier.admitted, fold.axes[frontier.folded].extent);
        let [guard, value] = [guard, value].map(|root| exprs.substitute(root, &point));
        let guard = exprs.and(exists, guard);
        if others.is_empty() {
            let identity = exprs.constant(op.identity(exprs.kind(value)));
            return exprs.select(guard, value, identity);
        }
        let (axes, roots) =
            self.over_only(&fold.axes, (0..rank).chain(others.iter()), &[guard, value]);
        let name = self.arrays[fold.target].name.clone();
        let terms = self.reduce(&name, op, axes, rank, roots[0], roots[1]);
        self.load_in_place(terms)
    }
}
