//! The traffic that decides a kernel's speed on real hardware.

use crate::registers::{Lanes, Mask, WARP, lanes_in};

const SECTOR_BYTES: u64 = 32;
const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// Global-memory traffic in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Instructions executed, a warp at a time.
    pub requests: u64,
    /// Bytes requested. Lanes of one request that share an address count once.
    pub bytes: u64,
    /// Bytes touched at least once in a launch: the traffic behind a perfect cache.
    pub distinct_bytes: u64,
    /// 32-byte sectors that the requests touch.
    pub sectors: u64,
    /// The sectors that the same requests would touch if each were contiguous and aligned.
    pub ideal_sectors: u64,
}

impl Traffic {
    pub(crate) fn record(&mut self, addresses: &Lanes<u64>, mask: Mask, size: usize) {
        let mut buffer = [0; WARP];
        let sorted = sorted_addresses(addresses, mask, &mut buffer);
        let bytes = (sorted.chunk_by(|a, b| a == b).count() * size) as u64;
        let sectors = sorted.chunk_by(|a, b| a / SECTOR_BYTES == b / SECTOR_BYTES);
        self.requests += 1;
        self.bytes += bytes;
        self.sectors += sectors.count() as u64;
        self.ideal_sectors += bytes.div_ceil(SECTOR_BYTES);
    }
}

/// What one launch did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Instructions executed, a warp at a time.
    pub instructions: u64,
    /// Loads from global memory.
    pub read: Traffic,
    /// Stores to global memory.
    pub written: Traffic,
    /// Atomic operations, a thread at a time.
    pub atomics: u64,
    /// Shared-memory instructions, a warp at a time.
    pub shared_requests: u64,
    /// Extra passes through shared memory, taken because lanes met in one bank.
    pub bank_conflicts: u64,
    /// Bytes moved to and from local memory.
    pub local_bytes: u64,
    /// Barriers passed, a block at a time.
    pub barriers: u64,
    /// Tensor-core instructions, a warp at a time. A `wgmma` counts for each eight of its columns.
    pub mma: u64,
}

impl Counters {
    /// Every counter, under the name that the log and `optaskSimCounter` use.
    pub fn named(&self) -> [(&'static str, u64); 17] {
        [
            ("instructions", self.instructions),
            ("read_requests", self.read.requests),
            ("read_bytes", self.read.bytes),
            ("read_distinct_bytes", self.read.distinct_bytes),
            ("read_sectors", self.read.sectors),
            ("read_ideal_sectors", self.read.ideal_sectors),
            ("write_requests", self.written.requests),
            ("write_bytes", self.written.bytes),
            ("write_distinct_bytes", self.written.distinct_bytes),
            ("write_sectors", self.written.sectors),
            ("write_ideal_sectors", self.written.ideal_sectors),
            ("atomics", self.atomics),
            ("shared_requests", self.shared_requests),
            ("bank_conflicts", self.bank_conflicts),
            ("local_bytes", self.local_bytes),
            ("barriers", self.barriers),
            ("mma", self.mma),
        ]
    }

    /// One pass serves 128 bytes: a warp of 4-byte accesses, half a warp of 8-byte ones, or a
    /// quarter of 16-byte ones. Only lanes of the same pass can conflict.
    pub(crate) fn record_shared(&mut self, addresses: &Lanes<u64>, mask: Mask, size: usize) {
        let width = size.max(BANK_BYTES);
        let lanes_per_pass = BANKS * BANK_BYTES / width;
        self.shared_requests += 1;
        for first in (0..WARP).step_by(lanes_per_pass) {
            let pass = mask & (Mask::MAX >> (WARP - lanes_per_pass)) << first;
            let mut buffer = [0; WARP];
            let mut depth = [0_u8; BANKS];
            let mut previous = None;
            for address in sorted_addresses(addresses, pass, &mut buffer) {
                let word = *address as usize / BANK_BYTES;
                // A wide access is aligned, so its first bank stands for all of them.
                depth[word % BANKS] += u8::from(previous.replace(word) != Some(word));
            }
            let deepest = depth.into_iter().max().unwrap_or(0);
            self.bank_conflicts += u64::from(deepest.saturating_sub(1));
        }
    }
}

fn sorted_addresses<'a>(all: &Lanes<u64>, mask: Mask, buffer: &'a mut Lanes<u64>) -> &'a [u64] {
    let active = &mut buffer[..mask.count_ones() as usize];
    for (address, lane) in active.iter_mut().zip(lanes_in(mask)) {
        *address = all[lane];
    }
    active.sort_unstable();
    active
}
