//! The attention layer of Llama and its relatives.

use super::{Dropout, KeyValueCache, Linear, Projection};
use crate::Error;
use crate::ops::{Attention, Rope};
use crate::prelude::*;

/// Causal self-attention with rotary positions, in which a group of query heads shares one head of keys and values.
///
/// Sequences are `[batch, positions, width]`. Its parameters have the names that they have in `transformers`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct GroupedQueryAttention<P = Linear> {
    /// Gives the queries of all heads.
    pub q_proj: P,
    /// Gives their keys.
    pub k_proj: P,
    /// Gives their values.
    pub v_proj: P,
    /// Mixes the heads.
    pub o_proj: P,
    head_width: usize,
    /// The base of the rotary positions, if there are any.
    base: Option<f64>,
    stretch: Option<Vec<f64>>,
    dropout: Dropout,
}

impl GroupedQueryAttention {
    /// A layer with no biases, whose `heads` divide `width`, and are divided by `key_heads`.
    #[track_caller]
    pub fn new(width: usize, heads: usize, key_heads: usize) -> Result<Self> {
        let divides = |part: usize, whole: usize| part > 0 && whole.is_multiple_of(part);
        if !divides(heads, width) || !divides(key_heads, heads) {
            let message = format!(
                "{key_heads} heads of keys must divide {heads} heads, and those a width of {width}"
            );
            return Err(Error::invalid("GroupedQueryAttention", message));
        }
        let linear = |outputs| Linear::new(width, outputs).map(Linear::without_bias);
        let keys = width / heads * key_heads;
        let projections = [linear(width)?, linear(keys)?, linear(keys)?, linear(width)?];
        Self::with_projections(projections, width / heads)
    }
}

impl<P: Projection> GroupedQueryAttention<P> {
    /// A layer with these projections to queries, keys and values, and back. They may have biases or adapters, or be
    /// quantised. Their widths decide how many heads there are.
    #[track_caller]
    pub fn with_projections(projections: [P; 4], head_width: usize) -> Result<Self> {
        if head_width == 0 {
            return Err(Error::invalid("GroupedQueryAttention", "a head cannot have a width of 0"));
        }
        let ([q_proj, k_proj, v_proj, o_proj], dropout) = (projections, Dropout::new(0.0)?);
        let (base, stretch) = (Some(10000.0), None);
        Ok(Self { q_proj, k_proj, v_proj, o_proj, head_width, base, stretch, dropout })
    }

    /// Sets the `base` of its [`Rope`]. The default is 10,000.
    pub fn rotary(self, base: f64) -> Self {
        Self { base: Some(base), ..self }
    }

    /// Sets the `stretch` of its [`Rope`], which has a factor for each pair of a head's features.
    pub fn stretch(self, stretch: impl Into<Vec<f64>>) -> Self {
        Self { stretch: Some(stretch.into()), ..self }
    }

    /// Leaves queries and keys unturned.
    pub fn without_rotary(self) -> Self {
        Self { base: None, ..self }
    }

    /// Drops each attention weight with probability `p` in training, unless a cache is used.
    #[track_caller]
    pub fn dropout(self, p: f32) -> Result<Self> {
        Ok(Self { dropout: self.dropout.with_rate(p)?, ..self })
    }

    /// Attention over whole sequences, which keeps the shape. Padding at their ends needs no mask.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.attend(x, None, None)
    }

    /// The same with `positions` as [`Rope`] takes them, and a `mask` as
    /// [`MultiHeadAttention::attend`](super::MultiHeadAttention::attend) does, in which true hides a position.
    #[track_caller]
    pub fn attend(
        &self,
        x: &Tensor,
        positions: Option<&Tensor>,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let [q, k, v] = self.project(x, positions, 0)?;
        let mask = super::attention::additive("GroupedQueryAttention", mask, &q)?;
        let attention = Attention::new(&q, &k, &v).mask(mask.as_ref()).causal(true);
        self.mix(&attention.dropout(self.dropout.rate()).apply()?)
    }

    /// Attention for the next positions of the sequences in `cache`, each of which goes on from its own length.
    #[track_caller]
    pub fn forward_cached(&self, x: &Tensor, cache: &mut KeyValueCache) -> Result<Tensor> {
        let [q, k, v] = match x.shape() {
            &[_, count, _] if cache.is_ragged() => {
                self.project(x, Some(&cache.next_positions(count)?), 0)?
            }
            _ => self.project(x, None, cache.len())?,
        };
        cache.append(&k, &v)?;
        self.mix(&cache.attend(&q, true, None)?)
    }

    /// The queries, keys and values, each `[batch, heads, positions, head_width]`.
    #[track_caller]
    fn project(
        &self,
        x: &Tensor,
        positions: Option<&Tensor>,
        offset: usize,
    ) -> Result<[Tensor; 3]> {
        let (q, k) = (self.heads(&self.q_proj, x)?, self.heads(&self.k_proj, x)?);
        let v = self.heads(&self.v_proj, x)?;
        let Some(base) = self.base else { return Ok([q, k, v]) };
        let rope = |x| {
            Rope::new(x)
                .positions(positions)
                .base(base)
                .offset(offset)
                .stretch(self.stretch.clone())
        };
        Ok([rope(&q).apply()?, rope(&k).apply()?, v])
    }

    #[track_caller]
    fn heads(&self, projection: &P, x: &Tensor) -> Result<Tensor> {
        let (y, each) = (projection.forward(x)?, self.head_width);
        let expected = match *y.shape() {
            [batch, length, width] if width.is_multiple_of(each) => {
                return y.reshape(&[batch, length, width / each, each])?.move_axis(2, 1);
            }
            [_, _, width] => {
                format!("it is projected to {width}, which heads of {each} do not divide")
            }
            _ => "it must be [batch, positions, width]".to_owned(),
        };
        Err(Error::shape("GroupedQueryAttention", "x", x.shape(), expected))
    }

    #[track_caller]
    fn mix(&self, heads: &Tensor) -> Result<Tensor> {
        self.o_proj.forward(&heads.move_axis(1, 2)?.flatten(2)?)
    }
}
