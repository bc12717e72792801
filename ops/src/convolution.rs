//! Sliding windows over images. Each pair of arguments is for the height, then the width.

use crate::prelude::*;

/// Cross-correlates a batch of images with a bank of filters.
#[op_task(
    compose,
    require(stride[0] >= 1 && stride[1] >= 1, "`stride` must be at least 1"),
    require(dilation[0] >= 1 && dilation[1] >= 1, "`dilation` must be at least 1"),
    require(groups >= 1 && O % groups == 0, "`groups` must divide the number of filters"),
    require(C == I * groups, "`x` must have `groups` times as many channels as `w`"),
    require(KH >= 1 && KW >= 1, "the filters must not be empty"),
    require(
        dilation[0] * (KH - 1) < H + 2 * pad[0] && dilation[1] * (KW - 1) < W + 2 * pad[1],
        "the filters must fit in the padded image"
    )
)]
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
        let grouped = |x: &Tensor, axis: usize| {
            let mut shape = x.shape().to_vec();
            shape.splice(axis..=axis, [self.groups, x.shape()[axis] / self.groups]);
            x.reshape(&shape)
        };
        let (x, w) = (grouped(&self.x, 1)?, grouped(&self.w, 0)?);
        let bias = self.bias.as_ref().map(|bias| grouped(bias, 0)).transpose()?;
        let y = GroupedConv2d::new(&x, &w, self.stride, self.pad, self.dilation)
            .bias(bias.as_ref())
            .apply()?;
        y.reshape(&[y.shape()[0], self.w.shape()[0], y.shape()[3], y.shape()[4]])
    }
}

/// A convolution with an axis of independent groups: the formula of `Conv2d`.
#[op_task(forward {
    y[n, g, o, i, j] = bias[g, o].or(0.0) + sum(|c, r, s| {
        x[n, g, c, i * stride[0] + r * dilation[0] - pad[0], j * stride[1] + s * dilation[1] - pad[1]]
            .or(0.0)
            * w[g, o, c, r, s]
    });
})]
struct GroupedConv2d {
    #[input([N, G, C, H, W])]
    x: Tensor,
    #[weight([G, O, C, KH, KW])]
    w: Tensor,
    #[weight([G, O])]
    bias: Option<Tensor>,
    #[output([
        N,
        G,
        O,
        (H + 2 * pad[0] - dilation[0] * (KH - 1) - 1) / stride[0] + 1,
        (W + 2 * pad[1] - dilation[1] * (KW - 1) - 1) / stride[1] + 1,
    ])]
    y: Tensor,
    #[arg]
    stride: [usize; 2],
    #[arg]
    pad: [usize; 2],
    #[arg]
    dilation: [usize; 2],
}

/// The largest element of each window. The first of several takes the whole gradient.
#[op_task(
    require(size[0] >= 1 && size[1] >= 1, "`size` must be at least 1"),
    require(stride[0] >= 1 && stride[1] >= 1, "`stride` must be at least 1"),
    require(2 * pad[0] <= size[0] && 2 * pad[1] <= size[1], "`pad` must be at most half of `size`"),
    require(
        size[0] <= H + 2 * pad[0] && size[1] <= W + 2 * pad[1],
        "the window must fit in the padded image"
    ),
    forward {
        let best[
            ..,
            i: (H + 2 * pad[0] - size[0]) / stride[0] + 1,
            j: (W + 2 * pad[1] - size[1]) / stride[1] + 1,
        ] = argmax(|r: size[0], s: size[1]| {
            x[.., i * stride[0] + r - pad[0], j * stride[1] + s - pad[1]].or(-INFINITY)
        });
        // A window of -inf ties with its padding, which must not win.
        let row[.., i, j] = max(best[.., i, j] / size[1], pad[0] - i * stride[0]);
        let column[.., i, j] = max(best[.., i, j] % size[1], pad[1] - j * stride[1]);
        y[.., i, j] = sum(|r: size[0], s: size[1]| if r == row[.., i, j] && s == column[.., i, j] {
            x[.., i * stride[0] + r - pad[0], j * stride[1] + s - pad[1]].or(-INFINITY)
        } else {
            0.0
        });
    }
)]
pub struct MaxPool2d {
    #[input([.., H, W])]
    x: Tensor,
    #[output([
        ..,
        (H + 2 * pad[0] - size[0]) / stride[0] + 1,
        (W + 2 * pad[1] - size[1]) / stride[1] + 1,
    ])]
    y: Tensor,
    /// The window.
    #[arg]
    size: [usize; 2],
    /// The step between windows.
    #[arg]
    stride: [usize; 2],
    /// How far a window may reach past each side.
    #[arg(default = [0, 0])]
    pad: [usize; 2],
}

/// The mean of each window, in which padding counts as zeros.
#[op_task(
    require(size[0] >= 1 && size[1] >= 1, "`size` must be at least 1"),
    require(stride[0] >= 1 && stride[1] >= 1, "`stride` must be at least 1"),
    require(2 * pad[0] <= size[0] && 2 * pad[1] <= size[1], "`pad` must be at most half of `size`"),
    require(
        size[0] <= H + 2 * pad[0] && size[1] <= W + 2 * pad[1],
        "the window must fit in the padded image"
    ),
    forward {
        y[.., i, j] = mean(|r: size[0], s: size[1]| {
            x[.., i * stride[0] + r - pad[0], j * stride[1] + s - pad[1]].or(0.0)
        });
    }
)]
pub struct AvgPool2d {
    #[input([.., H, W])]
    x: Tensor,
    #[output([
        ..,
        (H + 2 * pad[0] - size[0]) / stride[0] + 1,
        (W + 2 * pad[1] - size[1]) / stride[1] + 1,
    ])]
    y: Tensor,
    /// The window.
    #[arg]
    size: [usize; 2],
    /// The step between windows.
    #[arg]
    stride: [usize; 2],
    /// The zeros added on each side.
    #[arg(default = [0, 0])]
    pad: [usize; 2],
}
