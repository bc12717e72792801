//! Less usual programs over symbolic sizes: ranges that depend on extents, odd views, and sizes that coincide.

use optask::__private::middle::{Planning, Plans, with_planning};
use optask::ops::Conv2d;
use optask::prelude::*;
use optask::{compilations, eval, repeat};

use crate::{agree, both_ways, tensor};

const WIDTH: usize = 12;

/// Each of `lengths` must agree with the reference, and together they may compile `most` programs.
#[track_caller]
fn assert_few_programs(
    most: usize,
    (batch, lengths): (usize, &[usize]),
    function: impl Fn(&Tensor, usize) -> Result<Tensor>,
) {
    let mut compiled = Vec::new();
    for &length in lengths {
        let before = compilations().programs_on_this_thread;
        let x = tensor(&[batch, length, WIDTH], 0);
        eval(&both_ways(&[x], |x| Ok(vec![function(&x[0], length)?])).unwrap()).unwrap();
        compiled.extend((compilations().programs_on_this_thread > before).then_some(length));
        agree(&[&[batch, length, WIDTH]], |x| function(&x[0], length));
    }
    assert!(compiled.len() <= most, "{compiled:?} were compiled");
}

const ONE_CLASS: (usize, &[usize]) = (2, &[21, 17, 32, 24, 31]);

/// The length is the width, the batch, or half the width.
const COINCIDING: (usize, &[usize]) = (8, &[12, 8, 6, 5, 16, 11]);

#[op_task(forward { y[b, i, d] = sum(|j: i / 2..min(T, i + T / 3)| x[b, j, d]) + x[b, (i + T / 2) % T, d]; })]
struct Smeared {
    #[input([B, T, D])]
    x: Tensor,
    #[output([B, T, D])]
    y: Tensor,
}

#[op_task(forward { y[b, i, j] = x[b, i - j, 0].or(0.5) * x[b, (i * j) % T, 1] / sqrt(float(T)); })]
struct Diagonals {
    #[input([B, T, D])]
    x: Tensor,
    #[output([B, 2 * T - 1, T])]
    y: Tensor,
}

#[op_task(forward { y[b, i, d] = mean(|j: i * T / 7..((i + 1) * T + 6) / 7| x[b, j, d]); })]
struct AdaptivePool {
    #[input([B, T, D])]
    x: Tensor,
    #[output([B, 7, D])]
    y: Tensor,
}

#[test]
fn ranges_and_indices_may_depend_on_extents() {
    assert_few_programs(1, ONE_CLASS, |x, _| Smeared::new(x).apply());
    assert_few_programs(1, ONE_CLASS, |x, _| Diagonals::new(x).apply());
    assert_few_programs(2, ONE_CLASS, |x, _| AdaptivePool::new(x).apply());
}

/// Its reads pass the end of a row at different places, and that of the last row altogether.
#[op_task(forward {
    let far[r: R, i: T] = x[r, i + 9].or(0.5) * x[r + 1, (i + 30) / 2].or(2.0) + x[r, 3 * i].or(1.0);
    y[r, i] = far[r, i] + sum(|j| x[r + 2, j + 3].or(0.25) * far[r, j]) + sum(|k| x[k, i + k].or(0.0));
})]
struct PastTheEnd {
    #[input([R, T])]
    x: Tensor,
    #[output([R, T])]
    y: Tensor,
}

#[test]
fn reads_may_pass_the_end_of_a_row_of_any_length() {
    for length in [17, 24, 29, 32] {
        agree(&[&[6, length]], |x| PastTheEnd::new(&x[0]).apply());
    }
}

#[test]
fn windows_are_packed_from_rows_of_any_length() {
    for (stride, side) in [(1, 5), (1, 7), (2, 17), (2, 26), (2, 31)] {
        agree(&[&[1, 4, side, side], &[16, 4, 3, 3]], |x| {
            Conv2d::new(&x[0], &x[1]).stride([stride; 2]).pad([1; 2]).apply()
        });
    }
}

#[test]
fn a_reshape_may_cut_across_axes() {
    assert_few_programs(1, ONE_CLASS, |x, t| x.reshape(&[2, WIDTH, t])?.softmax(2));
    // As attention shifts its relative positions.
    assert_few_programs(1, ONE_CLASS, |x, t| {
        let scores = x.matmul(&x.transpose(1, 2)?)?.pad(&[0, 0, 1], &[0, 0, 0], 0.0)?;
        scores.reshape(&[2, t + 1, t])?.slice(1, 1..t + 1)
    });
}

#[test]
fn an_empty_reshape_leaves_its_other_extents_open() {
    assert_few_programs(1, ONE_CLASS, |x, t| {
        x.slice(2, 0..0)?.reshape(&[t, 0])?.sum_over(&[1])? + (x * x)?.mean()?
    });
}

#[op_task(forward { y[i] = x[i + 20] * float(T / (T - 30)); })]
struct Offset {
    #[input([T])]
    x: Tensor,
    #[output([5])]
    y: Tensor,
}

#[test]
fn a_mistake_that_only_some_lengths_of_a_class_make_is_found_at_those() {
    let run = |length| Offset::new(&tensor(&[length], 0)).apply()?.eval();
    for (length, words) in [(24, "whose extent is 24"), (30, "divided by 0")] {
        run(25).unwrap();
        let message = run(length).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_length_may_equal_other_sizes() {
    let heads =
        |x: &Tensor, t| x.reshape(&[8, t, 2, 6])?.transpose(1, 2)?.reshape(&[16, t, 6])?.softmax(1);
    assert_few_programs(4, COINCIDING, heads);
    assert_few_programs(4, COINCIDING, |x, t| {
        x.transpose(0, 1)?.reshape(&[t, 8 * WIDTH])?.cumsum(0)
    });
}

#[test]
fn loops_and_second_derivatives_follow_the_length() {
    assert_few_programs(1, ONE_CLASS, |x, t| {
        repeat(t, x.clone(), |trip, h| {
            ((h * 0.5)? + x.index_select(1, &trip.reshape(&[1])?)?)?.tanh()
        })
    });
    assert_few_programs(1, ONE_CLASS, |x, _| {
        Ok(value_and_grad(x, |x| x.softmax(1)?.cumsum(1)?.sin()?.mean())?.1)
    });
}

#[test]
fn bits_do_not_depend_on_the_lengths_that_came_before() -> Result<()> {
    for dtype in [DType::F32, DType::BF16] {
        let run = |length| {
            let results = both_ways(&[tensor(&[2, length, WIDTH], 0)], |x| {
                let x = x[0].cast(dtype)?;
                let mixed = x.matmul(&x.transpose(1, 2)?)?.softmax(2)?.matmul(&x)?;
                Ok(vec![mixed.variance_over(&[1])?.cast(DType::F32)?])
            })?;
            eval(&results)?;
            results.iter().map(Tensor::to_vec).collect::<Result<Vec<Vec<f32>>>>()
        };
        // Under a planner of its own, it compiles afresh.
        let after = |first| {
            with_planning(Planning::Given(Plans(Vec::new())), || run(first).and_then(|_| run(100)))
        };
        let alone = after(100)?.0;
        assert!(after(65)?.0 == alone && after(128)?.0 == alone, "{dtype}");
    }
    Ok(())
}
