//! The keys and values of a sequence that is generated a few positions at a time.

use super::attention::{additive, first_position};
use crate::__private::{expect_no_deeper_than, loop_depth};
use crate::prelude::*;
use crate::{Error, ops};

/// The keys and values that one attention layer has seen so far.
///
/// It has room for a fixed number of positions, so every step has the same shapes and runs the same
/// program, and writes its own positions in place. A clone goes its own way.
#[derive(Clone, Debug)]
pub struct KeyValueCache {
    capacity: usize,
    length: usize,
    /// Keys and values, each `[batch, heads, capacity, _]`. The first append decides the rest.
    stored: Option<[Tensor; 2]>,
    /// How many loops it was made in. In a further one, its length would not follow the trips.
    loops: usize,
}

/// What is added to the scores of the last `queries` of `length` positions, to hide from each the
/// positions that are unfilled or, if `causal`, later.
#[op_task(forward {
    y[i, j] = if j < length && (!causal || j <= length - queries + i) { 0.0 } else { -INFINITY };
})]
struct CacheMask {
    #[output([queries, capacity], f32)]
    y: Tensor,
    #[arg]
    queries: usize,
    #[arg]
    capacity: usize,
    #[arg(dynamic)]
    length: usize,
    #[arg]
    causal: bool,
}

impl KeyValueCache {
    /// An empty cache with room for `capacity` positions.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, length: 0, stored: None, loops: loop_depth() }
    }

    /// How many positions it holds.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Adds keys and values of shape `[batch, heads, positions, _]` after those that it holds.
    #[track_caller]
    pub fn append(&mut self, k: &Tensor, v: &Tensor) -> Result<()> {
        expect_no_deeper_than(self.loops, "KeyValueCache")?;
        if k.rank() != 4 || v.rank() != 4 || k.shape()[..3] != v.shape()[..3] {
            let expected = format!(
                "it and `k`, which has shape {:?}, must be [batch, heads, positions, _]",
                k.shape()
            );
            return Err(Error::shape("KeyValueCache", "v", v.shape(), expected));
        }
        let (Self { capacity, length, .. }, added) = (&*self, k.shape()[2]);
        if added > capacity - length {
            let message =
                format!("it holds {length} of {capacity} positions, and cannot take {added} more");
            return Err(Error::invalid("KeyValueCache", message));
        }
        let after = [0, 0, capacity - added, 0];
        self.stored = Some(match &self.stored {
            Some([keys, values]) => {
                [keys.update_at(2, *length, k)?, values.update_at(2, *length, v)?]
            }
            // An update, unlike padding, is kept by the program that first computes it.
            None => [
                k.zeros_like()?.pad(&[0; 4], &after, 0.0)?.update_at(2, 0, k)?,
                v.zeros_like()?.pad(&[0; 4], &after, 0.0)?.update_at(2, 0, v)?,
            ],
        });
        self.length += added;
        Ok(())
    }

    /// [`Attention`](ops::Attention) of queries `[batch, heads, positions, _]` to what it holds. If
    /// `causal`, they stand for its last positions, and each sees no later one.
    ///
    /// `mask` is as in [`attend`](super::MultiHeadAttention::attend), over the whole capacity.
    #[track_caller]
    pub fn attend(&self, q: &Tensor, causal: bool, mask: Option<&Tensor>) -> Result<Tensor> {
        let Some([k, v]) = &self.stored else {
            return Err(Error::invalid("KeyValueCache", "it holds no keys to attend to"));
        };
        let queries = q.shape().get(2).copied().unwrap_or(0);
        if causal {
            first_position("KeyValueCache", queries, self.length)?;
        }
        let hidden = CacheMask::new(queries, self.capacity, self.length, causal);
        let mut hidden = q.device().scope(|| hidden.apply())?.cast(q.dtype())?;
        if let Some(mask) = additive(mask, q)? {
            hidden = (hidden + mask)?;
        }
        ops::Attention::new(q, k, v).mask(&hidden).apply()
    }

    /// Computes what it holds.
    pub(super) fn eval(&self) -> Result<()> {
        crate::eval(self.stored.iter().flatten())
    }
}
