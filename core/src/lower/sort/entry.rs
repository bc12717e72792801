//! A key and its point, as integers that compare in the order of the sort.

use super::{Register, Sorter};
use crate::base::{BinaryOp, DType, UnaryOp};
use crate::ir::{BitOp, Builder, Op, Type, Var};
use crate::lower::writer::Writer;
use crate::plan::sorting::BANKED;

/// Two i64s, or one that has the key in its upper half and the point in its lower.
#[derive(Clone)]
pub struct Entry(pub Vec<Var>);

/// Where entries lie: a pointer for each of their integers.
#[derive(Clone)]
pub struct Room {
    pub words: Vec<Var>,
    pub has_gaps: bool,
}

impl Room {
    fn slot(&self, writer: &mut Writer, at: Var) -> Var {
        if !self.has_gaps {
            return at;
        }
        let shift = writer.ir.int_like(at, BANKED.ilog2().into());
        let gaps = writer.ir.bits(BitOp::Shr, at, shift);
        writer.ir.binary(BinaryOp::Add, at, gaps)
    }
}

impl Entry {
    /// What follows every real one.
    pub fn filler(writer: &mut Writer, words: usize) -> Self {
        Self(vec![writer.ir.int(DType::I64, i64::MAX); words])
    }

    pub fn load(writer: &mut Writer, room: &Room, at: Var) -> Self {
        let at = room.slot(writer, at);
        Self(room.words.iter().map(|&word| writer.ir.load(word, at, None)).collect())
    }

    pub fn store(&self, writer: &mut Writer, room: &Room, at: Var) {
        let at = room.slot(writer, at);
        room.words.iter().zip(&self.0).for_each(|(&word, &value)| writer.ir.store(word, at, value));
    }

    pub fn in_registers(&self, writer: &mut Writer) -> Vec<Register> {
        self.0.iter().map(|&word| Register::new(writer, "entry", word)).collect()
    }

    pub fn get(writer: &mut Writer, registers: &[Register]) -> Self {
        Self(registers.iter().map(|register| register.get(writer)).collect())
    }

    pub fn set(&self, writer: &mut Writer, registers: &[Register]) {
        registers.iter().zip(&self.0).for_each(|(register, &word)| register.set(writer, word));
    }

    pub fn precedes(&self, writer: &mut Writer, other: &Self) -> Var {
        let ir = &mut writer.ir;
        let is_lower = ir.binary(BinaryOp::Lt, self.0[0], other.0[0]);
        let (&[key, point], &[other_key, other_point]) = (&self.0[..], &other.0[..]) else {
            return is_lower;
        };
        let (ties, is_earlier) =
            (ir.binary(BinaryOp::Eq, key, other_key), ir.binary(BinaryOp::Lt, point, other_point));
        let wins_tie = ir.binary(BinaryOp::And, ties, is_earlier);
        ir.binary(BinaryOp::Or, is_lower, wins_tie)
    }

    /// This one if `condition` holds, and otherwise the `other`.
    pub fn or(&self, writer: &mut Writer, condition: Var, other: &Self) -> Self {
        Self(
            self.0.iter().zip(&other.0).map(|(&a, &b)| writer.ir.select(condition, a, b)).collect(),
        )
    }

    /// In the type of `points`. A filler has the last of those.
    pub fn point(&self, writer: &mut Writer, points: Var) -> Var {
        let ir = &mut writer.ir;
        let point = match self.0[..] {
            [packed] => {
                let lower_half = ir.int(DType::I64, u32::MAX.into());
                ir.bits(BitOp::And, packed, lower_half)
            }
            _ => self.0[1],
        };
        let last = ir.binary_int(BinaryOp::Add, points, -1);
        let last = ir.cast(DType::I64, last);
        let point = ir.binary(BinaryOp::Min, point, last);
        ir.cast(ir.dtype_of(points), point)
    }
}

impl Sorter<'_> {
    /// It is a filler if the row leaves `point` out, or ends before it.
    pub(super) fn entry_of(&self, writer: &mut Writer, point: Var) -> Entry {
        let (sort, words) = (&self.planned.sort, self.room.words.len());
        let filler = Entry::filler(writer, words);
        let found = filler.in_registers(writer);
        let exists = writer.ir.binary(BinaryOp::Lt, point, self.points);
        writer.when(exists, |writer| {
            writer.provided(self.planned.team.is_busy, |writer| {
                writer.bind(sort.along.position, point);
                let (key, counts) =
                    (writer.value_as(self.planned.dtype, sort.key), writer.value(sort.counts));
                let ir = &mut writer.ir;
                let mut key = if self.planned.dtype.is_float() { ordinal(ir, key) } else { key };
                if sort.descending {
                    let ones = ir.int_like(key, -1);
                    key = ir.bits(BitOp::Xor, key, ones);
                }
                let mut entry = [key, point].map(|word| ir.cast(DType::I64, word)).to_vec();
                if words == 1 {
                    let upper_half = ir.binary_int(BinaryOp::Mul, entry[0], 1 << 32);
                    entry = vec![ir.binary(BinaryOp::Add, upper_half, entry[1])];
                }
                Entry(entry).or(writer, counts, &filler).set(writer, &found);
            })
        });
        Entry::get(writer, &found)
    }
}

/// An integer that grows with a float. It is the same for both zeros, and highest for every NaN.
fn ordinal(ir: &mut Builder, value: Var) -> Var {
    let width = 8 * ir.dtype_of(value).size() as i64;
    let dtype = if width == 32 { DType::I32 } else { DType::I64 };
    let bits = ir.define(Type::scalar(dtype), Op::BitsOf(value));
    let [highest, top] = [i64::MAX >> (64 - width), width - 1].map(|it| ir.int(dtype, it));
    let (size, sign) = (ir.bits(BitOp::And, bits, highest), ir.bits(BitOp::Shr, bits, top));
    let flipped = ir.bits(BitOp::Xor, size, sign);
    let (signed, is_nan) =
        (ir.binary(BinaryOp::Sub, flipped, sign), ir.unary(UnaryOp::IsNan, value));
    ir.select(is_nan, highest, signed)
}
