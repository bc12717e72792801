//! Each kind of slot and each form of body: its value by arithmetic, then the checker for its first
//! and second derivatives and for the default device.

use optask::Operator;
use optask::prelude::*;
use optask::testing::check_op;

use crate::{
    assert_refused, assert_values, assert_with_gradients, counting, integers, on_devices, tensor,
    vector,
};

/// Runs `meaning` on the reference device, and the checker, which must leave nothing out.
#[track_caller]
fn check<O: Operator>(meaning: impl FnOnce() -> Result<()>) {
    Device::Reference.scope(meaning).unwrap();
    let report = check_op::<O>().unwrap();
    assert!(report.gradients() >= 4 && report.notes().next().is_none(), "{report}");
}

#[op_task(forward {
    y[n] = sum(|l| if l % 2 == 0 { xs[l, n] * xs[l, n] } else { xs[l, n] }) * gain[n].or(2.0)
        + if gain.is_some() { 0.0 } else { shift.or(1.0) };
    powers[p, n] = powi(y[n], p + 1) * factors[p].or(1.0);
})]
struct Lists {
    #[input([L, N])]
    xs: Vec<Tensor>,
    #[weight([N])]
    gain: Option<Tensor>,
    #[output([N])]
    y: Tensor,
    #[output([2, N])]
    powers: Vec<Tensor>,
    #[arg]
    shift: Option<f32>,
    #[arg(default = [0.5])]
    factors: Vec<f32>,
}

#[test]
fn optional_and_variadic_slots_and_arguments() {
    check::<Lists>(|| {
        let xs = [vector(&[3.0]), vector(&[4.0])];
        let (y, powers) = Lists::new(&xs).apply()?;
        assert_values(&Tensor::concat(&[&[y], &powers[..]].concat(), 0)?, &[27.0, 13.5, 729.0]);
        assert_values(&Lists::new(&xs).shift(5.0).apply()?.0, &[31.0]);
        assert_values(&Lists::new(&xs).gain(&vector(&[-1.0])).apply()?.0, &[-13.0]);
        Ok(())
    });
}

#[op_task(forward {
    y[n, ..] = if keep[n] { x[n, ..] * x[n, ..] * scale[n] * float(counts[n]) } else { frozen[n, ..] * x[n, ..] };
    rounded[n, ..] = y[n, ..];
    signs[n, ..] = int(sign(y[n, ..]));
    total[] = sum(|n, ..| y[n, ..]);
})]
struct Types {
    #[input([N, ..])]
    x: Tensor,
    #[input([N, ..], untrainable, broadcast)]
    frozen: Tensor,
    #[weight([N], f32, broadcast)]
    scale: Tensor,
    #[input([N], bool)]
    keep: Tensor,
    #[input([N], u8)]
    counts: Tensor,
    #[output([N, ..])]
    y: Tensor,
    #[output([N, ..], bf16)]
    rounded: Tensor,
    #[output([N, ..], i32)]
    signs: Tensor,
    #[output([], untrainable)]
    total: Tensor,
}

#[test]
fn fixed_types_broadcasting_and_untrainable_slots() {
    check::<Types>(|| {
        let (keep, counts, frozen) =
            (tensor(&[true, false], &[2]), tensor(&[1u8, 9], &[2]), vector(&[-1.0]));
        let apply = |x: &_, scale: &_| Types::new(x, &frozen, scale, &keep, &counts).apply();
        let inputs = [vector(&[1.0, 2.0]), vector(&[257.0])];
        let (_, rounded, signs, _) = apply(&inputs[0], &inputs[1])?;
        assert_values(&rounded, &[256.0, -2.0]);
        assert_eq!(signs.to_vec::<i32>()?, [1, -1]);
        let with_total =
            |[x, scale]: &[Tensor; 2]| apply(x, scale).and_then(|(y, _, _, total)| y + total);
        assert_with_gradients(inputs, with_total, &[512.0, 253.0], [&[514.0, -1.0], &[1.0]]);
        Ok(())
    });
}

#[op_task(forward { y[i] = x[(i + shift) % N] * x[i] * (1.0 + noise[i]); })]
struct Rotated {
    #[input([N])]
    x: Tensor,
    #[random([N])]
    noise: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(dynamic)]
    shift: i64,
}

