//! A factor of 0 that an operator makes for itself does not turn an infinity into NaN.

use optask::ops::{CrossEntropy, Gelu, LinearRecurrence};
use optask::prelude::*;

use super::{INF, assert_close, derivatives};

/// Asserts the result, the gradient of its sum, and the gradient of `1, 2, 3…` times that gradient.
#[track_caller]
fn assert_derivatives(
    x: &Tensor,
    function: impl Fn(&Tensor) -> Result<Tensor>,
    expected: [&[f32]; 3],
) {
    let weights = Vec::from_iter((1..=x.elements()).map(|n| n as f32));
    let weights = Tensor::from_slice(&weights, x.shape()).and_then(|it| it.cast(x.dtype()));
    let results = derivatives(x, &weights.unwrap(), function).unwrap();
    results.iter().zip(expected).for_each(|(actual, expected)| assert_close(actual, expected));
}

#[test]
fn log_sum_exp_passes_no_gradient_to_a_row_of_minus_infinity() -> Result<()> {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let x = Tensor::new([[-INF, -INF], [0.0, 0.0]])?.cast(dtype)?;
        let (first, second) = ([0.0, 0.0, 0.5, 0.5], [0.0, 0.0, -0.25, 0.25]);
        let twice = |x: &Tensor| x.log_sum_exp_over(&[1])?.log_sum_exp();
        assert_derivatives(&x, twice, [&[2f32.ln()], &first, &second]);
        let rows = |x: &Tensor| x.log_sum_exp_over(&[1]);
        assert_derivatives(&x, rows, [&[-INF, 2f32.ln()], &first, &second]);
    }
    Ok(())
}

#[test]
fn activations_reach_their_limits_at_infinity() -> Result<()> {
    let activations: [fn(&Tensor) -> Result<Tensor>; 5] = [
        Tensor::silu,
        Tensor::gelu,
        Tensor::softplus,
        |x| Gelu::new(x).tanh(true).apply(),
        |x| x.leaky_relu(0.0),
    ];
    let x = Tensor::new([-INF, -3e38, 1e38, INF])?;
    for activation in activations {
        let doubled = |x: &Tensor| activation(x)? * 2.0;
        assert_derivatives(&x, doubled, [&[0.0, 0.0, 2e38, INF], &[0.0, 0.0, 2.0, 2.0], &[0.0; 4]]);
        assert_close(&activation(&Tensor::full(&[4], f32::NAN)?)?, &[f32::NAN; 4]);
    }
    assert_close(&Tensor::new([-INF])?.leaky_relu(0.5)?, &[-INF]);
    let gated = |x: &Tensor| x.swi_glu(&Tensor::full(&[4], 4f32)?);
    assert_derivatives(&x, gated, [&[0.0, 0.0, INF, INF], &[0.0, 0.0, 4.0, 4.0], &[0.0; 4]]);
    assert_close(&x.swi_glu(&Tensor::full(&[4], 2f32)?)?, &[0.0, 0.0, 2e38, INF]);
    Ok(())
}

#[test]
fn a_certain_and_right_logit_costs_nothing() -> Result<()> {
    let (x, target) = (Tensor::new([INF, -INF, 0.0, 0.0])?, Tensor::new([1f32, 0.0, 1.0, 0.0])?);
    let expected = [&[2f32.ln() / 2.0][..], &[0.0, 0.0, -0.125, 0.125], &[0.0, 0.0, 0.1875, 0.25]];
    assert_derivatives(&x, |x| x.bce_with_logits(&target), expected);
    assert_close(&x.bce_with_logits(&(1.0 - &target)?)?, &[INF]);

    // At a finite logit, a target of exactly 0 or 1 keeps its gradient.
    let x = Tensor::new([2f32, -4.0, 0.0, 0.0])?;
    let (_, gradient) = value_and_grad(&target, |target| x.bce_with_logits(target))?;
    assert_close(&gradient, &[-0.5, 1.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn smoothing_at_either_end_leaves_the_other_term_out() -> Result<()> {
    let x = Tensor::new([[0.0, 0.0, -INF], [f32::NAN, INF, 0.0]])?;
    let loss = |x: &Tensor, target: i64, smoothing| {
        CrossEntropy::new(x, &Tensor::new([target, -100])?).smoothing(smoothing).apply()
    };
    let (first, second) = ([-0.5, 0.5, 0.0, 0.0, 0.0, 0.0], [-0.25, 0.25, 0.0, 0.0, 0.0, 0.0]);
    assert_derivatives(&x, |x| loss(x, 0, 0.0), [&[2f32.ln()], &first, &second]);
    assert_close(&loss(&x, 2, 1.0)?, &[INF]);
    Ok(())
}

#[test]
fn a_recurrence_does_not_multiply_what_comes_before_its_start() -> Result<()> {
    let (a, b) = (Tensor::new([INF, 0.5, 2.0])?, Tensor::new([4f32, 1.0, 1.0])?);
    let recur = |a: &Tensor| LinearRecurrence::new(a, &b).apply();
    assert_derivatives(&a, recur, [&[4.0, 3.0, 7.0], &[0.0, 12.0, 3.0], &[0.0, 12.0, 8.0]]);
    Ok(())
}
