//! Attention and its relatives in 16 bits, whose scores stay in registers.

use optask::__private::{Stage, TensorType, placeholder, render};
use optask::ops::{Attention, Rope};
use optask::prelude::*;

use crate::attention::{Floored, Windowed, causal};
use crate::support::{assert_close, both_ways, ids, on_gpu, tensor, tensors};

#[track_caller]
pub fn assert_is_swept(result: &Tensor) {
    assert!(render(std::slice::from_ref(result), Stage::OpenCuda).unwrap().contains("_sweep("));
}

#[track_caller]
fn agree(dtype: DType, shapes: &[&[usize]], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    assert_is_swept(&Device::Cpu.scope(|| function(&tensors(dtype, shapes)?)).unwrap());
    crate::support::agree(Device::Cpu, dtype, shapes, function);
}

#[test]
#[ignore = "needs sim/run"]
fn ragged_rows_columns_and_widths_are_right() {
    for (dtype, [queries, keys, depth, width]) in [
        (DType::BF16, [192, 192, 64, 64]),
        (DType::F16, [67, 131, 20, 5]),
        (DType::BF16, [200, 129, 128, 128]),
    ] {
        let shapes = [[1, 1, queries, depth], [1, 1, keys, depth], [1, 1, keys, width]];
        agree(dtype, &shapes.each_ref().map(|shape| &shape[..]), causal);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn a_batch_that_fills_the_gpu_takes_taller_strips() {
    agree(DType::BF16, &[&[33, 4, 136, 8][..]; 3], causal);
}

/// The launches of a forward and its backward at constant sizes, but for those that only make up for a sweep.
fn launches(shapes: &[&[usize]], function: fn(&[Tensor]) -> Result<Tensor>) -> Vec<String> {
    let source = Device::Cpu.scope(|| {
        let gradient = |y: &Tensor| tensor(y.dtype(), y.shape(), 9);
        render(&both_ways(&tensors(DType::BF16, shapes)?, function, gradient)?, Stage::Cuda)
    });
    let names = source.unwrap();
    let names = names.lines().filter(|line| line.starts_with("extern \"C\""));
    let names = names.map(|line| line.split_once(") ").unwrap().1.split_once('(').unwrap().0);
    names.filter(|name| !name.contains("again")).map(str::to_owned).collect()
}

fn dropping(x: &[Tensor]) -> Result<Tensor> {
    optask::seed(5);
    Attention::new(&x[0], &x[1], &x[2]).causal(true).dropout(0.25).apply()
}

fn padded(x: &[Tensor]) -> Result<Tensor> {
    let mask = tensor(x[0].dtype(), &[1, x[1].shape()[2]], 4)?;
    Attention::new(&x[0], &x[1], &x[2]).mask(&mask).apply()
}

#[test]
fn sweeps_round_their_own_results_with_dropout_masks_or_shared_keys_too() {
    let (queries, shared) = (&[8, 12, 512, 16][..], &[8, 6, 512, 16][..]);
    // Beside the sweeps, one launch prepares the output's gradient. Fusion rounds a sum over heads apart.
    for (keys, function, others) in [
        (queries, causal as fn(&_) -> _, 1),
        (queries, dropping, 1),
        (queries, padded, 1),
        (shared, causal, 2),
    ] {
        let names = launches(&[queries, keys, keys], function);
        let sweeps = names.iter().filter(|name| name.ends_with("_sweep")).count();
        assert_eq!((sweeps, names.len() - sweeps), (3, others), "{names:?}");
    }
}

#[test]
fn single_warps_sweep_what_is_too_wide_for_a_group_or_too_large_for_a_map() {
    for (queries, keys) in
        [([1, 2, 200, 288], [1, 2, 300, 288]), ([64, 64, 256, 128], [64, 64, 32768, 128])]
    {
        let x =
            [queries, keys, keys].map(|shape| placeholder(TensorType::new(DType::BF16, &shape)));
        let ir = Device::Reference.scope(|| render(&[causal(&x)?], Stage::CudaIr)).unwrap();
        assert!(!ir.contains("start_bulk_copy") && ir.contains("matrix_mul_add"), "{keys:?}");
    }
}

#[test]
#[ignore = "needs sim/run"]
fn dropout_and_shared_keys_are_right() {
    agree(DType::BF16, &[&[1, 4, 70, 48], &[1, 2, 150, 48], &[1, 2, 150, 24]], dropping);
}

/// What all keys or all values have in common cancels in the queries' gradient, but its rounding errors would not.
#[test]
#[ignore = "needs sim/run"]
fn the_gradient_of_a_row_with_few_keys_cancels() {
    agree(DType::BF16, &[&[1, 2, 48, 16][..]; 3], |x| {
        causal(&[x[0].clone(), (&x[1] + 16.0)?, (&x[2] + 16.0)?])
    });
}

#[test]
#[ignore = "needs sim/run"]
fn computed_operands_and_a_mask_tensor_are_right() {
    let shape = [2, 2, 140, 16];
    agree(DType::BF16, &[&shape, &shape, &shape, &[140, 140]], |x| {
        let [q, k] = [&x[0], &x[1]].map(|x| Rope::new(x).apply());
        Attention::new(&q?, &k?, &x[2]).mask(&x[3]).apply()
    });
}

/// With no `detach`, the backward looks for the scores that equal the forward's maximum.
#[op_task(forward {
    let s[i, j] = if j > i { -INFINITY } else { exp(0.25 * sum(|d| q[i, d] * k[j, d])) };
    let top[i] = max(|j| s[i, j]);
    let total[i] = sum(|j| exp(s[i, j] - top[i]));
    y[i, e] = sum(|j| exp(s[i, j] - top[i]) / total[i] * v[j, e]) + top[i];
})]
struct Undetached {
    #[input([T, D])]
    q: Tensor,
    #[input([T, D])]
    k: Tensor,
    #[input([T, D])]
    v: Tensor,
    #[output([T, D])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn users_formulas_are_right() {
    let agree = |function: fn(&[Tensor]) -> Result<Tensor>| {
        agree(DType::F16, &[&[200, 8][..]; 3], function)
    };
    agree(|x| Windowed::new(&x[0], &x[1], &x[2]).apply());
    agree(|x| Floored::new(&x[0], &x[1], &x[2]).apply());
    agree(|x| Undetached::new(&x[0], &x[1], &x[2]).apply());
}