#[test]
fn dynamic_arguments_and_random_slots() {
    check::<Rotated>(|| {
        let rotated = |x: &Tensor, shift| {
            optask::seed(5);
            Rotated::new(x, shift).apply()
        };
        let (x, noise) = (counting(&[3]), rotated(&Tensor::ones(&[3])?, 0)?);
        assert_values(&(rotated(&x, 1)? / &noise)?, &[2.0, 6.0, 3.0]);
        assert_values(&(rotated(&x, -1)? / &noise)?, &[3.0, 2.0, 6.0]);
        Ok(())
    });
}

#[op_task(require(stride >= 1), forward {
    y[n, o, t] = bias[o].or(0.0) + sum(|c, k| x[n, c, t * stride + k - pad].or(0.0) * w[o, c, k]);
})]
struct Conv1d {
    #[input([N, C, T])]
    x: Tensor,
    #[weight([O, C, K])]
    w: Tensor,
    #[weight([O])]
    bias: Option<Tensor>,
    #[output([N, O, (T + 2 * pad - K) / stride + 1])]
    y: Tensor,
    #[arg(default = 1)]
    stride: usize,
    #[arg(default = 0)]
    pad: usize,
}

#[test]
fn strided_and_padded_indices_with_computed_extents() {
    check::<Conv1d>(|| {
        let conv = |stride| {
            Conv1d::new(&counting(&[1, 1, 4]), &counting(&[1, 1, 2])).stride(stride).pad(1).apply()
        };
        assert_values(&conv(2)?, &[2.0, 8.0, 4.0]);
        assert_refused(conv(0), "the requirement `stride >= 1` fails");
        Ok(())
    });
}

#[op_task(forward {
    y[d] = x[d / 2] * x[d % N] + x[N - 1 - d].or(-1.0) * pairs[2 * (d / 2) + 1] + square[d / 2, d / 2] * x[(d * d) % N];
})]
struct OddIndices {
    #[input([N])]
    x: Tensor,
    #[input([2 * N])]
    pairs: Tensor,
    #[input([N, N])]
    square: Tensor,
    #[output([2 * N])]
    y: Tensor,
}

#[test]
fn divided_reversed_diagonal_and_quadratic_indices() {
    check::<OddIndices>(|| {
        let y = OddIndices::new(&counting(&[2]), &counting(&[4]), &counting(&[2, 2])).apply()?;
        assert_values(&y, &[1.0 + 4.0 + 1.0, 2.0 + 2.0 + 2.0, 2.0 - 4.0 + 4.0, 4.0 - 4.0 + 8.0]);
        Ok(())
    });
}

#[op_task(forward {
    let weights[v] = exp(base[v]);
    weights[ids[n]] += x[n] * x[n];
    y[v] = base[v];
    y[ids[n]] += x[n] / weights[ids[n]];
    y[v] += weights[v] * x[ids[v].or(0)].or(3.0);
})]
struct Scatters {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[input([V])]
    base: Tensor,
    #[output([V])]
    y: Tensor,
}

#[test]
fn scatters_and_indices_that_are_data() {
    check::<Scatters>(|| {
        let y =
            Scatters::new(&counting(&[2]), &integers(&[2, 2]), &Tensor::zeros(&[3])?).apply()?;
        assert_values(&y, &[3.0, 3.0, 0.5 + 6.0]);
        Ok(())
    });
}

#[op_task(require(N >= 1), forward {
    y[i] = sum(|j: 0..i + 1| prod(|k: j..i + 1| x[k])) + max(|j: i..N| x[j] * mean(|k| x[k]));
    nearest[i] = x[argmin(|j| abs(x[j] - 2.0 * x[i]))] * min(|j, k| x[j] * x[k] + float(j));
})]
struct Nested {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([N])]
    nearest: Tensor,
}

#[test]
fn nested_reductions_over_explicit_ranges() {
    Device::Reference
        .scope(|| {
            let (y, nearest) = Nested::new(&vector(&[2.0, 3.0, 1.0])).apply()?;
            assert_values(&y, &[2.0 + 6.0, 9.0 + 6.0, 10.0 + 2.0]);
            assert_values(&nearest, &[6.0, 6.0, 4.0]);
            Ok(())
        })
        .unwrap();
    let report = check_op::<Nested>().unwrap();
    assert_eq!(Vec::from_iter(report.notes()), ["found no empty call that it accepts"]);
}

