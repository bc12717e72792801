//! Measures the pending work behind each value, and sees when a loop keeps adding to it.
//!
//! Where the work is cut depends on the calls that made it alone, so the cuts of a loop repeat, and so
//! do its programs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashSet;

use super::{Application, Operation, Origin, Snapshot, Value, ValueId};

/// Work of this many steps is computed. The forward of a large model has somewhat fewer.
const MOST_STEPS: u32 = 2048;

/// The same for what follows a gradient call, which is mostly an update that belongs in its program.
const MOST_STEPS_AFTER_GRADIENTS: u32 = 16 * MOST_STEPS;

/// One line may feed itself this many times, as that of a running total does.
const MOST_LAPS: u16 = 64;

/// Work of fewer steps costs little to repeat, and may be meant to stay lazy, as a mask is.
const FEW_STEPS: u32 = 32;

/// What tells the applications of one line from all others, whatever their shapes.
type Signature = usize;

fn signature(operation: &Operation, origin: Origin) -> Signature {
    let site = std::ptr::from_ref(origin.site).addr();
    site ^ (operation.name.as_ptr().addr() + operation.order).rotate_left(usize::BITS / 2)
}

/// The pending work behind one value.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    /// At most its number of applications, without those of gradient calls.
    steps: u32,
    /// Of those, the ones that no reader has counted yet. So work that is shared counts once.
    uncounted: u32,
    /// How many applications in a row have had the signature of the last.
    laps: u16,
    signature: Signature,
    /// That of the application at which the work was last cut.
    anchor: Option<Signature>,
    /// How many gradient calls it passes through, and when the last of them began.
    pub calls: u16,
    pub latest_call: u64,
    /// Whether only the user may have it computed: it has no contents, needs other ranks, or has failed.
    pub is_stuck: bool,
}

impl Backlog {
    /// That of an application, before its operands are [added](Self::add).
    pub(super) fn of(operation: &Operation, origin: Origin) -> Self {
        let signature = signature(operation, origin);
        Self { signature, is_stuck: operation.communicates(), ..Self::default() }
    }

    pub(super) fn add(&mut self, operand: &mut Self) {
        self.steps = self.steps.max(operand.steps);
        self.uncounted = self.uncounted.saturating_add(std::mem::take(&mut operand.uncounted));
        if operand.signature == self.signature {
            self.laps = self.laps.max(operand.laps.saturating_add(1));
        }
        self.anchor = self.anchor.or(operand.anchor);
        self.is_stuck |= operand.is_stuck;
        self.add_calls(operand.calls, operand.latest_call);
    }

    fn add_calls(&mut self, calls: u16, latest: u64) {
        let (own, other) = ((self.latest_call, self.calls), (latest, calls));
        let (older, newer) = (own.min(other), own.max(other));
        let through_older = older.1.saturating_add(u16::from(older.0 != newer.0));
        (self.latest_call, self.calls) = (newer.0, newer.1.max(through_older));
    }

    /// Counts the application itself, which may be a part of the gradient call that began at `call`.
    pub(super) fn finish(&mut self, call: Option<u64>) {
        match call {
            Some(call) => self.add_calls(1, call),
            None => {
                self.uncounted = self.uncounted.saturating_add(1);
                self.steps = self.steps.saturating_add(1).max(self.uncounted);
            }
        }
    }

    /// That of one result. Only the first has anything left to count.
    pub(super) fn share(&mut self) -> Self {
        Self { uncounted: std::mem::take(&mut self.uncounted), ..*self }
    }

    /// Whether the application's operands should be computed now.
    pub(super) fn is_overdue(&self) -> bool {
        let is_in_phase = self.anchor.is_none_or(|anchor| anchor == self.signature);
        match self.calls {
            _ if self.is_stuck => false,
            0 => self.laps >= MOST_LAPS || self.steps >= MOST_STEPS << u32::from(!is_in_phase),
            _ => self.steps >= MOST_STEPS_AFTER_GRADIENTS,
        }
    }

    /// Whether some values are too much work for one program. A gradient call counts as no small step.
    pub fn are_too_many(backlogs: impl Iterator<Item = Self>) -> bool {
        let (mut steps, mut last_call) = (0u32, 0);
        for backlog in backlogs {
            let is_new_call = std::mem::replace(&mut last_call, backlog.latest_call) != last_call;
            steps = steps.saturating_add(if is_new_call { FEW_STEPS } else { backlog.uncounted });
        }
        steps >= MOST_STEPS
    }

    /// Whether it is too much to do twice.
    pub fn is_long(&self) -> bool {
        self.steps > FEW_STEPS || self.calls > 0
    }
}

impl Application {
    fn signature(&self) -> Signature {
        signature(&self.operation, self.origin)
    }

    /// Whether a program has run it, on the way to something else.
    pub fn has_run(&self) -> bool {
        self.has_run.load(Ordering::Relaxed)
    }

    /// The work behind it as it is now. It may be a part of the gradient call that began at `call`.
    pub(super) fn backlog(&self, call: Option<u64>) -> Backlog {
        let mut backlog = Backlog::of(&self.operation, self.origin);
        self.operands.iter().for_each(|operand| operand.state().add_to(&mut backlog));
        backlog.finish(call);
        backlog
    }

    /// Measures its results' backlog again, now that the work has been cut here.
    pub fn recount(&self) {
        let mut backlog = self.backlog(None);
        backlog.anchor = Some(backlog.signature);
        for result in self.results().iter().filter_map(|result| result.upgrade()) {
            result.state().backlog = backlog.share();
        }
    }
}

impl Value {
    /// The pending work behind it, if it is pending.
    pub fn backlog(&self) -> Option<Backlog> {
        let state = self.state();
        state.data.is_none().then_some(state.backlog)
    }

    /// Leaves it, and what is made from it, for the user to compute.
    pub fn give_up(&self) {
        self.state().backlog.is_stuck = true;
    }

    /// Whether it may be computed unasked. A broadcast could be far larger than all else in the program.
    pub fn is_worth_storing(&self) -> bool {
        let state = self.state();
        let (None, Some((source, _))) = (&state.data, &state.source) else { return false };
        !state.backlog.is_stuck && !source.operation.only_spreads()
    }
}

impl Snapshot {
    /// The values that a loop carries from one turn into this one: earlier programs have computed them
    /// on the way, and their lines occur again in the new work. Each turn would repeat all before it.
    pub fn carried(&self) -> Vec<Arc<Value>> {
        if !self.applications.iter().any(|application| application.has_run()) {
            return Vec::new();
        }
        let new = self.applications.iter().filter(|application| !application.has_run());
        let lines = FxHashSet::from_iter(new.map(|application| application.signature()));
        let (mut is_old_turn, mut carried) = (Vec::<bool>::new(), Vec::new());
        for (step, application) in self.applications.iter().enumerate() {
            let is_from_old_turn = |&(_, id): &(&Arc<Value>, ValueId)| matches!(id, ValueId::Result { step, .. } if is_old_turn[step as usize]);
            let old = Vec::from_iter(self.operands_of(step).filter(is_from_old_turn));
            let is_spread = !old.is_empty() && application.operation.only_spreads();
            let has_run = application.has_run();
            if !has_run && !is_spread {
                carried.extend(old.iter().map(|&(value, _)| value.clone()));
            }
            is_old_turn.push(
                is_spread
                    || has_run && (!old.is_empty() || lines.contains(&application.signature())),
            );
        }
        carried
    }

    /// Notes that its program has run.
    pub fn mark_as_run(&self) {
        self.applications.iter().for_each(|it| it.has_run.store(true, Ordering::Relaxed));
    }
}
