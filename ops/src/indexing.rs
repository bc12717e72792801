//! Reads and writes at positions that are data. An id out of range is an error.

use crate::prelude::*;

/// Looks up a row of `table` for each id.
#[op_task(forward { y[.., d] = table[ids[..], d]; })]
pub struct Embedding {
    #[input([..], int)]
    ids: Tensor,
    #[weight([V, D], any)]
    table: Tensor,
    #[output([.., D], any)]
    y: Tensor,
}

/// Mixes, for each row, the results of the experts that it was assigned to.
#[op_task(forward { y[b, d] = sum(|k| gates[b, k] * experts[assign[b, k], b, d]); })]
pub struct Aggregate {
    /// The weight of each choice.
    #[input([B, K])]
    gates: Tensor,
    /// Which expert each choice is.
    #[input([B, K], int, untrainable)]
    assign: Tensor,
    /// Each expert's result for every row.
    #[input([E, B, D])]
    experts: Vec<Tensor>,
    #[output([B, D])]
    y: Tensor,
}

/// The leading part of `x` that `ids` covers, on every axis but `except`.
fn covered(x: &Tensor, slot: &str, ids: &Tensor, except: Option<usize>) -> Result<Tensor> {
    let mut axes = (0..x.rank()).filter(|&axis| Some(axis) != except);
    if ids.rank() != x.rank() || axes.clone().any(|axis| ids.shape()[axis] > x.shape()[axis]) {
        let apart = except.map(|axis| format!(" but {axis}")).unwrap_or_default();
        let expected = format!(
            "it must have as many axes as `{slot}`, which has shape {:?}, and be no longer on any{apart}",
            x.shape()
        );
        return Err(Error::shape("ids", "ids", ids.shape(), expected));
    }
    axes.try_fold(x.clone(), |x, axis| match ids.shape()[axis] {
        whole if whole == x.shape()[axis] => Ok(x),
        part => x.slice(axis as i64, 0..part),
    })
}

/// Picks elements along one axis: with `axis` 0, `y[i, j]` is `x[ids[i, j], j]`.
#[op_task(compose)]
pub struct Gather {
    #[input(any)]
    x: Tensor,
    /// Has as many axes as `x`, and is no longer on any but `axis`.
    #[input([..], int)]
    ids: Tensor,
    #[output([..], any)]
    y: Tensor,
    /// The axis that the ids count along.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Gather {
    fn compose(&self) -> Result<Tensor> {
        let x = covered(&self.x, "x", &self.ids, Some(self.x.axis(self.axis)?))?;
        let as_rows = |x: &Tensor| x.move_axis(self.axis, -1);
        RowGather::new(&as_rows(&x)?, &as_rows(&self.ids)?).apply()?.move_axis(-1, self.axis)
    }
}

/// Picks elements from each row: the formula of `Gather`.
#[op_task(forward { y[.., k] = x[.., ids[.., k]]; })]
struct RowGather {
    #[input([.., N], any)]
    x: Tensor,
    #[input([.., K], int)]
    ids: Tensor,
    #[output([.., K], any)]
    y: Tensor,
}

/// Adds elements into a copy of `x`: with `axis` 0, `src[i, j]` goes to `y[ids[i, j], j]`.
#[op_task(compose)]
pub struct ScatterAdd {
    #[input([..], any)]
    x: Tensor,
    /// Has as many axes as `x`, and is no longer on any but `axis`.
    #[input(int)]
    ids: Tensor,
    /// Is at least as long as `ids` on every axis. The rest of it is unused.
    #[input(any)]
    src: Tensor,
    #[output([..], any)]
    y: Tensor,
    /// The axis that the ids count along.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for ScatterAdd {
    fn compose(&self) -> Result<Tensor> {
        let x = covered(&self.x, "x", &self.ids, Some(self.x.axis(self.axis)?))?;
        let src = covered(&self.src, "src", &self.ids, None)?;
        let axis = self.x.axis(self.axis)?;
        let around = |x: &Tensor| {
            let (before, after) = x.shape().split_at(axis);
            x.reshape(&[before.iter().product(), after[0], after[1..].iter().product()])
        };
        let mut y = MiddleScatterAdd::new(&around(&x)?, &around(&self.ids)?, &around(&src)?)
            .apply()?
            .reshape(x.shape())?;
        // Put back what the ids do not cover, one axis at a time.
        for (axis, &whole) in self.x.shape().iter().enumerate() {
            if y.shape()[axis] < whole {
                let rest = covered(&self.x, "x", &y, Some(axis))?;
                let rest = rest.slice(axis as i64, y.shape()[axis]..whole)?;
                y = Tensor::concat(&[y, rest], axis as i64)?;
            }
        }
        Ok(y)
    }
}

/// Adds elements into a copy, along the middle axis: the formula of `ScatterAdd`.
#[op_task(forward {
    y[r, n, w] = x[r, n, w];
    y[r, ids[r, k, w], w] += src[r, k, w];
})]
struct MiddleScatterAdd {
    #[input([R, N, W], any)]
    x: Tensor,
    #[input([R, K, W], int)]
    ids: Tensor,
    #[input([R, K, W], any)]
    src: Tensor,
    #[output([R, N, W], any)]
    y: Tensor,
}

/// Picks whole slices along one axis: with `axis` 0, `y[i, j]` is `x[ids[i], j]`.
#[op_task(compose)]
pub struct IndexSelect {
    #[input(any)]
    x: Tensor,
    #[input([K], int)]
    ids: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axis that the ids count along.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for IndexSelect {
    fn compose(&self) -> Result<Tensor> {
        let x = self.x.move_axis(self.axis, 0)?;
        SelectRows::new(&x, &self.ids).apply()?.move_axis(0, self.axis)
    }
}

/// Picks slices along the first axis: the formula of `IndexSelect`.
#[op_task(forward { y[k, ..] = x[ids[k], ..]; })]
struct SelectRows {
    #[input([N, ..], any)]
    x: Tensor,
    #[input([K], int)]
    ids: Tensor,
    #[output([K, ..], any)]
    y: Tensor,
}
