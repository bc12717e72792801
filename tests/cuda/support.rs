//! Runs computations on the simulated GPU, and reads its counters.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::process::Command;

use optask::__private::seeded_gradients;
use optask::prelude::*;

pub const CUDA: Device = Device::Cuda(0);

/// Runs `body` with the GPU as the current device.
#[track_caller]
pub fn on_gpu<T>(body: impl FnOnce() -> Result<T>) -> T {
    CUDA.scope(body).unwrap()
}

/// A running total of the simulator, for the work that this thread has submitted.
pub fn counter(name: &str) -> u64 {
    type Counter = unsafe extern "C" fn(*const c_char) -> u64;
    let name = CString::new(name).unwrap();
    // SAFETY: this is the documented signature.
    let count = unsafe {
        let function = cudarc::driver::sys::culib().get::<Counter>(b"optaskSimCounter");
        function.expect("this test needs sim/run")(name.as_ptr())
    };
    assert_ne!(count, u64::MAX, "{name:?} is no counter");
    count
}

/// How much each of some counters grows during `body`.
pub fn counted<const N: usize>(names: [&str; N], body: impl FnOnce()) -> [u64; N] {
    let before = names.map(counter);
    body();
    std::array::from_fn(|which| counter(names[which]) - before[which])
}

/// Numbers between -1 and 1 on the current device, the same for the same seed, and already computed.
pub fn tensor(dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 2.0 * rng.f32() - 1.0);
    match dtype {
        DType::F16 => Tensor::from_slice(&Vec::from_iter(values.map(optask::f16::from_f32)), shape),
        DType::BF16 => {
            Tensor::from_slice(&Vec::from_iter(values.map(optask::bf16::from_f32)), shape)
        }
        _ => Tensor::from_slice(&Vec::from_iter(values), shape),
    }
}

pub fn tensors(dtype: DType, shapes: &[&[usize]]) -> Result<Vec<Tensor>> {
    (0..).zip(shapes).map(|(seed, shape)| tensor(dtype, shape, seed)).collect()
}

/// Ids below `count`, with many repeats.
pub fn ids(shape: &[usize], count: usize) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(7);
    let values = (0..shape.iter().product()).map(|_: usize| rng.i64(0..count as i64));
    Tensor::from_slice(&Vec::from_iter(values), shape)
}

/// The output of `function`, and then the gradient of each input, all pending.
pub fn both_ways(
    inputs: &[Tensor],
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
    gradient: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let gradients = seeded_gradients(inputs, |inputs| {
        let output = function(inputs)?;
        results.push(output.clone());
        Ok(vec![(output.clone(), gradient(&output)?)])
    })?;
    results.extend(gradients.into_iter().flatten());
    Ok(results)
}

/// The error is relative to the element plus the tensor's typical magnitude.
#[track_caller]
pub fn assert_close(what: &str, actual: &[f32], expected: &[f32], dtype: DType) {
    let tolerance = match dtype {
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 2e-5,
    };
    assert_eq!(actual.len(), expected.len(), "{what}");
    let finite = expected.iter().filter(|value| value.is_finite());
    let typical = (finite.map(|value| value * value).sum::<f32>() / expected.len() as f32).sqrt();
    for (at, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let same = actual == expected || actual.is_nan() && expected.is_nan();
        let close = (actual - expected).abs() <= tolerance * (expected.abs() + typical);
        assert!(
            same || close && expected.is_finite(),
            "{what}: element {at} is {actual}, but should be {expected}"
        );
    }
}

/// The values and gradients of `function` on the current device.
pub fn outcomes(
    dtype: DType,
    shapes: &[&[usize]],
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Vec<Vec<f32>>> {
    let gradient = |output: &Tensor| tensor(output.dtype(), output.shape(), 100);
    let mut results = both_ways(&tensors(dtype, shapes)?, &function, gradient)?;
    optask::eval(&results)?;
    // With no backward to serve, the forward stores less.
    results.push(function(&tensors(dtype, shapes)?)?);
    results.iter().map(|result| result.cast(DType::F32)?.to_vec()).collect()
}

/// Compares values and gradients on the GPU with those on `oracle`. The CPU is the oracle for sizes at
/// which the interpreter would take minutes. Returns how many programs the GPU had compiled.
#[track_caller]
pub fn agree(
    oracle: Device,
    dtype: DType,
    shapes: &[&[usize]],
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> usize {
    let (run, before) = (|| outcomes(dtype, shapes, &function), programs());
    let (actual, compiled) = (on_gpu(run), programs() - before);
    for (result, (actual, expected)) in actual.iter().zip(&oracle.scope(run).unwrap()).enumerate() {
        assert_close(&format!("result {result} for {dtype} {shapes:?}"), actual, expected, dtype);
    }
    compiled
}

/// How many this thread has had compiled.
pub fn programs() -> usize {
    optask::compilations().programs_on_this_thread
}

/// The `optask` command, which chooses its device by itself.
pub fn optask(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
    command.args(arguments.split_whitespace()).env_remove("OPTASK_DEVICE");
    command
}

/// Takes from the library path of `command` the folders that hold `library`.
pub fn hide<'a>(command: &'a mut Command, library: &str) -> &'a mut Command {
    let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| !folder.join(library).exists());
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap())
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
