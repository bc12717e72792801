//! Kernel IR, pipelines, PTX, and the names of devices.

use optask::__private::{ir, passes};
use optask::Device;

use super::{damaged_text, fuzz};

#[test]
fn kernel_ir() {
    const TEXTS: [&str; 4] = [
        include_str!("../../passes/matrix.ir"),
        include_str!("../../passes/scope-tags.ir"),
        include_str!("../../passes/thread-reduce-across-warps.ir"),
        include_str!("../../passes/vectorize-tail.out"),
    ];
    fuzz(2000, |rng| {
        let text = damaged_text(rng.choice(TEXTS).unwrap(), rng);
        let Ok(module) = text.parse::<ir::Module>() else { return false };
        let printed = module.to_string();
        assert_eq!(printed.parse::<ir::Module>().unwrap().to_string(), printed);
        ir::verify(&module).is_ok()
    });
}

#[test]
fn pipelines() {
    let read = |text: &str| passes::registry().pipeline(text).map(|pipeline| pipeline.to_string());
    fuzz(2000, |rng| {
        let text = damaged_text("func(simplify, cse),dead-functions , func(hoist)", rng);
        read(&text)
            .inspect(|printed| assert_eq!(*printed, text.replace(char::is_whitespace, "")))
            .is_ok()
    });
}

#[test]
fn ptx() {
    const TEXTS: [&str; 3] = [
        include_str!("../../../sim/tests/triton/matmul_bf16.ptx"),
        include_str!("../../../sim/tests/triton/softmax.ptx"),
        include_str!("../../../sim/tests/triton/transpose.ptx"),
    ];
    fuzz(300, |rng| {
        let text = damaged_text(rng.choice(TEXTS).unwrap(), rng);
        optask_sim::Device::default().load(&text).is_ok()
    });
}

#[test]
fn devices() {
    fuzz(500, |rng| {
        let read = damaged_text("cuda:1", rng).parse::<Device>();
        read.inspect(|device| assert_eq!(device.to_string().parse::<Device>().unwrap(), *device))
            .is_ok()
    });
}
