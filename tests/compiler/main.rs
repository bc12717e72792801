//! The compiler against the reference interpreter and plain arithmetic. Everything runs on the current
//! device, so `OPTASK_DEVICE`, `OPTASK_VECTOR` and `OPTASK_THREADS` choose what is tested.

mod contractions;
mod fusion;
mod ids;
mod lengths;
mod lookups;
mod masks;
#[path = "../language/peak.rs"]
mod peak;
mod plans;
mod products;
mod random_graphs;
mod ranges;
mod reductions;
mod replay;
mod residuals;
mod sampling;
mod scans;
mod selections;
mod sizes;
mod sizes_odd;
mod stages;
mod tangents;
mod thin;
mod tiles;
mod training;
mod walkthrough;
mod weights;
mod windows;

use optask::__private::middle::{Planning, with_planning};
use optask::__private::seeded_gradients;
use optask::prelude::*;

/// Standard normal numbers, the same for the same seed.
fn normal(shape: &[usize], seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..shape.iter().product())
        .map(|_: usize| (0..12).map(|_| rng.f32()).sum::<f32>() - 6.0)
        .collect()
}

fn tensor(shape: &[usize], seed: u64) -> Tensor {
    Tensor::from_slice(&normal(shape, seed), shape).unwrap()
}

/// Relative to the element plus the tensor's typical magnitude.
#[track_caller]
fn assert_close(what: &str, actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let finite = expected.iter().filter(|value| value.is_finite());
    let typical = (finite.map(|value| value * value).sum::<f32>() / expected.len() as f32).sqrt();
    for (at, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let same = actual == expected || actual.is_nan() && expected.is_nan();
        let close = expected.is_finite()
            && (actual - expected).abs() <= tolerance * (expected.abs() + typical);
        assert!(same || close, "{what}: element {at} is {actual}, but should be {expected}");
    }
}

/// The outputs of `function`, and then the gradient of each input that they reach, from one program.
fn both_ways(
    inputs: &[Tensor],
    function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let gradients = seeded_gradients(inputs, |inputs| {
        results = function(inputs)?;
        Ok((100..)
            .zip(&results)
            .map(|(seed, result)| (result.clone(), tensor(result.shape(), seed)))
            .collect())
    })?;
    results.extend(gradients.into_iter().flatten());
    Ok(results)
}

#[track_caller]
fn agree_on(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>) {
    agree_under(0, inputs, function);
}

/// Compares under so many random `plans`, or under the cost model's if that is 0. `OPTASK_TEST_PLANS` sets
/// the number for all tests.
#[track_caller]
fn agree_under(plans: u64, inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>) {
    let run = || {
        let inputs = inputs
            .iter()
            .map(|input| input.to_device(Device::current()?))
            .collect::<Result<Vec<_>>>()?;
        let results = both_ways(&inputs, &function)?;
        optask::eval(&results)?;
        results.iter().map(Tensor::to_vec).collect::<Result<Vec<_>>>()
    };
    let plans = std::env::var("OPTASK_TEST_PLANS").map_or(plans, |count| count.parse().unwrap());
    let expected = Device::Reference.scope(run).unwrap();
    for plan in plans.min(1)..=plans {
        let seed = plan * 1000 + inputs.iter().map(Tensor::elements).sum::<usize>() as u64;
        let actual = if plan == 0 {
            run()
        } else {
            with_planning(Planning::Random(seed), run).map(|it| it.0)
        };
        for (result, (actual, expected)) in actual.unwrap().iter().zip(&expected).enumerate() {
            assert_close(
                &format!("result {result} for {inputs:?} under plan {plan}"),
                actual,
                expected,
                2e-5,
            );
        }
    }
}

/// Compares values and gradients with the reference's, on random inputs of these shapes.
#[track_caller]
fn agree(shapes: &[&[usize]], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let inputs: Vec<_> = (0..).zip(shapes).map(|(seed, shape)| tensor(shape, seed)).collect();
    agree_on(&inputs, |inputs| Ok(vec![function(inputs)?]));
}
