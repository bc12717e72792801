//! Blocks, functions of the author's own and of the language, and bit operators.

use std::f32::consts::LN_2;

use optask::prelude::*;

use crate::{assert_near, check_derivatives, failure, on_devices, vector};

const INFINITY: f32 = f32::INFINITY;

mod library {
    optask::functions! {
        /// Shared by two operators.
        pub mod squares {
            /// Of any type.
            fn square(v) { v * v }
            fn fourth(v) { square(square(v)) }
            fn unused(v) { v * elsewhere[0] }
        }

        pub(super) mod halves {
            fn half(n) { (n + 1) / 2 }
        }
    }
}

#[op_task(use library::squares, use library::halves, require(half(N) >= 1), forward {
    // Its `k` is not the caller's, and it takes the name of a function of the language.
    fn tan(k0) { sum(|k: 2| float(k + k0)) * gain }
    let m[i] = x[i] + 1.0;
    y[k] = { let m = m[k]; let m = max(m, 0.0); square(m) } + tan(k)
        + if k > 0 { let k = k - 1; x[k] } else { let none = 0.0; none };
    pairs[{ let at = half(i + 1); at - 1 }] += { let one = square(1); one + int(x[i]) };
})]
struct Scopes {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([{ let n = N; half(n) }], int)]
    pairs: Tensor,
    #[arg(default = 100.0)]
    gain: f32,
}

#[test]
fn blocks_and_functions_have_scopes_as_in_rust() {
    on_devices(|| {
        let (y, pairs) = Scopes::new(&vector(&[-3.0, 1.0, 2.0])?).apply()?;
        optask::eval([&y, &pairs])?;
        assert_eq!(y.to_vec::<f32>()?, [100.0, 301.0, 510.0]);
        assert_eq!(pairs.to_vec::<i64>()?, [0, 3]);
        Ok(())
    });
}

#[op_task(crate = optask, use library::squares, forward {
    fn floored(v, floor) { max(v, floor) }
    y[..] = fourth(floored(x[..], 0.0));
})]
struct Fourth {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    y: Tensor,
}

#[test]
fn a_function_takes_its_types_from_the_call() -> Result<()> {
    Device::Reference.scope(|| {
        assert_eq!(Fourth::new(&vector(&[-1.0, 0.5])?).apply()?.to_vec::<f32>()?, [0.0, 0.0625]);
        let large = Tensor::from_slice(&[10_001i64], &[1])?;
        assert_eq!(Fourth::new(&large).apply()?.to_vec::<i64>()?, [10_001i64.pow(4)]);
        Ok(())
    })
}

#[op_task(forward {
    chained[n] = logaddexp(logaddexp(x[n, 0], x[n, 1]), x[n, 2]);
    folded[n] = logsumexp(|k| x[n, k]);
    earlier[n] = logsumexp(|k: 0..n % 2| x[n, k]);
})]
struct LogSums {
    #[input([N, 3])]
    x: Tensor,
    #[output([N])]
    chained: Tensor,
    #[output([N])]
    folded: Tensor,
    #[output([N])]
    earlier: Tensor,
}

#[test]
fn sums_in_log_space_are_stable_and_pass_no_gradient_over_nothing() {
    on_devices(|| {
        let x = Tensor::new([
            [-INFINITY, -INFINITY, -INFINITY],
            [1000.0, -INFINITY, 1000.0],
            [-INFINITY, -3e38, -INFINITY],
            [-1e4, -1e4, -1e4],
        ])?;
        let ((_, sums), dx) = value_and_grad(&x, |x| {
            let (chained, folded, earlier) = LogSums::new(x).apply()?;
            Ok((((&chained * 3.0)? + &folded)?.sum()?, vec![chained, folded, earlier]))
        })?;
        optask::eval(sums.iter().chain([&dx]))?;
        let expected = [-INFINITY, 1000.0 + LN_2, -3e38, 3f32.ln() - 1e4];
        sums[..2].iter().for_each(|sum| assert_near(sum, &expected));
        assert_near(&sums[2], &[-INFINITY, 1000.0, -INFINITY, -1e4]);
        let third = 4.0 / 3.0;
        assert_near(&dx, &[0.0, 0.0, 0.0, 2.0, 0.0, 2.0, 0.0, 4.0, 0.0, third, third, third]);

        let odd =
            [[INFINITY, 1.0, INFINITY], [-INFINITY, f32::NAN, -INFINITY], [0.0, -20.0, -INFINITY]];
        let (chained, folded, _) = LogSums::new(&Tensor::new(odd)?).apply()?;
        optask::eval([&chained, &folded])?;
        assert_near(&chained, &[INFINITY, f32::NAN, (-20f32).exp()]);
        assert!(matches!(folded.to_vec::<f32>()?[..2], [INFINITY, nan] if nan.is_nan()));
        Ok(())
    });
}

