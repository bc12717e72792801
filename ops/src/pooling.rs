//! Pooling over the last one to three axes. Each list of arguments has a number for each axis, or one for all.

use crate::prelude::*;
use crate::sliding::{AXES, Settings, Sliding, ensure, taps};

/// The largest element of each window. The first of several takes the whole gradient.
#[op_task(compose)]
pub struct MaxPool {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The window, along the last one to three axes.
    #[arg]
    size: Vec<usize>,
    /// The step between windows. The default is `size`.
    #[arg]
    stride: Option<Vec<usize>>,
    /// How far a window may reach past each side. The default is 0.
    #[arg]
    pad: Option<Vec<usize>>,
    /// The same for the end of each axis, if that differs from `pad`.
    #[arg]
    pad_after: Option<Vec<usize>>,
    /// Whether a last window counts that starts inside, but ends past the padding.
    #[arg(default = false)]
    ceil: bool,
    /// The step between a window's elements. The default is 1.
    #[arg]
    dilation: Option<Vec<usize>>,
}

impl Compose for MaxPool {
    fn compose(&self) -> Result<Tensor> {
        let settings = Settings {
            size: &self.size,
            stride: self.stride.as_deref(),
            dilation: self.dilation.as_deref(),
            pad: self.pad.as_deref(),
            pad_after: self.pad_after.as_deref(),
        };
        pool(
            &self.x,
            settings,
            self.ceil,
            |x, Sliding { size, stride, dilation, before, after, .. }, _| {
                WindowMax::new(x, size, stride, dilation, before, after).apply()
            },
        )
    }
}

/// The largest element of each window over three axes: the formula of `MaxPool`.
#[op_task(
    use taps,
    require(size[0] * size[1] * size[2] >= 1),
    forward {
        y[.., h, i, j] = max(|q: size[0], r: size[1], s: size[2]| x[.., at(0, h, q), at(1, i, r), at(2, j, s)].or(-INFINITY));
    },
    backward {
        fn count(axis, extent) { (extent + before[axis] + after[axis] - dilation[axis] * (size[axis] - 1) - 1) / stride[axis] + 1 }
        fn number(q, r, s) { (q * size[1] + r) * size[2] + s }
        fn first(axis, position) { max(0, (dilation[axis] - 1 - at(axis, position, 0)) / dilation[axis]) }
        fn is_inside(axis, position, tap, extent) { 0 <= at(axis, position, tap) && at(axis, position, tap) < extent }
        // A window of -inf ties with its padding, which must not win.
        let best[.., h: count(0, D), i: count(1, H), j: count(2, W)] = max(
            argmax(|q: size[0], r: size[1], s: size[2]| x[.., at(0, h, q), at(1, i, r), at(2, j, s)].or(-INFINITY)),
            number(first(0, h), first(1, i), first(2, j)),
        );
        let share[.., h, i, j, q: size[0], r: size[1], s: size[2]] =
            if number(q, r, s) == best[.., h, i, j] { y.grad[.., h, i, j] } else { 0.0 };
        if is_inside(0, h, q, D) && is_inside(1, i, r, H) && is_inside(2, j, s, W) {
            x.grad[.., at(0, h, q), at(1, i, r), at(2, j, s)] += share[.., h, i, j, q, r, s];
        }
    }
)]
struct WindowMax {
    #[input([.., D, H, W])]
    x: Tensor,
    #[output([
        ..,
        (D + before[0] + after[0] - dilation[0] * (size[0] - 1) - 1) / stride[0] + 1,
        (H + before[1] + after[1] - dilation[1] * (size[1] - 1) - 1) / stride[1] + 1,
        (W + before[2] + after[2] - dilation[2] * (size[2] - 1) - 1) / stride[2] + 1,
    ])]
    y: Tensor,
    #[arg]
    size: [usize; 3],
    #[arg]
    stride: [usize; 3],
    #[arg]
    dilation: [usize; 3],
    #[arg]
    before: [usize; 3],
    #[arg]
    after: [usize; 3],
}

/// The mean of each window.
#[op_task(compose)]
pub struct AvgPool {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The window, along the last one to three axes.
    #[arg]
    size: Vec<usize>,
    /// The step between windows. The default is `size`.
    #[arg]
    stride: Option<Vec<usize>>,
    /// How far a window may reach past each side. The default is 0.
    #[arg]
    pad: Option<Vec<usize>>,
    /// The same for the end of each axis, if that differs from `pad`.
    #[arg]
    pad_after: Option<Vec<usize>>,
    /// Whether a last window counts that starts inside, but ends past the padding.
    #[arg(default = false)]
    ceil: bool,
    /// Whether padding counts, as zeros.
    #[arg(default = true)]
    count_pad: bool,
}

