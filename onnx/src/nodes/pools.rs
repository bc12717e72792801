//! Pools. The standard operators take the usual windows, and the rest are folded from a view of all windows.

use super::prelude::*;
use super::scatters::{Reduction, scatter_rows};
use super::windows::{Placed, Window};

pub const ROWS: &[Row] = &[
    row("MaxPool", 1, "N -> N L", max_pool),
    row("AveragePool", 7, "F -> F", average_pool),
    row("LpPool", 2, "F -> F", |node| {
        let (window, p) = (Window::of_pool(node), exponent(node));
        unary(move |x| {
            norm(x, p, |x| place(&window, x)?.windows(x, Number::Int(0))?.sum_over(TAPS))
        })
    }),
    row("GlobalAveragePool", 1, "F -> F", |_| {
        unary(|x| global(x, |axes| ops::Mean::new(x).axes(axes).keep(true).apply()))
    }),
    row("GlobalMaxPool", 1, "F -> F", |_| {
        unary(|x| global(x, |axes| ops::Max::new(x).axes(axes).keep(true).apply()))
    }),
    row("GlobalLpPool", 2, "F -> F", |node| {
        let p = exponent(node);
        unary(move |x| {
            norm(x, p, |x| global(x, |axes| ops::Sum::new(x).axes(axes).keep(true).apply()))
        })
    }),
    row("MaxUnpool", 9, "F L #L? -> F", unpool),
];

/// The axes of a window's elements.
const TAPS: &[i64] = &[-3, -2, -1];

fn place(window: &Window, x: &Tensor) -> Result<Placed> {
    window.place(spatial(x)?, window.size.as_deref().unwrap_or_default())
}

fn is_usual(placed: &Placed) -> bool {
    let is_short = |(pad, size): (&usize, &usize)| *pad <= size / 2;
    [&placed.before, &placed.after].iter().all(|pads| pads.iter().zip(&placed.size).all(is_short))
}

fn global(x: &Tensor, fold: impl FnOnce(Vec<i64>) -> Result<Tensor>) -> Result<Tensor> {
    if spatial(x)?.is_empty() { Ok(x.clone()) } else { fold((2..x.rank() as i64).collect()) }
}

fn exponent(node: &mut Node<'_, '_>) -> f64 {
    node.size("p", 1).unwrap_or(2) as f64
}

fn norm(x: &Tensor, p: f64, sum: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    sum(&wide(x)?.abs()?.powf(p)?)?.powf(p.recip())?.cast(x.dtype())
}

fn max_pool(node: &mut Node<'_, '_>) -> Kernel {
    let (window, is_by_columns) = (Window::of_pool(node), node.flag("storage_order", false));
    many(move |call| {
        let x = call.tensor(0)?;
        let (placed, lowest) = (place(&window, &x)?, Number::Float(f64::NEG_INFINITY));
        if is_usual(&placed) && x.dtype().is_float() && call.outputs() == 1 {
            let Placed { size, stride, dilation, before, after, rounds_up } = placed;
            let pool = ops::MaxPool::new(&x, size).stride(stride).dilation(dilation);
            return Ok(vec![pool.pad(before).pad_after(after).ceil(rounds_up).apply()?]);
        }
        // The first of a window's largest elements is its result, and takes the gradient.
        let (count, windows) = (x.elements(), placed.windows(&x, lowest)?);
        let top = ops::Max::new(&windows).axes(TAPS).keep(true).apply()?;
        let is_top = windows.equal(&top)?.logical_or(&windows.not_equal(&windows)?)?;
        let positions =
            placed.windows(&Tensor::arange(count)?.reshape(x.shape())?, count.into())?;
        let first =
            is_top.if_else(&positions, &Tensor::full(&[], count as i64)?)?.min_over(TAPS)?;
        // A window that is all padding finds one more element.
        let pick = |all: Tensor, rest: Number| {
            let all = super::padding::pad_with(&all.reshape(&[count])?, &[0], &[1], rest)?;
            all.index_select(0, &first.reshape(&[first.elements()])?)?.reshape(first.shape())
        };
        let mut order = Vec::from_iter(0..x.rank() as i64);
        if is_by_columns {
            order[2..].reverse();
        }
        let numbers =
            Tensor::arange(count)?.reshape(x.permute(&order)?.shape())?.permute(&order)?;
        Ok(vec![pick(x, lowest)?, pick(numbers, Number::Int(-1))?])
    })
}

fn average_pool(node: &mut Node<'_, '_>) -> Kernel {
    let (window, counts_pad) = (Window::of_pool(node), node.flag("count_include_pad", false));
    // ONNX's own cases count the taps that `ceil_mode` puts past the padding, and ONNX Runtime does not.
    if counts_pad && window.rounds_up && window.dilation.iter().flatten().any(|&step| step > 1) {
        node.refuse("`count_include_pad` is not supported with both `ceil_mode` and `dilations`");
    }
    unary(move |x| {
        let placed = place(&window, x)?;
        if is_usual(&placed) && placed.dilation.iter().all(|&step| step == 1) {
            let pool =
                ops::AvgPool::new(x, placed.size).stride(placed.stride).count_pad(counts_pad);
            return pool.pad(placed.before).pad_after(placed.after).ceil(placed.rounds_up).apply();
        }
        let sums = placed.windows(&wide(x)?, Number::Int(0))?.sum_over(TAPS)?;
        let ones = Array::filled(sums.dtype(), &[&[1, 1], spatial(x)?].concat(), Number::Int(1))?;
        let counted = placed.padded(&ones, counts_pad.into())?;
        let counts =
            placed.unfolded(&counted, &placed.counts(x)?, Number::Int(0))?.sum_over(TAPS)?;
        (sums / counts.maximum(&scalar_like(&counts, 1.0)?))?.cast(x.dtype())
    })
}

fn unpool(node: &mut Node<'_, '_>) -> Kernel {
    let window = Window::of_filter(node.needs("kernel_shape"));
    one(move |call| {
        let (x, ids) = (call.tensor(0)?, call.tensor(1)?);
        expect_shape(&ids, "I", x.shape())?;
        let (placed, mut shape) = (place(&window, &x)?, x.shape().to_vec());
        for (axis, extent) in shape[2..].iter_mut().enumerate() {
            let whole = limits::elements(&[extent.saturating_sub(1), placed.stride[axis]])?
                + placed.span(axis);
            *extent = whole.saturating_sub(placed.before[axis] + placed.after[axis]);
        }
        let shape = call.optional_ints(2)?.map_or(Ok(shape), |given| limits::shape_of(&given))?;
        let (start, count) = (zeros(x.dtype(), &[limits::elements(&shape)?, 1])?, x.elements());
        scatter_rows(&start, &ids.reshape(&[count])?, &x.reshape(&[count, 1])?, Reduction::None)?
            .reshape(&shape)
    })
}
