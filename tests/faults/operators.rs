//! The standard operators and layers at the ends of the range of floats.

mod layers;
mod masks;
mod means;
mod norms;
mod positions;
mod random;
mod zero_factors;

use optask::prelude::*;

const INF: f32 = f32::INFINITY;

fn floats(tensor: &Tensor) -> Vec<f64> {
    let elements = tensor.cast(DType::F32).and_then(|tensor| tensor.to_vec::<f32>());
    elements.unwrap().into_iter().map(f64::from).collect()
}

/// The same numbers in [-1, 1) for the same seed.
fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

/// Asserts the stated tolerance of the type: relative to the element plus the root mean square.
#[track_caller]
fn assert_close<T: Copy + Into<f64>>(actual: &Tensor, expected: &[T]) {
    let tolerance = match actual.dtype() {
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 2e-5,
    };
    let (actual, expected) = (floats(actual), Vec::from_iter(expected.iter().map(|&x| x.into())));
    assert_eq!(actual.len(), expected.len());
    let squares: f64 = expected.iter().filter(|x| x.is_finite()).map(|x| x * x).sum();
    let typical = (squares / expected.len() as f64).sqrt();
    for (at, (&actual, &expected)) in actual.iter().zip(&expected).enumerate() {
        let is_close = (actual - expected).abs() <= tolerance * (expected.abs() + typical);
        let is_same = actual == expected || actual.is_nan() && expected.is_nan();
        assert!(
            is_same || is_close && expected.is_finite(),
            "element {at} is {actual:e}, and not {expected:e}"
        );
    }
}

/// The result of `function`, the gradient of its sum, and the gradient of that gradient's sum
/// under `weights`.
fn derivatives(
    x: &Tensor,
    weights: &Tensor,
    function: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<[Tensor; 3]> {
    let ((_, y, first), second) = value_and_grad(x, |x| {
        let ((_, y), first) = value_and_grad(x, |x| function(x).and_then(|y| Ok((y.sum()?, y))))?;
        Ok(((&first * weights)?.sum()?, y, first))
    })?;
    optask::eval([&y, &first, &second])?;
    Ok([y, first, second])
}
