//! Memory that checks every access.
//!
//! Each allocation or variable is a region in the middle of its own large slot of addresses. An
//! address therefore names its region by a shift, and an overrun lands in nothing instead of in a
//! neighbour.

mod races;

use std::ops::Range;

use crate::fault::{Fault, FaultKind};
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

/// One thread's access to `Memory`.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub address: u64,
    pub intent: Intent,
    /// Which copy of the region.
    pub copy: usize,
    /// The time and the thread, unless the memory is private or read-only.
    pub accessor: Option<(&'a Clock, u16)>,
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

    /// Reads into `value` or writes from it. An access that is uninitialised or races still
    /// happens, so that the caller may choose to go on.
    #[inline(always)]
    pub fn access<const SIZE: usize>(
        &mut self,
        access: Access,
        value: &mut [u8; SIZE],
    ) -> Result<(), Problem> {
        let (slot, range) = self.locate(access.address, SIZE).ok_or(Problem::OutOfBounds)?;
        if !access.address.is_multiple_of(SIZE as u64) {
            return Err(Problem::Misaligned);
        }
        let region = &mut self.regions[slot];
        let start = range.start + access.copy * region.length;
        let bytes = &mut region.bytes[start..start + SIZE];
        let written = &mut region.written[start..start + SIZE];
        let (mut changes_bytes, mut initialised) = (false, true);
        if matches!(access.intent, Intent::Write | Intent::Atomic) {
            changes_bytes = bytes != value;
            bytes.copy_from_slice(value);
            written.copy_from_slice(&[1; SIZE]);
        } else {
            value.copy_from_slice(bytes);
            initialised = written == [1; SIZE];
        }
        if let Some(accessor) = access.accessor {
            let page = &mut region.pages[range.start / PAGE_BYTES];
            let conflict = self.history.record::<SIZE>(
                page,
                range.start,
                accessor,
                access.intent,
                changes_bytes,
            );
            if let Some(conflict) = conflict {
                return Err(Problem::Race(conflict));
            }
        }
        if initialised { Ok(()) } else { Err(Problem::Uninitialised) }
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
