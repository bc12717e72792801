//! Reads that a CPU takes from a copy in another order: samples with their channels before them, and points in pairs.

use optask::prelude::*;

use crate::scans::kernels;
use crate::{agree_on, tensor};

/// Linear interpolation, with zeros outside.
#[op_task(forward {
    let left[p] = int(floor(at[p]));
    y[c, p] = (float(left[p]) + 1.0 - at[p]) * x[c, left[p]].or(0.0) + (at[p] - float(left[p])) * x[c, left[p] + 1].or(0.0);
})]
struct Interpolate {
    #[input([C, W])]
    x: Tensor,
    #[input([P])]
    at: Tensor,
    #[output([C, P])]
    y: Tensor,
}

fn interpolate(x: &[Tensor]) -> Result<Tensor> {
    Interpolate::new(&x[0], &x[1]).apply()
}

#[test]
fn many_samples_are_taken_from_a_copy_with_its_channels_last() -> Result<()> {
    let is_transposed = |shapes: &[&[usize]]| {
        let kernels = Device::Cpu.scope(|| Ok(kernels(shapes, interpolate))).unwrap();
        kernels.iter().all(|it| !it.formula().contains("[c, int(floor("))
    };
    assert!(is_transposed(&[&[19, 300], &[2000]]));
    assert!(!is_transposed(&[&[19, 100_000], &[50]]) && !is_transposed(&[&[3, 300], &[2000]]));
    let at = ((tensor(&[2000], 1) * 100.0)? + 150.0)?;
    agree_on(&[tensor(&[19, 300], 0), at], |x| Ok(vec![interpolate(x)?]));
    Ok(())
}

/// Doubles an image's size, from positions that are computed as floats.
#[op_task(forward {
    let at[j: 2 * W] = max(float(j) * 0.5 - 0.25, 0.0);
    y[c, i, j] = sum(|s: 2| (1.0 - abs(at[j] - floor(at[j]) - float(s))) * x[c, i, min(int(at[j]) + s, W - 1)]);
})]
struct Stretch {
    #[input([C, H, W])]
    x: Tensor,
    #[output([C, H, 2 * W])]
    y: Tensor,
}

#[test]
fn so_are_samples_at_computed_coordinates() {
    let stretch = |x: &[Tensor]| Stretch::new(&x[0]).apply();
    let kernels = Device::Cpu.scope(|| Ok(kernels(&[&[17, 9, 33]], stretch))).unwrap();
    assert!(kernels.iter().all(|it| !it.formula().contains("x.grad[c, i, min(")));
    crate::agree(&[&[17, 9, 33]], stretch);
}

#[op_task(forward { y[n] = sum(|m| sqrt(1.0 + sum(|d| powi(a[n, d] - b[m, d], 2)))); })]
struct Distances {
    #[input([N, 3])]
    a: Tensor,
    #[input([M, 3])]
    b: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn points_in_many_pairs_are_read_from_planes() -> Result<()> {
    let distances = |x: &[Tensor]| Distances::new(&x[0], &x[1]).apply();
    let has_planes = |shapes: &[&[usize]]| {
        let kernels = Device::Cpu.scope(|| Ok(kernels(shapes, distances))).unwrap();
        kernels.iter().any(|it| it.formula().contains("b.planes[0, m]"))
    };
    assert!(has_planes(&[&[257, 3], &[259, 3]]) && !has_planes(&[&[9, 3], &[50_000, 3]]));
    let (a, b) = (crate::normal(&[257, 3], 0), crate::normal(&[259, 3], 1));
    let gap = |p: &[f32], q: &[f32]| p.iter().zip(q).map(|(p, q)| (p - q).powi(2)).sum::<f32>();
    let total = |p| b.chunks(3).map(|q| (1.0 + gap(p, q)).sqrt()).sum();
    let y = distances(&[tensor(&[257, 3], 0), tensor(&[259, 3], 1)])?.to_vec()?;
    crate::assert_close("y", &y, &Vec::from_iter(a.chunks(3).map(total)), 2e-5);
    Ok(())
}
