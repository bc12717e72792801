//! Sums over all earlier steps whose terms decay.

use optask::prelude::*;
use optask::profile::dry_run;

use crate::support::{
    agree, assert_close, both_ways, check_derivatives, floats, on_reference, tensor, values,
};

/// RWKV's numerator, a discounted return, and a sum over two axes under a test.
#[op_task(forward {
    keyed[t, c] = sum(|j: 0..t| exp(-float(t - 1 - j) * w[c] + k[j, c]) * v[j, c]);
    discounted[t, c] = sum(|j: t..T| powf(w[c], float(j - t)) * v[j, c]);
    pooled[t] = sum(|j: 0..=t, c| if k[j, c] > 0.0 { -exp(float(j - t) / 4.0) * v[j, c] } else { 0.0 });
})]
struct Decayed {
    #[input([T, C])]
    k: Tensor,
    #[input([T, C])]
    v: Tensor,
    #[weight([C])]
    w: Tensor,
    #[output([T, C])]
    keyed: Tensor,
    #[output([T, C])]
    discounted: Tensor,
    #[output([T])]
    pooled: Tensor,
}

/// The same with distances from a table, which no rule sees through.
#[op_task(forward {
    let far[t: T, j: T] = float(t - j);
    keyed[t, c] = sum(|j: 0..t| exp((1.0 - far[t, j]) * w[c] + k[j, c]) * v[j, c]);
    discounted[t, c] = sum(|j: t..T| powf(w[c], far[j, t]) * v[j, c]);
    pooled[t] = sum(|j: 0..=t, c| if k[j, c] > 0.0 { -exp(far[j, t] / 4.0) * v[j, c] } else { 0.0 });
})]
struct Tabled {
    #[input([T, C])]
    k: Tensor,
    #[input([T, C])]
    v: Tensor,
    #[weight([C])]
    w: Tensor,
    #[output([T, C])]
    keyed: Tensor,
    #[output([T, C])]
    discounted: Tensor,
    #[output([T])]
    pooled: Tensor,
}

fn decayed(x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(<[_; 3]>::from(Decayed::new(&x[0], &x[1], &x[2]).apply()?).into())
}

fn tabled(x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(<[_; 3]>::from(Tabled::new(&x[0], &x[1], &x[2]).apply()?).into())
}

#[test]
fn a_sum_with_a_decay_costs_one_step_for_each_position() -> Result<()> {
    agree(&[&[13, 9], &[13, 9], &[9]], decayed, tabled);
    check_derivatives::<Decayed>();
    let inputs = [tensor(&[1000, 9], 0), tensor(&[1000, 9], 1), tensor(&[9], 2)];
    let ((), capture) = dry_run(|| optask::eval(&both_ways(&inputs, decayed)?))?;
    let operations: u64 = capture.records().kernels.iter().map(|it| it.operations).sum();
    assert!(operations < 1000 * 9000, "{operations}");
    Ok(())
}

#[test]
fn it_comes_back_from_an_overflow_and_keeps_what_is_not_finite() {
    const T: usize = 13;
    // The columns have a key too large for f32, a masked key, a NaN, and a key that grows back from underflow.
    let mut k = [0f32; T * 9];
    (k[0], k[1], k[9 + 2]) = (100.0, f32::NEG_INFINITY, f32::NAN);
    (0..T).for_each(|t| k[9 * t + 3] = -200.0);
    let w = [10.0, 0.5, 0.5, -20.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let keyed = |function: fn(&[Tensor]) -> Result<Vec<Tensor>>| {
        let inputs = [floats(&k, &[T, 9]), floats(&[1.0; T * 9], &[T, 9]), floats(&w, &[9])];
        Ok(values(&function(&inputs)?[0]))
    };
    let (found, expected) = (keyed(decayed).unwrap(), on_reference(|| keyed(tabled)));
    for (at, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        let is_same = found == expected || found.is_nan() && expected.is_nan();
        assert!(
            is_same || (found - expected).abs() <= 2e-5 * expected.abs() + 1e-37,
            "{at}: {found}, {expected}"
        );
    }
}

#[test]
fn a_slow_decay_loses_no_accuracy() {
    const T: usize = 3000;
    let (k, w) = (tensor(&[T, 1], 0), 1e-5f32);
    let found = decayed(&[k.clone(), floats(&[1.0; T], &[T, 1]), floats(&[w], &[1])]).unwrap();
    let expected = values(&k).into_iter().scan(0.0, |sum: &mut f64, k| {
        Some(std::mem::replace(sum, *sum * f64::from(-w).exp() + f64::from(k).exp()) as f32)
    });
    assert_close("keyed", &values(&found[0]), &Vec::from_iter(expected));
}
