//! Gives the copy of a steady weight memory of its own, which outlasts the run.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Location;
use super::parts::KeptCopy;
use super::scope::Scope;
use crate::fuse::Call;

impl Scope<'_, '_> {
    /// The position among the plan's copies of the one that `call` makes, if it makes one.
    pub(super) fn keep_copy(&mut self, call: &Call) -> Option<usize> {
        let (kernel, whole) = (&self.unit.fused.kernels[call.kernel], &self.unit.fused.whole);
        let ([input], [statement], []) =
            (&kernel.formula.inputs[..], &self.statements(call)[..], &call.sizes[..])
        else {
            return None;
        };
        let (weight, target) = (call.arrays[*input], statement.target);
        let is_kept = whole.provenance[target].is_kept && whole.provenance[weight].is_steady;
        let (true, Some(Location::Input(input)), None) =
            (is_kept, self.locations[weight], self.locations[target])
        else {
            return None;
        };
        let mut hasher = DefaultHasher::new();
        kernel.anonymous().hash(&mut hasher);
        let view = self.builder.new_view();
        self.locations[target] = Some(Location::View(view));
        let copy = KeptCopy {
            input,
            key: hasher.finish(),
            view,
            bytes: self.type_of(target).bytes(),
            name: super::describe(self.formula, target, &[]),
            maker: self.maker(target),
        };
        self.builder.plan.copies.push(copy);
        Some(self.builder.plan.copies.len() - 1)
    }
}
