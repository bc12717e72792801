//! Memory that checks every access.
//!
//! Each allocation or variable is a region in the middle of its own large slot of addresses. An
//! address therefore names its region by a shift, and an overrun lands in nothing instead of in a
//! neighbour.

mod races;

use std::ops::Range;

use crate::fault::{Fault, FaultKind};
use crate::registers::{Lanes, Mask, first_lane};
pub(crate) use races::{Clock, Conflict};
use races::{History, PAGE_BYTES, Page};

pub(crate) const GLOBAL_SLOT_BITS: u32 = 36;
/// Shared addresses must fit in 32 bits.
pub(crate) const VARIABLE_SLOT_BITS: u32 = 20;

/// A generic address is a shared, local or parameter address plus its window.
pub(crate) const SHARED_WINDOW: u64 = 1 << 60;
pub(crate) const LOCAL_WINDOW: u64 = 2 << 60;
pub(crate) const PARAMETER_WINDOW: u64 = 3 << 60;

/// The address of the `index`th region. It is aligned as promised and no better, so that code
/// which relies on luck fails.
pub(crate) fn region_address(slot_bits: u32, index: usize, alignment: usize) -> u64 {
    ((index as u64 + 1) << slot_bits) + largest_region(slot_bits) as u64 + alignment as u64
}

pub(crate) const fn largest_region(slot_bits: u32) -> usize {
    1 << (slot_bits - 2)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    /// May meet atomics without a race.
    VolatileRead,
    /// `ld.global.nc`: through a cache that does not see this launch's writes.
    CachedRead,
    Write,
    Atomic,
}

/// Why an access is refused.
#[derive(Clone, Copy)]
pub(crate) enum Problem {
    OutOfBounds,
    Misaligned,
    Uninitialised,
    Race(Conflict),
}

#[derive(Default)]
pub(crate) struct Region {
    name: String,
    address: u64,
    length: usize,
    /// `length` bytes for each copy. Local memory has a copy for each lane.
    bytes: Vec<u8>,
    /// One flag for each byte.
    written: Vec<u8>,
    pages: Vec<Page>,
}

/// One address space.
pub(crate) struct Memory {
    slot_bits: u32,
    regions: Vec<Region>,
    pub history: History,
}

/// The bytes that one lane moves; the widest access has 16.
pub(crate) type Payload = [u8; 16];

/// One warp's access to `Memory`.
pub(crate) struct Access<'a> {
    pub addresses: &'a Lanes<u64>,
    pub lanes: Mask,
    pub intent: Intent,
    pub sharing: Sharing<'a>,
    pub detect_uninitialised: bool,
    pub detect_races: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Sharing<'a> {
    /// Each lane has its own copy.
    Private,
    ReadOnly,
    Shared {
        clock: &'a Clock,
        first_thread: u16,
    },
}

impl Region {
    /// Serves `lanes` in order until one points outside this region, and returns those left.
    #[inline(always)]
    fn access<const SIZE: usize, const WRITES: bool>(
        &mut self,
        history: &mut History,
        access: &Access,
        mut lanes: Mask,
        data: &mut Lanes<Payload>,
    ) -> Result<Mask, (usize, Problem)> {
        let Access { addresses, intent, sharing, detect_uninitialised, detect_races, .. } = *access;
        let (base, last_offset) = (self.address, self.length - SIZE);
        let lane_stride = if matches!(sharing, Sharing::Private) { self.length } else { 0 };
        let (bytes, written, pages) =
            (&mut self.bytes[..], &mut self.written[..], &mut self.pages[..]);
        let mut previous = [usize::MAX; 2];
        while lanes != 0 {
            let lane = first_lane(lanes);
            let offset = addresses[lane].wrapping_sub(base) as usize;
            if offset > last_offset {
                break;
            }
            if !addresses[lane].is_multiple_of(SIZE as u64) {
                return Err((lane, Problem::Misaligned));
            }
            let start = offset + lane * lane_stride;
            let (bytes, written) =
                (&mut bytes[start..start + SIZE], &mut written[start..start + SIZE]);
            let value = &mut data[lane][..SIZE];
            let changes_bytes = WRITES && bytes != value;
            if WRITES {
                bytes.copy_from_slice(value);
                written.copy_from_slice(&[1; SIZE]);
            } else {
                value.copy_from_slice(bytes);
            }
            // The history keeps two readers at most, so a broadcast's others tell it nothing.
            if let Sharing::Shared { clock, first_thread } = sharing
                && (WRITES || previous != [offset; 2])
            {
                let accessor = (clock, first_thread + lane as u16);
                let page = &mut pages[offset / PAGE_BYTES];
                let conflict =
                    history.record::<SIZE, WRITES>(page, offset, accessor, intent, changes_bytes);
                if let Some(conflict) = conflict.filter(|_| detect_races) {
                    return Err((lane, Problem::Race(conflict)));
                }
            }
            if written != [1; SIZE] && detect_uninitialised {
                return Err((lane, Problem::Uninitialised));
            }
            previous = [previous[1], offset];
            lanes &= lanes - 1;
        }
        Ok(lanes)
    }
}

