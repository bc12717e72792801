//! Attention and its relatives in 16 bits, whose scores stay in registers.

use optask::ops::{Attention, Rope};
use optask::prelude::*;

use crate::attention::{Floored, Windowed, causal};
use crate::support::{agree, assert_close, both_ways, on_gpu, tensor};

#[test]
#[ignore = "needs sim/run"]
fn ragged_rows_columns_and_widths_are_right() {
    for (dtype, [queries, keys, depth, width]) in [
        (DType::BF16, [192, 192, 64, 64]),
        (DType::F16, [67, 131, 20, 5]),
        (DType::BF16, [200, 129, 128, 128]),
    ] {
        let shapes = [[1, 1, queries, depth], [1, 1, keys, depth], [1, 1, keys, width]];
        agree(Device::Cpu, dtype, &shapes.each_ref().map(|shape| &shape[..]), causal);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn a_batch_that_fills_the_gpu_takes_taller_strips() {
    agree(Device::Cpu, DType::BF16, &[&[33, 4, 136, 8][..]; 3], causal);
}

#[test]
#[ignore = "needs sim/run"]
fn computed_operands_and_a_mask_tensor_are_right() {
    let shape = [2, 2, 140, 16];
    agree(Device::Cpu, DType::BF16, &[&shape, &shape, &shape, &[140, 140]], |x| {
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
        agree(Device::Cpu, DType::F16, &[&[200, 8][..]; 3], function)
    };
    agree(|x| Windowed::new(&x[0], &x[1], &x[2]).apply());
    agree(|x| Floored::new(&x[0], &x[1], &x[2]).apply());
    agree(|x| Undetached::new(&x[0], &x[1], &x[2]).apply());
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
    let windowed = |x: &[Tensor]| Windowed::new(&x[0], &x[1], &x[2]).apply();
    let cases: [(fn(&[Tensor]) -> Result<Tensor>, _); 2] = [(causal, 260), (windowed, 150)];
    for (function, keys) in cases {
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
        let bias = [0.0, f32::NEG_INFINITY, -30000.0, 0.0].map(optask::bf16::from_f32);
        let bias = Tensor::from_slice(&bias, &[4])?;
        let (q, k) = (tensor(DType::BF16, &[4, 8], 0)?, tensor(DType::BF16, &[200, 8], 1)?);
        let careless = Careless::new(&q, &k, &bias).apply()?;
        let (q, k) = (q.reshape(&[1, 1, 4, 8])?, k.reshape(&[1, 1, 200, 8])?);
        let standard = Attention::new(&q, &k, &k).mask(&bias.reshape(&[4, 1])?).apply()?;
        Ok([careless.cast(DType::F32)?.to_vec::<f32>()?, standard.cast(DType::F32)?.to_vec()?])
    };
    let (actual, expected) = (on_gpu(run), Device::Reference.scope(run).unwrap());
    assert!(actual[0][1].is_nan() && actual[1][8..16] == [0.0; 8]);
    actual.iter().zip(&expected).for_each(|(it, right)| assert_close("y", it, right, DType::BF16));
}