/// Its mask has a bound from data, and its weights read an integer and a bool for each key.
#[op_task(forward {
    let s[b, i, j] = if j >= length[b] || j + 70 < i || !seen[j] {
        -INFINITY
    } else {
        sum(|d| q[b, i, d] * k[b, j, d]) + float(rank[j] % 3)
    };
    let top[b, i] = detach(max(|j| s[b, i, j]));
    let p[b, i, j] = if top[b, i] == -INFINITY { 0.0 } else { exp(s[b, i, j] - top[b, i]) };
    y[b, i, e] = sum(|j| p[b, i, j] * v[b, j, e]) / max(sum(|j| p[b, i, j]), 0.5);
})]
struct Ranked {
    #[input([B, T, D])]
    q: Tensor,
    #[input([B, T, D])]
    k: Tensor,
    #[input([B, T, D])]
    v: Tensor,
    #[input([B], int)]
    length: Tensor,
    #[input([T], int)]
    rank: Tensor,
    #[input([T], bool)]
    seen: Tensor,
    #[output([B, T, D])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn lengths_and_the_integers_of_each_key_are_right() {
    const KEYS: usize = 264;
    agree(DType::BF16, &[&[3, KEYS, 8][..]; 3], |x| {
        let seen = Tensor::from_slice(&Vec::from_iter((0..KEYS).map(|j| j % 5 != 0)), &[KEYS])?;
        let (length, rank) = (Tensor::new([1i64 << 40, 100, -1])?, ids(&[KEYS], 7)?);
        Ranked::new(&x[0], &x[1], &x[2], &length, &rank, &seen).apply()
    });
}

/// Puts `odd` in one row of one of `q`, `k`, `v` and the output's gradient.
fn with_odd_value(
    function: fn(&[Tensor]) -> Result<Tensor>,
    keys: usize,
    (slot, row, odd): (usize, usize, f32),
) -> Result<Vec<Vec<f32>>> {
    const WIDTH: usize = 8;
    let make = |own: usize, rows: usize| {
        let shape = [1, 1, rows, WIDTH];
        let mut values = tensor(DType::F32, &shape, own as u64)?.to_vec::<f32>()?;
        if own == slot {
            values[row * WIDTH] = odd;
        }
        Tensor::from_slice(&Vec::from_iter(values.into_iter().map(optask::bf16::from_f32)), &shape)
    };
    let inputs = [make(0, 150)?, make(1, keys)?, make(2, keys)?];
    let results = both_ways(&inputs, function, |_| make(3, 150))?;
    optask::eval(&results)?;
    results.iter().map(|result| result.cast(DType::F32)?.to_vec()).collect()
}

