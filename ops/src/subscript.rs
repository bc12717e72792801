//! NumPy's subscripts, as tuples: `x.at((0, .., -3..))` is `x[0, :, -3:]`.

use std::cmp::Reverse;
use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use crate::Slice;
use crate::prelude::*;

/// What [`at`](crate::TensorOps::at) takes: a position or a range of `i32`, `i64` or `usize`, or a
/// tuple of up to six of those.
pub trait Subscript {
    #[doc(hidden)]
    fn picks(self) -> Vec<Pick>;
}

/// What is taken of one axis.
pub enum Pick {
    Position(i64),
    Range(i64, i64),
}

/// A number too large for an i64 is past the end of any axis too.
fn bound(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The exclusive end of a range that includes `last`.
fn after(last: i64) -> i64 {
    if last == -1 { i64::MAX } else { last.saturating_add(1) }
}

macro_rules! subscripts {
    ($($ty:ty: |$it:pat_param| $pick:expr;)*) => {$(
        impl Subscript for $ty {
            fn picks(self) -> Vec<Pick> {
                let $it = self;
                vec![$pick]
            }
        }
    )*};
    ($($number:ty),*) => {$(subscripts! {
        $number: |position| Pick::Position(bound(position));
        Range<$number>: |range| Pick::Range(bound(range.start), bound(range.end));
        RangeFrom<$number>: |range| Pick::Range(bound(range.start), i64::MAX);
        RangeTo<$number>: |range| Pick::Range(0, bound(range.end));
        RangeInclusive<$number>: |range| Pick::Range(bound(*range.start()), after(bound(*range.end())));
        RangeToInclusive<$number>: |range| Pick::Range(0, after(bound(range.end)));
    })*};
}
subscripts!(i32, i64, usize);
subscripts!(RangeFull: |_| Pick::Range(0, i64::MAX););

macro_rules! tuples {
    ($(($($position:tt $item:ident),*))*) => {$(
        impl<$($item: Subscript),*> Subscript for ($($item,)*) {
            fn picks(self) -> Vec<Pick> {
                [$(self.$position.picks()),*].into_iter().flatten().collect()
            }
        }
    )*};
}
tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D) (0 A, 1 B, 2 C, 3 D, 4 E));
tuples!((0 A, 1 B, 2 C, 3 D, 4 E, 5 F));

#[track_caller]
pub(crate) fn at(x: &Tensor, picks: &[Pick]) -> Result<Tensor> {
    if picks.len() > x.rank() {
        let expected = format!("the subscript is for {} axes", picks.len());
        return Err(Error::shape("at", "x", x.shape(), expected));
    }
    // The gradient of each cut is as large as what is cut, so the one that leaves the least comes first.
    let mut axes = Vec::from_iter(picks.iter().zip(x.shape()).enumerate());
    axes.sort_by_key(|&(_, (pick, &extent))| (matches!(pick, Pick::Range(..)), Reverse(extent)));
    let mut part = x.clone();
    for (axis, (pick, &extent)) in axes {
        part = match *pick {
            Pick::Range(start, end) => Slice::new(&part, axis as i64, start, end).apply()?,
            Pick::Position(given) if (-(extent as i64)..extent as i64).contains(&given) => {
                let position = given.rem_euclid(extent as i64) as usize;
                part.slice(axis as i64, position..position + 1)?
            }
            Pick::Position(given) => {
                let expected = format!("axis {axis} has no position {given}");
                return Err(Error::shape("at", "x", x.shape(), expected));
            }
        };
    }
    let is_kept = |&axis: &usize| !matches!(picks.get(axis), Some(Pick::Position(_)));
    part.reshape(&Vec::from_iter((0..x.rank()).filter(is_kept).map(|axis| part.shape()[axis])))
}
