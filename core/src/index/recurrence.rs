//! Statements that read their own target, a constant step away.

use super::derivative::{Adjoint, adjoints_of_reads};
use super::{Action, ArrayId, Expr, Formula, Node, Statement, VarSet};

/// The order in which a recurrence must visit one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    Up,
    Down,
}

impl Formula {
    /// For each read of a recurrence's own target, its indices less the statement's variables.
    pub fn steps_of(&self, statement: &Statement) -> Vec<Vec<Option<i64>>> {
        let step = |(axis, &index): (usize, &Expr)| {
            let sum = self.exprs.as_sum(index);
            let is_own = match sum.terms[..] {
                [(term, 1)] => self.exprs.as_var(term) == Some(axis),
                [] => self.exprs.as_int(statement.axes[axis].extent) == Some(1),
                _ => false,
            };
            is_own.then_some(sum.constant)
        };
        let reads = self.exprs.loads(&[statement.value]).into_iter();
        let own = reads.filter(|(array, _)| *array == statement.target);
        own.map(|(_, indices)| indices.iter().enumerate().map(step).collect()).collect()
    }

    /// The direction in which `statement` must run along one of its axes, if it matters.
    pub fn sweep(&self, statement: &Statement, axis: usize) -> Option<Sweep> {
        if statement.action != Action::Recur {
            return None;
        }
        let steps = self.steps_of(statement).into_iter().filter_map(|steps| steps[axis]);
        steps.into_iter().find(|&step| step != 0).map(|step| match step < 0 {
            true => Sweep::Up,
            false => Sweep::Down,
        })
    }

    /// The first axis along which every read of a recurrence steps. All points of one step along it can then
    /// be computed side by side.
    pub fn leading_axis(&self, statement: &Statement) -> Option<usize> {
        let steps = self.steps_of(statement);
        let leads = |&axis: &usize| steps.iter().all(|steps| steps[axis].is_some_and(|it| it != 0));
        (0..statement.axes.len()).find(leads).filter(|_| !steps.is_empty())
    }

    /// The other axes that such a recurrence steps along. They need no order, but cannot be cut into tiles.
    pub fn abreast(&self, statement: &Statement) -> VarSet {
        let leading = (statement.action == Action::Recur).then(|| self.leading_axis(statement));
        let Some(leading) = leading.flatten() else { return VarSet::default() };
        let steps = |&axis: &usize| axis != leading && self.sweep(statement, axis).is_some();
        (0..statement.axes.len()).filter(steps).collect()
    }

    /// The element of a recurrence whose read at `indices` finds the current one.
    pub(super) fn reader_in_recurrence(
        &mut self,
        statement: &Statement,
        indices: &[Expr],
    ) -> Vec<Expr> {
        let vars = self.vars(&statement.axes);
        let mirrored = |(var, &index)| self.exprs.linear(&[(var, 2), (index, -1)], 0);
        vars.into_iter().zip(indices).map(mirrored).collect()
    }

    /// Completes the gradient of a recurrence's target. `direct` is what other statements gave it; each
    /// element also gets a share from the elements that read it, so this is a recurrence that runs the
    /// opposite way. Only the elements where `runs` holds give one.
    pub(super) fn gradient_through_recurrence(
        &mut self,
        statement: &Statement,
        runs: Expr,
        direct: ArrayId,
    ) -> ArrayId {
        let Statement { target, value, .. } = *statement;
        let like = self.arrays[direct].clone();
        let gradient = self.declare(&like.name, like.dtype, like.extents);
        let seed = Adjoint { guard: runs, value: self.load_in_place(gradient) };
        let stored = self.load_in_place(target);
        let mut total = self.load_in_place(direct);
        for (read, adjoint) in adjoints_of_reads(&mut self.exprs, value, Some(stored), seed) {
            if let Node::Load { array, indices, .. } = self.exprs.node(read).clone()
                && array == target
            {
                let reader = self.reader_in_recurrence(statement, &indices);
                let [guard, share] =
                    [adjoint.guard, adjoint.value].map(|expr| self.exprs.substitute(expr, &reader));
                let exists = self.inside(target, &reader);
                let guard = self.exprs.and(exists, guard);
                let share = self.exprs.guarded(guard, share);
                total = self.exprs.add(total, share);
            }
        }
        self.statements.push(Statement { target: gradient, value: total, ..statement.clone() });
        gradient
    }
}
