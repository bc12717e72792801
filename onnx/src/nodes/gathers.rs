//! Reads at positions that are data. A negative one counts from the end, and one out of range is an error.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("Gather", 1, "T I -> T", |node| {
        let axis = node.int("axis", 0);
        one(move |call| gather(&call.value(0)?, &call.value(1)?, axis))
    }),
    row("GatherElements", 11, "T I -> T", |node| {
        let axis = node.int("axis", 0);
        one(move |call| {
            let x = call.tensor(0)?;
            x.gather(axis, &wrapped(&call.tensor(1)?, x.shape()[x.axis(axis)?])?)
        })
    }),
    row("GatherND", 11, "T I -> T", gather_tuples),
    row("ReverseSequence", 10, "T L -> T", reverse_sequence),
];

pub fn gather(x: &Value, ids: &Value, axis: i64) -> Result<Value> {
    let axis = axis_of(axis, x.rank())?;
    let (before, extent, after) = (&x.shape()[..axis], x.shape()[axis], &x.shape()[axis + 1..]);
    let shape = [before, ids.shape(), after].concat();
    let position = |id: Number| {
        let outside = format_args!("the index {} is outside an axis of {extent}", id.int());
        axis_of(id.int(), extent).map_err(|_| Error::message(outside))
    };
    if let Some(only) = ids.known_number() {
        return x.slice(axis, position(only)?, 1, 1)?.reshape(&shape);
    }
    let host = |x: &Array| {
        let ids = ids.known()?;
        Array::from_fn(x.dtype, shape.clone(), |at| {
            let (picked, rest) = at[axis..].split_at(ids.shape.len());
            let index = position(ids.at(|axis| picked[axis])).ok()?;
            Some(x.at(|own| match own.checked_sub(axis) {
                None => at[own],
                Some(0) => index,
                Some(later) => rest[later - 1],
            }))
        })
    };
    x.either(host, |x| Gather::new(&around(x, axis)?, &ids.tensor()?).apply()?.reshape(&shape))
}

#[op_task(unregistered, forward {
    y[a, .., b] = data[a, if indices[..] < 0 { indices[..] + N } else { indices[..] }, b];
})]
struct Gather {
    #[input([A, N, B], any)]
    data: Tensor,
    #[input([..], int)]
    indices: Tensor,
    #[output([A, .., B], any)]
    y: Tensor,
}

/// `ids` counted from the start of an axis of `extent`.
pub fn wrapped(ids: &Tensor, extent: usize) -> Result<Tensor> {
    FromStart::new(ids, extent).apply()
}

maps! {
    FromStart(ids: int; extent: usize) -> int { if ids[..] < 0 { ids[..] + extent } else { ids[..] } }
}

/// The row-major position, among the axes `extents`, of the element whose index along each is `index(axis)`.
pub fn located(extents: &[usize], index: impl Fn(usize) -> Result<Tensor>) -> Result<Tensor> {
    let mut position = Tensor::full(&[], 0i64)?;
    for (axis, &extent) in extents.iter().enumerate() {
        position = Locate::new(&position, &index(axis)?, extent).apply()?;
    }
    Ok(position)
}

/// The same for the tuples along the last axis of `ids`, and the extents of `shape` that they leave.
pub fn located_tuples<'a>(shape: &'a [usize], ids: &Tensor) -> Result<(Tensor, &'a [usize])> {
    let Some((&length, count)) = ids.shape().split_last().filter(|it| *it.0 <= shape.len()) else {
        let message = format!("indices of shape {:?} do not suit the axes {shape:?}", ids.shape());
        return Err(Error::message(message));
    };
    let positions =
        located(&shape[..length], |axis| ids.slice(-1, axis..axis + 1)?.reshape(count))?;
    Ok((positions.broadcast(count)?, &shape[length..]))
}

/// Adds one axis to positions. The read of `axis` checks each index, which could otherwise land in another row.
#[op_task(unregistered, forward {
    let axis[n: extent] = n;
    y[..] = outer[..] * extent + axis[if indices[..] < 0 { indices[..] + extent } else { indices[..] }];
})]
struct Locate {
    #[input([..], int, broadcast)]
    outer: Tensor,
    #[input([..], int, broadcast)]
    indices: Tensor,
    #[output([..], int)]
    y: Tensor,
    #[arg]
    extent: usize,
}

fn gather_tuples(node: &mut Node<'_, '_>) -> Kernel {
    let shared = node.size("batch_dims", 0).unwrap_or(0);
    one(move |call| {
        let (x, ids) = (call.tensor(0)?, call.tensor(1)?);
        let fits =
            shared < x.rank().min(ids.rank()) && x.shape()[..shared] == ids.shape()[..shared];
        ensure(fits, || {
            format!("data {:?} and indices {:?} do not share {shared} axes", x.shape(), ids.shape())
        })?;
        let (positions, rest) = located_tuples(&x.shape()[shared..], &ids)?;
        let [batch, rows, width, count] = [
            &x.shape()[..shared],
            &x.shape()[shared..x.rank() - rest.len()],
            rest,
            &positions.shape()[shared..],
        ]
        .map(|extents| extents.iter().product());
        let picked =
            GatherND::new(&x.reshape(&[batch, rows, width])?, &positions.reshape(&[batch, count])?);
        picked.apply()?.reshape(&[positions.shape(), rest].concat())
    })
}

#[op_task(unregistered, forward { y[b, k, w] = data[b, rows[b, k], w]; })]
struct GatherND {
    #[input([B, N, W], any)]
    data: Tensor,
    #[input([B, K], int)]
    rows: Tensor,
    #[output([B, K, W], any)]
    y: Tensor,
}

fn reverse_sequence(node: &mut Node<'_, '_>) -> Kernel {
    let is_batch_first = node.flag("time_axis", false);
    if node.flag("batch_axis", true) == is_batch_first {
        node.refuse("`batch_axis` and `time_axis` must differ");
    }
    let batch_first = move |x: Tensor| if is_batch_first { Ok(x) } else { x.transpose(0, 1) };
    one(move |call| {
        batch_first(ReverseSequence::new(&batch_first(call.tensor(0)?)?, &call.tensor(1)?).apply()?)
    })
}

#[op_task(unregistered, forward {
    y[b, t, ..] = x[b, if t < lengths[b] { lengths[b] - 1 - t } else { t }, ..];
})]
struct ReverseSequence {
    #[input([B, T, ..], any)]
    x: Tensor,
    #[input([B], int)]
    lengths: Tensor,
    #[output([B, T, ..], any)]
    y: Tensor,
}
