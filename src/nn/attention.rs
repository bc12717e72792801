//! Attention with learned projections.

use super::{Dropout, KeyValueCache, Linear, constant, optional, uniform};
use crate::__private::narrowed;
use crate::prelude::*;
use crate::{Error, ops};

/// Projects to queries, keys and values, attends with several heads, and projects back.
///
/// Sequences are `[batch, positions, width]`, as with PyTorch's `batch_first`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct MultiHeadAttention {
    /// The three projections stacked, `[3 * width, width]`, unless the memory has another width.
    in_proj_weight: Option<Param>,
    /// `[width, width]`, if the memory has another width.
    q_proj_weight: Option<Param>,
    /// `[width, memory_width]`, if those differ.
    k_proj_weight: Option<Param>,
    /// `[width, memory_width]`, if those differ.
    v_proj_weight: Option<Param>,
    /// Of shape `[3 * width]`.
    pub in_proj_bias: Option<Param>,
    /// Mixes the heads.
    pub out_proj: Linear,
    width: usize,
    heads: usize,
    causal: bool,
    dropout: Dropout,
}

/// The projections, in the order in which they are stacked.
#[derive(Clone, Copy)]
enum Projection {
    Query,
    Key,
    Value,
}

impl MultiHeadAttention {
    /// A layer with Xavier-uniform input projections and zero biases. `heads` must divide `width`.
    #[track_caller]
    pub fn new(width: usize, heads: usize) -> Result<Self> {
        Self::with_memory_width(width, heads, width)
    }

    /// The same for a memory of another width: PyTorch's `kdim` and `vdim`.
    #[track_caller]
    pub fn with_memory_width(width: usize, heads: usize, memory_width: usize) -> Result<Self> {
        if heads == 0 || !width.is_multiple_of(heads) {
            let message = format!("{heads} heads do not divide a width of {width}");
            return Err(Error::invalid("MultiHeadAttention", message));
        }
        let out_proj = Linear { bias: Some(constant(width, 0.0)?), ..Linear::new(width, width)? };
        let stacked = memory_width == width;
        let xavier = |wanted: bool, outputs: usize, inputs: usize| {
            wanted
                .then(|| uniform(&[outputs, inputs], 6.0, inputs.saturating_add(outputs)))
                .transpose()
        };
        Ok(Self {
            in_proj_weight: xavier(stacked, 3 * width, width)?,
            q_proj_weight: xavier(!stacked, width, width)?,
            k_proj_weight: xavier(!stacked, width, memory_width)?,
            v_proj_weight: xavier(!stacked, width, memory_width)?,
            in_proj_bias: Some(constant(3 * width, 0.0)?),
            out_proj,
            width,
            heads,
            causal: false,
            dropout: Dropout::new(0.0)?,
        })
    }

    /// Whether position `i` sees only the positions up to `i`. By default it sees all. Queries that are
    /// fewer than the keys stand for the last positions, and more are an error.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Drops each attention weight with probability `p` in training, unless a cache is used.
    #[track_caller]
    pub fn dropout(self, p: f32) -> Result<Self> {
        Ok(Self { dropout: self.dropout.with_rate(p)?, ..self })
    }

    /// Drops all biases.
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Self-attention, which keeps the shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.attend(x, x, None)
    }

    /// Lets each position of `x` look at `memory`, which may be `x` again or of another length.
    ///
    /// `mask` broadcasts to `[batch, heads, positions of x, positions of memory]`. Floats are added
    /// to the scores. Of truth values, true hides a position, as in PyTorch's layer. A position that is
    /// hidden from all queries may hold anything, even NaN.
    ///
    /// PyTorch's `key_padding_mask` is `[batch, 1, 1, positions of memory]` here. A mask of three axes
    /// is `[batch * heads, _, _]`, as it is there, or `[1, _, _]`.
    #[track_caller]
    pub fn attend(&self, x: &Tensor, memory: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let q = self.project(x, Projection::Query)?;
        let mask = additive("MultiHeadAttention", mask, &q)?;
        let memory = &without_padding(memory, mask.as_ref())?;
        let (k, v) =
            (self.project(memory, Projection::Key)?, self.project(memory, Projection::Value)?);
        let mut attention = ops::Attention::new(&q, &k, &v).mask(mask.as_ref());
        if self.causal {
            let first = first_position("MultiHeadAttention", q.shape()[2], k.shape()[2])?;
            attention = attention.causal(true).offset(first as i64);
        }
        self.mix(&attention.dropout(self.dropout.rate()).apply()?)
    }

    /// Self-attention for the next positions of a sequence, whose earlier ones are in `cache`.
    #[track_caller]
    pub fn forward_cached(&self, x: &Tensor, cache: &mut KeyValueCache) -> Result<Tensor> {
        self.remember(x, cache)?;
        self.attend_cached(x, cache, None)
    }

    /// The keys and values of `memory`, computed once for many calls of
    /// [`attend_cached`](Self::attend_cached).
    #[track_caller]
    pub fn cache(&self, memory: &Tensor) -> Result<KeyValueCache> {
        KeyValueCache::full(
            self.project(memory, Projection::Key)?,
            self.project(memory, Projection::Value)?,
        )
    }

    /// Adds the keys and values of `memory` to `cache`.
    #[track_caller]
    pub fn remember(&self, memory: &Tensor, cache: &mut KeyValueCache) -> Result<()> {
        cache.append(
            &self.project(memory, Projection::Key)?,
            &self.project(memory, Projection::Value)?,
        )
    }

    /// Lets each position of `x` look at what `cache` holds, as [`KeyValueCache::attend`] does.
    #[track_caller]
    pub fn attend_cached(
        &self,
        x: &Tensor,
        cache: &KeyValueCache,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.mix(&cache.attend(&self.project(x, Projection::Query)?, self.causal, mask)?)
    }

    /// Maps `[batch, positions, _]` to `[batch, heads, positions, width / heads]`.
    #[track_caller]
    fn project(&self, x: &Tensor, projection: Projection) -> Result<Tensor> {
        let (slot, separate) = match projection {
            Projection::Query => ("x", &self.q_proj_weight),
            Projection::Key => ("memory", &self.k_proj_weight),
            Projection::Value => ("memory", &self.v_proj_weight),
        };
        let start = projection as usize * self.width;
        let rows = |stacked: Tensor| stacked.slice(0, start..start + self.width);
        let weight = match (optional(separate), optional(&self.in_proj_weight)) {
            (Some(weight), _) => weight,
            (None, Some(stacked)) => rows(stacked)?,
            (None, None) => {
                return Err(Error::invalid("MultiHeadAttention", "it has no input weights"));
            }
        };
        let &[batch, length, _] = x.shape() else {
            let expected = "it must be [batch, positions, width]";
            return Err(Error::shape("MultiHeadAttention", slot, x.shape(), expected));
        };
        let bias = optional(&self.in_proj_bias).map(rows).transpose()?;
        let projected = narrowed(x)?.linear(&weight, bias.as_ref())?;
        projected.reshape(&[batch, length, self.heads, self.width / self.heads])?.move_axis(2, 1)
    }

    #[track_caller]
    fn mix(&self, heads: &Tensor) -> Result<Tensor> {
        self.out_proj.forward(&heads.move_axis(1, 2)?.flatten(2)?)
    }
}

