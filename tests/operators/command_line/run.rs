//! `optask run`

use std::fs;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use super::{assert_failure, optask};

type Stored = (&'static str, Dtype, Vec<usize>, Vec<u8>);

fn floats(name: &'static str, values: &[f32]) -> Stored {
    (name, Dtype::F32, vec![values.len()], values.iter().flat_map(|x| x.to_le_bytes()).collect())
}

fn file(tensors: &[Stored]) -> Vec<u8> {
    let views = tensors.iter().map(|(name, dtype, shape, bytes)| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// A file with this header and no data.
fn header(json: &str) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat()
}

/// Runs in a new folder, which then holds `in` and perhaps `out`.
fn run(line: &str, input: &[u8]) -> (TempDir, (i32, String, String)) {
    let folder = TempDir::new().unwrap();
    let [inputs, outputs] =
        ["in", "out"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&inputs, input).unwrap();
    let files = ["run", "--inputs", &inputs, "--outputs", &outputs];
    let outcome = optask(&Vec::from_iter(files.into_iter().chain(line.split(' '))));
    (folder, outcome)
}

#[track_caller]
fn written(line: &str, tensors: &[Stored]) -> Vec<u8> {
    let (folder, outcome) = run(line, &file(tensors));
    assert_eq!(outcome, (0, String::new(), String::new()));
    fs::read(folder.path().join("out")).unwrap()
}

#[track_caller]
fn assert_writes(line: &str, tensors: &[Stored], expected: &[Stored]) {
    let bytes = written(line, tensors);
    let actual = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(actual.len(), expected.len(), "{:?}", actual.names());
    for (name, dtype, shape, bytes) in expected {
        let view = actual.tensor(name).unwrap();
        assert_eq!(
            (view.dtype(), view.shape(), view.data()),
            (*dtype, &shape[..], &bytes[..]),
            "{name}"
        );
    }
}

#[track_caller]
fn assert_refuses(line: &str, input: &[u8], words: &str) {
    let (folder, outcome) = run(line, input);
    assert_failure(outcome, words);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "a file was left behind");
}

#[test]
fn outputs_are_named_after_their_slots() {
    let x = floats("x", &[-2.0, 3.0]);
    assert_writes("LeakyRelu --arg slope=0.5", &[x], &[floats("y", &[-1.0, 3.0])]);
    let truths = |name, bytes: &[u8]| (name, Dtype::BOOL, vec![2], bytes.to_vec());
    assert_writes("Reverse --arg axes=-1", &[truths("x", &[7, 0])], &[truths("y", &[0, 1])]);
}

#[test]
fn the_gradient_of_any_output_brings_that_of_every_trainable_slot() {
    assert_writes(
        "Split --arg sizes=1,2",
        &[floats("x", &[1.0, 2.0, 3.0]), floats("grad.ys.1", &[5.0, 6.0])],
        &[floats("ys.0", &[1.0]), floats("ys.1", &[2.0, 3.0]), floats("grad.x", &[0.0, 5.0, 6.0])],
    );
    assert_writes(
        "Concat --device reference",
        &[floats("xs.1", &[2.0]), floats("xs.0", &[1.0]), floats("grad.y", &[3.0, 4.0])],
        &[floats("y", &[1.0, 2.0]), floats("grad.xs.0", &[3.0]), floats("grad.xs.1", &[4.0])],
    );
    assert_writes(
        "Gather",
        &[floats("x", &[7.0, 8.0]), ("ids", Dtype::U8, vec![1], vec![1]), floats("grad.y", &[3.0])],
        &[floats("y", &[8.0]), floats("grad.x", &[0.0, 3.0])],
    );
}

#[test]
fn the_seed_decides_the_random_numbers() {
    let dropped = |line| written(line, &[floats("x", &[1.0; 64])]);
    assert_eq!(dropped("Dropout --seed 3"), dropped("Dropout --seed 3 --device reference"));
    assert_ne!(dropped("Dropout --seed 3"), dropped("Dropout --seed 4"));
}

#[test]
fn a_wrong_call_gets_one_message_and_no_file() {
    let x = || floats("x", &[1.0]);
    let only_x = file(&[x()]);
    assert_refuses("Rellu", &only_x, "no operator `Rellu`; the nearest name is `Relu`");
    assert_refuses(
        "Elu --arg alpah=1",
        &only_x,
        "no argument `alpah`; the nearest name is `alpha`",
    );
    assert_refuses("Elu --arg alpha=big", &only_x, "`alpha` (f64) cannot be `big`");
    assert_refuses("Reshape", &only_x, "the argument `shape` (Vec<i64>) is missing");
    assert_refuses("RmsNorm", &only_x, "the tensor `gain` is missing");
    assert_refuses("Relu --device cuda:4096", &only_x, "cuda");
    let with = |other| file(&[x(), other]);
    assert_refuses(
        "RmsNorm",
        &with(floats("gian", &[1.0])),
        "no tensor `gian`; the nearest name is `gain`",
    );
    assert_refuses("RmsNorm", &with(floats("gain", &[1.0; 2])), "RmsNorm: `gain` has shape [2]");
    assert_refuses(
        "Relu",
        &with(floats("grad.z", &[1.0])),
        "`grad.z` is not the gradient of an output; the nearest name is `grad.y`",
    );
    assert_refuses("Relu", &with(floats("grad.y", &[])), "`grad.y` is f32[0], but `y` is f32[1]");
    assert_refuses(
        "Gather",
        &with(("ids", Dtype::U8, vec![1], vec![9])),
        "index 9 is out of range",
    );
    assert_refuses(
        "Relu",
        &file(&[("x", Dtype::U64, vec![], vec![0; 8])]),
        "holds u64; the types are",
    );
    let huge = "Broadcast --arg shape=1000000,1000000";
    assert_refuses(huge, &only_x, "out of memory");
    assert_refuses(&format!("{huge} --device reference"), &only_x, "out of memory");
}

#[test]
fn a_damaged_file_is_not_valid_safetensors() {
    let whole = file(&[floats("x", &[1.0, 2.0])]);
    let entry = |shape: &str, end: &str| {
        header(&format!(r#"{{"x":{{"dtype":"F32","shape":[{shape}],"data_offsets":[0,{end}]}}}}"#))
    };
    let damaged = [
        Vec::new(),
        b"x,y\n1,2\n3,4\n".to_vec(),
        whole[..5].to_vec(),
        whole[..20].to_vec(),
        whole[..whole.len() - 1].to_vec(),
        [&whole[..], &[0]].concat(),
        [&u64::MAX.to_le_bytes(), &whole[8..]].concat(),
        header("[1, 2]"),
        entry("-1", "0"),
        entry("4294967296,4294967296", "0"),
        entry("1152921504606846976", "4611686018427387904"),
        entry("2", "18446744073709551615"),
    ];
    for bytes in damaged {
        assert_refuses("Relu", &bytes, "is not valid safetensors: ");
    }
    assert_refuses("Relu", &entry("0,4611686018427387904", "0"), "too many elements");
    assert_refuses("Relu", &entry(&["0"; 200].join(","), "0"), "axes, not 200");
}

#[test]
fn a_failure_leaves_an_earlier_output_as_it_was() {
    let (folder, _) = run("Relu", &file(&[floats("x", &[1.0])]));
    let [inputs, outputs, missing] =
        ["in", "out", "no/file"].map(|name| folder.path().join(name).display().to_string());
    let before = fs::read(&outputs).unwrap();
    assert_failure(
        optask(&["run", "Relu", "--inputs", &missing, "--outputs", &outputs]),
        "cannot be read",
    );
    assert_failure(
        optask(&["run", "Add", "--inputs", &inputs, "--outputs", &outputs]),
        "no tensor `x`",
    );
    assert_failure(
        optask(&["run", "Relu", "--inputs", &inputs, "--outputs", &missing]),
        "cannot write",
    );
    assert_eq!(fs::read(&outputs).unwrap(), before);
}
