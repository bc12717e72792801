//! A radix sort of one thread's entries, from the lowest digit of their keys up. It is stable, so points need no digits.

use super::entry::{Entry, Room};
use super::{Register, Sorter};
use crate::base::{BinaryOp::*, DType};
use crate::ir::{BitOp, Builder, LoopKind, Space, Var};
use crate::lower::writer::Writer;

/// Some bits of the first word of an entry.
#[derive(Clone, Copy)]
struct Digit {
    shift: Var,
    bits: usize,
}

impl Digit {
    fn of(self, ir: &mut Builder, word: Var) -> Var {
        let (upper, mask) =
            (ir.bits(BitOp::Shr, word, self.shift), ir.int(DType::I64, (1 << self.bits) - 1));
        ir.bits(BitOp::And, upper, mask)
    }

    /// With the sign turned over, negative keys come first.
    fn of_entry(self, ir: &mut Builder, word: Var) -> Var {
        let sign = ir.int(DType::I64, i64::MIN);
        let unsigned = ir.bits(BitOp::Xor, word, sign);
        self.of(ir, unsigned)
    }
}

impl Sorter<'_> {
    /// Returns the half in which they end. A digit that all keys share takes no pass.
    pub(super) fn sort_by_digits(&self, writer: &mut Writer, bits: usize) -> Room {
        let lowest = if self.room.words.len() == 1 { 32 } else { 0 };
        let (varying, zero) = (self.varying_bits(writer), writer.int(0));
        let passes = Register::new(writer, "passes", zero);
        writer.count_to(
            "digit",
            LoopKind::Serial,
            (64usize - lowest).div_ceil(bits),
            |writer, nth| {
                let ir = &mut writer.ir;
                let below = ir.binary_int(Mul, nth, bits as i64);
                let digit = Digit { shift: ir.binary_int(Add, below, lowest as i64), bits };
                let own = digit.of(ir, varying);
                let varies = ir.binary(Ne, own, zero);
                writer.when(varies, |writer| {
                    let done = passes.get(writer);
                    let next = writer.ir.binary_int(Add, done, 1);
                    let halves = [done, next].map(|passes| self.half(writer, passes));
                    self.distribute(writer, digit, halves);
                    passes.set(writer, next);
                });
            },
        );
        let passes = passes.get(writer);
        self.half(writer, passes)
    }

    fn varying_bits(&self, writer: &mut Writer) -> Var {
        let zero = writer.int(0);
        let (first, varying) =
            (writer.get(self.room.words[0], 0), Register::new(writer, "varying", zero));
        self.share_out(writer, self.points, |writer, at| {
            let (so_far, ir) = (varying.get(writer), &mut writer.ir);
            let word = ir.load(self.room.words[0], at, None);
            let differs = ir.bits(BitOp::Xor, word, first);
            let all = ir.bits(BitOp::Or, so_far, differs);
            varying.set(writer, all);
        });
        varying.get(writer)
    }

    fn distribute(&self, writer: &mut Writer, digit: Digit, [from, to]: [Room; 2]) {
        let (radix, zero) = (1 << digit.bits, writer.int(0));
        let counts = writer.ir.alloc("counts", DType::I64, Space::Local, radix);
        let take_next = |ir: &mut Builder, word| {
            let value = digit.of_entry(ir, word);
            let count = ir.load(counts, value, None);
            let more = ir.binary_int(Add, count, 1);
            ir.store(counts, value, more);
            count
        };
        writer.count_to("value", LoopKind::Serial, radix, |writer, value| {
            writer.ir.store(counts, value, zero)
        });
        self.share_out(writer, self.points, |writer, at| {
            let word = writer.ir.load(from.words[0], at, None);
            take_next(&mut writer.ir, word);
        });
        let total = Register::new(writer, "total", zero);
        writer.count_to("value", LoopKind::Serial, radix, |writer, value| {
            let (start, count) = (total.get(writer), writer.ir.load(counts, value, None));
            writer.ir.store(counts, value, start);
            let end = writer.ir.binary(Add, start, count);
            total.set(writer, end);
        });
        self.share_out(writer, self.points, |writer, at| {
            let entry = Entry::load(writer, &from, at);
            let place = take_next(&mut writer.ir, entry.0[0]);
            entry.store(writer, &to, place);
        });
    }
}
