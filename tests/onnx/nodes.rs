//! ONNX's own node cases.

use std::path::PathBuf;
use std::sync::LazyLock;

use optask::Device;

use crate::cases::{Tally, written_by};

pub static CASES: LazyLock<PathBuf> = LazyLock::new(|| written_by("nodes.py", &[]));

/// What the cases that do not load have.
const REFUSALS: [&str; 13] = [
    "the type int16",
    "Bernoulli: ",
    "DequantizePacked: ",
    "Dropout: the attribute `seed`",
    "ImageDecoder: ",
    "Pack: ",
    "Scan: opset 8",
    "TfIdfVectorizer: ",
    "Unpack: ",
    "Upsample: ",
    "MelWeightMatrix: ",
    "MaxUnpool: a window over 4 axes",
    "AveragePool: `count_include_pad`",
];

fn check(kind: &str, device: Device, step: usize) -> Tally {
    let mut tally = Tally::of(&CASES.join(kind), device, step);
    // This case has a quotient that is a tie only in f32, and the reference device computes in f64.
    let has_tie = |case: &str| case.starts_with("test_dynamicquantizelinear:");
    tally.wrong.retain(|case| device != Device::Reference || !has_tie(case));
    let is_known = |message: &str| REFUSALS.iter().any(|words| message.contains(words));
    let others = Vec::from_iter(tally.refused.iter().filter(|(_, message)| !is_known(message)));
    tally.assert_none_wrong();
    assert!(others.is_empty(), "{others:#?}");
    tally
}

#[test]
#[ignore = "needs scripts/peers"]
fn over_nine_in_ten_pass_on_the_reference_device() {
    let tally = check("plain", Device::Reference, 1);
    assert!(tally.passed > 9 * tally.refused.len() && tally.passed > 1200);
}

#[test]
#[ignore = "needs scripts/peers"]
fn they_pass_with_constants_for_inputs() {
    check("constant", Device::Reference, 1);
}

#[test]
#[ignore = "needs scripts/peers"]
fn a_sample_passes_on_the_cpu_and_on_any_gpu() {
    check("plain", Device::Cpu, 29);
    check("plain", Device::current().unwrap(), 58);
}

#[test]
#[ignore = "needs scripts/peers"]
fn exhaustive_all_pass_on_the_cpu() {
    check("plain", Device::Cpu, 1);
}
