//! Attention.

use crate::TensorOps;
use crate::prelude::*;

/// Scaled dot-product attention. A query that may see no key gives zeros.
#[op_task(
    compose,
    require(G >= 1 && H % G == 0, "the heads of `k` and `v` must divide those of `q`"),
    require(0.0 <= dropout && dropout <= 1.0, "`dropout` must be between 0 and 1"),
    require(causal || offset == 0, "`offset` needs `causal`")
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
    /// Floats are added to the scores. Of truth values, true lets a query see a key, as in PyTorch's function. Where
    /// it is -inf or false, the key and the value may hold anything, even NaN.
    #[input([B, H, T, S], any, broadcast)]
    mask: Option<Tensor>,
    #[output([B, H, T, E])]
    y: Tensor,
    /// Whether query `i` sees only the keys up to `i + offset`.
    #[arg(default = false)]
    causal: bool,
    /// The position of the first causal query among the keys. At 0 it is as with PyTorch's `is_causal`, and at
    /// `S - T` the queries stand for the last positions.
    #[arg(default = 0)]
    offset: i64,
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
        let split = |mask| split_heads(&additive(mask, &self.q)?, groups);
        let mask = self.mask.as_ref().map(split).transpose()?;
        // Beyond these it changes nothing, and could overflow.
        let offset = self.offset.clamp(-(self.q.shape()[2] as i64), self.k.shape()[2] as i64);
        let q = split_heads(&self.q, groups)?;
        let draw = || KeptWeights::new(&q, &self.k).p(self.dropout).apply();
        let gain = if self.dropout < 1.0 { 1.0 / (1.0 - self.dropout) } else { 0.0 };
        let y = GroupedAttention::new(&q, &self.k, &self.v, self.causal, offset)
            .mask(mask.as_ref())
            .kept((self.dropout > 0.0).then(draw).transpose()?.as_ref())
            .gain((self.dropout > 0.0).then_some(gain))
            .scale(self.scale)
            .apply()?;
        y.reshape(&[&self.q.shape()[..3], &self.v.shape()[3..]].concat())
    }
}

/// `mask` as what is added to the scores of the queries `q`.
fn additive(mask: &Tensor, q: &Tensor) -> Result<Tensor> {
    match mask.dtype() {
        DType::Bool => {
            let number =
                |value: f32| q.device().scope(|| Tensor::full(&[], value))?.cast(q.dtype());
            mask.if_else(&number(0.0)?, &number(f32::NEG_INFINITY)?)
        }
        same if same == q.dtype() => Ok(mask.clone()),
        other => {
            let message =
                format!("`mask` is {other}, but it must be bool or, as `q` is, {}", q.dtype());
            Err(Error::invalid("Attention", message))
        }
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
    let s[b, g, h, i, j] = if causal && j > i + offset {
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
    y[b, g, h, i, e] = sum(|j| if causal && j > i + offset || is_hidden(b, g, h, i, j) {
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
    offset: i64,
    #[arg]
    scale: Option<f64>,
    /// Makes up for those that it drops.
    #[arg]
    gain: Option<f64>,
}
