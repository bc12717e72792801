//! Judges a range of seeds in child processes, so that a kernel which crashes, or leaves a GPU unusable,
//! costs only its own seed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Stdio;

use optask::{Device, Tensor};

use super::draw;
use super::judge::{Verdict, judge};
use super::program::Program;
use super::shrink::shrink;
use super::sizes::{Run, judge_at_other_sizes};
use crate::process::{child, errand, setting, side_by_side};

/// Definitions are never freed, so a process does not take too many.
const SEEDS_FOR_A_PROCESS: u64 = 50;

/// Starts the line on which a child gives each verdict.
const VERDICT: &str = "verdict: ";

/// Starts the line on which a child tells of each run at other sizes.
const RUN: &str = "run: ";

/// The seeds that got each verdict.
type Tally = BTreeMap<String, Vec<u64>>;

/// The whole of the test called `test`. Its children get the variables of `environment`.
pub fn run(test: &str, device: Device, usual: Range<u64>, environment: &[(&str, &str)]) {
    if let Some(seeds) = errand() {
        return judge_until_a_fault(device, range(&seeds));
    }
    let seeds = seeds_or(usual);
    let firsts = seeds.clone().step_by(SEEDS_FOR_A_PROCESS as usize);
    let parts = firsts.map(|first| first..seeds.end.min(first + SEEDS_FOR_A_PROCESS));
    let reports = side_by_side(parts, |parts| {
        Vec::from_iter(parts.map(|part| supervise(test, part, environment)))
    });
    let (verdicts, runs): (Vec<_>, Vec<_>) = reports.into_iter().flatten().unzip();
    let (mut tally, runs) = (tally(verdicts.concat()), runs.concat());
    println!("all seeds {seeds:?} on {device}: {}", summary(&tally));
    let [first, reused, recompiled, excused] =
        [Run::First, Run::Reused, Run::Recompiled, Run::Excused]
            .map(|kind| runs.iter().filter(|run| **run == format!("{kind:?}")).count());
    println!(
        "at other sizes: {first} first of a class, {reused} reused, {recompiled} recompiled, {excused} excused"
    );
    let [agreeing, ..] = [Verdict::Agrees, Verdict::Invalid, Verdict::Sensitive, Verdict::Skipped]
        .map(|verdict| tally.remove(&format!("{verdict:?}")).unwrap_or_default());
    assert!(tally.is_empty(), "these seeds failed: {tally:?}");
    assert!(agreeing.len() >= seeds.count() * 3 / 4, "too few programs were compared");
    assert!(device == Device::Reference || reused > 3 * recompiled, "too few programs were reused");
}

pub fn seeds_or(usual: Range<u64>) -> Range<u64> {
    setting("OPTASK_TEST_SEEDS").map_or(usual, |seeds: String| range(&seeds))
}

fn range(text: &str) -> Range<u64> {
    let (first, end) = text.split_once("..").expect("seeds are written 100..500");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Each seed with its verdict, and each run at other sizes. After a fault or a crash, a new child goes on from the
/// next seed.
fn supervise(
    test: &str,
    seeds: Range<u64>,
    environment: &[(&str, &str)],
) -> (Vec<(u64, String)>, Vec<String>) {
    let (mut left, mut verdicts, mut runs) = (seeds.clone(), Vec::new(), Vec::new());
    while !left.is_empty() {
        let mut command = child(test, &format!("{left:?}"));
        let output =
            command.envs(environment.iter().copied()).stderr(Stdio::inherit()).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        runs.extend(text.lines().filter_map(|line| line.strip_prefix(RUN)).map(str::to_owned));
        let given = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix(VERDICT)));
        verdicts.extend(given.iter().map(|&verdict| (left.next().unwrap(), verdict.to_owned())));
        if given.last().is_none_or(|last| !last.starts_with("Fault"))
            && let Some(seed) = left.next()
        {
            eprintln!(
                "seed {seed} ends its process ({}):\n{}\n",
                output.status,
                draw::program(seed)
            );
            verdicts.push((seed, "Crashed".to_owned()));
        }
    }
    println!("seeds {seeds:?}: {}", summary(&tally(verdicts.clone())));
    (verdicts, runs)
}

fn judge_until_a_fault(device: Device, seeds: Range<u64>) {
    let judge = |program: &Program| device.scope(|| Ok(judge(program))).unwrap();
    for seed in seeds {
        let mut program = draw::program(seed);
        let (mut verdict, mut seen) = judge(&program);
        if device != Device::Reference && !matches!(verdict, Verdict::Fault(_)) {
            let tell = |run| println!("\n{RUN}{run:?}");
            if let Some(failure) =
                device.scope(|| judge_at_other_sizes(&program, seed, tell)).unwrap()
            {
                (program, (verdict, seen)) = failure;
            }
        }
        println!("\n{VERDICT}{verdict:?}");
        let Verdict::Fault(fault) = verdict else { continue };
        eprintln!("seed {seed} on {device}: {fault:?}: {seen}\n{program}\n");
        let still_works = || device.scope(|| Tensor::ones(&[2])?.to_vec::<f32>()).is_ok();
        if setting("OPTASK_TEST_SHRINK").unwrap_or(true) && still_works() {
            let small = shrink(program, |smaller| judge(smaller).0 == verdict);
            eprintln!("seed {seed} shrinks to: {}\n{small}\n", judge(&small).1);
        }
        return;
    }
}

fn tally(verdicts: Vec<(u64, String)>) -> Tally {
    let mut tally = Tally::new();
    verdicts.into_iter().for_each(|(seed, verdict)| tally.entry(verdict).or_default().push(seed));
    tally
}

fn summary(tally: &Tally) -> String {
    let counts = tally.iter().map(|(verdict, seeds)| format!("{} {verdict}", seeds.len()));
    Vec::from_iter(counts).join(", ")
}
