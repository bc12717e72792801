//! Transposed convolution. Each list of arguments has a number for each axis, or one for all.

use crate::convolution::{filter_size, grouped, grouped_bias, ungrouped};
use crate::prelude::*;
use crate::sliding::{AXES, Settings, Sliding, ensure, per_axis, taps};

/// Adds a copy of the filters for each element of the input, times that element: the transpose of [`Conv`](crate::Conv).
#[op_task(compose)]
pub struct ConvTranspose {
    #[input([N, C, ..])]
    x: Tensor,
    /// Of shape `[C, O / groups]`, and then the filters' size along each of the other axes of `x`.
    #[weight]
    w: Tensor,
    #[weight([O])]
    bias: Option<Tensor>,
    /// Of shape `[N, O, ..]`.
    #[output]
    y: Tensor,
    /// The step between copies. The default is 1.
    #[arg]
    stride: Option<Vec<usize>>,
    /// What is cut from each side of the result. The default is 0.
    #[arg]
    pad: Option<Vec<usize>>,
    /// What is cut from the end of each axis, if that differs from `pad`.
    #[arg]
    pad_after: Option<Vec<usize>>,
    /// What is added to the end of each axis. It must be less than the stride or the dilation.
    #[arg]
    output_pad: Option<Vec<usize>>,
    /// The step between a filter's taps. The default is 1.
    #[arg]
    dilation: Option<Vec<usize>>,
    /// Into how many independent parts the channels and the filters divide.
    #[arg(default = 1)]
    groups: usize,
}

impl Compose for ConvTranspose {
    fn compose(&self) -> Result<Tensor> {
        let Self { x, w, bias, groups, .. } = self;
        let Sliding { stride, dilation, before, after, .. } = Sliding::new(Settings {
            size: filter_size(x, w)?,
            stride: self.stride.as_deref(),
            dilation: self.dilation.as_deref(),
            pad: self.pad.as_deref(),
            pad_after: self.pad_after.as_deref(),
        })?;
        let (extra, channels) =
            (per_axis("output_pad", self.output_pad.as_deref(), x.rank() - 2, 0)?, x.shape()[1]);
        ensure(
            (0..AXES).all(|axis| extra[axis] < stride[axis].max(dilation[axis])),
            || "`output_pad` must be less than `stride` or `dilation`",
        )?;
        ensure(*groups >= 1 && channels.is_multiple_of(*groups), || {
            format!(
                "`groups` must divide the number of channels, but they are {groups} and {channels}"
            )
        })?;
        if w.shape()[0] != channels {
            let expected = format!("its first extent must be {channels}, the channels of `x`");
            return Err(Error::shape("ConvTranspose", "w", w.shape(), expected));
        }
        let bias = grouped_bias(bias, w.shape()[1].saturating_mul(*groups), *groups)?;
        let (volumes, w) = (grouped(x, 1, *groups)?, grouped(w, 0, *groups)?);
        let y = GroupedConvTranspose::new(&volumes, &w, stride, dilation, before, after, extra);
        ungrouped(&y.bias(bias.as_ref()).apply()?, x.rank())
    }
}

/// The formula of `ConvTranspose`, for volumes and with an axis of independent groups.
#[op_task(
    use taps,
    require(
        (D - 1) * stride[0] + dilation[0] * (KD - 1) + extra[0] >= before[0] + after[0]
            && (H - 1) * stride[1] + dilation[1] * (KH - 1) + extra[1] >= before[1] + after[1]
            && (W - 1) * stride[2] + dilation[2] * (KW - 1) + extra[2] >= before[2] + after[2],
        "`pad` must leave something of the result"
    ),
    forward {
        fn is_kept(axis, position, tap, last, last_tap) {
            0 <= at(axis, position, tap) && at(axis, position, tap) <= at(axis, last, last_tap) - after[axis] + extra[axis]
        }
        y[n, g, o, h, i, j] = bias[g, o].or(0.0);
        if is_kept(0, h, q, D - 1, KD - 1) && is_kept(1, i, r, H - 1, KH - 1) && is_kept(2, j, s, W - 1, KW - 1) {
            y[n, g, o, at(0, h, q), at(1, i, r), at(2, j, s)] += x[n, g, c, h, i, j] * w[g, c, o, q, r, s];
        }
    }
)]
struct GroupedConvTranspose {
    #[input([N, G, C, D, H, W])]
    x: Tensor,
    #[weight([G, C, O, KD, KH, KW])]
    w: Tensor,
    #[weight([G, O])]
    bias: Option<Tensor>,
    #[output([
        N,
        G,
        O,
        (D - 1) * stride[0] + dilation[0] * (KD - 1) + extra[0] - before[0] - after[0] + 1,
        (H - 1) * stride[1] + dilation[1] * (KH - 1) + extra[1] - before[1] - after[1] + 1,
        (W - 1) * stride[2] + dilation[2] * (KW - 1) + extra[2] - before[2] - after[2] + 1,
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
    #[arg]
    extra: [usize; 3],
}
