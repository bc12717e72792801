//! Tells which weights a program may expect to find again, so that it can keep copies of them.

use super::Snapshot;

/// The copies take as much memory again, which a larger model would miss more than the time that they save.
const MOST_BYTES: usize = 448 << 20;

impl Snapshot {
    /// Follows the offers of overwrites.
    pub fn settle_steady_leaves(&mut self) {
        let steady = self.graph.leaves.iter().filter(|leaf| leaf.is_steady);
        if self.is_training() || steady.map(|leaf| leaf.ty.bytes()).sum::<usize>() > MOST_BYTES {
            self.graph.leaves.iter_mut().for_each(|leaf| leaf.is_steady = false);
        }
        for &(_, leaf) in &self.graph.overwrites {
            self.graph.leaves[leaf].is_steady = false;
        }
    }
}
