//! Windows, resampling, activations and losses at infinities, at the ends of the range and on bad arguments.

use optask::ops::*;
use optask::prelude::*;

use crate::{
    assert_refused, assert_values, assert_with_gradients, counting, integers, on_devices, tensor,
    vector,
};

const INF: f32 = f32::INFINITY;

#[test]
fn activations_hold_at_infinity() {
    on_devices(|| {
        let all = |[x]: &[Tensor; 1]| {
            let flat = x.prelu(&vector(&[0.0]))?;
            Tensor::concat(&[x.mish()?, x.log_sigmoid()?, x.hard_swish()?, x.celu(0.5)?, flat], 0)
        };
        let expected = [
            [0.0, 3e38, INF],
            [-INF, 0.0, 0.0],
            [0.0, 3e38, INF],
            [-0.5, 3e38, INF],
            [0.0, 3e38, INF],
        ];
        assert_with_gradients(
            [vector(&[-INF, 3e38, INF])],
            all,
            expected.as_flattened(),
            [&[1.0, 4.0, 4.0]],
        );
        assert_values(&all(&[vector(&[f32::NAN])])?, &[f32::NAN; 5]);
        Ok(())
    });
}

#[test]
fn windows_and_lengths_do_not_overflow_or_spread_infinities() {
    on_devices(|| {
        let huge = vector(&[3e38, 1e38, 3e38]);
        let results = [
            AvgPool::new(&huge, [2]).ceil(true).apply()?,
            huge.adaptive_avg_pool(&[2])?,
            tensor(&[3e30f32, 4e30, 3e-10, 4e-10, 0.0, 0.0], &[3, 2]).normalize(1)?.flatten(0)?,
            Interpolate::new(&vector(&[1.0, INF, 2.0]))
                .size([5])
                .mode(Interpolation::Linear)
                .align_corners(true)
                .apply()?,
            MaxPool::new(&vector(&[1.0, f32::NAN, -INF]), [2]).ceil(true).apply()?,
        ];
        let expected: [&[f32]; 5] = [
            &[2e38, 3e38],
            &[2e38, 2e38],
            &[0.6, 0.8, 0.6, 0.8, 0.0, 0.0],
            &[1.0, INF, INF, INF, 2.0],
            &[f32::NAN, -INF],
        ];
        optask::eval(&results)?;
        results.iter().zip(expected).for_each(|(result, expected)| assert_values(result, expected));
        Ok(())
    });
}

#[test]
fn a_line_through_as_many_elements_leaves_them_alone() -> Result<()> {
    Device::Reference.scope(|| {
        let scaled = |[x]: &[Tensor; 1]| {
            Interpolate::new(x).scale([1.25]).mode(Interpolation::Linear).apply()
        };
        assert_with_gradients([vector(&[1.0, 4.0, 2.0])], scaled, &[1.0, 4.0, 2.0], [&[1.0; 3]]);
        Ok(())
    })
}

#[test]
fn losses_leave_out_what_has_no_weight() -> Result<()> {
    Device::Reference.scope(|| {
        let (logs, chances) = (vector(&[-INF, -1.0]), vector(&[0.0, 1.0]));
        assert_with_gradients(
            [logs.clone(), chances.clone()],
            |[x, t]| x.kl_div_loss(t),
            &[0.5],
            [&[0.0, -0.5], &[0.0, 1.0]],
        );
        let certain = |[x]: &[Tensor; 1]| x.bce_loss(&vector(&[1.0, 1.0]));
        assert_with_gradients([chances.clone()], certain, &[50.0], [&[-5e11, 0.0]]);
        let rows = logs.broadcast(&[2, 2])?;
        for (targets, expected) in [([0, 1], 1.0), ([0, 0], 0.0), ([-100, -100], 0.0)] {
            assert_values(
                &NllLoss::new(&rows, &integers(&targets)).weights(&chances).apply()?,
                &[expected],
            );
        }
        assert_with_gradients(
            [vector(&[INF, 0.0])],
            |[x]| x.huber_loss(&chances, 2.0),
            &[INF],
            [&[1.0, -0.5]],
        );
        Ok(())
    })
}

#[test]
fn bad_windows_and_settings_are_named() {
    let (x, w) = (counting(&[1, 2, 5]), counting(&[2, 2, 3]));
    assert_refused(x.conv(&counting(&[2, 2, 1, 1]), None), "as many axes as `x`");
    assert_refused(counting(&[2, 2]).conv(&w, None), "1 to 3 more axes");
    assert_refused(x.conv(&w, Some(&counting(&[3]))), "Conv: `bias` has shape [3]");
    assert_refused(Conv::new(&x, &w).stride([1, 1]).apply(), "Conv: `stride` is [1, 1]");
    assert_refused(Conv::new(&x, &w).dilation([1 << 62]).apply(), "Conv: the filters must fit");
    assert_refused(
        x.conv_transpose(&counting(&[3, 2, 3]), None, &[1]),
        "its first extent must be 2",
    );
    assert_refused(ConvTranspose::new(&x, &w).output_pad([1]).apply(), "`output_pad` must be less");
    assert_refused(ConvTranspose::new(&x, &w).pad([4]).apply(), "ConvTranspose: `pad` must leave");
    assert_refused(x.max_pool(&[1; 4], &[1]), "MaxPool: a window has 1 to 3 axes, not 4");
    assert_refused(x.avg_pool(&[6], &[1]), "the window must fit");
    assert_refused(AvgPool::new(&x, [3]).pad([2]).apply(), "at most half of `size`");
    assert_refused(counting(&[2, 0]).adaptive_max_pool(&[1]), "axes that are not empty");
    assert_refused(Interpolate::new(&x).apply(), "give one of `size` and `scale`");
    for scale in [0.1, -1.0, f64::NAN, f64::INFINITY] {
        assert_refused(
            Interpolate::new(&x).scale([scale]).apply(),
            "Interpolate: an axis of 5 would get",
        );
    }
    assert_refused(Interpolate::new(&x).size([2]).align_corners(true).apply(), "linear or cubic");
    assert_refused(x.group_norm(3), "GroupNorm: `groups` must divide");
    assert_refused(x.glu(-1), "must have an even extent");
    assert_refused(x.prelu(&counting(&[5])), "one for each channel of [1, 2, 5]");
    assert_refused(x.huber_loss(&x, 0.0), "`delta` must be positive");
    assert_refused(integers(&[1]).hard_swish(), "hard_swish: it takes floats");
}
