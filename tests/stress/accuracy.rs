//! The worst error of each math function over the floats, as a user's operator computes it.
//!
//! `OPTASK_TEST_STRIDE=1` tries every float, and wants a release build. `OPTASK_DEVICE` chooses the device.

use optask::__private::{Scalar, UnaryOp};
use optask::prelude::*;

use crate::process::{setting, side_by_side};

#[op_task(forward {
    ys[f, n] = if f == 0 { rsqrt(x[n]) } else if f == 1 { exp(x[n]) } else if f == 2 { expm1(x[n]) }
        else if f == 3 { ln(x[n]) } else if f == 4 { ln1p(x[n]) } else if f == 5 { sin(x[n]) }
        else if f == 6 { cos(x[n]) } else if f == 7 { tanh(x[n]) } else if f == 8 { erf(x[n]) }
        else if f == 9 { sigmoid(x[n]) } else if f == 10 { exp2(x[n]) } else if f == 11 { log2(x[n]) }
        else if f == 12 { tan(x[n]) } else if f == 13 { asin(x[n]) } else if f == 14 { acos(x[n]) }
        else if f == 15 { atan(x[n]) } else if f == 16 { sinh(x[n]) } else if f == 17 { cosh(x[n]) }
        else { sqrt(x[n]) };
})]
struct Functions {
    #[input([N])]
    x: Tensor,
    #[output([19, N])]
    ys: Vec<Tensor>,
}

const FUNCTIONS: [UnaryOp; 19] = {
    use UnaryOp::*;
    [
        Rsqrt, Exp, Expm1, Ln, Ln1p, Sin, Cos, Tanh, Erf, Sigmoid, Exp2, Log2, Tan, Asin, Acos,
        Atan, Sinh, Cosh, Sqrt,
    ]
};

const BATCH: u64 = 1 << 16;

/// Infinities and NaN must be exactly right.
fn units_in_the_last_place(actual: f32, exact: f64) -> f64 {
    let nearest = (exact as f32).abs();
    if !nearest.is_finite() || !actual.is_finite() {
        let same = actual == exact as f32 || actual.is_nan() && exact.is_nan();
        return if same { 0.0 } else { f64::INFINITY };
    }
    let below = if f64::from(nearest) > exact.abs() { nearest.next_down() } else { nearest };
    let unit =
        f64::from(below.next_up().min(f32::MAX)) - f64::from(below.min(f32::MAX.next_down()));
    (f64::from(actual) - exact).abs() / unit
}

/// For each function, its largest error and the float at which it has that. Results that round
/// correctly count as having none.
type Worst = [(f64, f32); FUNCTIONS.len()];

/// Raises `worst` to the errors at the floats of one batch.
fn measure(first: u64, stride: u64, worst: &mut Worst) -> Result<()> {
    let x = Vec::from_iter((0..BATCH).map(|n| f32::from_bits((first + n * stride) as u32)));
    let ys = Functions::new(&Tensor::from_slice(&x, &[x.len()])?).apply()?;
    for ((function, y), worst) in FUNCTIONS.iter().zip(ys).zip(worst) {
        for (&x, y) in x.iter().zip(y.to_vec::<f32>()?) {
            let exact = function.apply(Scalar::Float(x.into())).float();
            if y == exact as f32 || y.is_nan() && exact.is_nan() {
                continue;
            }
            let error = units_in_the_last_place(y, exact);
            if error > worst.0 {
                *worst = (error, x);
            }
        }
    }
    Ok(())
}

#[test]
fn every_function_is_within_four_ulp() -> Result<()> {
    let stride: u64 = setting("OPTASK_TEST_STRIDE").unwrap_or(65_537);
    let firsts = (0..1 << 32).step_by((BATCH * stride) as usize);
    let shares = side_by_side(firsts, |firsts| {
        let mut worst = Worst::default();
        for first in firsts {
            measure(first, stride, &mut worst)?;
        }
        Ok(worst)
    });
    let shares = shares.into_iter().collect::<Result<Vec<_>>>()?;
    let mut too_far = Vec::new();
    for (position, &function) in FUNCTIONS.iter().enumerate() {
        let own = shares.iter().map(|worst| worst[position]);
        let (error, x) = own.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let finding = match error {
            0.0 => "rounds correctly".to_owned(),
            _ => format!("{error:.2} ulp at {x:e}"),
        };
        println!("{:8} {finding} on {}", function.name(), Device::current()?);
        too_far.extend(
            (error > if function == UnaryOp::Sqrt { 0.0 } else { 4.0 }).then_some(function),
        );
    }
    assert_eq!(too_far, []);
    Ok(())
}
