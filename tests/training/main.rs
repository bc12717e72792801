//! Layers, optimizers, files and the conveniences of tensors.

mod blocks;
mod caches;
mod casts;
mod checkpoints;
mod einsum;
mod files;
mod generation;
mod layers;
mod manual;
mod optimizers;
mod printing;
mod pullbacks;
mod states;
mod tangents;
mod tensors;

use std::fmt::Debug;

use optask::io::Weights;
use optask::prelude::*;

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.cast(DType::F32).and_then(|tensor| tensor.to_vec()).unwrap()
}

/// Asserts the shape, and each element relative to itself plus the typical magnitude.
#[track_caller]
fn assert_within(tolerance: f32, what: &str, actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape(), expected.shape(), "{what}");
    let (found, wanted) = (floats(actual), floats(expected));
    let typical = (wanted.iter().map(|x| x * x).sum::<f32>() / wanted.len() as f32).sqrt();
    let close = |(a, e): (&f32, &f32)| (a - e).abs() <= tolerance * (e.abs() + typical);
    assert!(found.iter().zip(&wanted).all(close), "{what} is\n{actual}\nand not\n{expected}");
}

#[track_caller]
fn assert_close(what: &str, actual: &Tensor, expected: &Tensor) {
    assert_within(2e-5, what, actual, expected);
}

#[track_caller]
fn assert_error<T: Debug>(result: Result<T>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

/// Every parameter and state, to compare exactly.
fn contents(model: &impl Module) -> Vec<(String, Vec<f32>)> {
    let tensors = Weights::of(model).unwrap().tensors;
    tensors.into_iter().map(|(name, tensor)| (name, floats(&tensor))).collect()
}

/// The tensors under `prefix` in one of the files that `pytorch/record.py` wrote.
fn recorded(file: &str, prefix: &str) -> Weights {
    let path = format!("{}/training/pytorch/{file}.safetensors", env!("CARGO_MANIFEST_DIR"));
    let strip = |name: &str| Some(name.strip_prefix(prefix)?.strip_prefix('/')?.to_owned());
    Weights::read(path).and_then(|weights| weights.rename(strip)).unwrap()
}
