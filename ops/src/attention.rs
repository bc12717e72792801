//! Attention, and the position encoding that goes with it.

use std::f64::consts::TAU;

use crate::prelude::*;

/// Scaled dot-product attention. A query that may see no key gives zeros.
#[op_task(
    compose,
    require(G >= 1 && H % G == 0, "the heads of `k` and `v` must divide those of `q`"),
    require(0.0 <= dropout && dropout <= 1.0, "`dropout` must be between 0 and 1")
)]
pub struct Attention {
    /// The queries: batch, heads, positions, width.
    #[input([B, H, T, D])]
    q: Tensor,
    /// The keys. With fewer heads than `q`, each serves a run of neighbouring query heads.
    #[input([B, G, S, D])]
    k: Tensor,
    /// The values.
    #[input([B, G, S, E])]
    v: Tensor,
    /// Added to the scores. Where it is -inf, the key and the value may hold anything, even NaN.
    #[input([B, H, T, S], broadcast)]
    mask: Option<Tensor>,
    #[output([B, H, T, E])]
    y: Tensor,
    /// Whether query `i` sees only the keys up to `i`, as with PyTorch's `is_causal`. Queries that stand
    /// for the last positions belong to `nn::KeyValueCache::attend`.
    #[arg(default = false)]
    causal: bool,
    /// The factor on the scores, which is `1 / sqrt(D)` unless given.
    #[arg(some_f32)]
    scale: Option<f64>,
    /// The probability that a weight is dropped after the softmax.
    #[arg(default = 0.0)]
    dropout: f64,
}

impl Compose for Attention {
    fn compose(&self) -> Result<Tensor> {
        let groups = self.k.shape()[1];
        let mask = self.mask.as_ref().map(|mask| split_heads(mask, groups)).transpose()?;
        let q = split_heads(&self.q, groups)?;
        let draw = || KeptWeights::new(&q, &self.k).p(self.dropout).apply();
        let gain = if self.dropout < 1.0 { 1.0 / (1.0 - self.dropout) } else { 0.0 };
        let y = GroupedAttention::new(&q, &self.k, &self.v, self.causal)
            .mask(mask.as_ref())
            .kept((self.dropout > 0.0).then(draw).transpose()?.as_ref())
            .gain((self.dropout > 0.0).then_some(gain))
            .scale(self.scale)
            .apply()?;
        y.reshape(&[&self.q.shape()[..3], &self.v.shape()[3..]].concat())
    }
}

/// Views what broadcasts to `[B, H, T, _]` as `[B, G, H / G, T, _]`.
fn split_heads(x: &Tensor, groups: usize) -> Result<Tensor> {
    let mut shape = [1; 4];
    shape[4 - x.rank()..].copy_from_slice(x.shape());
    let [batch, heads, rows, columns] = shape;
    let groups = if heads == 1 { 1 } else { groups };
    x.reshape(&[batch, groups, heads / groups, rows, columns])
}

/// The weights that dropout keeps. It takes `q` and `k`, so that ranks with different heads draw different numbers.
#[op_task(forward { y[b, g, h, i, j] = noise[b, g, h, i, j] >= p; })]
struct KeptWeights {
    #[input([B, G, H, T, D], untrainable)]
    q: Tensor,
    #[input([B, G, S, D], untrainable)]
    k: Tensor,
    #[random([B, G, H, T, S])]
    noise: Tensor,
    #[output([B, G, H, T, S], bool)]
    y: Tensor,
    /// The probability that a weight is dropped.
    #[arg(default = 0.5)]
    p: f64,
}

