//! The math functions against f64, over the whole range of f32.

use crate::support::*;

const SPECIAL: [f32; 16] = [
    0.0,
    1e-45,
    f32::MIN_POSITIVE,
    0.5,
    1.0,
    2.0,
    3.0,
    4.0,
    88.72283,
    88.72284,
    103.9,
    16777215.0,
    7.729179e28,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

fn special() -> impl Iterator<Item = f32> + Clone {
    SPECIAL.into_iter().flat_map(|x| [x, -x])
}

/// Every exponent, the span where the functions bend, and the floats nearest to multiples of π/2.
fn arguments(count: u32) -> Buffer {
    let everywhere = (0..count).map(|i| f32::from_bits(i.wrapping_mul(0x9e37_79b9)));
    let span =
        |limit: f32| (0..count / 2).map(move |i| (4.0 * i as f32 / count as f32 - 1.0) * limit);
    let turns = (1..count / 16).map(|i| (f64::from(i * i) * std::f64::consts::FRAC_PI_2) as f32);
    Buffer::floats(special().chain(everywhere).chain(span(4.1)).chain(span(105.0)).chain(turns))
}

/// The error in units of the last place. Zeros, infinities and NaN must be exactly right.
fn ulps(actual: f64, expected: f64, dtype: DType) -> f64 {
    let rounded = Scalar::Float(expected).round_to(dtype).float();
    if Scalar::Float(actual) == Scalar::Float(rounded) || (actual.is_nan() && expected.is_nan()) {
        return 0.0;
    }
    if expected == 0.0 || !rounded.is_finite() || !actual.is_finite() {
        return f64::INFINITY;
    }
    let (double, single) = (rounded.abs(), rounded.abs() as f32);
    let unit = if dtype == DType::F64 {
        double - double.next_down()
    } else {
        (single - single.next_down()).into()
    };
    (actual - expected).abs() / unit
}

pub fn assert_within(
    machine: Machine,
    name: &str,
    limit: f64,
    buffers: &[Buffer],
    exact: impl Fn(usize) -> Scalar,
) {
    assert_eq!(
        buffers[0].first_difference(&buffers[1]),
        None,
        "{machine:?}: scalar and vector {name} differ"
    );
    let errors = buffers[0]
        .values
        .iter()
        .enumerate()
        .map(|(i, value)| (ulps(value.float(), exact(i).float(), buffers[0].dtype), i));
    let (error, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let operands: Vec<_> = buffers[2..].iter().map(|buffer| buffer.values[at]).collect();
    println!("{}: {name} is within {error:.2} ulp", machine.target);
    assert!(
        error <= limit,
        "{machine:?}: {name} of {operands:?} is {:?}, off by {error} ulp",
        buffers[0].values[at]
    );
}

on_every_machine!(functions_of_one_float);
fn functions_of_one_float(machine: Machine) {
    use UnaryOp::*;
    let ops = [
        Rsqrt, Exp, Expm1, Exp2, Ln, Ln1p, Log2, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
        Erf, Sigmoid,
    ];
    let input = arguments(if machine.target == Target::Cuda { 2_000 } else { 20_000 });
    let case = |op: UnaryOp| {
        elementwise(machine, op.name(), DType::F32, vec![input.clone()], |b, x| b.unary(op, x[0]))
    };
    for (op, buffers) in ops.into_iter().zip(machine.run(&ops.map(case))) {
        assert_within(machine, op.name(), 4.0, &buffers, |i| op.apply(input.values[i]));
        if matches!(op, Tanh | Erf | Sigmoid) {
            let at = special().position(|x| x == f32::INFINITY).unwrap();
            assert_eq!(
                buffers[0].values[at],
                Scalar::Float(1.0),
                "{machine:?}: {op:?} levels off at 1"
            );
        }
    }
}

on_every_machine!(powers_and_angles);
fn powers_and_angles(machine: Machine) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut pairs: Vec<(f32, f32)> =
        special().flat_map(|x| special().map(move |y| (x, y))).collect();
    for _ in 0..2_000 {
        for x in [f32::from_bits(random.u32(1..0x7f80_0000)), 0.5 + random.f32()] {
            let y = (random.f32() * 200.0 - 108.0) / x.ln();
            pairs.extend([(x, y), (-x, y.round()), (x, x * (4.0 * random.f32() - 2.0))]);
        }
    }
    let (x, y): (Vec<f32>, Vec<f32>) = pairs.into_iter().unzip();
    let inputs = vec![Buffer::floats(x), Buffer::floats(y)];
    let ops = [BinaryOp::Pow, BinaryOp::Atan2];
    let case = |op: BinaryOp| {
        let name = format!("{}_of_pairs", op.name());
        elementwise(machine, &name, DType::F32, inputs.clone(), |b, x| b.binary(op, x[0], x[1]))
    };
    for (op, buffers) in ops.into_iter().zip(machine.run(&ops.map(case))) {
        let exact = |i: usize| op.apply(inputs[0].values[i], inputs[1].values[i]);
        assert_within(machine, op.name(), 4.0, &buffers, exact);
    }
}
