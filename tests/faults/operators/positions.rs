//! Operators that compute with positions.

use optask::prelude::*;

use super::{INF, assert_close};

/// `Rope` of ones at one position, in f64.
fn turned_ones(position: usize, width: usize, base: f32) -> impl Iterator<Item = f64> {
    (0..width).map(move |d| {
        let exponent = (d % (width / 2)) as f64 / (width / 2) as f64;
        let (sine, cosine) = (position as f64 * f64::from(base).powf(-exponent)).sin_cos();
        if d < width / 2 { cosine - sine } else { cosine + sine }
    })
}

#[test]
fn rope_is_accurate_at_late_positions() -> Result<()> {
    for (positions, width, base) in
        [(0..4096, 64, 1e4), (999_990..1_000_000, 6, 5e5), (69_990..70_000, 10, 0.3)]
    {
        let y = Tensor::ones(&[positions.end, width])?.rope(base)?.slice(0, positions.clone())?;
        assert_close(&y, &Vec::from_iter(positions.flat_map(|t| turned_ones(t, width, base))));
    }
    Ok(())
}

#[test]
fn rope_refuses_a_base_that_has_no_powers() -> Result<()> {
    for base in [0.0, -2.0, f32::NAN] {
        let message = Tensor::ones(&[2, 4])?.rope(base).unwrap_err().to_string();
        assert!(message.contains("`base` must be positive"), "{message}");
    }
    Ok(())
}

#[test]
fn linspace_has_both_ends_whatever_their_distance() -> Result<()> {
    assert_close(&Tensor::linspace(-3e38, 3e38, 5)?, &[-3e38, -1.5e38, 0.0, 1.5e38, 3e38]);
    assert_close(&Tensor::linspace(3e38, -3e38, 2)?, &[3e38, -3e38]);
    assert_close(&Tensor::linspace(1.0, INF, 2)?, &[1.0, INF]);
    Ok(())
}
