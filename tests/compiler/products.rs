//! Contractions: register tiles and their edges, packing, and what fuses with them.

use optask::ops::{Attention, Conv2d};
use optask::prelude::*;

use crate::{agree, agree_on, assert_close, normal, tensor};

/// Too large for the interpreter, so it is compared with three loops.
fn check_product([rows, depth, columns]: [usize; 3], transposed: [bool; 2]) {
    let (a, b) = (normal(&[rows, depth], 1), normal(&[depth, columns], 2));
    let a_at = |i: usize, k: usize| if transposed[0] { a[k * rows + i] } else { a[i * depth + k] };
    let b_at =
        |k: usize, j: usize| if transposed[1] { b[j * depth + k] } else { b[k * columns + j] };
    let element = |at: usize| {
        (0..depth).map(|k| f64::from(a_at(at / columns, k) * b_at(k, at % columns))).sum::<f64>()
            as f32
    };
    let matrix = |values: &[f32], shape: [usize; 2], transposed: bool| match transposed {
        true => Tensor::from_slice(values, &[shape[1], shape[0]])?.permute(&[1, 0]),
        false => Tensor::from_slice(values, &shape),
    };
    let (left, right) = (
        matrix(&a, [rows, depth], transposed[0]).unwrap(),
        matrix(&b, [depth, columns], transposed[1]).unwrap(),
    );
    let actual = left.matmul(&right).unwrap().to_vec().unwrap();
    let what = format!("{rows} x {depth} x {columns}, transposed {transposed:?}");
    assert_close(&what, &actual, &Vec::from_iter((0..rows * columns).map(element)), 2e-5);
}

#[test]
fn products_of_every_layout_are_right_on_both_sides_of_each_tile_size() {
    for transposed in [[false, false], [false, true], [true, false], [true, true]] {
        for sizes in [[5, 3, 15], [13, 257, 17], [12, 32, 64], [67, 15, 65], [131, 300, 97]] {
            check_product(sizes, transposed);
        }
    }
}

#[test]
fn products_of_many_tiles_and_of_none_are_right() {
    for sizes in
        [[701, 9, 1030], [4, 5000, 4], [1, 70, 300], [300, 70, 1], [9, 1, 9], [2, 0, 3], [0, 4, 3]]
    {
        check_product(sizes, [false, true]);
    }
}

#[test]
fn batches_broadcast_and_consumers_finish_on_the_tile() {
    agree(&[&[2, 1, 7, 9], &[3, 9, 18], &[18]], |x| (x[0].matmul(&x[1])? + &x[2])?.gelu());
    agree(&[&[3, 5, 20], &[33, 20], &[33], &[3, 5, 33]], |x| {
        x[0].relu()?.linear(&x[1], Some(&x[2]))? * &x[3]
    });
}

#[test]
fn convolutions_are_contractions_both_ways() {
    agree(&[&[2, 4, 9, 8], &[6, 4, 3, 3], &[6]], |x| {
        Conv2d::new(&x[0], &x[1]).bias(&x[2]).pad([1, 1]).apply()
    });
    agree(&[&[2, 8, 11, 7], &[8, 4, 2, 3]], |x| {
        Conv2d::new(&x[0], &x[1]).stride([2, 3]).pad([3, 1]).dilation([2, 1]).groups(2).apply()
    });
}

#[test]
fn attention_is_right_in_one_tile_and_in_several() {
    let causal = |x: &[Tensor]| Attention::new(&x[0], &x[1], &x[2]).causal(true).apply();
    agree(&[&[2, 2, 19, 5], &[2, 2, 19, 5], &[2, 2, 19, 7]], causal);
    agree(&[&[1, 1, 205, 4], &[1, 1, 150, 4], &[1, 1, 150, 4]], causal);
    agree(&[&[2, 4, 9, 4], &[2, 2, 17, 4], &[2, 2, 17, 4], &[9, 17]], |x| {
        Attention::new(&x[0], &x[1], &x[2]).mask(&x[3]).apply()
    });
}

/// Attention as a user might first write it: a window, a soft cap, no `detach`, normalised early.
#[op_task(forward {
    let s[.., i, j] = if j > i || i - j >= window { -INFINITY } else { 5.0 * tanh(sum(|d| q[.., i, d] * k[.., j, d]) / 5.0) };
    let top[.., i] = max(|j| s[.., i, j]);
    let p[.., i, j] = exp(s[.., i, j] - top[.., i]);
    let share[.., i, j] = p[.., i, j] / sum(|l| p[.., i, l]);
    y[.., i, e] = sum(|j| share[.., i, j] * v[.., j, e]);
})]
pub struct WindowAttention {
    #[input([.., T, D])]
    q: Tensor,
    #[input([.., T, D])]
    k: Tensor,
    #[input([.., T, E])]
    v: Tensor,
    #[output([.., T, E])]
    y: Tensor,
    #[arg]
    window: usize,
}

#[test]
fn a_users_attention_is_right_too() {
    agree(&[&[3, 21, 4], &[3, 21, 4], &[3, 21, 5]], |x| {
        WindowAttention::new(&x[0], &x[1], &x[2], 6).apply()
    });
    agree(&[&[200, 4], &[200, 4], &[200, 4]], |x| {
        WindowAttention::new(&x[0], &x[1], &x[2], 40).apply()
    });
}

/// Multiplies by the lower triangle of `a`.
#[op_task(forward { y[i, j] = sum(|k: 0..i + 1| a[i, k] * b[k, j]); })]
struct LowerProduct {
    #[input([N, N])]
    a: Tensor,
    #[input([N, M])]
    b: Tensor,
    #[output([N, M])]
    y: Tensor,
}

#[test]
fn a_term_that_is_left_out_spreads_no_nan() {
    let mut b = normal(&[9, 20], 0);
    (b[5 * 20 + 3], b[7 * 20 + 18]) = (f32::INFINITY, f32::NAN);
    let inputs = [tensor(&[9, 9], 1), Tensor::from_slice(&b, &[9, 20]).unwrap()];
    let y = LowerProduct::new(&inputs[0], &inputs[1]).apply().unwrap().to_vec::<f32>().unwrap();
    assert!(y[..5 * 20].iter().all(|value| value.is_finite()) && y[7 * 20 + 18].is_nan());
    agree_on(&inputs, |x| Ok(vec![LowerProduct::new(&x[0], &x[1]).apply()?]));
}
