//! Floating-point arithmetic. The approximate instructions are computed to the nearest value,
//! which is within their documented error but not the hardware's exact bits.

use super::opcode::Opcode;
use super::{Decoded, Decoder};
use crate::numbers::{Format, Real, Rounding, Type};
use crate::ptx::Operand;
use crate::registers::{Compute, Register, binary, lane_by_lane, ternary, unary};

/// What happens to a result on its way into a register.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Finish {
    rounding: Rounding,
    flush: bool,
    saturate: bool,
    relu: bool,
}

impl Finish {
    pub const PLAIN: Self =
        Self { rounding: Rounding::NearestEven, flush: false, saturate: false, relu: false };

    pub fn take(opcode: &mut Opcode) -> Self {
        Self {
            rounding: opcode.rounding("").unwrap_or(Rounding::NearestEven),
            flush: opcode.take("ftz"),
            saturate: opcode.take("sat"),
            relu: opcode.take("relu"),
        }
    }

    pub fn flushing_only_if(self, condition: bool) -> Self {
        Self { flush: self.flush && condition, ..self }
    }

    #[inline]
    pub fn input(self, format: Format, bits: u64) -> f64 {
        if self.flush { format.flush(format.decode(bits)) } else { format.decode(bits) }
    }

    #[inline]
    pub fn output(self, format: Format, real: Real) -> u64 {
        let bits = format.encode(real, self.rounding);
        match self.input(format, bits) {
            value if self.saturate => {
                format.nearest(if value > 0.0 { value.min(1.0) } else { 0.0 })
            }
            value if self.relu && value <= 0.0 => 0,
            value if self.flush && value == 0.0 => format.nearest(value),
            _ => bits,
        }
    }
}

type Operation = fn([f64; 3], Rounding) -> Real;

impl<'a> Decoder<'a> {
    pub(super) fn float(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let ty = opcode.ty()?;
        let (Type::Float(format) | Type::Pair(format)) = ty else {
            return Err(opcode.unimplemented());
        };
        let finish = Finish::take(opcode);
        let variant = opcode.take_any(if matches!(opcode.name, "min" | "max") {
            &["NaN"]
        } else {
            &["approx", "full"]
        });
        let (count, operation) = operation(opcode.name, variant, format, finish.rounding)
            .ok_or_else(|| opcode.unimplemented())?;
        if operands.len() != count + 1 {
            return Err(opcode.unimplemented());
        }
        let result = self.destination(&operands[0])?;
        let sources = self.sources(&operands[1..], ty)?;
        if ty == Type::F32
            && finish == Finish::PLAIN
            && matches!(variant, None | Some("full"))
            && let Some(compute) = native(opcode.name, result, &sources)
        {
            return self.compute(compute);
        }
        let one = move |inputs: [u64; 4], shift: u32| {
            let inputs = [0, 1, 2].map(|index| finish.input(format, inputs[index] >> shift));
            finish.output(format, operation(inputs, finish.rounding)) << shift
        };
        self.compute(match ty {
            Type::Pair(_) => {
                lane_by_lane(result, &sources, move |inputs| one(inputs, 0) | one(inputs, 16))
            }
            _ => lane_by_lane(result, &sources, move |inputs| one(inputs, 0)),
        })
    }
}

/// The f32 instructions that fill inner loops, which the host computes as they stand.
fn native(name: &str, result: Register, sources: &[Register]) -> Option<Compute> {
    const SIGN: u32 = 1 << 31;
    Some(match (name, sources) {
        ("add", &[a, b]) => binary([result, a, b], |a: f32, b: f32| a + b),
        ("sub", &[a, b]) => binary([result, a, b], |a: f32, b: f32| a - b),
        ("mul", &[a, b]) => binary([result, a, b], |a: f32, b: f32| a * b),
        ("fma" | "mad", &[a, b, c]) => ternary([result, a, b, c], f32::mul_add),
        ("div", &[a, b]) => binary([result, a, b], |a: f32, b: f32| a / b),
        ("min", &[a, b]) => {
            binary([result, a, b], |a: f32, b: f32| minimum(a.into(), b.into()) as f32)
        }
        ("max", &[a, b]) => {
            binary([result, a, b], |a: f32, b: f32| maximum(a.into(), b.into()) as f32)
        }
        ("neg", &[a]) => unary([result, a], |a: f32| -a),
        ("abs", &[a]) => unary([result, a], f32::abs),
        ("copysign", &[a, b]) => binary([result, a, b], |a: u32, b: u32| a & SIGN | b & !SIGN),
        _ => return None,
    })
}

