//! Sparse matrices, graphs and segments.
//!
//! `starts` holds where each row's entries start, and then where the last ends, as in CSR. `row` says the same
//! entry by entry, as in COO.

use optask::prelude::*;

use crate::draw::{Segments, ids, normal, permutation};
use crate::entry::{Entry, Size, entry, zeros_for};

/// A CSR matrix times a dense one, as cuSPARSE's SpMM.
#[op_task(require(R >= 1), forward {
    y[r, d] = sum(|p: starts[r]..starts[r + 1]| value[p] * x[column[p], d]);
})]
pub struct CsrProduct {
    #[input([R], int)]
    starts: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[input([P])]
    value: Tensor,
    #[input([C, D])]
    x: Tensor,
    #[output([R - 1, D])]
    y: Tensor,
}

/// The same for a square COO matrix, as PyTorch Geometric passes messages.
#[op_task(forward { y[row[p], d] += value[p] * x[column[p], d]; })]
pub struct CooProduct {
    #[input([P], int)]
    row: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[input([P])]
    value: Tensor,
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
}

pub(crate) fn sparse_product(size: Size) -> Result<Entry> {
    let [n, p, d] = size.pick([20_000, 320_000, 64], [5, 12, 3]);
    let rows = Segments::skewed(n, p);
    entry([rows.starts()?, rows.owners()?, ids(&[p], n)?, normal(&[p])?, normal(&[n, d])?])
        .spelling("range", |[starts, _, column, value, x]| {
            CsrProduct::new(starts, column, value, x).apply()
        })
        .spelling("scatter", |[_, row, column, value, x]| {
            CooProduct::new(row, column, value, x).apply()
        })
        .done()
}

with_slots! {
    {
        #[input([N + 1], int)] starts: Tensor,
        #[input([P], int)] row: Tensor,
        #[input([P], int)] column: Tensor,
        /// Each node's share of a score as the receiver.
        #[input([N, H])] to: Tensor,
        /// And as the sender.
        #[input([N, H])] from: Tensor,
        #[input([N, H, D])] x: Tensor,
        #[output([N, H, D])] y: Tensor,
    }

    /// A layer of GAT: a softmax over the edges that reach each node.
    #[op_task(forward {
        let s[n, p, h] = { let z = to[n, h] + from[column[p], h]; max(z, 0.2 * z) };
        let total[n: N, h] = logsumexp(|p: starts[n]..starts[n + 1]| s[n, p, h]);
        y[n, h, d] = sum(|p: starts[n]..starts[n + 1]| exp(s[n, p, h] - total[n, h]) * x[column[p], h, d]);
    })]
    pub struct GraphAttentionByNode;

    /// The same, edge by edge.
    #[op_task(forward {
        let s[p, h] = { let z = to[row[p], h] + from[column[p], h]; max(z, 0.2 * z) };
        let top[n: N, h: H] = -INFINITY;
        top[row[p], h] max= detach(s[p, h]);
        let e[p, h] = exp(s[p, h] - top[row[p], h]);
        let total[n: N, h: H] = 0.0;
        total[row[p], h] += e[p, h];
        y[row[p], h, d] += e[p, h] / total[row[p], h] * x[column[p], h, d];
    })]
    pub struct GraphAttentionByEdge;
}

pub(crate) fn graph_attention(size: Size) -> Result<Entry> {
    let [n, p, h, d] = size.pick([10_000, 160_000, 4, 16], [5, 24, 2, 3]);
    let (rows, shares) = (Segments::skewed(n, p), [n, h]);
    let (starts, row, column) = (rows.starts()?, rows.owners()?, ids(&[p], n)?);
    entry([starts, row, column, normal(&shares)?, normal(&shares)?, normal(&[n, h, d])?])
        .spelling("range", |[starts, row, column, to, from, x]| {
            GraphAttentionByNode::new(starts, row, column, to, from, x).apply()
        })
        .spelling("scatter", |[starts, row, column, to, from, x]| {
            GraphAttentionByEdge::new(starts, row, column, to, from, x).apply()
        })
        .done()
}

with_slots! {
    {
        /// In any order.
        #[input([P], int)] row: Tensor,
        #[input([P, H])] s: Tensor,
        #[output([P, H])] y: Tensor,
        #[arg] nodes: usize,
    }

    /// A softmax over the edges that reach each node, as `softmax` of PyTorch Geometric.
    #[op_task(forward {
        let top[n: nodes, h: H] = -INFINITY;
        top[row[p], h] max= s[p, h];
        let e[p, h] = exp(s[p, h] - top[row[p], h]);
        let total[n: nodes, h: H] = 0.0;
        total[row[p], h] += e[p, h];
        y[p, h] = e[p, h] / total[row[p], h];
    })]
    pub struct EdgeSoftmaxByScatter;

    /// The same, as a mask on each edge's node.
    #[op_task(forward {
        let total[n: nodes, h] = logsumexp(|p| if row[p] == n { s[p, h] } else { -INFINITY });
        y[p, h] = exp(s[p, h] - total[row[p], h]);
    })]
    pub struct EdgeSoftmaxByMask;
}