#[test]
#[ignore = "needs sim/run"]
fn skipped_tiles_neither_hide_nor_spread_what_is_not_finite() {
    let windowed: fn(&[Tensor]) -> _ = |x| Windowed::new(&x[0], &x[1], &x[2]).apply();
    for (function, keys) in [(windowed, 150), (causal, 260)] {
        for odd in [
            (0, 140, f32::NAN),
            (1, 70, f32::NAN),
            (1, keys - 1, f32::NAN),
            (2, keys - 1, f32::INFINITY),
            (3, 3, f32::NAN),
        ] {
            let run = || with_odd_value(function, keys, odd);
            let (actual, expected) = (on_gpu(run), Device::Cpu.scope(run).unwrap());
            for (result, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                assert_close(
                    &format!("result {result} with {odd:?}"),
                    actual,
                    expected,
                    DType::BF16,
                );
            }
        }
    }
}

/// A softmax with no care for rows in which every score is -inf.
#[op_task(forward {
    let s[i, j] = sum(|d| q[i, d] * k[j, d]) + bias[i];
    let top[i] = max(|j| s[i, j]);
    y[i] = sum(|j| exp(s[i, j] - top[i]));
})]
struct Careless {
    #[input([T, D])]
    q: Tensor,
    #[input([S, D])]
    k: Tensor,
    #[input([T])]
    bias: Tensor,
    #[output([T])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn a_row_with_nothing_to_see_is_what_its_formula_says() {
    let run = || {
        let bias = [0.0, f32::NEG_INFINITY, -30000.0, 0.0].map(optask::bf16::from_f32).repeat(5);
        let bias = Tensor::from_slice(&bias, &[20])?;
        let (q, k) = (tensor(DType::BF16, &[20, 8], 0)?, tensor(DType::BF16, &[200, 8], 1)?);
        let careless = Careless::new(&q, &k, &bias).apply()?;
        let (q, k) = (q.reshape(&[1, 1, 20, 8])?, k.reshape(&[1, 1, 200, 8])?);
        let standard = Attention::new(&q, &k, &k).mask(&bias.reshape(&[20, 1])?).apply()?;
        [&careless, &standard].into_iter().for_each(assert_is_swept);
        Ok([careless.cast(DType::F32)?.to_vec::<f32>()?, standard.cast(DType::F32)?.to_vec()?])
    };
    let (actual, expected) = (on_gpu(run), Device::Reference.scope(run).unwrap());
    assert!(actual[0][1].is_nan() && actual[1][8..16] == [0.0; 8]);
    actual.iter().zip(&expected).for_each(|(it, right)| assert_close("y", it, right, DType::BF16));
}

#[test]
#[ignore = "needs sim/run"]
fn a_long_sweep_over_few_rows_is_shared_among_blocks() {
    agree(DType::F16, &[&[1, 3, 700, 8], &[1, 1, 77, 8], &[1, 1, 77, 8]], causal);
}

/// Each of the small weights is less than half an ulp of the large one.
#[test]
#[ignore = "needs sim/run"]
fn many_small_weights_are_not_lost_beside_a_large_one() {
    const KEYS: usize = 1 << 18;
    const SCORE: f32 = 16.6875;
    let first = |value: f32, width: usize| {
        let mut values = vec![optask::f16::ZERO; KEYS * width];
        values[0] = optask::f16::from_f32(value);
        Tensor::from_slice(&values, &[1, 1, KEYS, width])
    };
    let y = on_gpu(|| {
        let q = Tensor::ones(&[1, 1, 192, 5])?.cast(DType::F16)?;
        let y = Attention::new(&q, &first(SCORE, 5)?, &first(1.0, 1)?).scale(1.0).apply()?;
        assert_is_swept(&y);
        y.cast(DType::F32)?.to_vec::<f32>()
    });
    let expected = 1.0 / (1.0 + (KEYS - 1) as f32 * (-SCORE).exp());
    assert!(y.iter().all(|y| (y - expected).abs() < 1e-3), "{y:?} for {expected}");
}

