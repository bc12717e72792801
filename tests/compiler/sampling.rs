//! Reads at positions from data along the last axis, with the channels before it.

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
