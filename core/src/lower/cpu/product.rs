//! Covers one block of a matrix product with calls of micro-kernels.

use super::micro::{Shape, micro_kernel};
use crate::base::BinaryOp;
use crate::index::Expr;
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
    let Multiply { ref rows, ref columns, registers: (height, vectors), .. } = *multiply;
    let mut across = |writer: &mut Writer, tall, count: Option<Expr>| {
        let mut strides = strides(multiply);
        if multiply.is_spread && tall == height {
            let apart = writer.exprs.quotient(rows.len, height as i64);
            [0, 3].into_iter().for_each(|at| strides[at] = writer.exprs.mul(strides[at], apart));
        }
        for_each_piece(writer, columns, [vectors, width], false, |writer, vectors| {
            let known = |stride| writer.exprs.as_int(stride);
            let function = kernels.name_of(Shape {
                dtype: writer.exprs.precision(),
                rows: tall,
                counts_rows: count.is_some(),
                counts_columns: !multiply.is_padded,
                vectors,
                width,
                strides: strides.map(known),
                turns: multiply.turns.clone(),
                paces: multiply
                    .fetches
                    .iter()
                    .map(|fetch| (fetch.pace, known(fetch.stride)))
                    .collect(),
            });
            writer.provided(multiply.is_due, |writer| {
                call(writer, multiply, strides, (tall, count), function)
            });
        });
    };
    if rows.lens().is_some() || rows.is_multiple_of(height) {
        return for_each_piece(writer, rows, [height, 1], multiply.is_spread, |writer, rows| {
            across(writer, rows, None)
        });
    }
    // A kernel for each count of rows would take long to compile, and a short tile is hardly faster than a whole one.
    let (exprs, height) = (&mut writer.exprs, height.min(rows.longest()));
    let (pieces, first, full) =
        (exprs.parts(rows.len, height), rows.var(exprs), exprs.int(height as i64));
    let left = exprs.sub(rows.len, first);
    let count = exprs.binary(BinaryOp::Min, left, full);
    let (start, end) = (writer.int(0), writer.index(pieces));
    writer.count("piece", LoopKind::Serial, start, end, |writer, which| {
        let start = writer.ir.binary_int(BinaryOp::Mul, which, height as i64);
        writer.bind(rows.position, start);
        across(writer, height, Some(count));
    });
}

fn strides(Multiply { matrices: [left, right, result], .. }: &Multiply) -> [Expr; 4] {
    [left.strides[0], left.strides[1], right.strides[1], result.strides[0]]
}

fn call(
    writer: &mut Writer,
    multiply: &Multiply,
    strides: [Expr; 4],
    (tall, rows): (usize, Option<Expr>),
    function: String,
) {
    let zero = writer.exprs.int(0);
    let starts = multiply.matrices.map(|matrix| {
        writer
            .exprs
            .substitute_with(matrix.offset, |at| (at == multiply.depth.position).then_some(zero))
    });
    let pointers = [0, 1, 2].map(|at| writer.pointer(multiply.matrices[at].buffer, starts[at]));
    let mut args =
        [&pointers[..], &[writer.index(multiply.terms), writer.value(multiply.adds)]].concat();
    let if_unknown = |writer: &mut Writer, stride| {
        writer.exprs.as_int(stride).is_none().then(|| writer.index(stride))
    };
    args.extend(strides.into_iter().filter_map(|stride| if_unknown(writer, stride)));
    args.extend(rows.map(|rows| writer.index(rows)));
    if !multiply.is_padded {
        let first = multiply.columns.var(&mut writer.exprs);
        let left = writer.exprs.sub(multiply.columns.len, first);
        args.push(writer.index(left));
    }
    for row in (1..tall).filter(|_| multiply.turns.is_some()) {
        let (exprs, range) = (&mut writer.exprs, &multiply.rows);
        let (first, last) = (range.var(exprs), exprs.linear(&[(range.len, 1)], -1));
        let mut row = exprs.linear(&[(first, 1)], row as i64);
        if rows.is_some() {
            row = exprs.binary(BinaryOp::Min, row, last);
        }
        let start = exprs.substitute_with(starts[0], |at| (at == range.position).then_some(row));
        args.push(writer.pointer(multiply.matrices[0].buffer, start));
    }
    for fetch in &multiply.fetches {
        args.extend(if_unknown(writer, fetch.stride));
        args.extend([writer.pointer(fetch.buffer, fetch.start), writer.index(fetch.done)]);
    }
    writer.ir.push(Stmt::Call { function, args });
}

/// Covers `range` with pieces of `size` units and then one shorter piece. `body` is told the units in
/// its piece, and finds the loop's variable at the start of it. If the whole pieces `are_spread`, each starts one step after the last.
fn for_each_piece(
    writer: &mut Writer,
    range: &Loop,
    [size, unit]: [usize; 2],
    are_spread: bool,
    mut body: impl FnMut(&mut Writer, usize),
) {
    let exprs = &mut writer.exprs;
    let rounded_up = exprs.linear(&[(range.len, 1)], unit as i64 - 1);
    let units = exprs.quotient(rounded_up, unit as i64);
    let (pieces, left_over) =
        (exprs.quotient(units, size as i64), exprs.remainder(units, size as i64));
    let mut piece = |writer: &mut Writer, which, units| {
        let step = if are_spread && units == size { 1 } else { size * unit };
        let start = writer.ir.binary_int(BinaryOp::Mul, which, step as i64);
        writer.bind(range.position, start);
        body(writer, units);
    };
    let (start, end) = (writer.int(0), writer.index(pieces));
    if range.longest().div_ceil(unit) >= size {
        writer.count("piece", LoopKind::Serial, start, end, |writer, which| {
            piece(writer, which, size)
        });
    }
    let is_possible = |&units: &usize| match range.lens() {
        Some(lens) => lens.iter().any(|len| len.div_ceil(unit) % size == units),
        None => {
            let (step, turn) = (range.unit().coefficient as usize, size * unit);
            let mut lens = (step..=range.longest()).step_by(step).take(turn);
            lens.any(|len| len.div_ceil(unit) % size == units)
        }
    };
    for units in (1..size).filter(is_possible) {
        let expected = writer.exprs.int(units as i64);
        let applies = writer.exprs.equal(left_over, expected);
        writer.scoped(|writer| writer.provided(applies, |writer| piece(writer, end, units)));
    }
}
