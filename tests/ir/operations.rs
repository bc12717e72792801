//! Every exact operation and cast gives what `Scalar` says, on awkward values, in both forms.

use DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8};

use crate::support::*;

const DTYPES: [DType; 9] = [F32, F64, F16, BF16, I8, I32, I64, U8, Bool];

fn awkward(dtype: DType) -> Buffer {
    let floats = [
        0.0,
        1e-45,
        2.9802322e-8,
        2.9802326e-8,
        8.940697e-8,
        6.1e-5,
        0.3,
        0.5,
        1.0,
        1.0004883,
        1.0014648,
        1.0039062,
        1.0117188,
        1.5,
        2.5,
        2.7,
        255.9,
        256.0,
        65519.0,
        65520.0,
        8388607.5,
        2147483520.0,
        2147483648.0,
        9.223372e18,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let ints = [
        0,
        1,
        2,
        7,
        255,
        256,
        65520,
        (1 << 24) + 1,
        (1 << 31) - 1,
        1 << 31,
        1 << 32,
        (1 << 40) + 3,
        i64::MAX,
    ];
    // The second and third are just beyond ties of the 16-bit types.
    let doubles = [
        5e-324,
        1.0004882812500002,
        1.0039062500000002,
        127.9,
        2147483647.5,
        4503599627370495.5,
        f64::MAX,
    ];
    if dtype.is_float() {
        let sizes =
            floats.into_iter().map(f64::from).chain(doubles.into_iter().filter(|_| dtype == F64));
        Buffer::new(dtype, sizes.flat_map(|x| [x, -x]).map(Scalar::Float).chain([Scalar::Int(3)]))
    } else {
        Buffer::ints(dtype, ints.into_iter().flat_map(|x| [x, -x]).chain([i64::MIN]))
    }
}

fn all_pairs(dtype: DType) -> Vec<Buffer> {
    let values = awkward(dtype).values;
    let left = values.iter().flat_map(|&x| vec![x; values.len()]);
    vec![Buffer::new(dtype, left), Buffer::new(dtype, values.repeat(values.len()))]
}

on_every_machine!(arithmetic);
fn arithmetic(machine: Machine) {
    use BinaryOp::*;
    use UnaryOp::*;
    let mut cases = Vec::new();
    let binary: [(DType, &[BinaryOp]); 5] = [
        (F64, &[Add, Sub, Mul, Div, Rem, Min, Max, Lt, Le, Eq, Ne]),
        (F32, &[Add, Sub, Mul, Div, Min, Max, Lt, Le, Eq, Ne]),
        (I32, &[Add, Sub, Mul, Div, Rem, Min, Max, Lt, Le, Eq, Ne]),
        (I64, &[Add, Sub, Mul, Div, Rem, Min, Max, Lt, Le, Eq, Ne, Random]),
        (Bool, &[And, Or, Eq, Ne]),
    ];
    for (dtype, op) in
        binary.into_iter().flat_map(|(dtype, ops)| ops.iter().map(move |&op| (dtype, op)))
    {
        let output = if op.is_comparison() {
            Bool
        } else if op == Random {
            F32
        } else {
            dtype
        };
        let name = format!("{dtype}_{}", op.name());
        cases.push(elementwise(machine, &name, output, all_pairs(dtype), |b, x| {
            b.binary(op, x[0], x[1])
        }));
    }
    let unary: [(DType, &[UnaryOp]); 5] = [
        (F64, &[Neg, Abs, Floor, Ceil, Round, Sqrt, IsNan]),
        (F32, &[Neg, Abs, Floor, Ceil, Round, Sqrt, IsNan]),
        (I32, &[Neg, Abs]),
        (I64, &[Neg, Abs]),
        (Bool, &[Not]),
    ];
    for (dtype, op) in
        unary.into_iter().flat_map(|(dtype, ops)| ops.iter().map(move |&op| (dtype, op)))
    {
        let (name, output) =
            (format!("{dtype}_{}", op.name()), if op == IsNan { Bool } else { dtype });
        cases.push(elementwise(machine, &name, output, vec![awkward(dtype)], |b, x| {
            b.unary(op, x[0])
        }));
    }
    for dtype in DTYPES {
        let mut inputs = all_pairs(dtype);
        inputs.push(Buffer::ints(Bool, (0..inputs[0].values.len() as i64).map(|i| i % 3)));
        cases.push(elementwise(machine, &format!("{dtype}_select"), dtype, inputs, |b, x| {
            b.select(x[2], x[0], x[1])
        }));
    }
    machine.check(&cases);
}

on_every_machine!(casts);
fn casts(machine: Machine) {
    let cast = |from: DType, to: DType| {
        elementwise(machine, &format!("{from}_as_{to}_"), to, vec![awkward(from)], |b, x| {
            b.cast(to, x[0])
        })
    };
    let mut cases: Vec<Case> =
        DTYPES.into_iter().flat_map(|from| DTYPES.map(|to| cast(from, to))).collect();
    let signalling = elementwise(
        machine,
        "low_nan",
        BF16,
        vec![Buffer::floats([f32::from_bits(0x7fff_ffff)])],
        |b, x| b.cast(BF16, x[0]),
    );
    cases.push(signalling);
    machine.check(&cases);
}

on_every_machine!(division_by_constants);
fn division_by_constants(machine: Machine) {
    let mut cases = Vec::new();
    for (stored, dtype) in [(I32, I32), (I64, I64), (U8, I64)] {
        for (op, divisor) in
            [1, 8, 7, -3].into_iter().flat_map(|d| [(BinaryOp::Div, d), (BinaryOp::Rem, d)])
        {
            let name = format!("{stored}_{}_{divisor}", op.name());
            cases.push(elementwise(machine, &name, dtype, vec![awkward(stored)], |b, x| {
                let dividend = b.cast(dtype, x[0]);
                b.binary_int(op, dividend, divisor)
            }));
        }
    }
    machine.check(&cases);
}

on_every_machine!(division_by_positive_lanes);
fn division_by_positive_lanes(machine: Machine) {
    let (dividends, divisors) =
        (awkward(I32).values, [1, 3, 7, 65520, (1 << 31) - 2, (1 << 31) - 1]);
    let left = dividends.iter().flat_map(|&x| divisors.map(|_| x));
    let inputs = vec![Buffer::new(I32, left), Buffer::ints(I32, divisors.repeat(dividends.len()))];
    let mut cases = Vec::new();
    for op in [BinaryOp::Div, BinaryOp::Rem] {
        for is_known in [false, true] {
            let name = format!("{}_{is_known}", op.name());
            cases.push(elementwise(machine, &name, I32, inputs.clone(), |b, x| {
                let divisor = if is_known { b.binary_int(BinaryOp::Max, x[1], 1) } else { x[1] };
                b.binary(op, x[0], divisor)
            }));
        }
    }
    machine.check(&cases);
}

on_every_machine!(constants_keep_their_bits);
fn constants_keep_their_bits(machine: Machine) {
    let case = |dtype: DType| {
        let values = awkward(dtype).values;
        let output = Buffer::zeros(dtype, values.len() * machine.lanes() as usize);
        Case::new(&format!("{dtype}_constants"), 1, vec![output], |b, params| {
            for (i, &value) in values.iter().enumerate() {
                let (value, index) =
                    (b.constant(dtype, value), b.int(I32, i as i64 * machine.lanes()));
                let value = b.splat(value, machine.lanes() as u16);
                b.store(params[0], index, value);
            }
        })
    };
    machine.check(&DTYPES.map(case));
}

on_every_machine!(only_mul_add_is_fused);
fn only_mul_add_is_fused(machine: Machine) {
    let near_one = 1.0 + f32::EPSILON;
    let inputs = vec![Buffer::floats([near_one; 5]), Buffer::floats([-(near_one * near_one); 5])];
    let fused =
        elementwise(machine, "fused", F32, inputs.clone(), |b, x| b.mul_add(x[0], x[0], x[1]));
    let apart = elementwise(machine, "apart", F32, inputs, |b, x| {
        let square = b.binary(BinaryOp::Mul, x[0], x[0]);
        b.binary(BinaryOp::Add, square, x[1])
    });
    let has_fma = machine.target != Target::Cpu(VectorUnit::Portable);
    let residue = if has_fma { f32::EPSILON * f32::EPSILON } else { 0.0 };
    for (buffers, expected) in machine.run(&[fused, apart]).into_iter().zip([residue, 0.0]) {
        assert_eq!(buffers[..2], [Buffer::floats([expected; 5]), Buffer::floats([expected; 5])]);
    }
}

on_every_machine!(names_never_become_code);
fn names_never_become_code(machine: Machine) {
    let names = ["int", "exp_f32", "a-b", "a_2db", "1", "*/ #error\n", "näme", "main"];
    let case = |name: &str| {
        Case::new(name, 1, vec![Buffer::zeros(I32, 1)], |b, params| {
            let (local, zero, seven) =
                (b.alloc(name, I32, Space::Local, 1), b.int(I32, 0), b.int(I32, 7));
            b.store(local, zero, seven);
            let value = b.load(local, zero, None);
            b.store(params[0], zero, value);
        })
    };
    machine.check(&names.map(case));
}
