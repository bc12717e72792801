//! The math functions of f64 against Rust's, over the whole range. Rust's may be an ulp off themselves.

use std::f64::consts::FRAC_PI_2;

use crate::math::assert_within;
use crate::support::*;

/// The f64 that is nearest to a multiple of π/2, and its cosine from 400 digits. That of glibc is 8 ulp off.
const HARDEST: [f64; 2] = [5.319372648326541e255, -4.687165924254628e-19];

const SPECIAL: [f64; 16] = [
    0.0,
    5e-324,
    f64::MIN_POSITIVE,
    0.5,
    1.0,
    2.0,
    3.0,
    6.0,
    709.782712893384,
    709.7827128933841,
    710.47,
    745.1,
    9007199254740991.0,
    f64::MAX,
    f64::INFINITY,
    f64::NAN,
];

fn special() -> impl Iterator<Item = f64> + Clone {
    SPECIAL.into_iter().flat_map(|x| [x, -x])
}

fn doubles(values: impl IntoIterator<Item = f64>) -> Buffer {
    Buffer::new(DType::F64, values.into_iter().map(Scalar::Float))
}

/// Every exponent, the spans where the functions bend, and the floats nearest to multiples of π/2.
fn arguments(count: usize) -> Buffer {
    let (mut random, mut values) = (fastrand::Rng::with_seed(1), Vec::from_iter(special()));
    for turn in 1..count {
        let near_one = 1.0 - (random.f64() - 0.5) * 0.5f64.powi(random.i32(0..50));
        values.extend([f64::from_bits(random.u64(..)), near_one, (turn * turn) as f64 * FRAC_PI_2]);
        values.extend([1.1, 7.0, 45.0, 1100.0].map(|limit| (2.0 * random.f64() - 1.0) * limit));
    }
    doubles(values)
}

on_every_machine!(functions_of_one_double);
fn functions_of_one_double(machine: Machine) {
    use UnaryOp::*;
    let ops = [
        Rsqrt, Exp, Expm1, Exp2, Ln, Ln1p, Log2, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
        Erf, Sigmoid,
    ];
    let input = arguments(if machine.target == Target::Cuda { 200 } else { 2_000 });
    let case = |op: UnaryOp| {
        elementwise(machine, op.name(), DType::F64, vec![input.clone()], |b, x| b.unary(op, x[0]))
    };
    let hardest =
        elementwise(machine, "hardest", DType::F64, vec![doubles([HARDEST[0]])], |b, x| {
            b.unary(Cos, x[0])
        });
    let results = machine.run(&Vec::from_iter(ops.map(case).into_iter().chain([hardest])));
    for (op, buffers) in ops.into_iter().zip(&results) {
        assert_within(machine, op.name(), 4.0, buffers, |i| op.apply(input.values[i]));
    }
    assert_within(machine, "cos", 4.0, &results[ops.len()], |_| Scalar::Float(HARDEST[1]));
}

on_every_machine!(powers_and_angles_of_doubles);
fn powers_and_angles_of_doubles(machine: Machine) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut pairs = Vec::from_iter(special().flat_map(|x| special().map(move |y| (x, y))));
    for _ in 0..if machine.target == Target::Cuda { 100 } else { 1_000 } {
        for x in [f64::from_bits(random.u64(1..f64::INFINITY.to_bits())), 0.5 + random.f64()] {
            let y = (random.f64() * 1470.0 - 750.0) / x.ln();
            pairs.extend([(x, y), (-x, y.round()), (x, x * (4.0 * random.f64() - 2.0))]);
        }
    }
    let inputs = vec![doubles(pairs.iter().map(|it| it.0)), doubles(pairs.iter().map(|it| it.1))];
    let ops = [BinaryOp::Pow, BinaryOp::Atan2];
    let case = |op: BinaryOp| {
        let name = format!("{}_of_pairs", op.name());
        elementwise(machine, &name, DType::F64, inputs.clone(), |b, x| b.binary(op, x[0], x[1]))
    };
    for (op, buffers) in ops.into_iter().zip(machine.run(&ops.map(case))) {
        let exact = |i: usize| op.apply(inputs[0].values[i], inputs[1].values[i]);
        assert_within(machine, op.name(), 4.0, &buffers, exact);
    }
}
