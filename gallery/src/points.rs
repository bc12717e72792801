//! Point clouds and splats.

use optask::prelude::*;

use crate::draw::{ids, normal, weights};
use crate::entry::{Entry, Size, entry};

with_slots! {
    {
        #[input([B, N, 3])] a: Tensor,
        #[input([B, M, 3])] b: Tensor,
        #[output([B])] loss: Tensor,
    }

    /// The Chamfer distance, as in PyTorch3D: from each point to the nearest of the other cloud, both ways.
    #[op_task(forward {
        let gap[c, n, m] = sum(|d| powi(a[c, n, d] - b[c, m, d], 2));
        loss[c] = mean(|n| min(|m| gap[c, n, m])) + mean(|m| min(|n| gap[c, n, m]));
    })]
    pub struct ChamferByMin;

    /// The same, finding the nearest points first.
    #[op_task(forward {
        fn gap(c, n, m) { sum(|d| powi(a[c, n, d] - b[c, m, d], 2)) }
        loss[c] = mean(|n: N| gap(c, n, argmin(|m: M| gap(c, n, m))))
            + mean(|m: M| gap(c, argmin(|n: N| gap(c, n, m)), m));
    })]
    pub struct ChamferByNearest;
}

pub(crate) fn chamfer(size: Size) -> Result<Entry> {
    let shape = size.pick([4, 2048, 3], [2, 5, 3]);
    entry([normal(&shape)?, normal(&shape)?])
        .spelling("min", |[a, b]| ChamferByMin::new(a, b).apply())
        .spelling("nearest", |[a, b]| ChamferByNearest::new(a, b).apply())
        .done()
}

with_slots! {
    {
        #[input([I, D])] a: Tensor,
        #[input([J, D])] b: Tensor,
        #[output([I, k])] y: Tensor,
        #[arg] k: usize,
    }

    /// The squared distances from each point to its `k` nearest in another cloud, as `knn_points` of PyTorch3D.
    #[op_task(require(k <= J), forward {
        let gap[i, j] = sum(|d| powi(a[i, d] - b[j, d], 2));
        y[i, r] = gap[i, argsort(|j| gap[i, j])[r]];
    })]
    pub struct NearestByDifferences;

    /// The same for many dimensions, where a matrix product ranks the points, as in FAISS.
    #[op_task(require(k <= J), forward {
        let near[i, r: k] = argsort(|j| sum(|d| b[j, d] * b[j, d]) - 2.0 * sum(|d| a[i, d] * b[j, d]))[r];
        y[i, r] = sum(|d| powi(a[i, d] - b[near[i, r], d], 2));
    })]
    pub struct NearestByProduct;
}

/// A biweight kernel that reaches as far as the last neighbour. Rounding may swap two that are about as near, and
/// neither this nor its gradient then jumps.
#[op_task(forward { y[i] = sum(|r| powi(1.0 - gap[i, r] / detach(max(|s| gap[i, s])), 2)); })]
pub struct Crowding {
    #[input([I, K])]
    gap: Tensor,
    #[output([I])]
    y: Tensor,
}

pub(crate) fn nearest_points(size: Size) -> Result<Entry> {
    let [n, k] = size.pick([8192, 16], [6, 3]);
    entry([normal(&[n, 3])?, normal(&[n, 3])?])
        .setting(k)
        .spelling("formula", move |[a, b]| {
            Crowding::new(&NearestByDifferences::new(a, b, k).apply()?).apply()
        })
        .spelling("operators", move |[a, b]| {
            let way = (a.unsqueeze(1)? - b)?;
            let (nearest, _) = (-(&way * &way)?.sum_over(&[2])?)?.top_k(k)?;
            Crowding::new(&(-nearest)?).apply()
        })
        .done()
}

pub(crate) fn nearest_features(size: Size) -> Result<Entry> {
    let [n, d, k] = size.pick([8192, 64, 16], [6, 3, 3]);
    entry([normal(&[n, d])?, normal(&[n, d])?])
        .setting(k)
        .spelling("formula", move |[a, b]| {
            Crowding::new(&NearestByProduct::new(a, b, k).apply()?).apply()
        })
        .spelling("operators", move |[a, b]| {
            let norms = |x: &Tensor| (x * x)?.sum_over(&[1]);
            let closeness = (a.linear(b, None)? * 2.0 - norms(b)? - norms(a)?.unsqueeze(1)?)?;
            Crowding::new(&(-closeness.top_k(k)?.0)?).apply()
        })
        .done()
}

