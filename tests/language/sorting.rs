//! `argsort` in a body, and the operators that are made of it.

use optask::ops::{ArgSort, Sort, TopK};
use optask::prelude::*;

use crate::{check_derivatives, failure, on_devices, vector, weighted};

#[test]
fn nan_is_largest_and_ties_go_to_the_lowest_index() {
    on_devices(|| {
        assert_eq!(vector(&[3.0, 7.0, 7.0, 1.0, 7.0])?.top_k(2)?.1.to_vec::<i64>()?, [1, 2]);
        let x = vector(&[-0.0, f32::INFINITY, -f32::NAN, 0.0, f32::NEG_INFINITY, -1.0, f32::NAN])?;
        for dtype in [DType::F32, DType::F64, DType::F16, DType::BF16] {
            let (values, indices) = x.cast(dtype)?.top_k(7)?;
            assert_eq!(indices.to_vec::<i64>()?, [2, 6, 1, 0, 3, 5, 4]);
            let values = values.cast(DType::F32)?.to_vec::<f32>()?;
            assert_eq!(format!("{values:?}"), "[NaN, NaN, inf, -0.0, 0.0, -1.0, -inf]");
        }
        Ok(())
    });
}

/// The indices of each row in the order of a stable sort.
fn order<T: Ord>(elements: &[T], width: usize, descending: bool, places: usize) -> Vec<i64> {
    let of_row = |row: &[T]| {
        let mut order = Vec::from_iter(0..width);
        order.sort_by(|&a, &b| if descending { row[b].cmp(&row[a]) } else { row[a].cmp(&row[b]) });
        Vec::from_iter(order.into_iter().take(places).map(|at| at as i64))
    };
    elements.chunks(width).flat_map(of_row).collect()
}

/// The rows are random with many ties, rising, falling and constant.
fn rows(width: usize) -> Vec<i64> {
    let (mut rng, all) = (fastrand::Rng::with_seed(1), 0..width as i64);
    let random = all.clone().map(|_| rng.i64(-300..300));
    random.chain(all.clone()).chain(all.clone().rev()).chain(all.map(|_| 7)).collect()
}

#[test]
fn rows_of_any_length_agree_with_a_stable_sort() {
    on_devices(|| {
        // Each pair shares its kernels. The longest is searched in parts.
        for (width, k) in [(5, 5), (67, 9), (128, 9), (4099, 40), (5000, 40), (40_000, 3)] {
            let elements = rows(width);
            let x = Tensor::from_slice(
                &Vec::from_iter(elements.iter().map(|&it| it as f32)),
                &[4, width],
            )?;
            assert_eq!(x.top_k(k)?.1.to_vec::<i64>()?, order(&elements, width, true, k), "{width}");
            if width <= 5000 {
                assert_eq!(
                    x.argsort(1)?.to_vec::<i64>()?,
                    order(&elements, width, false, width),
                    "{width}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn every_type_sorts_along_any_axis_in_both_directions() {
    on_devices(|| {
        let wide = [i64::MAX, 1 << 40, i64::MIN, i64::MAX, -1, 1 << 40, 0, (1 << 40) + 1, i64::MIN];
        let x = Tensor::from_slice(&wide, &[9])?;
        for descending in [false, true] {
            let found = ArgSort::new(&x).descending(descending).apply()?;
            assert_eq!(found.to_vec::<i64>()?, order(&wide, 9, descending, 9));
        }
        let long = Vec::from_iter(rows(300).into_iter().map(|it| it << 50));
        let (_, found) = Tensor::from_slice(&long, &[4, 300])?.top_k(3)?;
        assert_eq!(found.to_vec::<i64>()?, order(&long, 300, true, 3));

        let close = Vec::from_iter(rows(700).into_iter().map(|it| -1.0 + it as f64 * 1e-13));
        let close = Tensor::from_f64(&close, &[4, 700])?;
        assert_eq!(close.argsort(1)?.to_vec::<i64>()?, order(&rows(700), 700, false, 700));
        assert_eq!(close.top_k(2)?.1.to_vec::<i64>()?, order(&rows(700), 700, true, 2));

        let x = Tensor::new([[1, 0], [0, 1], [1, 0]])?;
        for dtype in [DType::I32, DType::I8, DType::U8, DType::Bool, DType::BF16] {
            let (values, indices) = Sort::new(&x.cast(dtype)?).axis(0).descending(true).apply()?;
            assert_eq!((values.dtype(), indices.to_vec::<i64>()?), (dtype, vec![0, 1, 2, 0, 1, 2]));
            assert_eq!(values.cast(DType::I32)?.to_vec::<i32>()?, [1, 1, 1, 0, 0, 0]);
        }
        let (values, indices) =
            vector(&[f32::NAN, 0.0, f32::INFINITY, -0.0, -f32::NAN, -2.0])?.sort(0)?;
        assert_eq!(indices.to_vec::<i64>()?, [5, 1, 3, 2, 0, 4]);
        assert_eq!(format!("{:?}", values.to_vec::<f32>()?), "[-2.0, 0.0, -0.0, inf, NaN, NaN]");
        Ok(())
    });
}

#[op_task(require(N >= 2), forward {
    median[b] = { let at = argsort(|n: 1..length[b]| x[b, n])[(length[b] - 1) / 2]; x[b, at] * x[b, at] };
    second[] = argsort_descending(|b, n| x[b, n])[1];
    let order[b, n: N] = argsort(|m| x[b, m])[n];
    rank[b, order[b, n]] += n;
})]
struct Statistics {
    #[input([B, N])]
    x: Tensor,
    #[input([B], int)]
    length: Tensor,
    #[output([B])]
    median: Tensor,
    #[output([], int)]
    second: Tensor,
    #[output([B, N], int)]
    rank: Tensor,
}

#[test]
fn a_body_sorts_over_ranges_and_several_indices() {
    on_devices(|| {
        let x = Tensor::new([[0f32, 5.0, 2.0, 3.0, 1.0], [9.0, 8.0, 4.0, 6.0, 7.0]])?;
        let (median, second, rank) = Statistics::new(&x, &Tensor::new([4, 2])?).apply()?;
        assert_eq!((median.to_vec::<f32>()?, second.item::<i64>()?), (vec![9.0, 64.0], 6));
        assert_eq!(rank.to_vec::<i64>()?, [0, 4, 2, 3, 1, 4, 3, 0, 1, 2]);
        let message = failure(Statistics::new(&x, &Tensor::new([4, 1])?).apply()?.0.eval());
        assert!(message.contains("an `argsort` has too few elements for the index 0"), "{message}");
        Ok(())
    });
}

/// Beam search, with no model: each step extends the best `width` sums so far.
#[op_task(forward {
    let from[t: T, w: width] = argsort_descending(|v: width, c| {
        best[t - 1, v].or(if v == 0 { 0.0 } else { -INFINITY }) + scores[t, c]
    })[w];
    best[t, w] = best[t - 1, from[t, w] / C].or(0.0) + scores[t, from[t, w] % C];
})]
struct Beams {
    #[input([T, C])]
    scores: Tensor,
    #[output([T, width])]
    best: Tensor,
    #[arg]
    width: usize,
}

