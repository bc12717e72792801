//! Operators that only move or convert data. Each is a view, and takes every element type.

use crate::prelude::*;

/// Converts the elements as Rust's `as` does: a float saturates, and NaN becomes 0.
#[op_task(compose)]
pub struct Cast {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    y: Tensor,
    /// The new type: `f32`, `f16`, `bf16`, `i32`, `i64`, `u8` or `bool`.
    #[arg]
    dtype: DType,
}

impl Compose for Cast {
    fn compose(&self) -> Result<Tensor> {
        self.x.cast(self.dtype)
    }
}

/// The same elements, in row-major order, under another shape.
#[op_task(compose)]
pub struct Reshape {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The new shape. One extent may be -1, for whatever is left over.
    #[arg]
    shape: Vec<i64>,
}

impl Compose for Reshape {
    fn compose(&self) -> Result<Tensor> {
        let Self { x, shape } = self;
        let known = shape.iter().filter_map(|&extent| usize::try_from(extent).ok());
        if shape.iter().any(|&extent| extent < -1) || known.clone().count() + 1 < shape.len() {
            let message =
                format!("the shape {shape:?} may have one -1, and no other negative extent");
            return Err(Error::invalid("Reshape", message));
        }
        let (count, known) = (x.elements(), known.fold(1, usize::saturating_mul));
        if shape.contains(&-1) && (known == 0 || count % known != 0) {
            let expected = format!("that is {count} elements, which decide no -1 in {shape:?}");
            return Err(Error::shape("Reshape", "x", x.shape(), expected));
        }
        let extent = |&extent| usize::try_from(extent).unwrap_or_else(|_| count / known);
        x.reshape(&Vec::from_iter(shape.iter().map(extent)))
    }
}

/// Repeats a tensor along axes that are 1 or missing on the left.
#[op_task(compose)]
pub struct Broadcast {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The shape of the result.
    #[arg]
    shape: Vec<usize>,
}

impl Compose for Broadcast {
    fn compose(&self) -> Result<Tensor> {
        self.x.broadcast(&self.shape)
    }
}

/// Merges the axes from `start` on into one.
#[op_task(compose)]
pub struct Flatten {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The first axis to merge.
    #[arg(default = 1)]
    start: i64,
}

impl Compose for Flatten {
    fn compose(&self) -> Result<Tensor> {
        let (kept, merged) = self.x.shape().split_at(self.x.axis(self.start)?);
        self.x.reshape(&[kept, &[merged.iter().product()]].concat())
    }
}

/// Reorders the axes.
#[op_task(compose)]
pub struct Transpose {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// Axis `i` of the result is axis `axes[i]` of `x`.
    #[arg]
    axes: Vec<i64>,
}

impl Compose for Transpose {
    fn compose(&self) -> Result<Tensor> {
        self.x.permute(&self.axes)
    }
}

/// Reverses the elements along some axes.
#[op_task(compose)]
pub struct Reverse {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    y: Tensor,
    /// The axes to flip.
    #[arg]
    axes: Vec<i64>,
}

impl Compose for Reverse {
    fn compose(&self) -> Result<Tensor> {
        self.x.flip(&self.axes)
    }
}

/// `start:end:step` along one axis, as in Python.
///
/// A negative bound counts from the end, and bounds are clamped to the axis.
#[op_task(compose)]
pub struct Slice {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axis to cut.
    #[arg]
    axis: i64,
    /// The first position.
    #[arg]
    start: i64,
    /// The position to stop before.
    #[arg]
    end: i64,
    /// The distance between positions.
    #[arg(default = 1)]
    step: usize,
}

impl Compose for Slice {
    fn compose(&self) -> Result<Tensor> {
        let extent = self.x.shape()[self.x.axis(self.axis)?] as i64;
        let [start, end] = [self.start, self.end]
            .map(|bound| if bound < 0 { bound + extent } else { bound }.clamp(0, extent) as usize);
        self.x.slice_step(self.axis, start..end.max(start), self.step)
    }
}

