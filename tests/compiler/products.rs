//! Contractions: register tiles and their edges, packing, and what fuses with them.

use optask::prelude::*;

use crate::{agree, assert_close, normal};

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
        for sizes in [[5, 3, 15], [13, 257, 17], [12, 32, 64], [67, 15, 65], [203, 300, 97]] {
            check_product(sizes, transposed);
        }
    }
}

#[test]
fn products_of_many_tiles_and_of_none_are_right() {
    for sizes in [
        [701, 9, 1030],
        [4, 5000, 4],
        [16, 130, 201],
        [1, 70, 300],
        [300, 70, 1],
        [9, 1, 9],
        [2, 0, 3],
        [0, 4, 3],
    ] {
        check_product(sizes, [false, true]);
    }
}

#[test]
fn batches_broadcast_and_consumers_finish_on_the_tile() {
    agree(&[&[2, 1, 7, 9], &[3, 9, 18], &[18]], |x| (x[0].matmul(&x[1])? + &x[2])?.gelu());
    agree(&[&[16, 100], &[110, 100], &[110]], |x| x[0].linear(&x[1], Some(&x[2]))?.tanh());
    agree(&[&[3, 5, 20], &[33, 20], &[33], &[3, 5, 33]], |x| {
        x[0].relu()?.linear(&x[1], Some(&x[2]))? * &x[3]
    });
}

#[op_task(forward { y[b, o] = sum(|i, j| left[b, i] * w[o, i, j] * right[b, j]); })]
struct Bilinear {
    #[input([B, I])]
    left: Tensor,
    #[input([B, J])]
    right: Tensor,
    #[weight([O, I, J])]
    w: Tensor,
    #[output([B, O])]
    y: Tensor,
}

#[op_task(forward { y[i] = sum(|d, j| a[i, d] * v[j, d] * p[i, j] / scale[i]); })]
struct Trace {
    #[input([I, D])]
    a: Tensor,
    #[input([J, D])]
    v: Tensor,
    #[input([I, J])]
    p: Tensor,
    #[input([I])]
    scale: Tensor,
    #[output([I])]
    y: Tensor,
}

#[test]
fn sums_of_three_factors_are_right() {
    agree(&[&[9, 10], &[9, 12], &[5, 10, 12]], |x| Bilinear::new(&x[0], &x[1], &x[2]).apply());
    agree(&[&[21, 9], &[30, 9], &[21, 30], &[21]], |x| {
        Trace::new(&x[0], &x[1], &x[2], &x[3].exp()?).apply()
    });
}
