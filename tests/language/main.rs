//! The operator language: what each kind of definition computes, and what does not compile.

mod composite;
mod costs;
mod formula;
mod functions;
mod module;
mod native;
mod peak;
mod sorting;
mod writes;

use optask::prelude::*;

/// Run with `TRYBUILD=overwrite` to refresh the expected messages.
#[test]
fn mistakes_get_their_messages() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}

/// Runs `test` on the reference device, the CPU and, if the default device is a GPU, on that.
fn on_devices(test: impl Fn() -> Result<()>) {
    let gpu = Some(Device::current().unwrap()).filter(|device| matches!(device, Device::Cuda(_)));
    for device in [Device::Reference, Device::Cpu].into_iter().chain(gpu) {
        device.scope(&test).unwrap_or_else(|error| panic!("on {device}: {error}"));
    }
}

/// Checks first and second derivatives against finite differences, at small, wide and empty sizes. It compiles
/// nothing.
#[track_caller]
fn check_derivatives<O: optask::Operator>() {
    let report = Device::Reference.scope(optask::testing::check_op::<O>).unwrap();
    assert!(report.gradients() >= 4, "{report}");
}

/// Asserts the elements to 2e-6 of each. NaN equals NaN.
#[track_caller]
fn assert_near(actual: &Tensor, expected: &[f32]) {
    let actual = actual.to_vec::<f32>().unwrap();
    let close = |(&a, &e): (&f32, &f32)| {
        a == e || a.is_nan() && e.is_nan() || e.is_finite() && (a - e).abs() <= 2e-6 * e.abs()
    };
    let agree = actual.len() == expected.len() && actual.iter().zip(expected).all(close);
    assert!(agree, "on {}, {actual:?} is not {expected:?}", Device::current().unwrap());
}

/// Asserts that each device has the results and gradients of the reference interpreter, to the tolerance of f32.
#[track_caller]
fn assert_devices_agree<const N: usize>(
    inputs: impl Fn() -> Result<[Tensor; N]>,
    function: impl Fn(&[Tensor; N]) -> Result<Tensor>,
) {
    let run = || {
        optask::seed(0);
        fastrand::seed(0);
        let with_loss = |inputs: &_| function(inputs).and_then(|y| Ok((y.sin()?.sum()?, y)));
        let ((_, y), gradients) = value_and_grad(&inputs()?, with_loss)?;
        optask::eval(gradients.iter().chain([&y]))?;
        gradients.iter().chain([&y]).map(Tensor::to_vec::<f32>).collect::<Result<Vec<_>>>()
    };
    let expected = Device::Reference.scope(run).unwrap();
    let device = Device::current().unwrap();
    for (position, (actual, expected)) in run().unwrap().iter().zip(&expected).enumerate() {
        let size = (expected.iter().map(|it| it * it).sum::<f32>() / expected.len() as f32).sqrt();
        assert!(size > 0.0 && size.is_finite());
        for (a, e) in actual.iter().zip(expected) {
            assert!(
                (a - e).abs() <= 2e-5 * (e.abs() + size),
                "{position} on {device}: {a} is not {e}"
            );
        }
    }
}

fn vector(elements: &[f32]) -> Result<Tensor> {
    Tensor::from_slice(elements, &[elements.len()])
}

/// The sum of `y` times `weights`, whose gradient with respect to `y` is `weights`.
fn weighted(y: &Tensor, weights: &[f32]) -> Result<Tensor> {
    (y * &Tensor::from_slice(weights, y.shape())?)?.sum()
}

/// The message of an error, which must blame a line of the test that asks for it.
#[track_caller]
fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
    let error = result.unwrap_err().to_string();
    let (message, place) =
        error.rsplit_once(" (at ").unwrap_or_else(|| panic!("no place in: {error}"));
    assert!(place.starts_with(std::panic::Location::caller().file()), "{error}");
    message.to_owned()
}