#[test]
fn a_tie_in_log_space_has_its_second_derivative() -> Result<()> {
    Device::Reference.scope(|| {
        let slope = |x: &Tensor| value_and_grad(x, |x| LogSums::new(x).apply()?.0.sum());
        let x = Tensor::new([[2.0, 2.0, -INFINITY], [-INFINITY; 3]])?;
        let (_, bend) = value_and_grad(&x, |x| slope(x)?.1.slice(1, 0..1)?.sum())?;
        assert_near(&bend, &[0.25, -0.25, 0.0, 0.0, 0.0, 0.0]);
        Ok(())
    })
}

/// Two sums that a softmax weighs, over a range and under a mask, and one over fewer terms than its total has.
#[op_task(forward {
    let total[n: N] = logsumexp(|j: 0..n| s[n, j]);
    let p[n, j] = exp(s[n, j] - total[n]);
    y[n] = sum(|j: 0..n| p[n, j] * v[j]);
    squares[n] = sum(|j: 0..n| p[n, j] * p[n, j]);
    first[n] = sum(|j: 0..n| if j == 0 { p[n, j] } else { 0.0 });
    let all[n] = logsumexp(|j| if v[j] > 0.0 { s[n, j] } else { -INFINITY });
    masked[n] = sum(|j| if v[j] > 0.0 { v[j] * exp(s[n, j] - all[n]) } else { 0.0 });
})]
struct Weighed {
    #[input([N, N])]
    s: Tensor,
    #[input([N])]
    v: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([N])]
    squares: Tensor,
    #[output([N])]
    first: Tensor,
    #[output([N])]
    masked: Tensor,
}

#[test]
fn a_softmax_by_logsumexp_keeps_its_empty_sums_and_its_nans() {
    on_devices(|| {
        let (low, third) = (-INFINITY, 3f32.ln());
        let s = [[0.0; 4], [low, 0.0, 0.0, 0.0], [0.0, third, 9.0, 0.0], [low, 0.0, 0.0, third]];
        let (s, v) = (Tensor::new(s)?, vector(&[-4.0, 8.0, 0.0, 4.0])?);
        let (y, squares, first, masked) = Weighed::new(&s, &v).apply()?;
        optask::eval([&y, &squares, &first, &masked])?;
        assert_near(&y, &[0.0, f32::NAN, 5.0, 4.0]);
        assert_near(&squares, &[0.0, f32::NAN, 0.625, 0.5]);
        assert_near(&first, &[0.0, f32::NAN, 0.25, 0.0]);
        assert_near(&masked, &[6.0, 6.0, 7.0, 5.0]);
        assert_near(&Weighed::new(&s, &v.zeros_like()?).apply()?.3, &[0.0; 4]);
        Ok(())
    });
    check_derivatives::<Weighed>();
}

#[test]
fn a_softmax_by_logsumexp_takes_no_logarithm() -> Result<()> {
    let (s, v) = (Tensor::randn(&[40, 40])?, Tensor::randn(&[40])?);
    optask::eval([&s, &v])?;
    let both = |it: &[Tensor; 2]| {
        let (y, _, _, masked) = Weighed::new(&it[0], &it[1]).apply()?;
        (y + masked)?.sum()
    };
    let (loss, gradients) = value_and_grad(&[s, v], both)?;
    let ((), seen) = optask::profile::dry_run(|| optask::eval(gradients.iter().chain([&loss])))?;
    let formulas = String::from_iter(seen.records().kernels.iter().map(|it| it.formula()));
    assert!(formulas.contains("exp(") && !formulas.contains("ln("), "{formulas}");
    Ok(())
}

