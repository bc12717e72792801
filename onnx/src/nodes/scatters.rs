//! Writes at positions that are data.

use super::gathers::{located, located_tuples, wrapped};
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("Scatter", 9, "T I T -> T", elements),
    row("ScatterElements", 11, "T I T -> T", elements),
    row("ScatterND", 11, "T I T -> T", tuples),
    row("TensorScatter", 24, "T T L? -> T", cache),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Reduction {
    /// The last write wins.
    None,
    Add,
    Mul,
    Max,
    Min,
    Mean,
}

fn reduction(node: &mut Node<'_, '_>) -> Reduction {
    use Reduction::{Add, Max, Mean, Min, Mul};
    let all = [
        ("none", Reduction::None),
        ("add", Add),
        ("mul", Mul),
        ("max", Max),
        ("min", Min),
        ("mean", Mean),
    ];
    match (node.choice("reduction", &all), node.input_type(0)) {
        (Add, Some(DType::Bool)) => Max,
        (Mul, Some(DType::Bool)) => Min,
        (Mean, Some(DType::Bool)) => {
            node.refuse("the type bool is not supported for a mean");
            Mean
        }
        (other, _) => other,
    }
}

/// Defines formulas that combine each row of `updates` with the row of `data` that `rows` names.
macro_rules! scatters {
    ($($name:ident { $($body:tt)* })*) => {$(
        #[op_task(unregistered, forward { $($body)* })]
        struct $name {
            #[input([N, W], any)]
            data: Tensor,
            #[input([K], int)]
            rows: Tensor,
            #[input([K, W], any)]
            updates: Tensor,
            #[output([N, W], any)]
            y: Tensor,
        }
    )*};
}

scatters! {
    Scatter { y[n, w] = data[n, w]; y[rows[k], w] = updates[k, w]; }
    ScatterAdd { y[n, w] = data[n, w]; y[rows[k], w] += updates[k, w]; }
    ScatterMax { y[n, w] = data[n, w]; y[rows[k], w] max= updates[k, w]; }
    ScatterMin { y[n, w] = data[n, w]; y[rows[k], w] min= updates[k, w]; }
    ScatterMul { y[n, w] = data[n, w] * prod(|k| if rows[k] == n { updates[k, w] } else { 1 }); }
}

maps! {
    Quotient(sum: any, count: any) -> any { sum[..] / count[..] }
}

pub fn scatter_rows(x: &Tensor, rows: &Tensor, updates: &Tensor, how: Reduction) -> Result<Tensor> {
    match how {
        Reduction::None => Scatter::new(x, rows, updates).apply(),
        _ if x.dtype() == DType::Bool => {
            scatter_rows(&x.cast(DType::U8)?, rows, &updates.cast(DType::U8)?, how)?
                .cast(DType::Bool)
        }
        Reduction::Add => ScatterAdd::new(x, rows, updates).apply(),
        Reduction::Mul => ScatterMul::new(x, rows, updates).apply(),
        Reduction::Max => ScatterMax::new(x, rows, updates).apply(),
        Reduction::Min => ScatterMin::new(x, rows, updates).apply(),
        Reduction::Mean => {
            let roomy = if x.dtype().is_float() { DType::F64 } else { DType::I64 };
            let ones = |like: &Tensor| Array::filled(roomy, &[like.shape()[0], 1], Number::Int(1));
            let sums = ScatterAdd::new(&x.cast(roomy)?, rows, &updates.cast(roomy)?).apply()?;
            let counts = ScatterAdd::new(&ones(x)?, rows, &ones(updates)?).apply()?;
            Quotient::new(&sums, &counts).apply()?.cast(x.dtype())
        }
    }
}

/// The same where `x` has rows of the shape `row`, and `positions` may have any shape.
fn scatter(
    x: &Tensor,
    positions: &Tensor,
    row: &[usize],
    updates: &Tensor,
    how: Reduction,
) -> Result<Tensor> {
    expect_shape(updates, "updates", &[positions.shape(), row].concat())?;
    let (count, width) = (positions.elements(), row.iter().product());
    let rows = x.reshape(&[x.shape()[..x.rank() - row.len()].iter().product(), width])?;
    let updates = updates.reshape(&[count, width])?;
    scatter_rows(&rows, &positions.reshape(&[count])?, &updates, how)?.reshape(x.shape())
}

fn elements(node: &mut Node<'_, '_>) -> Kernel {
    let (axis, how) = (node.int("axis", 0), reduction(node));
    one(move |call| {
        let (x, ids, updates) = (call.tensor(0)?, call.tensor(1)?, call.tensor(2)?);
        let (at, rank) = (x.axis(axis)?, x.rank());
        ensure(ids.rank() == rank && updates.shape() == ids.shape(), || {
            let (x, ids, updates) = (x.shape(), ids.shape(), updates.shape());
            format!("indices {ids:?} and updates {updates:?} do not suit data {x:?}")
        })?;
        if how == Reduction::Add {
            return x.scatter_add(axis, &wrapped(&ids, x.shape()[at])?, &updates);
        }
        let index = |axis: usize| match axis == at {
            true => Ok(ids.clone()),
            false => along(&Tensor::arange(ids.shape()[axis])?, axis, rank),
        };
        scatter(&x, &located(x.shape(), index)?, &[], &updates, how)
    })
}

fn tuples(node: &mut Node<'_, '_>) -> Kernel {
    let how = reduction(node);
    one(move |call| {
        let x = call.tensor(0)?;
        let (positions, row) = located_tuples(x.shape(), &call.tensor(1)?)?;
        scatter(&x, &positions, row, &call.tensor(2)?, how)
    })
}

fn cache(node: &mut Node<'_, '_>) -> Kernel {
    let (axis, wraps) =
        (node.int("axis", -2), node.choice("mode", &[("linear", false), ("circular", true)]));
    one(move |call| {
        let (past, update) = (call.tensor(0)?, call.tensor(1)?);
        let (axis, mut shape) = (past.axis(axis)?, past.shape().to_vec());
        ensure(axis > 0, || "its axis must not be that of the batch")?;
        shape[axis] = update.shape().get(axis).map_or(0, |&length| length.min(shape[axis]));
        expect_shape(&update, "update", &shape)?;
        let starts = call.optional_tensor(2)?.map_or_else(|| zeros(DType::I64, &shape[..1]), Ok)?;
        let merged = |x: &Tensor| {
            let [middle, rest] =
                [&shape[1..axis], &shape[axis + 1..]].map(|it| it.iter().product());
            x.reshape(&[shape[0], middle, x.shape()[axis], rest])
        };
        TensorScatter::new(&merged(&past)?, &merged(&update)?, &starts, wraps)
            .apply()?
            .reshape(past.shape())
    })
}

#[op_task(unregistered, forward {
    y[b, h, s, w] = past[b, h, s, w];
    y[b, h, if wraps { (starts[b] + t) % S } else { starts[b] + t }, w] = update[b, h, t, w];
})]
struct TensorScatter {
    #[input([B, H, S, W], any)]
    past: Tensor,
    #[input([B, H, T, W], any)]
    update: Tensor,
    #[input([B], int)]
    starts: Tensor,
    #[output([B, H, S, W], any)]
    y: Tensor,
    #[arg]
    wraps: bool,
}
