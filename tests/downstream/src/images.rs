//! Operators on images and signals.

use optask::prelude::*;

/// Normalises each group of channels, then scales and shifts each channel.
#[op_task(require(groups >= 1 && C % groups == 0), forward {
    let centre[n, g: groups] = mean(|c: C / groups, ..| x[n, g * (C / groups) + c, ..]);
    let spread[n, g] = mean(|c: C / groups, ..| powi(x[n, g * (C / groups) + c, ..] - centre[n, g], 2));
    y[n, c, ..] = (x[n, c, ..] - centre[n, c / (C / groups)])
        * rsqrt(spread[n, c / (C / groups)] + eps)
        * gain[c]
        + bias[c].or(0.0);
})]
pub struct GroupNorm {
    #[input([N, C, ..])]
    x: Tensor,
    #[weight([C])]
    gain: Tensor,
    #[weight([C])]
    bias: Option<Tensor>,
    #[output([N, C, ..])]
    y: Tensor,
    #[arg]
    groups: usize,
    #[arg(default = 1e-5)]
    eps: f32,
}

/// Reads an image between its pixels, at rows and columns that are data. Outside it is zero.
#[op_task(forward {
    let corner[p, a] = floor(points[p, a]);
    let weight[p, a, side: 2] = if side == 1 {
        points[p, a] - corner[p, a]
    } else {
        1.0 - (points[p, a] - corner[p, a])
    };
    y[c, p] = sum(|r: 2, s: 2| {
        weight[p, 0, r] * weight[p, 1, s] * image[c, int(corner[p, 0]) + r, int(corner[p, 1]) + s].or(0.0)
    });
})]
pub struct BilinearSample {
    #[input([C, H, W])]
    image: Tensor,
    #[input([P, 2])]
    points: Tensor,
    #[output([C, P])]
    y: Tensor,
}

/// Spreads each element over a window: the transpose of a strided convolution.
#[op_task(require(stride >= 1 && T >= 1), forward {
    y[n, o, t * stride + k] += x[n, c, t] * w[c, o, k];
})]
pub struct ConvTranspose1d {
    #[input([N, C, T])]
    x: Tensor,
    #[weight([C, O, K])]
    w: Tensor,
    #[output([N, O, (T - 1) * stride + K])]
    y: Tensor,
    #[arg(default = 1)]
    stride: usize,
}

/// Trades channels for resolution.
#[op_task(require(factor >= 1 && C % (factor * factor) == 0), forward {
    y[.., c, i, j] = x[.., (c * factor + i % factor) * factor + j % factor, i / factor, j / factor];
})]
pub struct PixelShuffle {
    #[input([.., C, H, W], any)]
    x: Tensor,
    #[output([.., C / (factor * factor), H * factor, W * factor], any)]
    y: Tensor,
    #[arg(default = 2)]
    factor: usize,
}
