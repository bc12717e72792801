//! Means, variances and norms of data that is far from 0, or whose squares do not fit.

use optask::distributed::DataParallel;
use optask::nn;
use optask::ops::{BatchNorm, LayerNorm, RmsNorm, Variance};
use optask::prelude::*;

use super::{INF, assert_close, derivatives, floats, noise};

fn stored(elements: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_slice(elements, shape).unwrap()
}

fn layer_norm(x: &Tensor) -> Result<Tensor> {
    LayerNorm::new(x).apply()
}

/// Each row as one channel of a batch.
fn batch_norm(x: &Tensor) -> Result<Tensor> {
    let (ones, zeros) = (Tensor::ones(&x.shape()[..1])?, Tensor::zeros(&x.shape()[..1])?);
    BatchNorm::new(&x.transpose(0, 1)?, &ones, &zeros, &zeros, &ones).apply()?.0.transpose(0, 1)
}

#[op_task(forward {
    let centre[..] = mean(|d| x[.., d]);
    y[.., d] = (x[.., d] - centre[..]) * rsqrt(mean(|e| powi(centre[..] - x[.., e], 2)) + 1e-5);
})]
struct OwnNorm {
    #[input([.., D])]
    x: Tensor,
    #[output([.., D])]
    y: Tensor,
}

/// Centres the doubles of each row's first `length` elements, with the mean written in place.
#[op_task(forward {
    y[n, d] = if d < length { 2.0 * x[n, d] - mean(|e: min(length, D)| 2.0 * x[n, e]) } else { 0.0 };
})]
struct CentreStart {
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
    #[arg(dynamic)]
    length: usize,
}

#[op_task(forward {
    let total[..] = sum(|d| x[.., d]);
    y[.., d] = x[.., d] - total[..] / float(D);
})]
struct CentreBySum {
    #[input([.., D])]
    x: Tensor,
    #[output([.., D])]
    y: Tensor,
}

/// Centres each row in four more spellings.
#[op_task(forward {
    let scaled[n] = sum(|d| x[n, d]) * (1.0 / float(D));
    let of_shares[n] = sum(|d| x[n, d] / float(D));
    let plain[n] = mean(|d| x[n, d]);
    y[k, n, d] = if k == 0 { x[n, d] - scaled[n] }
        else if k == 1 { x[n, d] - of_shares[n] }
        else if k == 2 { -plain[n] + x[n, d] }
        else { x[n, d] + -plain[n] };
})]
struct CentreInOtherWords {
    #[input([N, D])]
    x: Tensor,
    #[output([4, N, D])]
    y: Tensor,
}

#[test]
fn a_mean_centres_exactly_however_it_is_spelt() -> Result<()> {
    for width in [777, 4096] {
        let y = CentreInOtherWords::new(&constant_rows(width)).apply()?;
        assert_close(&y, &vec![0.0; 4 * CONSTANTS.len() * width]);
    }
    let row = around(12345.678, 1.0);
    let mean = row.iter().map(|&x| f64::from(x)).sum::<f64>() / row.len() as f64;
    let expected = Vec::from_iter(row.iter().map(|&x| f64::from(x) - mean));
    let y = CentreInOtherWords::new(&stored(&row, &[1, row.len()])).apply()?;
    assert_close(&y, &expected.repeat(4));
    optask::testing::check_op::<CentreInOtherWords>().map(drop)
}

fn own_norm(x: &Tensor) -> Result<Tensor> {
    OwnNorm::new(x).apply()
}

const CONSTANTS: [f32; 6] = [12345.678, -0.1, 16_777_215.0, 7.7e12, -3.3e25, 3e38];

fn constant_rows(width: usize) -> Tensor {
    stored(&CONSTANTS.map(|value| vec![value; width]).concat(), &[CONSTANTS.len(), width])
}

#[test]
fn a_norm_of_equal_numbers_is_zero() -> Result<()> {
    let y = layer_norm(&stored(&[12345.678; 4096], &[4096]))?;
    assert_close(&y, &[0.0; 4096]);
    for width in [3, 777, 4096] {
        for norm in [layer_norm, batch_norm, own_norm] {
            assert_close(&norm(&constant_rows(width))?, &vec![0.0; CONSTANTS.len() * width]);
        }
    }
    Ok(())
}

