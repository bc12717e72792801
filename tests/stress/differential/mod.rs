//! Random operator definitions, in random graphs, against their plain meaning.
//!
//! `OPTASK_TEST_SEEDS=100..500` runs others than the usual ones, and `OPTASK_DEVICE` chooses the device.

mod apply;
mod draw;
mod expressions;
mod judge;
mod meaning;
mod program;
mod shrink;
mod shrunk;

use std::collections::BTreeMap;
use std::ops::Range;

use optask::Device;

use judge::{Verdict, judge};
use program::{Op, Program};
use shrink::shrink;

fn run(device: Device, usual: Range<u64>) {
    let seeds = std::env::var("OPTASK_TEST_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("seeds are written 100..500");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let judge = |program: &Program| device.scope(|| Ok(judge(program))).unwrap();
    let mut counts = BTreeMap::new();
    for seed in seeds.clone() {
        // A kernel that crashes takes the process with it.
        eprint!("seed {seed}\r");
        let program = draw::program(seed);
        let (verdict, _) = judge(&program);
        *counts.entry(verdict).or_insert(0) += 1;
        if let Verdict::Fault(fault) = verdict {
            let small = shrink(program, |smaller| judge(smaller).0 == verdict);
            println!("seed {seed} on {device}: {fault:?}: {}\n{small}\n", judge(&small).1);
        }
    }
    println!("seeds {seeds:?} on {device}: {counts:?}");
    assert!(counts.keys().all(|verdict| !matches!(verdict, Verdict::Fault(_))), "{counts:?}");
    let compared = counts.get(&Verdict::Agrees).copied().unwrap_or(0);
    assert!(compared >= seeds.count() * 3 / 4, "too few programs were compared: {counts:?}");
}

#[test]
fn lowering_and_gradients_agree_with_the_meaning() {
    run(Device::Reference, 1000..1060);
}

#[test]
fn the_device_agrees_with_the_reference() {
    run(Device::current().unwrap(), 0..30);
}

#[test]
#[ignore = "needs a GPU, or the simulator"]
fn cuda_agrees_with_the_reference() {
    run(Device::Cuda(0), 30..50);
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
