//! Attention and other masked products, whose tiles are skipped where the mask allows.

use optask::ops::Attention;
use optask::prelude::*;

use crate::{agree, agree_on, normal, tensor};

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

#[test]
fn blocks_that_take_turns_cover_every_tile() {
    agree(&[&[1, 1, 1250, 4], &[1, 1, 8, 4], &[1, 1, 8, 4]], |x| {
        Attention::new(&x[0], &x[1], &x[2]).apply()
    });
}

#[test]
fn heads_that_share_keys_skip_only_their_own_tiles() {
    agree(&[&[1, 3, 70, 4], &[1, 1, 135, 4], &[1, 1, 135, 4]], |x| {
        Attention::new(&x[0], &x[1], &x[2]).causal(true).apply()
    });
}

/// The formula multiplies a masked 0 by every value, so one that is not finite reaches every row.
#[test]
fn skipping_masked_tiles_hides_no_nan() {
    const SHAPE: [usize; 2] = [140, 4];
    for (slot, row, odd) in [(2, 139, f32::INFINITY), (0, 1, f32::NAN), (1, 130, f32::NAN)] {
        let mut values = [0, 1, 2].map(|seed| normal(&SHAPE, seed));
        values[slot][row * SHAPE[1]] = odd;
        let inputs = values.map(|values| Tensor::from_slice(&values, &SHAPE).unwrap());
        agree_on(&inputs, |x| Ok(vec![WindowAttention::new(&x[0], &x[1], &x[2], 40).apply()?]));
    }
}

/// Rows of whole vectors take their gradients straight from the products, tile after tile.
#[test]
fn gradients_that_are_added_in_place_are_right_and_spread_no_nan() {
    const QUERIES: [usize; 4] = [1, 1, 800, 16];
    const KEYS: [usize; 4] = [1, 1, 7, 16];
    for (row, odd) in [(0, 0.0), (2, f32::NAN), (795, f32::NAN)] {
        let mut q = normal(&QUERIES, 0);
        q[row * QUERIES[3]] = odd;
        let inputs =
            [Tensor::from_slice(&q, &QUERIES).unwrap(), tensor(&KEYS, 1), tensor(&KEYS, 2)];
        agree_on(&inputs, |x| Ok(vec![Attention::new(&x[0], &x[1], &x[2]).causal(true).apply()?]));
    }
}

#[op_task(forward {
    let s[i, j] = sum(|k| q[i, k] * w[j, k]);
    y[j, d] = sum(|i| if i < 500 { s[i, j] * v[i, d] } else { 0.0 });
})]
struct FirstRows {
    #[input([I, K])]
    q: Tensor,
    #[input([J, K])]
    w: Tensor,
    #[input([I, D])]
    v: Tensor,
    #[output([J, D])]
    y: Tensor,
}

#[test]
fn rows_that_a_sum_leaves_out_change_none_of_its_bits() {
    const ROWS: [usize; 2] = [2000, 16];
    let result = |odd: f32| {
        let [q, v] = [0, 1].map(|seed| {
            let mut values = normal(&ROWS, seed);
            values[500 * ROWS[1]..].fill(odd);
            Tensor::from_slice(&values, &ROWS).unwrap()
        });
        FirstRows::new(&q, &tensor(&[64, 16], 2), &v).apply().unwrap().to_vec::<f32>().unwrap()
    };
    assert_eq!(result(f32::INFINITY), result(1.0));
}

#[test]
fn long_rows_are_right_within_a_mask_across_its_edges_and_beyond() {
    agree(&[&[270, 1], &[270, 1], &[270, 1]], |x| {
        WindowAttention::new(&x[0], &x[1], &x[2], 150).apply()
    });
}

#[op_task(forward {
    let s[i, j] = sum(|d| x[i, d] * x[j, d]);
    let moving[i: T, d] = mean(|j: max(i - 19, 0)..min(i + 3, T)| x[j, d]);
    let near[i, d] = sum(|j| if abs(i - j) < 17 { s[i, j] * x[j, d] } else { 0.0 });
    let blocked[i, d] = sum(|j| if i / 23 == j / 23 { exp(0.1 * s[i, j]) * x[j, d] } else { 0.0 });
    y[i, d] = moving[i, d] + near[i, d] + blocked[i, d]
        + sum(|j| if j <= i && (j < 4 || i - j < 20) { tanh(s[i, j]) * x[j, d] } else { 0.0 });
})]
struct Windows {
    #[input([T, D])]
    x: Tensor,
    #[output([T, D])]
    y: Tensor,
}

#[test]
fn a_window_is_right_in_any_spelling() {
    agree(&[&[107, 5]], |x| Windows::new(&x[0]).apply());
}