#[test]
fn the_mean_of_equal_numbers_is_that_number() -> Result<()> {
    for width in [3, 20_011] {
        let x = constant_rows(width);
        let means = x.mean_over(&[1])?;
        assert_eq!(means.to_vec::<f32>()?[..5], CONSTANTS[..5]);
        assert_close(&means, &CONSTANTS);
        assert_close(&x.variance_over(&[1])?, &[0.0; CONSTANTS.len()]);
    }
    assert_eq!(stored(&[1e-42; 1000], &[1000]).mean()?.item::<f32>()?, 1e-42);
    Ok(())
}

#[test]
fn a_mean_fits_where_the_sum_does_not() -> Result<()> {
    for count in [4, (1 << 20) + 2] {
        assert_close(&stored(&[3e38, 1e38].repeat(count / 2), &[count]).mean()?, &[2e38]);
    }
    let (x, one) = (stored(&[3e38, 1e38, 3e38, 1e38], &[4, 1]), Tensor::ones(&[1])?);
    let (_, running_mean, _) = BatchNorm::new(&x, &one, &one, &one, &one).momentum(0.5).apply()?;
    assert_close(&running_mean, &[1e38]);
    Ok(())
}

#[test]
fn a_mean_of_terms_that_cancel_stays_exact() -> Result<()> {
    assert_eq!(Tensor::new([1e6f32, 1.0, -1e6])?.mean()?.item::<f32>()?, 1.0 / 3.0);
    Ok(())
}

#[test]
fn a_mean_of_infinities_is_what_the_sum_says() -> Result<()> {
    let x = Tensor::new([[INF, 1.0], [-INF, INF], [2.0, -INF]])?;
    assert_close(&x.mean_over(&[1])?, &[INF, f32::NAN, -INF]);
    let centred = CentreStart::new(&x, 2).apply()?;
    assert_close(&centred, &[f32::NAN, -INF, f32::NAN, f32::NAN, INF, f32::NAN]);
    Ok(())
}

/// Compares a function of rows, and two of its derivatives, with the f64 interpreter's.
#[track_caller]
fn assert_like_reference(row: &[f32], orders: usize, function: fn(&Tensor) -> Result<Tensor>) {
    let run = || {
        let shape = [2, row.len() / 2];
        let [dy, weights] = [1, 2].map(|seed| stored(&noise(row.len(), seed), &shape));
        derivatives(&stored(row, &shape), &weights, |x| function(x)? * &dy)
    };
    let (actual, expected) = (run().unwrap(), Device::Reference.scope(run).unwrap());
    for (actual, expected) in actual.iter().zip(&expected).take(orders) {
        assert_close(actual, &floats(expected));
    }
}

fn around(centre: f32, spread: f32) -> Vec<f32> {
    noise(600, 0).into_iter().map(|x| centre + spread * x).collect()
}

#[test]
fn a_small_spread_far_from_zero_keeps_its_digits() {
    let variance = |x: &Tensor| Variance::new(x).axes([1]).keep(true).apply();
    let centre_start = |x: &Tensor| CentreStart::new(x, 123).apply();
    for row in [around(12345.678, 1.0), around(-1e6, 0.2)] {
        for function in [layer_norm, batch_norm, own_norm, variance] {
            assert_like_reference(&row, 3, function);
        }
        assert_like_reference(&row, 2, centre_start);
        assert_like_reference(&row, 2, |x| CentreBySum::new(x).apply());
    }
}

#[test]
fn norms_hold_where_the_squares_overflow() {
    let rms_norm = |x: &Tensor| x.rms_norm(&Tensor::ones(&x.shape()[1..])?);
    for norm in [layer_norm, batch_norm, rms_norm] {
        for size in [1e12, 3e12, 1e15] {
            assert_like_reference(&around(0.0, size), 3, norm);
        }
        assert_like_reference(&around(5e19, 3e19), 2, norm);
        assert_like_reference(&around(0.0, 1e30), 2, norm);
        assert_like_reference(&around(0.0, 3e38), 1, norm);
    }
}

#[test]
fn a_norm_with_no_eps_holds_where_the_squares_underflow() {
    fn rms_norm(x: &Tensor, eps: f32) -> Result<Tensor> {
        RmsNorm::new(x, &Tensor::ones(&x.shape()[1..])?).eps(eps).apply()
    }
    for (size, orders) in [(1e-11, 2), (1e-12, 2), (1e-21, 2), (1e-30, 2), (1e-40, 1)] {
        assert_like_reference(&around(0.0, size), orders, |x| rms_norm(x, 0.0));
        assert_like_reference(&around(0.0, size), 2, |x| rms_norm(x, 1e-40));
    }
    assert_like_reference(&around(0.0, 1e-30), 2, |x| rms_norm(x, 1e-5));
    assert_like_reference(&around(0.0, 1e-30), 2, |x| LayerNorm::new(x).eps(0.0).apply());
    assert_like_reference(&around(0.0, 1e-30), 2, layer_norm);
}

