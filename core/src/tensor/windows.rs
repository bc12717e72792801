//! Reads and writes of a window whose position is no part of the program.

use std::sync::Arc;

use smallvec::smallvec;

use super::Tensor;
use super::apply::{common_device, origin};
use crate::base::{Error, Kind, Result, Shape};
use crate::graph::Value;
use crate::index::Primitive;

/// Where a window starts along one axis: a `usize`, or a `&Tensor` that holds one integer. Changing it
/// compiles nothing.
#[derive(Clone, Copy, Debug)]
pub struct Start<'a>(Position<'a>);

#[derive(Clone, Copy, Debug)]
enum Position<'a> {
    Known(usize),
    Computed(&'a Tensor),
}

impl From<usize> for Start<'_> {
    fn from(start: usize) -> Self {
        Self(Position::Known(start))
    }
}

impl<'a> From<&'a Tensor> for Start<'a> {
    fn from(start: &'a Tensor) -> Self {
        Self(Position::Computed(start))
    }
}

impl Tensor {
    /// The window of shape `sizes` that begins at `starts`, a vector with an integer for each axis. Each
    /// start is clamped so that the window lies inside.
    #[track_caller]
    pub fn dynamic_slice(&self, starts: &Self, sizes: &[usize]) -> Result<Self> {
        let (function, moving) = ("dynamic_slice", (0..self.rank()).collect());
        if !self.has_room_for(sizes) {
            let expected = format!("a window of shape {sizes:?} does not fit in that");
            return Err(Error::shape(function, "x", self.shape(), expected));
        }
        self.window(function, self.starts(function, starts, self.rank())?, moving, sizes.into())
    }

    /// This tensor with `update` in place of the window that begins at `starts`, which are clamped as in
    /// [`dynamic_slice`](Self::dynamic_slice).
    ///
    /// If nothing else holds this tensor by the time that the result is computed, its memory is reused,
    /// and only the window is written.
    #[track_caller]
    pub fn dynamic_update_slice(&self, update: &Self, starts: &Self) -> Result<Self> {
        let (function, moving) = ("dynamic_update_slice", (0..self.rank()).collect());
        self.updated(function, self.starts(function, starts, self.rank())?, moving, update)
    }

    /// `length` elements along `axis`, from `start`. A `usize` that leaves them no room is an error, and
    /// a tensor is clamped.
    #[track_caller]
    pub fn slice_at<'a>(
        &self,
        axis: i64,
        start: impl Into<Start<'a>>,
        length: usize,
    ) -> Result<Self> {
        let (axis, mut sizes) = (self.axis_for("slice_at", axis)?, Shape::from(self.shape()));
        sizes[axis] = length;
        let start = self.start("slice_at", axis, start.into(), length)?;
        self.window("slice_at", start, smallvec![axis], sizes)
    }

    /// This tensor with `update` in place of the elements from `start` along `axis`. Their other extents
    /// must agree. `start` is as in [`slice_at`](Self::slice_at), and memory is reused as in
    /// [`dynamic_update_slice`](Self::dynamic_update_slice).
    #[track_caller]
    pub fn update_at<'a>(
        &self,
        axis: i64,
        start: impl Into<Start<'a>>,
        update: &Self,
    ) -> Result<Self> {
        let axis = self.axis_for("update_at", axis)?;
        let agrees = |at: usize| at == axis || update.shape()[at] == self.shape()[at];
        if update.rank() != self.rank() || !(0..self.rank()).all(agrees) {
            let expected =
                format!("`x` has shape {:?}, and only axis {axis} may differ", self.shape());
            return Err(Error::shape("update_at", "update", update.shape(), expected));
        }
        let start = self.start("update_at", axis, start.into(), update.shape()[axis])?;
        self.updated("update_at", start, smallvec![axis], update)
    }

    fn has_room_for(&self, sizes: &[usize]) -> bool {
        sizes.len() == self.rank()
            && sizes.iter().zip(self.shape()).all(|(size, full)| size <= full)
    }

    #[track_caller]
    fn starts(&self, function: &'static str, starts: &Self, count: usize) -> Result<Arc<Value>> {
        common_device([self, starts].into_iter(), origin(function))?;
        if starts.dtype().kind() != Kind::Int {
            let message = format!("`starts` must hold integers, but it holds {}", starts.dtype());
            return Err(Error::invalid(function, message));
        }
        if starts.rank() > 1 || starts.elements() != count {
            let expected = format!("it must be [{count}], for `x` of shape {:?}", self.shape());
            return Err(Error::shape(function, "starts", starts.shape(), expected));
        }
        Ok(starts.0.clone())
    }

    #[track_caller]
    fn start(
        &self,
        function: &'static str,
        axis: usize,
        Start(start): Start<'_>,
        length: usize,
    ) -> Result<Arc<Value>> {
        let first = if let Position::Known(first) = start { first } else { 0 };
        if first.saturating_add(length) > self.shape()[axis] {
            let expected = format!("axis {axis} has no room for {length} elements from {first} on");
            return Err(Error::shape(function, "x", self.shape(), expected));
        }
        match start {
            Position::Known(first) => Ok(Value::integer(first as i64, self.device())),
            Position::Computed(start) => self.starts(function, start, 1),
        }
    }

    #[track_caller]
    fn window(
        &self,
        function: &'static str,
        starts: Arc<Value>,
        moving: Shape,
        sizes: Shape,
    ) -> Result<Self> {
        let primitive = Primitive::DynamicSlice { moving, sizes };
        Value::primitive(primitive, smallvec![self.0.clone(), starts], origin(function))
            .map(Self::applied)
    }

    #[track_caller]
    fn updated(
        &self,
        function: &'static str,
        starts: Arc<Value>,
        moving: Shape,
        update: &Self,
    ) -> Result<Self> {
        common_device([self, update].into_iter(), origin(function))?;
        if !self.has_room_for(update.shape()) {
            let expected = format!("it must fit in `x`, which has shape {:?}", self.shape());
            return Err(Error::shape(function, "update", update.shape(), expected));
        }
        if update.dtype() != self.dtype() {
            let message =
                format!("`x` holds {}, but `update` holds {}", self.dtype(), update.dtype());
            return Err(Error::invalid(function, message));
        }
        let operands = smallvec![self.0.clone(), starts, update.0.clone()];
        Value::primitive(Primitive::DynamicUpdate { moving }, operands, origin(function))
            .map(Self::applied)
    }
}
