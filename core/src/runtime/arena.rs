//! Packs buffers into one allocation, so that those whose lives do not overlap share memory.

/// Offsets are aligned for any vector, on any device.
pub const ALIGNMENT: usize = 256;

/// A buffer that is needed from one thunk to another, both included.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

/// The offset of each buffer, and the size of the arena.
///
/// The largest go first, each in the lowest gap that is free for its whole life.
pub fn place(buffers: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut order: Vec<_> = (0..buffers.len()).collect();
    order.sort_by_key(|&buffer| std::cmp::Reverse(buffers[buffer].bytes));
    let (mut offsets, mut size) = (vec![0; buffers.len()], 0);
    // Sorted by offset.
    let mut placed: Vec<(usize, usize, Lifetime)> = Vec::new();
    for buffer in order {
        let own = buffers[buffer];
        let (mut start, bytes) = (0usize, own.bytes.next_multiple_of(ALIGNMENT));
        for &(from, to, _) in
            placed.iter().filter(|(.., other)| other.first <= own.last && own.first <= other.last)
        {
            if start.saturating_add(bytes) <= from {
                break;
            }
            start = start.max(to);
        }
        let end = start.saturating_add(bytes);
        placed.insert(placed.partition_point(|&(from, ..)| from < start), (start, end, own));
        (offsets[buffer], size) = (start, size.max(end));
    }
    (offsets, size)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::mix_bits;

    #[test]
    fn a_chain_needs_room_for_two_links() {
        let chain: Vec<_> =
            (0..10).map(|first| Lifetime { bytes: 1024, first, last: first + 1 }).collect();
        assert_eq!(place(&chain).1, 2048);
    }

    #[test]
    fn buffers_that_live_together_never_overlap() {
        let draw = |buffer: u64, field: u64, below: u64| (mix_bits(field, buffer) % below) as usize;
        let buffers: Vec<_> = (0..300)
            .map(|buffer| {
                let first = draw(buffer, 0, 100);
                Lifetime { bytes: draw(buffer, 1, 5000), first, last: first + draw(buffer, 2, 20) }
            })
            .collect();
        let (offsets, size) = place(&buffers);
        for (position, (a, &a_at)) in buffers.iter().zip(&offsets).enumerate() {
            assert!(a_at % ALIGNMENT == 0 && a_at + a.bytes <= size);
            for (b, &b_at) in buffers.iter().zip(&offsets).take(position) {
                let together = a.first <= b.last && b.first <= a.last;
                assert!(!together || a_at + a.bytes <= b_at || b_at + b.bytes <= a_at);
            }
        }
    }
}
