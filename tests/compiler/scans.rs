//! Folds that become recurrences, and recurrences that run side by side.

use optask::__private::middle::{Gpu, Machine, Planning, Plans, with_planning};
use optask::prelude::*;
use optask::profile::{KernelRecord, dry_run};

use crate::{agree, agree_on, agree_under, assert_close, both_ways, normal, tensor};

/// The kernels of a function and its gradient, for inputs of these shapes.
pub fn kernels(
    shapes: &[&[usize]],
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Vec<KernelRecord> {
    let step = || {
        let inputs = shapes.iter().map(|shape| Tensor::randn(shape)).collect::<Result<Vec<_>>>()?;
        optask::eval(&inputs)?;
        optask::eval(&both_ways(&inputs, |inputs| Ok(vec![function(inputs)?]))?)
    };
    dry_run(step).unwrap().1.records().kernels.clone()
}

#[op_task(forward {
    let past[t: T] = sum(|j: 0..=t, d| x[j, d] * x[j, d]);
    let future[t: T, d] = sum(|j| if j > t + 1 && t % 3 != 0 { sin(x[j, d]) } else { 0.0 });
    y[t, d] = past[t] * 0.1 + future[t, d] + detach(max(|j: t..T| x[j, d]));
})]
struct Prefixes {
    #[input([T, D])]
    x: Tensor,
    #[output([T, D])]
    y: Tensor,
}

#[op_task(forward { y[t] = prod(|j: 0..t| x[j]); })]
struct EarlierProduct {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    y: Tensor,
}

/// None of these is the one before it and one more term.
#[op_task(forward {
    y[t] = sum(|j: 0..=t| x[j] * x[t - j]) + sum(|j| if j <= t + 2 { x[j] } else { 0.0 })
        + sum(|j| if j <= t && j > t - 20 { x[j] } else { 0.0 }) + sum(|j| if 2 * j <= t { x[j] } else { 0.0 });
})]
struct NoPrefixes {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    y: Tensor,
}

#[test]
fn a_fold_over_all_earlier_or_later_positions_costs_one_step_for_each() {
    agree(&[&[37, 3]], |x| Prefixes::new(&x[0]).apply());
    let x = normal(&[37, 3], 0);
    let column = |d: usize| Vec::from_iter(x.iter().skip(d).step_by(3).copied());
    let expected = (0..37 * 3).map(|at| {
        let (t, own) = (at / 3, column(at % 3));
        let past: f32 = x[..3 * (t + 1)].iter().map(|x| x * x).sum();
        let future: f32 = own.iter().skip(t + 2).filter(|_| t % 3 != 0).map(|x| x.sin()).sum();
        past * 0.1 + future + own[t..].iter().copied().fold(f32::MIN, f32::max)
    });
    let found = Prefixes::new(&tensor(&[37, 3], 0)).apply().unwrap().to_vec().unwrap();
    assert_close("prefixes", &found, &Vec::from_iter(expected), 2e-5);

    let x = normal(&[37], 0);
    let expected = (0..37usize).map(|t| {
        let windows = [&x[..(t + 3).min(37)], &x[t.saturating_sub(19)..=t], &x[..=t / 2]];
        (0..=t).map(|j| x[j] * x[t - j]).chain(windows.concat()).sum::<f32>()
    });
    let found = NoPrefixes::new(&tensor(&[37], 0)).apply().unwrap().to_vec().unwrap();
    assert_close("others", &found, &Vec::from_iter(expected), 2e-5);

    let operations =
        |kernels: Vec<KernelRecord>| kernels.iter().map(|it| it.operations).sum::<u64>();
    assert!(operations(kernels(&[&[1000, 3]], |x| Prefixes::new(&x[0]).apply())) < 200 * 3000);
    assert!(operations(kernels(&[&[1000]], |x| EarlierProduct::new(&x[0]).apply())) < 200 * 1000);
}

#[test]
fn a_running_product_has_a_gradient_at_zero_and_none_for_its_unread_factor() -> Result<()> {
    let x = Tensor::new([2f32, 3.0, 0.0, 5.0, f32::NAN])?;
    assert_eq!(EarlierProduct::new(&x).apply()?.to_vec::<f32>()?, [1.0, 2.0, 6.0, 0.0, 0.0]);
    let (_, dx) = value_and_grad(&x, |x| EarlierProduct::new(x).apply()?.sum())?;
    assert_eq!(dx.to_vec::<f32>()?, [1.0 + 3.0, 2.0, 6.0 + 30.0, 0.0, 0.0]);
    Ok(())
}

