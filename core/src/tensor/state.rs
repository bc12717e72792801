//! The tensors of a model that its forward replaces, such as running statistics.
//!
//! A new value is a proposal until it has been computed. So it can run in the program of a training
//! step, and the old value is still there if that fails.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::catch_up::after_replacing;
use super::effects::{expect_replaceable, predates_dry_run};
use super::replay::spoil_trace;
use super::{Param, Tensor, assign_all, eval};
use crate::base::{ProcessGuard, Result, Thread, lock_process};

/// A tensor that is saved with a model and gets no gradient: what PyTorch calls a buffer. Its clones
/// are the same state.
#[derive(Clone)]
pub struct State {
    storage: Param,
    change: Arc<Mutex<Change>>,
}

#[derive(Default)]
struct Change {
    proposal: Option<Tensor>,
    /// The thread that made it.
    author: Option<Thread>,
    /// The thread of each gradient call that is running on its model. They leave the proposal lazy.
    deferrals: Vec<Thread>,
}

impl State {
    /// A state that starts as `value`, which may hold any type.
    #[track_caller]
    pub fn new(value: Tensor) -> Result<Self> {
        Ok(Self { storage: Param::of_any_type(&value, false)?, change: Arc::default() })
    }

    /// What it holds now.
    ///
    /// Outside a gradient call, this computes what was last [`set`](Self::set). If that fails, it
    /// returns the error and goes back to the value before.
    #[track_caller]
    pub fn value(&self) -> Result<Tensor> {
        if let Change { proposal: Some(proposal), deferrals, .. } = &*self.change()
            && !deferrals.is_empty()
        {
            return Ok(proposal.clone());
        }
        settle(std::slice::from_ref(self))?;
        Ok(self.storage.stored_value())
    }

    /// Replaces what it holds by a tensor of the same shape and type. In a training step, that is
    /// computed with the update, and is undone if the step fails.
    #[track_caller]
    pub fn set(&self, value: Tensor) -> Result<()> {
        expect_replaceable(&self.storage.stored_value(), "State")?;
        self.storage.expect_fit(&value)?;
        let (proposal, mut change) = (value.detach()?, self.change());
        (change.proposal, change.author) = (Some(proposal), Some(Thread::current()));
        Ok(())
    }

    fn change(&self) -> ProcessGuard<'_, Change> {
        spoil_trace();
        let mut change = lock_process(&self.change);
        // A gradient call that a fork has left behind has failed.
        if change.deferrals.extract_if(.., |thread| thread.is_left_behind()).count() > 0 {
            change.proposal = None;
        }
        change
    }

    pub(super) fn storage(&self) -> &Param {
        &self.storage
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("State").field(&self.storage.stored_value()).finish()
    }
}

/// Removes the proposals of `states`, as updates for [`assign_all`]. A dry run leaves the real ones.
pub(super) fn take_proposals(states: &[State]) -> Vec<(Param, Tensor)> {
    let take = |state: &State| {
        let proposal = state.change().proposal.take_if(|value| !predates_dry_run(value))?;
        Some((state.storage.clone(), proposal))
    };
    states.iter().filter_map(take).collect()
}

/// The proposals of `states`, which stay where they are.
pub(super) fn proposals(states: &[State]) -> impl Iterator<Item = Tensor> {
    states.iter().filter_map(|state| state.change().proposal.clone())
}

/// Computes the proposals of `states`, and stores them.
#[track_caller]
pub(super) fn settle(states: &[State]) -> Result<()> {
    let (mut own, mut foreign) = (Vec::new(), Vec::new());
    for state in states {
        let mut change = state.change();
        let Some(proposal) = change.proposal.clone().filter(|it| !predates_dry_run(it)) else {
            continue;
        };
        if change.author == Some(Thread::current()) {
            change.proposal = None;
            own.push((state.storage.clone(), proposal));
        } else if change.deferrals.is_empty() && !predates_dry_run(&state.storage.stored_value()) {
            foreign.push((state, proposal));
        }
    }
    if !own.is_empty() {
        assign_all(&own, &[])?;
    }
    settle_foreign(&foreign)
}

/// The author of these proposals may read a state at any time, and must then find the new value. So each
/// stays where it is until it has been computed, and is stored unless the author has gone on.
#[track_caller]
fn settle_foreign(proposals: &[(&State, Tensor)]) -> Result<()> {
    if proposals.is_empty() {
        return Ok(());
    }
    let outcome = eval(proposals.iter().map(|(_, proposal)| proposal));
    for (state, proposal) in proposals {
        let mut change = state.change();
        if change.proposal.take_if(|it| it.id() == proposal.id()).is_some() && outcome.is_ok() {
            after_replacing(state.storage.slot().replace(proposal));
        }
    }
    outcome
}

/// Keeps proposals lazy during a gradient call, and withdraws them unless the call succeeds.
pub(super) struct Deferral<'a> {
    states: &'a [State],
    succeeded: bool,
}

impl<'a> Deferral<'a> {
    pub fn begin(states: &'a [State]) -> Result<Self> {
        let is_idle = |state: &&State| state.change().deferrals.is_empty();
        settle(&Vec::from_iter(states.iter().filter(is_idle).cloned()))?;
        states.iter().for_each(|state| state.change().deferrals.push(Thread::current()));
        Ok(Self { states, succeeded: false })
    }

    pub fn succeed(mut self) {
        self.succeeded = true;
    }
}

impl Drop for Deferral<'_> {
    fn drop(&mut self) {
        for state in self.states {
            let mut change = state.change();
            change.deferrals.extract_if(.., |thread| *thread == Thread::current()).next();
        }
        if !self.succeeded {
            take_proposals(self.states);
        }
    }
}
