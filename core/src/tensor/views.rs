//! The operations that only move data. Each is an index map, which fuses into its readers.

use smallvec::smallvec;

use super::Tensor;
use super::apply::origin;
use super::construct::checked_elements;
use crate::base::{DType, Error, Readable, Result, Shape};
use crate::graph::Value;
use crate::index::Primitive;

/// A slice that is a smaller part of its axis than one in this many may move without compiling anew.
const MOST_FIXED_PARTS: usize = 8;

/// So may a larger one that has more positions than this, unless it is at an end or one of equal parts.
const MOST_FIXED_POSITIONS: usize = 16;

impl Tensor {
    #[track_caller]
    fn view(&self, primitive: Primitive) -> Result<Self> {
        let origin = origin(primitive.name());
        Value::primitive(primitive, smallvec![self.0.clone()], origin).map(Self::applied)
    }

    #[track_caller]
    pub(super) fn misfit(&self, operator: &'static str, slot: &str, expected: String) -> Error {
        Error::shape(operator, slot, self.shape(), expected)
    }

    /// The position of `axis`, where a negative one counts from the end.
    #[track_caller]
    pub fn axis(&self, axis: i64) -> Result<usize> {
        self.axis_for("axis", axis)
    }

    #[track_caller]
    pub(super) fn axis_for(&self, function: &'static str, axis: i64) -> Result<usize> {
        match usize::try_from(if axis < 0 { axis + self.rank() as i64 } else { axis }) {
            Ok(position) if position < self.rank() => Ok(position),
            _ => Err(Error::invalid(
                function,
                format!("a tensor of shape {:?} has no axis {axis}", self.shape()),
            )),
        }
    }

    #[track_caller]
    fn distinct_axes(&self, function: &'static str, axes: &[i64]) -> Result<Shape> {
        let mut positions = Shape::new();
        for &axis in axes {
            let position = self.axis_for(function, axis)?;
            if positions.contains(&position) {
                return Err(Error::invalid(
                    function,
                    format!("the axes {axes:?} name axis {position} twice"),
                ));
            }
            positions.push(position);
        }
        Ok(positions)
    }

    /// The same elements, in row-major order, under another shape.
    #[track_caller]
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let count = checked_elements("reshape", shape)?;
        if count != self.elements() {
            let expected =
                format!("that is {} elements, and {shape:?} needs {count}", self.elements());
            return Err(self.misfit("reshape", "x", expected));
        }
        if shape == self.shape() {
            Ok(self.clone())
        } else {
            self.view(Primitive::Reshape(shape.into()))
        }
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, axes: &[i64]) -> Result<Self> {
        if axes.len() != self.rank() {
            return Err(self.misfit(
                "permute",
                "x",
                format!("the order {axes:?} is for {} axes", axes.len()),
            ));
        }
        let order = self.distinct_axes("permute", axes)?;
        if order.is_sorted() { Ok(self.clone()) } else { self.view(Primitive::Permute(order)) }
    }

    /// Moves one axis to another position, and keeps the order of the others.
    #[track_caller]
    pub fn move_axis(&self, from: i64, to: i64) -> Result<Self> {
        let mut order: Vec<_> = (0..self.rank() as i64).collect();
        let moved = order.remove(self.axis_for("move_axis", from)?);
        order.insert(self.axis_for("move_axis", to)?, moved);
        self.permute(&order)
    }

    /// Repeats the tensor along axes that are 1 or missing on the left, as NumPy does.
    #[track_caller]
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        checked_elements("broadcast", shape)?;
        let mut pairs = self.shape().iter().rev().zip(shape.iter().rev());
        if self.rank() > shape.len() || pairs.any(|(&own, &wanted)| own != 1 && own != wanted) {
            return Err(self.misfit(
                "broadcast",
                "x",
                format!("that does not broadcast to {shape:?}"),
            ));
        }
        if shape == self.shape() {
            Ok(self.clone())
        } else {
            self.view(Primitive::Broadcast(shape.into()))
        }
    }

    /// The elements in `range` along `axis`.
    #[track_caller]
    pub fn slice(&self, axis: i64, range: std::ops::Range<usize>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th element in `range` along `axis`.
    #[track_caller]
    pub fn slice_step(
        &self,
        axis: i64,
        range: std::ops::Range<usize>,
        step: usize,
    ) -> Result<Self> {
        let axis = self.axis_for("slice", axis)?;
        if range.start > range.end || range.end > self.shape()[axis] {
            return Err(self.misfit(
                "slice",
                "x",
                format!("{range:?} is not a range of axis {axis}"),
            ));
        }
        if step == 0 {
            return Err(Error::invalid("slice", "the step must be at least 1"));
        }
        let (count, extent) = (range.len().div_ceil(step), self.shape()[axis]);
        if count == extent {
            return Ok(self.clone());
        }
        let step = step.min(range.len().max(1));
        let (start, span) = (range.start, count.checked_sub(1).map_or(0, |last| last * step + 1));
        if !may_move(start, span, extent) {
            return self.view(Primitive::Slice { axis, start, count, step });
        }
        let window = self.slice_at(axis as i64, start, span)?;
        match count == span {
            true => Ok(window),
            false => window.view(Primitive::Slice { axis, start: 0, count, step }),
        }
    }

    /// Reverses the elements along each of `axes`.
    #[track_caller]
    pub fn flip(&self, axes: &[i64]) -> Result<Self> {
        self.view(Primitive::Flip(self.distinct_axes("flip", axes)?))
    }

    /// Adds `before[i]` and `after[i]` copies of `value` at the two ends of each axis `i`.
    ///
    /// `value` may be of any type. It is rounded to a float type, and must fit any other exactly.
    #[track_caller]
    pub fn pad(&self, before: &[usize], after: &[usize], value: impl Readable) -> Result<Self> {
        if before.len() != self.rank() || after.len() != self.rank() {
            return Err(self.misfit(
                "pad",
                "x",
                format!("{before:?} and {after:?} must each have one count for each axis"),
            ));
        }
        let padded = |axis: usize| {
            self.shape()[axis].saturating_add(before[axis]).saturating_add(after[axis])
        };
        checked_elements("pad", &Shape::from_iter((0..self.rank()).map(padded)))?;
        let border = self.own_number("pad", value)?;
        let operands = smallvec![
            self.0.clone(),
            Value::scalar(border, self.dtype().precision(), self.device())
        ];
        Value::primitive(
            Primitive::Pad { before: before.into(), after: after.into() },
            operands,
            origin("pad"),
        )
        .map(Self::applied)
    }

    /// Converts the elements as Rust's `as` does: a float saturates, and NaN becomes 0. Anything but
    /// zero becomes true.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self.clone()) } else { self.view(Primitive::Cast(dtype)) }
    }

    /// The same elements, through which no gradient passes.
    #[track_caller]
    pub fn detach(&self) -> Result<Self> {
        self.0.detached(origin("detach")).map(Self)
    }
}

/// Whether a window is likely to be taken at many starts, which are then a launch parameter. The few large
/// parts of a tensor stay where they are, and kernels gain from knowing where.
fn may_move(start: usize, length: usize, extent: usize) -> bool {
    let is_part = || start + length == extent || start.is_multiple_of(length);
    // The lengths of one class go the same way, and so share a program.
    length.next_power_of_two() * MOST_FIXED_PARTS < extent
        || extent - length >= MOST_FIXED_POSITIONS && !is_part()
}
