//! The keys and values of a sequence that is generated a few positions at a time.

mod rows;

use super::attention::{additive, first_position};
use crate::__private::{expect_no_deeper_than, loop_depth};
use crate::prelude::*;
use crate::{Error, ops};
use rows::Padding;

/// The keys and values that one attention layer has seen so far.
///
/// Its time and memory follow its length. It keeps room for the next power of two of positions, and for
/// 64 at least. Until that is full, every step has the same shapes, runs the same program and writes its own
/// positions in place. A clone goes its own way.
///
/// Its sequences may have [different lengths](Self::truncate_each). The shorter ones are then padded at their starts,
/// and no query sees the padding.
#[derive(Clone, Debug)]
pub struct KeyValueCache {
    /// Only a limit. The room ignores it, so that it cannot change the order of a sum.
    capacity: usize,
    length: usize,
    /// Keys and values, each `[batch, heads, room, _]`. The first append decides the rest.
    stored: Option<[Tensor; 2]>,
    padding: Option<Padding>,
    /// How many loops it was made in. In a further one, its length would not follow the trips.
    loops: usize,
}

/// Less room would save little, and each doubling costs a copy and new shapes.
const LEAST_ROOM: usize = 64;

fn room_for(length: usize) -> usize {
    length.checked_next_power_of_two().unwrap_or(length).max(LEAST_ROOM)
}

/// What is added to the scores of the last `queries` of `length` positions, to hide from each the
/// positions that are padding, unfilled or, if `causal`, later.
#[op_task(forward {
    y[b, h, i, j] = {
        let is_held = j >= padding[b].or(0) && j < length;
        if is_held && (!causal || j <= length - queries + i) { 0.0 } else { -INFINITY }
    };
})]
struct CacheMask {
    #[input([B], i64)]
    padding: Option<Tensor>,
    #[output([if B == 0 { 1 } else { B }, 1, queries, room], f32)]
    y: Tensor,
    #[arg]
    queries: usize,
    #[arg]
    room: usize,
    #[arg(dynamic)]
    length: usize,
    #[arg]
    causal: bool,
}

/// A mask, cut or filled up with zeros. Padding would make a size of the difference, and so more programs.
#[op_task(forward { y[.., j] = mask[.., j].or(0.0); })]
struct FittedMask {
    #[input([.., S])]
    mask: Tensor,
    #[output([.., room])]
    y: Tensor,
    #[arg]
    room: usize,
}

