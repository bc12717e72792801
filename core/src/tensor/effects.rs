//! Refuses to change a model from code that only pretends to run.
//!
//! A loop's body is called once whatever the number of trips, and a dry run computes nothing. A change
//! that either made to something outside it would be wrong, and would last.

use super::Tensor;
use super::control::loop_depth;
use super::replay::spoil_trace;
use crate::base::{Error, Result};
use crate::capture;

pub(super) const DRY_RUN_UPDATE: &str =
    "a dry run would destroy the parameters that it updates; make the model inside the dry run";

/// Fails inside more than `depth` loops, or a trace. `what` is the thing that would change.
#[track_caller]
pub fn expect_no_deeper_than(depth: usize, what: &'static str) -> Result<()> {
    if spoil_trace() {
        return Err(Error::invalid(what, "it cannot change while a `Replay` traces"));
    }
    if loop_depth() <= depth {
        return Ok(());
    }
    let message = "it cannot change in the body of `scan` or `repeat`, which is called once and not \
        on each trip; put what changes in the carry, or use a Rust loop";
    Err(Error::invalid(what, message))
}

/// Fails unless a parameter or state that holds `old` may take a new value.
#[track_caller]
pub fn expect_replaceable(old: &Tensor, what: &'static str) -> Result<()> {
    expect_no_deeper_than(0, what)?;
    if predates_dry_run(old) { Err(Error::invalid(what, DRY_RUN_UPDATE)) } else { Ok(()) }
}

/// Whether this thread is in a dry run, and `tensor` was made before it.
pub fn predates_dry_run(tensor: &Tensor) -> bool {
    capture::dry_run().is_some_and(|dry_run| tensor.0.birth() < dry_run.since)
}
