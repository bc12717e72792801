//! Finds pairs of accesses that nothing orders.
//!
//! The machine runs one block after another, and between two barriers one warp after another. So
//! a single clock tells how an earlier access relates to the running thread, and each piece of
//! memory needs to remember only one write and one read: the oldest that is still unordered.

use super::Intent;

/// The moments that divide the past, from the running warp's point of view.
#[derive(Default)]
pub(crate) struct Clock {
    /// The last `__syncwarp`, or the start of the warp's turn.
    now: u32,
    warp_start: u32,
    last_barrier: u32,
    block_start: u32,
    block_starts: Vec<u32>,
}

impl Clock {
    pub fn start_block(&mut self) {
        self.pass_barrier();
        self.block_start = self.now;
        self.block_starts.push(self.now);
    }

    pub fn pass_barrier(&mut self) {
        self.start_warp();
        self.last_barrier = self.now;
    }

    pub fn start_warp(&mut self) {
        self.synchronise_warp();
        self.warp_start = self.now;
    }

    pub fn synchronise_warp(&mut self) {
        self.now += 1;
    }

    /// The thread behind `earlier`, if nothing orders it before `thread`.
    #[inline(always)]
    fn rival(&self, earlier: Stamp, thread: u16) -> Option<u16> {
        if earlier.time == 0 {
            return None;
        }
        if earlier.time == self.now {
            return [earlier.thread, earlier.companion()]
                .into_iter()
                .find(|other| *other != thread);
        }
        let other_block = earlier.time < self.block_start;
        // A warp that has polled an `mbarrier` has several turns between two barriers.
        let other_warp = (self.last_barrier..self.warp_start).contains(&earlier.time)
            && earlier.thread / 32 != thread / 32;
        (other_block || other_warp).then_some(earlier.thread)
    }

    #[cold]
    fn block_at(&self, time: u32) -> u64 {
        self.block_starts.partition_point(|start| *start <= time) as u64 - 1
    }
}

#[derive(Clone, Copy, Default)]
struct Stamp {
    /// Zero for never.
    time: u32,
    thread: u16,
    /// Another lane of the same warp that made the same access at the same time.
    other_lane: u8,
    atomic: bool,
}

impl Stamp {
    fn companion(self) -> u16 {
        self.thread & !31 | u16::from(self.other_lane)
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    read: Stamp,
}

/// The earlier half of a race.
#[derive(Clone, Copy)]
pub(crate) struct Conflict {
    pub block: u64,
    pub thread: u16,
    pub wrote: bool,
}

pub(super) const PAGE_BYTES: usize = 1024;

/// Where a page's cells are. A cell covers as many bytes as the smallest access to its page, so
/// a vector load checks one cell and neighbouring bytes are still told apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Page {
    generation: u64,
    first_cell: u32,
    cell_shift: u32,
}

/// The accesses to one address space since `forget`.
#[derive(Default)]
pub(crate) struct History {
    generation: u64,
    cells: Vec<Cell>,
    pub distinct_read: u64,
    pub distinct_written: u64,
}

impl History {
    pub fn forget(&mut self) {
        self.generation += 1;
        self.cells.clear();
        (self.distinct_read, self.distinct_written) = (0, 0);
    }

    /// Records an aligned access of `SIZE` bytes, and returns what it races with.
    #[inline(always)]
    pub(super) fn record<const SIZE: usize, const WRITES: bool>(
        &mut self,
        page: &mut Page,
        offset: usize,
        (clock, thread): (&Clock, u16),
        intent: Intent,
        changes_bytes: bool,
    ) -> Option<Conflict> {
        if page.generation != self.generation || page.cell_shift > SIZE.ilog2() {
            self.divide(page, SIZE.ilog2());
        }
        let first = page.first_cell as usize + ((offset % PAGE_BYTES) >> page.cell_shift);
        let atomic = matches!(intent, Intent::VolatileRead | Intent::Atomic);
        let now = Stamp { time: clock.now, thread, other_lane: (thread % 32) as u8, atomic };
        let mut found = None;
        for cell in &mut self.cells[first..first + (SIZE >> page.cell_shift)] {
            let (writer, reader) =
                (clock.rival(cell.write, thread), clock.rival(cell.read, thread));
            if let Some(writer) = writer {
                // Threads that store the same value leave the same result in any order.
                let repeats = WRITES && !changes_bytes && !atomic && !cell.write.atomic;
                if !(repeats || atomic && cell.write.atomic) {
                    found = Some((cell.write.time, writer, true));
                }
            } else if !WRITES && intent == Intent::CachedRead && cell.write.time != 0 {
                found = Some((cell.write.time, cell.write.thread, true));
            }
            if let Some(reader) = reader.filter(|_| WRITES && !(atomic && cell.read.atomic)) {
                found = Some((cell.read.time, reader, false));
            }
            let (stamp, rival, distinct) = if WRITES {
                (&mut cell.write, writer, &mut self.distinct_written)
            } else {
                (&mut cell.read, reader, &mut self.distinct_read)
            };
            if stamp.time == 0 {
                *distinct += 1 << page.cell_shift;
            }
            if rival.is_none() {
                *stamp = now;
            } else if stamp.time == now.time && stamp.thread != thread {
                stamp.other_lane = now.other_lane;
            }
        }
        found.map(|(time, thread, wrote)| Conflict { block: clock.block_at(time), thread, wrote })
    }

    /// Forgets the write of the 16 bytes at `offset`, which has just been recorded.
    pub(super) fn forget_write(&mut self, page: &Page, offset: usize) {
        let first = page.first_cell as usize + ((offset % PAGE_BYTES) >> page.cell_shift);
        self.cells[first..first + (16 >> page.cell_shift)].fill(Cell::default());
    }

    /// Gives a page smaller cells, which inherit what the larger ones knew.
    #[cold]
    fn divide(&mut self, page: &mut Page, cell_shift: u32) {
        let (first_cell, count) = (self.cells.len(), PAGE_BYTES >> cell_shift);
        self.cells.resize(first_cell + count, Cell::default());
        if page.generation == self.generation {
            for index in 0..count {
                let parent = page.first_cell as usize + (index >> (page.cell_shift - cell_shift));
                self.cells[first_cell + index] = self.cells[parent];
            }
        }
        *page = Page { generation: self.generation, first_cell: first_cell as u32, cell_shift };
    }
}
