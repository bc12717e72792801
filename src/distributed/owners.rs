//! Shares an optimizer's state out among the ranks, a whole parameter at a time.
//!
//! Every rank records every update, but updates are lazy, and each computes only its own. So it works for
//! any rule, also one that looks across a parameter. What a rank keeps for the others' parameters are
//! zeros that are never computed.
#![expect(clippy::mutable_key_type, reason = "a parameter hashes by its identity")]

use rustc_hash::FxHashMap;
use std::cmp::Reverse;

use super::World;
use super::operators::broadcast;
use crate::__private::ranks::{Parallel, apply_parallel};
use crate::Grads;
use crate::optim::Memory;
use crate::prelude::*;

/// Which rank updates each parameter. One that is not listed is updated by all.
#[derive(Debug)]
pub(crate) struct Owners {
    rank: usize,
    owner_of: FxHashMap<Param, usize>,
}

impl Owners {
    /// The largest parameters go first, each to the rank that has least so far.
    pub(super) fn assign(world: World, model: &(impl Module + ?Sized)) -> Self {
        let size = |param: &Param| param.stored_value().elements();
        let mut params = Vec::from_iter(model.parameters().into_iter().map(|(_, param)| param));
        params.sort_by_key(|param| (param.is_frozen(), Reverse(size(param))));
        let (mut loads, mut owner_of) = (vec![0; world.size()], FxHashMap::default());
        for param in params {
            let owner = (0..loads.len()).min_by_key(|&rank| loads[rank]).unwrap_or(0);
            loads[owner] += size(&param);
            owner_of.insert(param, owner);
        }
        Self { rank: world.rank(), owner_of }
    }

    /// Frees what is kept for the parameters of other ranks.
    #[track_caller]
    pub fn drop_others(&self, memories: &mut FxHashMap<Param, Memory>) -> Result<()> {
        for (param, memory) in memories {
            if self.owner_of.get(param).is_some_and(|&owner| owner != self.rank) {
                for tensor in &mut memory.tensors {
                    *tensor = Param::new(tensor.stored_value().zeros_like()?)?;
                }
            }
        }
        Ok(())
    }

    /// Cuts an update down to this rank's part, and takes the other parameters from their owners.
    /// `values` ends with each parameter of `grads`, each followed by `memories` more values.
    #[track_caller]
    pub fn divide(
        &self,
        values: &mut Vec<(Param, Tensor)>,
        grads: &Grads,
        memories: usize,
    ) -> Result<()> {
        let updates = values.split_off(values.len() - grads.iter().count() * (1 + memories));
        let (mut params, mut roots, mut sent) = (Vec::new(), Vec::new(), Vec::new());
        let mut kept = Vec::new();
        for ((param, gradient), update) in grads.iter().zip(updates.chunks(1 + memories)) {
            let Some(&owner) = self.owner_of.get(param) else {
                values.extend_from_slice(update);
                continue;
            };
            if owner == self.rank {
                kept.extend_from_slice(&update[1..]);
            }
            // The gradient is not sent. It stands in so that this rank, too, helps to add it up.
            sent.push(if owner == self.rank { &update[0].1 } else { gradient }.clone());
            params.push(param.clone());
            roots.push(owner);
        }
        let received = apply_parallel("a sharded optimizer", Parallel::Broadcast { roots }, &sent)?;
        values.extend(params.into_iter().zip(received));
        // Collectives are found by walking back from the values in order, so what differs between the
        // ranks must come last.
        values.extend(kept);
        Ok(())
    }

    /// The owner's version of `kept`, which is one of the tensors kept for `param`. It comes in the
    /// host's memory, since all of them together might not fit on a GPU.
    #[track_caller]
    pub fn fetch(&self, param: &Param, kept: Tensor) -> Result<Tensor> {
        let Some(&owner) = self.owner_of.get(param) else { return Ok(kept) };
        // Computing the zeros that this rank keeps would make them last.
        let own = if owner == self.rank { kept } else { kept.zeros_like()? };
        let whole =
            broadcast("the checkpoint of a sharded optimizer", &[own], owner)?.swap_remove(0);
        whole.eval()?;
        if let Device::Cuda(_) = whole.device() { whole.to_device(Device::Cpu) } else { Ok(whole) }
    }
}
