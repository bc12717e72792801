//! Lets the backward of a bf16 operator multiply by its rounded result, where that is the state of a recurrence.
//!
//! The forward then stores no second copy in f32, which would be twice as large. A lone factor adds no more error than
//! the rounding of the gradient does.

use super::{Action, ArrayId, Formula, Node, Statement, factors_of, replacing_reads};
use crate::base::{DType, ReduceOp};

impl Formula {
    /// This is a backward, which has those of `forward`'s outputs as inputs that it may read.
    pub(super) fn multiply_by_rounded_states(&mut self, forward: &Self) {
        let tensors =
            forward.inputs.iter().chain(&forward.outputs).filter(|&&it| forward.rank(it) > 0);
        let mut floats = tensors.map(|&it| forward.arrays[it].dtype).filter(|it| it.is_float());
        if !floats.all(|dtype| dtype == DType::BF16) {
            return;
        }
        for rounding in &forward.statements {
            if let Node::Convert(DType::BF16, read) = *self.exprs.node(rounding.value)
                && let Node::Load { array: state, .. } = *self.exprs.node(read)
                && rounding.action == Action::Define
                && self.inputs.contains(&rounding.target)
                && self.arrays[state].extents == self.arrays[rounding.target].extents
                && self.load_in_place(state) == read
                && forward
                    .statements
                    .iter()
                    .any(|it| it.target == state && it.action == Action::Recur)
            {
                self.multiply_by(rounding.target, state);
            }
        }
    }

    /// Does nothing unless that spares `state` all of its readers.
    fn multiply_by(&mut self, rounded: ArrayId, state: ArrayId) {
        let reads = |it: &Statement| it.target != state && it.reads(&self.exprs).contains(&state);
        let readers =
            Vec::from_iter((0..self.statements.len()).filter(|&at| reads(&self.statements[at])));
        let Self { exprs, statements, .. } = self;
        let only_multiplies = |&at: &usize| {
            let Statement { ref action, guard, value, .. } = statements[at];
            let value =
                if let Node::Convert(_, value) = *exprs.node(value) { value } else { value };
            let mut others = factors_of(exprs, value);
            others.retain(
                |&it| !matches!(*exprs.node(it), Node::Load { array, .. } if array == state),
            );
            others.push(guard);
            matches!(action, Action::Define | Action::Reduce(ReduceOp::Sum))
                && exprs.loads(&others).iter().all(|(array, _)| *array != state)
        };
        if readers.iter().all(only_multiplies) {
            let mut round = replacing_reads(exprs, |exprs, array, indices| {
                (array == state).then(|| exprs.load(rounded, DType::BF16, indices))
            });
            readers.into_iter().for_each(|at| statements[at].map_roots(&mut round));
        }
    }
}
