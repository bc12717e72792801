//! Computes pending work that no one has asked for, where it would otherwise grow without bound.
//!
//! | What grows | What is computed |
//! |---|---|
//! | A chain, such as a running total | The operands of the link that makes it too long |
//! | A list of results that is joined | Its members |
//! | A chain through gradient calls, such as a sum of gradients | Its ends, before the next call |
//! | The old parameters or the batches behind unread results | Those results |
//!
//! Only what an eager library would have stored is stored. A failure is left for whoever reads the value.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Tensor;
use super::eval::evaluate;
use crate::base::TensorId;
use crate::graph::{Backlog, Census, Kept, Value, current_call, take_most_calls, tidy_register};

/// Pending work may keep this many bytes alive.
const ALWAYS_KEPT: usize = 16 << 20;

/// A census follows this many new bytes, or so many for each application that it must look at.
const BYTES_BETWEEN_CENSUSES: usize = 4 << 20;
const BYTES_FOR_EACH_APPLICATION: usize = 16 << 10;

/// Pending work may span fewer gradient calls than this. It is also how many are taken to be in use.
const MOST_CALLS: usize = 4;

/// The bytes of all parameters that were still held when they were replaced, in any thread. It wraps.
static OUTDATED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Default)]
struct Ledger {
    /// The bytes that the thread has filled since it last looked for orphans, and when that was.
    filled: usize,
    looked: Option<TensorId>,
    /// What `OUTDATED` was when it last looked for old parameters.
    outdated: usize,
    /// When its latest gradient calls began, oldest first.
    calls: [Option<TensorId>; MOST_CALLS],
}

thread_local! {
    static LEDGER: Cell<Ledger> = Cell::default();
}

fn is_census_due(bytes: usize) -> bool {
    bytes >= BYTES_BETWEEN_CENSUSES && bytes / BYTES_FOR_EACH_APPLICATION >= tidy_register()
}

impl Tensor {
    /// The result of an application that the user has asked for.
    pub(super) fn applied(result: Arc<Value>) -> Self {
        after_applying(&result);
        Self(result)
    }
}

/// Follows each application, given any of its results.
pub(super) fn after_applying(result: &Arc<Value>) {
    if result.is_overdue
        && let Some((application, _)) = result.pending_source()
    {
        let is_new = |operand: &&Arc<Value>| {
            operand.pending_source().is_some_and(|(source, _)| !source.has_run())
        };
        compute(application.operands.iter().filter(is_new).cloned().collect());
        application.recount();
    }
    let (outdated, ledger) = (OUTDATED.load(Ordering::Relaxed), LEDGER.get());
    if is_census_due(outdated.wrapping_sub(ledger.outdated)) {
        LEDGER.set(Ledger { outdated, ..ledger });
        free(Census::outdated, |_| true);
    }
}

/// Precedes the join of `parts`. A long one is a chain in which each link would copy the whole.
pub(super) fn before_joining(parts: &[Arc<Value>]) {
    let unwatched = || parts.iter().filter(|part| !part.is_watched());
    if Backlog::are_too_many(unwatched().filter_map(|part| part.backlog())) {
        compute(unwatched().cloned().collect());
    }
}

/// Follows the replacement of parameters, of whose old values `bytes` are still held.
pub(super) fn after_replacing(bytes: usize) {
    if bytes > 0 {
        OUTDATED.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Follows an upload or a program that has filled `bytes` of new memory.
pub(super) fn after_filling(bytes: usize) {
    let mut ledger = LEDGER.get();
    ledger.filled = ledger.filled.saturating_add(bytes);
    if !is_census_due(ledger.filled) {
        return LEDGER.set(ledger);
    }
    LEDGER.set(Ledger { filled: 0, looked: Some(TensorId::fresh()), ..ledger });
    // What is recent is likely to be read soon, and belongs in the program that reads it.
    let first_recent_call = ledger.calls.iter().flatten().next().map(|&call| u64::from(call));
    let is_old = |value: &Value| {
        let latest_call = value.backlog().map_or(0, |backlog| backlog.latest_call);
        first_recent_call.is_none_or(|call| latest_call < call)
    };
    if let Some(looked) = ledger.looked {
        free(|census| census.orphans(looked), is_old);
    }
}

/// Precedes each gradient call.
pub(super) fn before_differentiating() {
    if current_call().is_some() {
        return;
    }
    let mut ledger = LEDGER.get();
    ledger.calls.rotate_left(1);
    ledger.calls[MOST_CALLS - 1] = Some(TensorId::fresh());
    LEDGER.set(ledger);
    if take_most_calls() >= MOST_CALLS {
        let mut ends = Census::of_recent().held();
        ends.retain(|end| end.backlog().is_some_and(|backlog| backlog.calls > 1));
        compute_together(&ends);
    }
}

/// Computes the `eligible` values that keep `orphans` alive, if that frees far more than it takes.
fn free(orphans: impl Fn(&Census) -> Vec<&Arc<Value>>, eligible: impl Fn(&Value) -> bool) {
    let census = Census::take();
    let orphans = orphans(&census);
    let pinned = orphans.iter().map(|orphan| orphan.ty.bytes()).fold(0, usize::saturating_add);
    if pinned < ALWAYS_KEPT {
        return;
    }
    let mut held = census.held_behind(&orphans);
    drop(census);
    held.retain(|value| eligible(value));
    if held.iter().map(|value| value.ty.bytes()).fold(0, usize::saturating_add) <= pinned / 2 {
        compute(held);
    }
}

/// One by one, since like values then share a program. But the results of a gradient call share most of
/// their work.
fn compute(values: Vec<Arc<Value>>) {
    let call = |value: &Arc<Value>| value.backlog().map_or(0, |backlog| backlog.latest_call);
    let mut values = Vec::from_iter(values.into_iter().map(|value| (call(&value), value)));
    values.sort_by_key(|&(call, _)| call);
    for alike in values.chunk_by(|a, b| a.0 == b.0 && a.0 != 0) {
        compute_together(&Vec::from_iter(alike.iter().map(|(_, value)| value.clone())));
    }
}

fn compute_together(values: &[Arc<Value>]) {
    let roots = Vec::from_iter(values.iter().filter(|value| value.is_worth_storing()));
    if evaluate(&roots, Kept::Long, None).is_err() {
        roots.iter().for_each(|root| root.give_up());
    }
}