/// The number of sources, and the result before it is rounded.
fn operation(
    name: &str,
    variant: Option<&str>,
    format: Format,
    rounding: Rounding,
) -> Option<(usize, Operation)> {
    let (approximate, keeps_nan) = (variant == Some("approx"), variant == Some("NaN"));
    Some(match name {
        "add" => (2, |[a, b, _], rounding| Real::sum(a, b, rounding)),
        "sub" => (2, |[a, b, _], rounding| Real::sum(a, -b, rounding)),
        "mul" => (2, |[a, b, _], _| Real { nearest: a * b, remainder: a.mul_add(b, -(a * b)) }),
        // A product of two narrower floats is exact in f64.
        "fma" | "mad" if format != Format::F64 => {
            (3, |[a, b, c], rounding| Real::sum(a * b, c, rounding))
        }
        "fma" | "mad" if rounding == Rounding::NearestEven => {
            (3, |[a, b, c], _| Real::exactly(a.mul_add(b, c)))
        }
        // The fast division multiplies by a reciprocal, which underflows for a huge divisor.
        "div" if approximate => (2, |[a, b, _], _| Real::exactly(a * Format::F32.flush(b.recip()))),
        "div" => (2, |[a, b, _], _| quotient(a, b)),
        "rcp" => (1, |[a, ..], _| quotient(1.0, a)),
        "sqrt" => (1, |[a, ..], _| Real {
            nearest: a.sqrt(),
            remainder: (-a.sqrt()).mul_add(a.sqrt(), a),
        }),
        "rsqrt" => (1, |[a, ..], _| Real::exactly(a.sqrt().recip())),
        "ex2" => (1, |[a, ..], _| Real::exactly(a.exp2())),
        "lg2" => (1, |[a, ..], _| Real::exactly(a.log2())),
        "sin" => (1, |[a, ..], _| Real::exactly(a.sin())),
        "cos" => (1, |[a, ..], _| Real::exactly(a.cos())),
        "tanh" => (1, |[a, ..], _| Real::exactly(a.tanh())),
        "neg" => (1, |[a, ..], _| Real::exactly(-a)),
        "abs" => (1, |[a, ..], _| Real::exactly(a.abs())),
        "copysign" => (2, |[a, b, _], _| Real::exactly(b.copysign(a))),
        "min" if keeps_nan => (2, |[a, b, _], _| nan_or(a, b, minimum(a, b))),
        "max" if keeps_nan => (2, |[a, b, _], _| nan_or(a, b, maximum(a, b))),
        "min" => (2, |[a, b, _], _| Real::exactly(minimum(a, b))),
        "max" => (2, |[a, b, _], _| Real::exactly(maximum(a, b))),
        _ => return None,
    })
}

fn quotient(a: f64, b: f64) -> Real {
    Real { nearest: a / b, remainder: (-(a / b)).mul_add(b, a) * b.signum() }
}

/// Ignores a NaN, and takes -0 to be below +0.
fn minimum(a: f64, b: f64) -> f64 {
    if a == b && b.is_sign_negative() || b < a || a.is_nan() { b } else { a }
}

fn maximum(a: f64, b: f64) -> f64 {
    -minimum(-a, -b)
}

fn nan_or(a: f64, b: f64, otherwise: f64) -> Real {
    Real::exactly(if a.is_nan() || b.is_nan() { f64::NAN } else { otherwise })
}
