//! Masks that data set for whole tiles: lengths, and layouts of blocks.

use optask::__private::middle::{Guide, schedule};
use optask::prelude::*;

use crate::ranges::{below, integers};
use crate::stages::{CPU, GPU, fused};
use crate::{agree_on, assert_close, both_ways, normal, tensor};

#[op_task(forward {
    let s[b, i, j] = if j < length[b] && layout[i / 64, j / 64] > 0 { sum(|d| q[b, i, d] * k[b, j, d]) } else { -INFINITY };
    let top[b, i] = max(|j| s[b, i, j]);
    let e[b, i, j] = exp(s[b, i, j] - top[b, i]);
    y[b, i, d] = sum(|j| e[b, i, j] * v[b, j, d]) / sum(|j| e[b, i, j]);
})]
struct SparseAttention {
    #[input([B, I, D])]
    q: Tensor,
    #[input([B, J, D])]
    k: Tensor,
    #[input([B, J, D])]
    v: Tensor,
    #[input([B], int)]
    length: Tensor,
    #[input([2, 3], int)]
    layout: Tensor,
    #[output([B, I, D])]
    y: Tensor,
}

fn attention(x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![SparseAttention::new(&x[0], &x[1], &x[2], &x[3], &x[4]).apply()?])
}

fn inputs(width: usize, lengths: [i64; 2], odd: f32) -> [Tensor; 5] {
    let (keys, mut v) = ([2, 140, width], normal(&[2, 140, width], 2));
    v[139 * width] = odd;
    [
        tensor(&[2, 70, width], 0),
        tensor(&keys, 1),
        Tensor::from_slice(&v, &keys).unwrap(),
        Tensor::from_slice(&lengths, &[2]).unwrap(),
        integers([1, 0, 1, 1, 1, 0]).reshape(&[2, 3]).unwrap(),
    ]
}

/// The formula multiplies a masked 0 by every value, and a row that sees nothing is NaN.
#[test]
fn skipping_by_lengths_and_blocks_hides_no_nan() {
    for (lengths, odd) in [([9, i64::MAX], 0.0), ([70, 131], f32::INFINITY), ([i64::MIN, 64], 0.0)]
    {
        agree_on(&inputs(4, lengths, odd), attention);
    }
}

/// A GPU keeps the scores of these in registers.
#[test]
fn sixteen_bit_attention_skips_by_lengths_and_blocks() {
    let mut narrow = inputs(16, [30, 135], 0.0);
    narrow[..3].iter_mut().for_each(|it| *it = it.cast(DType::F16).unwrap());
    let widened = |x: &[Tensor]| Ok(vec![attention(x)?[0].cast(DType::F32)?]);
    let run = || {
        let inputs = narrow.iter().map(|it| it.to_device(Device::current()?));
        let results = both_ways(&inputs.collect::<Result<Vec<_>>>()?, widened)?;
        optask::eval(&results)?;
        results.iter().map(|it| it.cast(DType::F32)?.to_vec::<f32>()).collect::<Result<Vec<_>>>()
    };
    for (actual, expected) in run().unwrap().iter().zip(Device::Reference.scope(run).unwrap()) {
        assert_close("attention", actual, &expected, 4e-3);
    }
}

#[op_task(forward {
    let s[i, j] = sum(|d| x[i, d] * x[j, d]);
    let length[i: T] = min(sum(|j| ends[j]) / T + i / 50, T);
    y[i, d] = sum(|j| if j < length[i] { tanh(s[i, j]) * x[j, d] } else { 0.0 });
})]
struct LateLength {
    #[input([T, D])]
    x: Tensor,
    #[input([T], int)]
    ends: Tensor,
    #[output([T, D])]
    y: Tensor,
}

#[test]
fn a_length_may_be_computed_after_what_it_masks() {
    agree_on(&[tensor(&[90, 5], 0), integers(below(90, 90))], |x| {
        Ok(vec![LateLength::new(&x[0], &x[1]).apply()?])
    });
}

#[test]
fn a_product_is_spared_what_a_length_or_a_block_hides_from_its_readers() {
    for mask in ["j < length[b]", "0 < layout[i / 64, j / 64]"] {
        let text = format!(
            "input x: f32[4, 512, 64]; input length: i64[4]; input layout: i32[8, 8];
            let s: f32[4, 512, 512] |b: 4, i: 512, j: 512, d: 64| sum x[b, i, d] * x[b, j, d];
            output y: f32[4, 512] |b: 4, i: 512, j: 512| sum s[b, i, j] * s[b, i, j] where {mask};"
        );
        for machine in [CPU, GPU] {
            let [masked, whole] =
                [text.clone(), text.replace(&format!(" where {mask}"), "")].map(|text| {
                    let kernels = fused(machine, &text).kernels;
                    kernels
                        .iter()
                        .map(|it| schedule(it, machine, &Guide::Model).unwrap().seconds)
                        .sum::<f64>()
                });
            assert!(masked < whole, "{masked} s, and {whole} s without `{mask}`");
        }
    }
}
