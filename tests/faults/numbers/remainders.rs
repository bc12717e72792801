//! `%` on floats.

use optask::prelude::*;

use super::assert_close;

#[op_task(forward { y[i] = a[i] % b[i]; })]
struct Remainder {
    #[input([N])]
    a: Tensor,
    #[input([N])]
    b: Tensor,
    #[output([N])]
    y: Tensor,
}

fn remainders(pairs: &[(f32, f32)]) -> Result<Vec<f32>> {
    let (a, b): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let [a, b] = [a, b].map(|side| Tensor::from_slice(&side, &[pairs.len()]));
    Remainder::new(&a?, &b?).apply()?.to_vec()
}

#[test]
fn a_float_remainder_is_exact() -> Result<()> {
    let pairs = [(1e9, 7.0), (13.5, 0.3), (5.0, f32::INFINITY), (-7.5, 2.0), (7.5, -2.0)];
    assert_eq!(remainders(&pairs)?, [6.0, 13.5f32 % 0.3, 5.0, 0.5, -0.5]);
    Ok(())
}

#[test]
fn a_float_remainder_has_the_sign_of_its_divisor_for_any_bits() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let edges = [0.0, 1e-45, 1e-38, 1.0, 3.0, f32::MAX, f32::INFINITY, f32::NAN];
    let edges = Vec::from_iter(edges.into_iter().flat_map(|edge| [edge, -edge]));
    let mut pairs = Vec::from_iter(edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b))));
    pairs.extend((0..2001).map(|_| (f32::from_bits(rng.u32(..)), f32::from_bits(rng.u32(..)))));
    pairs.extend((0..2000).map(|_| (2e3 * rng.f32() - 1e3, 4.0 * rng.f32() - 2.0)));
    for (actual, (a, b)) in remainders(&pairs)?.into_iter().zip(pairs) {
        let rest = a % b;
        let expected = if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest };
        let same = actual.to_bits() == expected.copysign(b).to_bits();
        assert!(same || actual.is_nan() && expected.is_nan(), "{a:e} % {b:e} is {actual:e}");
    }
    Ok(())
}

#[test]
fn a_float_remainder_has_both_slopes() -> Result<()> {
    let inputs = [Tensor::new([13.5f32, -7.5, 5.0])?, Tensor::new([0.3, 2.0, f32::INFINITY])?];
    let (_, [da, db]) = value_and_grad(&inputs, |[a, b]| Remainder::new(a, b).apply()?.sum())?;
    assert_close(&da, &[1.0; 3]);
    assert_close(&db, &[-44.0, 4.0, 0.0]);
    Ok(())
}
