//! Any valid plan is right, and any other is refused with its cause.

use expect_test::{Expect, expect};
use optask::__private::middle::*;
use optask::ops::{Attention, Conv2d};
use optask::prelude::*;

use crate::masks::WindowAttention;
use crate::stages::{CPU, fused};
use crate::{agree_under, tensor};

type Function = fn(&[Tensor]) -> Result<Tensor>;

/// Compares values and gradients with the reference's, under some random plans.
#[track_caller]
fn agree(shapes: &[&[usize]], function: Function) {
    let inputs: Vec<_> = (0..).zip(shapes).map(|(seed, shape)| tensor(shape, seed)).collect();
    agree_under(2, &inputs, |inputs| Ok(vec![function(inputs)?]));
}

#[test]
fn random_plans_of_maps_and_sums_are_right() {
    agree(&[&[5, 37, 21], &[21], &[21]], |x| x[0].layer_norm(&x[1], &x[2])?.tanh()?.softmax(1));
    agree(&[&[19, 3, 300]], |x| x[0].permute(&[2, 1, 0])?.cumsum(0)?.mean_over(&[1]));
}

#[test]
fn random_plans_of_products_are_right() {
    agree(&[&[2, 29, 70], &[35, 70], &[35]], |x| x[0].linear(&x[1], Some(&x[2]))?.tanh());
    agree(&[&[2, 5, 9, 10], &[6, 5, 3, 3]], |x| Conv2d::new(&x[0], &x[1]).pad([1, 1]).apply());
}

#[test]
fn random_plans_of_attention_are_right() {
    agree(&[&[1, 2, 70, 8][..]; 3], |x| Attention::new(&x[0], &x[1], &x[2]).causal(true).apply());
    agree(&[&[140, 4][..]; 3], |x| WindowAttention::new(&x[0], &x[1], &x[2], 40).apply());
}

const PRODUCT: &str = "input a: f32[6, 50, 64]; input b: f32[64, 96];
    output y: f32[6, 50, 96] |n: 6, i: 50, j: 96, k: 64| sum a[n, i, k] * b[k, j];";

fn under(text: &str, lines: &str) -> Result<Plan> {
    let mut plans: Plans =
        format!("kernel any {{\n{lines}\n}}").parse().map_err(optask::Error::message)?;
    Ok(schedule(&fused(CPU, text).kernels[0], CPU, &Guide::Given(plans.0.remove(0).1))?.plan)
}

#[test]
fn a_random_plan_reads_back_and_is_followed_to_the_letter() {
    let kernel = &fused(CPU, PRODUCT).kernels[0];
    let plans = Vec::from_iter(
        (0..40).map(|seed| schedule(kernel, CPU, &Guide::Random(seed)).unwrap().plan),
    );
    assert!(plans.iter().filter(|plan| **plan == plans[0]).count() < 3);
    for plan in plans {
        assert_eq!(under(PRODUCT, &plan.to_string()).unwrap(), plan);
    }
}

#[test]
fn a_plan_serves_other_sizes() {
    let plan =
        under(&PRODUCT.replace("50", "7"), "tiles = n:1, i:24x2, j:32\ny.depth = 16").unwrap();
    assert_eq!([plan.get("tiles"), plan.get("y.depth")], [Some("n:1, i:7, j:32"), Some("16")]);
}