#[op_task(forward {
    y[n] = if n > 0 && x[n - 1] > 0.0 { ln(x[n - 1]) * x[n] } else if !is_nan(x[n]) || x[n + 1] > 0.0 {
        x[n].abs().sqrt() * detach(x[n])
    } else {
        PI
    };
})]
struct Selections {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn selections_short_circuit_and_detach_passes_no_gradient() {
    check::<Selections>(|| {
        let select = |[x]: &[Tensor; 1]| Selections::new(x).apply();
        assert_with_gradients(
            [vector(&[-4.0, 1.0, 5.0])],
            select,
            &[-8.0, 1.0, 0.0],
            [&[1.0, 5.5, 0.0]],
        );
        Ok(())
    });
}

#[op_task(forward {
    smooth[n] = expm1(x[n]) + ln1p(x[n] * x[n]) + rsqrt(3.0 + sin(x[n])) + erf(cos(x[n]))
        + tanh(x[n]) * sigmoid(x[n]) + powf(2.5 + x[n], x[n]) + powi(3.0 + x[n], -2);
    stepped[n] = x[n] * (floor(x[n]) + ceil(x[n]) + round(x[n]) + sign(x[n]))
        + clamp(x[n], -0.5, 0.25 * x[n] + 0.5) * x[n].max(0.0) + min(x[n], -x[n]);
})]
struct Functions {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    smooth: Tensor,
    #[output([N])]
    stepped: Tensor,
}

#[test]
fn every_function() {
    check::<Functions>(|| {
        let (smooth, stepped) = Functions::new(&vector(&[0.0, 2.5])).apply()?;
        assert_values(
            &smooth.slice(0, 0..1)?,
            &[3f32.sqrt().recip() + 0.842_700_8 + 1.0 + 1.0 / 9.0],
        );
        assert_values(&stepped, &[0.0, 2.5 * 8.0 + 1.125 * 2.5 - 2.5]);
        Ok(())
    });
}

/// Its written gradient for `x` is the true one, and that of `gain` is derived.
#[op_task(
    forward {
        let e[n] = exp(x[ids[n]]);
        y[n] = e[n] * gain[n] * gain[n];
    },
    backward {
        let scaled[n] = y.grad[n] * gain[n] * gain[n];
        x.grad[ids[n]] += scaled[n] * e[n];
    }
)]
struct Written {
    #[input([V])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[weight([N], broadcast)]
    gain: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn a_backward_block_with_temporaries_and_a_scatter() {
    check::<Written>(|| {
        let apply = |[x, gain]: &[Tensor; 2]| Written::new(x, &integers(&[1, 1]), gain).apply();
        assert_with_gradients(
            [Tensor::zeros(&[2])?, vector(&[3.0])],
            apply,
            &[9.0; 2],
            [&[0.0, 18.0], &[12.0]],
        );
        Ok(())
    });
}

#[op_task(forward {
    let s[.., i, j] = if causal && j > i { -INFINITY } else { sum(|d| q[.., i, d] * k[.., j, d]) / sqrt(float(D)) };
    let top[.., i] = detach(max(|j| s[.., i, j]));
    let p[.., i, j] = exp(s[.., i, j] - top[.., i]);
    let total[.., i] = sum(|j| p[.., i, j]);
    y[.., i, e] = sum(|j| p[.., i, j] * v[.., j, e]) / total[.., i];
})]
struct PlainAttention {
    #[input([.., T, D])]
    q: Tensor,
    #[input([.., S, D])]
    k: Tensor,
    #[input([.., S, E])]
    v: Tensor,
    #[output([.., T, E])]
    y: Tensor,
    #[arg(default = false)]
    causal: bool,
}

#[test]
fn attention_as_a_user_writes_it() -> Result<()> {
    let shape = [1, 2, 5, 3];
    let [q, k, v] =
        [1.0, 2.0, 3.0].map(|speed| (counting(&shape) * speed).and_then(|x| x.sin()).unwrap());
    let own = PlainAttention::new(&q, &k, &v).causal(true).apply()?;
    let standard = optask::ops::Attention::new(&q, &k, &v).causal(true).apply()?;
    assert!((own - standard)?.abs()?.max()?.item::<f32>()? < 2e-6);
    check_op::<PlainAttention>().map(drop)
}

#[test]
fn gradients_of_gradients_run_to_any_order() {
    fn derivative(x: &Tensor, order: usize) -> Result<Tensor> {
        match order {
            0 => (x.sin()? * x)?.sum(),
            _ => value_and_grad(x, |x| derivative(x, order - 1))?.1.sum(),
        }
    }
    on_devices(|| {
        let (x, (sin, cos)) = (vector(&[0.5]), 0.5f32.sin_cos());
        assert_values(&derivative(&x, 2)?, &[2.0 * cos - 0.5 * sin]);
        assert_values(&derivative(&x, 3)?, &[-3.0 * sin - 0.5 * cos]);
        Ok(())
    });
}
