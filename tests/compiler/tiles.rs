//! Convolutions that are large enough for a CPU to compute them in tiles. The reference would take minutes, so the
//! expected values come from plain loops.

use optask::ops::Conv;
use optask::prelude::*;
use optask::profile::capture;

use crate::{assert_close, both_ways, normal, tensor};

const CHANNELS: usize = 64;

/// The result, and the gradients of the images and of the filters, of a convolution of 3 by 3 that keeps the sides.
fn by_loops(
    [x, w, dy]: [&[f32]; 3],
    [height, width]: [usize; 2],
    dilation: usize,
) -> [Vec<f32>; 3] {
    let [mut y, mut dx, mut dw] = [x.len(), x.len(), w.len()].map(|len| vec![0f64; len]);
    let (area, inside) =
        (height * width, |at: usize, len| at.checked_sub(dilation).filter(|&at| at < len));
    for pixel in 0..area {
        for tap in 0..9 {
            let (row, column) =
                (pixel / width + tap / 3 * dilation, pixel % width + tap % 3 * dilation);
            let Some((row, column)) = inside(row, height).zip(inside(column, width)) else {
                continue;
            };
            for o in 0..CHANNELS {
                let (to, mut from, mut at) =
                    (o * area + pixel, row * width + column, o * CHANNELS * 9 + tap);
                while from < x.len() {
                    y[to] += f64::from(x[from]) * f64::from(w[at]);
                    dx[from] += f64::from(dy[to]) * f64::from(w[at]);
                    dw[at] += f64::from(dy[to]) * f64::from(x[from]);
                    (from, at) = (from + area, at + 9);
                }
            }
        }
    }
    [y, dx, dw].map(|sums| sums.into_iter().map(|sum| sum as f32).collect())
}

#[test]
fn tiles_agree_with_the_plain_sums_also_beside_infinities_and_huge_numbers() -> Result<()> {
    Device::Cpu.scope(compare_with_plain_sums)
}

fn compare_with_plain_sums() -> Result<()> {
    for (sides, dilation) in [([17, 19], 1), ([18, 17], 2)] {
        let (images, filters) = ([1, CHANNELS, sides[0], sides[1]], [CHANNELS, CHANNELS, 3, 3]);
        let [usual, mut w, dy] =
            [(&images, 0), (&filters, 1), (&images, 100)].map(|(shape, seed)| normal(shape, seed));
        w.iter_mut().for_each(|it| *it /= 16.0);
        let mut wild = usual.clone();
        (wild[5 * sides[1] + 5], wild[12 * sides[1] + 9]) = (f32::INFINITY, f32::NAN);
        for x in [usual, wild] {
            let inputs = [Tensor::from_slice(&x, &images)?, Tensor::from_slice(&w, &filters)?];
            let conv = |x: &[Tensor]| {
                Ok(vec![Conv::new(&x[0], &x[1]).pad([dilation]).dilation([dilation]).apply()?])
            };
            let (results, seen) = capture(|| {
                both_ways(&inputs, conv).and_then(|all| optask::eval(&all).map(|()| all))
            })?;
            let formulas =
                String::from_iter(seen.records().kernels.iter().map(|kernel| kernel.formula()));
            assert!(formulas.contains(".lost["), "{formulas}");
            for (result, expected) in results.iter().zip(by_loops([&x, &w, &dy], sides, dilation)) {
                assert_close(&format!("{result:?}"), &result.to_vec()?, &expected, 2e-5);
            }
        }
    }
    // The difference of two neighbours overflows, and no sum of the taps does.
    let stripes = (Tensor::new([3e38f32, 0.0, -3e38, 0.0])?).broadcast(&[CHANNELS * 17 * 5, 4])?;
    let (x, w) =
        (stripes.reshape(&[1, CHANNELS, 17, 20])?, (tensor(&[CHANNELS, CHANNELS, 3, 3], 1) / 1e4)?);
    let scaled = |x: &Tensor| {
        x.eval().and_then(|()| w.eval()).and_then(|()| Conv::new(x, &w).pad([1]).apply())
    };
    assert_close(
        "stripes",
        &(scaled(&x)? / 1e38)?.to_vec()?,
        &scaled(&(&x / 1e38)?)?.to_vec()?,
        2e-5,
    );
    Ok(())
}
