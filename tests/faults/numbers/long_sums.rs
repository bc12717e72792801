//! Scatters and recurrences that add many values in turn.

use optask::ops::{CumSum, LinearRecurrence};
use optask::prelude::*;

use super::{assert_close, filled, slope};

const TENTH: f64 = 0.1f32 as f64;

#[track_caller]
fn assert_follows_signs(x: &[f32], sums: &Tensor) {
    let sums = sums.to_vec::<f32>().unwrap();
    let is_wrong = |&at: &usize| match x[at] == 0.0 {
        true => sums[at] != sums[at - 1],
        false => (sums[at] - sums[at - 1]) * x[at] < 0.0,
    };
    assert_eq!((1..x.len()).filter(is_wrong).count(), 0);
}

fn running_sums(x: &[f32]) -> Vec<f64> {
    let add = |sum: &mut f64, &value: &f32| {
        *sum += f64::from(value);
        Some(*sum)
    };
    x.iter().scan(0.0, add).collect()
}

#[test]
fn a_cumulative_sum_never_falls_and_stays_at_each_zero() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut draw = || if rng.bool() { 0.0 } else { 10f32.powi(rng.i32(-8..3)) * rng.f32() };
    let (tenths, mixed) =
        ([0.0, 0.1].repeat(150_000), Vec::from_iter((0..300_000).map(|_| draw())));
    let falling = Vec::from_iter(mixed.iter().map(|value| -value));
    for x in [tenths, mixed, falling] {
        let sums = CumSum::new(&Tensor::from_slice(&x, &[x.len()])?).apply()?;
        assert_follows_signs(&x, &sums);
        assert_close(&sums, &running_sums(&x));
    }
    Ok(())
}

#[test]
fn a_cumulative_sum_of_zeros_has_its_gradient() -> Result<()> {
    let gradient = slope(&Tensor::zeros(&[3000])?, |x| CumSum::new(x).apply())?;
    assert_close(&gradient, &Vec::from_iter((1..=3000).rev().map(f64::from)));
    Ok(())
}

#[op_task(forward { y[t, w] = y[t - step, w].or(0.0) + x[t, w]; })]
struct Running {
    #[input([T, W])]
    x: Tensor,
    #[output([T, W])]
    y: Tensor,
    #[arg]
    step: usize,
}

#[test]
fn a_users_running_sum_and_its_gradient_keep_their_accuracy() -> Result<()> {
    for (length, width, step) in [(40_000, 1, 1), (10_000, 5, 1), (30_000, 2, 3)] {
        let x = Tensor::full(&[length, width], 0.1f32)?;
        let counts = (0..length * width).map(|at| at / width / step + 1);
        let mut expected = Vec::from_iter(counts.map(|count| count as f64 * TENTH));
        assert_close(&Running::new(&x, step).apply()?, &expected);
        expected.reverse();
        assert_close(&slope(&x, |x| Running::new(x, step).apply()? * 0.1)?, &expected);
    }
    Ok(())
}

#[test]
fn a_users_running_sum_stays_at_each_zero_and_keeps_an_infinity() -> Result<()> {
    let mut x = [0.0, 0.1, 1e-7].repeat(4000);
    let sums = |x: &[f32]| Running::new(&Tensor::from_slice(x, &[x.len(), 1])?, 1).apply();
    assert_follows_signs(&x, &sums(&x)?);
    (x[9000], x[11_000]) = (f32::INFINITY, f32::NEG_INFINITY);
    assert_close(&sums(&x)?, &running_sums(&x));
    Ok(())
}

#[op_task(forward {
    let level[t] = if x[t] < 0.0 { 0.0 } else { max(level[t - 1].or(0.0) + x[t], 0.0) };
    y[] = level[T - 1];
})]
struct SinceReset {
    #[input([T])]
    x: Tensor,
    #[output([])]
    y: Tensor,
}

#[test]
fn a_recurrence_with_a_gate_or_a_reset_keeps_its_accuracy() -> Result<()> {
    let mut x = vec![0.1f32; 30_000];
    for gate in [1.0, 0.9999f32] {
        let gates = Tensor::full(&[x.len()], gate)?;
        let levels = LinearRecurrence::new(&gates, &Tensor::from_slice(&x, &[x.len()])?).apply()?;
        let step = |level: &f64| Some(f64::from(gate) * level + TENTH);
        let expected = std::iter::successors(Some(TENTH), step).take(x.len());
        assert_close(&levels, &Vec::from_iter(expected));
    }
    x[999] = -1.0;
    assert_close(&SinceReset::new(&Tensor::from_slice(&x, &[x.len()])?).apply()?, &[29e3 * TENTH]);
    Ok(())
}

#[test]
fn a_scatter_of_many_values_into_one_of_many_bins_keeps_its_accuracy() -> Result<()> {
    for (count, bins, width) in [(8000, 4, 3), (20_000, 1000, 1)] {
        let ids = Tensor::full(&[count], 2i64)?;
        let gradient = slope(&Tensor::zeros(&[bins, width])?, |table| ids.embedding(table)? * 0.1)?;
        let mut expected = vec![0.0; bins * width];
        expected[2 * width..3 * width].fill(count as f64 * TENTH);
        assert_close(&gradient, &expected);
    }
    Ok(())
}

#[test]
fn a_long_scatter_adds_to_a_large_start_and_keeps_an_infinity() -> Result<()> {
    let mut values = vec![1f32; 4000];
    values[1001] = f32::INFINITY;
    let ids = Tensor::from_slice(&[0i64, 1].repeat(2000), &[4000])?;
    let start = Tensor::new([2f32.powi(24), 0.0])?;
    let sums = start.scatter_add(0, &ids, &Tensor::from_slice(&values, &[4000])?)?;
    assert_eq!(sums.to_vec::<f32>()?, [2f32.powi(24) + 2000.0, f32::INFINITY]);
    Ok(())
}

/// Each addition alone would round its whole term away.
#[test]
fn a_few_hundred_small_terms_count_beside_a_large_one() -> Result<()> {
    let mut x = vec![0f32; 500 * 16];
    x.iter_mut().step_by(16).for_each(|first| *first = 1.0);
    x[0] = 2f32.powi(24);
    let x = Tensor::from_slice(&x, &[500, 16])?;
    let binned = Tensor::zeros(&[1, 16])?.scatter_add(0, &Tensor::full(&[500, 16], 0i64)?, &x)?;
    let summed = CumSum::new(&x).axis(0).apply()?.slice(0, 499..500)?;
    for total in [binned, summed] {
        assert_close(&total, &[&[2f64.powi(24) + 499.0][..], &[0.0; 15]].concat());
    }
    Ok(())
}

#[op_task(forward {
    y[i, j] = min(y[i - 1, j].or(INFINITY), y[i, j - 1].or(if i == 0 { 0.0 } else { INFINITY }))
        + cost[i, j];
})]
struct CheapestPath {
    #[input([I, J])]
    cost: Tensor,
    #[output([I, J])]
    y: Tensor,
}

#[test]
fn a_recurrence_along_two_axes_keeps_its_accuracy() -> Result<()> {
    let steps = (0..3).flat_map(|i| (1..=8000).map(move |j| f64::from(i + j) * TENTH));
    assert_close(&CheapestPath::new(&filled(&[3, 8000], 0.1)?).apply()?, &Vec::from_iter(steps));
    Ok(())
}