#[test]
fn a_plan_that_is_not_valid_is_refused_with_its_cause() {
    let refused = |lines: &str, expected: Expect| {
        expected.assert_eq(&under(PRODUCT, lines).unwrap_err().to_string())
    };
    refused(
        "tiles = m:4",
        expect![
            "in the plan of kernel (a, b) -> (y): `tiles = m:4` is not valid: `m` is not among the shared axes, which are [n, i, j, k]"
        ],
    );
    refused(
        "tiles = i:0",
        expect![
            "in the plan of kernel (a, b) -> (y): `tiles = i:0` is not valid: `0` is not a positive number"
        ],
    );
    refused(
        "tiles = i:4, i:2",
        expect![
            "in the plan of kernel (a, b) -> (y): `tiles = i:4, i:2` is not valid: `i` is cut twice"
        ],
    );
    refused(
        "tiles = i*j:4",
        expect![
            "in the plan of kernel (a, b) -> (y): `tiles = i*j:4` is not valid: `i` and `j` play different parts in some statement"
        ],
    );
    refused(
        "tiles = n:2, i:8",
        expect![
            "in the plan of kernel (a, b) -> (y): `tiles = n:2, i:8` is not valid: a product counts `n` and `i` as one, so the tile of `i` must divide it at every size"
        ],
    );
    refused(
        "tiles = i:5x2, j:8x2",
        expect![
            "in the plan of kernel (a, b) -> (y): `tiles = i:5x2, j:8x2` is not valid: a block takes several tiles along only one dimension"
        ],
    );
    refused(
        "tiles = i:5x2 joined",
        expect![
            "in the plan of kernel (a, b) -> (y): `tiles = i:5x2 joined` is not valid: only the blocks of a CPU kernel with several products or sums can be joined"
        ],
    );
    refused(
        "y.registers = 9x9",
        expect![
            "in the plan of kernel (a, b) -> (y): `y.registers = 9x9` is not valid: it can be `6x2`, `4x2`, `12x1`"
        ],
    );
    refused(
        "y.depth = 99999999999999999999",
        expect![
            "in the plan of kernel (a, b) -> (y): `y.depth = 99999999999999999999` is not valid: it must be a number from 1 to 1024"
        ],
    );
    refused(
        "y.dept = 16",
        expect![
            "in the plan of kernel (a, b) -> (y): `y.dept` is no choice of this plan; the nearest is `y.depth`. A line that is left out is chosen anew"
        ],
    );
    refused("tiles", expect!["line 2: `NAME = VALUE` or `}` must come next, but it is `tiles`"]);
    refused(
        "y.depth = 16\ny.depth = 32",
        expect!["line 3: a choice can be made only once, but it is `y.depth = 32`"],
    );
}

#[test]
fn a_plan_may_cost_neither_accuracy_nor_vast_memory() {
    let total = "input x: f32[33554432]; output y: f32[] |i: 33554432| sum x[i];";
    let deep = "input a: f32[8, 8388608]; input b: f32[8, 8388608];
        output y: f32[8, 8] |i: 8, j: 8, k: 8388608| sum a[i, k] * b[j, k];";
    let square = "input a: f32[4096, 4096]; output y: f32[4096, 4096] |i: 4096, j: 4096, k: 4096| sum a[i, k] * a[k, j];";
    for (text, lines, cause) in [
        (total, "tiles = i:1x33554432", "would take 33554432 parts"),
        (deep, "tiles = none", "would take 32768 parts"),
        (deep, "tiles = k:1048576\ny.depth = 1", "from 256 to 1024"),
        (square, "tiles = k:1", "would take 274878 MB"),
    ] {
        let error = under(text, lines).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_of_plans_may_be_saved_on_any_system() {
    let clean = "// note\nkernel (x) -> (y) {\n    tiles = n:4\n}\n";
    for saved in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{}", clean.replace(' ', "\t")),
    ] {
        assert_eq!(saved.parse::<Plans>(), clean.parse::<Plans>());
    }
    assert_eq!(clean.parse::<Plans>().unwrap().0[0].1.get("tiles"), Some("n:4"));
}

#[test]
fn the_thread_count_never_changes_how_a_sum_is_split() {
    let deep = "input a: f32[9000, 40]; input b: f32[9000, 40];
        output y: f32[40, 40] |i: 40, j: 40, n: 9000| sum a[n, i] * b[n, j];";
    let columns = "input x: f32[9000, 300]; output y: f32[300] |c: 300, n: 9000| sum x[n, c];";
    for text in [deep, columns] {
        let splits = [1, 2, 3, 64].map(|threads| {
            let Machine::Cpu(cpu) = CPU else { unreachable!() };
            let machine = Machine::Cpu(Cpu::new(cpu.unit, threads, cpu.caches));
            let plan =
                schedule(&fused(machine, text).kernels[0], machine, &Guide::Model).unwrap().plan;
            plan.get("tiles")
                .unwrap()
                .split(", ")
                .find(|dim| dim.starts_with("n:"))
                .map(str::to_owned)
        });
        assert!(
            splits[0].is_some() && splits.iter().all(|split| *split == splits[0]),
            "{splits:?}"
        );
    }
}
