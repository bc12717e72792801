//! Sampling and convolutions of images.

use optask::prelude::*;

use crate::draw::{between_pixels, normal, weights};
use crate::entry::{Entry, Size, entry};

with_slots! {
    {
        #[input([N, C, I, J])] x: Tensor,
        #[weight([C, O, R, S])] w: Tensor,
        #[output([N, O, 2 * I + R - 2, 2 * J + S - 2])] y: Tensor,
    }

    /// A transposed convolution with a stride of 2, as in DCGAN's generator.
    #[op_task(forward { y[n, o, 2 * i + r, 2 * j + s] += x[n, c, i, j] * w[c, o, r, s]; })]
    pub struct TransposedByScatter;

    /// The same, with the product named.
    #[op_task(forward {
        let patch[n, o, r, s, i, j] = sum(|c| x[n, c, i, j] * w[c, o, r, s]);
        y[n, o, 2 * i + r, 2 * j + s] += patch[n, o, r, s, i, j];
    })]
    pub struct TransposedByPatches;

    /// The same, as what each output reads.
    #[op_task(forward {
        y[n, o, i, j] = sum(|c, r, s| if (i - r) % 2 == 0 && (j - s) % 2 == 0 {
            x[n, c, (i - r) / 2, (j - s) / 2].or(0.0) * w[c, o, r, s]
        } else {
            0.0
        });
    })]
    pub struct TransposedByGather;
}

pub(crate) fn transposed_convolution(size: Size) -> Result<Entry> {
    let [n, c, i, o, r] = size.pick([8, 128, 32, 64, 4], [1, 2, 3, 2, 4]);
    entry([normal(&[n, c, i, i])?, weights(&[c, o, r, r], 4 * c)?])
        .spelling("scatter", |[x, w]| TransposedByScatter::new(x, w).apply())
        .spelling("patches", |[x, w]| TransposedByPatches::new(x, w).apply())
        .spelling("gather", |[x, w]| TransposedByGather::new(x, w).apply())
        .done()
}

with_slots! {
    {
        #[input([N, C, H, W])] x: Tensor,
        /// The row and the column to read, in pixels.
        #[input([N, I, J, 2])] at: Tensor,
        #[output([N, C, I, J])] y: Tensor,
    }

    /// Bilinear sampling, as in spatial transformers and PyTorch's `grid_sample`. Outside the image is zero.
    #[op_task(forward {
        let pixel[n, i, j, a, side: 2] = int(floor(at[n, i, j, a])) + side;
        let share[n, i, j, a, side] = 1.0 - abs(at[n, i, j, a] - float(pixel[n, i, j, a, side]));
        y[n, c, i, j] = sum(|r, s| {
            share[n, i, j, 0, r] * share[n, i, j, 1, s] * x[n, c, pixel[n, i, j, 0, r], pixel[n, i, j, 1, s]].or(0.0)
        });
    })]
    pub struct SampleBySum;

    /// The same, with the four corners written out.
    #[op_task(forward {
        fn blend(a, b, share) { (1.0 - share) * a + share * b }
        let pixel[n, i, j, a] = int(floor(at[n, i, j, a]));
        let far[n, i, j, a] = at[n, i, j, a] - float(pixel[n, i, j, a]);
        y[n, c, i, j] = {
            let r = pixel[n, i, j, 0];
            let s = pixel[n, i, j, 1];
            let upper = blend(x[n, c, r, s].or(0.0), x[n, c, r, s + 1].or(0.0), far[n, i, j, 1]);
            let lower = blend(x[n, c, r + 1, s].or(0.0), x[n, c, r + 1, s + 1].or(0.0), far[n, i, j, 1]);
            blend(upper, lower, far[n, i, j, 0])
        };
    })]
    pub struct SampleByCorners;
}

pub(crate) fn grid_sample(size: Size) -> Result<Entry> {
    let [n, c, h] = size.pick([8, 32, 96], [1, 2, 3]);
    entry([normal(&[n, c, h, h])?, between_pixels(&[n, h, h, 2], -1..h as i64)?])
        .spelling("sum", |[x, at]| SampleBySum::new(x, at).apply())
        .spelling("corners", |[x, at]| SampleByCorners::new(x, at).apply())
        .done()
}