impl KeyValueCache {
    /// An empty cache that refuses to hold more than `capacity` positions. Those that it does not use cost
    /// nothing.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, length: 0, stored: None, padding: None, loops: loop_depth() }
    }

    /// An empty cache that takes any number of positions.
    pub fn unbounded() -> Self {
        Self::new(usize::MAX)
    }

    /// A full cache of `k` and `v`, which are computed now. It has no spare room to attend to.
    pub(super) fn full(k: Tensor, v: Tensor) -> Result<Self> {
        crate::eval([&k, &v])?;
        let length = k.shape()[2];
        Ok(Self { length, stored: Some([k, v]), ..Self::new(length) })
    }

    /// Raises its capacity, where needed, to take `additional` positions after those that it holds.
    pub fn reserve(&mut self, additional: usize) {
        self.capacity = self.capacity.max(self.length.saturating_add(additional));
    }

    /// How many positions it holds of its longest sequence.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The keys that it holds, as `[batch, heads, len, _]`. A step that finds them still in use writes to a copy.
    #[track_caller]
    pub fn keys(&self) -> Result<Tensor> {
        self.held()?[0].slice(2, 0..self.length)
    }

    /// The values that it holds, likewise.
    #[track_caller]
    pub fn values(&self) -> Result<Tensor> {
        self.held()?[1].slice(2, 0..self.length)
    }

    #[track_caller]
    fn held(&self) -> Result<&[Tensor; 2]> {
        let Some(stored) = &self.stored else {
            return Err(Error::invalid(
                "KeyValueCache",
                "it holds no keys to attend to or to read",
            ));
        };
        Ok(stored)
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
        for ((slot, new), old) in [("k", k), ("v", v)].into_iter().zip(self.stored.iter().flatten())
        {
            let [batch, heads, width] = [0, 1, 3].map(|axis| old.shape()[axis]);
            if new.shape() != [batch, heads, new.shape()[2], width] {
                let expected =
                    format!("it must be [{batch}, {heads}, _, {width}], like what the cache holds");
                return Err(Error::shape("KeyValueCache", slot, new.shape(), expected));
            }
        }
        let (Self { capacity, length, .. }, added) = (&*self, k.shape()[2]);
        if added > capacity - length {
            let message = format!(
                "it holds {length} of {capacity} positions, and cannot take {added} more; `reserve` them first"
            );
            return Err(Error::invalid("KeyValueCache", message));
        }
        let room = room_for(length + added);
        let empty = |like: &Tensor| {
            let shape = [like.shape()[0], like.shape()[1], room, like.shape()[3]];
            like.device().scope(|| Tensor::zeros(&shape))?.cast(like.dtype())
        };
        let [keys, values] = match &self.stored {
            Some(stored) => stored.clone(),
            None => [empty(k)?, empty(v)?],
        };
        // An update, unlike padding, is kept by the program that first computes it.
        self.stored = Some([
            grown(&keys, room)?.update_at(2, *length, k)?,
            grown(&values, room)?.update_at(2, *length, v)?,
        ]);
        self.length += added;
        Ok(())
    }

    /// [`Attention`](ops::Attention) of queries `[batch, heads, positions, _]` to what it holds. If
    /// `causal`, they stand for its last positions, and each sees no later one.
    ///
    /// `mask` is as in [`attend`](super::MultiHeadAttention::attend), so true hides a position. Its last axis may have any extent from
    /// the length to the capacity, so one mask can serve every step.
    #[track_caller]
    pub fn attend(&self, q: &Tensor, causal: bool, mask: Option<&Tensor>) -> Result<Tensor> {
        let [k, v] = self.held()?;
        let queries = q.shape().get(2).copied().unwrap_or(0);
        if causal {
            first_position("KeyValueCache", queries, self.length)?;
        }
        let room = k.shape()[2];
        let padding = self.padding.as_ref().map(|padding| &padding.tensor);
        let hidden = CacheMask::new(queries, room, self.length, causal).padding(padding);
        let mut hidden = q.device().scope(|| hidden.apply())?.cast(q.dtype())?;
        if let Some(mask) = additive("KeyValueCache", mask, q)? {
            hidden = (hidden + self.fitted(&mask, room)?)?;
        }
        ops::Attention::new(q, k, v).mask(&hidden).apply()
    }

    /// `mask` with a column for each place in `room`, unless it has one for all.
    #[track_caller]
    fn fitted(&self, mask: &Tensor, room: usize) -> Result<Tensor> {
        let Self { length, capacity, .. } = *self;
        match mask.shape() {
            [] | [.., 1] => Ok(mask.clone()),
            [.., columns] if (length..=capacity).contains(columns) => {
                FittedMask::new(mask, room).apply()
            }
            shape @ [.., columns] => {
                let expected = match *columns < length {
                    true => format!("its last axis must cover the {length} positions in the cache"),
                    false => format!("its last axis must not exceed the capacity of {capacity}"),
                };
                Err(Error::shape("KeyValueCache", "mask", shape, expected))
            }
        }
    }
}

/// Stored keys or values, filled up with zeros to `room`.
#[track_caller]
fn grown(x: &Tensor, room: usize) -> Result<Tensor> {
    match room.saturating_sub(x.shape()[2]) {
        0 => Ok(x.clone()),
        more => x.pad(&[0; 4], &[0, 0, more, 0], 0.0),
    }
}
