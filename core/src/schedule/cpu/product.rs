//! Writes a matrix product: blocks of depth, packed operands, and calls of the micro-kernel.
//!
//! A few rows of the left operand stay in the first cache while the panels of the right one stream
//! past them from the second.

use super::Context;
use super::lanes::LANE;
use super::micro::{Shape, micro_kernel, register_tile};
use super::pack::{self, Operand};
use crate::base::BinaryOp;
use crate::index::Expr;
use crate::ir::{LoopKind, Stmt};
use crate::schedule::nest::Loop;
use crate::schedule::stages::Product;
use crate::schedule::writer::Writer;

/// The variable of the block of depth.
const SLAB: usize = LANE + 1;

/// The deepest block. It is the same on every machine, so that sums are split in the same places.
const DEEPEST: usize = 256;

pub fn write(writer: &mut Writer, context: &mut Context, product: &Product) {
    let Product { batch, rows, columns, depth, .. } = product;
    let (exprs, width) = (&mut writer.exprs, context.unit.lanes());
    let (height, vectors) = register_tile(context.unit, columns.longest().div_ceil(width));
    let deepest = depth.longest().div_ceil(depth.longest().div_ceil(DEEPEST)).next_multiple_of(16);
    let (slabs, slab, step) = depth.split(exprs, deepest, SLAB);
    let [left, right] = [product.left, product.right].map(|root| {
        exprs.substitute_with(root, |position| (position == depth.position).then_some(step))
    });
    let (zero, which) = (exprs.int(0), slabs.var(exprs));
    let add = exprs.less(zero, which);
    let terms =
        [(product.start, 1), (rows.var(exprs), product.row_stride as i64), (columns.var(exprs), 1)];
    let result = Operand {
        buffer: product.result,
        offset: exprs.linear(&terms, 0),
        strides: (product.row_stride as i64, 1),
    };

    writer.repeat("batch", batch, |writer| {
        writer.repeat("slab", &slabs, |writer| {
            let right = pack::right(
                writer,
                context,
                right,
                columns,
                &slab,
                vectors * width,
                rows.longest() > 2 * height,
            );
            let left = pack::left(writer, context, left, rows, &slab);
            let operands = [&left, &right, &result];
            for_each_piece(writer, rows, height, 1, |writer, rows| {
                for_each_piece(writer, columns, vectors, width, |writer, vectors| {
                    let shape = Shape {
                        rows,
                        vectors,
                        width,
                        left_strides: left.strides,
                        right_stride: right.strides.1,
                        result_stride: result.strides.0,
                    };
                    call(writer, context, shape, operands, &slab, add);
                });
            });
        });
    });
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

fn call(
    writer: &mut Writer,
    context: &mut Context,
    shape: Shape,
    operands: [&Operand; 3],
    slab: &Loop,
    add: Expr,
) {
    let zero = writer.exprs.int(0);
    let pointers = operands.map(|operand| {
        let start = writer.exprs.substitute_with(operand.offset, |position| {
            (position == slab.position).then_some(zero)
        });
        writer.pointer(operand.buffer, start)
    });
    let known = context.micro_kernels.iter().position(|(known, _)| *known == shape);
    let which = known.unwrap_or_else(|| {
        let name = format!("{}_tile{}", context.name, context.micro_kernels.len());
        context.micro_kernels.push((shape, micro_kernel(&name, shape)));
        context.micro_kernels.len() - 1
    });
    let args = [&pointers[..], &[writer.index(slab.len), writer.value(add)]].concat();
    writer.ir.push(Stmt::Call { function: context.micro_kernels[which].1.name.clone(), args });
}
