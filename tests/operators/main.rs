//! The standard operators, the forms of the language, the checker and the command line.

mod checker;
mod command_line;
mod edges;
mod forms;
mod layers;
mod numerics;
mod sharing;
mod standard;
mod types;

use optask::Element;
use optask::prelude::*;

/// Runs `test` on the reference device, and on the default one.
#[track_caller]
fn on_devices(test: impl Fn() -> Result<()>) {
    for device in [Device::Reference, Device::current().unwrap()] {
        println!("on {device}");
        device.scope(&test).unwrap();
    }
}

fn tensor<T: Element>(elements: &[T], shape: &[usize]) -> Tensor {
    Tensor::from_slice(elements, shape).unwrap()
}

fn vector(elements: &[f32]) -> Tensor {
    tensor(elements, &[elements.len()])
}

fn integers(elements: &[i64]) -> Tensor {
    tensor(elements, &[elements.len()])
}

/// `1, 2, 3, …` in the given shape.
fn counting(shape: &[usize]) -> Tensor {
    tensor(&Vec::from_iter((1..=shape.iter().product()).map(|n: usize| n as f32)), shape)
}

/// Asserts the elements, of any type, to 2e-6 of each. NaN equals NaN.
#[track_caller]
fn assert_values(actual: &Tensor, expected: &[f32]) {
    let actual = actual.cast(DType::F32).and_then(|actual| actual.to_vec::<f32>()).unwrap();
    let close = |(&a, &e): (&f32, &f32)| {
        a == e || a.is_nan() && e.is_nan() || e.is_finite() && (a - e).abs() <= 2e-6 * e.abs()
    };
    let agree = actual.len() == expected.len() && actual.iter().zip(expected).all(close);
    assert!(agree, "{actual:?} is not {expected:?}");
}

/// Asserts the result of `function`, and the gradient of its sum for each input, from one program.
#[track_caller]
fn assert_with_gradients<const N: usize>(
    inputs: [Tensor; N],
    function: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
    expected: &[f32],
    expected_gradients: [&[f32]; N],
) {
    let with_sum = |inputs: &_| function(inputs).and_then(|y| Ok((y.sum()?, y)));
    let ((_, y), gradients) = value_and_grad(&inputs, with_sum).unwrap();
    optask::eval(gradients.iter().chain([&y])).unwrap();
    assert_values(&y, expected);
    for (gradient, expected) in gradients.iter().zip(expected_gradients) {
        assert_values(gradient, expected);
    }
}

/// Asserts that applying or evaluating fails with `words`, and blames the calling file.
#[track_caller]
fn assert_refused(result: Result<Tensor>, words: &str) {
    let message = result.and_then(|tensor| tensor.eval()).expect_err(words).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
    assert!(message.contains(std::panic::Location::caller().file()), "{message}");
}
