//! The derivatives of products and powers.

use optask::ops::{Pow, Prod};
use optask::prelude::*;

use super::{around, assert_close, slope};

fn slope_of_product(x: &Tensor) -> Result<Tensor> {
    slope(x, |x| Prod::new(x).apply())
}

#[test]
fn the_gradient_of_a_product_survives_its_underflow_and_overflow() -> Result<()> {
    const INFINITY: f32 = f32::INFINITY;
    for (x, expected) in [
        ([1e-30, 1e-20, 1.0], [1e-20, 1e-30, 0.0]),
        ([1e30, 1e20, 1.0], [1e20, 1e30, INFINITY]),
        ([INFINITY, 2.0, 3.0], [6.0, INFINITY, INFINITY]),
        ([0.0, INFINITY, 3.0], [INFINITY, 0.0, f32::NAN]),
        ([0.0, 2.0, 3.0], [6.0, 0.0, 0.0]),
    ] {
        let actual = slope_of_product(&Tensor::new(x)?)?.to_vec::<f32>()?;
        assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "at {x:?}");
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_long_product_is_the_product_of_the_others() -> Result<()> {
    let x = (around(0.1, &[3, 7, 29]) + 0.85)?;
    let factors = Vec::from_iter(x.to_vec::<f32>()?.into_iter().map(f64::from));
    let product: f64 = factors.iter().product();
    assert_close(&slope_of_product(&x)?, &Vec::from_iter(factors.iter().map(|x| product / x)));
    Ok(())
}

#[test]
fn three_zeros_have_a_third_derivative() -> Result<()> {
    let second = |x: &Tensor| slope(x, |x| slope_of_product(x)?.slice(0, 0..1));
    let third = slope(&Tensor::new([0f32, 0.0, 0.0, 5.0])?, |x| second(x)?.slice(0, 1..2))?;
    assert_close(&third, &[0.0, 0.0, 5.0, 0.0]);
    Ok(())
}

#[test]
fn an_exponent_of_zero_keeps_the_mixed_derivative() -> Result<()> {
    let (a, b) = (Tensor::new([5f32, 0.25, 0.0])?, Tensor::new([0f32, 0.0, 2.0])?);
    let power = |a: &Tensor, b: &Tensor| Pow::new(a, b).apply();
    assert_close(&slope(&b, |b| slope(&a, |a| power(a, b)))?, &[0.2, 4.0, 0.0]);
    assert_close(&slope(&a, |a| slope(&b, |b| power(a, b)))?, &[0.2, 4.0, 0.0]);
    Ok(())
}

#[test]
fn a_power_that_is_flat_has_no_slope_of_any_order() -> Result<()> {
    let a = Tensor::new([0f32, 1e-42, 1e-30, -2.0, f32::INFINITY])?;
    let first = |a: &Tensor| slope(a, |a| Pow::new(a, &Tensor::zeros(&[5])?).apply());
    assert_close(&first(&a)?, &[0.0; 5]);
    assert_close(&slope(&a, first)?, &[0.0; 5]);
    assert_close(&slope(&a, |a| slope(a, first))?, &[0.0; 5]);
    let (a, b) = (Tensor::new([0.0, f32::INFINITY])?, Tensor::new([2f32, -2.0])?);
    assert_close(&slope(&b, |b| Pow::new(&a, b).apply())?, &[0.0; 2]);
    Ok(())
}
