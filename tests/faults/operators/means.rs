//! A mean is finite where its terms are, and that of close numbers is right to its last bit.

use optask::ops::{AvgPool2d, CrossEntropy};
use optask::prelude::*;

use super::{INF, assert_close, noise};

/// The mean of each row, in five spellings.
#[op_task(forward {
    let total[n] = sum(|d| x[n, d]);
    let count = float(D);
    y[n, k] = if k == 0 { mean(|d| x[n, d]) }
        else if k == 1 { total[n] / count }
        else if k == 2 { sum(|d| if x[n, d] > 0.0 { x[n, d] } else { 0.0 }) / float(sum(|d| if x[n, d] > 0.0 { 1 } else { 0 })) }
        else if k == 3 { 2.0 * mean(|d: min(length, D)| 0.5 * x[n, d]) }
        else { powi(sqrt(mean(|d| abs(x[n, d] - x[k % N, 0] * 0.0))), 2) };
})]
struct Means {
    #[input([N, D])]
    x: Tensor,
    #[output([N, 5])]
    y: Tensor,
    #[arg(dynamic)]
    length: usize,
}

#[op_task(forward { y[n] = mean(|d| x[n, d]); })]
struct RowMean {
    #[input([N, D])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn a_users_mean_fits_where_its_sum_does_not() -> Result<()> {
    for width in [4, 1000] {
        for pair @ [high, low] in [[3e38f32, 1e38], [3e-38, 1e-38], [INF, 1.0]] {
            let x = Tensor::from_slice(&pair.repeat(width), &[2, width])?;
            if high.is_finite() {
                assert_close(&Means::new(&x, width).apply()?, &[high / 2.0 + low / 2.0; 10]);
            }
            let ((_, y), dx) =
                value_and_grad(&x, |x| RowMean::new(x).apply().and_then(|y| Ok((y.at(0)?, y))))?;
            assert_close(&y, &[high / 2.0 + low / 2.0; 2]);
            assert_close(&dx, &[vec![1.0 / width as f32; width], vec![0.0; width]].concat());
        }
    }
    optask::testing::check_op::<RowMean>().map(drop)
}

/// Means that are a matrix product, and means of all rows so far.
#[op_task(forward {
    gram[i, j] = mean(|k| x[i, k] * w[j, k]);
    so_far[i] = mean(|j: 0..=i| x[j, 0]);
    all_so_far[i] = sum(|j: 0..=i, k| x[j, k]) / float((i + 1) * K);
})]
struct LongerMeans {
    #[input([I, K])]
    x: Tensor,
    #[input([J, K])]
    w: Tensor,
    #[output([I, J])]
    gram: Tensor,
    #[output([I])]
    so_far: Tensor,
    #[output([I])]
    all_so_far: Tensor,
}

#[test]
fn so_do_matrix_products_and_running_sums() -> Result<()> {
    let rows = |values: &[f32]| {
        let each = values.iter().flat_map(|&value| [value; 40]);
        Tensor::from_slice(&Vec::from_iter(each), &[values.len(), 40])
    };
    // A tiny row beside huge ones keeps its digits.
    let (x, w) = ([3e38f32, 2e38, 1e20, 3e-33, 1e38], [1f32, 0.5, -0.25, 1e-3]);
    let (gram, so_far, all_so_far) = LongerMeans::new(&rows(&x)?, &rows(&w)?).apply()?;
    for (i, x) in x.into_iter().enumerate() {
        assert_close(&(gram.at(i)? / x)?, &w);
    }
    let expected = [3e38, 2.5e38, 5e38f64 / 3.0, 1.25e38, 1.2e38].map(|mean| mean as f32);
    assert_close(&so_far, &expected);
    assert_close(&all_so_far, &expected);

    let (halves, _, _) = LongerMeans::new(&rows(&[2e19; 4])?, &rows(&[1e19; 4])?).apply()?;
    assert_close(&halves, &[2e38; 16]);
    Ok(())
}

#[test]
fn so_do_pooling_and_the_losses() -> Result<()> {
    let image = Tensor::new([[3e38f32, 1e38, -3e38, -3e38], [3e38, 1e38, 3e38, -3e38]])?;
    assert_close(&AvgPool2d::new(&image, [2, 2], [2, 2]).apply()?, &[2e38, -1.5e38]);

    let (logits, targets) = (Tensor::new([[3e38f32, 0.0, 0.0]; 2])?, Tensor::new([1i64, 2])?);
    let (loss, gradient) = value_and_grad(&logits, |logits| logits.cross_entropy(&targets))?;
    assert_close(&loss, &[3e38]);
    assert_close(&gradient, &[0.5, -0.5, 0.0, 0.5, 0.0, -0.5]);
    assert_close(&CrossEntropy::new(&logits, &targets).smoothing(0.5).apply()?, &[2.5e38]);

    let logits = Tensor::new([3e38f32, -3e38, 3e38, 0.0])?;
    assert_close(&logits.bce_with_logits(&Tensor::new([0f32, 1.0, 0.0, 1.0])?)?, &[2.25e38]);
    Ok(())
}

#[test]
fn the_mean_of_many_close_numbers_is_right_to_its_last_bit() -> Result<()> {
    // Every device has the same formula, and a simulated GPU is slow.
    let count = if Device::current()? == Device::Cpu { 1_100_000 } else { 20_000 };
    for (centre, spread) in [(12345.678, 0.0), (12345.678, 0.01), (-0.1, 0.0), (7.7e12, 1e7)] {
        let values = Vec::from_iter(noise(count, 0).into_iter().map(|x| centre + spread * x));
        let exact = values.iter().map(|&x| f64::from(x)).sum::<f64>() / count as f64;
        let x = Tensor::from_slice(&values, &[1, count])?;
        for mean in [x.mean()?, RowMean::new(&x).apply()?] {
            let error = (f64::from(mean.item::<f32>()?) - exact).abs();
            let ulp = f64::from(centre.abs().next_up() - centre.abs());
            assert!(error <= if spread == 0.0 { 0.0 } else { ulp }, "{centre} is off by {error}");
        }
    }
    Ok(())
}
