//! Follows the memory of a capture over time.

use std::time::Duration;

use super::{BufferKind, BufferRecord, Records};

/// The bytes after one allocation or free.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub time: Duration,
    /// In tensors from before the capture.
    pub earlier: usize,
    /// In tensors made during it.
    pub tensors: usize,
    /// In the parts of arenas that hold something.
    pub planned: usize,
    pub arenas: usize,
}

impl Level {
    pub fn in_use(&self) -> usize {
        self.earlier.saturating_add(self.tensors).saturating_add(self.planned)
    }

    pub fn allocated(&self) -> usize {
        self.earlier.saturating_add(self.tensors).saturating_add(self.arenas)
    }
}

/// One level for each event.
pub fn levels(records: &Records) -> Vec<Level> {
    let mut level = Level::default();
    let levels = records.memory.iter().map(|event| {
        let buffer = &records.buffers[event.buffer];
        let total = match buffer.kind {
            BufferKind::Earlier => &mut level.earlier,
            BufferKind::Arena => &mut level.arenas,
            BufferKind::Planned(_) => &mut level.planned,
            _ => &mut level.tensors,
        };
        *total = match event.is_allocation {
            true => total.saturating_add(buffer.bytes),
            false => total.saturating_sub(buffer.bytes),
        };
        Level { time: event.time, ..level }
    });
    levels.collect()
}

/// The position of the first level at which the most is in use.
pub fn peak(levels: &[Level]) -> Option<usize> {
    (0..levels.len()).rev().max_by_key(|&event| levels[event].in_use())
}

pub fn live_at_peak(records: &Records) -> Vec<&BufferRecord> {
    let mut is_live = vec![false; records.buffers.len()];
    let events = peak(&levels(records)).map_or(0, |peak| peak + 1);
    records.memory[..events].iter().for_each(|event| is_live[event.buffer] = event.is_allocation);
    let buffers = records.buffers.iter().zip(is_live);
    let live = buffers.filter(|(buffer, is_live)| *is_live && buffer.kind != BufferKind::Arena);
    let mut live: Vec<_> = live.map(|(buffer, _)| buffer).collect();
    live.sort_by_key(|buffer| std::cmp::Reverse(buffer.bytes));
    live
}