/// A Gaussian kernel matrix times a signal, the first example of KeOps.
#[op_task(forward { y[i, e] = sum(|j| exp(-sum(|d| powi(a[i, d] - b[j, d], 2))) * signal[j, e]); })]
pub struct KernelSum {
    #[input([I, D])]
    a: Tensor,
    #[input([J, D])]
    b: Tensor,
    #[input([J, E])]
    signal: Tensor,
    #[output([I, E])]
    y: Tensor,
}

pub(crate) fn kernel_sum(size: Size) -> Result<Entry> {
    let [n, e] = size.pick([4096, 4], [5, 2]);
    entry([normal(&[n, 3])?, normal(&[n, 3])?, normal(&[n, e])?])
        .spelling("formula", |[a, b, signal]| KernelSum::new(a, b, signal).apply())
        .spelling("operators", |[a, b, signal]| {
            let gap = (a.unsqueeze(1)? - b)?;
            (-(&gap * &gap)?.sum_over(&[2])?)?.exp()?.matmul(signal)
        })
        .done()
}

with_slots! {
    {
        #[input([N, C])] x: Tensor,
        #[input([N, K], int)] near: Tensor,
        /// For the point itself.
        #[weight([O, C])] u: Tensor,
        /// For the way to its neighbour.
        #[weight([O, C])] w: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// The edge convolution of DGCNN, with a mean over the neighbours.
    #[op_task(forward {
        y[n, o] = mean(|k| tanh(sum(|c| u[o, c] * x[n, c] + w[o, c] * (x[near[n, k], c] - x[n, c]))));
    })]
    pub struct EdgeConvolutionInline;

    /// The same, projecting each point before it is gathered.
    #[op_task(forward {
        let own[n, o] = sum(|c| (u[o, c] - w[o, c]) * x[n, c]);
        let sent[n, o] = sum(|c| w[o, c] * x[n, c]);
        y[n, o] = mean(|k| tanh(own[n, o] + sent[near[n, k], o]));
    })]
    pub struct EdgeConvolutionProjected;
}

pub(crate) fn edge_convolution(size: Size) -> Result<Entry> {
    let [n, k, c] = size.pick([8192, 20, 64], [5, 2, 3]);
    entry([normal(&[n, c])?, ids(&[n, k], n)?, weights(&[c, c], 2 * c)?, weights(&[c, c], 2 * c)?])
        .spelling("inline", |[x, near, u, w]| EdgeConvolutionInline::new(x, near, u, w).apply())
        .spelling("projected", |[x, near, u, w]| {
            EdgeConvolutionProjected::new(x, near, u, w).apply()
        })
        .done()
}

with_slots! {
    {
        /// In the unit cube.
        #[input([N, 3])] at: Tensor,
        /// The cells along an edge of each level's grid.
        #[input([L], int)] cells: Tensor,
        #[weight([L, T, F])] table: Tensor,
        #[output([N, L, F])] y: Tensor,
    }

    /// The hash encoding of Instant-NGP: at each level, it interpolates the features of a cell's corners.
    #[op_task(require(T >= 1), forward {
        let place[n, l, a] = at[n, a] * float(cells[l]);
        let corner[n, l, a, side: 2] = int(floor(place[n, l, a])) + side;
        let share[n, l, a, side: 2] = {
            let far = place[n, l, a] - floor(place[n, l, a]);
            if side == 1 { far } else { 1.0 - far }
        };
        y[n, l, f] = sum(|i, j, k| {
            let hash = corner[n, l, 0, i] ^ corner[n, l, 1, j] * 2654435761 ^ corner[n, l, 2, k] * 805459861;
            share[n, l, 0, i] * share[n, l, 1, j] * share[n, l, 2, k] * table[l, hash % T, f]
        });
    })]
    pub struct HashGridBySides;

    /// The same, with one index whose bits pick the corner.
    #[op_task(require(T >= 1), forward {
        fn corner(v, side) { int(floor(v)) + (side & 1) }
        fn share(v, side) { if side & 1 == 1 { v - floor(v) } else { 1.0 - (v - floor(v)) } }
        y[n, l, f] = sum(|c: 8| {
            let u = at[n, 0] * float(cells[l]);
            let v = at[n, 1] * float(cells[l]);
            let w = at[n, 2] * float(cells[l]);
            let hash = corner(u, c) ^ corner(v, c >> 1) * 2654435761 ^ corner(w, c >> 2) * 805459861;
            share(u, c) * share(v, c >> 1) * share(w, c >> 2) * table[l, hash % T, f]
        });
    })]
    pub struct HashGridByBits;
}