/// Starts again wherever `a` is exactly 2.
#[op_task(forward { y[n, t] = if a[n, t] == 2.0 { b[n, t] } else { b[n, t] + a[n, t] * y[n, t - 1].or(0.5) }; })]
struct Episodes {
    #[input([N, T])]
    a: Tensor,
    #[input([N, T])]
    b: Tensor,
    #[output([N, T])]
    y: Tensor,
}

fn episodes(x: &[Tensor]) -> Result<Tensor> {
    Episodes::new(&x[0], &x[1]).apply()
}

#[test]
fn a_gpu_runs_a_long_linear_recurrence_in_chunks_where_little_else_can_run() {
    let scans = |shape: &[usize]| {
        let planning = Planning::Listed(Plans::default(), Machine::Cuda(Gpu::H100));
        let listed = || with_planning(planning, || Ok(kernels(&[shape, shape], episodes)));
        let met = Device::Cpu.scope(listed).unwrap().1;
        ["y.chunk", "y.grad.chunk"].map(|array| met.iter().any(|it| it.name.contains(array)))
    };
    assert_eq!(scans(&[1, 1 << 16]), [true; 2]);
    assert_eq!([scans(&[1, 500]), scans(&[4096, 4096])], [[false; 2]; 2]);
}

#[test]
fn a_cpu_does_so_where_it_has_few_chains() {
    let scans = |shape: &[usize]| {
        let met = Device::Cpu.scope(|| Ok(kernels(&[shape, shape], episodes))).unwrap();
        ["y.chunk", "y.grad.chunk"].map(|array| met.iter().any(|it| it.formula().contains(array)))
    };
    assert_eq!(scans(&[2, 1 << 16]), [true; 2]);
    assert_eq!([scans(&[1, 500]), scans(&[64, 4096])], [[false; 2]; 2]);
}

#[test]
fn chunks_keep_the_accuracy_of_gates_near_one() {
    const SHAPE: [usize; 2] = [2, 5003];
    let gates = normal(&SHAPE, 0).into_iter().enumerate().map(|(at, noise)| match at {
        ..5003 => 1.0 - 3e-7,
        7000 => 2.0,
        9000.. => 0.9 * noise.tanh(),
        _ => (1.0 - 0.01 * noise.abs()).copysign(noise + 2.0),
    });
    let gates = Tensor::from_slice(&Vec::from_iter(gates), &SHAPE).unwrap();
    agree_on(&[gates, (tensor(&SHAPE, 1) + 0.5).unwrap()], |x| Ok(vec![episodes(x)?]));
}

#[test]
fn chunks_pass_on_what_is_not_finite_as_single_steps_do() -> Result<()> {
    const T: usize = 5003;
    let (mut a, mut b) = (vec![0.01f32; 2 * T], normal(&[2, T], 0));
    // Infinity outlasts tiny gates, changes sign, turns to NaN at a gate of 0, and ends with its episode.
    (b[100], a[700], a[1500], a[2500]) = (f32::INFINITY, -0.5, 0.0, 2.0);
    // A state of zero outlasts gates whose product overflows.
    (a[T], b[T]) = (2.0, 0.0);
    (T + 1..T + 1000).for_each(|at| (a[at], b[at]) = (1e10, 0.0));
    let run = || {
        episodes(&[Tensor::from_slice(&a, &[2, T])?, Tensor::from_slice(&b, &[2, T])?])?.to_vec()
    };
    assert_close("y", &run()?, &Device::Reference.scope(run)?, 2e-5);
    Ok(())
}

/// As in CTC, each step along `t` reads its neighbours along `s`. In `late`, that axis comes first.
#[op_task(forward {
    early[t, s] = x[t, s] + 0.5 * early[t - 1, s].or(0.0) + 0.4 * tanh(early[t - 1, s - 2].or(1.0));
    late[s, t] = x[t, s] + 0.99 * late[s + 1, t + 1].or(0.0) - 0.3 * sin(late[s, t + 2].or(0.0));
})]
struct Trellis {
    #[input([T, S])]
    x: Tensor,
    #[output([T, S])]
    early: Tensor,
    #[output([S, T])]
    late: Tensor,
}

#[test]
fn the_points_of_one_step_run_side_by_side() {
    let trellis = |x: &[Tensor]| Trellis::new(&x[0]).apply().map(|(early, late)| vec![early, late]);
    agree_under(2, &[tensor(&[270, 19], 0)], trellis);
}

