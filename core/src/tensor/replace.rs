//! Gives several parameters new values at once, or none.

use std::sync::Arc;

use super::catch_up::{after_filling, after_replacing};
use super::effects::{DRY_RUN_UPDATE, predates_dry_run};
use super::eval::evaluate;
use super::param::Slot;
use super::{Param, Tensor};
use crate::base::{Error, NoFork, ProcessGuard, Result};
use crate::graph::{Kept, Snapshot, Value, tidy_register};

/// New values for distinct parameters, while they are being computed.
pub(super) struct Replacement<'a> {
    updates: &'a [(Param, Tensor)],
    /// The address of each parameter, and its position in `updates`. They are locked in this order, so
    /// that two replacements cannot deadlock.
    order: Vec<(usize, usize)>,
    /// Empty until the first overwrite. The locks then keep other threads from taking an old value.
    slots: Vec<ProcessGuard<'a, Slot>>,
}

impl<'a> Replacement<'a> {
    #[track_caller]
    fn new(updates: &'a [(Param, Tensor)]) -> Result<Self> {
        let mut order = Vec::from_iter(updates.iter().map(|(param, _)| param.address()).zip(0..));
        order.sort_unstable();
        if order.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::invalid("Param", "one update gives a parameter two values"));
        }
        let _no_fork = NoFork::begin();
        for (param, new) in updates {
            let slot = param.slot();
            slot.expect_fit(new)?;
            if predates_dry_run(&slot.value) {
                return Err(Error::message(DRY_RUN_UPDATE));
            }
        }
        Ok(Self { updates, order, slots: Vec::new() })
    }

    /// Offers the old buffers to the new values, and gives the leaves that are replaced.
    pub fn offer(&self, snapshot: &mut Snapshot) -> Vec<usize> {
        let _no_fork = NoFork::begin();
        let pair = |(param, new): &'a (Param, Tensor)| {
            Some((snapshot.leaf_of(&param.slot().value.0)?, &new.0))
        };
        let pairs = Vec::from_iter(self.updates.iter().filter_map(pair));
        snapshot.offer_replacements(pairs.iter().copied());
        pairs.into_iter().map(|(leaf, _)| leaf).collect()
    }

    /// Locks the parameters until they have been replaced, and shows their old values.
    pub fn lock(&mut self) -> impl Iterator<Item = &Arc<Value>> {
        if self.slots.is_empty() {
            self.slots.extend(self.order.iter().map(|&(_, at)| self.updates[at].0.slot()));
        }
        self.slots.iter().map(|slot| &slot.value.0)
    }

    /// Stores the new values, and gives the bytes of the old ones that something still holds.
    #[track_caller]
    fn store(mut self) -> usize {
        _ = self.lock();
        let mut held = 0;
        for (slot, &(_, at)) in self.slots.iter_mut().zip(&self.order) {
            held += slot.replace(&self.updates[at].1);
        }
        held
    }
}

/// Computes new values for distinct parameters, and the tensors in `alongside`, as one program. It
/// works in place where nothing else holds an old value. If it fails, no parameter has changed.
#[track_caller]
pub fn assign_all(updates: &[(Param, Tensor)], alongside: &[Tensor]) -> Result<()> {
    let mut replacement = Replacement::new(updates)?;
    let roots = alongside.iter().chain(updates.iter().map(|(_, new)| new));
    let roots = Vec::from_iter(roots.map(|tensor| &tensor.0));
    let filled = evaluate(&roots, Kept::Escaped, Some(&mut replacement))?;
    after_replacing(replacement.store());
    tidy_register();
    after_filling(filled);
    Ok(())
}
