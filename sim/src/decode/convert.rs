//! `mov` and `cvt`.

use super::float::Finish;
use super::integer::with_bits;
use super::opcode::Opcode;
use super::{Decoded, Decoder, exactly};
use crate::numbers::{Format, Real, Type};
use crate::ptx::Operand;
use crate::registers::{Compute, Register, lane_by_lane, unary};

impl<'a> Decoder<'a> {
    pub(super) fn move_bits(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        let ty = opcode.ty()?;
        let [to, from] = exactly(operands)?;
        let part = |count: usize| Type::Integer { bits: ty.bits() / count as u32, signed: false };
        match (to.items(), from.items()) {
            ([to], [from]) => {
                let registers = [self.destination(to)?, self.source(from, ty)?];
                self.compute(copy(ty, registers))
            }
            ([to], parts @ ([_, _] | [_, _, _, _])) => {
                let (count, part) = (parts.len(), part(parts.len()));
                let (result, sources) = (self.destination(to)?, self.sources(parts, part)?);
                self.compute(lane_by_lane(result, &sources, move |parts| {
                    parts[..count]
                        .iter()
                        .rev()
                        .fold(0, |whole, next| whole << part.bits() | part.extend(*next))
                }))
            }
            (parts @ ([_, _] | [_, _, _, _]), [from]) => {
                let whole = self.source(from, ty)?;
                for (index, to) in parts.iter().enumerate() {
                    let (result, shift) =
                        (self.destination(to)?, index as u32 * part(parts.len()).bits());
                    self.compute(unary([result, whole], move |whole: u64| whole >> shift))?;
                }
                Ok(())
            }
            _ => Err(opcode.unimplemented()),
        }
    }

    pub(super) fn convert(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let (to, from) = (opcode.ty()?, opcode.ty()?);
        if let (Type::Pair(format), Type::F32) = (to, from) {
            let finish = Finish::take(opcode);
            let half = move |bits| finish.output(format, Real::exactly(Format::F32.decode(bits)));
            let [result, high, low] = self.registers(operands, from)?;
            return self.compute(lane_by_lane(result, &[high, low], move |[high, low, ..]| {
                half(high) << 16 | half(low)
            }));
        }
        let registers @ [result, source] = self.registers(operands, from)?;
        let compute = match (to, from) {
            (Type::Integer { .. }, Type::Integer { .. }) if opcode.take("sat") => {
                let (least, most) = to.range();
                lane_by_lane(result, &[source], move |[raw, ..]| {
                    from.integer(raw).clamp(least, most) as u64
                })
            }
            (Type::Integer { .. }, Type::Integer { .. }) => {
                unary(registers, move |raw: u64| to.extend(from.extend(raw)))
            }
            (Type::Float(format), Type::Integer { .. }) => {
                let finish = Finish::take(opcode);
                lane_by_lane(result, &[source], move |[raw, ..]| {
                    finish.output(format, Real::integer(from.integer(raw)))
                })
            }
            (Type::Integer { bits, .. }, Type::Float(format)) => {
                let rounding = opcode.rounding("i").ok_or_else(|| opcode.unimplemented())?;
                let (finish, (least, most)) = (Finish::take(opcode), to.range());
                // NaN gives zero, except that a 64-bit type on either side gives the top bit.
                let nan = if bits == 64 || format == Format::F64 {
                    to.extend(1 << (bits - 1))
                } else {
                    0
                };
                lane_by_lane(result, &[source], move |[raw, ..]| match finish.input(format, raw) {
                    value if value.is_nan() => nan,
                    value => (rounding.to_integer(value) as i128).clamp(least, most) as u64,
                })
            }
            (Type::Float(to), Type::Float(from)) => {
                let (integral, finish) = (opcode.rounding("i"), Finish::take(opcode));
                // Between formats, `.ftz` concerns the f32 side alone.
                let [reading, writing] =
                    [from, to].map(|format| finish.flushing_only_if(format == Format::F32));
                lane_by_lane(result, &[source], move |[raw, ..]| {
                    let value = reading.input(from, raw);
                    writing.output(
                        to,
                        Real::exactly(
                            integral.map_or(value, |rounding| rounding.to_integer(value)),
                        ),
                    )
                })
            }
            _ => return Err(opcode.unimplemented()),
        };
        self.compute(compute)
    }
}

pub(super) fn copy(ty: Type, registers: [Register; 2]) -> Compute {
    with_bits!(ty, T => unary(registers, |bits: T| bits))
}
