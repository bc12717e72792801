//! Products with quantised weights.

use optask::prelude::*;

use crate::draw::{ids, normal, weights};
use crate::entry::{Entry, Size, entry};

with_slots! {
    {
        #[input([N, K])] x: Tensor,
        /// Two weights in each byte, the low half first.
        #[input([O, K / 2], u8)] packed: Tensor,
        #[weight([O, G])] scale: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// A linear layer with 4-bit weights and a scale for each group of them.
    #[op_task(require(G >= 1 && K % (2 * G) == 0), forward {
        let nibble[o, k: K] = packed[o, k / 2] >> (k % 2 * 4) & 15;
        y[n, o] = sum(|k| x[n, k] * float(nibble[o, k] - 8) * scale[o, k / (K / G)]);
    })]
    pub struct Int4Flat;

    /// The same, scaling each group's sum.
    #[op_task(require(G >= 1 && K % (2 * G) == 0), forward {
        y[n, o] = sum(|g| scale[o, g] * sum(|b: K / G / 2| {
            let k = g * (K / G) + 2 * b;
            let pair = packed[o, g * (K / G / 2) + b];
            x[n, k] * float((pair & 15) - 8) + x[n, k + 1] * float((pair >> 4) - 8)
        }));
    })]
    pub struct Int4ByGroup;
}

pub(crate) fn int4_product(size: Size) -> Result<Entry> {
    let [n, k, o, g] = size.pick([256, 2048, 2048, 16], [3, 8, 3, 2]);
    entry([normal(&[n, k])?, ids(&[o, k / 2], 256)?.cast(DType::U8)?, weights(&[o, g], k)?])
        .spelling("flat", |[x, packed, scale]| Int4Flat::new(x, packed, scale).apply())
        .spelling("groups", |[x, packed, scale]| Int4ByGroup::new(x, packed, scale).apply())
        .done()
}

with_slots! {
    {
        #[input([N, K])] x: Tensor,
        /// Eight weights along `K` in each word, the lowest bits first.
        #[input([K / 8, O], i32)] packed: Tensor,
        /// Each group's zero less one, with eight along `O` in each word.
        #[input([G, O / 8], i32)] zeros: Tensor,
        #[weight([G, O])] scale: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// A linear layer in the layout of GPTQ's checkpoints: 4-bit weights, with a zero and a scale for each group.
    #[op_task(require(G >= 1 && K % (8 * G) == 0 && O % 8 == 0), forward {
        fn nibble(word, at) { word >> (at % 8 * 4) & 15 }
        let w[k: K, o] = {
            let g = k / (K / G);
            scale[g, o] * float(nibble(packed[k / 8, o], k) - nibble(zeros[g, o / 8], o) - 1)
        };
        y[n, o] = sum(|k| x[n, k] * w[k, o]);
    })]
    pub struct GptqNamed;

    /// The same, scaling each group's sum.
    #[op_task(require(G >= 1 && K % (8 * G) == 0 && O % 8 == 0), forward {
        fn nibble(word, at) { word >> (at % 8 * 4) & 15 }
        y[n, o] = sum(|g| scale[g, o] * sum(|i: K / G| {
            let k = g * (K / G) + i;
            x[n, k] * float(nibble(packed[k / 8, o], k) - nibble(zeros[g, o / 8], o) - 1)
        }));
    })]
    pub struct GptqByGroup;
}

pub(crate) fn gptq_product(size: Size) -> Result<Entry> {
    let [n, k, o, g] = size.pick([256, 2048, 2048, 16], [2, 16, 8, 2]);
    let words = |shape: &[usize]| Tensor::randint(shape, -(1 << 31)..1 << 31)?.cast(DType::I32);
    entry([normal(&[n, k])?, words(&[k / 8, o])?, words(&[g, o / 8])?, weights(&[g, o], k)?])
        .spelling("named", |[x, packed, zeros, scale]| {
            GptqNamed::new(x, packed, zeros, scale).apply()
        })
        .spelling("groups", |[x, packed, zeros, scale]| {
            GptqByGroup::new(x, packed, zeros, scale).apply()
        })
        .done()
}

with_slots! {
    {
        #[input([N, G * V])] x: Tensor,
        #[input([O, G], u8)] codes: Tensor,
        #[weight([C, V])] book: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// A linear layer whose weights are vectors from a codebook, as in AQLM.
    #[op_task(forward { y[n, o] = sum(|g, v| x[n, g * V + v] * book[codes[o, g], v]); })]
    pub struct CodebookInline;

    /// The same, with the weights named.
    #[op_task(forward {
        let w[o, k: G * V] = book[codes[o, k / V], k % V];
        y[n, o] = sum(|k| x[n, k] * w[o, k]);
    })]
    pub struct CodebookNamed;
}

pub(crate) fn codebook_product(size: Size) -> Result<Entry> {
    let [n, g, v, o, c] = size.pick([256, 256, 8, 2048, 256], [3, 3, 2, 4, 5]);
    entry([normal(&[n, g * v])?, ids(&[o, g], c)?.cast(DType::U8)?, weights(&[c, v], g * v)?])
        .spelling("inline", |[x, codes, book]| CodebookInline::new(x, codes, book).apply())
        .spelling("named", |[x, codes, book]| CodebookNamed::new(x, codes, book).apply())
        .done()
}
