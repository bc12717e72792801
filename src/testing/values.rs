//! Compares what a device computes with the reference interpreter.

use super::Report;
use super::search::Trial;
use crate::__private::{Scalar, to_scalars};
use crate::named::Named;
use crate::{DType, Error, Result, Tensor};

/// A tensor below this size is zero but for the interpreter's own rounding.
const NOTHING: f64 = 1e-12;

const F32_TOLERANCE: f64 = 2e-5;

/// Checks the outputs and the gradients. A composite may mean to take a step in f32, so that is only noted.
pub(super) fn check_results(trial: &Trial, report: &mut Report) -> Result<()> {
    let results = [&trial.outputs[..], &trial.gradients].concat();
    check(trial, &results, &trial.expected).or_else(|error| {
        if tolerance(trial) >= F32_TOLERANCE || !trial.has_narrow_floats {
            return Err(error);
        }
        report
            .notes
            .insert("in f64 it is only as accurate as the steps that it takes in f32".to_owned());
        compare(&results, &trial.expected, F32_TOLERANCE)
    })
}

pub(super) fn check(trial: &Trial, results: &Named, expected: &[Vec<Scalar>]) -> Result<()> {
    compare(results, expected, tolerance(trial))
}

fn compare(results: &Named, expected: &[Vec<Scalar>], tolerance: f64) -> Result<()> {
    crate::eval(results.iter().map(|(_, tensor)| tensor))?;
    for ((name, tensor), expected) in results.iter().zip(expected) {
        let actual = to_scalars(tensor)?;
        if let Some(at) = first_difference(&actual, expected, tolerance) {
            let [actual, expected] = [actual[at], expected[at]].map(|it| show(it, tensor.dtype()));
            return Err(Error::message(format!(
                "`{}` is {actual}, but the reference interpreter gives {expected}",
                element_name(name, tensor, at)
            )));
        }
    }
    Ok(())
}

/// Whether the results that arithmetic with every rounding gave are well within the tolerance. If not, the data
/// are such that no device could be blamed.
pub(super) fn is_tame(trial: &Trial, rounded: &[Vec<Scalar>], expected: &[Vec<Scalar>]) -> bool {
    let mut pairs = rounded.iter().zip(expected);
    pairs.all(|(rounded, exact)| first_difference(rounded, exact, tolerance(trial) / 8.0).is_none())
}

/// That of the coarsest float type in the call.
fn tolerance(trial: &Trial) -> f64 {
    let tensors = trial.call.tensors.iter().chain(&trial.outputs);
    let tolerances = tensors.map(|(_, tensor)| match tensor.dtype() {
        DType::BF16 => 3e-2,
        DType::F16 => 4e-3,
        DType::F32 => F32_TOLERANCE,
        _ => 1e-12,
    });
    tolerances.fold(0.0, f64::max)
}

fn first_difference(actual: &[Scalar], expected: &[Scalar], tolerance: f64) -> Option<usize> {
    let typical = root_mean_square(expected.iter().map(|value| value.float()));
    // Where terms cancel exactly, what is left is the rounding of terms the size of the inputs.
    let typical = if typical < NOTHING { 1.0 } else { typical };
    actual.iter().zip(expected).position(|pair| match pair {
        (&Scalar::Float(actual), &Scalar::Float(expected))
            if (expected as f32).is_finite()
                || expected.is_finite() && tolerance < F32_TOLERANCE / 8.0 =>
        {
            actual.is_nan() || (actual - expected).abs() > tolerance * (expected.abs() + typical)
        }
        (&Scalar::Float(actual), &Scalar::Float(expected)) => {
            actual as f32 != expected as f32 && !(actual.is_nan() && expected.is_nan())
        }
        (actual, expected) => actual != expected,
    })
}

/// Of the finite values.
pub(super) fn root_mean_square(values: impl Iterator<Item = f64>) -> f64 {
    let squares: Vec<_> =
        values.filter(|value| value.is_finite()).map(|value| value * value).collect();
    (squares.iter().sum::<f64>() / squares.len().max(1) as f64).sqrt()
}

fn show(value: Scalar, dtype: DType) -> String {
    match value {
        Scalar::Float(value) if dtype == DType::F64 => format!("{value:?}"),
        Scalar::Float(value) => format!("{:?}", value as f32),
        Scalar::Int(value) => value.to_string(),
        Scalar::Bool(value) => value.to_string(),
    }
}

/// `y[1, 2]`, for the element at a row-major position.
pub(super) fn element_name(name: &str, tensor: &Tensor, mut position: usize) -> String {
    let mut indices = tensor.shape().to_vec();
    for index in indices.iter_mut().rev() {
        (*index, position) = (position % *index, position / *index);
    }
    format!("{name}{indices:?}")
}
