//! Adds to a program's targets the values on its way that someone still holds, and would need again.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::value::address;
use super::watch::Watchers;
use super::{Backlog, Control, Snapshot, Status, Step, Value, ValueId};
use crate::index::Primitive;

/// A tensor that this many pending pieces hold is worth its memory.
const MANY_PIECES: usize = 8;

/// Which held values a program stores, beside those that it would otherwise compute anew every time: an
/// updated tensor, such as a cache, and one whose other pieces are yet to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    /// No others, for most are variables that are merely in scope.
    Shared,
    /// What a gradient call has made and let out, such as a recurrent state. It would keep the old
    /// parameters alive.
    Escaped,
    /// All that has much work behind it, where pending work is cut.
    Long,
}

impl Snapshot {
    /// Adds the results of the loops that a gradient call has yet to reverse. Its backward would otherwise run
    /// each loop again, for the residuals.
    pub(super) fn keep_residuals(&mut self) {
        let is_loop = |step: &Step| {
            step.operation.region.as_ref().is_some_and(|it| it.control != Control::Checkpoint)
        };
        let is_awaited = |it: &&Arc<Value>| it.ty.dtype.is_float() && it.is_differentiated();
        let steps = &self.graph.steps;
        let Some(device) = self.targets.iter().find(is_awaited).map(|it| it.device) else { return };
        if !steps.iter().any(is_loop) || steps.iter().any(|step| step.operation.order > 0) {
            return;
        }
        let awaited = self.targets.iter().zip(&self.graph.outputs).filter(|(it, _)| is_awaited(it));
        let reached = self.graph.reached_from(awaited.map(|(_, &output)| output));
        let mut found = Vec::new();
        for (step, application) in self.applications.iter().enumerate() {
            if !is_loop(&steps[step]) || !reached.results[step].contains(&true) {
                continue;
            }
            let watchers = Watchers::of(&application.operands);
            let mut results = self.graph.results_of(step);
            let spare = steps[step].operation.region.as_ref().map_or(0, |region| region.spare);
            results.truncate(results.len() - spare);
            for (result, id) in results.into_iter().enumerate() {
                let value = watchers
                    .any_concerning_this_thread()
                    .then(|| application.result(result, device));
                if let Some(value) = value.filter(|it| it.status() == Status::Pending) {
                    watchers.hold((address(application), result), &value);
                    found.extend(self.output_of(&value).is_none().then_some((value, id)));
                }
            }
        }
        found.into_iter().for_each(|(value, id)| self.add_target(value, id));
    }

    pub(super) fn keep(&mut self, kept: Kept) {
        let is_window =
            |step: &&Step| matches!(step.operation.primitive, Some(Primitive::DynamicSlice { .. }));
        let is_lasting = |step: &Step| step.operation.is_update() || step.operation.gives_list;
        let steps = &self.graph.steps;
        if kept == Kept::Shared && !steps.iter().any(|step| is_lasting(step) || is_window(&step)) {
            return;
        }
        let cut = FxHashSet::from_iter(steps.iter().filter(is_window).map(|it| it.operands[0]));
        let places = self.graph.places();
        let mut uses = vec![0; places.count];
        let operands = steps.iter().flat_map(|step| &step.operands);
        operands.for_each(|&id| uses[places.of(id)] += 1);
        self.graph.outputs.iter().for_each(|&id| uses[places.of(id)] = usize::MAX);
        let is_wanted = |id, others, backlog: Backlog| {
            others >= MANY_PIECES && cut.contains(&id)
                || kept == Kept::Escaped && backlog.calls > 0
                || kept == Kept::Long && backlog.is_long()
        };
        let mut found = Vec::new();
        for (step, application) in (0..).zip(&self.applications) {
            for (result, held) in (0..).zip(application.results()) {
                let id = ValueId::Result { step, result };
                let others = held.strong_count().saturating_sub(uses[places.of(id)]);
                if others > 0
                    && !application.operation.only_spreads()
                    && let Some(value) = held.upgrade()
                    && let Some(backlog) = value.backlog()
                    && (is_lasting(&steps[step as usize]) || is_wanted(id, others, backlog))
                {
                    found.push((value, id));
                }
            }
        }
        found.into_iter().for_each(|(value, id)| self.add_target(value, id));
    }
}
