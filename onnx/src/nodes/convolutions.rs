//! Convolutions.

use super::prelude::*;
use super::sampling::{Border, Filter, sample};
use super::windows::{AutoPad, Window};

pub const ROWS: &[Row] = &[
    row("Conv", 1, "F F F? -> F", |node| narrow(convolution(node))),
    row("ConvTranspose", 11, "F F F? -> F", |node| narrow(transposed(node))),
    row("DeformConv", 19, "F F F F? F? -> F", deformable),
];

/// A function of the input, the filters and the bias.
pub trait Filtering:
    Fn(&Tensor, &Tensor, Option<&Tensor>) -> Result<Tensor> + Send + Sync + 'static
{
}

impl<F: Fn(&Tensor, &Tensor, Option<&Tensor>) -> Result<Tensor> + Send + Sync + 'static> Filtering
    for F
{
}

fn narrow(filtering: impl Filtering) -> Kernel {
    one(move |call| {
        let (x, w) = (call.tensor(0)?, call.narrowed(&call.tensor(1)?)?);
        let bias = call.optional_tensor(2)?.map(|bias| call.narrowed(&bias)).transpose()?;
        filtering(&call.narrowed(&x)?, &w, bias.as_ref())?.cast(x.dtype())
    })
}

pub fn convolution(node: &mut Node<'_, '_>) -> impl Filtering + use<> {
    let (window, groups) = (Window::of_filter(node), node.size("group", 1).unwrap_or(1));
    move |x: &Tensor, w: &Tensor, bias: Option<&Tensor>| {
        let placed = window.place(spatial(x)?, spatial(w)?)?;
        let conv = ops::Conv::new(x, w).bias(bias).groups(groups).dilation(placed.dilation);
        conv.stride(placed.stride).pad(placed.before).pad_after(placed.after).apply()
    }
}

fn transposed(node: &mut Node<'_, '_>) -> impl Filtering + use<> {
    let (window, groups) = (Window::of_filter(node), node.size("group", 1).unwrap_or(1));
    let (added, asked) = (node.sizes("output_padding", 0), node.sizes("output_shape", 1));
    move |x: &Tensor, w: &Tensor, bias: Option<&Tensor>| {
        let (extents, mut placed) = (spatial(x)?, window.unplaced(spatial(w)?)?);
        let axes = placed.size.len();
        let mut added = added.clone().unwrap_or(vec![0; axes]);
        // Some writers put the batch and the channels in front.
        let asked =
            asked.as_ref().map(|all| if all.len() == axes + 2 { &all[2..] } else { &all[..] });
        ensure(
            [extents, &added, asked.unwrap_or(extents)].iter().all(|it| it.len() == axes),
            || {
                format!(
                    "its input, `output_padding` and `output_shape` must suit filters of {axes} axes"
                )
            },
        )?;
        let is_same = matches!(window.auto_pad, AutoPad::SameUpper | AutoPad::SameLower);
        for axis in (0..axes).filter(|_| is_same || asked.is_some()) {
            let (extent, stride) = (extents[axis], placed.stride[axis]);
            let spread = limits::elements(&[extent.max(1), stride])?;
            let whole = spread - stride + added[axis] + placed.span(axis);
            let wanted = asked.map_or(spread, |shape| shape[axis]);
            placed.share(axis, whole.saturating_sub(wanted), window.auto_pad);
            added[axis] += wanted.saturating_sub(whole);
        }
        let conv = ops::ConvTranspose::new(x, w).bias(bias).groups(groups).output_pad(added);
        conv.dilation(placed.dilation)
            .stride(placed.stride)
            .pad(placed.before)
            .pad_after(placed.after)
            .apply()
    }
}

fn deformable(node: &mut Node<'_, '_>) -> Kernel {
    let window = Window::of_filter(node);
    let [groups, shifts] = ["group", "offset_group"].map(|name| node.size(name, 1).unwrap_or(1));
    one(move |call| {
        let (x, w, offsets) = (call.tensor(0)?, wide(&call.tensor(1)?)?, wide(&call.tensor(2)?)?);
        let (image, placed) = (spatial(&x)?, window.place(spatial(&x)?, spatial(&w)?)?);
        let (axes, counts) = (image.len(), placed.counts(&x)?);
        let (batch, channels, filters) = (x.shape()[0], x.shape()[1], w.shape()[0]);
        let (taps, pixels) = (limits::elements(&placed.size)?, limits::elements(&counts)?);
        let all_taps = limits::elements(&[shifts, taps])?;
        expect_shape(&offsets, "offset", &[&[batch, all_taps * axes], &counts[..]].concat())?;
        let offsets =
            offsets.reshape(&[&[batch * shifts], &placed.size[..], &[axes], &counts].concat())?;
        let position = |axis: usize| {
            let steps = |count, step: usize, at| {
                along(&(Tensor::arange(count)? * step as i64)?, at, 2 * axes)
            };
            let start = (steps(counts[axis], placed.stride[axis], axes + axis)?
                - placed.before[axis] as i64)?;
            let regular = (start + steps(placed.size[axis], placed.dilation[axis], axis)?)?;
            let offset =
                offsets.slice(1 + axes as i64, axis..axis + 1)?.squeeze(1 + axes as i64)?;
            (offset + regular.cast(w.dtype())?)?.reshape(&[batch * shifts, taps * pixels])
        };
        let planes = wide(&x)?.reshape(&[&[batch * shifts, channels / shifts], image].concat())?;
        let positions = (0..axes).map(position).collect::<Result<Vec<_>>>()?;
        let samples = sample(&planes, &positions, Filter::Linear, Border::Zeros)?;
        let mut samples = samples.reshape(&[batch, shifts, channels / shifts, taps, pixels])?;
        if let Some(mask) = call.optional_tensor(4)? {
            samples = (samples * wide(&mask)?.reshape(&[batch, shifts, 1, taps, pixels])?)?;
        }
        let samples = samples.reshape(&[batch, groups, channels / groups, taps, pixels])?;
        let w = w.reshape(&[groups, filters / groups, channels / groups, taps])?;
        let y = optask::einsum("ngctp,goct->ngop", &[&samples, &w])?;
        let y = y.reshape(&[&[batch, filters], &counts[..]].concat())?;
        let bias = call.optional_tensor(3)?;
        bias.iter().try_fold(y, |y, bias| y + along(&wide(bias)?, 1, x.rank()))?.cast(x.dtype())
    })
}
