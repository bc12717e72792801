//! Transposes in registers, one square of vectors at a time.

use crate::base::{BinaryOp, DType, Scalar};
use crate::ir::{LoopKind, Space, Var};
use crate::lower::writer::Writer;
use crate::plan::cpu::work::{LANE, Lanes, Transpose, VECTOR};
use crate::plan::region::Region;

/// The variable of the vector of columns that is being transposed.
const STRIP: usize = LANE + 2;

pub fn write(writer: &mut Writer, transpose: &Transpose, width: usize) {
    let Transpose { value, ref columns, ref depth, needed, packed, is_unrolled } = *transpose;
    let (dtype, exprs) = (writer.exprs.precision(), &mut writer.exprs);
    let (strips, strip, column) = columns.split(exprs, width, STRIP);
    let lanes = Lanes::new(exprs, depth, width, 1);
    let mut place = |root, column, step| {
        exprs.substitute_with(root, |position| {
            (position == columns.position)
                .then_some(column)
                .or((position == depth.position).then_some(step))
        })
    };
    let value = place(value, column, lanes.var);
    let offset = place(packed.offset, column, lanes.var);
    let needed = place(needed, column, lanes.var);
    let needed = Region::default().whole(exprs, &strip).may_hold(exprs, needed);
    let zero = exprs.int(0);
    let corner = exprs.substitute_with(offset, |position| {
        [LANE, strip.position].contains(&position).then_some(zero)
    });
    let is_whole = columns.is_multiple_of(width) && depth.is_multiple_of(width);

    let pack_strip = |writer: &mut Writer| {
        lanes.for_each_block(writer, depth.len, LoopKind::Serial, |writer, block| {
            let square = writer.ir.alloc("square", dtype, Space::Local, width * width);
            if !is_whole {
                let zero = writer.ir.constant(dtype, Scalar::Float(0.0));
                let zeros = writer.ir.splat(zero, width as u16);
                writer.count_to("", LoopKind::Unrolled, width, |writer, row| {
                    let start = writer.ir.binary_int(BinaryOp::Mul, row, width as i64);
                    writer.ir.store(square, start, zeros);
                });
            }
            let (start, end) = (writer.int(0), writer.index(strip.len));
            writer.count(
                "column",
                if is_unrolled { LoopKind::Unrolled } else { LoopKind::Serial },
                start,
                end,
                |writer, row| {
                    writer.bind(strip.position, row);
                    let start = writer.ir.binary_int(BinaryOp::Mul, row, width as i64);
                    block.for_each_lane(writer, |writer, lane| {
                        let (value, lane) = (writer.value(value), writer.ir.cast(DType::I64, lane));
                        let index = writer.ir.binary(BinaryOp::Add, start, lane);
                        writer.ir.store(square, index, value);
                    });
                },
            );
            writer.bind(VECTOR, block.first);
            let corner = writer.pointer(packed.buffer, corner);
            for (step, vector) in transposed(writer, square, width).into_iter().enumerate() {
                let index = writer.exprs.linear(&[(packed.strides[1], step as i64)], 0);
                let index = writer.index(index);
                writer.ir.store(corner, index, vector);
            }
        });
    };
    writer.repeat("strip", &strips, |writer| writer.provided(needed, pack_strip));
}

/// The columns of a square of vectors. Shuffles within 128 bits are the cheapest, so the squares of that size are
/// transposed first, and then change places whole.
fn transposed(writer: &mut Writer, square: Var, width: usize) -> Vec<Var> {
    let in_128_bits = 16 / writer.exprs.precision().size();
    let load = |row| {
        let start = writer.int(row * width);
        writer.ir.load_vector(square, start, width as u16)
    };
    let (mut rows, small) = (Vec::from_iter((0..width).map(load)), width.min(in_128_bits));
    for (unit, count) in [(1, small), (small, width / small)] {
        for _ in 0..count.ilog2() {
            rows = interleaved(writer, &rows, unit, count);
        }
    }
    rows
}

/// Rows and lanes each have a digit with `count` values, `unit` apart. Interleaving the upper half along it with the
/// lower one rotates the bits of the two digits by one, so doing that once for each bit swaps them.
fn interleaved(writer: &mut Writer, rows: &[Var], unit: usize, count: usize) -> Vec<Var> {
    let (width, half) = (rows.len(), count / 2);
    let digit = |at: usize| at / unit % count;
    let with_digit = |at: usize, value: usize| at - digit(at) * unit + value * unit;
    let shuffle = |row| {
        let [upper, lower] =
            [0, half].map(|skipped| rows[with_digit(row, skipped + digit(row) / 2)]);
        let source = |lane| {
            with_digit(lane, digit(row) % 2 * half + digit(lane) / 2) + digit(lane) % 2 * width
        };
        writer.ir.shuffle(upper, lower, (0..width).map(|lane| source(lane) as u16).collect())
    };
    (0..width).map(shuffle).collect()
}
