//! Adds gradients over the ranks, a bucket at a time, in the order in which the backward makes them.

use super::operators::{kept_if, reduce};
use crate::{Result, Tensor};

/// By default there are about this many buckets. Only the last has no backward left to hide behind.
const BUCKETS: usize = 8;

/// Smaller buckets are mostly latency, and larger ones are no faster for each byte.
const DEFAULT_BYTES: (usize, usize) = (1 << 20, 32 << 20);

/// Replaces each of `gradients` by its sum. A bucket is closed once it has `bucket_bytes`.
#[track_caller]
pub(super) fn add_over_ranks(
    mut gradients: Vec<&mut Tensor>,
    bucket_bytes: Option<usize>,
    has_rows: bool,
) -> Result<()> {
    let bytes = |gradient: &Tensor| gradient.elements() * size_of::<f32>();
    let total: usize = gradients.iter().map(|gradient| bytes(gradient)).sum();
    let limit = bucket_bytes.unwrap_or((total / BUCKETS).clamp(DEFAULT_BYTES.0, DEFAULT_BYTES.1));
    // Ids count up, so this is the order in which the backward was recorded.
    gradients.sort_by_key(|gradient| gradient.id());
    let (mut rest, mut turn) = (&mut gradients[..], 0);
    while !rest.is_empty() {
        let (mut terms, mut filled) = (Vec::new(), 0);
        while terms.len() < rest.len() && (terms.is_empty() || filled < limit) {
            filled += bytes(rest[terms.len()]);
            terms.push(kept_if(has_rows, rest[terms.len()])?);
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