impl Memory {
    pub fn new(slot_bits: u32) -> Self {
        Self { slot_bits, regions: Vec::new(), history: History::default() }
    }

    pub fn add(&mut self, name: String, length: usize, alignment: usize, copies: usize) -> u64 {
        let address = region_address(self.slot_bits, self.regions.len(), alignment);
        self.regions.push(Region {
            name,
            address,
            length,
            bytes: vec![0; length * copies],
            written: vec![0; length * copies],
            pages: vec![Page::default(); length.div_ceil(PAGE_BYTES)],
        });
        address
    }

    /// Frees the region that starts at `address`, and returns its length. Its slot is never
    /// reused, so a stale pointer stays an error.
    pub fn remove(&mut self, address: u64) -> Option<usize> {
        let slot = self.slot(address);
        let region = self.regions.get_mut(slot)?;
        (region.address == address && region.length > 0).then(|| {
            let freed = Region { name: "a freed allocation".into(), address, ..Region::default() };
            std::mem::replace(region, freed).length
        })
    }

    /// Makes every byte unwritten, as at the start of a block or thread.
    pub fn reset(&mut self) {
        self.history.forget();
        self.regions.iter_mut().for_each(|region| region.written.fill(0));
    }

    #[inline(always)]
    fn slot(&self, address: u64) -> usize {
        ((address >> self.slot_bits) as usize).wrapping_sub(1)
    }

    #[inline(always)]
    fn locate(&self, address: u64, size: usize) -> Option<(usize, Range<usize>)> {
        let slot = self.slot(address);
        let region = self.regions.get(slot)?;
        let start = address.checked_sub(region.address)? as usize;
        let end = start.checked_add(size).filter(|end| *end <= region.length)?;
        Some((slot, start..end))
    }

    /// Reads into `data` or writes from it, and stops at the first lane that has a problem.
    pub fn access<const SIZE: usize, const WRITES: bool>(
        &mut self,
        access: &Access,
        data: &mut Lanes<Payload>,
    ) -> Result<(), (usize, Problem)> {
        let mut lanes = access.lanes;
        while lanes != 0 {
            // Lanes nearly always share a region, so it is looked up once for all that follow.
            let first = first_lane(lanes);
            let (slot, _) =
                self.locate(access.addresses[first], SIZE).ok_or((first, Problem::OutOfBounds))?;
            lanes = self.regions[slot].access::<SIZE, WRITES>(
                &mut self.history,
                access,
                lanes,
                data,
            )?;
        }
        Ok(())
    }

    /// Takes the payload that was just written at `address` for ordered with all that follows.
    pub fn forget_write(&mut self, address: u64) {
        if let Some((slot, bytes)) = self.locate(address, size_of::<Payload>()) {
            self.history
                .forget_write(&self.regions[slot].pages[bytes.start / PAGE_BYTES], bytes.start);
        }
    }

    /// The bytes and their written flags, for transfers that no thread makes.
    pub fn span(&mut self, address: u64, size: usize) -> Result<(&mut [u8], &mut [u8]), Fault> {
        let Some((slot, range)) = self.locate(address, size) else {
            let detail = format!("a transfer of {}", self.describe(address, size));
            return Err(Fault::new(FaultKind::OutOfBounds, detail));
        };
        let region = &mut self.regions[slot];
        Ok((&mut region.bytes[range.clone()], &mut region.written[range]))
    }

    pub fn fill(&mut self, address: u64, data: &[u8]) -> Result<(), Fault> {
        let (bytes, written) = self.span(address, data.len())?;
        bytes.copy_from_slice(data);
        written.fill(1);
        Ok(())
    }

    pub fn describe(&self, address: u64, size: usize) -> String {
        let Some(region) = self.regions.get(self.slot(address)) else {
            return format!(
                "{size} bytes at {address:#x}, which is near no allocation or variable"
            );
        };
        let offset = address.wrapping_sub(region.address) as i64;
        let Region { name, length, address, .. } = region;
        format!("{size} bytes at offset {offset} of {name} ({length} bytes at {address:#x})")
    }
}
