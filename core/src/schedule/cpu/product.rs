//! Writes a matrix product: blocks of depth, packed operands, and calls of the micro-kernel.
//!
//! A few rows of the left operand stay in the first cache while the panels of the right one stream
//! past them from the second. A block that takes several tiles of rows packs those panels only once.

use super::ahead::{Fetch, fetches};
use super::lanes::LANE;
use super::loops::periods;
use super::micro::{Shape, micro_kernel, register_tile};
use super::pack::{self, Operand, Panels};
use super::tiles::KEPT_ELEMENTS;
use super::{CACHE_LINE, Context};
use crate::base::BinaryOp;
use crate::index::{Expr, Exprs};
use crate::ir::{LoopKind, Stmt};
use crate::schedule::nest::{Loop, position, stride_along};
use crate::schedule::region::Region;
use crate::schedule::stages::Product;
use crate::schedule::writer::Writer;

/// The variable of the block of depth.
const SLAB: usize = LANE + 1;

/// The deepest block. It is the same on every machine, so that sums are split in the same places.
const DEEPEST: usize = 256;

/// A transposed left operand takes a line of the first cache for each step, and must stay there.
const DEEPEST_TRANSPOSED: usize = 128;

/// Under a mask, blocks are shallow, so that most of them lie wholly on one side of it.
const DEEPEST_MASKED: usize = 64;

/// A right operand that fewer register tiles read is not worth packing for its stride alone.
const FEWEST_REUSES: usize = 6;

fn slab_depth(exprs: &mut Exprs, context: &Context, product: &Product) -> usize {
    let depth = product.depth.longest();
    let is_masked = exprs.vars(product.counts).contains(product.depth.position);
    let is_transposed = exprs.loads(&[product.left]).iter().any(|(buffer, address)| {
        let stride = stride_along(exprs, address[0], product.depth.position);
        let line = (CACHE_LINE / size_of::<f32>()) as u64;
        context.inputs.contains(buffer)
            && stride.is_some_and(|stride| stride.unsigned_abs() >= line)
    });
    let deepest = match () {
        () if is_masked && depth >= 2 * DEEPEST_MASKED => DEEPEST_MASKED,
        () if is_transposed => DEEPEST_TRANSPOSED,
        () => DEEPEST,
    };
    // Where the depth is several axes, a block holds the inner ones whole.
    let periods = periods(exprs, &[product.left, product.right], &product.depth);
    let unit = periods.into_iter().filter(|&period| period <= deepest).max().unwrap_or(16);
    depth.div_ceil(depth.div_ceil(deepest)).next_multiple_of(unit)
}

/// Where the right operand must be packed, if it is the same for all tiles of a block and can be kept.
fn first_of_several_tiles(exprs: &Exprs, context: &Context, product: &Product) -> Option<Expr> {
    let (dim, is_first) = context.sequence?;
    let is_same = !exprs.vars(product.right).contains(position::TILE + dim)
        && exprs.loads(&[product.right]).iter().all(|(buffer, _)| context.inputs.contains(buffer));
    let fits = product.columns.longest() * product.depth.longest() <= KEPT_ELEMENTS;
    (is_same && fits && product.batch.longest() == 1).then_some(is_first)
}

pub fn write(writer: &mut Writer, context: &mut Context, product: &Product) {
    let (Product { batch, rows, columns, depth, .. }, needed) = (product, product.needed);
    let (exprs, width) = (&mut writer.exprs, context.unit.lanes());
    let (height, vectors) = register_tile(context.unit, columns.longest().div_ceil(width));
    let deepest = slab_depth(exprs, context, product);
    let (slabs, slab, step) = depth.split(exprs, deepest, SLAB);
    let [left, right, counts] = [product.left, product.right, product.counts].map(|root| {
        exprs.substitute_with(root, |position| (position == depth.position).then_some(step))
    });
    let (zero, which) = (exprs.int(0), slabs.var(exprs));
    let is_later_slab = exprs.less(zero, which);
    let add = exprs.or(product.adds, is_later_slab);
    let terms =
        [(product.start, 1), (rows.var(exprs), product.row_stride as i64), (columns.var(exprs), 1)];
    let result = Operand {
        buffer: product.result,
        offset: exprs.linear(&terms, 0),
        strides: (product.row_stride as i64, 1),
    };

    // A slab that adds to nothing is never skipped, since it must at least clear the results.
    let (is_first, in_slab) = (exprs.not(add), Region::default().whole(exprs, &slab));
    let all_rows = in_slab.clone().whole(exprs, rows);
    let any_counts = all_rows.clone().whole(exprs, columns).may_hold(exprs, counts);
    let is_slab_due = exprs.or(any_counts, is_first);
    let is_column_needed = all_rows.may_hold(exprs, needed);
    let piece = in_slab.piece(exprs, rows, height).piece(exprs, columns, vectors * width);
    let [is_needed, counts] = [needed, counts].map(|condition| piece.may_hold(exprs, condition));
    let (terms, has_work) = (exprs.guarded(counts, slab.len), exprs.or(counts, is_first));
    let is_piece_due = exprs.and(is_needed, has_work);

    let is_first_tile = first_of_several_tiles(exprs, context, product);
    let always = exprs.bool(true);
    let operands = [
        (left, [rows.clone(), slab.clone()], always),
        (right, [columns.clone(), slab.clone()], is_first_tile.unwrap_or(always)),
    ];
    let pieces = [(rows, height), (columns, vectors * width)];
    let fetches = fetches(exprs, context, [&slabs, &slab], pieces, &operands);
    let panels = Panels {
        width: vectors * width,
        are_reused: is_first_tile.is_some() || rows.longest() > FEWEST_REUSES * height,
        needed: if is_first_tile.is_some() { always } else { is_column_needed },
        kept: is_first_tile.map(|_| slabs.clone()),
    };

    let multiply = |writer: &mut Writer, context: &mut Context, kept: Option<Operand>| {
        let right =
            kept.unwrap_or_else(|| pack::right(writer, context, right, columns, &slab, &panels));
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
                    paces: fetches.iter().map(|fetch| fetch.pace).collect(),
                };
                writer.provided(is_piece_due, |writer| {
                    call(writer, context, shape, operands, &slab, [terms, add], &fetches);
                });
            });
        });
    };
    writer.repeat("batch", batch, |writer| {
        writer.repeat("slab", &slabs, |writer| {
            let mut kept = None;
            if let Some(is_first_tile) = is_first_tile {
                writer.provided(is_first_tile, |writer| {
                    kept = Some(pack::right(writer, context, right, columns, &slab, &panels));
                });
            }
            writer.provided(is_slab_due, |writer| multiply(writer, context, kept));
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
    [terms, add]: [Expr; 2],
    fetches: &[Fetch],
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
        let function = micro_kernel(&name, &shape);
        context.micro_kernels.push((shape, function));
        context.micro_kernels.len() - 1
    });
    let mut args = [&pointers[..], &[writer.index(terms), writer.value(add)]].concat();
    for Fetch { patch, done, .. } in fetches {
        args.extend([writer.pointer(patch.buffer, patch.start), writer.index(*done)]);
    }
    writer.ir.push(Stmt::Call { function: context.micro_kernels[which].1.name.clone(), args });
}