#[test]
fn a_mean_square_may_be_finite_where_the_squares_are_not() -> Result<()> {
    let mut elements = [0.0; 1000];
    elements[..2].copy_from_slice(&[2e20, -2e20]);
    let x = stored(&elements, &[1000]);
    assert_close(&x.variance()?, &[8e40 / 999.0]);
    let (loss, dx) = value_and_grad(&x, |x| x.mse_loss(&Tensor::zeros(&[1000])?))?;
    assert_close(&loss, &[8e37]);
    assert_close(&dx, &elements.map(|x| x / 500.0));
    Ok(())
}

#[test]
fn running_statistics_take_all_or_nothing_at_the_ends_of_momentum() -> Result<()> {
    let (one, zero) = (Tensor::ones(&[1])?, Tensor::zeros(&[1])?);
    let update = |batch: [f32; 2], old: f32, momentum: f32| {
        let (x, old) = (stored(&batch, &[2, 1]), stored(&[old], &[1]));
        let (_, mean, var) =
            BatchNorm::new(&x, &one, &zero, &old, &old).momentum(momentum).apply()?;
        Tensor::concat(&[mean, var], 0)
    };
    assert_close(&update([1.0, 5.0], 1e10, 1.0)?, &[3.0, 8.0]);
    assert_close(&update([1.0, 5.0], INF, 1.0)?, &[3.0, 8.0]);
    assert_close(&update([1.0, INF], 2.0, 0.0)?, &[2.0, 2.0]);
    assert_close(&update([1.0, 5.0], INF, 0.1)?, &[INF, INF]);
    assert_close(&update([-1e38, -1e38], 3e38, 0.25)?, &[2e38, 2.25e38]);
    assert_close(&update([-1e19, 1e19], 0.0, 0.5)?, &[0.0, 1e38]);

    let (_, mean, var) =
        BatchNorm::new(&Tensor::zeros(&[2, 1, 0])?, &one, &zero, &one, &one).apply()?;
    assert_close(&Tensor::concat(&[mean, var], 0)?, &[1.0, 1.0]);
    Ok(())
}

#[test]
fn a_batch_norm_over_ranks_is_as_accurate() -> Result<()> {
    let rows = [vec![12345.678; 600], around(12345.678, 1.0), around(0.0, 1e25)].concat();
    let x = stored(&rows, &[3, 600]);
    let expected = Device::Reference.scope(|| batch_norm(&stored(&rows, &[3, 600])))?;
    let norm = nn::BatchNorm::new(3)?.momentum(1.0);
    norm.running_var.set(Tensor::full(&[3], INF)?)?;
    let parallel = DataParallel::new(&norm)?;
    let ((_, y), _) = parallel.value_and_grad(&norm, [&x.transpose(0, 1)?], |norm, [x]| {
        norm.forward(x).and_then(|y| Ok((y.mean()?, y)))
    })?;
    assert_close(&y.transpose(0, 1)?, &floats(&expected));
    assert_eq!(floats(&norm.running_var.value()?)[0], 0.0);
    Ok(())
}

/// Subtracts a mean that is an output, one under a condition, and one in a recurrence.
#[op_task(forward {
    level[n] = mean(|d| x[n, d]);
    let start[n] = if n > 0 { mean(|d: 0..n| x[n, d].or(0.0)) } else { x[n, 0].or(0.0) };
    y[n, d] = 0.5 * y[n, d - 1].or(0.0) + (x[n, d] - level[n]) * (start[n - 1].or(1.0) - x[n, d]);
})]
struct ManyCentres {
    #[input([N, D])]
    x: Tensor,
    #[output([N])]
    level: Tensor,
    #[output([N, D])]
    y: Tensor,
}

#[test]
fn a_mean_may_be_subtracted_anywhere_in_a_body() -> Result<()> {
    assert_like_reference(&around(12345.678, 1.0), 2, |x| Ok(ManyCentres::new(x).apply()?.1));
    optask::testing::check_op::<ManyCentres>().map(drop)
}

#[test]
fn a_norm_is_as_accurate_inside_a_loop() {
    assert_like_reference(&around(12345.678, 1.0), 2, |x| {
        let step = |total: Tensor, row: Tensor| {
            let total = (total + layer_norm(&row)?)?;
            Ok((total.clone(), total))
        };
        Ok(optask::scan(Tensor::zeros(&x.shape()[1..])?, x, step)?.1)
    });
}
