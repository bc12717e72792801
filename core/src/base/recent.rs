//! A cache that forgets what was used longest ago.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// It keeps up to `MOST` entries, and fewer if their weights add up to more than `HEAVIEST`.
pub struct Recent<K, V, const MOST: usize, const HEAVIEST: usize> {
    /// Each value, its weight, and when it was last used.
    entries: FxHashMap<K, (V, usize, u64)>,
    clock: u64,
}

impl<K, V, const MOST: usize, const HEAVIEST: usize> Default for Recent<K, V, MOST, HEAVIEST> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), clock: 0 }
    }
}

impl<K: Hash + Eq, V: Clone, const MOST: usize, const HEAVIEST: usize>
    Recent<K, V, MOST, HEAVIEST>
{
    pub fn get(&mut self, key: &K) -> Option<V> {
        let (value, _, used) = self.entries.get_mut(key)?;
        self.clock += 1;
        *used = self.clock;
        Some(value.clone())
    }

    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        /// So many are kept whatever they weigh, for a loop that takes turns among a few.
        const FEWEST: usize = 16;
        let is_full = |entries: &FxHashMap<K, (V, usize, u64)>| {
            let total = entries.values().map(|entry| entry.1).sum::<usize>() + weight;
            entries.len() >= MOST || entries.len() >= FEWEST && total > HEAVIEST
        };
        while is_full(&self.entries) {
            let oldest = self.entries.values().map(|entry| entry.2).min();
            self.entries.retain(|_, entry| Some(entry.2) != oldest);
        }
        self.clock += 1;
        self.entries.insert(key, (value, weight, self.clock));
    }
}
