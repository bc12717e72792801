//! Adds to a program's targets the values on its way that someone still holds, and would need again.

use rustc_hash::FxHashSet;

use super::{Backlog, Snapshot, Step, ValueId};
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