pub(crate) fn hash_grid(size: Size) -> Result<Entry> {
    let [n, l, t, f] = size.pick([32_768, 16, 1 << 17, 2], [3, 2, 8, 2]);
    let cells = Vec::from_iter((0..l as i32).map(|level| (16.0 * 1.26f32.powi(level)) as i64));
    entry([Tensor::rand(&[n, 3])?, Tensor::from_slice(&cells, &[l])?, normal(&[l, t, f])?])
        .spelling("sides", |[at, cells, table]| HashGridBySides::new(at, cells, table).apply())
        .spelling("bits", |[at, cells, table]| HashGridByBits::new(at, cells, table).apply())
        .done()
}

optask::functions! {
    mod gaussians {
        fn cover(i, j, g) {
            let u = float(i) - centre[g, 0];
            let v = float(j) - centre[g, 1];
            opacity[g] * exp(-0.5 * (conic[g, 0] * u * u + conic[g, 2] * v * v) - conic[g, 1] * u * v)
        }
    }
}

with_slots! {
    {
        /// In pixels. The splats are sorted, nearest first.
        #[input([G, 2])] centre: Tensor,
        /// The three distinct entries of the inverse of each covariance.
        #[input([G, 3])] conic: Tensor,
        #[input([G])] opacity: Tensor,
        #[input([G, C])] colour: Tensor,
        #[output([side, side, C])] y: Tensor,
        #[arg] side: usize,
    }

    /// The compositing of 3D Gaussian Splatting, with the light that is left as a recurrence.
    #[op_task(use gaussians, forward {
        let alpha[i: side, j: side, g: G] = cover(i, j, g);
        let light[i, j, g: G] = light[i, j, g - 1].or(1.0) * (1.0 - alpha[i, j, g - 1].or(0.0));
        y[i, j, c] = sum(|g| light[i, j, g] * alpha[i, j, g] * colour[g, c]);
    })]
    pub struct SplatsByRecurrence;

    /// The same, with that light as the product that the paper writes.
    #[op_task(use gaussians, forward {
        let alpha[i: side, j: side, g: G] = cover(i, j, g);
        y[i, j, c] = sum(|g| colour[g, c] * alpha[i, j, g] * prod(|f: 0..g| 1.0 - alpha[i, j, f]));
    })]
    pub struct SplatsByProduct;

    /// The same, from the back: each splat is laid over those behind it.
    #[op_task(require(G >= 1), use gaussians, forward {
        let alpha[i: side, j: side, g: G] = cover(i, j, g);
        let over[g, i, j, c] = alpha[i, j, g] * colour[g, c] + (1.0 - alpha[i, j, g]) * over[g + 1, i, j, c].or(0.0);
        y[i, j, c] = over[0, i, j, c];
    })]
    pub struct SplatsFromTheBack;
}

pub(crate) fn splats(size: Size) -> Result<Entry> {
    let [side, g] = size.pick([64, 1024], [3, 5]);
    let centre = Tensor::uniform(&[g, 2], 0.0, side as f32)?;
    let conic = (Tensor::uniform(&[g, 3], 0.01, 0.02)? * Tensor::new([1f32, 0.3, 1.0])?)?;
    entry([centre, conic, Tensor::uniform(&[g], 0.05, 0.5)?, Tensor::rand(&[g, 3])?])
        .setting(side)
        .spelling("recurrence", move |[at, conic, opacity, colour]| {
            SplatsByRecurrence::new(at, conic, opacity, colour, side).apply()
        })
        .spelling("product", move |[at, conic, opacity, colour]| {
            SplatsByProduct::new(at, conic, opacity, colour, side).apply()
        })
        .spelling("back", move |[at, conic, opacity, colour]| {
            SplatsFromTheBack::new(at, conic, opacity, colour, side).apply()
        })
        .done()
}
