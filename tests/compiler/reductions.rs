//! Maps, reductions and scatters, at sizes that take one task and many.

use optask::prelude::*;

use crate::{agree, agree_on, assert_close, tensor};

#[test]
fn rows_of_every_length_around_a_vector_are_right() {
    for length in [1, 3, 15, 16, 17, 63, 65] {
        agree(&[&[3, length], &[length]], |x| {
            x[0].rms_norm(&x[1])?.softmax(-1)? + x[0].max_over(&[0])?
        });
    }
}

#[test]
fn sums_across_rows_are_combined_from_partial_results() {
    agree(&[&[7, 41, 70], &[70], &[70]], |x| x[0].layer_norm(&x[1], &x[2]));
    agree(&[&[4500, 5], &[5], &[5]], |x| x[0].layer_norm(&x[1], &x[2]));
}

#[test]
fn reductions_run_along_any_axes() {
    for axes in [&[0][..], &[1], &[2], &[0, 2], &[0, 1], &[0, 1, 2]] {
        agree(&[&[11, 23, 67]], |x| x[0].mean_over(axes)? + x[0].max_over(axes)?);
    }
    agree(&[&[2, 9001]], |x| x[0].log_softmax(-1));
    agree(&[&[17000]], |x| x[0].softmax(0));
}

#[test]
fn long_sums_stay_accurate() {
    let sum = |value: f32, shape: &[usize], axes: &[i64]| {
        let x = Tensor::full(shape, value).unwrap();
        x.eval().unwrap();
        x.sum_over(axes).unwrap().to_vec::<f32>().unwrap()
    };
    const COUNT: usize = 1 << 19;
    let expected = (f64::from(0.1f32) * COUNT as f64) as f32;
    assert_close("all", &sum(0.1, &[COUNT], &[0]), &[expected], 2e-6);
    assert_close("rows", &sum(0.1, &[3, COUNT], &[1]), &[expected; 3], 2e-6);
    assert_close("columns", &sum(0.1, &[COUNT, 3], &[0]), &[expected; 3], 2e-6);
}

#[test]
fn transposes_are_right_across_blocks_and_their_edges() {
    for [rows, columns] in [[8, 9], [70, 131], [130, 257]] {
        agree(&[&[rows, columns], &[columns, rows]], |x| x[0].permute(&[1, 0])?.sin()? * &x[1]);
    }
    agree(&[&[3, 20, 9, 33]], |x| x[0].permute(&[0, 2, 3, 1])? * 2.0);
    agree(&[&[140, 150]], |x| x[0].softmax(0));
}

#[test]
fn views_of_any_layout_are_read_in_place() {
    agree(&[&[6, 35, 90]], |x| {
        x[0].permute(&[2, 0, 1])?.reshape(&[45, 420])?.slice_step(1, 3..400, 2)?.flip(&[0])?.tanh()
    });
    agree(&[&[5, 7], &[5, 30]], |x| {
        Tensor::concat(&[x[0].exp()?, x[1].clone(), x[0].clone()], 1)?
            .pad(&[1, 17], &[0, 2], 0.5)?
            .sum_over(&[0])
    });
}

#[test]
fn repeated_ids_add_up_in_a_scatter() {
    let ids = Vec::from_iter((0..300).map(|position: i64| position * position % 11));
    agree(&[&[11, 130]], |x| Tensor::from_slice(&ids, &[3, 100])?.embedding(&x[0]));
    agree(&[&[11, 4], &[75, 4]], |x| {
        x[0].exp()?.scatter_add(0, &Tensor::from_slice(&ids, &[75, 4])?, &x[1])
    });
    agree(&[&[300, 70]], |x| x[0].cross_entropy(&Tensor::from_slice(&ids, &[300])?));
}

#[test]
fn a_fused_cast_still_rounds() {
    let through = |x: &Tensor, dtype| x.cast(dtype)?.cast(DType::F32)?.detach()? * x;
    let x = (tensor(&[37], 0) * 100.0).unwrap();
    agree_on(&[x], |x| {
        [DType::F16, DType::BF16, DType::U8, DType::I32, DType::Bool]
            .iter()
            .map(|&dtype| through(&x[0], dtype))
            .collect()
    });
}

#[test]
fn rows_that_are_fetched_ahead_are_right_to_the_last_one() {
    for [rows, classes] in [[37, 1000], [9, 4099], [600, 64]] {
        let targets: Vec<i64> = (0..rows).map(|row| (row * 7919 % classes) as i64).collect();
        agree(&[&[rows, classes]], |x| x[0].cross_entropy(&Tensor::from_slice(&targets, &[rows])?));
    }
}

#[op_task(forward {
    hit[r, c] = if c == wanted[r] { x[r, c] } else { 0.0 };
    miss[r, c] = if wanted[r] != c - 1 { x[r, c] } else { 0.0 };
})]
struct Pick {
    #[input([R, C])]
    x: Tensor,
    #[input([R], i64)]
    wanted: Tensor,
    #[output([R, C])]
    hit: Tensor,
    #[output([R, C])]
    miss: Tensor,
}

#[test]
fn an_index_equals_no_integer_that_shares_only_its_low_bits() -> Result<()> {
    const COLUMNS: usize = 70;
    let wanted = [5, -1, 69, (1 << 32) + 5, 5 - (1 << 32), (1 << 32) - 1, i64::MIN, i64::MAX];
    let x = Tensor::ones(&[wanted.len(), COLUMNS])?;
    let (hit, miss) = Pick::new(&x, &Tensor::from_slice(&wanted, &[wanted.len()])?).apply()?;
    let expected = |holds: fn(i64, i64) -> bool| -> Vec<f32> {
        let row = |wanted| (0..COLUMNS as i64).map(move |c| f32::from(holds(c, wanted)));
        wanted.into_iter().flat_map(row).collect()
    };
    assert_eq!(hit.to_vec::<f32>()?, expected(|c, wanted| c == wanted));
    assert_eq!(miss.to_vec::<f32>()?, expected(|c, wanted| wanted != c - 1));
    Ok(())
}