/// Attention in which each group of query heads shares its keys: the formula of `Attention`.
#[op_task(forward {
    fn is_hidden(b, g, h, i, j) { mask[b, g, h, i, j].or(0.0) == -INFINITY }
    let factor = scale.or(rsqrt(float(max(D, 1))));
    // Adding -0 changes no bit, so it is no work. Adding 0 would change -0.
    let s[b, g, h, i, j] = if causal && j > i {
        -INFINITY
    } else {
        sum(|d| q[b, g, h, i, d] * k[b, g, j, d]) * factor + mask[b, g, h, i, j].or(-0.0)
    };
    // The score of a hidden key may be NaN, so nothing reads it.
    let top[b, g, h, i] = detach(max(|j| if is_hidden(b, g, h, i, j) { -INFINITY } else { s[b, g, h, i, j] }));
    let p[b, g, h, i, j] = if is_hidden(b, g, h, i, j) || top[b, g, h, i] == -INFINITY {
        0.0
    } else {
        exp(s[b, g, h, i, j] - top[b, g, h, i])
    };
    let total[b, g, h, i] = sum(|j| p[b, g, h, i, j]);
    // A hidden value may be infinite, so it is left out and not multiplied by 0.
    y[b, g, h, i, e] = sum(|j| if causal && j > i || is_hidden(b, g, h, i, j) {
        0.0
    } else {
        (if kept[b, g, h, i, j].or(true) { 1.0 } else { 0.0 }) * p[b, g, h, i, j] * v[b, g, j, e]
    }) * gain.or(1.0) / if total[b, g, h, i] == 0.0 { 1.0 } else { total[b, g, h, i] };
})]
struct GroupedAttention {
    #[input([B, G, H, T, D])]
    q: Tensor,
    #[input([B, G, S, D])]
    k: Tensor,
    #[input([B, G, S, E])]
    v: Tensor,
    #[input([B, G, H, T, S], broadcast)]
    mask: Option<Tensor>,
    /// The weights that dropout keeps.
    #[input([B, G, H, T, S], bool)]
    kept: Option<Tensor>,
    #[output([B, G, H, T, E])]
    y: Tensor,
    #[arg]
    causal: bool,
    #[arg]
    scale: Option<f64>,
    /// Makes up for those that it drops.
    #[arg]
    gain: Option<f64>,
}

/// Rotary position encoding. It pairs `d` with `d + D / 2`, as Llama checkpoints do.
#[op_task(
    compose,
    require(D % 2 == 0, "the last axis must be even"),
    require(base > 0.0, "`base` must be positive")
)]
pub struct Rope {
    /// Positions, then features, on the last two axes.
    #[input([.., T, D])]
    x: Tensor,
    #[output([.., T, D])]
    y: Tensor,
    /// Pair `d` turns by `base ^ (-2d / D)` radians from one position to the next.
    #[arg(default = 10000.0)]
    base: f64,
}

/// A whole turn, in the units of [`Rotate`].
const TURN: f64 = (1u128 << 64) as f64;

impl Compose for Rope {
    fn compose(&self) -> Result<Tensor> {
        let pairs = self.x.shape()[self.x.rank() - 1] / 2;
        // As any argument, it has the precision of the call.
        let base =
            if self.x.dtype() == DType::F64 { self.base } else { f64::from(self.base as f32) };
        let speeds = Vec::from_iter((0..pairs).map(|pair| {
            let radians = base.powf(-(pair as f64) / pairs as f64);
            ((radians / TAU).fract() * TURN) as u64 as i64
        }));
        let speeds = self.x.device().scope(|| Tensor::from_slice(&speeds, &[pairs]))?;
        Rotate::new(&self.x, &speeds).apply()
    }
}

/// Turns each pair of features by its speed times its position: the formula of `Rope`.
///
/// A speed counts 2⁻⁶⁴ths of a turn, so whole turns wrap away before the angle is rounded.
#[op_task(forward {
    let angle[t: T, d: 2 * P] = float(t * speeds[d % P]) * (PI / 9223372036854775808.0);
    let cosine[t, d] = cos(angle[t, d]);
    let sine[t, d] = sin(angle[t, d]);
    y[.., t, d] = x[.., t, d] * cosine[t, d]
        + sine[t, d] * if d < P { -x[.., t, d + P] } else { x[.., t, d - P] };
})]
struct Rotate {
    #[input([.., T, 2 * P])]
    x: Tensor,
    #[input([P], i64)]
    speeds: Tensor,
    #[output([.., T, 2 * P])]
    y: Tensor,
}
