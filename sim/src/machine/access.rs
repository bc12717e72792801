//! Loads, stores, atomics and asynchronous copies.

use super::warp::{PendingCopy, Warp};
use super::{Machine, Stepped, fault};
use crate::fault::FaultKind;
use crate::kernel::{Address, MemoryAction, Space, Transfer};
use crate::launch::coordinates;
use crate::memory::{
    Access, Intent, LOCAL_WINDOW, PARAMETER_WINDOW, Payload, Problem, SHARED_WINDOW, Sharing,
};
use crate::numbers::Type;
use crate::registers::{Lanes, Mask, WARP, first_lane, lanes_in};

/// One instruction's accesses.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub space: Space,
    pub addresses: Lanes<u64>,
    pub lanes: Mask,
    pub size: usize,
    pub intent: Intent,
    /// The size of an element, and a bit for each element that is counted but not accessed.
    pub padding: Option<(usize, u8)>,
}

impl Request {
    pub fn new(warp: &Warp, address: Address, lanes: Mask, size: usize, intent: Intent) -> Self {
        let width = if address.base.wide { u64::MAX } else { u32::MAX.into() };
        let mut addresses = warp.registers.read::<u64>(address.base);
        addresses.iter_mut().for_each(|base| *base = base.wrapping_add(address.offset) & width);
        Self { space: address.space, addresses, lanes, size, intent, padding: None }
    }

    /// The part of a generic request that falls into one space.
    fn within(&self, space: Space, window: u64) -> Self {
        let in_window = |lane: &usize| match self.addresses[*lane] & !(SHARED_WINDOW - 1) {
            known @ (SHARED_WINDOW | LOCAL_WINDOW | PARAMETER_WINDOW) => known == window,
            _ => window == 0,
        };
        let lanes = lanes_in(self.lanes).filter(in_window).fold(0, |mask, lane| mask | 1 << lane);
        Self {
            space,
            lanes,
            addresses: self.addresses.map(|address| address.wrapping_sub(window)),
            ..*self
        }
    }
}

