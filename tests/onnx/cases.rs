//! Runs the cases that the scripts in `peers` write.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use optask::io::Weights;
use optask::onnx::Model;
use optask::prelude::*;

/// Runs a script of `peers`, which must succeed.
pub fn python(script: &str, arguments: &[&OsStr]) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(tests.join("../target/peers/bin/python"));
    command.arg("-B").arg(tests.join("onnx/peers").join(script)).args(arguments);
    let output = command.output().expect("scripts/peers has installed it");
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The folder into which `script` has written its cases, in place of those of an earlier run.
pub fn written_by(script: &str, arguments: &[&str]) -> PathBuf {
    let name = [&[script], arguments].concat().join("-");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("onnx").join(name);
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let arguments = arguments.iter().map(OsStr::new);
    python(script, &Vec::from_iter([folder.as_os_str()].into_iter().chain(arguments)));
    folder
}

#[derive(Default)]
pub struct Tally {
    pub passed: usize,
    /// The cases that did not load, each with the message.
    pub refused: Vec<(String, String)>,
    /// Those that loaded, and then failed or gave another answer.
    pub wrong: Vec<String>,
}

impl Tally {
    /// Runs every `step`th case of `folder` on `device`.
    pub fn of(folder: &Path, device: Device, step: usize) -> Self {
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut models = Vec::from_iter(paths.filter(|it| it.extension() == Some("onnx".as_ref())));
        models.sort();
        let mut tally = Self::default();
        for path in models.iter().step_by(step) {
            let name = path.file_stem().unwrap().to_string_lossy().into_owned();
            let run = || device.scope(|| Ok(Model::load(path).map(|model| calls(&model, path))));
            match std::panic::catch_unwind(run).map(Result::unwrap) {
                Ok(Ok(Ok(()))) => tally.passed += 1,
                Ok(Ok(Err(error))) => tally.wrong.push(format!("{name}: {error}")),
                Ok(Err(error)) => tally.refused.push((name, error.to_string())),
                Err(_) => tally.wrong.push(format!("{name}: a panic")),
            }
        }
        let Self { passed, refused, wrong } = &tally;
        let (folder, refused, wrong) = (folder.display(), refused.len(), wrong.len());
        println!("{folder} on {device}: {passed} pass, {refused} are refused, {wrong} are wrong");
        tally
    }

    #[track_caller]
    pub fn assert_none_wrong(&self) {
        assert!(self.passed > 0 && self.wrong.is_empty(), "\n{}", self.wrong.join("\n"));
    }

    #[track_caller]
    pub fn assert_all_pass(&self) {
        assert!(self.refused.is_empty(), "{:#?}", self.refused);
        self.assert_none_wrong();
    }
}

fn calls(model: &Model, path: &Path) -> Result<()> {
    let files = (0..).map(|call| path.with_extension(format!("{call}.safetensors")));
    let files = Vec::from_iter(files.take_while(|file| file.exists()));
    assert!(!files.is_empty());
    files.iter().try_for_each(|file| call(model, &Weights::read(file)?))
}

fn call(model: &Model, file: &Weights) -> Result<()> {
    let group = |group: &str| {
        let own = |(name, tensor): (&String, &Tensor)| {
            Some((name.strip_prefix(group)?.to_owned(), tensor.clone()))
        };
        Vec::from_iter(file.tensors.iter().filter_map(own))
    };
    let (given, seeds) = (group("given:"), group("seed:"));
    let outputs = BTreeMap::from_iter(model.run(&given)?);
    compare_all(&outputs, &group("expected:"), file)?;
    if seeds.is_empty() {
        return Ok(());
    }
    // The inputs that have a gradient are differentiated as parameters, beside the model's own.
    let expected = group("gradient:");
    let has_gradient = |name: &String| expected.iter().any(|(other, _)| other == name);
    let variables = given.iter().filter(|(name, _)| has_gradient(name));
    let variables = variables.map(|(name, x)| Ok((name.clone(), Param::new(x.clone())?)));
    let variables: BTreeMap<_, _> = variables.collect::<Result<_>>()?;
    let (_, grads) = value_and_grad(&(model, &variables), |_| {
        let input = |(name, x): &(String, Tensor)| {
            (name.clone(), variables.get(name).map_or(x.clone(), Param::value))
        };
        let outputs = BTreeMap::from_iter(model.run(&Vec::from_iter(given.iter().map(input)))?);
        let terms = seeds.iter().map(|(name, seed)| (&outputs[name] * seed)?.sum());
        terms.reduce(|sum, term| sum? + term).unwrap()
    })?;
    let params = model.parameters().into_iter().chain(variables);
    let found = params.map(|(name, param)| (name, grads.get(&param).unwrap().clone()));
    compare_all(&found.collect(), &expected, file)
}

fn compare_all(
    found: &BTreeMap<String, Tensor>,
    expected: &[(String, Tensor)],
    file: &Weights,
) -> Result<()> {
    optask::eval(found.values())?;
    let [rtol, atol] = ["rtol", "atol"].map(|name| file.metadata[name].parse::<f64>().unwrap());
    expected.iter().try_for_each(|(name, expected)| {
        let found = found.get(name).ok_or_else(|| "it is missing".to_owned());
        let outcome = found.and_then(|found| compare(found, expected, rtol, atol));
        outcome.map_err(|why| optask::Error::message(format!("`{name}`: {why}")))
    })
}

/// As ONNX's own runner does: NaN equals NaN, and bf16 is held to two units in its last place.
fn compare(found: &Tensor, expected: &Tensor, rtol: f64, atol: f64) -> Result<(), String> {
    let text = |tensor: &Tensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
    if text(found) != text(expected) {
        return Err(format!("it is {}, not {}", text(found), text(expected)));
    }
    if !expected.dtype().is_float() {
        let [found, expected] = [found, expected].map(integers);
        let odd = found.iter().zip(&expected).position(|(a, b)| a != b);
        return odd
            .map_or(Ok(()), |at| Err(format!("{at} is {}, not {}", found[at], expected[at])));
    }
    let rtol = if expected.dtype() == DType::BF16 { rtol.max(1.0 / 64.0) } else { rtol };
    let [found, expected] = [found, expected].map(floats);
    let agrees = |a: f64, b: f64| {
        a == b
            || a.is_nan() && b.is_nan()
            || b.is_finite() && (a - b).abs() <= atol + rtol * b.abs()
    };
    let odd = found.iter().zip(&expected).position(|(&a, &b)| !agrees(a, b));
    odd.map_or(Ok(()), |at| Err(format!("{at} is {:e}, not {:e}", found[at], expected[at])))
}

/// A `cast` would compile a kernel for each comparison.
fn integers(tensor: &Tensor) -> Vec<i64> {
    match tensor.dtype() {
        DType::Bool => widened::<bool, _>(tensor),
        DType::U8 => widened::<u8, _>(tensor),
        DType::I8 => widened::<i8, _>(tensor),
        DType::I32 => widened::<i32, _>(tensor),
        _ => widened::<i64, _>(tensor),
    }
}

fn floats(tensor: &Tensor) -> Vec<f64> {
    match tensor.dtype() {
        DType::F16 => widened::<optask::f16, _>(tensor),
        DType::BF16 => widened::<optask::bf16, _>(tensor),
        DType::F32 => widened::<f32, _>(tensor),
        _ => widened::<f64, _>(tensor),
    }
}

fn widened<T: optask::Readable, Wide: From<T>>(tensor: &Tensor) -> Vec<Wide> {
    tensor.to_vec::<T>().unwrap().into_iter().map(Wide::from).collect()
}
