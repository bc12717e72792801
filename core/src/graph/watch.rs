//! Marks what descends from the variables of a running gradient call.
//!
//! The mark travels with the values and not with the thread, so a closure may use other threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use smallvec::SmallVec;

use super::Value;
use super::census::{current_call, set_current_call};
use crate::base::{TensorId, Thread, lock_process};

static RUNNING_CALLS: AtomicUsize = AtomicUsize::new(0);

/// Whether any gradient call is running. If not, no value need be locked to see that none is watched.
pub(super) fn any_call_runs() -> bool {
    RUNNING_CALLS.load(Ordering::Acquire) > 0
}

struct Call {
    running: AtomicBool,
    thread: Thread,
    /// Whether its variables are tensors that only its closure has been given.
    is_private: bool,
    /// Whether it is in forward mode, and so has no backward to keep anything for.
    is_forward: AtomicBool,
    /// Computed values that kept their history for this call's sake.
    kept: Mutex<Vec<Weak<Value>>>,
}

/// The gradient calls that a value matters to.
#[derive(Default)]
pub(super) struct Watchers(SmallVec<[Arc<Call>; 2]>);

impl Watchers {
    /// The running calls that any of `values` matters to.
    pub fn of(values: &[Arc<Value>]) -> Self {
        let mut watchers = Self::default();
        if any_call_runs() {
            values.iter().for_each(|value| watchers.include(&value.state().watchers));
        }
        watchers
    }

    fn running(&self) -> impl Iterator<Item = &Arc<Call>> {
        self.0
            .iter()
            .filter(|call| call.running.load(Ordering::Acquire) && !call.thread.is_left_behind())
    }

    pub fn any_running(&self) -> bool {
        self.running().next().is_some()
    }

    fn concerning_this_thread(&self) -> impl Iterator<Item = &Arc<Call>> {
        self.running().filter(|call| call.is_private || current_call().is_some())
    }

    pub fn any_concerning_this_thread(&self) -> bool {
        self.concerning_this_thread().next().is_some()
    }

    pub fn any_backward_on_this_thread(&self) -> bool {
        self.concerning_this_thread().any(|call| !call.is_forward.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn include(&mut self, other: &Self) {
        for call in other.running() {
            if !self.0.iter().any(|known| Arc::ptr_eq(known, call)) {
                self.0.push(call.clone());
            }
        }
    }

    /// Asks the running calls to drop the history of `value` when they end. False if there are none.
    pub fn remember(&self, value: &Arc<Value>) -> bool {
        self.running().map(|call| lock_process(&call.kept).push(Arc::downgrade(value))).count() > 0
    }
}

/// One gradient call, from when its variables are marked until it is dropped.
pub struct Watch {
    call: Arc<Call>,
    variables: Vec<Arc<Value>>,
    /// Values with lower ids were made before it.
    since: TensorId,
    /// Whether its thread was in no other call.
    is_outermost: bool,
}

impl Watch {
    /// A call on plain tensors. One on parameters starts with none, and [adds](Self::add) them.
    pub fn new(variables: Vec<Arc<Value>>) -> Self {
        RUNNING_CALLS.fetch_add(1, Ordering::AcqRel);
        let (running, is_private) = (AtomicBool::new(true), !variables.is_empty());
        let (thread, (is_forward, kept)) = (Thread::current(), Default::default());
        let call = Arc::new(Call { running, thread, is_private, is_forward, kept });
        variables.iter().for_each(|variable| variable.state().watchers.0.push(call.clone()));
        let (since, is_outermost) = (TensorId::fresh(), current_call().is_none());
        if is_outermost {
            set_current_call(Some(since.into()));
        }
        Self { call, variables, since, is_outermost }
    }

    /// Makes a variable of a parameter's value.
    pub fn add(&mut self, value: &Arc<Value>) {
        value.state().watchers.0.push(self.call.clone());
        self.variables.push(value.clone());
    }

    /// Tells that the call wants tangents, and no backward will follow.
    pub fn go_forward(&self) {
        self.call.is_forward.store(true, Ordering::Relaxed);
    }

    pub fn variables(&self) -> &[Arc<Value>] {
        &self.variables
    }

    pub(super) fn since(&self) -> TensorId {
        self.since
    }

    /// Whether its variables are the values of parameters, and not plain tensors.
    pub(super) fn has_parameters(&self) -> bool {
        !self.call.is_private
    }

    pub(super) fn is_among(&self, watchers: &Watchers) -> bool {
        watchers.0.iter().any(|call| Arc::ptr_eq(call, &self.call))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.call.running.store(false, Ordering::Release);
        RUNNING_CALLS.fetch_sub(1, Ordering::AcqRel);
        if self.is_outermost {
            set_current_call(None);
        }
        for variable in &self.variables {
            variable.state().watchers.0.retain(|call| !Arc::ptr_eq(call, &self.call));
        }
        let kept = std::mem::take(&mut *lock_process(&self.call.kept));
        for value in kept.iter().filter_map(Weak::upgrade) {
            if let Some(data) = value.data() {
                value.fulfil(data, None);
            }
        }
    }
}