impl Machine<'_> {
    pub(super) fn memory_action(
        &mut self,
        warp: &mut Warp,
        action: &MemoryAction,
        lanes: Mask,
    ) -> Stepped {
        let mut data = [Payload::default(); WARP];
        match action {
            MemoryAction::Load(Transfer { address, element, registers, padding }, intent) => {
                let request =
                    Request::new(warp, *address, lanes, element.bytes() * registers.len(), *intent);
                let padding = (*padding != 0).then_some((element.bytes(), *padding));
                self.transfer(warp, &Request { padding, ..request }, &mut data)?;
                for (index, register) in registers.iter().enumerate() {
                    warp.registers.write(*register, lanes, &unpack(&data, index, *element));
                }
            }
            MemoryAction::Store(Transfer { address, element, registers, .. }) => {
                for (index, register) in registers.iter().enumerate() {
                    pack(&mut data, index, *element, &warp.registers.read(*register));
                }
                let size = element.bytes() * registers.len();
                self.transfer(
                    warp,
                    &Request::new(warp, *address, lanes, size, Intent::Write),
                    &mut data,
                )?;
            }
            MemoryAction::Atomic { address, ty, old, operands, update } => {
                let request = Request::new(warp, *address, lanes, ty.bytes(), Intent::Atomic);
                let [first, second] = operands.map(|operand| warp.registers.read::<u64>(operand));
                let mut values = [0; WARP];
                for lane in lanes_in(lanes) {
                    let write = Request { lanes: 1 << lane, ..request };
                    self.move_bytes(
                        warp,
                        &Request { intent: Intent::VolatileRead, ..write },
                        &mut data,
                        false,
                    )?;
                    values[lane] = ty.extend(u128::from_le_bytes(data[lane]) as u64);
                    let new = update(values[lane], ty.extend(first[lane]), ty.extend(second[lane]));
                    data[lane] = u128::from(new).to_le_bytes();
                    self.move_bytes(warp, &write, &mut data, false)?;
                }
                self.counters.atomics += u64::from(lanes.count_ones());
                warp.registers.write(*old, lanes, &values);
            }
            MemoryAction::StartCopy { to, from, size, valid } => {
                let source = Request::new(warp, *from, lanes, *size, Intent::Read);
                self.read_prefixes(warp, &source, warp.registers.read(*valid), &mut data)?;
                let target = Request::new(warp, *to, lanes, *size, Intent::Write);
                self.transfer(warp, &target, &mut data)?;
                // Until the copy is awaited its target holds nothing that may be read.
                for lane in lanes_in(lanes) {
                    if let Ok((_, written)) = self.shared.span(target.addresses[lane], *size) {
                        written.fill(0);
                    }
                }
                let groups = warp.committed_groups;
                warp.copies.push(PendingCopy {
                    lanes,
                    addresses: target.addresses,
                    size: *size,
                    groups,
                });
            }
            MemoryAction::CommitCopies => {
                lanes_in(lanes).for_each(|lane| warp.committed_groups[lane] += 1)
            }
            MemoryAction::AwaitCopies { groups_left } => {
                self.await_copies(warp, lanes, *groups_left)?
            }
        }
        Ok(())
    }

    /// Reads only the first `valid` bytes of each lane's access.
    fn read_prefixes(
        &mut self,
        warp: &mut Warp,
        request: &Request,
        valid: Lanes<u32>,
        data: &mut Lanes<Payload>,
    ) -> Stepped {
        let mut whole = 0;
        for lane in lanes_in(request.lanes) {
            if valid[lane] as usize >= request.size {
                whole |= 1 << lane;
                continue;
            }
            let mut byte = Request { lanes: 1 << lane, size: 1, ..*request };
            for target in &mut data[lane][..valid[lane] as usize] {
                let mut scratch = [Payload::default(); WARP];
                self.move_bytes(warp, &byte, &mut scratch, false)?;
                *target = scratch[lane][0];
                byte.addresses[lane] += 1;
            }
        }
        self.transfer(warp, &Request { lanes: whole, ..*request }, data)
    }

    /// A copy may land as late as its wait, so for other threads that is when it is written.
    fn await_copies(&mut self, warp: &mut Warp, lanes: Mask, groups_left: u32) -> Stepped {
        let mut copies = std::mem::take(&mut warp.copies);
        for copy in &mut copies {
            let (mut data, mut landed) = ([Payload::default(); WARP], 0);
            for lane in lanes_in(lanes & copy.lanes) {
                if warp.committed_groups[lane] - copy.groups[lane] > groups_left
                    && let Ok((bytes, _)) = self.shared.span(copy.addresses[lane], copy.size)
                {
                    data[lane][..copy.size].copy_from_slice(bytes);
                    landed |= 1 << lane;
                }
            }
            let PendingCopy { addresses, size, .. } = *copy;
            let request = Request {
                space: Space::Shared,
                addresses,
                lanes: landed,
                size,
                intent: Intent::Write,
                padding: None,
            };
            self.move_bytes(warp, &request, &mut data, false)?;
            copy.lanes &= !landed;
        }
        copies.retain(|copy| copy.lanes != 0);
        warp.copies = copies;
        Ok(())
    }

    /// Makes a request and counts it.
    pub(super) fn transfer(
        &mut self,
        warp: &mut Warp,
        request: &Request,
        data: &mut Lanes<Payload>,
    ) -> Stepped {
        self.move_bytes(warp, request, data, true)
    }

    pub(super) fn move_bytes(
        &mut self,
        warp: &mut Warp,
        request: &Request,
        data: &mut Lanes<Payload>,
        counted: bool,
    ) -> Stepped {
        let Request { space, ref addresses, lanes, size, intent, padding } = *request;
        if lanes == 0 {
            return Ok(());
        }
        if self.kernel.is_async && space == Space::Shared {
            self.proxy.access(warp, request)?;
        }
        match space {
            Space::Generic => {
                for (space, window) in [
                    (Space::Global, 0),
                    (Space::Shared, SHARED_WINDOW),
                    (Space::Local, LOCAL_WINDOW),
                    (Space::Parameter, PARAMETER_WINDOW),
                ] {
                    self.move_bytes(warp, &request.within(space, window), data, counted)?;
                }
                return Ok(());
            }
            Space::Parameter if matches!(intent, Intent::Write | Intent::Atomic) => {
                return fault(
                    first_lane(lanes),
                    FaultKind::OutOfBounds,
                    "a write to a kernel parameter".into(),
                );
            }
            _ if !counted => {}
            Space::Global if intent == Intent::Write => {
                self.counters.written.record(addresses, lanes, size)
            }
            Space::Global => self.counters.read.record(addresses, lanes, size),
            Space::Shared => self.counters.record_shared(addresses, lanes, size),
            Space::Local => {
                self.counters.local_bytes += u64::from(lanes.count_ones()) * size as u64
            }
            Space::Parameter | Space::Argument => {}
        }
        // A misaligned request goes the usual way, which refuses it.
        if let Some((element, padding)) = padding
            && lanes_in(lanes).all(|lane| addresses[lane].is_multiple_of(size as u64))
        {
            return self.read_without_padding(warp, request, element, padding, data);
        }
        match size {
            1 => self.each_lane::<1>(warp, request, data),
            2 => self.each_lane::<2>(warp, request, data),
            4 => self.each_lane::<4>(warp, request, data),
            8 => self.each_lane::<8>(warp, request, data),
            _ => self.each_lane::<16>(warp, request, data),
        }
    }

    fn read_without_padding(
        &mut self,
        warp: &mut Warp,
        request: &Request,
        size: usize,
        padding: u8,
        data: &mut Lanes<Payload>,
    ) -> Stepped {
        for offset in
            (0..request.size).step_by(size).filter(|offset| padding >> (offset / size) & 1 == 0)
        {
            let addresses = request.addresses.map(|address| address.wrapping_add(offset as u64));
            let mut parts = [Payload::default(); WARP];
            self.move_bytes(
                warp,
                &Request { addresses, size, padding: None, ..*request },
                &mut parts,
                false,
            )?;
            for lane in lanes_in(request.lanes) {
                data[lane][offset..][..size].copy_from_slice(&parts[lane][..size]);
            }
        }
        Ok(())
    }

    fn each_lane<const SIZE: usize>(
        &mut self,
        warp: &mut Warp,
        request: &Request,
        data: &mut Lanes<Payload>,
    ) -> Stepped {
        let shared = Sharing::Shared { clock: &self.clock, first_thread: warp.first_thread as u16 };
        let detect_races = self.device.detect_races;
        let detect_uninitialised =
            self.device.detect_uninitialised && request.space != Space::Argument;
        let (memory, sharing) = match request.space {
            Space::Global | Space::Generic => (&mut self.device.memory, shared),
            Space::Shared => (&mut self.shared, shared),
            Space::Parameter => (&mut self.parameters, Sharing::ReadOnly),
            Space::Local | Space::Argument => (&mut warp.local, Sharing::Private),
        };
        let Request { ref addresses, lanes, intent, .. } = *request;
        let access =
            Access { addresses, lanes, intent, sharing, detect_uninitialised, detect_races };
        let outcome = match intent {
            Intent::Write | Intent::Atomic => memory.access::<SIZE, true>(&access, data),
            _ => memory.access::<SIZE, false>(&access, data),
        };
        let Err((lane, problem)) = outcome else { return Ok(()) };
        let place = memory.describe(addresses[lane], SIZE);
        self.refuse(lane, problem, request, &place)
    }

    #[cold]
    fn refuse(&self, lane: usize, problem: Problem, request: &Request, place: &str) -> Stepped {
        let access = match request.intent {
            Intent::Read | Intent::VolatileRead => "a read",
            Intent::CachedRead => "a read, through the read-only cache,",
            Intent::Write => "a write",
            Intent::Atomic => "an atomic update",
        };
        let (kind, reason) = match problem {
            Problem::OutOfBounds => (FaultKind::OutOfBounds, String::new()),
            Problem::Misaligned => (
                FaultKind::Misaligned,
                format!(" needs an address that is a multiple of {}", request.size),
            ),
            Problem::Uninitialised => {
                (FaultKind::Uninitialised, ", which nothing has written".into())
            }
            Problem::Race(earlier) => {
                let what = if earlier.wrote { "write" } else { "read" };
                let block = coordinates(earlier.block, self.launch.grid);
                let thread = coordinates(earlier.thread.into(), self.launch.block);
                (
                    FaultKind::Race,
                    format!(" is not ordered with a {what} by block {block:?}, thread {thread:?}"),
                )
            }
        };
        fault(lane, kind, format!("{access} of {place}{reason}"))
    }
}

/// Each lane's `index`th element, extended to 64 bits.
fn unpack(data: &Lanes<Payload>, index: usize, element: Type) -> Lanes<u64> {
    let (word, shift) = (index * element.bytes() / 8 % 2, index as u32 * element.bits() % 64);
    let mut values = [0; WARP];
    for (value, payload) in values.iter_mut().zip(data) {
        *value = element.extend(u64::from_le_bytes(payload.as_chunks().0[word]) >> shift);
    }
    values
}

/// Sets each lane's `index`th element, which must be zero.
fn pack(data: &mut Lanes<Payload>, index: usize, element: Type, values: &Lanes<u64>) {
    let (word, shift) = (index * element.bytes() / 8 % 2, index as u32 * element.bits() % 64);
    let mask = u64::MAX >> (64 - element.bits());
    for (value, payload) in values.iter().zip(data) {
        let word = &mut payload.as_chunks_mut().0[word];
        *word = (u64::from_le_bytes(*word) | (value & mask) << shift).to_le_bytes();
    }
}