/// The position of the first of some causal queries, which stand for the last of `keys` positions.
#[track_caller]
pub(super) fn first_position(layer: &'static str, queries: usize, keys: usize) -> Result<usize> {
    let Some(position) = keys.checked_sub(queries) else {
        let message = format!("{queries} causal queries cannot stand for the last of {keys} keys");
        return Err(Error::invalid(layer, message));
    };
    Ok(position)
}

/// Turns truth values into what is added to the scores.
#[op_task(forward { y[..] = if hidden[..] { -INFINITY } else { 0.0 }; })]
struct HidingMask {
    #[input([..], bool)]
    hidden: Tensor,
    #[output([..], f32)]
    y: Tensor,
}

/// Zeroes the positions of a memory that a mask hides from every query.
#[op_task(forward {
    let shown[b, j] = max(|h, i| mask[b, h, i, j]);
    y[b, j, d] = if shown[b, j] == -INFINITY { 0.0 } else { memory[b, j, d] };
})]
struct ClearPadding {
    #[input([B, S, D])]
    memory: Tensor,
    #[input([B, H, T, S], f32, broadcast, untrainable)]
    mask: Tensor,
    #[output([B, S, D])]
    y: Tensor,
}

/// `memory` with zeros where no query looks, since a weight of 0 would not keep a NaN there out.
#[track_caller]
fn without_padding(memory: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
    let (Some(mask), &[batch, keys, _]) = (mask, memory.shape()) else { return Ok(memory.clone()) };
    let mut shape = vec![1; 4usize.saturating_sub(mask.rank())];
    shape.extend(mask.shape());
    // What does not fit is reported by the projection or by the attention, in the user's terms.
    let fits = matches!(shape[..], [b, _, _, s] if (b == 1 || b == batch) && s == keys);
    if !fits || !memory.dtype().is_float() || mask.device() != memory.device() {
        return Ok(memory.clone());
    }
    ClearPadding::new(memory, &mask.cast(DType::F32)?.reshape(&shape)?).apply()
}

/// A layer's `mask` as what is added to the scores of the queries `q`.
#[track_caller]
pub(super) fn additive(
    layer: &'static str,
    mask: Option<&Tensor>,
    q: &Tensor,
) -> Result<Option<Tensor>> {
    let Some(mask) = mask else { return Ok(None) };
    let mask = match (mask.shape(), q.shape()) {
        (&[count, rows, columns], &[batch, heads, ..]) if count == batch * heads => {
            mask.reshape(&[batch, heads, rows, columns])?
        }
        // Broadcasting would deal a mask for each sequence out to the heads, if they were as many.
        (&[count, _, _], _) if count != 1 => {
            let expected = "with three axes it must be [batch * heads, _, _]; a mask for each sequence is [batch, 1, _, _]";
            return Err(Error::shape(layer, "mask", mask.shape(), expected));
        }
        _ => mask.clone(),
    };
    match mask.dtype() {
        DType::Bool => HidingMask::new(&mask).apply()?.cast(q.dtype()).map(Some),
        float if float.is_float() => mask.cast(q.dtype()).map(Some),
        other => {
            let message = format!("`mask` must hold floats or truth values, not {other}");
            Err(Error::invalid(layer, message))
        }
    }
}
