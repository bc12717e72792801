//! What NVRTC makes of scalar CUDA C, against the host's arithmetic.

use half::{bf16, f16};

use crate::gpu::{evaluate, scrambled};

/// Every pair of awkward values, pairs of moderate size, and pairs of arbitrary bits.
fn float_pairs() -> Vec<[f32; 2]> {
    let awkward = [
        0.0,
        0.5,
        1.0,
        1.5,
        2.5,
        3.0,
        88.5,
        65_504.0,
        65_520.0,
        1e9,
        3e19,
        6e-8,
        1e-40,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let awkward = || awkward.into_iter().flat_map(|value| [value, -value]);
    let moderate = |index| scrambled(index) as i32 as f32 / 2e8;
    let arbitrary = |index| f32::from_bits(scrambled(index) as u32);
    let mut pairs: Vec<_> = awkward().flat_map(|a| awkward().map(move |b| [a, b])).collect();
    pairs
        .extend((0..2000).flat_map(|i| {
            [[moderate(i), moderate(i + 2000)], [arbitrary(i), arbitrary(i + 2000)]]
        }));
    pairs
}

fn integer_pairs() -> Vec<[i64; 2]> {
    let awkward = [0, 1, 2, 7, 31, 32, 63, 255, 1 << 15, 1 << 31, (1 << 32) + 1, i64::MAX];
    let awkward = || awkward.into_iter().flat_map(|value| [value, !value]);
    let any = |index| scrambled(index) as i64 >> (index % 61);
    let mut pairs: Vec<_> = awkward().flat_map(|a| awkward().map(move |b| [a, b])).collect();
    pairs.extend((0..1000).map(|i| [any(i), any(7 * i + 1000)]));
    pairs
}

fn ulps_apart(a: f32, b: f32) -> u64 {
    let position =
        |x: f32| i64::from(x.abs().to_bits()) * if x.is_sign_negative() { -1 } else { 1 };
    if a.is_nan() && b.is_nan() { 0 } else { position(a).abs_diff(position(b)) }
}

type Case<In, Out> = (&'static str, fn(In, In) -> Out);

fn assert_exact<In, Out>(
    types: [&str; 2],
    prelude: &str,
    pairs: &[[In; 2]],
    cases: &[Case<In, Out>],
    same: fn(Out, Out) -> bool,
) where
    In: cudarc::driver::DeviceRepr + Copy + std::fmt::Debug,
    Out: cudarc::driver::DeviceRepr + cudarc::driver::ValidAsZeroBits + Copy + std::fmt::Debug,
{
    let expressions: Vec<_> = cases.iter().map(|case| case.0).collect();
    for ((expression, host), results) in
        cases.iter().zip(evaluate(types, prelude, &expressions, pairs))
    {
        for (&[a, b], result) in pairs.iter().zip(results) {
            let expected = host(a, b);
            assert!(
                same(result, expected),
                "{expression} at {a:?}, {b:?}: {result:?}, not {expected:?}"
            );
        }
    }
}

fn same_float(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

#[test]
#[ignore = "needs sim/run"]
fn built_ins_keep_their_documented_accuracy() {
    // The bounds, in ulps, are those of the CUDA programming guide.
    let cases: &[(u64, Case<f64, f64>)] = &[
        (2, ("expf(a)", |a, _| a.exp())),
        (2, ("exp2f(a)", |a, _| a.exp2())),
        (1, ("expm1f(a)", |a, _| a.exp_m1())),
        (1, ("logf(a)", |a, _| a.ln())),
        (1, ("log2f(a)", |a, _| a.log2())),
        (1, ("log1pf(a)", |a, _| a.ln_1p())),
        (2, ("sinf(a)", |a, _| a.sin())),
        (2, ("cosf(a)", |a, _| a.cos())),
        (4, ("tanf(a)", |a, _| a.tan())),
        (2, ("tanhf(a)", |a, _| a.tanh())),
        (3, ("sinhf(a)", |a, _| a.sinh())),
        (2, ("asinf(a)", |a, _| a.asin())),
        (3, ("atan2f(a, b)", f64::atan2)),
        (2, ("erff(a)", |a, _| libm::erf(a))),
        (4, ("erfcf(a)", |a, _| libm::erfc(a))),
        (4, ("powf(a, b)", libm::pow)),
        (2, ("rsqrtf(a)", |a, _| a.sqrt().recip())),
        (1, ("cbrtf(a)", |a, _| a.cbrt())),
        (3, ("hypotf(a, b)", libm::hypot)),
        (1, ("exp((double)a)", |a, _| a.exp())),
        (1, ("log((double)a)", |a, _| a.ln())),
        (1, ("sin((double)a)", |a, _| a.sin())),
        (1, ("pow((double)a, (double)b)", libm::pow)),
    ];
    let pairs = float_pairs();
    let expressions: Vec<_> = cases.iter().map(|(_, case)| case.0).collect();
    for ((bound, (expression, host)), results) in
        cases.iter().zip(evaluate(["float"; 2], "", &expressions, &pairs))
    {
        for (&[a, b], result) in pairs.iter().zip(results) {
            let expected = host(a.into(), b.into()) as f32;
            assert!(
                ulps_apart(result, expected) <= *bound,
                "{expression} at {a:e}, {b:e}: {result:e}, not {expected:e}"
            );
        }
    }
}

/// The largest f32 that is not above `exact`.
fn down(exact: f64) -> f32 {
    let nearest = exact as f32;
    if f64::from(nearest) > exact { nearest.next_down() } else { nearest }
}

fn product(a: f32, b: f32) -> f64 {
    f64::from(a) * f64::from(b)
}

#[test]
#[ignore = "needs sim/run"]
fn float_instructions_are_exact() {
    let cases: &[Case<f32, f32>] = &[
        ("a + b", |a, b| a + b),
        ("a - b", |a, b| a - b),
        ("a * b", |a, b| a * b),
        ("a / b", |a, b| a / b),
        ("1.0f / a", |a, _| 1.0 / a),
        ("fmaf(a, b, a)", |a, b| a.mul_add(b, a)),
        ("sqrtf(a)", |a, _| a.sqrt()),
        ("fmodf(a, b)", |a, b| a % b),
        ("-fabsf(a)", |a, _| -a.abs()),
        ("b != b ? a : copysignf(a, b)", |a, b| if b.is_nan() { a } else { a.copysign(b) }),
        ("fmaxf(a, b)", libm::fmaximum_numf),
        ("fminf(a, b)", libm::fminimum_numf),
        ("rintf(a)", |a, _| a.round_ties_even()),
        ("roundf(a)", |a, _| a.round()),
        ("floorf(a)", |a, _| a.floor()),
        ("ceilf(a)", |a, _| a.ceil()),
        ("truncf(a)", |a, _| a.trunc()),
        ("__saturatef(a)", |a, _| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        ("__fmul_rd(a, b)", |a, b| down(product(a, b))),
        ("__fmul_ru(a, b)", |a, b| -down(-product(a, b))),
        ("__fmul_rz(a, b)", |a, b| down(product(a, b).abs()).copysign(a * b)),
        (
            "__fadd_ru(1.0f, fminf(fabsf(a), 1e-30f))",
            |a, _| if a == 0.0 { 1.0 } else { 1_f32.next_up() },
        ),
        ("a < b", |a, b| (a < b).into()),
        ("a != b", |a, b| (a != b).into()),
        ("!(a >= b)", |a, b| (a < b || a.is_nan() || b.is_nan()).into()),
        ("isfinite(a) && !isinf(b)", |a, b| (a.is_finite() && !b.is_infinite()).into()),
        ("(double)a * b + 1.0", |a, b| (product(a, b) + 1.0) as f32),
    ];
    assert_exact(["float"; 2], "", &float_pairs(), cases, same_float);
}

#[test]
#[ignore = "needs sim/run"]
fn conversions_round_and_saturate() {
    let prelude = r#"
        #define CONVERT(name, To, to, From, from, ptx) __device__ To name(From x) { \
            To y; asm(ptx " %0, %1;" : "=" to(y) : from(x)); return y; }
        CONVERT(to_f16, unsigned short, "h", float, "f", "cvt.rn.f16.f32")
        CONVERT(to_bf16, unsigned short, "h", float, "f", "cvt.rn.bf16.f32")
        CONVERT(from_f16, float, "f", unsigned short, "h", "cvt.f32.f16")
        CONVERT(from_bf16, float, "f", unsigned short, "h", "cvt.f32.bf16")
        __device__ unsigned pack(float high, float low) {
            unsigned y; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low));
            return y;
        }
        __device__ float high_square(unsigned x) {
            float y;
            asm("{ .reg .b16 low, high; .reg .b32 both; mul.f16x2 both, %1, %1;"
                "mov.b32 {low, high}, both; cvt.f32.f16 %0, high; }" : "=f"(y) : "r"(x));
            return y;
        }"#;
    let floats: &[Case<f32, f32>] = &[
        ("from_f16(to_f16(a))", |a, _| f16::from_f32(a).to_f32()),
        ("from_bf16(to_bf16(a))", |a, _| bf16::from_f32(a).to_f32()),
        ("from_f16(pack(a, b))", |_, b| f16::from_f32(b).to_f32()),
        ("high_square(pack(a, b))", |a, _| (f16::from_f32(a) * f16::from_f32(a)).to_f32()),
    ];
    assert_exact(["float"; 2], prelude, &float_pairs(), floats, same_float);

    let to_integers: &[Case<f32, i64>] = &[
        ("__float2int_rz(a)", |a, _| (a as i32).into()),
        ("__float2uint_rz(a)", |a, _| (a as u32).into()),
        ("__float2int_rn(a)", |a, _| (a.round_ties_even() as i32).into()),
        ("__float2ll_rd(a)", |a, _| if a.is_nan() { i64::MIN } else { a.floor() as i64 }),
    ];
    assert_exact(["float", "long long"], "", &float_pairs(), to_integers, |a, b| a == b);

    let from_integers: &[Case<i64, f32>] = &[
        ("a", |a, _| a as f32),
        ("(unsigned long long)a", |a, _| a as u64 as f32),
        ("(int)a", |a, _| a as i32 as f32),
        ("(unsigned char)a", |a, _| (a as u8).into()),
        ("__int2float_rd(a)", |a, _| down((a as i32).into())),
    ];
    assert_exact(["long long", "float"], "", &integer_pairs(), from_integers, same_float);
}

#[test]
#[ignore = "needs sim/run"]
fn integer_instructions_are_exact() {
    let prelude = "typedef unsigned long long u64; typedef unsigned u32; typedef unsigned char u8;";
    let cases: &[Case<i64, i64>] = &[
        ("(u64)a + b", i64::wrapping_add),
        ("(u64)a - b", i64::wrapping_sub),
        ("(u64)a * b + a", |a, b| a.wrapping_mul(b).wrapping_add(a)),
        ("b > 0 || b < -1 ? a / b : 0", |a, b| if matches!(b, -1 | 0) { 0 } else { a / b }),
        ("b > 0 || b < -1 ? a % b : 0", |a, b| if matches!(b, -1 | 0) { 0 } else { a % b }),
        ("(u64)a / (b | 1)", |a, b| (a as u64 / (b | 1) as u64) as i64),
        ("a / 7", |a, _| a / 7),
        ("(u64)a % 1000003", |a, _| (a as u64 % 1_000_003) as i64),
        ("(int)a / 10", |a, _| (a as i32 / 10).into()),
        ("(int)a % (((int)b & 0xffff) + 1)", |a, b| i64::from(a as i32) % ((b & 0xffff) + 1)),
        ("(u32)a / ((u32)b | 1)", |a, b| (a as u32 / (b as u32 | 1)).into()),
        ("(long long)(int)a * (int)b", |a, b| i64::from(a as i32) * i64::from(b as i32)),
        ("__umulhi(a, b)", |a, b| ((u64::from(a as u32) * u64::from(b as u32)) >> 32) as i64),
        ("__mul64hi(a, b)", |a, b| ((i128::from(a) * i128::from(b)) >> 64) as i64),
        ("__umul64hi(a, b)", |a, b| ((u128::from(a as u64) * u128::from(b as u64)) >> 64) as i64),
        ("a >> (b & 63)", |a, b| a >> (b & 63)),
        ("(u64)a >> (b & 63)", |a, b| (a as u64 >> (b & 63)) as i64),
        ("(u64)a << (b & 63)", |a, b| a << (b & 63)),
        ("(int)a >> (b & 31)", |a, b| (a as i32 >> (b & 31)).into()),
        ("(u32)a << 13 | (u32)a >> 19", |a, _| (a as u32).rotate_left(13).into()),
        ("(u64)a << 41 | (u64)a >> 23", |a, _| a.rotate_left(41)),
        ("__funnelshift_r(a, a, b)", |a, b| (a as u32).rotate_right(b as u32).into()),
        ("(a & ~b) ^ (a | 0xf0)", |a, b| (a & !b) ^ (a | 0xf0)),
        ("((u32)a >> 7) & 0x3ff", |a, _| a >> 7 & 0x3ff),
        ("(int)((u32)a << 9) >> 20", |a, _| ((a as i32) << 9 >> 20).into()),
        ("(signed char)a + (short)b", |a, b| i64::from(a as i8) + i64::from(b as i16)),
        ("(u8)((u8)a * (u8)b) / ((u8)b | 1)", |a, b| {
            ((a as u8).wrapping_mul(b as u8) / (b as u8 | 1)).into()
        }),
        ("min(a, b)", i64::min),
        ("max((u32)a, (u32)b)", |a, b| (a as u32).max(b as u32).into()),
        ("llabs(a >> 1)", |a, _| (a >> 1).abs()),
        ("(a < b) + 2 * ((u32)a >= (u32)b)", |a, b| {
            i64::from(a < b) + 2 * i64::from(a as u32 >= b as u32)
        }),
        ("(short)a < (short)b != (a == 0)", |a, b| (((a as i16) < b as i16) != (a == 0)).into()),
        ("__popcll(a) + 100 * __clz(b)", |a, b| {
            (a.count_ones() + 100 * (b as u32).leading_zeros()).into()
        }),
        ("__ffs(a)", |a, _| (((a as u32).trailing_zeros() + 1) % 33).into()),
        ("__brevll(a)", |a, _| a.reverse_bits()),
        ("__dp4a((int)a, (int)b, 7)", |a, b| {
            7 + (0..4)
                .map(|n| i64::from((a >> (8 * n)) as i8) * i64::from((b >> (8 * n)) as i8))
                .sum::<i64>()
        }),
        ("__dp2a_hi((unsigned)a, (unsigned)b, 7u)", |a, b| {
            7 + (a & 0xffff) * (b >> 16 & 0xff) + (a >> 16 & 0xffff) * (b >> 24 & 0xff)
        }),
        ("__byte_perm(a, b, 0x0123)", |a, _| (a as u32).swap_bytes().into()),
    ];
    assert_exact(["long long"; 2], prelude, &integer_pairs(), cases, |a, b| a == b);
}
