//! Values beside ONNX Runtime's, and gradients beside PyTorch's.

use std::path::PathBuf;
use std::sync::LazyLock;

use optask::Device;

use crate::cases::{Tally, written_by};

static VARIANTS: LazyLock<PathBuf> = LazyLock::new(|| written_by("variants.py", &["60"]));
static EXPORTS: LazyLock<PathBuf> = LazyLock::new(|| written_by("modules.py", &[]));

#[test]
#[ignore = "needs scripts/peers"]
fn random_attributes_agree_with_onnx_runtime() {
    Tally::of(&VARIANTS, Device::Reference, 1).assert_all_pass();
}

#[test]
#[ignore = "needs scripts/peers"]
fn exhaustive_random_attributes_agree_on_the_cpu() {
    Tally::of(&VARIANTS, Device::Cpu, 2).assert_all_pass();
}

#[test]
#[ignore = "needs scripts/peers"]
fn exports_agree_with_pytorch_in_values_and_gradients() {
    Tally::of(&EXPORTS, Device::Reference, 1).assert_all_pass();
}

#[test]
#[ignore = "needs scripts/peers"]
fn exhaustive_exports_agree_on_the_cpu() {
    Tally::of(&EXPORTS, Device::Cpu, 1).assert_all_pass();
}
