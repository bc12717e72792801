//! Integer arithmetic, logic and bit fields.

use super::convert::copy;
use super::opcode::Opcode;
use super::{CARRY, Decoded, Decoder};
use crate::numbers::Type;
use crate::ptx::Operand;
use crate::registers::{Compute, LaneFunction, Register, binary, lane_by_lane, ternary, unary};

/// Evaluates `$body` with `$name` as the Rust type of a PTX integer.
macro_rules! with_integer {
    ($ty:expr, $name:ident => $body:expr) => {
        match ($ty.bits(), $ty.is_signed()) {
            (..=16, false) => {
                type $name = u16;
                $body
            }
            (..=16, true) => {
                type $name = i16;
                $body
            }
            (..=32, false) => {
                type $name = u32;
                $body
            }
            (..=32, true) => {
                type $name = i32;
                $body
            }
            (_, false) => {
                type $name = u64;
                $body
            }
            (_, true) => {
                type $name = i64;
                $body
            }
        }
    };
}

/// The same, for operations whose low bits depend on neither the sign nor the high bits.
macro_rules! with_bits {
    ($ty:expr, $name:ident => $body:expr) => {
        if $ty.bits() == 64 {
            type $name = u64;
            $body
        } else {
            type $name = u32;
            $body
        }
    };
}

pub(super) use {with_bits, with_integer};

impl<'a> Decoder<'a> {
    pub(super) fn integer(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let ty = opcode.ty()?;
        let carry_out = opcode.take("cc");
        if carry_out || matches!(opcode.name, "addc" | "subc" | "madc") {
            return self.with_carry(opcode, ty, carry_out, operands);
        }
        let compute = match opcode.name {
            "mul" => {
                let [result, a, b] = self.registers(operands, ty)?;
                multiply_add(opcode, ty, [result, a, b, self.literal(0)])?
            }
            "mad" => multiply_add(opcode, ty, self.registers(operands, ty)?)?,
            "dp2a" | "dp4a" => dot_product(opcode, ty, self.registers(operands, ty)?)?,
            "not" if ty == Type::Predicate => unary(self.registers(operands, ty)?, |a: bool| !a),
            "not" => with_bits!(ty, T => unary(self.registers(operands, ty)?, |a: T| !a)),
            "neg" => with_bits!(ty, T => unary(self.registers(operands, ty)?, T::wrapping_neg)),
            "add" | "sub" | "and" | "or" | "xor" | "min" | "max" | "shl" | "shr" | "div"
            | "rem" => two_operands(opcode.name, ty, self.registers(operands, ty)?),
            _ => self.bit_field(opcode, ty, operands)?,
        };
        self.compute(compute)
    }

    /// One word of a longer sum, difference or product.
    fn with_carry(
        &mut self,
        opcode: &mut Opcode,
        ty: Type,
        carry_out: bool,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        let word = self.temporary(ty);
        let [result, a, b] = match opcode.name {
            "add" | "addc" | "sub" | "subc" => self.registers(operands, ty)?,
            "mad" | "madc" => {
                let [result, a, b, c] = self.registers(operands, ty)?;
                let (product, zero) = (self.temporary(ty), self.literal(0));
                self.compute(multiply_add(opcode, ty, [product, a, b, zero])?)?;
                [result, product, c]
            }
            _ => return Err(opcode.unimplemented()),
        };
        let carry_in = if opcode.name.ends_with('c') { CARRY } else { self.literal(0) };
        let sign = if opcode.name.starts_with("sub") { -1 } else { 1 };
        let unsigned = Type::Integer { bits: ty.bits(), signed: false };
        let total = move |[a, b, carry, _]: [u64; 4]| {
            unsigned.integer(a) + sign * (unsigned.integer(b) + i128::from(carry))
        };
        self.compute(lane_by_lane(word, &[a, b, carry_in], move |inputs| total(inputs) as u64))?;
        if carry_out {
            self.compute(lane_by_lane(CARRY, &[a, b, carry_in], move |inputs| {
                (total(inputs) >> ty.bits() != 0).into()
            }))?;
        }
        self.compute(copy(ty, [result, word]))
    }

    fn bit_field(
        &mut self,
        opcode: &mut Opcode,
        ty: Type,
        operands: &'a [Operand<'a>],
    ) -> Decoded<Compute> {
        let bits = u64::from(ty.bits());
        let (count, function): (usize, LaneFunction) = match opcode.name {
            "abs" => (1, Box::new(move |[a, ..]| ty.integer(a).unsigned_abs() as u64)),
            "popc" => (1, Box::new(move |[a, ..]| ty.extend(a).count_ones().into())),
            "clz" => {
                (1, Box::new(move |[a, ..]| u64::from(ty.extend(a).leading_zeros()) + bits - 64))
            }
            "brev" => (1, Box::new(move |[a, ..]| a.reverse_bits() >> (64 - bits))),
            "bfind" => {
                let as_shift = opcode.take("shiftamt");
                (
                    1,
                    Box::new(move |[a, ..]| {
                        match ty.integer(a).max(!ty.integer(a)).checked_ilog2() {
                            Some(position) if as_shift => bits - 1 - u64::from(position),
                            position => position.unwrap_or(u32::MAX).into(),
                        }
                    }),
                )
            }
            "bfe" => (
                3,
                Box::new(move |[a, start, length, _]| {
                    extend_field(
                        ty,
                        ty.integer(a) >> (start & 0xff).min(bits),
                        (length & 0xff).min(bits),
                    )
                }),
            ),
            "szext" => {
                let wraps = opcode.require(&["clamp", "wrap"])? == "wrap";
                (
                    2,
                    Box::new(move |[a, length, ..]| {
                        extend_field(ty, a.into(), amount(length, wraps))
                    }),
                )
            }
            "bfi" => (
                4,
                Box::new(move |[field, into, start, length]| {
                    let (start, length) = ((start & 0xff).min(bits), (length & 0xff).min(bits));
                    let mask = (((1_u128 << length) - 1) << start) as u64;
                    into & !mask | field.unbounded_shl(start as u32) & mask
                }),
            ),
            "shf" => {
                let left = opcode.require(&["l", "r"])? == "l";
                let wraps = opcode.require(&["clamp", "wrap"])? == "wrap";
                (
                    3,
                    Box::new(move |[low, high, by, _]| {
                        let (both, by) = (high << 32 | ty.extend(low), amount(by, wraps));
                        if left { both << by >> 32 } else { both >> by }
                    }),
                )
            }
            "prmt" => (
                3,
                Box::new(move |[low, high, selectors, _]| {
                    permute(high << 32 | ty.extend(low), selectors)
                }),
            ),
            "lop3" => (
                4,
                Box::new(|[a, b, c, table]| {
                    let pick = |value: u64, bit: u64| if bit != 0 { value } else { !value };
                    let rows = (0..8).filter(|row| table >> row & 1 != 0);
                    rows.fold(0, |all, row| {
                        all | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1)
                    })
                }),
            ),
            _ => return Err(opcode.unimplemented()),
        };
        if operands.len() != count + 1 {
            return Err(opcode.unimplemented());
        }
        Ok(lane_by_lane(
            self.destination(&operands[0])?,
            &self.sources(&operands[1..], ty)?,
            function,
        ))
    }
}

