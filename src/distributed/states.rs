//! Keeps the states of a model the same on all ranks, though each rank sets them from its own rows.

use super::data_parallel::Share;
use super::operators::{broadcast, reduce};
use crate::prelude::*;

/// Sets each state to the mean over all rows of what was proposed for it. One that holds no floats takes
/// the proposal of the first rank with rows.
#[track_caller]
pub(super) fn set_alike(proposals: Vec<(State, Tensor)>, share: Share) -> Result<()> {
    let (states, own): (Vec<_>, Vec<_>) = proposals.into_iter().unzip();
    let mut values = broadcast("DataParallel", &own, share.leader)?;
    // The mean is taken of the differences from the leader, so that equal proposals keep their bits.
    let (mut floats, mut differences) = (Vec::new(), Vec::new());
    for (value, own) in values.iter_mut().zip(&own).filter(|(_, own)| own.dtype().is_float()) {
        // The difference from an infinity says nothing.
        let is_finite = value.abs()?.less(&(value.ones_like()? * f32::INFINITY)?)?;
        *value = is_finite.if_else(value, &value.zeros_like()?)?;
        let difference =
            (own.cast(own.dtype().precision())? - value.cast(value.dtype().precision())?)?;
        differences.push(
            share.weigh(&own.equal(value)?.if_else(&difference.zeros_like()?, &difference)?)?,
        );
        floats.push(value);
    }
    for (value, shift) in floats.into_iter().zip(reduce("DataParallel", &differences, 0)?) {
        *value = (value.cast(value.dtype().precision())? + shift)?.cast(value.dtype())?;
    }
    for (state, value) in states.iter().zip(values) {
        state.set(value)?;
    }
    Ok(())
}
