//! Convolutions over one to three axes. Each list of arguments has a number for each axis, or one for all.

use crate::prelude::*;
use crate::sliding::{AXES, Settings, Sliding, ensure, taps};

/// Cross-correlates a batch of sequences, images or volumes with a bank of filters.
#[op_task(compose)]
pub struct Conv {
    #[input([N, C, ..])]
    x: Tensor,
    /// Of shape `[O, C / groups]`, and then the filters' size along each of the other axes of `x`.
    #[weight]
    w: Tensor,
    #[weight([O])]
    bias: Option<Tensor>,
    /// Of shape `[N, O, ..]`, with one element for each position of a filter.
    #[output]
    y: Tensor,
    /// The step between positions. The default is 1.
    #[arg]
    stride: Option<Vec<usize>>,
    /// The zeros added on each side. The default is 0.
    #[arg]
    pad: Option<Vec<usize>>,
    /// The zeros added at the end of each axis, if that differs from `pad`.
    #[arg]
    pad_after: Option<Vec<usize>>,
    /// The step between a filter's taps. The default is 1.
    #[arg]
    dilation: Option<Vec<usize>>,
    /// Into how many independent parts the channels and the filters divide.
    #[arg(default = 1)]
    groups: usize,
}

impl Compose for Conv {
    fn compose(&self) -> Result<Tensor> {
        let Self { x, w, bias, groups, .. } = self;
        let sliding = Sliding::new(Settings {
            size: filter_size(x, w)?,
            stride: self.stride.as_deref(),
            dilation: self.dilation.as_deref(),
            pad: self.pad.as_deref(),
            pad_after: self.pad_after.as_deref(),
        })?;
        let (channels, filters) = (x.shape()[1], w.shape()[0]);
        ensure(*groups >= 1 && filters.is_multiple_of(*groups), || {
            format!(
                "`groups` must divide the number of filters, but they are {groups} and {filters}"
            )
        })?;
        if Some(channels) != w.shape()[1].checked_mul(*groups) {
            let (x, w) = (x.shape(), w.shape());
            let message = format!(
                "`x` must have `groups` times as many channels as `w`, but they are {x:?} and {w:?}, with groups = {groups}"
            );
            return Err(Error::invalid("Conv", message));
        }
        let (volumes, bias) = (grouped(x, 1, *groups)?, grouped_bias(bias, filters, *groups)?);
        ensure(sliding.fits(&volumes), || {
            format!(
                "the filters must fit in the padded input, but `w` is {:?} and `x` is {:?}",
                w.shape(),
                x.shape()
            )
        })?;
        let Sliding { stride, dilation, before, after, .. } = sliding;
        let y =
            GroupedConv::new(&volumes, &grouped(w, 0, *groups)?, stride, dilation, before, after);
        ungrouped(&y.bias(bias.as_ref()).apply()?, x.rank())
    }
}

/// A convolution of volumes with an axis of independent groups: the formula of `Conv`.
#[op_task(use taps, forward {
    y[n, g, o, h, i, j] = bias[g, o].or(0.0) + sum(|c, q, r, s| {
        x[n, g, c, at(0, h, q), at(1, i, r), at(2, j, s)].or(0.0) * w[g, o, c, q, r, s]
    });
})]
struct GroupedConv {
    #[input([N, G, C, D, H, W])]
    x: Tensor,
    #[weight([G, O, C, KD, KH, KW])]
    w: Tensor,
    #[weight([G, O])]
    bias: Option<Tensor>,
    #[output([
        N,
        G,
        O,
        (D + before[0] + after[0] - dilation[0] * (KD - 1) - 1) / stride[0] + 1,
        (H + before[1] + after[1] - dilation[1] * (KH - 1) - 1) / stride[1] + 1,
        (W + before[2] + after[2] - dilation[2] * (KW - 1) - 1) / stride[2] + 1,
    ])]
    y: Tensor,
    #[arg]
    stride: [usize; 3],
    #[arg]
    dilation: [usize; 3],
    #[arg]
    before: [usize; 3],
    #[arg]
    after: [usize; 3],
}

/// [`Conv`] of images. Each pair of arguments is for the height, then the width.
#[op_task(compose)]
pub struct Conv2d {
    #[input([N, C, H, W])]
    x: Tensor,
    #[weight([O, I, KH, KW])]
    w: Tensor,
    #[weight([O])]
    bias: Option<Tensor>,
    /// Of shape `[N, O, _, _]`, with one element for each position of a filter.
    #[output]
    y: Tensor,
    /// The step between positions.
    #[arg(default = [1, 1])]
    stride: [usize; 2],
    /// The zeros added on each side.
    #[arg(default = [0, 0])]
    pad: [usize; 2],
    /// The step between a filter's taps.
    #[arg(default = [1, 1])]
    dilation: [usize; 2],
    /// Into how many independent parts the channels and the filters divide.
    #[arg(default = 1)]
    groups: usize,
}

impl Compose for Conv2d {
    fn compose(&self) -> Result<Tensor> {
        let conv = Conv::new(&self.x, &self.w).bias(self.bias.as_ref()).groups(self.groups);
        conv.stride(self.stride).pad(self.pad).dilation(self.dilation).apply()
    }
}

pub(crate) fn filter_size<'a>(x: &Tensor, w: &'a Tensor) -> Result<&'a [usize]> {
    if !(3..=2 + AXES).contains(&x.rank()) {
        let expected = "it must have a batch, channels, and 1 to 3 more axes";
        return Err(Error::shape("Conv", "x", x.shape(), expected));
    }
    if w.rank() != x.rank() {
        let expected = format!("it must have as many axes as `x`, which is {:?}", x.shape());
        return Err(Error::shape("Conv", "w", w.shape(), expected));
    }
    ensure(!w.shape()[2..].contains(&0), || "the filters must not be empty")?;
    Ok(&w.shape()[2..])
}

/// Takes `groups` out of one of the first two axes, and gives the rest three.
pub(crate) fn grouped(x: &Tensor, axis: usize, groups: usize) -> Result<Tensor> {
    let mut shape = x.shape().to_vec();
    shape.splice(2..2, vec![1; 2 + AXES - x.rank()]);
    shape.splice(axis..=axis, [groups, shape[axis] / groups]);
    x.reshape(&shape)
}

pub(crate) fn grouped_bias(
    bias: &Option<Tensor>,
    outputs: usize,
    groups: usize,
) -> Result<Option<Tensor>> {
    let Some(bias) = bias else { return Ok(None) };
    if bias.shape() != [outputs] {
        let expected =
            format!("it must be [{outputs}], with one element for each channel of the result");
        return Err(Error::shape("Conv", "bias", bias.shape(), expected));
    }
    bias.reshape(&[groups, outputs / groups]).map(Some)
}

pub(crate) fn ungrouped(y: &Tensor, rank: usize) -> Result<Tensor> {
    let shape = y.shape();
    y.reshape(&[&[shape[0], shape[1] * shape[2]], &shape[shape.len() + 2 - rank..]].concat())
}
