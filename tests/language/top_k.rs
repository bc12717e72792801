use optask::ops::TopK;
use optask::prelude::*;

use crate::{failure, on_devices, vector, weighted};

#[test]
fn nan_is_largest_and_ties_go_to_the_lowest_index() {
    on_devices(|| {
        assert_eq!(vector(&[3.0, 7.0, 7.0, 1.0, 7.0])?.top_k(2)?.1.to_vec::<i64>()?, [1, 2]);
        let x = vector(&[-0.0, f32::INFINITY, -f32::NAN, 0.0, f32::NEG_INFINITY, -1.0, f32::NAN])?;
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let (values, indices) = x.cast(dtype)?.top_k(7)?;
            assert_eq!(indices.to_vec::<i64>()?, [2, 6, 1, 0, 3, 5, 4]);
            let values = values.cast(DType::F32)?.to_vec::<f32>()?;
            assert_eq!(format!("{values:?}"), "[NaN, NaN, inf, -0.0, 0.0, -1.0, -inf]");
        }
        Ok(())
    });
}

#[test]
fn long_rows_agree_with_a_stable_sort() {
    on_devices(|| {
        let (width, k) = (700, 9);
        let elements: Vec<_> = (0..3 * width).map(|at| (at * 37 % 211) as f32 - 100.0).collect();
        let (_, indices) = Tensor::from_slice(&elements, &[3, width])?.top_k(k)?;
        let expected = elements.chunks(width).flat_map(|row| {
            let mut order: Vec<_> = (0..width as i64).collect();
            order.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
            order.into_iter().take(k)
        });
        assert_eq!(indices.to_vec::<i64>()?, expected.collect::<Vec<_>>());
        Ok(())
    });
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