#[op_task(forward {
    y[n] = {
        let small = 0.9 * sin(a[n]);
        tan(small) + asin(small) * acos(small) + atan(b[n]) + sinh(small) * cosh(b[n]) + exp2(small)
            + log2(2.0 + small) + logaddexp(a[n], b[n]) * logsumexp(|k| a[k] * b[n])
    };
    angle[n] = atan2(a[n], b[n] * b[n] + 0.5);
})]
struct Smooth {
    #[input([N])]
    a: Tensor,
    #[input([N])]
    b: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([N])]
    angle: Tensor,
}

#[test]
fn the_functions_have_two_derivatives() {
    check_derivatives::<Smooth>();
}

#[op_task(forward { angle[n] = atan2(point[n, 0], point[n, 1]); })]
struct Angle {
    #[input([N, 2])]
    point: Tensor,
    #[output([N])]
    angle: Tensor,
}

#[test]
fn the_gradient_of_an_angle_holds_at_any_distance() {
    on_devices(|| {
        let points = Tensor::new([[3e30f32, -4e30], [3e-30, 4e-30], [0.0, 0.0]])?;
        let (_, slopes) = value_and_grad(&points, |points| Angle::new(points).apply()?.sum())?;
        assert_near(&slopes, &[-1.6e-31, -1.2e-31, 1.6e29, -1.2e29, 0.0, 0.0]);
        Ok(())
    });
}

#[op_task(forward {
    mixed[n] = a[n] * 73856093 ^ !b[n] << 3 | a[n] >> 2 & 15 ^ b[n] & -4;
    shifted[n] = (a[n] << by[n]) + (b[n] >> by[n]);
    nibbles[n] = sum(|k: 1 << 3| int(any(|j: 4 & 7| b[n] >> 4 * k + j & 1 == 1)) * (b[n] >> 4 * k & 15));
    rising[n] = all(|j: 0..n| b[j] < b[n]);
})]
struct Bits {
    #[input([N], int)]
    a: Tensor,
    #[input([N], i32)]
    b: Tensor,
    #[input([N], int)]
    by: Tensor,
    #[output([N], int)]
    mixed: Tensor,
    #[output([N], int)]
    shifted: Tensor,
    #[output([N], int)]
    nibbles: Tensor,
    #[output([N], bool)]
    rising: Tensor,
}

#[test]
#[allow(clippy::precedence)]
fn bit_operators_are_those_of_rust() {
    let mut rng = fastrand::Rng::with_seed(0);
    let rows = Vec::from_iter((0..64).map(|by| (rng.i64(..), rng.i32(..), by)));
    let of_rows = |value: fn(i64, i64, i64) -> i64| {
        Vec::from_iter(rows.iter().map(|&(a, b, by)| value(a, b.into(), by)))
    };
    on_devices(|| {
        let [a, by] = [of_rows(|a, _, _| a), of_rows(|_, _, by| by)];
        let (a, by) = (Tensor::from_slice(&a, &[64])?, Tensor::from_slice(&by, &[64])?);
        let b = Tensor::from_slice(&Vec::from_iter(rows.iter().map(|row| row.1)), &[64])?;
        let (mixed, shifted, nibbles, rising) = Bits::new(&a, &b, &by).apply()?;
        optask::eval([&mixed, &shifted, &nibbles, &rising])?;
        let mix = |a: i64, b: i64, _| a.wrapping_mul(73856093) ^ !b << 3 | a >> 2 & 15 ^ b & -4;
        assert_eq!(mixed.to_vec::<i64>()?, of_rows(mix));
        assert_eq!(shifted.to_vec::<i64>()?, of_rows(|a, b, by| (a << by).wrapping_add(b >> by)));
        assert_eq!(
            nibbles.to_vec::<i64>()?,
            of_rows(|_, b, _| (0..8).map(|k| b >> 4 * k & 15).sum())
        );
        let is_record = |n: usize| rows[..n].iter().all(|earlier| earlier.1 < rows[n].1);
        assert_eq!(rising.to_vec::<bool>()?, Vec::from_iter((0..64).map(is_record)));

        let too_far = Bits::new(&a, &b, &(by + 1)?).apply()?.1;
        assert!(
            failure(too_far.eval()).ends_with("an integer is shifted by 64, which is not in 0..64")
        );
        Ok(())
    });
}