/// Its scores are huge exponentials, of which a later pass must get the very bits that the maximum has.
#[op_task(forward {
    let s[i, j] = exp(20.0 + sum(|d| q[i, d] * k[j, d]) - shift[i]);
    let top[i] = detach(max(|j| s[i, j]));
    let total[i] = sum(|j| exp(s[i, j] - top[i]));
    y[i] = sum(|j| exp(s[i, j] - top[i]) * (total[i] + s[i, j] / top[i]));
})]
struct Steep {
    #[input([T, D])]
    q: Tensor,
    #[input([S, D])]
    k: Tensor,
    #[input([T])]
    shift: Tensor,
    #[output([T])]
    y: Tensor,
}

#[op_task(forward { y[i] = ln(sum(|j| exp(x[i, j]))); })]
struct Unshifted {
    #[input([N, M])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn exponentials_whose_last_bits_matter_are_exact() {
    let [steep, unshifted] = on_gpu(|| {
        let x = tensors(DType::BF16, &[&[20, 8], &[200, 8], &[20]])?;
        let steep = Steep::new(&x[0], &x[1], &x[2]).apply()?;
        assert_is_swept(&steep);
        let low = Tensor::from_slice(&[optask::bf16::from_f32(-90.0); 64], &[1, 64])?;
        Ok([steep, Unshifted::new(&low).apply()?].map(|y| y.cast(DType::F32)?.to_vec::<f32>()))
    });
    // Only the largest score has a weight, and that is 1.
    assert_close("steep", &steep.unwrap(), &[2.0; 20], DType::BF16);
    assert_close("unshifted", &unshifted.unwrap(), &[64f32.ln() - 90.0], DType::BF16);
}

/// `place` has more digits than bf16, and is read by a product.
#[op_task(forward {
    let place[i] = x[i] * 200.0 + 600.5;
    let s[i, j] = sum(|d| table[int(place[i]), d].or(0.0) * k[j, d]);
    y[i] = sum(|j| tanh(s[i, j]));
})]
struct LookedUp {
    #[input([T])]
    x: Tensor,
    #[input([N, D])]
    table: Tensor,
    #[input([S, D])]
    k: Tensor,
    #[output([T])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn an_index_of_an_operand_is_not_rounded() {
    agree(DType::BF16, &[&[40], &[802, 8], &[200, 8]], |x| {
        LookedUp::new(&x[0], &x[1], &x[2]).apply()
    });
}

/// `gain` is beyond f16 for a row of zeros.
#[op_task(forward {
    let s[i, j] = sum(|d| q[i, d] * k[j, d]);
    let top[i] = detach(max(|j| s[i, j]));
    let gain[j] = rsqrt(sum(|e| v[j, e] * v[j, e]) + 1e-12);
    y[i, e] = sum(|j| exp(s[i, j] - top[i]) * v[j, e] * gain[j]);
})]
struct UnitValues {
    #[input([T, D])]
    q: Tensor,
    #[input([S, D])]
    k: Tensor,
    #[input([S, D])]
    v: Tensor,
    #[output([T, D])]
    y: Tensor,
}

#[op_task(forward {
    let s[i, j] = sum(|d| q[i, d] * k[j, d]);
    y[i, e] = floor(sum(|j| tanh(s[i, j]) * v[j, e]) * 0.0 + count[i, e] / by[i]);
})]
struct Floors {
    #[input([T, D])]
    q: Tensor,
    #[input([S, D])]
    k: Tensor,
    #[input([S, D])]
    v: Tensor,
    #[input([T, D])]
    count: Tensor,
    #[input([T])]
    by: Tensor,
    #[output([T, D])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn no_factor_moves_out_of_range_and_no_quotient_across_a_step() {
    let [unit, floors] = on_gpu(|| {
        let filled = |dtype, shape: &[usize], value: f32| {
            let x = Tensor::full(shape, value)?.cast(dtype)?;
            x.eval().map(|()| x)
        };
        let x = tensors(DType::F16, &[&[40, 8], &[72, 8]])?;
        let unit = UnitValues::new(&x[0], &x[1], &filled(DType::F16, &[72, 8], 0.0)?).apply()?;
        // In f32, 41 times its reciprocal is less than 1.
        let (count, by) = (filled(DType::BF16, &[40, 8], 41.0)?, filled(DType::BF16, &[40], 41.0)?);
        let x = tensors(DType::BF16, &[&[40, 8], &[72, 8]])?;
        let floors = Floors::new(&x[0], &x[1], &x[1], &count, &by).apply()?;
        assert_is_swept(&floors);
        Ok([unit, floors].map(|y| y.cast(DType::F32)?.to_vec::<f32>()))
    });
    assert_eq!((unit.unwrap(), floors.unwrap()), (vec![0.0; 320], vec![1.0; 320]));
}
