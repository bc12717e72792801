//! Inputs, and comparisons of values and gradients.

use optask::__private::seeded_gradients;
use optask::prelude::*;
use optask::testing::check_op;
use optask::{Operator, compilations, eval};

/// Uniform in [-1, 1), the same for the same seed.
pub fn tensor(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values: Vec<_> =
        (0..shape.iter().product()).map(|_: usize| 2.0 * rng.f32() - 1.0).collect();
    Tensor::from_slice(&values, shape).unwrap()
}

pub fn floats(values: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.cast(DType::F32).unwrap().to_vec().unwrap()
}

/// Within 2e-5 of the element plus the tensor's typical magnitude.
#[track_caller]
pub fn assert_close(what: &str, actual: &[f32], expected: &[f32]) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let squares: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
    let typical = (squares / expected.len() as f64).sqrt() as f32;
    let is_far = |(actual, expected): (&f32, &f32)| {
        (actual - expected).abs() > 2e-5 * (expected.abs() + typical) || actual.is_nan()
    };
    if let Some(at) = actual.iter().zip(expected).position(is_far) {
        panic!("{what}: element {at} is {}, but should be {}", actual[at], expected[at]);
    }
}

pub trait Function: Fn(&[Tensor]) -> Result<Vec<Tensor>> {}
impl<F: Fn(&[Tensor]) -> Result<Vec<Tensor>>> Function for F {}

/// The results of `function`, and then the gradient of each input, all pending.
pub fn both_ways(inputs: &[Tensor], function: impl Function) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let gradients = seeded_gradients(inputs, |inputs| {
        results = function(inputs)?;
        let floats = (100..).zip(&results).filter(|(_, result)| result.dtype().is_float());
        let seeded = |(seed, result): (u64, &Tensor)| {
            Ok((result.clone(), tensor(result.shape(), seed).cast(result.dtype())?))
        };
        floats.map(seeded).collect()
    })?;
    for (gradient, input) in gradients.into_iter().zip(inputs) {
        results.push(gradient.map_or_else(|| input.zeros_like(), Ok)?);
    }
    Ok(results)
}

/// Compares the values and gradients of `actual`, on the current device, with those of `expected` on
/// the reference, for random inputs of these shapes.
#[track_caller]
pub fn agree(shapes: &[&[usize]], actual: impl Function, expected: impl Function) {
    let run = |function: &dyn Function| {
        optask::seed(1);
        let inputs: Vec<_> = (0..).zip(shapes).map(|(seed, shape)| tensor(shape, seed)).collect();
        let results = both_ways(&inputs, function)?;
        eval(&results)?;
        Ok(Vec::from_iter(results.iter().map(|result| (result.shape().to_vec(), values(result)))))
    };
    let (actual, expected) =
        (run(&actual).unwrap(), Device::Reference.scope(|| run(&expected)).unwrap());
    assert_eq!(actual.len(), expected.len());
    for (result, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(actual.0, expected.0, "the shape of result {result}");
        assert_close(&format!("result {result} for {shapes:?}"), &actual.1, &expected.1);
    }
}

/// Against finite differences, twice, at small, wide and empty sizes.
#[track_caller]
pub fn check_derivatives<O: Operator>() {
    let report = Device::Reference.scope(check_op::<O>).unwrap();
    assert!(report.gradients() >= 4, "{report}");
}

/// A program for other sizes must serve these.
#[track_caller]
pub fn assert_compiles_nothing(shapes: &[&[usize]], function: impl Function) {
    let inputs = Vec::from_iter(shapes.iter().map(|shape| tensor(shape, 0)));
    let before = compilations().programs_on_this_thread;
    eval(&both_ways(&inputs, function).unwrap()).unwrap();
    assert_eq!(compilations().programs_on_this_thread, before);
}

pub fn on_reference<T>(test: impl FnOnce() -> Result<T>) -> T {
    Device::Reference.scope(test).unwrap()
}

/// The 2×4 matrix of 1 to 8.
pub fn one_to_eight() -> Tensor {
    floats(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], &[2, 4])
}

/// The sum of products, as a call into a library would give it: nothing fuses with it.
#[op_task(native)]
pub struct Dot {
    #[input([..], f32)]
    a: Tensor,
    #[input([..], f32)]
    b: Tensor,
    #[output([], f32)]
    y: Tensor,
}

impl Native for Dot {
    fn forward(mut task: DotForward<'_>) -> Result<()> {
        let (a, b) = (task.a.as_slice::<f32>()?, task.b.as_slice::<f32>()?);
        task.y.set(0, a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>())
    }
}
