//! Adaptive pooling, which gives the last axes of a tensor other extents, one axis after another.

use crate::prelude::*;
use crate::reduction::Mean;
use crate::sliding::ensure;

/// Cuts the last axes into as many windows as `size` says, and takes the mean of each.
///
/// Of `n` windows over `l` elements, window `i` runs from `i * l / n` rounded down to `(i + 1) * l / n` rounded up.
#[op_task(compose)]
pub struct AdaptiveAvgPool {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The last extents of the result.
    #[arg]
    size: Vec<usize>,
}

impl Compose for AdaptiveAvgPool {
    fn compose(&self) -> Result<Tensor> {
        let Self { x, size } = self;
        check_extents(x, size.len())?;
        if size.iter().all(|&count| count == 1) {
            return Mean::new(x).axes(Vec::from_iter(-(size.len() as i64)..0)).keep(true).apply();
        }
        axis_by_axis(x, size.len(), false, |x, axis| FoldParts::new(x, size[axis], false).apply())
    }
}

/// The largest element of each window of [`AdaptiveAvgPool`]. The first of several takes the whole gradient.
#[op_task(compose)]
pub struct AdaptiveMaxPool {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The last extents of the result.
    #[arg]
    size: Vec<usize>,
}

impl Compose for AdaptiveMaxPool {
    fn compose(&self) -> Result<Tensor> {
        let Self { x, size } = self;
        check_extents(x, size.len())?;
        // In this order, ties go to the first in memory.
        axis_by_axis(x, size.len(), true, |x, axis| FoldParts::new(x, size[axis], true).apply())
    }
}

pub(crate) fn check_extents(x: &Tensor, axes: usize) -> Result<()> {
    ensure(axes >= 1, || "it must resize at least one axis")?;
    if x.rank() < axes || x.shape()[x.rank() - axes..].contains(&0) {
        let expected = format!("it must end in {axes} axes that are not empty");
        return Err(Error::shape("resize", "x", x.shape(), expected));
    }
    Ok(())
}

/// Pools the last axis but one into `count` elements: the formula of both adaptive poolings.
#[op_task(require(L >= 1), forward {
    fn start(part) { part * L / max(count, 1) }
    fn width(part) { min(((part + 1) * L + count - 1) / max(count, 1) - start(part), (L - 1) / max(count, 1) + 2) }
    let best[.., i: count, b] = if is_max { argmax(|r: 0..width(i)| x[.., start(i) + r, b].or(-INFINITY)) } else { 0 };
    y[.., i, b] = if is_max {
        x[.., clamp(start(i) + best[.., i, b], 0, L - 1), b]
    } else {
        mean(|r: 0..width(i)| x[.., start(i) + r, b].or(0.0))
    };
})]
struct FoldParts {
    #[input([.., L, B])]
    x: Tensor,
    #[output([.., count, B])]
    y: Tensor,
    #[arg]
    count: usize,
    #[arg]
    is_max: bool,
}

/// Applies `resize` to each of the last axes of `x` in turn, as the last but one of its argument. It is told which,
/// counting from the first of those. Only the result is rounded to 16 bits.
///
/// Vectors do worst along the last axis, so it is best taken when the tensor is smallest.
pub(crate) fn axis_by_axis(
    x: &Tensor,
    axes: usize,
    from_last: bool,
    mut resize: impl FnMut(&Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let (first, mut y) = (x.rank() - axes, x.cast(x.dtype().precision())?);
    for turn in 0..axes {
        let axis = if from_last { x.rank() - 1 - turn } else { first + turn };
        let mut shape = y.shape().to_vec();
        let rows = y.reshape(&[&shape[..=axis], &[shape[axis + 1..].iter().product()]].concat())?;
        let rows = resize(&rows, axis - first)?;
        shape[axis] = rows.shape()[axis];
        y = rows.reshape(&shape)?;
    }
    y.cast(x.dtype())
}
