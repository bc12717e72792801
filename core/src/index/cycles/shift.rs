//! Lines up the members of a cycle whose indices start at different steps.
//!
//! An axis counts from its own start. So in `let a[t: 1..T] = h[t]`, position `p` of `a` reads position `p + 1` of `h`,
//! which seems to look ahead. Such a member moves along, into a longer array that starts with zeros.

use std::ops::Range;

use super::steps::Steps;
use crate::base::BinaryOp;
use crate::index::{Action, Formula, Statement, replacing_reads};

impl Formula {
    /// The same results from a cycle in which no read looks ahead, if moving some members achieves that.
    pub(super) fn lined_up(&self, cycle: Range<usize>) -> Option<Self> {
        let mut formula = self.clone();
        let (Steps { mut members, axes, .. }, shifts) =
            Steps::shifted(&mut formula, self.statements[cycle.clone()].to_vec())?;
        let mut views = Vec::new();
        for (member, (axis, shift)) in axes.into_iter().zip(shifts).enumerate() {
            if shift == 0 {
                continue;
            }
            let (old, mut like) =
                (members[member].target, self.arrays[members[member].target].clone());
            like.extents[axis] = formula.exprs.linear(&[(like.extents[axis], 1)], shift);
            let (dtype, extent) = (like.dtype, like.extents[axis]);
            let new = formula.arrays.push(like);
            let (axes, guard) = (formula.axes_of(old), formula.exprs.bool(true));
            let value = formula.load_in_place(old);
            formula.arrays[old].is_averaged = false;
            let view = views.push_mut(Statement {
                target: old,
                axes,
                action: Action::Define,
                guard,
                value,
            });
            for reader in members.iter_mut().chain([view]) {
                reader.map_roots(replacing_reads(&mut formula.exprs, |exprs, array, indices| {
                    (array == old).then(|| {
                        let mut indices = indices.to_vec();
                        indices[axis] = exprs.linear(&[(indices[axis], 1)], shift);
                        exprs.load(new, dtype, &indices)
                    })
                }));
            }

            let (own, exprs) = (&mut members[member], &mut formula.exprs);
            let (place, zero) = (exprs.var(axis, extent), exprs.int(0));
            let before = exprs.linear(&[(place, 1)], -shift);
            own.map_roots(|root| exprs.substitute_with(root, |at| (at == axis).then_some(before)));
            let exists = exprs.binary(BinaryOp::Le, zero, before);
            match own.action {
                Action::Reduce(_) => own.guard = exprs.and(exists, own.guard),
                _ => own.value = exprs.guarded(exists, own.value),
            }
            (own.target, own.axes[axis].extent) = (new, extent);
        }
        Steps::of(&mut formula, members.clone())?;
        formula.statements.splice(cycle, members.into_iter().chain(views));
        Some(formula)
    }
}