fn two_operands(name: &str, ty: Type, registers: [Register; 3]) -> Compute {
    let last_bit = ty.bits() - 1;
    match name {
        "add" => with_bits!(ty, T => binary(registers, T::wrapping_add)),
        "sub" => with_bits!(ty, T => binary(registers, T::wrapping_sub)),
        "and" => with_bits!(ty, T => binary(registers, |a: T, b: T| a & b)),
        "or" => with_bits!(ty, T => binary(registers, |a: T, b: T| a | b)),
        "xor" => with_bits!(ty, T => binary(registers, |a: T, b: T| a ^ b)),
        "min" => with_integer!(ty, T => binary(registers, T::min)),
        "max" => with_integer!(ty, T => binary(registers, T::max)),
        "shl" => with_bits!(ty, T => binary(registers, T::unbounded_shl)),
        "shr" => with_integer!(ty, T => binary(registers, move |a: T, by: u32| {
            // In two steps, because a shift by the whole width is defined in PTX.
            a >> by.min(last_bit) >> u32::from(by > last_bit)
        })),
        // A zero divisor gives an unspecified value, and does not trap.
        "div" => with_integer!(ty, T => binary(registers, |a: T, b: T| {
            if b == 0 { !0 } else { a.wrapping_div(b) }
        })),
        _ => with_integer!(ty, T => binary(registers, |a: T, b: T| {
            if b == 0 { !0 } else { a.wrapping_rem(b) }
        })),
    }
}

fn multiply_add(opcode: &mut Opcode, ty: Type, registers: [Register; 4]) -> Decoded<Compute> {
    let bits = ty.bits();
    Ok(match opcode.require(&["lo", "hi", "wide"])? {
        "lo" => with_bits!(ty, T => ternary(registers, |a: T, b: T, c: T| {
            a.wrapping_mul(b).wrapping_add(c)
        })),
        "wide" => with_integer!(ty, T => ternary(registers, |a: T, b: T, c: u64| {
            (i128::from(a).wrapping_mul(b.into()) as u64).wrapping_add(c)
        })),
        _ => with_integer!(ty, T => ternary(registers, move |a: T, b: T, c: T| {
            ((i128::from(a).wrapping_mul(b.into()) >> bits) as T).wrapping_add(c)
        })),
    })
}

/// A count of bits in a 32-bit register, by the rule `.wrap` or `.clamp`.
fn amount(raw: u64, wraps: bool) -> u64 {
    if wraps { raw & 31 } else { (raw as u32).min(32).into() }
}

/// The low `length` bits of `value`, extended by the signedness of `ty`.
fn extend_field(ty: Type, value: i128, length: u64) -> u64 {
    let field = Type::Integer { bits: length as u32, signed: ty.is_signed() };
    if length == 0 { 0 } else { field.extend(value as u64) }
}

/// Each nibble of `selectors` picks one of eight bytes, or with its top bit that byte's sign.
fn permute(bytes: u64, selectors: u64) -> u64 {
    let pick = |index: usize| {
        let selector = selectors >> (4 * index);
        let byte = bytes.to_le_bytes()[selector as usize & 7];
        if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte }
    };
    u32::from_le_bytes(std::array::from_fn(pick)).into()
}

/// Adds to `c` the products of the parts of `a` with bytes of `b`. `ty` is the type of `a`.
fn dot_product(
    opcode: &mut Opcode,
    ty: Type,
    [result, a, b, c]: [Register; 4],
) -> Decoded<Compute> {
    let byte = Type::Integer { bits: 8, signed: opcode.ty()?.is_signed() };
    let (parts, first_byte) = match opcode.name {
        "dp4a" => (4, 0),
        _ => (2, if opcode.require(&["lo", "hi"])? == "hi" { 2 } else { 0 }),
    };
    let part = Type::Integer { bits: 32 / parts, signed: ty.is_signed() };
    Ok(lane_by_lane(result, &[a, b, c], move |[a, b, c, _]| {
        let term =
            |n| part.integer(a >> (n * part.bits())) * byte.integer(b >> (8 * (first_byte + n)));
        c.wrapping_add((0..parts).map(term).sum::<i128>() as u64)
    }))
}
