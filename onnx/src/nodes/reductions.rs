//! Reductions over some axes, and the positions of extremes.

use super::arithmetic::{add, larger, multiply, smaller};
use super::prelude::*;

const NUMBERS: &str = "N #L? -> N";
const ANY: &str = "T #L? -> T";

pub const ROWS: &[Row] = &[
    row("ReduceSum", 1, NUMBERS, |node| reduce(node, Some(add), |x, over| over.sum(x))),
    row("ReduceProd", 1, NUMBERS, |node| {
        reduce(node, Some(multiply), |x, over| over.fold(x, |axes| x.prod_over(axes)))
    }),
    row("ReduceMax", 1, ANY, |node| {
        reduce(node, Some(larger), |x, over| over.extreme(x, f64::NEG_INFINITY, Tensor::max_over))
    }),
    row("ReduceMin", 1, ANY, |node| {
        reduce(node, Some(smaller), |x, over| over.extreme(x, f64::INFINITY, Tensor::min_over))
    }),
    row("ReduceMean", 1, NUMBERS, |node| {
        reduce(node, None, |x, over| over.fold(x, |axes| wide(x)?.mean_over(axes)))
    }),
    row("ReduceL1", 1, NUMBERS, |node| reduce(node, None, |x, over| over.sum(&x.abs()?))),
    row("ReduceSumSquare", 1, NUMBERS, |node| {
        reduce(node, None, |x, over| {
            over.sum(&squared(&if x.dtype().is_float() { wide(x)? } else { x.clone() })?)
        })
    }),
    row("ReduceL2", 1, NUMBERS, |node| {
        reduce(node, None, |x, over| Length::new(&over.sum(&squared(&wide(x)?)?)?).apply())
    }),
    row("ReduceLogSum", 1, NUMBERS, |node| {
        reduce(node, None, |x, over| over.sum(&wide(x)?)?.log())
    }),
    row("ReduceLogSumExp", 1, NUMBERS, |node| {
        reduce(node, None, |x, over| over.fold(x, |axes| wide(x)?.log_sum_exp_over(axes)))
    }),
    row("ArgMax", 1, "N -> L", |node| position(node, |rows| rows.argmax(-1))),
    row("ArgMin", 1, "N -> L", |node| position(node, |rows| ArgMin::new(rows).apply())),
    row("TopK", 10, "N #L -> N L", top),
];

fn squared(x: &Tensor) -> Result<Tensor> {
    x * x
}

maps! {
    // As in PyTorch, a vector of zeros has a gradient of 0.
    Length(squares) { if squares[..] == 0.0 { 0.0 } else { sqrt(squares[..]) } }
}

/// The axes to fold. With none, only what comes before and after the fold is done.
struct Over(Vec<i64>);

impl Over {
    fn fold(&self, x: &Tensor, fold: impl FnOnce(&[i64]) -> Result<Tensor>) -> Result<Tensor> {
        if self.0.is_empty() { Ok(x.clone()) } else { fold(&self.0) }
    }

    fn sum(&self, x: &Tensor) -> Result<Tensor> {
        self.fold(x, |axes| x.sum_over(axes))
    }

    /// Over nothing it gives the end of the type's range at which `start` lies.
    fn extreme(
        &self,
        x: &Tensor,
        start: f64,
        fold: fn(&Tensor, &[i64]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let result = self.fold(x, |axes| fold(x, axes))?;
        match x.dtype() {
            _ if x.elements() > 0 => Ok(result),
            DType::Bool => Tensor::full(result.shape(), start > 0.0),
            dtype => Array::filled(dtype, result.shape(), Number::Float(start)),
        }
    }
}

fn reduce(
    node: &mut Node<'_, '_>,
    host: Option<fn(Number, Number) -> Option<Number>>,
    device: fn(&Tensor, &Over) -> Result<Tensor>,
) -> Kernel {
    // The axes have become an input, at an opset that differs between the operators.
    let listed = if node.has_input(1) { None } else { node.ints("axes") };
    let (keeps, may_skip) = (node.flag("keepdims", true), node.flag("noop_with_empty_axes", false));
    one(move |call| {
        let x = call.value(0)?;
        let axes = match call.optional_ints(1)?.or_else(|| listed.clone()).unwrap_or_default() {
            none if none.is_empty() && !may_skip => (0..x.rank()).collect(),
            axes => axes_of(&axes, x.rank())?,
        };
        let extent =
            |axis| if axes.contains(&axis) { keeps.then_some(1) } else { Some(x.shape()[axis]) };
        let shape = Vec::from_iter((0..x.rank()).filter_map(extent));
        let host = |x: &Array| {
            let (host, (&first, rest)) = (host?, x.elements.split_first()?);
            let is_whole = axes.len() == x.shape.len() && !x.dtype.is_float();
            let all =
                rest.iter().try_fold(first, |all, &next| host(all, next)).filter(|_| is_whole)?;
            Some(Array::new(x.dtype, shape.clone(), [all]))
        };
        let over = Over(axes.iter().map(|&axis| axis as i64).collect());
        x.either(host, |x| device(x, &over)?.cast(x.dtype())?.reshape(&shape))
    })
}

fn position(node: &mut Node<'_, '_>, first: fn(&Tensor) -> Result<Tensor>) -> Kernel {
    let (axis, keeps) = (node.int("axis", 0), node.flag("keepdims", true));
    let takes_last = node.flag("select_last_index", false);
    unary(move |x| {
        let (rows, axis) = (x.move_axis(axis, -1)?, x.axis(axis)?);
        let found = match takes_last {
            true => (x.shape()[axis] as i64 - 1 - first(&rows.flip(&[-1])?)?)?,
            false => first(&rows)?,
        };
        if keeps { found.unsqueeze(axis as i64) } else { Ok(found) }
    })
}

#[op_task(unregistered, forward { y[..] = argmin(|n| x[.., n]); })]
struct ArgMin {
    #[input([.., N], any)]
    x: Tensor,
    #[output([..], int)]
    y: Tensor,
}

fn top(node: &mut Node<'_, '_>) -> Kernel {
    let (axis, is_largest) = (node.int("axis", -1), node.flag("largest", true));
    // Any order will do for a result that need not be sorted.
    node.flag("sorted", true);
    many(move |call| {
        let rows = call.tensor(0)?.move_axis(axis, -1)?;
        let count = limits::shape_of(&[call.number(1)?.int()])?[0];
        let (values, indices) = TopK::new(&rows, count, is_largest).apply()?;
        Ok(vec![values.move_axis(-1, axis)?, indices.move_axis(-1, axis)?])
    })
}

#[op_task(unregistered, require(k <= N, "the axis has fewer than `K` elements"), forward {
    indices[.., j] = if is_largest { argsort_descending(|n| x[.., n])[j] } else { argsort(|n| x[.., n])[j] };
    values[.., j] = x[.., clamp(indices[.., j], 0, N - 1)];
})]
struct TopK {
    #[input([.., N], any)]
    x: Tensor,
    #[output([.., k], any)]
    values: Tensor,
    #[output([.., k], i64)]
    indices: Tensor,
    #[arg]
    k: usize,
    #[arg]
    is_largest: bool,
}
