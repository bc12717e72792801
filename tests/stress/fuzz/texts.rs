//! Kernel IR, plans, pipelines, PTX, and the names of devices.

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
fn plans() {
    use optask::__private::middle::*;
    let formula = "input a: f32[6, 50, 64]; input b: f32[64, 96];
        let s: f32[6, 50, 96] |n: 6, i: 50, j: 96, k: 64| sum a[n, i, k] * b[k, j];
        output y: f32[6, 50, 96] |n: 6, i: 50, j: 96| define exp(s[n, i, j]);";
    let text = "kernel (a, b) -> (y) {\n tiles = n:1, i:12x2, j:32\n s.depth = 48\n}\n";
    let machine = this_cpu().unwrap();
    let fused =
        fuse(Whole::of(formula.parse().unwrap(), usize::MAX), &[], &[], &Model::of(machine));
    fuzz(300, |rng| {
        let Some((_, plan)) =
            damaged_text(text, rng).parse::<Plans>().ok().and_then(|mut it| it.0.pop())
        else {
            return false;
        };
        let Ok(schedule) = schedule(&fused.kernels[0], machine, &Guide::Given(plan)) else {
            return false;
        };
        ir::verify(&lower("kernel", &schedule, machine).unwrap().module).is_ok()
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
