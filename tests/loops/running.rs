//! A `logsumexp`, an extreme and its place, over all earlier or all later steps.

use optask::prelude::*;
use optask::profile::dry_run;
use optask::{eval, jvp};

use crate::support::{
    Function, agree, assert_close, both_ways, check_derivatives, floats, tensor, values,
};

const INF: f32 = f32::INFINITY;

/// Each value is used a few times, forward, backward and in a tangent, and not once for each of 4,096 steps.
#[track_caller]
fn assert_linear(function: impl Function) -> Result<()> {
    let inputs = vec![tensor(&[2, 4096], 0)];
    let ((), capture) = dry_run(|| {
        eval(&both_ways(&inputs, &function)?)?;
        eval(&jvp(&inputs, &inputs, |x| function(x))?.1)
    })?;
    let operations: u64 = capture.records().kernels.iter().map(|it| it.operations).sum();
    assert!(operations < 1000 * 2 * 4096, "{operations}");
    Ok(())
}

#[op_task(forward {
    so_far[n, t] = logsumexp(|j: 0..=t| x[n, j]);
    let top[n, t: T] = detach(max(|j: t + 1..T| x[n, j]));
    later[n, t] = sum(|j: t + 1..T| exp(x[n, j] - top[n, t]));
})]
struct Shifted {
    #[input([N, T])]
    x: Tensor,
    #[output([N, T])]
    so_far: Tensor,
    #[output([N, T])]
    later: Tensor,
}

#[test]
fn a_running_logsumexp_is_a_recurrence_over_the_whole_range_of_floats() -> Result<()> {
    let x = floats(&[-INF, f32::MIN, -200.0, -200.0, -INF, 3e38, INF], &[1, 7]);
    let so_far = values(&Shifted::new(&x).apply()?.0);
    assert_close("a tie", &so_far[3..5], &[-200.0 + 2f32.ln(); 2]);
    assert_eq!([0, 1, 2, 5, 6].map(|at| so_far[at]), [-INF, f32::MIN, -200.0, 3e38, INF]);

    let x = floats(&[-INF, 100.0, -INF, 100.0, 100.0], &[1, 5]);
    let (later, by_x) = value_and_grad(&x, |x| {
        let (so_far, later) = Shifted::new(x).apply()?;
        Ok((so_far.slice(1, 0..4)?.sum()?, later))
    })?;
    assert_close("later", &values(&later.1), &[3.0, 2.0, 2.0, 1.0, 0.0]);
    assert_close("the gradient", &values(&by_x), &[0.0, 2.5, 0.0, 0.5, 0.0]);

    let huge = Tensor::from_f64(&[-1e300, 1e100, 1e100], &[1, 3])?;
    assert_eq!(Shifted::new(&huge).apply()?.0.to_vec::<f64>()?, [-1e300, 1e100, 1e100]);
    check_derivatives::<Shifted>();
    assert_linear(|x| Ok(<[_; 2]>::from(Shifted::new(&x[0]).apply()?).into()))
}

#[op_task(forward {
    high[n, t] = max(|j: 0..=t| x[n, j]);
    low[t] = if t % 3 == 0 { min(|n, j: t..T| x[n, j]) } else { 0.0 };
    places[n, t] = argmax(|j: 0..=t| x[n, j]) + 100 * argmin(|j: t..T| x[n, j]);
})]
struct Records {
    #[input([N, T])]
    x: Tensor,
    #[output([N, T])]
    high: Tensor,
    #[output([T])]
    low: Tensor,
    #[output([N, T], int)]
    places: Tensor,
}

/// The same with a mask from a table, which no rule sees through.
#[op_task(forward {
    let far[t: T, j: T] = t - j;
    high[n, t] = max(|j| if far[t, j] >= 0 { x[n, j] } else { -INFINITY });
    low[t] = if t % 3 == 0 { min(|n, j| if far[t, j] <= 0 { x[n, j] } else { INFINITY }) } else { 0.0 };
    places[n, t] = argmax(|j| if far[t, j] >= 0 { x[n, j] } else { -INFINITY })
        + 100 * argmin(|j| if far[t, j] <= 0 { x[n, j] } else { INFINITY });
})]
struct RecordsByTable {
    #[input([N, T])]
    x: Tensor,
    #[output([N, T])]
    high: Tensor,
    #[output([T])]
    low: Tensor,
    #[output([N, T], int)]
    places: Tensor,
}

#[test]
fn the_ties_of_a_running_extreme_are_found_step_by_step() -> Result<()> {
    // Few distinct values, each with a tangent of its own.
    let with_ties = |x: &[Tensor], function: fn(&Tensor) -> Result<(Tensor, Tensor, Tensor)>| {
        let steps = (&x[0] * 3.0)?.cast(DType::I32)?.cast(DType::F32)?;
        let tied = (&x[0] - x[0].detach() + steps)?;
        let (results, tangents) = jvp(&tied, &x[1], function)?;
        Ok(vec![results.0, results.1, results.2, tangents.0, tangents.1])
    };
    agree(
        &[&[5, 21], &[5, 21]],
        |x| with_ties(x, |x| Records::new(x).apply()),
        |x| with_ties(x, |x| RecordsByTable::new(x).apply()),
    );
    assert_linear(|x| Ok(<[_; 3]>::from(Records::new(&x[0]).apply()?).into()))
}
