//! Shared memory as the tensor cores and the copy engine see it.
//!
//! They see an ordinary store only after a `fence.proxy.async`, threads see a bulk copy only after they have waited for
//! it, and both read at some time before they are awaited.

use std::collections::HashMap;

use super::access::Request;
use super::warp::Warp;
use super::{Machine, Stepped, fault};
use crate::fault::FaultKind;
use crate::kernel::Space;
use crate::memory::{Intent, Payload};
use crate::registers::{Mask, WARP, lanes_in};

/// They move this many bytes at least.
pub(super) const CHUNK: u64 = size_of::<Payload>() as u64;

/// One bit for each warp of a block.
type Warps = u32;

enum Pending {
    /// The `writers` have yet to fence. Once a barrier has passed, each other warp may do that for itself.
    Stored { writers: Warps, is_behind_barrier: bool, fenced: Warps },
    /// The bulk copy with this number, and who has seen it end.
    Copied { copy: u64, seen: Warps },
}

/// What stands between some chunks of a block's shared memory and their readers.
#[derive(Default)]
pub(super) struct Proxy(HashMap<u64, Pending>);

/// Chunks that must stay as they are until an operation is awaited.
#[derive(Default)]
pub(super) struct Held {
    addresses: Vec<u64>,
    pub chunks: Vec<Payload>,
}

impl Warp {
    fn bit(&self) -> Warps {
        1 << (self.first_thread / WARP)
    }
}

impl Proxy {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn fence(&mut self, warp: &Warp) {
        self.0.retain(|_, pending| {
            let Pending::Stored { writers, is_behind_barrier, fenced } = pending else {
                return true;
            };
            *writers &= !warp.bit();
            *fenced |= if *is_behind_barrier { warp.bit() } else { 0 };
            *writers != 0
        });
    }

    pub fn pass_barrier(&mut self) {
        self.0.retain(|_, pending| match pending {
            Pending::Stored { is_behind_barrier, .. } => {
                *is_behind_barrier = true;
                true
            }
            Pending::Copied { seen, .. } => *seen == 0,
        });
    }

    pub fn start_copy(&mut self, addresses: &[u64], copy: u64) {
        self.0
            .extend(addresses.iter().map(|&address| (address, Pending::Copied { copy, seen: 0 })));
    }

    pub fn see_copies(&mut self, warp: &Warp, copies: &[u64]) {
        for pending in self.0.values_mut() {
            if let Pending::Copied { copy, seen } = pending
                && copies.contains(copy)
            {
                *seen |= warp.bit();
            }
        }
    }

    /// Notes an access of a thread, or one that it has asked for.
    pub fn access(&mut self, warp: &Warp, request: &Request) -> Stepped {
        for lane in lanes_in(request.lanes) {
            let address = request.addresses[lane] & !(CHUNK - 1);
            let mut writers = warp.bit();
            match self.0.get(&address) {
                Some(Pending::Copied { seen, .. }) if seen & warp.bit() == 0 => {
                    let detail = format!(
                        "a bulk copy to {address:#x} has not been awaited at its `mbarrier`"
                    );
                    return fault(lane, FaultKind::Unawaited, detail);
                }
                Some(&Pending::Stored { writers: earlier, fenced: 0, .. }) => writers |= earlier,
                _ => {}
            }
            if matches!(request.intent, Intent::Write | Intent::Atomic) {
                self.0.insert(
                    address,
                    Pending::Stored { writers, is_behind_barrier: false, fenced: 0 },
                );
            }
        }
        Ok(())
    }
}

impl Machine<'_> {
    /// Moves whole chunks for a thread of `warp`, whose lanes stand in for the engine.
    pub(super) fn move_chunks(
        &mut self,
        warp: &mut Warp,
        (space, intent): (Space, Intent),
        addresses: &[u64],
        chunks: &mut [Payload],
    ) -> Stepped {
        self.clock.synchronise_warp();
        for (addresses, chunks) in addresses.chunks(WARP).zip(chunks.chunks_mut(WARP)) {
            let mut data = [Payload::default(); WARP];
            data[..chunks.len()].copy_from_slice(chunks);
            let request = Request {
                space,
                addresses: std::array::from_fn(|lane| addresses.get(lane).copied().unwrap_or(0)),
                lanes: Mask::MAX >> (WARP - addresses.len()),
                size: CHUNK as usize,
                intent,
                padding: None,
            };
            self.move_bytes(warp, &request, &mut data, space == Space::Global)?;
            chunks.copy_from_slice(&data[..chunks.len()]);
        }
        self.clock.synchronise_warp();
        Ok(())
    }

    /// Starts to read shared memory.
    pub(super) fn hold(&mut self, warp: &mut Warp, addresses: Vec<u64>) -> Stepped<Held> {
        let mut chunks = vec![Payload::default(); addresses.len()];
        self.move_chunks(warp, (Space::Shared, Intent::Read), &addresses, &mut chunks)?;
        for address in &addresses {
            if matches!(self.proxy.0.get(address), Some(Pending::Stored { fenced, .. }) if fenced & warp.bit() == 0)
            {
                let detail = format!("no `fence.proxy.async` follows the store to {address:#x}");
                return fault(0, FaultKind::Unfenced, detail);
            }
        }
        Ok(Held { addresses, chunks })
    }

    /// Ends that. The reading may have been this late.
    pub(super) fn release(&mut self, warp: &mut Warp, held: &Held) -> Stepped {
        let mut chunks = held.chunks.clone();
        self.move_chunks(warp, (Space::Shared, Intent::Read), &held.addresses, &mut chunks)?;
        let Some(at) = chunks.iter().zip(&held.chunks).position(|(now, then)| now != then) else {
            return Ok(());
        };
        let address = held.addresses[at];
        fault(
            0,
            FaultKind::Unawaited,
            format!("{address:#x} was overwritten before its reader was awaited"),
        )
    }
}
