//! Covers one block of a matrix product with calls of micro-kernels.

use super::micro::{Shape, micro_kernel};
use crate::base::BinaryOp;
use crate::ir::{Function, LoopKind, Stmt};
use crate::lower::writer::Writer;
use crate::plan::cpu::work::Multiply;
use crate::plan::nest::Loop;

/// The micro-kernels of one kernel so far.
pub struct MicroKernels<'a> {
    pub kernel: &'a str,
    pub written: Vec<(Shape, Function)>,
}

impl MicroKernels<'_> {
    fn name_of(&mut self, shape: Shape) -> String {
        let known = self.written.iter().position(|(known, _)| *known == shape);
        let which = known.unwrap_or_else(|| {
            let function =
                micro_kernel(&format!("{}_tile{}", self.kernel, self.written.len()), &shape);
            self.written.push((shape, function));
            self.written.len() - 1
        });
        self.written[which].1.name.clone()
    }
}

pub fn write(
    writer: &mut Writer,
    multiply: &Multiply,
    width: usize,
    kernels: &mut MicroKernels<'_>,
) {
    let Multiply { matrices: [left, right, result], registers: (height, vectors), .. } = *multiply;
    for_each_piece(writer, &multiply.rows, height, 1, |writer, rows| {
        for_each_piece(writer, &multiply.columns, vectors, width, |writer, vectors| {
            let function = kernels.name_of(Shape {
                rows,
                vectors,
                width,
                left_strides: left.strides,
                right_stride: right.strides.1,
                result_stride: result.strides.0,
                paces: multiply.fetches.iter().map(|fetch| fetch.pace).collect(),
            });
            writer.provided(multiply.is_due, |writer| call(writer, multiply, function));
        });
    });
}

fn call(writer: &mut Writer, multiply: &Multiply, function: String) {
    let zero = writer.exprs.int(0);
    let pointers = multiply.matrices.map(|matrix| {
        let start = writer
            .exprs
            .substitute_with(matrix.offset, |at| (at == multiply.depth.position).then_some(zero));
        writer.pointer(matrix.buffer, start)
    });
    let mut args =
        [&pointers[..], &[writer.index(multiply.terms), writer.value(multiply.adds)]].concat();
    for fetch in &multiply.fetches {
        args.extend([writer.pointer(fetch.buffer, fetch.start), writer.index(fetch.done)]);
    }
    writer.ir.push(Stmt::Call { function, args });
}

/// Covers `range` with pieces of `size` units and then one shorter piece. `body` is told the units in
/// its piece, and finds the loop's variable at the start of it.
fn for_each_piece(
    writer: &mut Writer,
    range: &Loop,
    size: usize,
    unit: usize,
    mut body: impl FnMut(&mut Writer, usize),
) {
    let exprs = &mut writer.exprs;
    let rounded_up = exprs.linear(&[(range.len, 1)], unit as i64 - 1);
    let units = exprs.quotient(rounded_up, unit as i64);
    let (pieces, left_over) =
        (exprs.quotient(units, size as i64), exprs.remainder(units, size as i64));
    let mut piece = |writer: &mut Writer, which, units| {
        let start = writer.ir.binary_int(BinaryOp::Mul, which, (size * unit) as i64);
        writer.bind(range.position, start);
        body(writer, units);
    };
    let (start, end) = (writer.int(0), writer.index(pieces));
    if range.longest().div_ceil(unit) >= size {
        writer.count("piece", LoopKind::Serial, start, end, |writer, which| {
            piece(writer, which, size)
        });
    }
    let mut shorter: Vec<_> =
        range.lens.iter().map(|len| len.div_ceil(unit) % size).filter(|&units| units > 0).collect();
    shorter.sort_unstable();
    shorter.dedup();
    for units in shorter {
        let expected = writer.exprs.int(units as i64);
        let applies = writer.exprs.equal(left_over, expected);
        writer.scoped(|writer| writer.provided(applies, |writer| piece(writer, end, units)));
    }
}