pub(crate) fn edge_softmax(size: Size) -> Result<Entry> {
    let [n, p, h] = size.pick([20_000, 320_000, 8], [4, 12, 2]);
    let row = Segments::skewed(n, p).owners()?.index_select(0, &permutation(p)?)?;
    entry([row, normal(&[p, h])?])
        .spelling("scatter", move |[row, s]| EdgeSoftmaxByScatter::new(row, s, n).apply())
        .spelling("mask", move |[row, s]| EdgeSoftmaxByMask::new(row, s, n).apply())
        .done()
}

with_slots! {
    {
        #[input([S], int)] starts: Tensor,
        #[input([N], int)] row: Tensor,
        #[input([N, D])] x: Tensor,
        #[output([S - 1, D])] y: Tensor,
    }

    /// The mean of each run of rows, as `segment_csr` of `torch_scatter`.
    #[op_task(require(S >= 1), forward { y[s, d] = mean(|n: starts[s]..starts[s + 1]| x[n, d]); })]
    pub struct SegmentMeanByRange;

    /// The same, as a mask on each row's segment.
    #[op_task(require(S >= 1), forward {
        y[s, d] = sum(|n| if row[n] == s { x[n, d] } else { 0.0 }) / float(starts[s + 1] - starts[s]);
    })]
    pub struct SegmentMeanByMask;

    /// The same, as a scatter.
    #[op_task(require(S >= 1), forward {
        y[row[n], d] += x[n, d] / float(starts[row[n] + 1] - starts[row[n]]);
    })]
    pub struct SegmentMeanByScatter;
}

pub(crate) fn segment_mean(size: Size) -> Result<Entry> {
    let [s, n, d] = size.pick([2048, 65_536, 64], [3, 9, 2]);
    let rows = Segments::skewed(s, n);
    entry([rows.starts()?, rows.owners()?, normal(&[n, d])?])
        .spelling("range", |[starts, row, x]| SegmentMeanByRange::new(starts, row, x).apply())
        .spelling("mask", |[starts, row, x]| SegmentMeanByMask::new(starts, row, x).apply())
        .spelling("scatter", |[starts, row, x]| SegmentMeanByScatter::new(starts, row, x).apply())
        .done()
}

/// The sum of each bag's rows of a table, as in DLRM and PyTorch's `EmbeddingBag`.
#[op_task(require(B >= 1), forward { y[b, d] = sum(|p: starts[b]..starts[b + 1]| table[ids[p], d]); })]
pub struct EmbeddingBag {
    #[input([B], int)]
    starts: Tensor,
    #[input([P], int)]
    ids: Tensor,
    #[weight([V, D])]
    table: Tensor,
    #[output([B - 1, D])]
    y: Tensor,
}

pub(crate) fn embedding_bag(size: Size) -> Result<Entry> {
    let [b, p, v, d] = size.pick([4096, 131_072, 50_000, 64], [3, 8, 6, 2]);
    let bags = Segments::skewed(b, p);
    entry([bags.starts()?, bags.owners()?, ids(&[p], v)?, normal(&[v, d])?])
        .spelling("range", |[starts, _, ids, table]| EmbeddingBag::new(starts, ids, table).apply())
        .spelling("operators", move |[_, bag, ids, table]| {
            let bag = bag.unsqueeze(1)?.broadcast(&[p, d])?;
            zeros_for(table, &[b, d])?.scatter_add(0, &bag, &ids.embedding(table)?)
        })
        .done()
}

/// A product of two matrices at some positions only: SDDMM, or DGL's `u_dot_v`.
#[op_task(forward { y[p] = sum(|d| a[row[p], d] * b[column[p], d]); })]
pub struct EdgeScores {
    #[input([P], int)]
    row: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[input([N, D])]
    a: Tensor,
    #[input([M, D])]
    b: Tensor,
    #[output([P])]
    y: Tensor,
}

pub(crate) fn edge_scores(size: Size) -> Result<Entry> {
    let [n, p, d] = size.pick([20_000, 320_000, 64], [4, 9, 3]);
    entry([Segments::skewed(n, p).owners()?, ids(&[p], n)?, normal(&[n, d])?, normal(&[n, d])?])
        .spelling("formula", |[row, column, a, b]| EdgeScores::new(row, column, a, b).apply())
        .spelling("operators", |[row, column, a, b]| {
            (row.embedding(a)? * column.embedding(b)?)?.sum_over(&[1])
        })
        .done()
}
