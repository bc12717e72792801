//! The worst error of each math function over the floats, as a user's operator computes it.
//!
//! `OPTASK_TEST_STRIDE=1` tries every float, and wants a release build.

use optask::__private::{Scalar, UnaryOp};
use optask::prelude::*;

#[op_task(forward {
    ys[f, n] = if f == 0 { rsqrt(x[n]) } else if f == 1 { exp(x[n]) } else if f == 2 { expm1(x[n]) }
        else if f == 3 { ln(x[n]) } else if f == 4 { ln1p(x[n]) } else if f == 5 { sin(x[n]) }
        else if f == 6 { cos(x[n]) } else if f == 7 { tanh(x[n]) } else if f == 8 { erf(x[n]) }
        else { sigmoid(x[n]) };
})]
struct Functions {
    #[input([N])]
    x: Tensor,
    #[output([10, N])]
    ys: Vec<Tensor>,
}

const FUNCTIONS: [UnaryOp; 10] = {
    use UnaryOp::*;
    [Rsqrt, Exp, Expm1, Ln, Ln1p, Sin, Cos, Tanh, Erf, Sigmoid]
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

#[test]
fn every_function_is_within_four_ulp() -> Result<()> {
    let stride: u64 =
        std::env::var("OPTASK_TEST_STRIDE").map_or(65_537, |text| text.parse().unwrap());
    let mut worst = [(0.0, 0.0); FUNCTIONS.len()];
    for first in (0..1 << 32).step_by((BATCH * stride) as usize) {
        let x = Vec::from_iter((0..BATCH).map(|n| f32::from_bits((first + n * stride) as u32)));
        let ys = Functions::new(&Tensor::from_slice(&x, &[x.len()])?).apply()?;
        for ((function, y), worst) in FUNCTIONS.iter().zip(ys).zip(&mut worst) {
            for (&x, y) in x.iter().zip(y.to_vec::<f32>()?) {
                let error =
                    units_in_the_last_place(y, function.apply(Scalar::Float(x.into())).float());
                if error > worst.0 {
                    *worst = (error, x);
                }
            }
        }
    }
    for (function, (error, x)) in FUNCTIONS.iter().zip(worst) {
        println!("{:8} {error:.2} ulp at {x:e}", function.name());
    }
    assert!(worst.iter().all(|&(error, _)| error <= 4.0));
    Ok(())
}
