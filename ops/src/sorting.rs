//! Sorting and selection. NaN is the largest value, and equal elements keep their order.

use crate::prelude::*;

/// The elements in order along one axis, and where each came from.
///
/// NaN is the largest value, and equal elements keep their order, in either direction.
#[op_task(compose)]
pub struct Sort {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    values: Tensor,
    #[output([..], i64)]
    indices: Tensor,
    /// The axis to sort along.
    #[arg(default = -1)]
    axis: i64,
    /// Whether the largest comes first.
    #[arg(default = false)]
    descending: bool,
}

impl Compose for Sort {
    fn compose(&self) -> Result<(Tensor, Tensor)> {
        let (values, indices) =
            RowSort::new(&self.x.move_axis(self.axis, -1)?, self.descending).apply()?;
        Ok((values.move_axis(-1, self.axis)?, indices.move_axis(-1, self.axis)?))
    }
}

/// The indices that put the elements along one axis in the order of [`Sort`].
#[op_task(compose)]
pub struct ArgSort {
    #[input([..], any)]
    x: Tensor,
    #[output([..], i64)]
    y: Tensor,
    /// The axis to sort along.
    #[arg(default = -1)]
    axis: i64,
    /// Whether the largest comes first.
    #[arg(default = false)]
    descending: bool,
}

impl Compose for ArgSort {
    fn compose(&self) -> Result<Tensor> {
        Ok(Sort::new(&self.x).axis(self.axis).descending(self.descending).apply()?.1)
    }
}

/// Sorts each row: the formula of `Sort`.
#[op_task(forward {
    indices[.., j] = if descending { argsort_descending(|n| x[.., n])[j] } else { argsort(|n| x[.., n])[j] };
    // The bounds spare the read a check.
    values[.., j] = x[.., clamp(indices[.., j], 0, N - 1)];
})]
struct RowSort {
    #[input([.., N], any)]
    x: Tensor,
    #[output([.., N], any)]
    values: Tensor,
    #[output([.., N], i64)]
    indices: Tensor,
    #[arg]
    descending: bool,
}

/// The `k` largest elements along the last axis, largest first, and where they are.
///
/// NaN is the largest value, and of equal elements the one with the lowest index comes first.
#[op_task(require(k <= N, "the last axis has fewer than `k` elements"), forward {
    indices[.., j] = argsort_descending(|n| x[.., n])[j];
    values[.., j] = x[.., clamp(indices[.., j], 0, N - 1)];
})]
pub struct TopK {
    #[input([.., N], any)]
    x: Tensor,
    #[output([.., k], any)]
    values: Tensor,
    #[output([.., k], i64)]
    indices: Tensor,
    #[arg]
    k: usize,
}
