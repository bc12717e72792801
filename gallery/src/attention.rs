//! Variants of softmax attention.

use optask::ops::Attention;
use optask::prelude::*;

use crate::draw::{Segments, normal};
use crate::entry::{Entry, Size, entry};

with_slots! {
    {
        #[input([H, T, D])] q: Tensor,
        #[input([H, T, D])] k: Tensor,
        #[input([H, T, D])] v: Tensor,
        #[output([H, T, D])] y: Tensor,
        #[arg] window: usize,
    }

    /// Mistral's attention over the last `window` positions, as a mask.
    #[op_task(require(window >= 1), forward {
        let s[h, i, j] = if j <= i && j > i - window {
            sum(|d| q[h, i, d] * k[h, j, d]) * rsqrt(float(D))
        } else {
            -INFINITY
        };
        let top[h, i] = max(|j| s[h, i, j]);
        let p[h, i, j] = exp(s[h, i, j] - top[h, i]);
        y[h, i, d] = sum(|j| p[h, i, j] * v[h, j, d]) / sum(|j| p[h, i, j]);
    })]
    pub struct WindowByMask;

    /// The same, with the window as the range of each sum.
    #[op_task(require(window >= 1), forward {
        let s[h, i, j] = sum(|d| q[h, i, d] * k[h, j, d]) * rsqrt(float(D));
        let total[h, i] = logsumexp(|j: max(i - window + 1, 0)..=i| s[h, i, j]);
        y[h, i, d] = sum(|j: max(i - window + 1, 0)..=i| exp(s[h, i, j] - total[h, i]) * v[h, j, d]);
    })]
    pub struct WindowByRange;

    /// The same, indexed by the distance back, as Longformer stores its band.
    #[op_task(require(window >= 1), forward {
        let s[h, i, b: window] = if b <= i {
            sum(|d| q[h, i, d] * k[h, i - b, d].or(0.0)) * rsqrt(float(D))
        } else {
            -INFINITY
        };
        let top[h, i] = max(|b| s[h, i, b]);
        let p[h, i, b] = exp(s[h, i, b] - top[h, i]);
        y[h, i, d] = sum(|b| p[h, i, b] * v[h, i - b, d].or(0.0)) / sum(|b| p[h, i, b]);
    })]
    pub struct WindowByBand;
}

pub(crate) fn sliding_window(size: Size) -> Result<Entry> {
    let (shape, window) = size.pick(([4, 2048, 64], 256), ([2, 7, 3], 3));
    entry([normal(&shape)?, normal(&shape)?, normal(&shape)?])
        .setting(window)
        .spelling("mask", move |[q, k, v]| WindowByMask::new(q, k, v, window).apply())
        .spelling("range", move |[q, k, v]| WindowByRange::new(q, k, v, window).apply())
        .spelling("band", move |[q, k, v]| WindowByBand::new(q, k, v, window).apply())
        .done()
}

/// Causal attention with ALiBi: each head's scores fall with distance, at its own slope.
#[op_task(forward {
    let s[h, i, j] = sum(|d| q[h, i, d] * k[h, j, d]) * rsqrt(float(D))
        - exp2(-8.0 * float(h + 1) / float(H)) * float(i - j);
    let total[h, i] = logsumexp(|j: 0..=i| s[h, i, j]);
    y[h, i, d] = sum(|j: 0..=i| exp(s[h, i, j] - total[h, i]) * v[h, j, d]);
})]
pub struct Alibi {
    #[input([H, T, D])]
    q: Tensor,
    #[input([H, T, D])]
    k: Tensor,
    #[input([H, T, D])]
    v: Tensor,
    #[output([H, T, D])]
    y: Tensor,
}

/// ALiBi's bias alone, for the `mask` of the standard `Attention`.
#[op_task(forward { bias[h, i, j] = -exp2(-8.0 * float(h + 1) / float(heads)) * float(i - j); })]
pub struct AlibiBias {
    #[output([heads, length, length], f32)]
    bias: Tensor,
    #[arg]
    heads: usize,
    #[arg]
    length: usize,
}

pub(crate) fn alibi(size: Size) -> Result<Entry> {
    let shape @ [heads, length, _] = size.pick([8, 1024, 64], [2, 5, 3]);
    entry([normal(&shape)?, normal(&shape)?, normal(&shape)?])
        .spelling("formula", |[q, k, v]| Alibi::new(q, k, v).apply())
        .spelling("operators", move |[q, k, v]| {
            let bias = AlibiBias::new(heads, length).apply()?.cast(q.dtype())?;
            let (q, k, v) = (q.unsqueeze(0)?, k.unsqueeze(0)?, v.unsqueeze(0)?);
            Attention::new(&q, &k, &v).mask(&bias).causal(true).apply()?.squeeze(0)
        })
        .done()
}

/// Gemma 2's attention, whose scores level off at `cap`. Several heads of queries share one of keys.
#[op_task(require(G >= 1 && H % G == 0), forward {
    let s[h, i, j] = cap * tanh(sum(|d| q[h, i, d] * k[h / (H / G), j, d]) * rsqrt(float(D)) / cap);
    let total[h, i] = logsumexp(|j| s[h, i, j]);
    y[h, i, d] = sum(|j| exp(s[h, i, j] - total[h, i]) * v[h / (H / G), j, d]);
})]
pub struct SoftCap {
    #[input([H, T, D])]
    q: Tensor,
    #[input([G, T, D])]
    k: Tensor,
    #[input([G, T, D])]
    v: Tensor,
    #[output([H, T, D])]
    y: Tensor,
    #[arg(default = 50.0)]
    cap: f32,
}

