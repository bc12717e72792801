//! The bulk copy engine, and the barriers in memory that count its bytes.

use super::access::Request;
use super::proxy::{CHUNK, Held};
use super::warp::Warp;
use super::{Machine, Stepped, fault};
use crate::fault::FaultKind;
use crate::kernel::hopper::{Bulk, Transaction};
use crate::kernel::{Address, Space};
use crate::memory::{Intent, Payload};
use crate::registers::{Mask, Register, WARP, lanes_in};
use crate::tensor_map::{TensorMap, swizzled};

/// An `mbarrier`.
#[derive(Default)]
pub(super) struct MemoryBarrier {
    arrivals: u32,
    /// What the current phase still waits for.
    missing_arrivals: u32,
    missing_bytes: i64,
    phase: u32,
    /// The copies that count towards the current phase, and those of the last.
    copies: Vec<u64>,
    finished: Vec<u64>,
}

impl MemoryBarrier {
    fn advance(&mut self) {
        if (self.missing_arrivals, self.missing_bytes) == (0, 0) {
            (self.phase, self.missing_arrivals) = (self.phase + 1, self.arrivals);
            self.finished = std::mem::take(&mut self.copies);
        }
    }
}

/// A copy out of shared memory that has not been awaited.
pub(super) struct PendingStore {
    lane: usize,
    /// How many groups its lane has committed since.
    age: u32,
    source: Held,
}

/// One chunk of a box: where it lies in both memories, and how many of its bytes are inside the tensor.
struct Piece {
    shared: u64,
    global: u64,
    inside: usize,
}

fn address_of(warp: &Warp, address: Address, lane: usize) -> u64 {
    Request::new(warp, address, 1 << lane, 0, Intent::Read).addresses[lane]
}

fn pieces(map: &TensorMap, corner: &[i64], start: u64) -> Vec<Piece> {
    let rows: u64 = map.box_extents[1..].iter().product();
    let (first, end) =
        (corner[0] * map.element_bytes as i64, (map.extents[0] * map.element_bytes) as i64);
    let piece = |offset: u64| {
        let (mut row, column) =
            (offset / map.row_bytes(), first + (offset % map.row_bytes()) as i64);
        let (mut global, mut exists) = (map.address.wrapping_add_signed(column), column >= 0);
        for (axis, &stride) in (1..).zip(&map.strides) {
            let index = corner[axis] + (row % map.box_extents[axis]) as i64;
            exists &= (0..map.extents[axis] as i64).contains(&index);
            global = global.wrapping_add(stride.wrapping_mul(index as u64));
            row /= map.box_extents[axis];
        }
        let inside = if exists { (end - column).clamp(0, CHUNK as i64) as usize } else { 0 };
        Piece { shared: swizzled(start + offset, map.swizzle_bytes), global, inside }
    };
    (0..rows * map.row_bytes()).step_by(CHUNK as usize).map(piece).collect()
}

