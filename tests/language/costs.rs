//! Spellings that would cost far more than their mathematics, were they run as they stand.

use optask::__private::{Stage, render};
use optask::prelude::*;
use optask::profile::{Capture, dry_run};

use crate::assert_devices_agree;

/// The plan of the gradients of the sum of `function`.
fn planned(
    inputs: [Tensor; 2],
    function: impl Fn(&[Tensor; 2]) -> Result<Tensor>,
) -> Result<Capture> {
    let gradients = || optask::eval(&value_and_grad(&inputs, |x| function(x)?.sum())?.1);
    Ok(dry_run(gradients)?.1)
}

#[op_task(forward { y[n, o] = sum(|k| (x[n, k] - zero[n]) * w[o, k]); })]
struct ByteProduct {
    #[input([N, K], u8)]
    x: Tensor,
    #[input([N], u8)]
    zero: Tensor,
    #[input([O, K], i8)]
    w: Tensor,
    #[output([N, O], int)]
    y: Tensor,
}

#[test]
fn a_product_of_small_integers_is_exact_in_blocks_of_floats() -> Result<()> {
    // The sums are near -2^26, where an f32 has only every eighth integer.
    const K: usize = 2501;
    let mut rng = fastrand::Rng::with_seed(0);
    let x = Vec::from_iter((0..5 * K).map(|_| rng.u8(250..)));
    let w = Vec::from_iter((0..7 * K).map(|_| rng.i8(..-120)));
    let zero = [0u8, 1, 2, 3, 255];
    let expected = Vec::from_iter((0..5 * 7).map(|at| {
        let (n, o) = (at / 7, at % 7);
        let term = |k| (i64::from(x[n * K + k]) - i64::from(zero[n])) * i64::from(w[o * K + k]);
        (0..K).map(term).sum::<i64>()
    }));
    let (x, w) = (Tensor::from_slice(&x, &[5, K])?, Tensor::from_slice(&w, &[7, K])?);
    let y = ByteProduct::new(&x, &Tensor::new(zero)?, &w).apply()?;
    let graph = render(std::slice::from_ref(&y), Stage::Graph)?;
    assert!(graph.contains(".floats[block, n, o] = sum(|k|"), "{graph}");
    assert_eq!(y.to_vec::<i64>()?, expected);
    Ok(())
}

#[op_task(forward {
    let own[s: S, n] = if ids[n] == s { x[n] } else { -INFINITY };
    y[s] = logaddexp(start[s], logsumexp(|n| own[s, n])) + sum(|n, k: 2| if ids[n] == s { x[n] } else { start[s] / 64.0 });
})]
struct BySegment {
    #[input([N])]
    x: Tensor,
    #[input([S])]
    start: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([S])]
    y: Tensor,
}

#[test]
fn a_sum_under_a_mask_of_ids_costs_its_values_whatever_the_mask_leaves() -> Result<()> {
    let by_segment = |[x, start]: &[Tensor; 2]| {
        let ids = Vec::from_iter((0..x.shape()[0] as i64).map(|n| n * n % 17));
        BySegment::new(x, start, &Tensor::from_slice(&ids, x.shape())?).apply()
    };
    assert_devices_agree(|| Ok([Tensor::randn(&[37])?, Tensor::randn(&[21])?]), by_segment);
    let capture = planned([Tensor::zeros(&[50_000])?, Tensor::zeros(&[5000])?], by_segment)?;
    let operations: u64 = capture.records().kernels.iter().map(|it| it.operations).sum();
    assert!(operations < 500 * 50_000, "{operations}");
    Ok(())
}

#[op_task(forward {
    let score[i, j] = sum(|d| q[i, d] * k[j, d]);
    let best[i, r: 2] = argsort_descending(|j| score[i, j])[r];
    y[i] = sum(|r| score[i, best[i, r]] * float(r)) + logsumexp(|r| score[i, best[i, r]]);
})]
struct SelectedTwice {
    #[input([I, D])]
    q: Tensor,
    #[input([J, D])]
    k: Tensor,
    #[output([I])]
    y: Tensor,
}

#[test]
fn the_gradient_of_several_reads_of_one_selection_stays_as_small_as_that() -> Result<()> {
    let selected = |[q, k]: &[Tensor; 2]| SelectedTwice::new(q, k).apply();
    assert_devices_agree(|| Ok([Tensor::randn(&[256, 1])?, Tensor::randn(&[256, 1])?]), selected);
    let capture = planned([Tensor::zeros(&[4096, 8])?, Tensor::zeros(&[4096, 8])?], selected)?;
    assert!(capture.peak_bytes() < 2 * 4 * 4096 * 4096, "{}", capture.peak_bytes());
    Ok(())
}