/// Compositing, and a recurrence that is not linear, both along their last axis.
#[op_task(forward {
    let alpha[p, g] = sigmoid(x[p] * w[g] - 2.0);
    let light[p, g: G] = light[p, g - 1].or(1.0) * (1.0 - alpha[p, g - 1].or(0.0));
    y[p] = sum(|g| light[p, g] * alpha[p, g]);
    h[p, g] = tanh(h[p, g - 1].or(0.0) + x[p] - w[g]);
})]
struct Layers {
    #[input([P])]
    x: Tensor,
    #[input([G])]
    w: Tensor,
    #[output([P])]
    y: Tensor,
    #[output([P, G])]
    h: Tensor,
}

#[test]
fn a_recurrence_gets_a_free_axis_last_unless_its_layout_is_fixed() {
    let inputs = [tensor(&[21], 0), tensor(&[13], 1)];
    agree_on(&inputs, |x| Layers::new(&x[0], &x[1]).apply().map(|(y, h)| vec![y, h]));
    let kernels = kernels(&[&[300], &[100]], |x| Ok(Layers::new(&x[0], &x[1]).apply()?.0));
    let text = String::from_iter(kernels.iter().map(KernelRecord::formula));
    assert!(text.contains("light[g, p] = ") && !text.contains("light[p, g]"), "{text}");
}

/// Its readers take a state at their own step, sum over the steps, or look back.
#[op_task(forward {
    let state[t, d, e] = sigmoid(k[t, d]) * state[t - 2, d, e].or(0.0) + k[t, d] * v[t, e];
    let later[t, d, e] = 0.5 * later[t + 1, d, e].or(0.0) + a[e, d] * v[t, e];
    let most[d, e] = max(|t| later[t, d, e]);
    y[t, e] = sum(|d| k[t, d] * state[t, d, e] + later[t - 1, d, e].or(0.0) * most[d, e]);
})]
struct States {
    #[input([T, D])]
    k: Tensor,
    #[input([T, E])]
    v: Tensor,
    #[input([E, D])]
    a: Tensor,
    #[output([T, E])]
    y: Tensor,
}

#[op_task(forward {
    let state[t, d, e] = state[t - 1, d, e].or(0.0) + k[t, d] * v[t, e];
    y[t, e] = sum(|d| k[t, d] * state[t, d, e]);
})]
struct LinearAttention {
    #[input([T, D])]
    k: Tensor,
    #[input([T, E])]
    v: Tensor,
    #[output([T, E])]
    y: Tensor,
}

#[test]
fn a_state_that_is_read_step_by_step_takes_the_memory_of_a_few_steps() {
    agree(&[&[271, 9], &[271, 19], &[19, 9]], |x| States::new(&x[0], &x[1], &x[2]).apply());
    let attend = |x: &[Tensor]| LinearAttention::new(&x[0], &x[1]).apply();
    agree(&[&[271, 9], &[271, 19]], attend);

    let step = || {
        let inputs = [Tensor::randn(&[4096, 64])?, Tensor::randn(&[4096, 64])?];
        optask::eval(&inputs)?;
        optask::eval(&both_ways(&inputs, |x| Ok(vec![attend(x)?]))?)
    };
    let tensor_bytes = 4096 * 64 * 4;
    assert!(Device::Cpu.scope(|| dry_run(step)).unwrap().1.peak_bytes() < 16 * tensor_bytes);
}

#[op_task(forward { y[t] = y[t - 1].or(0.0) + x[t]; })]
struct RunningSum {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    y: Tensor,
}

#[test]
fn a_long_running_sum_never_moves_against_a_term() {
    let mut x = normal(&[2500], 0);
    x.iter_mut().for_each(|term| *term = term.max(0.0));
    let y = RunningSum::new(&Tensor::from_slice(&x, &[2500]).unwrap()).apply().unwrap();
    let y = y.to_vec::<f32>().unwrap();
    assert!((1..2500).all(|t| if x[t] == 0.0 { y[t] == y[t - 1] } else { y[t] >= y[t - 1] }));
    let total = x.iter().map(|&term| f64::from(term)).sum::<f64>() as f32;
    assert_close("the total", &y[2499..], &[total], 2e-5);
}

#[test]
fn a_sum_over_the_steps_of_a_recurrence_may_be_read_beside_it() {
    agree(&[&[2, 300, 128]], |x| x[0].cumsum(1)?.mean_over(&[1])?.sin());
}
