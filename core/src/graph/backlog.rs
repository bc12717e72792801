//! Measures the pending work behind each value, and sees when a loop keeps adding to it.
//!
//! Where the work is cut depends on the calls that made it alone, so the cuts of a loop repeat, and so
//! do its programs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashSet;

use super::{Application, Operation, Origin, Snapshot, Value, ValueId};
use crate::index::{Action, Primitive};

/// Work of this many steps is computed. The forward of a large model has somewhat fewer.
const MOST_STEPS: u32 = 2048;

/// The same for what follows a gradient call, which is mostly an update that belongs in its program.
const MOST_STEPS_AFTER_GRADIENTS: u32 = 16 * MOST_STEPS;

/// One line may feed itself this many times, as that of a running total does.
const MOST_LAPS: u16 = 64;

/// Work of fewer steps costs little to repeat, and may be meant to stay lazy, as a mask is.
const FEW_STEPS: u32 = 32;

/// A sum over this many elements is too much to repeat for each piece that is taken of what follows it.
const MANY_ELEMENTS: usize = 1 << 14;

/// A piece is at least this many times smaller than its whole.
const SMALL_SHARE: usize = 8;

/// A whole of this many bytes may be stored for its pieces, even if it is larger than what it is made from.
const FEW_BYTES: usize = 16 << 20;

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
        let uncounted = operation.inlined_body().map_or(0, |body| body.steps.len() as u32);
        Self { signature, uncounted, is_stuck: operation.communicates(), ..Self::default() }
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

    /// Whether even a piece of its results may take a pass over much data.
    fn is_costly(&self) -> bool {
        let mut actions = self.operation.formula.statements.iter().map(|it| &it.action);
        let folds = |it: &_| {
            matches!(
                it,
                Action::Reduce(_) | Action::Scatter { .. } | Action::Recur | Action::Sort { .. }
            )
        };
        self.operands.iter().any(|operand| operand.ty.elements() >= MANY_ELEMENTS)
            && (self.operation.is_opaque() || actions.any(folds))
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

    /// What it is a pending broadcast of, or else itself.
    pub(super) fn unspread(mut self: Arc<Self>) -> Arc<Self> {
        while let Some((source, _)) = self.pending_source()
            && matches!(source.operation.primitive, Some(Primitive::Broadcast(_)))
        {
            self = source.operands[0].clone();
        }
        self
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

    /// The costly values that an earlier program has computed on the way, and of which this one wants only
    /// a piece, such as a batch of normalised data. Each piece would cost as much as the whole.
    pub fn sampled(&self) -> Vec<Arc<Value>> {
        use Primitive::{Cast, Detach, Permute, Reshape};
        if !self.applications.iter().any(|application| application.has_run()) {
            return Vec::new();
        }
        let input_bytes = self.graph.leaves.iter().map(|leaf| leaf.ty.bytes());
        let most_bytes = input_bytes.fold(FEW_BYTES, usize::saturating_add);
        // For each step, whether it is old and has costly work behind it, and the whole that it is a new view of.
        let (mut is_costly, mut viewed) = (Vec::<bool>::new(), Vec::<Option<&Arc<Value>>>::new());
        let mut wholes = Vec::new();
        for (step, application) in self.applications.iter().enumerate() {
            let (has_run, operation) = (application.has_run(), &application.operation);
            let (mut follows_costly, mut view_of) = (false, None);
            for (value, id) in self.operands_of(step) {
                let ValueId::Result { step: source, .. } = id else { continue };
                let source = source as usize;
                follows_costly |= is_costly[source];
                let is_whole = || {
                    let is_dear =
                        |it: Backlog| it.calls == 0 && (is_costly[source] || it.is_long());
                    self.applications[source].has_run()
                        && value.backlog().is_some_and(is_dear)
                        && value.ty.bytes() <= most_bytes
                        && value.is_worth_storing()
                        && !value.is_watched()
                };
                let whole = || viewed[source].or_else(|| is_whole().then_some(value));
                let Some(whole) = (!has_run).then(whole).flatten() else { continue };
                let piece = whole.ty.elements() / SMALL_SHARE;
                if matches!(operation.primitive, Some(Reshape(_) | Permute(_) | Cast(_) | Detach)) {
                    view_of = Some(whole);
                } else if operation.results.iter().all(|result| result.elements() <= piece) {
                    wholes.push(whole.clone());
                }
            }
            is_costly.push(has_run && (follows_costly || application.is_costly()));
            viewed.push(view_of);
        }
        wholes
    }

    /// Notes that its program has run.
    pub fn mark_as_run(&self) {
        self.applications.iter().for_each(|it| it.has_run.store(true, Ordering::Relaxed));
    }
}
