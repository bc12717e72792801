//! Sums over several factors, and products with quantised weights.

use optask::prelude::*;

use crate::draw::{ids, normal, weights};
use crate::entry::{Entry, Size, entry};

with_slots! {
    {
        #[input([I, J])] a: Tensor,
        #[input([J, K])] b: Tensor,
        #[input([K, L])] c: Tensor,
        #[output([I, L])] y: Tensor,
    }

    /// Three matrices multiplied, as NumPy's `einsum("ij,jk,kl->il")`.
    #[op_task(forward { y[i, l] = sum(|j, k| a[i, j] * b[j, k] * c[k, l]); })]
    pub struct ChainFlat;

    /// The same, as nested sums.
    #[op_task(forward { y[i, l] = sum(|k| sum(|j| a[i, j] * b[j, k]) * c[k, l]); })]
    pub struct ChainNested;
}

pub(crate) fn matrix_chain(size: Size) -> Result<Entry> {
    let n = size.pick(512, 4);
    entry([normal(&[n, n])?, weights(&[n, n], n)?, weights(&[n, n], n)?])
        .spelling("flat", |[a, b, c]| ChainFlat::new(a, b, c).apply())
        .spelling("nested", |[a, b, c]| ChainNested::new(a, b, c).apply())
        .done()
}

with_slots! {
    {
        #[input([N, I])] a: Tensor,
        #[input([N, J])] b: Tensor,
        #[weight([O, I, J])] w: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// PyTorch's `nn.Bilinear`, which is also the biaffine scorer of dependency parsers.
    #[op_task(forward { y[n, o] = sum(|i, j| a[n, i] * w[o, i, j] * b[n, j]); })]
    pub struct BilinearFlat;

    /// The same, as nested sums.
    #[op_task(forward { y[n, o] = sum(|i| a[n, i] * sum(|j| w[o, i, j] * b[n, j])); })]
    pub struct BilinearNested;
}

pub(crate) fn bilinear_layer(size: Size) -> Result<Entry> {
    let [n, i, o] = size.pick([1024, 128, 64], [3, 4, 2]);
    entry([normal(&[n, i])?, normal(&[n, i])?, weights(&[o, i, i], i * i)?])
        .spelling("flat", |[a, b, w]| BilinearFlat::new(a, b, w).apply())
        .spelling("nested", |[a, b, w]| BilinearNested::new(a, b, w).apply())
        .done()
}

with_slots! {
    {
        #[input([I, K, C])] a: Tensor,
        #[input([I, K, C])] ga: Tensor,
        #[input([J, K, C])] b: Tensor,
        #[input([J, K, C])] gb: Tensor,
        #[output([I, J, C])] y: Tensor,
    }

    /// The triangular multiplicative update of AlphaFold 2, over outgoing edges.
    #[op_task(forward {
        y[i, j, c] = sum(|k| sigmoid(ga[i, k, c]) * a[i, k, c] * sigmoid(gb[j, k, c]) * b[j, k, c]);
    })]
    pub struct TriangleInline;

    /// The same, with the gated operands named.
    #[op_task(forward {
        let left[i, k, c] = sigmoid(ga[i, k, c]) * a[i, k, c];
        let right[j, k, c] = sigmoid(gb[j, k, c]) * b[j, k, c];
        y[i, j, c] = sum(|k| left[i, k, c] * right[j, k, c]);
    })]
    pub struct TriangleNamed;
}

pub(crate) fn triangle_update(size: Size) -> Result<Entry> {
    let shape = size.pick([192, 192, 64], [3, 3, 2]);
    entry([normal(&shape)?, normal(&shape)?, normal(&shape)?, normal(&shape)?])
        .spelling("inline", |[a, ga, b, gb]| TriangleInline::new(a, ga, b, gb).apply())
        .spelling("named", |[a, ga, b, gb]| TriangleNamed::new(a, ga, b, gb).apply())
        .done()
}

with_slots! {
    {
        #[input([N, K])] x: Tensor,
        /// Two weights in each byte, the low half first.
        #[input([O, K / 2], u8)] packed: Tensor,
        #[weight([O, G])] scale: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// A linear layer with 4-bit weights and a scale for each group of them, as GPTQ and AWQ store one.
    #[op_task(require(G >= 1 && K % (2 * G) == 0), forward {
        let nibble[o, k: K] = if k % 2 == 0 { packed[o, k / 2] % 16 } else { packed[o, k / 2] / 16 };
        y[n, o] = sum(|k| x[n, k] * float(nibble[o, k] - 8) * scale[o, k / (K / G)]);
    })]
    pub struct Int4Flat;

    /// The same, scaling each group's sum.
    #[op_task(require(G >= 1 && K % (2 * G) == 0), forward {
        y[n, o] = sum(|g| scale[o, g] * sum(|b: K / G / 2| {
            x[n, g * (K / G) + 2 * b] * float(packed[o, g * (K / G / 2) + b] % 16 - 8)
                + x[n, g * (K / G) + 2 * b + 1] * float(packed[o, g * (K / G / 2) + b] / 16 - 8)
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