/// Surrounds a tensor with copies of one value.
#[op_task(compose)]
pub struct Pad {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// How many to add at the start of each axis.
    #[arg]
    before: Vec<usize>,
    /// How many to add at the end of each axis.
    #[arg]
    after: Vec<usize>,
    /// What to add. A tensor of integers must hold it exactly.
    #[arg(default = 0.0)]
    value: f64,
}

impl Compose for Pad {
    fn compose(&self) -> Result<Tensor> {
        let Self { ref x, ref before, ref after, value } = *self;
        if x.dtype().is_float() {
            return x.pad(before, after, value);
        }
        // From here on, neighbouring integers are read as one f64.
        if value.fract() != 0.0 || value.abs() >= 2f64.powi(53) {
            let message =
                format!("{value} is not a whole number below 2^53, as {} needs", x.dtype());
            return Err(Error::invalid("Pad", message));
        }
        x.pad(before, after, value as i64)
    }
}

/// Joins tensors that differ only along one axis.
#[op_task(compose)]
pub struct Concat {
    #[input(any)]
    xs: Vec<Tensor>,
    #[output(any)]
    y: Tensor,
    /// The axis to join along.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Concat {
    fn compose(&self) -> Result<Tensor> {
        Tensor::concat(&self.xs, self.axis)
    }
}

/// Cuts a tensor into consecutive pieces along one axis.
#[op_task(compose, require(sizes.len() <= 65536, "the list of pieces is too long; the most is 65536"))]
pub struct Split {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    ys: Vec<Tensor>,
    /// The extent of each piece. They add up to that of the axis.
    #[arg]
    sizes: Vec<usize>,
    /// The axis to cut.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Split {
    fn compose(&self) -> Result<Vec<Tensor>> {
        let Self { x, sizes, axis } = self;
        let total = sizes.iter().copied().fold(0, usize::saturating_add);
        if total != x.shape()[x.axis(*axis)?] {
            let expected = format!("the sizes {sizes:?} need an extent of {total} on axis {axis}");
            return Err(Error::shape("Split", "x", x.shape(), expected));
        }
        let mut end = 0;
        let piece = |size| {
            end += size;
            x.slice(*axis, end - size..end)
        };
        sizes.iter().map(piece).collect()
    }
}

/// Adds an axis of extent 1.
#[op_task(compose)]
pub struct Unsqueeze {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// Where the new axis is in the result.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Unsqueeze {
    fn compose(&self) -> Result<Tensor> {
        let mut shape = self.x.shape().to_vec();
        let places = shape.len() as i64 + 1;
        if !(-places..places).contains(&self.axis) {
            let expected = format!("a new axis cannot go at {}", self.axis);
            return Err(Error::shape("Unsqueeze", "x", &shape, expected));
        }
        shape.insert(self.axis.rem_euclid(places) as usize, 1);
        self.x.reshape(&shape)
    }
}

/// Removes an axis of extent 1.
#[op_task(compose)]
pub struct Squeeze {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axis to remove.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Squeeze {
    fn compose(&self) -> Result<Tensor> {
        let mut shape = self.x.shape().to_vec();
        if shape.remove(self.x.axis(self.axis)?) != 1 {
            let expected = format!("axis {} must have extent 1", self.axis);
            return Err(Error::shape("Squeeze", "x", self.x.shape(), expected));
        }
        self.x.reshape(&shape)
    }
}

/// Joins tensors of one shape along a new axis.
#[op_task(compose)]
pub struct Stack {
    #[input([N, ..], any)]
    xs: Vec<Tensor>,
    #[output(any)]
    y: Tensor,
    /// Where the new axis is in the result.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Stack {
    fn compose(&self) -> Result<Tensor> {
        let layers = self.xs.iter().map(|x| Unsqueeze::new(x).axis(self.axis).apply());
        Tensor::concat(&layers.collect::<Result<Vec<_>>>()?, self.axis)
    }
}
