//! Convolutions, pooling and other reads at strided or divided indices.

use optask::ops::{AvgPool2d, Conv2d, GroupNorm, MaxPool2d};
use optask::prelude::*;

use crate::{agree, normal};

#[test]
fn convolutions_are_contractions_both_ways() {
    agree(&[&[2, 4, 9, 8], &[6, 4, 3, 3], &[6]], |x| {
        Conv2d::new(&x[0], &x[1]).bias(&x[2]).pad([1, 1]).apply()
    });
    agree(&[&[2, 8, 11, 7], &[8, 4, 2, 3]], |x| {
        Conv2d::new(&x[0], &x[1]).stride([2, 3]).pad([3, 1]).dilation([2, 1]).groups(2).apply()
    });
}

#[test]
fn the_gradient_of_a_strided_convolution_is_right_in_every_phase() {
    for (stride, pad, size) in [([2, 2], [1, 1], 3), ([3, 2], [2, 0], 4), ([2, 1], [5, 3], 2)] {
        agree(&[&[2, 3, 10, 9], &[5, 3, size, size]], |x| {
            Conv2d::new(&x[0], &x[1]).stride(stride).pad(pad).apply()
        });
    }
}

/// Heights of 13 and 11 leave the blocks of unrolled rows uneven.
#[test]
fn depthwise_convolutions_are_right_both_ways() {
    for (image, size, stride) in [([13, 18], 5, 1), ([8, 7], 7, 1), ([11, 19], 3, 2)] {
        agree(&[&[2, 2, image[0], image[1]], &[2, 1, size, size]], |x| {
            Conv2d::new(&x[0], &x[1]).groups(2).pad([size / 2; 2]).stride([stride; 2]).apply()
        });
    }
}

#[test]
fn a_filters_gradient_is_summed_in_parts() {
    agree(&[&[3, 1, 30, 27], &[4, 1, 2, 3]], |x| Conv2d::new(&x[0], &x[1]).pad([1, 0]).apply());
}

#[test]
fn pooling_is_right_for_rows_around_the_vector_width() {
    for width in [14, 33, 67] {
        agree(&[&[3, 7, width]], |x| x[0].max_pool2d([2, 2], [2, 2]));
        agree(&[&[3, 7, width]], |x| MaxPool2d::new(&x[0], [3, 3], [2, 3]).pad([1, 1]).apply());
        agree(&[&[3, 7, width]], |x| AvgPool2d::new(&x[0], [2, 4], [1, 4]).pad([1, 2]).apply());
    }
}

#[op_task(forward {
    y[i] = x[i / 3] + x[4 * i - 5].or(2.0) * x[N - 1 - i] + x[2 * i + i % 2].or(-1.0);
})]
struct Patterns {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn reads_in_fixed_patterns_stay_inside_the_tensor() {
    for len in [5, 16, 47, 130] {
        agree(&[&[len]], |x| Patterns::new(&x[0]).apply());
    }
}

/// Large enough to be stored past the caches, in rows that start at every alignment.
#[test]
fn a_large_output_is_whole() {
    const ROWS: usize = 8200;
    const COLUMNS: usize = 1025;
    let (down, across) = (normal(&[ROWS], 0), normal(&[COLUMNS], 1));
    let sums = Device::Cpu.scope(|| {
        Tensor::from_slice(&down, &[ROWS, 1])? + Tensor::from_slice(&across, &[COLUMNS])?
    });
    let sums = sums.unwrap().to_vec::<f32>().unwrap();
    for (row, down) in sums.chunks(COLUMNS).zip(down) {
        assert!(row.iter().zip(&across).all(|(&sum, across)| sum == down + across));
    }
}

/// The gradient of `x` is stored past the caches too, from a loop that also sums over the rows.
#[test]
fn a_large_output_beside_a_sum_is_whole() {
    const ROWS: usize = 4100;
    const COLUMNS: usize = 1027;
    let (x, gain) =
        (Vec::from_iter((0..ROWS * COLUMNS).map(|at| (at % 7) as f32)), normal(&[COLUMNS], 1));
    let gradients = Device::Cpu.scope(|| {
        let inputs =
            [Tensor::from_slice(&x, &[ROWS, COLUMNS])?, Tensor::from_slice(&gain, &[COLUMNS])?];
        let weights = inputs[0].clone();
        let (_, gradients) = value_and_grad(&inputs, |[x, gain]| ((x * gain)? * &weights)?.sum())?;
        optask::eval(&gradients)?;
        Ok([gradients[0].to_vec::<f32>()?, gradients[1].to_vec()?])
    });
    let [of_x, of_gain] = gradients.unwrap();
    assert!(of_x.iter().zip(&x).zip(gain.iter().cycle()).all(|((&got, x), gain)| got == x * gain));
    let squares = |column| x[column..].iter().step_by(COLUMNS).map(|x| x * x).sum::<f32>();
    assert_eq!(of_gain, Vec::from_iter((0..COLUMNS).map(squares)));
}

#[test]
fn a_transposed_convolution_whose_copies_do_not_overlap_is_a_product() {
    agree(&[&[2, 6, 5, 7], &[6, 5, 2, 3]], |x| x[0].conv_transpose(&x[1], None, &[2, 3]));
}

#[test]
fn filters_that_many_tiles_read_are_lined_up_first() {
    agree(&[&[2, 4, 13, 12], &[5, 4, 2, 2]], |x| x[0].conv(&x[1], None));
}

#[test]
fn an_output_that_joins_axes_keeps_its_shape() -> Result<()> {
    agree(&[&[2, 6, 5, 7], &[6]], |x| GroupNorm::new(&x[0], 2).gain(&x[1]).apply());
    let start = crate::tensor(&[2, 6, 5], 0);
    let twice = optask::repeat(2, start.clone(), |_, x| (x * 2.0)?.group_norm(2))?;
    twice.eval()?;
    assert_eq!(twice.shape(), [2, 6, 5]);
    let once = |x: Tensor| (x * 2.0)?.group_norm(2);
    crate::assert_close("a loop", &twice.to_vec()?, &once(once(start)?)?.to_vec()?, 2e-5);
    Ok(())
}
