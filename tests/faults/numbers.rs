//! Formulas at the ends of the range of floats.

mod derivatives;
mod long_sums;
mod quotients;
mod remainders;
mod unread;

use optask::prelude::*;

/// The documented tolerance: relative to the element plus the tensor's root mean square.
#[track_caller]
fn assert_close(actual: &Tensor, expected: &[f64]) {
    let actual = actual.to_vec::<f32>().unwrap();
    assert_eq!(actual.len(), expected.len());
    let squares = expected.iter().filter(|value| value.is_finite()).map(|value| value * value);
    let typical = (squares.sum::<f64>() / expected.len() as f64).sqrt();
    for (at, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let actual = f64::from(actual);
        let same = actual == expected || actual.is_nan() && expected.is_nan();
        let allowed = 2e-5 * (expected.abs() + typical);
        let close = expected.is_finite() && (actual - expected).abs() <= allowed;
        assert!(same || close, "element {at} is {actual}, but should be {expected}");
    }
}

/// The gradient of the sum of `function`.
fn slope(x: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    Ok(value_and_grad(x, |x| function(x)?.sum())?.1)
}

/// Compares the result of `function`, and the gradients of its sum, with the reference device's.
#[track_caller]
fn assert_agrees(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let run = || {
        let here = inputs.iter().map(|input| input.to_device(Device::current()?));
        let here = here.collect::<Result<Vec<_>>>()?;
        let ((_, result), gradients) = value_and_grad(&here, |inputs| {
            let result = function(inputs)?;
            Ok((result.sum()?, result))
        })?;
        let results = [vec![result], gradients].concat();
        optask::eval(&results)?;
        Ok(results)
    };
    for (actual, expected) in run().unwrap().iter().zip(Device::Reference.scope(run).unwrap()) {
        let expected = expected.to_vec::<f32>().unwrap();
        assert!(expected.iter().all(|value| value.is_finite()), "the case must be in range");
        assert_close(actual, &Vec::from_iter(expected.into_iter().map(f64::from)));
    }
}

/// Numbers between `scale` and twice that.
fn around(scale: f32, shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(scale.to_bits().into());
    let values =
        Vec::from_iter((0..shape.iter().product()).map(|_: usize| scale * (1.0 + rng.f32())));
    Tensor::from_slice(&values, shape).unwrap()
}

/// Copies of `value` in memory. Those of `Tensor::full` would be fused away.
fn filled(shape: &[usize], value: f32) -> Result<Tensor> {
    Tensor::from_slice(&vec![value; shape.iter().product()], shape)
}
