//! Sums over several factors.

use optask::prelude::*;

use crate::draw::{normal, weights};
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
