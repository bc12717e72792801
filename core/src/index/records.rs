//! The ties of a maximum or minimum over all earlier positions, or all later ones.
//!
//! While such an extreme stays the same, it keeps the ties that it had, and a new record has only its own. So the
//! ties are folded step by step, where comparing each value with each result would take a square of points.

use super::derivative::Adjoint;
use super::ties::attains;
use super::{Action, ArrayId, Expr, Formula, Frontier, Statement, VarSet};
use crate::base::ReduceOp;

/// So few terms are folded in about the time of one step that waits for the last.
pub const FEW_TERMS: usize = 16;

pub(super) struct Records<'a> {
    fold: &'a Statement,
    frontier: Frontier,
    /// Whether a point that a step admits is a tie there.
    is_tie: Expr,
    /// Whether there is a step before this one, with the same extreme.
    stays: Expr,
}

impl<'a> Records<'a> {
    /// Appends what finds those of `fold`, if it runs along a long axis.
    pub fn of(formula: &mut Formula, fold: &'a Statement) -> Option<Self> {
        let folded = VarSet::from_iter(formula.rank(fold.target)..fold.axes.len());
        let mut conditions = formula.exprs.conjuncts(fold.guard);
        let (edge, frontier) = conditions
            .iter()
            .find_map(|&it| Some((it, formula.frontier(fold, it, fold.value)?)))?;
        // The others tell which results are needed, but the steps between those count too.
        let (exprs, length) = (&mut formula.exprs, fold.axes[frontier.folded].extent);
        conditions.retain(|&it| it != edge && exprs.vars(it).meets(folded));
        if exprs.vars_of(&conditions).contains(frontier.kept)
            || !exprs.is_size(length)
            || exprs.most(length) <= FEW_TERMS
        {
            return None;
        }
        let counts = exprs.all(conditions);
        let guard = exprs.and(edge, counts);
        let extreme = formula.extreme_again(&Statement { guard, ..fold.clone() });
        let own = formula.load_in_place(extreme);
        let (exists, before) = step_away(formula, extreme, frontier.kept, -frontier.step);
        let exprs = &mut formula.exprs;
        let [ties, stays] = [fold.value, before].map(|value| attains(exprs, value, own));
        let (is_tie, stays) = (exprs.and(counts, ties), exprs.and(exists, stays));
        Some(Self { fold, frontier, is_tie, stays })
    }

    /// Appends the fold by `op` of `term` over the ties of each result, where `guard` holds.
    pub fn fold(&self, formula: &mut Formula, op: ReduceOp, guard: Expr, term: Expr) -> ArrayId {
        let guard = formula.exprs.and(self.is_tie, guard);
        let term = formula.admitted_term(self.fold, op, &self.frontier, guard, term);
        self.run(formula, op, term, false)
    }

    /// The fold at only the points that each step admits, and the gradient of their values. `seed` is that of each tie
    /// of a result.
    pub fn shares(&self, formula: &mut Formula, seed: Adjoint) -> (Statement, Adjoint) {
        let Frontier { folded, admitted, .. } = self.frontier;
        let all = VarSet::from_iter(formula.rank(self.fold.target)..self.fold.axes.len());
        let exprs = &mut formula.exprs;
        let mut tests = exprs.conjuncts(seed.guard);
        tests.retain(|&it| !exprs.vars(it).meets(all));
        let (is_read, zero, one) = (exprs.all(tests), exprs.int(0), exprs.int(1));
        let exists = exprs.in_range(admitted, self.fold.axes[folded].extent);
        let mut guard = exprs.and(exists, self.is_tie);
        let [share, read] = [seed.value, one].map(|value| exprs.guarded(is_read, value));
        if !exprs.is(is_read, true) {
            let reads = self.run(formula, ReduceOp::Sum, read, true);
            let reads = formula.load_in_place(reads);
            let is_read = formula.exprs.less(zero, reads);
            guard = formula.exprs.and(guard, is_read);
        }
        let total = self.run(formula, ReduceOp::Sum, share, true);
        let roots =
            [guard, self.fold.value].map(|it| self.frontier.at_admitted(&mut formula.exprs, it));
        let others = (0..self.fold.axes.len()).filter(|&axis| axis != folded);
        let (axes, roots) = formula.over_only(&self.fold.axes, others, &roots);
        let steps = Statement { axes, guard: roots[0], value: roots[1], ..self.fold.clone() };
        (steps, Adjoint { guard: roots[0], value: formula.load_in_place(total) })
    }

    /// Appends the fold of `term` over the steps with the same extreme, up to each or else from each on.
    fn run(&self, formula: &mut Formula, op: ReduceOp, term: Expr, looks_ahead: bool) -> ArrayId {
        let Frontier { kept, step, .. } = self.frontier;
        let axes = self.fold.axes[..formula.rank(self.fold.target)].to_vec();
        let kind = formula.exprs.kind(term);
        let dtype = kind.dtype(formula.precision());
        let target = formula.declare("ties", dtype, formula.extents(self.fold.target));
        let (exists, other) =
            step_away(formula, target, kept, if looks_ahead { step } else { -step });
        let exprs = &mut formula.exprs;
        let own = exprs.var(kept, axes[kept].extent);
        let later = exprs.linear(&[(own, 1)], if looks_ahead { step } else { 0 });
        let stays = exprs.substitute_with(self.stays, |axis| (axis == kept).then_some(later));
        let (stays, identity) = (exprs.and(exists, stays), exprs.constant(op.identity(kind)));
        let so_far = exprs.select(stays, other, identity);
        let (guard, value) = (exprs.bool(true), exprs.binary(op.step(), so_far, term));
        formula.statements.push(Statement { target, axes, action: Action::Recur, guard, value });
        target
    }
}

/// Whether `array` has an element so far along `axis` from a statement's own, and that element.
fn step_away(formula: &mut Formula, array: ArrayId, axis: usize, step: i64) -> (Expr, Expr) {
    let mut indices = formula.vars(&formula.axes_of(array));
    indices[axis] = formula.exprs.linear(&[(indices[axis], 1)], step);
    (formula.inside(array, &indices), formula.load(array, &indices))
}
