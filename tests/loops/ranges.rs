//! Recurrences over ranges: those that start late, bands, filters, and ranges and ids from data.

use optask::__private::{Stage, render};
use optask::prelude::*;
use optask::repeat;

use crate::support::{
    agree, assert_close, both_ways, check_derivatives, floats, on_reference, tensor, values,
};

/// `x[i] = b[i] + sum(|j: 0..i| weight(i, j) * x[j])`.
fn substituted(b: &[f32], weight: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    let mut x = Vec::<f32>::new();
    for (i, b) in b.iter().enumerate() {
        x.push(b + x.iter().enumerate().map(|(j, x)| weight(i, j) * x).sum::<f32>());
    }
    x
}

#[op_task(require(T >= 2), forward {
    late[t] = x[t] + twice[t - 1].or(0.0);
    let twice[t: 1..T] = sum(|k: 2| late[t] + 0.0 * float(k));
    early[t] = x[t] * state[t - 1];
    let state[t: -1..T] = if t < 0 { 1.0 } else { mean(|k: 2| early[t] + float(k)) };
    nested[i] = x[i] + sum(|j: 1..i| float(i - j) * sum(|k: 2| nested[j] * float(k)));
    back[t] = x[t] + next[t + 1].or(0.0);
    let next[t: 2..T] = sum(|k: 2| back[t] * float(k));
})]
struct Starts {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    late: Tensor,
    #[output([T])]
    early: Tensor,
    #[output([T])]
    nested: Tensor,
    #[output([T])]
    back: Tensor,
}

#[test]
fn a_let_or_a_range_may_start_at_any_step() {
    on_reference(|| {
        let (late, early, nested, back) =
            Starts::new(&floats(&[1.0, 2.0, 3.0, 4.0], &[4])).apply()?;
        assert_eq!(values(&late), [1.0, 2.0, 7.0, 18.0]);
        assert_eq!(values(&early), [1.0, 3.0, 10.5, 44.0]);
        assert_eq!(values(&nested), [1.0, 2.0, 5.0, 13.0]);
        assert_eq!(values(&back), [1.0, 9.0, 7.0, 4.0]);
        Ok(())
    });
    check_derivatives::<Starts>();
}

#[op_task(forward { x[i, r] = b[i, r] + sum(|j: max(i - width, 0)..i| 0.1 * a[i, j] * x[j, r]); })]
struct Banded {
    #[input([M, M])]
    a: Tensor,
    #[input([M, R])]
    b: Tensor,
    #[output([M, R])]
    x: Tensor,
    #[arg]
    width: usize,
}

#[op_task(forward { x[i, r] = b[i, r] + sum(|j| if j < i && i - j <= width { 0.1 * a[i, j] * x[j, r] } else { 0.0 }); })]
struct Masked {
    #[input([M, M])]
    a: Tensor,
    #[input([M, R])]
    b: Tensor,
    #[output([M, R])]
    x: Tensor,
    #[arg]
    width: usize,
}

#[test]
fn a_band_may_be_a_range_or_a_test_and_a_narrow_one_is_one_kernel() {
    for width in [3, 35] {
        let banded = |x: &[Tensor]| Ok(vec![Banded::new(&x[0], &x[1], width).apply()?]);
        let masked = |x: &[Tensor]| Ok(vec![Masked::new(&x[0], &x[1], width).apply()?]);
        agree(&[&[41, 41], &[41, 9]], banded, masked);
        on_reference(|| {
            let inputs = [tensor(&[41, 41], 0), tensor(&[41, 1], 1)];
            let a = values(&inputs[0]);
            let weight = |i, j| if i - j <= width { 0.1 * a[41 * i + j] } else { 0.0 };
            assert_close(
                "x",
                &values(&masked(&inputs)?[0]),
                &substituted(&values(&inputs[1]), weight),
            );
            Ok(())
        });
        let both = both_ways(&[tensor(&[41, 41], 0), tensor(&[41, 9], 1)], banded).unwrap();
        assert_eq!(render(&both, Stage::Formula).unwrap().contains(" recur "), width == 3);
    }
}

/// A filter with feedback, whose second sum reads an earlier statement.
#[op_task(forward {
    let error[t] = x[t] - sum(|k| 0.2 * a[k] * y[t - 1 - k].or(0.0));
    y[t] = error[t] + sum(|k| 0.1 * a[k] * error[t - 1 - k].or(0.0));
})]
struct Filter {
    #[input([T])]
    x: Tensor,
    #[weight([K])]
    a: Tensor,
    #[output([T])]
    y: Tensor,
}

#[test]
fn a_filter_of_low_order_is_one_kernel() {
    let inputs = [tensor(&[30], 0), tensor(&[6], 1)];
    let [x, a] = inputs.each_ref().map(values);
    let (mut errors, mut y) = (Vec::new(), Vec::new());
    let past = |of: &[f32]| of.iter().rev().zip(&a).map(|(of, a)| of * a).sum::<f32>();
    for x in x {
        let error = x - 0.2 * past(&y);
        y.push(error + 0.1 * past(&errors));
        errors.push(error);
    }
    let found = [Filter::new(&inputs[0], &inputs[1]).apply().unwrap()];
    assert!(render(&found, Stage::Formula).unwrap().contains(" recur "));
    assert_close("y", &values(&found[0]), &y);
    check_derivatives::<Filter>();
}

