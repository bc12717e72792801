//! Each stage of the compiler's middle, as text in and text out. `UPDATE_EXPECT=1` refreshes the expected text.

use expect_test::{Expect, expect, expect_file};
use optask::__private::ir::VectorUnit;
use optask::__private::middle::*;

/// A fixed processor, so that the texts are the same on every machine.
pub const CPU: Machine = Machine::Cpu(Cpu::new(VectorUnit::Avx2, 2, Cpu::USUAL_CACHES));
pub const GPU: Machine = Machine::Cuda(Gpu::H100);

/// The statements from the first whose name starts with `d` on are a backward.
pub fn parsed(text: &str) -> Whole {
    let formula: Formula = text.parse().unwrap();
    let is_gradient = |line: &str| line.split(' ').nth(1).is_some_and(|name| name.starts_with('d'));
    let statements =
        text.split_terminator(';').map(str::trim).filter(|line| !line.starts_with("input"));
    let forward = statements.take_while(|line| !is_gradient(line)).count();
    Whole::of(formula, forward)
}

pub fn rewritten(rule: &str, machine: Machine, text: &str) -> String {
    let rules = REDUCTIONS.iter().chain(PRODUCTS).chain(READS).chain([&INLINE]);
    let mut whole = parsed(text);
    whole
        .apply(&[*rules.into_iter().find(|(name, _)| *name == rule).unwrap()], &Model::of(machine));
    let printed = format!("{:#}", whole.formula);
    assert_eq!(
        format!("{:#}", printed.parse::<Formula>().unwrap()).lines().count(),
        printed.lines().count()
    );
    printed
}

pub fn fused(machine: Machine, text: &str) -> Fused {
    fuse(parsed(text), &[], &[], &Model::of(machine))
}

fn planned(machine: Machine, text: &str) -> String {
    let plan = |kernel: &Kernel| {
        (kernel.signature(), schedule(kernel, machine, &Guide::Model).unwrap().plan)
    };
    Plans(fused(machine, text).kernels.iter().map(plan).collect()).to_string()
}

/// Runs a stage on each case of a file in `stages/`. A case starts with a line `== NAME`, and the stage is
/// given the name and the text. The results are in the file of the same name that ends in `.out`.
fn check(file: &str, stage: impl Fn(&str, &str) -> String) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/compiler/stages");
    let text = std::fs::read_to_string(format!("{folder}/{file}.formula")).unwrap();
    let cases =
        text.strip_prefix("== ").unwrap().split("\n== ").map(|case| case.split_once('\n').unwrap());
    let results = cases.map(|(name, text)| format!("== {name}\n{}\n", stage(name, text)));
    expect_file![format!("{folder}/{file}.out")].assert_eq(&String::from_iter(results));
}

fn machine_of(name: &str) -> Machine {
    if name.contains("GPU") { GPU } else { CPU }
}

#[test]
fn each_rule_rewrites_what_it_should() {
    check("rewrite", |name, text| {
        rewritten(name.split(':').next().unwrap(), machine_of(name), text)
    });
}

#[test]
fn fusion_joins_and_repeats_what_pays() {
    check("fuse", |name, text| fused(machine_of(name), text).to_string());
}

#[test]
fn each_kind_of_kernel_gets_the_plan_that_is_meant_for_it() {
    check("plan", |name, text| planned(machine_of(name), text));
}

#[test]
fn lowering_writes_what_the_plan_says() {
    check("lower", |name, text| {
        let (text, plan) = text.split_at(text.find("kernel").unwrap());
        let (machine, mut plans) = (machine_of(name), plan.parse::<Plans>().unwrap());
        let guide = Guide::Given(plans.0.remove(0).1);
        let schedule = schedule(&fused(machine, text).kernels[0], machine, &guide).unwrap();
        lower("kernel", &schedule, machine).unwrap().module.to_string()
    });
}

#[test]
fn a_formula_reads_back_as_it_is_printed() {
    let text = "input x: f32[4, 8];
input ids: i64[4];
let top: f32[4] |i: 4, j: 8| max x[i, j] where j <= i;
let run: f32[4, 8] |i: 4, j: 8| recur run[i, j - 1].or(0.0) * 0.5 + exp(x[i, j] - top[i]);
let bad: bool[] |i: 4| check ids[i] where 3 < ids[i];
let bins: f32[4, 8] |i: 4, j: 8| scatter [ids[i], j] onto x if x[i, j] < 0.0 { -INFINITY } else { run[i, j] };
output y: bf16[4] |i: 4| define bf16(bins[i, i * 2] / 1e-7);
";
    assert_eq!(format!("{:#}", text.parse::<Formula>().unwrap()), text);
}

#[test]
fn the_verifier_names_what_is_wrong_with_a_formula() {
    let refused = |statement: &str, expected: Expect| {
        let text = format!("input x: f32[4, 8]; input ids: i64[4]; {statement}");
        expected.assert_eq(&text.parse::<Formula>().unwrap_err());
    };
    refused(
        "let y: f32[4] |i: 4| define x[i];",
        expect!["`y` needs an integer index for each axis that it reads"],
    );
    refused("let y: f32[4] |i: 4| define y[i - 1];", expect!["`y` reads `y` before it is defined"]);
    refused(
        "let y: f32[4] |i: 5, j: 8| sum x[i, j];",
        expect!["`y` has other axes than its statement"],
    );
    refused("let y: f32[4] |i: 4| define x[i, 0] where 0 < i;", expect!["`y` cannot have a guard"]);
    refused("let y: f32[4] |i: 4| define ids[i];", expect!["`y` is given a value of another kind"]);
    refused(
        "let y: f32[4] |i: 4, j: 8| sum x[i, j] where ids[i];",
        expect!["`y` has a guard that is no bool"],
    );
    refused("\nlet y: f32[4] |i: 4| define z[i];", expect!["line 2: `z` is not defined"]);
}

#[test]
fn the_verifier_names_what_is_wrong_with_a_kernel() {
    let text = "input x: f32[8, 8]; let t: f32[8, 8] |i: 8, j: 8| define exp(x[i, j]);
        output y: f32[8, 8] |i: 8, j: 8| define t[i, j] + t[j, i];";
    let shared = SharedAxis::all_of(&[8], 2);
    let kernel = Kernel { formula: text.parse().unwrap(), shared, ..Kernel::default() };
    assert_eq!(kernel.verify().unwrap_err(), "`y` reads `t` in other tiles");
}
