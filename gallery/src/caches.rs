//! Reading and writing a cache of keys that lies in pages.

use optask::prelude::*;

use crate::draw::{normal, permutation};
use crate::entry::{Entry, Size, entry};

with_slots! {
    {
        #[input([B, H, D])] q: Tensor,
        #[input([P, H, S, D])] k: Tensor,
        #[input([P, H, S, D])] v: Tensor,
        /// The pages of each sequence, in order.
        #[input([B, M], int)] table: Tensor,
        #[input([B], int)] length: Tensor,
        #[output([B, H, D])] y: Tensor,
    }

    /// vLLM's paged attention: one query for each sequence, over a cache in pages of `S` positions.
    #[op_task(forward {
        let s[b, h, j: M * S] = sum(|d| q[b, h, d] * k[table[b, j / S], h, j % S, d]) * rsqrt(float(D));
        let total[b, h] = logsumexp(|j: 0..length[b]| s[b, h, j]);
        y[b, h, d] = sum(|j: 0..length[b]| exp(s[b, h, j] - total[b, h]) * v[table[b, j / S], h, j % S, d]);
    })]
    pub struct PagedByPosition;

    /// The same, with one index for the page and one inside it.
    #[op_task(forward {
        let s[b, h, m, i] = if m * S + i < length[b] {
            sum(|d| q[b, h, d] * k[table[b, m], h, i, d]) * rsqrt(float(D))
        } else {
            -INFINITY
        };
        let top[b, h] = max(|m, i| s[b, h, m, i]);
        let p[b, h, m, i] = exp(s[b, h, m, i] - top[b, h]);
        y[b, h, d] = sum(|m, i| p[b, h, m, i] * v[table[b, m], h, i, d]) / sum(|m, i| p[b, h, m, i]);
    })]
    pub struct PagedByPage;
}

pub(crate) fn paged_attention(size: Size) -> Result<Entry> {
    let [b, h, m, s, d] = size.pick([16, 8, 64, 16, 64], [2, 2, 3, 2, 3]);
    let (pages, table) = ([b * m, h, s, d], permutation(b * m)?.reshape(&[b, m])?);
    let length = Tensor::randint(&[b], (m * s / 2) as i64..(m * s + 1) as i64)?;
    entry([normal(&[b, h, d])?, normal(&pages)?, normal(&pages)?, table, length])
        .spelling("position", |[q, k, v, table, n]| PagedByPosition::new(q, k, v, table, n).apply())
        .spelling("page", |[q, k, v, table, n]| PagedByPage::new(q, k, v, table, n).apply())
        .done()
}

/// vLLM's `reshape_and_cache`: each new key goes to its slot of a page. Padding has the slot -1.
#[op_task(forward {
    y[p, s, h, d] = cache[p, s, h, d];
    if slot[e] >= 0 { y[slot[e] / S, slot[e] % S, h, d] = k[e, h, d]; }
})]
pub struct WritePages {
    #[input([P, S, H, D])]
    cache: Tensor,
    #[input([E, H, D])]
    k: Tensor,
    #[input([E], int)]
    slot: Tensor,
    #[output([P, S, H, D])]
    y: Tensor,
}

/// The same, on the pages laid end to end.
#[op_task(forward {
    y[n, ..] = cache[n, ..];
    if slot[e] >= 0 { y[slot[e], ..] = k[e, ..]; }
})]
pub struct WriteSlots {
    #[input([N, ..])]
    cache: Tensor,
    #[input([E, ..])]
    k: Tensor,
    #[input([E], int)]
    slot: Tensor,
    #[output([N, ..])]
    y: Tensor,
}

pub(crate) fn paged_write(size: Size) -> Result<Entry> {
    let [p, s, h, d, e] = size.pick([512, 16, 8, 128, 2048], [4, 3, 2, 3, 8]);
    let slot = permutation(p * s)?.slice(0, 0..e - e / 8)?.pad(&[0], &[e / 8], -1.0)?;
    entry([normal(&[p, s, h, d])?, normal(&[e, h, d])?, slot])
        .spelling("pages", |[cache, k, slot]| WritePages::new(cache, k, slot).apply())
        .spelling("slots", move |[cache, k, slot]| {
            WriteSlots::new(&cache.reshape(&[p * s, h, d])?, k, slot)
                .apply()?
                .reshape(cache.shape())
        })
        .done()
}
