//! Adds gradients over the ranks, a bucket at a time, in the order in which the backward makes them.

use super::operators::reduce;
use crate::prelude::*;

/// By default there are about this many buckets. Only the last has no backward left to hide behind.
const BUCKETS: usize = 8;

/// Smaller buckets are mostly latency, and larger ones are no faster for each byte.
const DEFAULT_BYTES: (usize, usize) = (1 << 20, 32 << 20);

/// For each of `gradients`, how many the backward makes before it. Ranks whose work differs may find
/// different places, and must all use one rank's.
pub(super) fn places(gradients: &[Tensor]) -> Vec<u64> {
    // Ids count up, so they give the order in which the backward was recorded.
    let mut ids = Vec::from_iter(gradients.iter().map(Tensor::id));
    ids.sort_unstable();
    gradients.iter().map(|own| ids.partition_point(|&id| id < own.id()) as u64).collect()
}

/// Replaces each of `gradients` by its sum, in the order of their `places`. A bucket is closed once it
/// has `bucket_bytes`.
#[track_caller]
pub(super) fn add_over_ranks(
    gradients: &mut [Tensor],
    places: &[u64],
    bucket_bytes: Option<usize>,
    has_rows: bool,
) -> Result<()> {
    let bytes = |gradient: &Tensor| gradient.elements() * gradient.dtype().precision().size();
    let total: usize = gradients.iter().map(bytes).sum();
    let limit = bucket_bytes.unwrap_or((total / BUCKETS).clamp(DEFAULT_BYTES.0, DEFAULT_BYTES.1));
    let mut placed = Vec::from_iter(places.iter().zip(gradients));
    placed.sort_by_key(|&(place, _)| place);
    let mut gradients = Vec::from_iter(placed.into_iter().map(|(_, gradient)| gradient));
    let (mut rest, mut turn) = (&mut gradients[..], 0);
    while !rest.is_empty() {
        let (mut terms, mut filled) = (Vec::new(), 0);
        while terms.len() < rest.len() && (terms.is_empty() || filled < limit) {
            filled += bytes(rest[terms.len()]);
            let own = &*rest[terms.len()];
            // A mean of no rows is NaN, and its weight of 0 does not keep that out of a gradient. But
            // the rank may have had real work too, on the rows of the others.
            terms.push(if has_rows {
                own.clone()
            } else {
                own.equal(own)?.if_else(own, &own.zeros_like()?)?
            });
        }
        turn += 1;
        let bucket;
        (bucket, rest) = rest.split_at_mut(terms.len());
        for (gradient, sum) in bucket.iter_mut().zip(reduce("DataParallel", &terms, turn)?) {
            **gradient = sum;
        }
    }
    Ok(())
}