impl Compose for AvgPool {
    fn compose(&self) -> Result<Tensor> {
        let settings = Settings {
            size: &self.size,
            stride: self.stride.as_deref(),
            dilation: None,
            pad: self.pad.as_deref(),
            pad_after: self.pad_after.as_deref(),
        };
        pool(
            &self.x,
            settings,
            self.ceil,
            |x, Sliding { size, stride, before, after, .. }, pad_after| {
                let (head, tail) =
                    if self.count_pad { (before, pad_after) } else { ([0; AXES], [0; AXES]) };
                WindowMean::new(x, size, stride, before, after, head, tail).apply()
            },
        )
    }
}

/// The mean of each window over three axes: the formula of `AvgPool`.
#[op_task(forward {
    fn start(axis, position) { position * stride[axis] - before[axis] }
    fn count(axis, position, extent) {
        let early = if head[axis] < before[axis] { max(0, -head[axis] - start(axis, position)) } else { 0 };
        let late = if tail[axis] < after[axis] { max(0, start(axis, position) + size[axis] - extent - tail[axis]) } else { 0 };
        max(1, size[axis] - early - late)
    }
    y[.., h, i, j] = sum(|q: size[0], r: size[1], s: size[2]| {
        x[.., start(0, h) + q, start(1, i) + r, start(2, j) + s].or(0.0)
    }) / float(count(0, h, D) * count(1, i, H) * count(2, j, W));
})]
struct WindowMean {
    #[input([.., D, H, W])]
    x: Tensor,
    #[output([
        ..,
        (D + before[0] + after[0] - size[0]) / stride[0] + 1,
        (H + before[1] + after[1] - size[1]) / stride[1] + 1,
        (W + before[2] + after[2] - size[2]) / stride[2] + 1,
    ])]
    y: Tensor,
    #[arg]
    size: [usize; 3],
    #[arg]
    stride: [usize; 3],
    #[arg]
    before: [usize; 3],
    #[arg]
    after: [usize; 3],
    /// How much of `before` counts.
    #[arg]
    head: [usize; 3],
    /// How much of `after` counts.
    #[arg]
    tail: [usize; 3],
}

/// Gives `formula` at least three axes, their windows, and the padding at their ends without what `ceil` has added.
fn pool(
    x: &Tensor,
    settings: Settings<'_>,
    ceil: bool,
    formula: impl FnOnce(&Tensor, Sliding, [usize; AXES]) -> Result<Tensor>,
) -> Result<Tensor> {
    let window = settings.size;
    let mut sliding =
        Sliding::new(Settings { stride: settings.stride.or(Some(window)), ..settings })?;
    let Sliding { size, stride, before, after, .. } = sliding;
    for axis in 0..AXES {
        ensure(
            before[axis].max(after[axis]) <= size[axis] / 2,
            || "`pad` must be at most half of `size`",
        )?;
        if ceil {
            sliding.after[axis] =
                after[axis].saturating_add(stride[axis] - 1).min(sliding.reach(axis));
        }
    }
    let added = AXES.saturating_sub(x.rank());
    let volumes = x.reshape(&[&[1; AXES][..added], x.shape()].concat())?;
    if x.rank() < window.len() || !sliding.fits(&volumes) {
        let expected = format!("the window must fit in the padded input, and is {window:?}");
        return Err(Error::shape("pool", "x", x.shape(), expected));
    }
    let y = formula(&volumes, sliding, after)?;
    y.reshape(&y.shape()[added..])
}

/// [`MaxPool`] of images. Each pair of arguments is for the height, then the width.
#[op_task(compose)]
pub struct MaxPool2d {
    #[input([.., H, W])]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The window.
    #[arg]
    size: [usize; 2],
    /// The step between windows.
    #[arg]
    stride: [usize; 2],
    /// How far a window may reach past each side.
    #[arg(default = [0, 0])]
    pad: [usize; 2],
}

impl Compose for MaxPool2d {
    fn compose(&self) -> Result<Tensor> {
        MaxPool::new(&self.x, self.size).stride(self.stride).pad(self.pad).apply()
    }
}

/// [`AvgPool`] of images, in which padding counts as zeros. Each pair of arguments is for the height, then the width.
#[op_task(compose)]
pub struct AvgPool2d {
    #[input([.., H, W])]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The window.
    #[arg]
    size: [usize; 2],
    /// The step between windows.
    #[arg]
    stride: [usize; 2],
    /// The zeros added on each side.
    #[arg(default = [0, 0])]
    pad: [usize; 2],
}

impl Compose for AvgPool2d {
    fn compose(&self) -> Result<Tensor> {
        AvgPool::new(&self.x, self.size).stride(self.stride).pad(self.pad).apply()
    }
}
