//! Random numbers stay inside their range, and favour no part of it.

use optask::prelude::*;

use super::INF;

/// Asserts that `share` of the draws pass the test, to five standard errors.
#[track_caller]
fn assert_share<T>(draws: &[T], share: f64, test: impl Fn(&T) -> bool) {
    let total = draws.len() as f64;
    let found = draws.iter().filter(|draw| test(draw)).count() as f64 / total;
    let error = (share * (1.0 - share) / total).sqrt();
    assert!((found - share).abs() <= 5.0 * error, "{found} is not {share}");
}

#[test]
fn uniform_never_gives_its_upper_bound() -> Result<()> {
    optask::seed(1);
    let million = Device::Cpu.scope(|| Tensor::uniform(&[1_000_000], 1000.0, 1001.0))?;
    assert_share(&million.to_vec::<f32>()?, 1.0, |x| (1000.0..1001.0).contains(x));
    for (low, middle, high) in [
        (1e6, 1e6 + 0.5, 1e6 + 1.0),
        (-16_777_216.0, -16_777_215.0, -16_777_214.0),
        (-3e38, 0.0, 3e38),
        (f32::MIN, 0.0, f32::MAX),
        (0.0, 2.8e-45, 5.6e-45),
    ] {
        let draws = Tensor::uniform(&[20_000], low, high)?.to_vec::<f32>()?;
        assert_share(&draws, 1.0, |x| (low..high).contains(x));
        assert_share(&draws, 0.5, |&x| x < middle);
    }
    Ok(())
}

#[test]
fn uniform_takes_finite_bounds_in_either_order() -> Result<()> {
    let draws = Tensor::uniform(&[20_000], 1e6 + 1.0, 1e6)?.to_vec::<f32>()?;
    assert_share(&draws, 1.0, |x| (1e6..1e6 + 1.0).contains(x));
    assert_eq!(Tensor::uniform(&[3], 2.5, 2.5)?.to_vec::<f32>()?, [2.5; 3]);
    for (low, high) in [(0.0, INF), (f32::NAN, 1.0)] {
        let message = Tensor::uniform(&[3], low, high).unwrap_err().to_string();
        assert!(message.contains("finite") && message.contains(file!()), "{message}");
    }
    Ok(())
}

#[test]
fn randint_favours_no_part_of_any_range() -> Result<()> {
    for range in [0..3 << 61, -5..4, -(3 << 61)..3 << 61, i64::MIN..i64::MAX, 7..7 + (3 << 40)] {
        let draw = || {
            optask::seed(2);
            Tensor::randint(&[20_000], range.clone())?.to_vec::<i64>()
        };
        let (draws, third) = (draw()?, (range.end.abs_diff(range.start) / 3) as i64);
        assert_share(&draws, 1.0, |x| range.contains(x));
        assert_share(&draws, 1.0 / 3.0, |&x| x < range.start + third);
        assert_share(&draws, 1.0 / 3.0, |&x| x >= range.end - third);
        assert_share(&draws, 1.0 / 3.0, |&x| x % 3 == 0);
        assert_eq!(draws, Device::Reference.scope(draw)?);
    }
    Ok(())
}
