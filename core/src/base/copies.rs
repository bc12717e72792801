//! The copies that programs have made of one buffer, such as a weight in panels.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Buffer;

/// The bytes that a process may keep so. A copy beyond them is made again by each run that needs it.
const MOST_BYTES: usize = 1 << 30;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A copy that counts towards that.
pub struct Kept {
    /// A hash of the kernel that made it.
    key: u64,
    buffer: Arc<Buffer>,
}

impl Kept {
    pub fn new(key: u64, buffer: &Arc<Buffer>) -> Option<Self> {
        let before = KEPT_BYTES.fetch_add(buffer.bytes(), Ordering::Relaxed);
        Some(Self { key, buffer: buffer.clone() }).filter(|_| before + buffer.bytes() <= MOST_BYTES)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.buffer.bytes(), Ordering::Relaxed);
    }
}

/// The oldest comes first.
#[derive(Default)]
pub struct Copies(VecDeque<Kept>);

impl Copies {
    pub fn get(&self, key: u64) -> Option<Arc<Buffer>> {
        self.0.iter().find(|copy| copy.key == key).map(|copy| copy.buffer.clone())
    }

    /// Gives back the oldest ones, beyond what an original of so many `bytes` may keep.
    pub fn insert(&mut self, copy: Kept, bytes: usize) -> Vec<Kept> {
        /// That is room for a convolution's filters both transformed and plain, and for the padding of a small weight.
        const MOST_GROWTH: usize = 4;
        const SPARE_BYTES: usize = 64 << 10;
        if self.get(copy.key).is_some() {
            return vec![copy];
        }
        self.0.push_back(copy);
        let (mut dropped, room) = (Vec::new(), MOST_GROWTH * bytes + SPARE_BYTES);
        while self.0.len() > 1 && self.0.iter().map(|it| it.buffer.bytes()).sum::<usize>() > room {
            dropped.extend(self.0.pop_front());
        }
        dropped
    }
}
