//! The copies that programs have made of one buffer, such as a weight in panels.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::{Buffer, lock_process};

/// The bytes that a process may keep so. A copy beyond them is made again by each run that needs it.
const MOST_BYTES: usize = 1 << 30;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The buffers that have had copies.
static ORIGINALS: Mutex<Vec<Weak<Buffer>>> = Mutex::new(Vec::new());

/// Frees every copy that no run is using, and tells whether there were any.
pub fn drop_all_copies() -> bool {
    let originals = std::mem::take(&mut *lock_process(&ORIGINALS));
    let originals = originals.iter().filter_map(Weak::upgrade);
    originals.map(|original| original.drop_copies(|_| true)).sum::<usize>() > 0
}

struct Kept {
    /// A hash of the kernel that made it.
    key: u64,
    buffer: Arc<Buffer>,
}

impl Kept {
    fn new(key: u64, buffer: &Arc<Buffer>) -> Option<Self> {
        let kept = Self { key, buffer: buffer.clone() };
        let total = KEPT_BYTES.fetch_add(kept.bytes(), Ordering::Relaxed) + kept.bytes();
        (total <= MOST_BYTES).then_some(kept)
    }

    fn bytes(&self) -> usize {
        if self.buffer.is_phantom() { 0 } else { self.buffer.bytes() }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.bytes(), Ordering::Relaxed);
    }
}

/// The oldest comes first. None is dropped under their lock, since freeing a buffer takes other locks.
#[derive(Default)]
pub struct Copies(Mutex<VecDeque<Kept>>);

impl Buffer {
    /// What the kernel with this `key` has made of its present contents, if that was kept.
    pub fn kept_copy(&self, key: u64) -> Option<Arc<Self>> {
        let copies = lock_process(&self.copies.0);
        copies.iter().find(|copy| copy.key == key).map(|copy| copy.buffer.clone())
    }

    /// The oldest ones make room for it.
    pub fn keep_copy(self: &Arc<Self>, key: u64, copy: &Arc<Self>) {
        /// That is room for a convolution's filters both transformed and plain, and for the padding of a small weight.
        const MOST_GROWTH: usize = 4;
        const SPARE_BYTES: usize = 64 << 10;
        let Some(copy) = Kept::new(key, copy) else { return };
        let (mut dropped, room) = (Vec::new(), MOST_GROWTH * self.bytes() + SPARE_BYTES);
        let mut copies = lock_process(&self.copies.0);
        dropped.extend(copies.iter().position(|it| it.key == key).and_then(|at| copies.remove(at)));
        copies.push_back(copy);
        while copies.len() > 1 && copies.iter().map(Kept::bytes).sum::<usize>() > room {
            dropped.extend(copies.pop_front());
        }
        drop(copies);

        let mut originals = lock_process(&ORIGINALS);
        originals.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(self));
        originals.push(Arc::downgrade(self));
    }

    /// Drops those whose keys pass `test`, and counts them.
    pub fn drop_copies(&self, test: impl Fn(u64) -> bool) -> usize {
        let mut copies = lock_process(&self.copies.0);
        let dropped: VecDeque<_>;
        (dropped, *copies) = std::mem::take(&mut *copies).into_iter().partition(|it| test(it.key));
        drop(copies);
        dropped.len()
    }
}
