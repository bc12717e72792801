//! Makes one scatter of the gradients of several reads that select the same elements.

use crate::base::ReduceOp;
use crate::index::{Action, Formula};

/// Leaves the values of the scatter at `position` to a later one, if that alone uses its result and adds at the same
/// places. Tells whether it has.
pub fn join_to_next(formula: &mut Formula, position: usize) -> bool {
    let Formula { exprs, statements, outputs, .. } = formula;
    let first = statements[position].clone();
    let Action::Scatter { op: ReduceOp::Sum, base: None, indices } = &first.action else {
        return false;
    };
    let mut readers = statements.iter_mut().filter(|it| it.reads(exprs).contains(&first.target));
    let (Some(next), None) = (readers.next(), readers.next()) else { return false };
    let base = Some(first.target);
    if next.action != (Action::Scatter { op: ReduceOp::Sum, base, indices: indices.clone() })
        || next.extents() != first.extents()
        || outputs.contains(&first.target)
        || exprs.loads(&next.roots()).iter().any(|(array, _)| *array == first.target)
    {
        return false;
    }
    let [earlier, later] = [&first, next].map(|it| exprs.guarded(it.guard, it.value));
    (next.guard, next.value) = (exprs.or(first.guard, next.guard), exprs.add(earlier, later));
    next.action = first.action;
    statements.remove(position);
    true
}
