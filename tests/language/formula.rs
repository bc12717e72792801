//! The forms whose meaning the macro decides: names, scopes, ranges and literals.

use optask::Operator;
use optask::ops::Aggregate;
use optask::prelude::*;
use optask::tasks::{SlotName, TaskKind, ValueId, infer_bwd_binding};

use crate::{failure, on_devices, vector, weighted};

#[op_task(forward {
    let c = 2.0;
    let ramp[j: N] = float(j);
    let x[i] = c * x[i];
    y[i] = sum(|j: 0..=i| x[j] * ramp[j]) + c.powi(2).max(1.0) - -1.0;
})]
struct Ranges {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn temporaries_shadow_and_ranges_use_outer_indices() {
    on_devices(|| {
        assert_eq!(
            Ranges::new(&vector(&[1.0, 2.0, 3.0])?).apply()?.to_vec::<f32>()?,
            [5.0, 9.0, 21.0]
        );
        Ok(())
    });
}

#[op_task(forward {
    let counts[b: bins] = 0.0;
    counts[ids[..]] += 1.0;
    y[b] = counts[b];
    y[ids[..]] += weights[..];
    spread[2 * b + side[k]] += counts[b];
    total[] = sum(|..| weights[..]);
})]
struct Histogram {
    #[input([..], int)]
    ids: Tensor,
    #[input([..])]
    weights: Tensor,
    #[output([bins])]
    y: Tensor,
    #[output([2 * bins + 1])]
    spread: Tensor,
    #[output([])]
    total: Tensor,
    #[arg]
    bins: usize,
    #[arg(default = [0, 2])]
    side: [usize; 2],
}

#[test]
fn a_scatter_runs_over_every_index_that_appears() {
    on_devices(|| {
        let ids = Tensor::from_slice(&[1i32, 0, 1, 1], &[2, 2])?;
        let weights = Tensor::from_slice(&[10f32, 20.0, 30.0, 40.0], &[2, 2])?;
        let (y, spread, total) = Histogram::new(&ids, &weights, 2).apply()?;
        assert_eq!(y.to_vec::<f32>()?, [21.0, 83.0]);
        assert_eq!(spread.to_vec::<f32>()?, [1.0, 0.0, 4.0, 0.0, 3.0]);
        assert_eq!(total.item::<f32>()?, 100.0);
        Ok(())
    });
}

#[op_task(forward {
    r#type[b] = max(new[b], max[]) + if b.is_some() && b[b] > 0.0 { b[b] } else { mean.or(0.5) } * apply;
})]
struct Names {
    #[input([N])]
    new: Tensor,
    #[input([])]
    max: Tensor,
    #[weight([N])]
    b: Option<Tensor>,
    #[output([N])]
    r#type: Tensor,
    #[arg]
    apply: f32,
    #[arg]
    mean: Option<f32>,
}

#[test]
fn a_slot_may_have_any_ordinary_name() {
    on_devices(|| {
        let names = || Ok(Names::new(&vector(&[1.0, 5.0])?, &Tensor::full(&[], 2f32)?, 10.0));
        assert_eq!(names()?.apply()?.to_vec::<f32>()?, [7.0, 10.0]);
        assert_eq!(
            names()?.b(&vector(&[-1.0, 3.0])?).mean(1.0).apply()?.to_vec::<f32>()?,
            [12.0, 35.0]
        );
        Ok(())
    });
}

#[op_task(forward { y[i] = x[i + shift].or(0) * if i == 0 { 3 } else { 1 }; })]
struct Shift {
    #[input([N], any)]
    x: Tensor,
    #[output([N], any)]
    y: Tensor,
    #[arg(dynamic)]
    shift: i64,
}

#[test]
fn literals_adopt_the_type_of_any_slots() {
    on_devices(|| {
        assert_eq!(Shift::new(&vector(&[1.0, 2.5])?, 1).apply()?.to_vec::<f32>()?, [7.5, 0.0]);
        let large = (1i64 << 60) + 1;
        let x = Tensor::from_slice(&[large, 7], &[2])?;
        assert_eq!(Shift::new(&x, -1).apply()?.to_vec::<i64>()?, [0, large]);
        Ok(())
    });
}

#[op_task(
    forward {
        let inside[..] = abs(x[..]) <= 1.0;
        y[..] = round(x[..]) * gain[];
    },
    backward {
        let passed[..] = y.grad[..] * gain[];
        x.grad[..] = if inside[..] { passed[..] } else { 0.0 };
    }
)]
struct StraightThrough {
    #[input([..])]
    x: Tensor,
    #[weight([])]
    gain: Tensor,
    #[output([..])]
    y: Tensor,
}

#[test]
fn a_backward_block_overrules_only_the_slots_that_it_writes() {
    on_devices(|| {
        let variables = [vector(&[0.75, 2.25])?, Tensor::full(&[], 3f32)?];
        let (_, [x, gain]) = value_and_grad(&variables, |[x, gain]| {
            weighted(&StraightThrough::new(x, gain).apply()?, &[1.0, 10.0])
        })?;
        assert_eq!((x.to_vec::<f32>()?, gain.item::<f32>()?), (vec![3.0, 0.0], 21.0));
        Ok(())
    });
}

#[test]
fn aggregate_binds_a_gradient_for_each_expert_and_none_for_the_assignment() {
    on_devices(|| {
        let (gates, expert) = (Tensor::zeros(&[4, 2])?, Tensor::zeros(&[4, 3])?);
        let call = Aggregate::new(&gates, &Tensor::full(&[4, 2], 0i64)?, [&expert; 3]);
        let backward =
            infer_bwd_binding(&Aggregate::signature(TaskKind::Forward).unwrap(), &call.binding()?)?;
        assert_eq!(
            backward.tensors(SlotName::gradient_of("experts")),
            [2, 3, 4].map(ValueId::OperandGradient)
        );
        assert_eq!(backward.tensors(SlotName::gradient_of("assign")), []);
        Ok(())
    });
}

/// A filter whose taps are a setting.
#[op_task(require(taps.len() <= T, "too many taps"), forward {
    y[t] = sum(|k| taps[k] * x[t + k]) / float(taps.len());
})]
struct Smooth {
    #[input([T])]
    x: Tensor,
    #[output([T - taps.len() + 1])]
    y: Tensor,
    #[arg]
    taps: Vec<f32>,
}

#[test]
fn a_list_argument_has_a_length_that_an_index_can_run_over() {
    on_devices(|| {
        let x = vector(&[2.0, 4.0, 8.0])?;
        assert_eq!(Smooth::new(&x, [1.0, 3.0]).apply()?.to_vec::<f32>()?, [7.0, 14.0]);
        assert_eq!(Smooth::new(&x, [0.5]).apply()?.to_vec::<f32>()?, [1.0, 2.0, 4.0]);
        let message = failure(Smooth::new(&x, [1.0; 4]).apply());
        assert!(message.contains("too many taps") && message.contains("T = 3"), "{message}");
        Ok(())
    });
    optask::testing::check_op::<Smooth>().unwrap();
}