impl Machine<'_> {
    /// Tells whether some lane has found a phase unfinished, and should let other warps run.
    pub(super) fn bulk(&mut self, warp: &mut Warp, action: &Bulk, lanes: Mask) -> Stepped<bool> {
        let mut must_wait = false;
        match *action {
            Bulk::Fence => self.proxy.fence(warp),
            Bulk::Barrier(address, ref transaction) => {
                for lane in lanes_in(lanes) {
                    must_wait |=
                        self.transact(warp, lane, address_of(warp, address, lane), transaction)?;
                }
            }
            Bulk::Copy { shared, map, ref corner, barrier } => {
                for lane in lanes_in(lanes) {
                    let pieces = self.box_of(warp, lane, [shared, map], corner)?;
                    match barrier {
                        Some(barrier) => {
                            self.load_box(warp, lane, &pieces, address_of(warp, barrier, lane))?
                        }
                        None => self.store_box(warp, lane, &pieces)?,
                    }
                }
            }
            Bulk::Commit => warp.stores.iter_mut().for_each(|it| it.age += lanes >> it.lane & 1),
            Bulk::Await { groups_left } => {
                let is_due =
                    |it: &mut PendingStore| lanes >> it.lane & 1 == 1 && it.age > groups_left;
                for store in Vec::from_iter(warp.stores.extract_if(.., is_due)) {
                    self.release(warp, &store.source)?;
                }
            }
        }
        Ok(must_wait)
    }

    fn memory_barrier(&mut self, lane: usize, address: u64) -> Stepped<&mut MemoryBarrier> {
        match self.memory_barriers.get_mut(&address) {
            Some(barrier) => Ok(barrier),
            None => fault(
                lane,
                FaultKind::Uninitialised,
                format!("there is no `mbarrier` at {address:#x}"),
            ),
        }
    }

    fn transact(
        &mut self,
        warp: &mut Warp,
        lane: usize,
        address: u64,
        transaction: &Transaction,
    ) -> Stepped<bool> {
        let own = |register| warp.registers.read::<u32>(register)[lane];
        let (intent, operand) = match *transaction {
            Transaction::Start { arrivals } => (Intent::Write, own(arrivals)),
            Transaction::End => (Intent::Write, 0),
            Transaction::Arrive { bytes: operand } | Transaction::Test { parity: operand, .. } => {
                (Intent::Read, own(operand))
            }
        };
        // As a plain access, so that a barrier must lie between its start or its end and each use.
        let request = Request {
            space: Space::Shared,
            addresses: [address; WARP],
            lanes: 1 << lane,
            size: 8,
            intent,
            padding: None,
        };
        self.move_bytes(warp, &request, &mut [[operand as u8 | 1; 16]; WARP], false)?;
        match *transaction {
            Transaction::Start { .. } => {
                let barrier = MemoryBarrier {
                    arrivals: operand,
                    missing_arrivals: operand,
                    ..Default::default()
                };
                self.memory_barriers.insert(address, barrier);
            }
            Transaction::End => _ = self.memory_barriers.remove(&address),
            Transaction::Arrive { .. } => {
                let barrier = self.memory_barrier(lane, address)?;
                let Some(missing) = barrier.missing_arrivals.checked_sub(1) else {
                    let detail = format!(
                        "the phase of the `mbarrier` at {address:#x} has had all of its arrivals"
                    );
                    return fault(lane, FaultKind::Unawaited, detail);
                };
                barrier.missing_arrivals = missing;
                barrier.missing_bytes += i64::from(operand);
                barrier.advance();
                self.events += 1;
            }
            Transaction::Test { done, .. } => {
                let is_done = self.memory_barrier(lane, address)?.phase % 2 != operand % 2;
                warp.registers.write(done, 1 << lane, &[is_done; WARP]);
                if is_done {
                    self.proxy.see_copies(warp, &self.memory_barriers[&address].finished);
                }
                return Ok(!is_done);
            }
        }
        Ok(false)
    }

    fn box_of(
        &mut self,
        warp: &mut Warp,
        lane: usize,
        [shared, map]: [Address; 2],
        corner: &[Register],
    ) -> Stepped<Vec<Piece>> {
        let [start, map] = [shared, map].map(|address| address_of(warp, address, lane));
        let corner = Vec::from_iter(
            corner.iter().map(|&it| i64::from(warp.registers.read::<i32>(it)[lane])),
        );
        let addresses =
            Vec::from_iter((map..).step_by(CHUNK as usize).take(TensorMap::BYTES / CHUNK as usize));
        let mut bytes = vec![Payload::default(); addresses.len()];
        self.move_chunks(warp, (Space::Generic, Intent::Read), &addresses, &mut bytes)?;
        let Some(decoded) =
            TensorMap::decode(bytes.as_flattened()).filter(|it| it.extents.len() == corner.len())
        else {
            let detail = format!("there is no tensor map of {} axes at {map:#x}", corner.len());
            return fault(lane, FaultKind::Uninitialised, detail);
        };
        if map % 64 != 0
            || start % 128 != 0
            || corner[0] * decoded.element_bytes as i64 % CHUNK as i64 != 0
        {
            let detail = format!(
                "a bulk copy needs its map ({map:#x}) at a multiple of 64 bytes, its box in shared memory ({start:#x}) \
                 at one of 128, and its corner {corner:?} at one of 16"
            );
            return fault(lane, FaultKind::Misaligned, detail);
        }
        Ok(pieces(&decoded, &corner, start))
    }

    /// Moves the bytes of a box that are inside its tensor.
    fn move_global(
        &mut self,
        warp: &mut Warp,
        intent: Intent,
        pieces: &[Piece],
        chunks: &mut [Payload],
    ) -> Stepped {
        let whole =
            Vec::from_iter((0..pieces.len()).filter(|&at| pieces[at].inside == CHUNK as usize));
        let (addresses, mut data): (Vec<_>, Vec<_>) =
            whole.iter().map(|&at| (pieces[at].global, chunks[at])).unzip();
        self.move_chunks(warp, (Space::Global, intent), &addresses, &mut data)?;
        whole.into_iter().zip(data).for_each(|(at, moved)| chunks[at] = moved);
        for (piece, chunk) in pieces.iter().zip(chunks).filter(|(it, _)| it.inside < CHUNK as usize)
        {
            let addresses = std::array::from_fn(|byte| piece.global.wrapping_add(byte as u64));
            let request = Request {
                space: Space::Global,
                addresses,
                lanes: (1 << piece.inside) - 1,
                size: 1,
                intent,
                padding: None,
            };
            let mut bytes = std::array::from_fn(|byte| [chunk[byte % chunk.len()]; 16]);
            self.transfer(warp, &request, &mut bytes)?;
            *chunk = std::array::from_fn(|byte| bytes[byte][0]);
        }
        Ok(())
    }

    fn load_box(
        &mut self,
        warp: &mut Warp,
        lane: usize,
        pieces: &[Piece],
        barrier: u64,
    ) -> Stepped {
        let mut chunks = vec![Payload::default(); pieces.len()];
        self.move_global(warp, Intent::Read, pieces, &mut chunks)?;
        let addresses = Vec::from_iter(pieces.iter().map(|piece| piece.shared));
        self.move_chunks(warp, (Space::Shared, Intent::Write), &addresses, &mut chunks)?;
        // From here on the `mbarrier` orders it, which the clock knows nothing of.
        addresses.iter().for_each(|&address| self.shared.forget_write(address));
        self.events += 1;
        let copy = self.events;
        self.proxy.start_copy(&addresses, copy);
        let barrier = self.memory_barrier(lane, barrier)?;
        barrier.missing_bytes -= CHUNK as i64 * pieces.len() as i64;
        barrier.copies.push(copy);
        barrier.advance();
        Ok(())
    }

    fn store_box(&mut self, warp: &mut Warp, lane: usize, pieces: &[Piece]) -> Stepped {
        let source = self.hold(warp, pieces.iter().map(|piece| piece.shared).collect())?;
        self.move_global(warp, Intent::Write, pieces, &mut source.chunks.clone())?;
        warp.stores.push(PendingStore { lane, age: 0, source });
        Ok(())
    }
}
