//! Operators on graphs, sets and sequences.

use optask::prelude::*;
use optask::testing::Case;

/// Sends each node's features along its edges, and averages what arrives at each node.
#[op_task(forward {
    let degree[n: N] = 0;
    degree[edges[e, 1]] += 1;
    y[edges[e, 1], d] += x[edges[e, 0], d] * strength[e].or(1.0) / float(degree[edges[e, 1]]);
})]
pub struct MessagePass {
    #[input([N, D])]
    x: Tensor,
    /// The node that each edge leaves, and the node that it reaches.
    #[input([E, 2], int)]
    edges: Tensor,
    #[input([E])]
    strength: Option<Tensor>,
    #[output([N, D])]
    y: Tensor,
}

/// The mean of each run of rows. An empty run gives zeros.
#[op_task(require(B >= 1), forward {
    y[s, d] = if bounds[s] < bounds[s + 1] { mean(|n: bounds[s]..bounds[s + 1]| x[n, d]) } else { 0.0 };
})]
pub struct SegmentMean {
    #[input([N, D])]
    x: Tensor,
    /// Where each run starts, and then where the last one ends.
    #[input([B], int)]
    bounds: Tensor,
    #[output([B - 1, D])]
    y: Tensor,
}

optask::check_cases!(
    SegmentMean,
    [Case::new().extent("N", 7).extent("B", 4).values("bounds", [0, 3, 3, 7])]
);

/// The mean squared distance from each point of `a` to the nearest of `b`.
#[op_task(forward { loss[] = mean(|i| min(|j| sum(|d| powi(a[i, d] - b[j, d], 2)))); })]
pub struct Chamfer {
    #[input([N, D])]
    a: Tensor,
    #[input([M, D])]
    b: Tensor,
    #[output([])]
    loss: Tensor,
}

/// Attention over the last `window` positions, with scores that level off at `cap`.
#[op_task(require(window >= 1), forward {
    let s[.., i, j] = if j > i || j <= i - window {
        -INFINITY
    } else {
        cap * tanh(sum(|d| q[.., i, d] * k[.., j, d]) / cap)
    };
    let top[.., i] = max(|j| s[.., i, j]);
    let p[.., i, j] = exp(s[.., i, j] - top[.., i]);
    y[.., i, e] = sum(|j| p[.., i, j] * v[.., j, e]) / sum(|j| p[.., i, j]);
})]
pub struct WindowAttention {
    #[input([.., T, D])]
    q: Tensor,
    #[input([.., T, D])]
    k: Tensor,
    #[input([.., T, E])]
    v: Tensor,
    #[output([.., T, E])]
    y: Tensor,
    #[arg]
    window: usize,
    #[arg(default = 30.0)]
    cap: f32,
}