pub(crate) fn soft_cap(size: Size) -> Result<Entry> {
    let [h, g, t, d] = size.pick([8, 4, 1024, 64], [4, 2, 5, 3]);
    entry([normal(&[h, t, d])?, normal(&[g, t, d])?, normal(&[g, t, d])?])
        .spelling("formula", |[q, k, v]| SoftCap::new(q, k, v).apply())
        .spelling("operators", move |[q, k, v]| {
            let scores = q.reshape(&[g, h / g, t, d])?.matmul(&k.unsqueeze(1)?.transpose(2, 3)?)?;
            let capped = ((scores / (50.0 * (d as f64).sqrt()))?.tanh()? * 50.0)?;
            capped.softmax(-1)?.matmul(&v.unsqueeze(1)?)?.reshape(&[h, t, d])
        })
        .done()
}

with_slots! {
    {
        #[input([H, T, D])] q: Tensor,
        #[input([H, T, D])] k: Tensor,
        #[input([H, T, D])] v: Tensor,
        /// For each position, the first of its sequence.
        #[input([T], int)] first: Tensor,
        #[output([H, T, D])] y: Tensor,
    }

    /// Causal attention over sequences that lie end to end, as in FlashAttention's `varlen` functions.
    #[op_task(forward {
        let s[h, i, j] = sum(|d| q[h, i, d] * k[h, j, d]) * rsqrt(float(D));
        let total[h, i] = logsumexp(|j: first[i]..=i| s[h, i, j]);
        y[h, i, d] = sum(|j: first[i]..=i| exp(s[h, i, j] - total[h, i]) * v[h, j, d]);
    })]
    pub struct PackedByRange;

    /// The same, as FlexAttention's document mask. `first` serves as each document's id.
    #[op_task(forward {
        let s[h, i, j] = if j <= i && first[j] == first[i] {
            sum(|d| q[h, i, d] * k[h, j, d]) * rsqrt(float(D))
        } else {
            -INFINITY
        };
        let top[h, i] = max(|j| s[h, i, j]);
        let p[h, i, j] = exp(s[h, i, j] - top[h, i]);
        y[h, i, d] = sum(|j| p[h, i, j] * v[h, j, d]) / sum(|j| p[h, i, j]);
    })]
    pub struct PackedByMask;
}

pub(crate) fn packed_attention(size: Size) -> Result<Entry> {
    let (shape, sequences) = size.pick(([4, 4096, 64], 16), ([2, 9, 3], 3));
    let first = Segments::uneven(sequences, shape[1]).firsts()?;
    entry([normal(&shape)?, normal(&shape)?, normal(&shape)?, first])
        .spelling("range", |[q, k, v, first]| PackedByRange::new(q, k, v, first).apply())
        .spelling("mask", |[q, k, v, first]| PackedByMask::new(q, k, v, first).apply())
        .done()
}

with_slots! {
    {
        #[input([H, I, J, D])] q: Tensor,
        #[input([H, I, J, D])] k: Tensor,
        #[input([H, I, J, D])] v: Tensor,
        #[output([H, I, J, D])] y: Tensor,
        #[arg] side: usize,
    }

    /// NATTEN's neighbourhood attention: each pixel sees a square around it, moved inside the image.
    #[op_task(require(side >= 1 && side <= I && side <= J), forward {
        let row[i: I] = clamp(i - side / 2, 0, I - side);
        let column[j: J] = clamp(j - side / 2, 0, J - side);
        let s[h, i, j, a: side, b: side] =
            sum(|d| q[h, i, j, d] * k[h, row[i] + a, column[j] + b, d]) * rsqrt(float(D));
        let total[h, i, j] = logsumexp(|a, b| s[h, i, j, a, b]);
        y[h, i, j, d] = sum(|a, b| exp(s[h, i, j, a, b] - total[h, i, j]) * v[h, row[i] + a, column[j] + b, d]);
    })]
    pub struct NeighbourhoodBySquare;

    /// The same, with the neighbours gathered into one list first.
    #[op_task(require(side >= 1 && side <= I && side <= J), forward {
        let row[i: I, n: side * side] = clamp(i - side / 2, 0, I - side) + n / side;
        let column[j: J, n: side * side] = clamp(j - side / 2, 0, J - side) + n % side;
        let keys[h, i, j, n, d] = k[h, row[i, n], column[j, n], d];
        let values[h, i, j, n, d] = v[h, row[i, n], column[j, n], d];
        let s[h, i, j, n] = sum(|d| q[h, i, j, d] * keys[h, i, j, n, d]) * rsqrt(float(D));
        let top[h, i, j] = max(|n| s[h, i, j, n]);
        let p[h, i, j, n] = exp(s[h, i, j, n] - top[h, i, j]);
        y[h, i, j, d] = sum(|n| p[h, i, j, n] * values[h, i, j, n, d]) / sum(|n| p[h, i, j, n]);
    })]
    pub struct NeighbourhoodByList;
}

pub(crate) fn neighbourhood_attention(size: Size) -> Result<Entry> {
    let (shape, side) = size.pick(([4, 56, 56, 32], 7), ([2, 4, 5, 2], 3));
    entry([normal(&shape)?, normal(&shape)?, normal(&shape)?])
        .setting(side)
        .spelling("square", move |[q, k, v]| NeighbourhoodBySquare::new(q, k, v, side).apply())
        .spelling("list", move |[q, k, v]| NeighbourhoodByList::new(q, k, v, side).apply())
        .done()
}
