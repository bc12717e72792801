//! Random operator definitions, in random graphs, against their plain meaning.
//!
//! `OPTASK_TEST_SEEDS=100..500` runs others than the usual ones, `OPTASK_TEST_JOBS` says how many at once,
//! and `OPTASK_DEVICE` chooses the device.

mod apply;
mod chains;
mod costs;
mod draw;
mod expressions;
mod judge;
mod meaning;
mod products;
mod program;
mod ranges;
mod respell;
mod runner;
mod shrink;
mod shrunk;
mod sizes;
mod unread;

use optask::Device;

use program::{Op, Program};
use runner::run;
use shrink::shrink;

#[test]
fn lowering_and_gradients_agree_with_the_meaning() {
    run("lowering_and_gradients_agree_with_the_meaning", Device::Reference, 1000..1060, &[]);
}

#[test]
fn the_device_agrees_with_the_reference() {
    run("the_device_agrees_with_the_reference", Device::current().unwrap(), 0..20, &[]);
}

#[test]
#[ignore = "needs a GPU, or the simulator"]
fn cuda_agrees_with_the_reference() {
    run("cuda_agrees_with_the_reference", Device::Cuda(0), 30..42, &[]);
}

#[test]
fn no_spelling_doubles_the_cost() {
    costs::compare_spellings(runner::seeds_or(0..40));
}

/// The sanitizer sees no masked instruction, so the kernels use portable vectors.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs gcc's AddressSanitizer"]
fn sanitized_kernels_stay_in_bounds() {
    let found = std::process::Command::new("cc").arg("-print-file-name=libasan.so").output();
    let library = String::from_utf8(found.unwrap().stdout).unwrap();
    let environment = [
        ("LD_PRELOAD", library.trim()),
        ("ASAN_OPTIONS", "detect_leaks=0"),
        ("OPTASK_CC", concat!(env!("CARGO_MANIFEST_DIR"), "/stress/sanitizing-cc")),
        ("OPTASK_VECTOR", "portable"),
    ];
    run("sanitized_kernels_stay_in_bounds", Device::Cpu, 50..58, &environment);
}

#[test]
fn a_failure_shrinks_to_the_part_that_matters() {
    let nodes = |program: &Program| {
        let roots = program.values.iter().flat_map(|value| value.roots());
        Vec::from_iter(roots.flat_map(|root| root.nodes()).map(|node| node.op))
    };
    let selects = |program: &Program| nodes(program).contains(&Op::If);
    let large =
        (0..).map(draw::program).find(|program| selects(program) && nodes(program).len() > 60);
    let small = shrink(large.unwrap(), selects);
    assert!(selects(&small) && nodes(&small).len() <= 8 && small.values.len() <= 2, "{small}");
    assert_eq!(small.extents, [1; 4]);
}
