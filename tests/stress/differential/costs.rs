//! No way to spell a random program may cost over twice as much as the way that it was drawn.

use std::ops::Range;

use optask::__private::ir::VectorUnit;
use optask::__private::middle::{Cpu, Machine, Planning, Plans, with_planning};
use optask::__private::{seeded_gradients, to_scalars};
use optask::profile::dry_run;
use optask::{Device, Result, Tensor, eval};

use super::draw::{self, work};
use super::program::{Program, Source};
use super::respell::{RESPELLINGS, Respelling};
use super::shrink::shrink;
use super::{apply, judge, meaning};
use crate::process::setting;

/// A fixed processor, so that the costs are the same on every machine.
const CPU: Machine = Machine::Cpu(Cpu::new(VectorUnit::Avx2, 2, Cpu::USUAL_CACHES));

/// Enough for the launches not to count.
const WORK: f64 = 1e9;

/// In seconds. A difference below it is that of a few launches.
const NEGLIGIBLE: f64 = 1e-4;

pub fn compare_spellings(seeds: Range<u64>) {
    let (mut compared, mut failed) = (0, Vec::new());
    for seed in seeds.clone() {
        let program = draw::program(seed);
        let program = Program { fused: true, named: [true; 4], plans: None, ..program };
        for respelling @ (name, respell) in RESPELLINGS {
            if respell(&program) == program || !means_the_same(&program, respell) {
                continue;
            }
            compared += 1;
            let large = enlarged(&program);
            if is_dearer(&large, respelling).is_some() {
                let small = match setting("OPTASK_TEST_SHRINK").unwrap_or(true) {
                    true => shrink(large, |it| is_dearer(it, respelling).is_some()),
                    false => large,
                };
                let [before, after] = is_dearer(&small, respelling).unwrap().map(|it| it * 1e3);
                eprintln!(
                    "seed {seed} takes {before:.2} ms:\n{small}\nand {after:.2} ms with {name}:\n{}\n",
                    respell(&small)
                );
                failed.push(seed);
            }
        }
    }
    println!("seeds {seeds:?}: {compared} respellings, of which {} are dearer", failed.len());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(compared >= seeds.count(), "too few respellings were compared");
}

/// Panics if it does not. It is false if the program has no meaning.
fn means_the_same(program: &Program, respell: fn(&Program) -> Program) -> bool {
    let program = Program { extents: [3, 5, 4, 2], ..program.clone() };
    let results = |program: &Program| {
        let inputs = judge::inputs(program).unwrap();
        let inputs = Vec::from_iter(inputs.iter().map(|input| to_scalars(input).unwrap()));
        let values = meaning::evaluate(program, &inputs)?;
        Some(Vec::from_iter(
            program.results.iter().flat_map(|&it| &values[it]).map(|it| it.float()),
        ))
    };
    let Some(expected) = results(&program) else { return false };
    let found = results(&respell(&program)).expect("a respelling reads what its program does");
    let is_close = |(a, b): (&f64, &f64)| {
        a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= 1e-5 * (1.0 + b.abs())
    };
    assert!(found.iter().zip(&expected).all(is_close), "{program}\nis not\n{}", respell(&program));
    true
}

/// The same program with extents that are all long, and about [`WORK`].
fn enlarged(program: &Program) -> Program {
    let sized =
        |power: u32| Program { extents: [2, 1, 2, 1].map(|it| it << power), ..program.clone() };
    let sizes = (4..16).map(sized).take_while(|it| work(it) <= WORK);
    sizes.last().unwrap_or_else(|| sized(4))
}

/// The costs before and after, if that is more than twice as much.
fn is_dearer(program: &Program, (_, respell): Respelling) -> Option<[f64; 2]> {
    let (before, after) = (cost(program).ok()?, cost(&respell(program)).ok()?);
    (after > 2.0 * before + NEGLIGIBLE).then_some([before, after])
}

/// The cost model's seconds for the results and the gradients. Nothing is computed.
fn cost(program: &Program) -> Result<f64> {
    let walk = || {
        let inputs = program.values.iter().filter(|it| matches!(it.source, Source::Input { .. }));
        let inputs = inputs.map(|it| Tensor::zeros(&program.shape(&it.axes))?.cast(it.dtype));
        let (inputs, mut results) = (inputs.collect::<Result<Vec<_>>>()?, Vec::new());
        eval(&inputs)?;
        let gradients = seeded_gradients(&inputs, |inputs| {
            results = apply::results(program, inputs, true)?;
            let floats =
                results.iter().filter(|it| program.differentiated && it.dtype().is_float());
            let seeded = |result: &Tensor| {
                let seed = Tensor::zeros(result.shape())?.cast(result.dtype())?;
                seed.eval().map(|()| (result.clone(), seed))
            };
            floats.map(seeded).collect()
        })?;
        results.extend(gradients.into_iter().flatten());
        with_planning(Planning::Listed(Plans::default(), CPU), || eval(&results))
    };
    let (((), kernels), _) = Device::Cpu.scope(|| dry_run(walk))?;
    Ok(kernels.iter().filter_map(|kernel| kernel.listed.as_ref()).map(|(_, seconds)| seconds).sum())
}