with_slots! {
    {
        #[input([N, C, I, J])] x: Tensor,
        /// How far each of the nine taps moves, down and to the right.
        #[input([N, 9, I, J, 2])] offset: Tensor,
        #[weight([O, C, 9])] w: Tensor,
        #[output([N, O, I, J])] y: Tensor,
    }

    /// A 3×3 deformable convolution, as torchvision's `deform_conv2d`.
    #[op_task(forward {
        let at[n, k, i, j, a] = offset[n, k, i, j, a] + float(if a == 0 { i + k / 3 - 1 } else { j + k % 3 - 1 });
        let pixel[n, k, i, j, a, side: 2] = int(floor(at[n, k, i, j, a])) + side;
        let share[n, k, i, j, a, side] = 1.0 - abs(at[n, k, i, j, a] - float(pixel[n, k, i, j, a, side]));
        let tap[n, c, k, i, j] = sum(|r, s| {
            share[n, k, i, j, 0, r] * share[n, k, i, j, 1, s]
                * x[n, c, pixel[n, k, i, j, 0, r], pixel[n, k, i, j, 1, s]].or(0.0)
        });
        y[n, o, i, j] = sum(|c, k| w[o, c, k] * tap[n, c, k, i, j]);
    })]
    pub struct DeformableByTaps;

    /// The same, as one sum.
    #[op_task(forward {
        let at[n, k, i, j, a] = offset[n, k, i, j, a] + float(if a == 0 { i + k / 3 - 1 } else { j + k % 3 - 1 });
        let pixel[n, k, i, j, a, side: 2] = int(floor(at[n, k, i, j, a])) + side;
        let share[n, k, i, j, a, side] = 1.0 - abs(at[n, k, i, j, a] - float(pixel[n, k, i, j, a, side]));
        y[n, o, i, j] = sum(|c, k, r, s| {
            w[o, c, k] * share[n, k, i, j, 0, r] * share[n, k, i, j, 1, s]
                * x[n, c, pixel[n, k, i, j, 0, r], pixel[n, k, i, j, 1, s]].or(0.0)
        });
    })]
    pub struct DeformableFlat;
}

pub(crate) fn deformable_convolution(size: Size) -> Result<Entry> {
    let [n, c, i] = size.pick([4, 64, 40], [1, 2, 3]);
    let offset = between_pixels(&[n, 9, i, i, 2], -2..2)?;
    entry([normal(&[n, c, i, i])?, offset, weights(&[c, c, 9], 9 * c)?])
        .spelling("taps", |[x, offset, w]| DeformableByTaps::new(x, offset, w).apply())
        .spelling("flat", |[x, offset, w]| DeformableFlat::new(x, offset, w).apply())
        .done()
}

with_slots! {
    {
        #[input([N, C, I, J])] a: Tensor,
        #[input([N, C, I, J])] b: Tensor,
        #[output([N, (2 * reach + 1) * (2 * reach + 1), I, J])] y: Tensor,
        #[arg] reach: usize,
    }

    /// The cost volume of FlowNet and PWC-Net: how well each pixel of `a` matches those near it in `b`.
    #[op_task(forward {
        y[n, m, i, j] = mean(|c| {
            a[n, c, i, j] * b[n, c, i + m / (2 * reach + 1) - reach, j + m % (2 * reach + 1) - reach].or(0.0)
        });
    })]
    pub struct CostVolumeFlat;

    /// The same, with an index for each direction.
    #[op_task(forward {
        let cost[n, r: 2 * reach + 1, s: 2 * reach + 1, i, j] =
            mean(|c| a[n, c, i, j] * b[n, c, i + r - reach, j + s - reach].or(0.0));
        y[n, m, i, j] = cost[n, m / (2 * reach + 1), m % (2 * reach + 1), i, j];
    })]
    pub struct CostVolumeBySquare;
}

pub(crate) fn cost_volume(size: Size) -> Result<Entry> {
    let (shape, reach) = size.pick(([4, 64, 48, 64], 4), ([1, 2, 3, 4], 1));
    entry([normal(&shape)?, normal(&shape)?])
        .setting(reach)
        .spelling("flat", move |[a, b]| CostVolumeFlat::new(a, b, reach).apply())
        .spelling("square", move |[a, b]| CostVolumeBySquare::new(a, b, reach).apply())
        .done()
}