/// A triangular solve with a CSR matrix, and a sum over a later statement from a step that data give.
#[op_task(forward {
    sparse[i, r] = b[i, r] + sum(|p: starts[i]..starts[i + 1]| if column[p] < i { value[p] * sparse[column[p], r] } else { 0.0 });
    let since[i: M, r: R] = sum(|j: first[i]..i| skyline[j, r]);
    skyline[i, r] = b[i, r] + 0.5 * since[i, r];
})]
struct FromData {
    #[input([P])]
    value: Tensor,
    #[input([M, R])]
    b: Tensor,
    #[input([M + 1], int)]
    starts: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[input([M], int)]
    first: Tensor,
    #[output([M, R])]
    sparse: Tensor,
    #[output([M, R])]
    skyline: Tensor,
}

#[test]
fn data_may_give_the_range_or_the_steps() {
    const STARTS: [usize; 7] = [0, 1, 2, 4, 4, 7, 9];
    const COLUMNS: [usize; 9] = [0, 0, 1, 0, 3, 5, 0, 4, 2];
    const FIRST: [usize; 6] = [0, 0, 2, 1, 6, 2];
    let solve = |x: &[Tensor]| {
        let ids = |ids: &[usize]| {
            Tensor::from_slice(&Vec::from_iter(ids.iter().map(|&it| it as i64)), &[ids.len()])
        };
        let (sparse, skyline) =
            FromData::new(&x[0], &x[1], &ids(&STARTS)?, &ids(&COLUMNS)?, &ids(&FIRST)?).apply()?;
        Ok(vec![sparse, skyline])
    };
    on_reference(|| {
        let inputs = [tensor(&[9], 0), tensor(&[6, 1], 1)];
        let ([value, b], found) = (inputs.each_ref().map(values), solve(&inputs)?);
        let entries = |i: usize, j| {
            (STARTS[i]..STARTS[i + 1]).filter(|&p| COLUMNS[p] == j).map(|p| value[p]).sum()
        };
        assert_close("sparse", &values(&found[0]), &substituted(&b, entries));
        let since = |i: usize, j| if j >= FIRST[i] { 0.5 } else { 0.0 };
        assert_close("skyline", &values(&found[1]), &substituted(&b, since));
        Ok(())
    });
    agree(&[&[9], &[6, 9]], solve, solve);
}

#[op_task(require(T >= 1 && S >= 1), forward {
    let score[t, s] = emit[t, s] + if t == 0 { 0.0 } else { max(|k| score[t - 1, k] + moves[k, s]) };
    let back[t: 1..T, s] = argmax(|k| score[t - 1, k] + moves[k, s]);
    path[t] = if t == T - 1 { argmax(|s| score[T - 1, s]) } else { back[t + 1, path[t + 1]] };
})]
struct Viterbi {
    #[input([T, S])]
    emit: Tensor,
    #[input([S, S])]
    moves: Tensor,
    #[output([T], int)]
    path: Tensor,
}

#[test]
fn back_pointers_lead_along_the_best_path() -> Result<()> {
    let (emit, moves) = (tensor(&[5, 3], 0), tensor(&[3, 3], 1));
    let (found, [emit, moves]) =
        (Viterbi::new(&emit, &moves).apply()?, [&emit, &moves].map(values));
    let paths = (0..243usize).map(|code| [0, 1, 2, 3, 4].map(|t| code / 3usize.pow(t) % 3));
    let score = |path: &[usize; 5]| {
        let emitted: f32 = (0..5).map(|t| emit[3 * t + path[t]]).sum();
        emitted + path.windows(2).map(|it| moves[3 * it[0] + it[1]]).sum::<f32>()
    };
    let best = paths.max_by(|a, b| score(a).total_cmp(&score(b))).unwrap();
    assert_eq!(found.to_vec::<i64>()?, best.map(|state| state as i64));
    Ok(())
}

/// One sweep of Gauss and Seidel's method: the rows from `i` on still have their first values.
#[test]
fn a_product_over_a_carry_that_is_being_filled_also_sees_the_other_rows() {
    let row = |x: &[Tensor], own: Tensor, all: &Tensor| (own.matmul(all)? * &x[2])?.tanh();
    let looped = |x: &[Tensor]| {
        let trip =
            |i: &Tensor, all: Tensor| all.update_at(0, i, &row(x, x[0].slice_at(0, i, 1)?, &all)?);
        Ok(vec![repeat(x[0].shape()[0], x[1].clone(), trip)?])
    };
    let unrolled = |x: &[Tensor]| {
        let trip = |all: Tensor, i| all.update_at(0, i, &row(x, x[0].slice_at(0, i, 1)?, &all)?);
        Ok(vec![(0..x[0].shape()[0]).try_fold(x[1].clone(), trip)?])
    };
    let shapes: &[&[usize]] = &[&[17, 19], &[19, 9], &[9]];
    agree(shapes, looped, unrolled);
    on_reference(|| {
        agree(shapes, |x| both_ways(x, looped), |x| both_ways(x, unrolled));
        Ok(())
    });

    // The gradient of the matrix is one product after the loop, and no trip is undone.
    let inputs = Vec::from_iter(shapes.iter().map(|shape| tensor(shape, 0)));
    let graph = render(&both_ways(&inputs, looped).unwrap(), Stage::Formula).unwrap();
    let is_over_trips = |line: &&str| line.contains("|trip: 17, ") && line.contains("| sum ");
    assert!(graph.lines().filter(is_over_trips).count() >= 3, "{graph}");
}