#[test]
fn a_recurrence_passes_through_a_sort() {
    on_devices(|| {
        let scores = Tensor::new([[1f32, 4.0, 2.0], [10.0, 0.0, 9.0], [0.0, 5.0, 1.0]])?;
        assert_eq!(
            Beams::new(&scores, 2).apply()?.to_vec::<f32>()?,
            [4.0, 2.0, 14.0, 13.0, 19.0, 18.0]
        );
        let (_, slopes) = value_and_grad(&scores, |it| Beams::new(it, 2).apply()?.at(-1)?.sum())?;
        assert_eq!(slopes.to_vec::<f32>()?, [0.0, 2.0, 0.0, 1.0, 0.0, 1.0, 0.0, 2.0, 0.0]);
        Ok(())
    });
}

#[test]
fn derivatives_agree_with_finite_differences() {
    check_derivatives::<Sort>();
    check_derivatives::<TopK>();
}

#[test]
fn the_gradient_goes_to_the_chosen_elements() {
    on_devices(|| {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let x = Tensor::from_slice(&[1f32, 5.0, 3.0, 9.0, 2.0, 4.0], &[2, 3])?;
            let (_, gradient) = value_and_grad(&x, |x| {
                weighted(&x.cast(dtype)?.top_k(2)?.0.cast(DType::F32)?, &[1.0, 2.0, 3.0, 4.0])
            })?;
            assert_eq!(gradient.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0, 0.0, 4.0]);
        }
        Ok(())
    });
}

#[test]
fn empty_results_work_and_too_many_is_an_error() {
    on_devices(|| {
        for (shape, k) in [([2, 3], 0), ([0, 3], 2), ([2, 0], 0)] {
            let x = Tensor::ones(&shape)?;
            let (total, gradient) = value_and_grad(&x, |x| x.top_k(k)?.0.sum())?;
            assert_eq!(
                (total.item::<f32>()?, gradient.to_vec::<f32>()?),
                (0.0, vec![0.0; x.elements()])
            );
        }
        assert_eq!(
            failure(TopK::new(&vector(&[1.0])?, 2).apply()),
            "TopK: the last axis has fewer than `k` elements: `k <= N` fails with k = 2, N = 1"
        );
        Ok(())
    });
}
