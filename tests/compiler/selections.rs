//! Sorts under any plan, and nearest neighbours that store no distances in either direction.

use optask::__private::middle::{Model, REDUCTIONS, fuse};
use optask::prelude::*;
use optask::profile::capture;

use crate::stages::{CPU, GPU, parsed};
use crate::{agree_on, agree_under, both_ways, tensor};

#[op_task(forward {
    let gap[i, j] = sqrt(sum(|d| powi(a[i, d] - b[j, d], 2)));
    y[i, r] = gap[i, argsort(|j| gap[i, j])[r]];
})]
struct Nearest {
    #[input([I, D])]
    a: Tensor,
    #[input([J, D])]
    b: Tensor,
    #[output([I, k])]
    y: Tensor,
    #[arg]
    k: usize,
}

type Spelling = fn(&Tensor, &Tensor) -> Result<Tensor>;

const SPELLINGS: [Spelling; 3] = [
    |a, b| Nearest::new(a, b, 4).apply(),
    |a, b| {
        let way = (a.unsqueeze(1)? - b)?;
        Ok((-(&way * &way)?.sum_over(&[2])?.sqrt()?)?.top_k(4)?.0)
    },
    |a, b| Ok((a.linear(b, None)? * 2.0 - (b * b)?.sum_over(&[1])?)?.top_k(4)?.0),
];

#[test]
fn neighbours_and_their_gradients_are_right() {
    for spelling in SPELLINGS {
        agree_on(&[tensor(&[33, 2], 0), tensor(&[513, 2], 1)], |x| {
            Ok(vec![spelling(&x[0], &x[1])?])
        });
    }
}

#[test]
fn a_sort_is_right_under_any_plan() {
    agree_under(3, &[tensor(&[3, 70, 5], 0)], |x| {
        Ok(vec![x[0].sort(1)?.0, x[0].transpose(1, 2)?.top_k(6)?.0])
    });
}

#[test]
fn the_gradient_of_a_sort_is_written_and_not_added_up() -> Result<()> {
    let step = || optask::eval(&both_ways(&[tensor(&[3, 70], 0)], |x| Ok(vec![x[0].sort(1)?.0]))?);
    let ((), seen) = capture(step)?;
    let formulas = String::from_iter(seen.records().kernels.iter().map(|it| it.formula()));
    assert!(
        formulas.contains("argsort") && !formulas.contains("+=") && !formulas.contains("tally"),
        "{formulas}"
    );
    Ok(())
}

#[test]
fn neighbours_store_no_distances() -> Result<()> {
    const POINTS: usize = 2048;
    for (spelling, depth) in SPELLINGS.into_iter().zip([3, 3, 32]) {
        let points = Device::Cpu.scope(|| Ok([0, 1].map(|seed| tensor(&[POINTS, depth], seed))))?;
        let step = || optask::eval(&both_ways(&points, |x| Ok(vec![spelling(&x[0], &x[1])?]))?);
        let ((), seen) = Device::Cpu.scope(|| capture(step))?;
        assert!(seen.peak_bytes() < POINTS * POINTS, "{} bytes for {depth}", seen.peak_bytes());
    }
    Ok(())
}

/// A GPU takes a product through its sort in slices.
#[test]
fn no_kernel_of_a_large_search_leaves_more_than_a_slice() {
    for (depth, term) in
        [(3, "(a[i, d] - b[j, d]) * (a[i, d] - b[j, d])"), (64, "a[i, d] * b[j, d]")]
    {
        let text = format!(
            "input a: f32[20000, {depth}]; input b: f32[20000, {depth}]; input g: f32[20000, 16];
            let gap: f32[20000, 20000] |i: 20000, j: 20000, d: {depth}| sum {term};
            let near: i64[20000, 16] |i: 20000, j: 20000| argsort gap[i, j];
            output y: f32[20000, 16] |i: 20000, k: 16| define gap[i, near[i, k]];
            let dgap: f32[20000, 20000] |i: 20000, k: 16| scatter [i, near[i, k]] g[i, k];
            output db: f32[20000, {depth}] |j: 20000, d: {depth}, i: 20000| sum dgap[i, j] * a[i, d];"
        );
        for machine in [CPU, GPU] {
            let (mut whole, model) = (parsed(&text), Model::of(machine));
            whole.apply(REDUCTIONS, &model);
            for kernel in fuse(whole, &[], &[], &model).kernels {
                let formula = &kernel.formula;
                assert!(
                    formula.outputs.iter().all(|&it| formula.elements(it) <= 20000 * 20000 / 32),
                    "{formula:#}"
                );
            }
        }
    }
}
