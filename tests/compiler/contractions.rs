//! A sum of products costs what its best spelling does, and large temporaries are not stored.

use optask::__private::middle::{Gpu, Machine, Planning, Plans, with_planning};
use optask::ops::{LayerNorm, RmsNorm};
use optask::prelude::*;
use optask::profile::{capture, dry_run};

use crate::stages::CPU;
use crate::{agree, agree_on, assert_close, both_ways, tensor};

pub type Function = fn(&[Tensor]) -> Result<Tensor>;

/// Declares an operator with a body, float inputs, perhaps integer ones, and an output `y`.
macro_rules! operator {
    ($name:ident($($float:ident $shape:tt),* $(; $int:ident $ids:tt)?) -> $out:tt { $($body:tt)* }) => {
        #[op_task(forward { $($body)* })]
        struct $name {
            $(#[input($shape)] $float: Tensor,)*
            $(#[input($ids, int)] $int: Tensor,)?
            #[output($out)]
            y: Tensor,
        }
    };
}
pub(crate) use operator;

/// Floats of these shapes, and then any ids: their shape, and what they are below.
pub fn inputs(shapes: &[&[usize]], ids: Option<(&[usize], usize)>) -> Result<Vec<Tensor>> {
    let floats = shapes.iter().map(|shape| Tensor::randn(shape));
    let ids = ids.map(|(shape, count)| (Tensor::rand(shape)? * count as f32)?.cast(DType::I64));
    let all: Vec<_> = floats.chain(ids).collect::<Result<_>>()?;
    optask::eval(&all).map(|()| all)
}

/// The estimated seconds and the planned bytes of a forward with its backward. The memory is that of
/// the kernels for `machine`, with the workspaces that this processor would need.
pub fn cost(
    machine: Machine,
    make: impl Fn() -> Result<Vec<Tensor>>,
    function: Function,
) -> (f64, f64) {
    let run = || {
        let (inputs, mut results) = (make()?, Vec::new());
        let gradients = optask::__private::seeded_gradients(&inputs, |inputs| {
            let y = results.push_mut(function(inputs)?).clone();
            let dy = Tensor::randn(y.shape())?.cast(y.dtype())?;
            dy.eval().map(|()| vec![(y, dy)])
        })?;
        results.extend(gradients.into_iter().flatten());
        with_planning(Planning::Listed(Plans::default(), machine), || optask::eval(&results))
    };
    let (((), kernels), plan) = Device::Cpu.scope(|| dry_run(run)).unwrap();
    let seconds = kernels.iter().map(|it| it.calls as f64 * it.listed.as_ref().unwrap().1).sum();
    (seconds, plan.peak_bytes() as f64)
}

/// On both machines, `spelling` is estimated to take at most half as long again as `best`.
#[track_caller]
pub fn costs_like(
    shapes: &[&[usize]],
    ids: Option<(&[usize], usize)>,
    spelling: Function,
    best: Function,
) {
    for (name, machine) in [("CPU", CPU), ("GPU", Machine::Cuda(Gpu::H100))] {
        let [own, least] = [spelling, best].map(|it| cost(machine, || inputs(shapes, ids), it));
        assert!(own.0 <= 1.5 * least.0 && own.1 <= 2.0 * least.1, "{name}: {own:?} and {least:?}");
    }
}

/// The kernels of a forward with its backward on the CPU, as text.
fn kernels_of(inputs: &[Tensor], function: Function) -> String {
    let run = || {
        let inputs =
            inputs.iter().map(|it| it.to_device(Device::Cpu)).collect::<Result<Vec<_>>>()?;
        optask::eval(&both_ways(&inputs, |x| Ok(vec![function(x)?]))?)
    };
    let ((), seen) = Device::Cpu.scope(|| capture(run)).unwrap();
    seen.records().kernels.iter().map(|kernel| kernel.formula()).collect()
}

/// Inputs that are small enough for the reference are large enough for the rewrites that make arrays of these `names`.
#[track_caller]
pub fn assert_has(inputs: &[Tensor], function: Function, names: &[&str]) {
    let kernels = kernels_of(inputs, function);
    assert!(names.iter().all(|name| kernels.contains(name)), "{kernels}");
}

/// The results of two functions on the current device, where the reference would be too slow.
#[track_caller]
fn agree_with(inputs: &[Tensor], functions: [Function; 2]) {
    let [actual, expected] = functions.map(|function| {
        let results = both_ways(inputs, |x| Ok(vec![function(x)?])).unwrap();
        optask::eval(&results).unwrap();
        Vec::from_iter(results.iter().map(|it| it.to_vec::<f32>().unwrap()))
    });
    assert_eq!(actual.len(), expected.len());
    actual.iter().zip(&expected).for_each(|(a, b)| assert_close("a result", a, b, 2e-5));
}

operator!(Chain(a[I, J], b[J, K], c[K, L]) -> [I, L] { y[i, l] = sum(|j, k| a[i, j] * b[j, k] * c[k, l]); });
operator!(ChainByLet(a[I, J], b[J, K], c[K, L]) -> [I, L] {
    let all[i, j, k, l] = c[k, l] * a[i, j] * b[j, k];
    y[i, l] = sum(|j, k| all[i, j, k, l]);
});
operator!(ChainAdded(a[I, J], b[J, K], c[K, L]) -> [I, L] { y[i, l] += a[i, j] * b[j, k] * c[k, l]; });
operator!(Ordered(a[I, I], b[I, I], c[I, I]) -> [I, I] {
    y[i, l] = sum(|j: 0..i| sum(|k: 0..j| a[i, j] * b[j, k] * c[k, l]));
});
operator!(OrderedFlat(a[I, I], b[I, I], c[I, I]) -> [I, I] {
    y[i, l] = sum(|j, k| if j < i && k < j { a[i, j] * b[j, k] * c[k, l] } else { 0.0 });
});

#[test]
fn a_chain_is_contracted_from_its_narrow_end() {
    let spellings: [Function; 3] = [
        |x| Chain::new(&x[0], &x[1], &x[2]).apply(),
        |x| ChainByLet::new(&x[0], &x[1], &x[2]).apply(),
        |x| ChainAdded::new(&x[0], &x[1], &x[2]).apply(),
    ];
    for spelling in spellings {
        let (square, left, right) = (&[2048, 2048][..], &[64, 2048][..], &[2048, 64][..]);
        costs_like(&[left, square, square], None, spelling, |x| x[0].matmul(&x[1])?.matmul(&x[2]));
        costs_like(&[square, square, right], None, spelling, |x| x[0].matmul(&x[1].matmul(&x[2])?));
    }
}

#[test]
fn a_term_that_a_mask_leaves_out_adds_no_nan_in_any_order() {
    // No term has `j` at 0, since no `k` is below it.
    let mut a = crate::normal(&[33, 33], 0);
    a[20 * 33] = f32::INFINITY;
    let x =
        [Tensor::from_slice(&a, &[33, 33]).unwrap(), tensor(&[33, 33], 1), tensor(&[33, 33], 2)];
    let flat = OrderedFlat::new(&x[0], &x[1], &x[2]).apply().unwrap().to_vec::<f32>().unwrap();
    let nested = Device::Reference.scope(|| {
        let x = x.each_ref().map(|it| it.to_device(Device::Reference).unwrap());
        Ordered::new(&x[0], &x[1], &x[2]).apply()?.to_vec::<f32>()
    });
    assert!(flat.iter().all(|value| value.is_finite()));
    assert_close("y", &flat, &nested.unwrap(), 2e-5);
}

operator!(LinearAttention(q[T, E], k[T, E], v[T, D]) -> [T, D] {
    y[i, d] = sum(|j| sum(|e| q[i, e] * k[j, e]) * v[j, d]);
});
operator!(Normalised(q[T, E], k[T, E], v[T, D]) -> [T, D] {
    let s[i, j] = sum(|e| exp(q[i, e]) * exp(k[j, e])) * 0.125;
    y[i, d] = sum(|j| s[i, j] * v[j, d]) / sum(|j| s[i, j]);
});
operator!(NormalisedByState(q[T, E], k[T, E], v[T, D]) -> [T, D] {
    let state[e, d] = sum(|j| exp(k[j, e]) * v[j, d]);
    let total[e] = sum(|j| exp(k[j, e]));
    y[i, d] = sum(|e| exp(q[i, e]) * state[e, d]) / sum(|e| exp(q[i, e]) * total[e]);
});
operator!(Latent(p[H, T], c[T, R], w[H, D, R]) -> [H, D] {
    y[h, d] = sum(|j| p[h, j] * sum(|r| c[j, r] * w[h, d, r]));
});
operator!(Absorbed(p[H, T], c[T, R], w[H, D, R]) -> [H, D] {
    y[h, d] = sum(|r| sum(|j| p[h, j] * c[j, r]) * w[h, d, r]);
});

#[test]
fn nested_sums_take_the_cheapest_order_both_ways() {
    let by_state: Function = |x| x[0].matmul(&x[1].permute(&[1, 0])?.matmul(&x[2])?);
    let spellings: [[Function; 2]; 3] = [
        [|x| LinearAttention::new(&x[0], &x[1], &x[2]).apply(), by_state],
        [|x| x[0].linear(&x[1], None)?.matmul(&x[2]), by_state],
        [
            |x| Normalised::new(&x[0], &x[1], &x[2]).apply(),
            |x| NormalisedByState::new(&x[0], &x[1], &x[2]).apply(),
        ],
    ];
    for [nested, best] in spellings {
        costs_like(&[&[16384, 64][..]; 3], None, nested, best);
        let x = inputs(&[&[513, 10][..]; 3], None).unwrap();
        assert_has(&x, nested, &[".inner"]);
        // The reference would take quadratic time.
        let spelling = |device| if device == Device::Reference { best } else { nested };
        agree_on(&x, |x| Ok(vec![spelling(Device::current()?)(x)?]));
    }
    costs_like(
        &[&[64, 4096], &[4096, 512], &[64, 128, 512]],
        None,
        |x| Latent::new(&x[0], &x[1], &x[2]).apply(),
        |x| Absorbed::new(&x[0], &x[1], &x[2]).apply(),
    );
}

operator!(Overlap(a[N, K], b[N, K], u[M, K], v[M, K]) -> [] {
    y[] = sum(|n, m| sum(|k| a[n, k] * u[m, k]) * sum(|k| b[n, k] * v[m, k]));
});
operator!(Gaps(a[T], v[T, D]) -> [T, D] {
    let gap[i, j] = a[i] - a[j];
    y[i, d] = sum(|j| gap[i, j] * v[j, d]);
});
operator!(Earlier(q[T, E], k[T, E], v[T, D]) -> [T, D] {
    y[i, d] = sum(|j| sum(|e: 0..min(j, E)| q[i, e] * k[j, e]) * v[j, d]);
});

#[test]
fn merging_sums_neither_cancels_nor_hides_a_nan() -> Result<()> {
    // Each inner sum is 8 or 16, exactly, from terms that are thousands of times as large.
    let rows = |row: [f32; 2]| Tensor::from_slice(&row.repeat(8 * 1024), &[1024, 16]);
    let (a, b, u) = (rows([5001.0, 5000.0])?, rows([7003.0, 7001.0])?, rows([1.0, -1.0])?);
    let v = rows([1.0, -1.0])?;
    let overlap = Overlap::new(&a, &b, &u, &v).apply()?.to_vec::<f32>()?;
    assert_close("the overlap", &overlap, &[128.0 * 1024.0 * 1024.0], 2e-5);

    let (a, v) = (Tensor::from_slice(&[12345.678f32; 1024], &[1024])?, tensor(&[1024, 16], 3));
    assert!(Gaps::new(&a, &v).apply()?.to_vec::<f32>()?.iter().all(|&it| it == 0.0));

    // The inner sum is empty for the first `j`, and that 0 still multiplies.
    let mut v = crate::normal(&[1024, 4], 2);
    v[..4].fill(f32::NAN);
    let (q, k, v) =
        (tensor(&[1024, 16], 0), tensor(&[1024, 16], 1), Tensor::from_slice(&v, &[1024, 4])?);
    assert!(Earlier::new(&q, &k, &v).apply()?.to_vec::<f32>()?.iter().all(|it| it.is_nan()));
    Ok(())
}

operator!(Gated(a[N, N, C], g[N, N, C]) -> [N, N, C] {
    y[i, j, c] = sum(|k| sigmoid(g[i, k, c]) * a[i, k, c] * sigmoid(a[j, k, c]) * g[j, k, c]);
});

#[test]
fn gates_are_computed_once_and_any_axis_may_be_last() {
    let (flat, composed): (Function, Function) = (
        |x| Gated::new(&x[0], &x[1]).apply(),
        |x| {
            let left = (x[1].sigmoid()? * &x[0])?.permute(&[2, 0, 1])?;
            left.matmul(&(x[0].sigmoid()? * &x[1])?.permute(&[2, 1, 0])?)?.permute(&[1, 2, 0])
        },
    );
    costs_like(&[&[256, 256, 64][..]; 2], None, flat, composed);
    let batched = |shape: &'static [usize]| move || inputs(&[shape; 2], None);
    let first = cost(CPU, batched(&[64, 256, 256]), |x| x[0].matmul(&x[1]));
    assert!(cost(CPU, batched(&[256, 256, 64]), flat).0 < 2.5 * first.0);
    agree(&[&[33, 33, 5][..]; 2], flat);
}

operator!(Complex(a[I, K], b[K, J], c[I, K], d[K, J]) -> [I, J] {
    y[i, j] = sum(|k| a[i, k] * b[k, j] - c[i, k] * d[k, j]);
});
operator!(Blended(x[P, K], at[N, M], w[O, M, K]; ids[N, M]) -> [N, O] {
    y[n, o] = sum(|m, k| w[o, m, k] * ((1.0 - at[n, m]) * x[ids[n, m], k] + at[n, m] * x[ids[n, m] + 1, k]));
});
operator!(BlendedByLet(x[P, K], at[N, M], w[O, M, K]; ids[N, M]) -> [N, O] {
    let sample[n, m, k] = (1.0 - at[n, m]) * x[ids[n, m], k] + at[n, m] * x[ids[n, m] + 1, k];
    y[n, o] = sum(|m, k| w[o, m, k] * sample[n, m, k]);
});
operator!(Coded(x[N, K], book[C], scale[O]; codes[O, K]) -> [N, O] {
    y[n, o] = sum(|k| x[n, k] * book[codes[o, k]] * scale[o]);
});
operator!(CodedByLet(x[N, K], book[C], scale[O]; codes[O, K]) -> [N, O] {
    let w[o, k] = book[codes[o, k]] * scale[o];
    y[n, o] = sum(|k| x[n, k] * w[o, k]);
});

#[test]
fn several_products_and_computed_operands_are_matrix_products_both_ways() {
    costs_like(
        &[&[1024, 1024][..]; 4],
        None,
        |x| Complex::new(&x[0], &x[1], &x[2], &x[3]).apply(),
        |x| x[0].matmul(&x[1])? - x[2].matmul(&x[3])?,
    );
    costs_like(
        &[&[1024, 1024], &[16], &[1024]],
        Some((&[1024, 1024], 16)),
        |x| Coded::new(&x[0], &x[1], &x[2], &x[3]).apply(),
        |x| CodedByLet::new(&x[0], &x[1], &x[2], &x[3]).apply(),
    );
    let blended: [Function; 2] = [
        |x| Blended::new(&x[0], &x[1], &x[2], &x[3]).apply(),
        |x| BlendedByLet::new(&x[0], &x[1], &x[2], &x[3]).apply(),
    ];
    let shapes: [&[usize]; 3] = [&[4096, 128], &[4096, 8], &[256, 8, 128]];
    costs_like(&shapes, Some((&[4096, 8], 4095)), blended[0], blended[1]);
    let x = inputs(&[&[9, 33], &[33, 5], &[17, 5, 33]], Some((&[33, 5], 8))).unwrap();
    agree_on(&x, |x| Ok(vec![blended[0](x)?]));
}

operator!(Distances(a[N, K], s[K]) -> [N, N] { y[i, j] = sqrt(sum(|k| powi(a[i, k] * s[k] - a[j, k] * s[k], 2))); });
operator!(TwoMasked(g[K], a[N, K], b[N, K]) -> [N, N] {
    y[i, j] = sum(|k| g[k] * (if a[i, k] > 0.0 { a[i, k] * b[j, k] } else { 0.0 } + if a[j, k] > 0.0 { b[i, k] * a[j, k] } else { 0.0 }));
});

#[test]
fn taking_sums_apart_neither_cancels_nor_hides_a_nan() {
    let (a, s) = ((tensor(&[128, 64], 0) + 300.0).unwrap(), Tensor::full(&[64], 1.5f32).unwrap());
    let (points, found) = (a.to_vec::<f32>().unwrap(), Distances::new(&a, &s).apply().unwrap());
    let distance = |at: usize| {
        let gaps = (0..64).map(|k| 1.5 * (points[at / 128 * 64 + k] - points[at % 128 * 64 + k]));
        gaps.map(|gap| gap * gap).sum::<f32>().sqrt()
    };
    let (found, expected) =
        (found.to_vec::<f32>().unwrap(), Vec::from_iter((0..128 * 128).map(distance)));
    assert_close("distances", &found, &expected, 2e-5);

    let mut g = crate::normal(&[33], 1);
    g[3] = f32::NAN;
    let (g, a, b) =
        (Tensor::from_slice(&g, &[33]).unwrap(), tensor(&[128, 33], 2), tensor(&[128, 33], 3));
    let found = TwoMasked::new(&g, &a, &b).apply().unwrap().to_vec::<f32>().unwrap();
    assert!(found.iter().all(|value| value.is_nan()));
}

#[test]
fn a_product_is_centred_before_it_is_summed() -> Result<()> {
    let (x, w) = ((tensor(&[4096, 8], 0) + 100.0)?, tensor(&[8, 128], 1));
    let (weights, centre) = (Tensor::ones(&[8, 4096])?, (x.matmul(&w)?.mean_over(&[0])? * -1.0)?);
    optask::eval([&x, &weights, &centre])?;
    let centred = || x.matmul(&w)? + &centre;
    let pooled = weights.matmul(&centred()?)?.to_vec::<f32>()?;
    let rows = centred()?.to_vec::<f32>()?;
    for (column, found) in pooled[..128].iter().enumerate() {
        let expected: f64 = rows.iter().skip(column).step_by(128).map(|&it| f64::from(it)).sum();
        // The terms are near 3, and would be near 300 before they are centred.
        assert!((f64::from(*found) - expected).abs() < 5e-3, "{found} for {expected}");
    }
    Ok(())
}

operator!(HalfMean(x[N, K]) -> [N] { y[n] = 0.5 * mean(|k| x[n, k]); });

#[test]
fn large_sums_keep_the_factors_that_hold_them_in_range() -> Result<()> {
    let full = |value: f32| Tensor::from_slice(&vec![value; 1 << 20], &[256, 4096]);
    let half = HalfMean::new(&full(2e38)?).apply()?.to_vec::<f32>()?;
    assert_close(
        "half a mean",
        &Vec::from_iter(half.iter().map(|it| it / 1e38)),
        &[1.0; 256],
        2e-5,
    );
    let normed = RmsNorm::new(&full(1e-30)?, &Tensor::ones(&[4096])?).eps(0.0).apply()?;
    assert_close("a norm", &normed.to_vec::<f32>()?[..8], &[1.0; 8], 2e-5);

    let (gain, w) = (tensor(&[1024], 1), tensor(&[8, 1024], 2));
    let (_, gradient) = value_and_grad(&(tensor(&[1024, 1024], 0) * 3e35)?, |x| {
        let y = LayerNorm::new(x).gain(&gain).apply()?.linear(&w, None)?;
        (&y * &y)?.sum()
    })?;
    assert!(gradient.to_vec::<f32>()?.iter().all(|value| value.is_finite()));
    Ok(())
}

operator!(EveryOther(x[N, K], w[O, J]) -> [N, O] { y[n, o] = sum(|j| x[n, 4 * j + 1] * w[o, j]); });

#[test]
fn the_gradient_of_a_strided_read_is_summed_only_where_it_reads() {
    let own: Function = |x| EveryOther::new(&x[0], &x[1]).apply();
    let plain =
        cost(CPU, || inputs(&[&[1024, 512], &[2048, 512]], None), |x| x[0].linear(&x[1], None));
    let strided = cost(CPU, || inputs(&[&[1024, 2048], &[2048, 512]], None), own);
    assert!(strided.0 <= 1.5 * plain.0, "{strided:?} and {plain:?}");
    agree(&[&[9, 31], &[17, 8]], own);
}

operator!(UpsampleByGather(x[N, C, T], w[C, O, R]) -> [N, O, 4 * T + R - 4] {
    y[n, o, t] = sum(|c, r| if (t - r) % 4 == 0 { x[n, c, (t - r) / 4].or(0.0) * w[c, o, r] } else { 0.0 });
});
operator!(Upsample(x[N, C, T], w[C, O, R]) -> [N, O, 4 * T + R - 4] { y[n, o, 4 * t + r] += x[n, c, t] * w[c, o, r]; });
operator!(Downsample(x[N, O, T], w[C, O, R]) -> [N, C, (T - R) / 4 + 1] {
    y[n, c, t] = sum(|o, r| x[n, o, 4 * t + r] * w[c, o, r]);
});

#[test]
fn a_transposed_convolution_costs_what_a_convolution_does() {
    let up: Function = |x| Upsample::new(&x[0], &x[1]).apply();
    for machine in [CPU, Machine::Cuda(Gpu::H100)] {
        let own = cost(machine, || inputs(&[&[4, 256, 500], &[256, 128, 16]], None), up);
        let plain = cost(
            machine,
            || inputs(&[&[4, 128, 2012], &[256, 128, 16]], None),
            |x| Downsample::new(&x[0], &x[1]).apply(),
        );
        assert!(own.0 <= 1.5 * plain.0, "{own:?} and {plain:?}");
    }
    agree(&[&[2, 5, 9], &[5, 6, 7]], up);
    let gather: Function = |x| UpsampleByGather::new(&x[0], &x[1]).apply();
    costs_like(&[&[4, 256, 500], &[256, 128, 16]], None, gather, up);
    agree(&[&[2, 5, 9], &[5, 6, 7]], gather);
}

operator!(GroupsFlat(x[N, G * C, T], w[G, C, O, 3]) -> [N, G * O, 2 * T + 3] {
    y[n, g * O + o, 2 * t + 2 * r] += x[n, g * C + c, t] * w[g, c, o, r];
});
operator!(GroupsApart(x[N, G, C, T], w[G, C, O, 3]) -> [N, G, O, T + 2] { y[n, g, o, t + r] += x[n, g, c, t] * w[g, c, o, r]; });

#[test]
fn channels_in_groups_and_skipped_positions_cost_no_more() {
    let (flat, w): (Function, _) =
        (|x| GroupsFlat::new(&x[0], &x[1]).apply(), &[4, 256, 256, 3][..]);
    for machine in [CPU, Machine::Cuda(Gpu::H100)] {
        let own = cost(machine, || inputs(&[&[8, 1024, 500], w], None), flat);
        let apart = cost(
            machine,
            || inputs(&[&[8, 4, 256, 500], w], None),
            |x| GroupsApart::new(&x[0], &x[1]).apply(),
        );
        assert!(own.0 <= 1.5 * apart.0, "{own:?} and {apart:?}");
    }
    let x = inputs(&[&[2, 34, 9], &[2, 17, 19, 3]], None).unwrap();
    assert_has(&x, flat, &["y.sum.digits", "x.grad.digits"]);
    agree_on(&x, |x| Ok(vec![flat(x)?]));
}

operator!(ByOffsets(x[N, K], w[E, O, K]; starts[E + 1]) -> [N, O] {
    y[n, o] = sum(|e: E| if starts[e] <= n && n < starts[e + 1] { sum(|k| x[n, k] * w[e, o, k]) } else { 0.0 });
});
operator!(ByIds(x[N, K], w[E, O, K]; ids[N]) -> [N, O] { y[n, o] = sum(|k| x[n, k] * w[ids[n], o, k].or(0.0)); });
operator!(ByMatch(x[N, K], w[E, O, K]; ids[N]) -> [N, O] {
    y[n, o] = sum(|e| if ids[n] == e { sum(|k| x[n, k] * w[e, o, k]) } else { 0.0 });
});
operator!(Routed(x[N, K], w[E, O, K], gate[N, S]; ids[N, S]) -> [N, O] {
    y[n, o] = sum(|s, k| gate[n, s] * x[n, k] * w[ids[n, s], o, k]);
});

const EXPERTS: [Function; 4] = [
    |x| ByOffsets::new(&x[0], &x[1], &x[2]).apply(),
    |x| ByIds::new(&x[0], &x[1], &x[2]).apply(),
    |x| ByMatch::new(&x[0], &x[1], &x[2]).apply(),
    |x| Routed::new(&x[0], &x[1], &x[2], &x[3]).apply(),
];

#[test]
fn experts_cost_one_product_however_they_are_chosen() {
    let (n, k, e) = (4096, 1024, 16);
    let shapes: [&[usize]; 3] = [&[n, k], &[e, k, k], &[n, 2]];
    // The gates' gradient is a fourth product, for each of two choices.
    let cases: [(usize, &[usize], f64); 4] =
        [(2, &[e + 1], 1.0), (2, &[n], 1.0), (2, &[n], 1.0), (3, &[n, 2], 8.0 / 3.0)];
    for machine in [CPU, Machine::Cuda(Gpu::H100)] {
        let dense =
            cost(machine, || inputs(&[&[n, k], &[k, k]], None), |x| x[0].linear(&x[1], None));
        for (at, (floats, ids, products)) in cases.into_iter().enumerate() {
            let own = cost(machine, || inputs(&shapes[..floats], Some((ids, e))), EXPERTS[at]);
            let weights = (2 * 4 * e * k * k) as f64;
            assert!(own.0 < 2.0 * products * dense.0, "{at}: {own:?} and {dense:?}");
            assert!(own.1 < weights + 2.0 * products * dense.1, "{at}: {own:?} and {dense:?}");
        }
    }
}

operator!(Adapted(x[N, K], down[A, R, K], up[A, O, R]; ids[N]) -> [N, O] {
    y[n, o] = sum(|r, k| x[n, k] * down[ids[n], r, k] * up[ids[n], o, r]);
});

#[test]
fn narrow_weights_cost_the_same_for_any_number_of_groups() {
    let adapted: Function = |x| Adapted::new(&x[0], &x[1], &x[2], &x[3]).apply();
    let [few, many] = [8, 64].map(|groups| {
        let shapes: [&[usize]; 3] = [&[8192, 1024], &[groups, 16, 1024], &[groups, 1024, 16]];
        cost(CPU, || inputs(&shapes, Some((&[8192], groups))), adapted).0
    });
    assert!(many < 1.5 * few, "{few} and {many}");
    let x = inputs(&[&[67, 33], &[3, 5, 33], &[3, 17, 5]], Some((&[67], 3))).unwrap();
    agree_on(&x, |x| Ok(vec![adapted(x)?]));
}

#[test]
fn experts_are_right_for_any_offsets_and_ids() {
    let (n, x, w) = (33, tensor(&[33, 9], 0), tensor(&[3, 17, 9], 1));
    let check = |which: usize, x: &Tensor, ids: Vec<i64>| {
        let ids = Tensor::from_slice(&ids, &[ids.len()]).unwrap();
        agree_on(&[x.clone(), w.clone(), ids], |x| Ok(vec![EXPERTS[which](x)?]));
    };
    let mut poisoned = crate::normal(&[n, 9], 2);
    poisoned[20 * 9] = f32::NAN;
    let poisoned = Tensor::from_slice(&poisoned, &[n, 9]).unwrap();
    for starts in [[0, 7, 7, 33], [5, 30, 2, 12], [i64::MIN, 3, 19, i64::MAX]] {
        [&x, &poisoned].into_iter().for_each(|x| check(0, x, starts.into()));
    }
    for ids in [vec![1; n], (0..n as i64).map(|row| row * 7 % 5 - 1).collect()] {
        [&x, &poisoned].into_iter().for_each(|x| check(1, x, ids.clone()));
    }
}

operator!(Head(x[N, K], w[V, K]; targets[N]) -> [] {
    let logits[n, v] = sum(|k| x[n, k] * w[v, k]);
    let top[n] = max(|v| logits[n, v]);
    y[] = mean(|n| top[n] + ln(sum(|v| exp(logits[n, v] - top[n]))) - logits[n, targets[n]]);
});

#[test]
fn a_linear_layer_with_cross_entropy_holds_a_slice_of_its_logits() {
    let spellings: [Function; 2] = [
        |x| Head::new(&x[0], &x[1], &x[2]).apply(),
        |x| x[0].linear(&x[1], None)?.cross_entropy(&x[2]),
    ];
    for spelling in spellings {
        for (machine, dtype, k) in
            [(CPU, DType::F32, 1024), (Machine::Cuda(Gpu::H100), DType::BF16, 4096)]
        {
            let (n, v) = (8192, 128_256);
            let make = || {
                let mut x = inputs(&[&[n, k], &[v, k]], Some((&[n], v)))?;
                (x[0], x[1]) = (x[0].cast(dtype)?, x[1].cast(dtype)?);
                optask::eval(&x).map(|()| x)
            };
            let (weights, logits) = ((2 * v * k * dtype.size()) as f64, (4 * n * v) as f64);
            let (seconds, bytes) = cost(machine, make, spelling);
            let (products, _) = cost(machine, make, |x| x[0].linear(&x[1], None));
            assert!(
                seconds < 2.0 * products,
                "{dtype} takes {seconds} s, and the layer {products}"
            );
            assert!(bytes < 2.0 * weights + logits / 4.0, "{dtype} takes {bytes} bytes");
        }
    }
}

#[test]
fn slices_of_uneven_length_give_the_whole_result() {
    let (x, v) = (inputs(&[&[2053, 4], &[2051, 4]], Some((&[2053], 2051))).unwrap(), 2051);
    let make = || inputs(&[&[2053, 4], &[2051, 4]], Some((&[2053], v)));
    let head: Function = |x| Head::new(&x[0], &x[1], &x[2]).apply();
    assert!(cost(CPU, make, head).1 < (2 * 2053 * v) as f64, "the logits are sliced");
    let stored: Function = |x| {
        let logits = x[0].linear(&x[1], None)?;
        logits.eval()?;
        logits.cross_entropy(&x[2])
    };
    agree_with(&x, [head, stored]);
}
