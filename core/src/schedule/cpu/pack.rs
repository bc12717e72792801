//! Puts the operands of a product where the micro-kernel can read them.
//!
//! An operand is any expression, so a view, a convolution's window or a cheap producer is applied
//! while packing. One that is already plain memory in a good layout is read where it lies.

use super::lanes::{LANE, Lanes, VECTOR};
use super::loops::{cost_along, periods};
use super::region::Region;
use super::{Context, nest, row_stride};
use crate::base::{BinaryOp, DType, Scalar};
use crate::index::{ArrayId, Expr, Exprs, Node};
use crate::ir::{LoopKind, Space, Var};
use crate::schedule::nest::{Loop, Nest, Write, stride_along};
use crate::schedule::tiling::Role;
use crate::schedule::writer::Writer;

/// The variable of the vector of columns that is being transposed.
const STRIP: usize = LANE + 2;

/// A matrix in memory, whose element is at `offset`.
pub struct Operand {
    pub buffer: ArrayId,
    pub offset: Expr,
    /// Between its rows or columns, and between its steps in depth.
    pub strides: (i64, i64),
}

/// The operand as it lies in memory, if it is an unguarded f32 load with constant strides.
fn in_place(exprs: &Exprs, value: Expr, across: &Loop, depth: &Loop) -> Option<Operand> {
    let Node::Load { array, dtype: DType::F32, ref indices } = *exprs.node(value) else {
        return None;
    };
    let strides = (
        stride_along(exprs, indices[0], across.position)?,
        stride_along(exprs, indices[0], depth.position)?,
    );
    exprs.is(indices[1], true).then_some(Operand { buffer: array, offset: indices[0], strides })
}

/// Whether vectors of `value` are cheaper to read along `depth` than along `across`.
fn runs_along_depth(
    exprs: &mut Exprs,
    value: Expr,
    across: &Loop,
    depth: &Loop,
    width: usize,
) -> bool {
    let [along_depth, along_across] =
        [depth, across].map(|range| cost_along(exprs, value, range, width));
    along_depth < along_across
}

fn copy(writer: &mut Writer, context: &Context, loops: [&Loop; 2], to: &Operand, value: Expr) {
    let loops = loops.map(|range| Loop { role: Role::Kept, ..range.clone() }).into();
    let writes = vec![Write::plain(&mut writer.exprs, to.buffer, to.offset, value)];
    writer.scoped(|writer| nest::write(writer, context, Nest { loops, writes, ..Nest::default() }));
}

/// A step in depth of at most this many elements keeps an operand dense enough in the cache, unless
/// it is a power of two.
fn is_dense(stride: i64) -> bool {
    stride.abs() <= 128 || stride.abs() <= 2048 && stride % 64 != 0
}

/// The left operand is broadcast an element at a time, so any layout will do: it is packed along
/// whichever loop it is contiguous in.
pub fn left(
    writer: &mut Writer,
    context: &mut Context,
    value: Expr,
    rows: &Loop,
    depth: &Loop,
) -> Operand {
    if let Some(operand) =
        in_place(&writer.exprs, value, rows, depth).filter(|operand| is_dense(operand.strides.1))
    {
        return operand;
    }
    let exprs = &mut writer.exprs;
    let by_rows = runs_along_depth(exprs, value, rows, depth, context.unit.lanes());
    let [outer, inner] = if by_rows { [rows, depth] } else { [depth, rows] };
    let stride = row_stride(context.unit, inner.longest());
    let terms = [(outer.var(exprs), stride as i64), (inner.var(exprs), 1)];
    let offset = exprs.linear(&terms, 0);
    let buffer = context.new_scratch(writer, "left", outer.longest() * stride);
    let packed = Operand {
        buffer,
        offset,
        strides: if by_rows { (stride as i64, 1) } else { (1, stride as i64) },
    };
    copy(writer, context, [outer, inner], &packed, value);
    packed
}

/// How the right operand will be read.
pub struct Panels {
    /// The columns of one.
    pub width: usize,
    pub are_reused: bool,
    /// Columns where this is false may be left as they are.
    pub needed: Expr,
}

/// The right operand is read in whole vectors. It is packed panel by panel, and the lanes past its last
/// column are zero.
pub fn right(
    writer: &mut Writer,
    context: &mut Context,
    value: Expr,
    columns: &Loop,
    depth: &Loop,
    panels: &Panels,
) -> Operand {
    let (width, panel) = (context.unit.lanes(), panels.width);
    let suits = |operand: &Operand| {
        operand.strides.0 == 1
            && columns.is_multiple_of(width)
            && (!panels.are_reused || operand.strides.1.abs() <= 2 * panel as i64)
    };
    if let Some(operand) = in_place(&writer.exprs, value, columns, depth).filter(suits) {
        return operand;
    }
    let exprs = &mut writer.exprs;
    let is_transposed = runs_along_depth(exprs, value, columns, depth, width);
    // Columns that are several axes, as an image's are, get copied in runs that would straddle panels.
    let is_one_panel = !is_transposed && !periods(exprs, &[value], columns).is_empty();
    let panel = if is_one_panel { row_stride(context.unit, columns.longest()) } else { panel };
    let (column, step, height) =
        (columns.var(exprs), depth.var(exprs), depth.longest().next_multiple_of(width));
    let terms = [
        (exprs.quotient(column, panel as i64), (height * panel) as i64),
        (step, panel as i64),
        (exprs.remainder(column, panel as i64), 1),
    ];
    let offset = exprs.linear(&terms, 0);
    let buffer =
        context.new_scratch(writer, "right", columns.longest().next_multiple_of(panel) * height);
    let packed = Operand { buffer, offset, strides: (1, panel as i64) };

    let exprs = &mut writer.exprs;
    if is_transposed {
        transpose(writer, width, value, [columns, depth], panels.needed, &packed);
        return packed;
    }
    if !columns.is_multiple_of(width) {
        // Stale lanes would never be stored, but denormal ones slow some processors a hundredfold.
        let last = Loop::fixed(exprs, columns.position, width, Role::Kept);
        let final_column = exprs.linear(&[(columns.len, 1)], -1);
        let terms =
            [(exprs.quotient(final_column, width as i64), width as i64), (last.var(exprs), 1)];
        let column = exprs.linear(&terms, 0);
        let offset = exprs
            .substitute_with(offset, |position| (position == columns.position).then_some(column));
        let zero = exprs.float(0.0);
        copy(writer, context, [depth, &last], &Operand { offset, ..packed }, zero);
    }
    copy(writer, context, [depth, columns], &packed, value);
    packed
}

/// Packs an operand that is contiguous in depth, one square of vectors at a time.
fn transpose(
    writer: &mut Writer,
    width: usize,
    value: Expr,
    [columns, depth]: [&Loop; 2],
    needed: Expr,
    packed: &Operand,
) {
    /// An operand of more nodes than this is computed in a loop, to keep the code small.
    const UNROLLED_NODES: usize = 16;
    let exprs = &mut writer.exprs;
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
    let is_small =
        columns.is_multiple_of(width) && exprs.reachable(&[value]).len() <= UNROLLED_NODES;

    let pack_strip = |writer: &mut Writer| {
        lanes.for_each_block(writer, |writer, block| {
            let square = writer.ir.alloc("square", DType::F32, Space::Local, width * width);
            if !is_whole {
                let zero = writer.ir.constant(DType::F32, Scalar::Float(0.0));
                let zeros = writer.ir.splat(zero, width as u16);
                writer.count_to("", LoopKind::Unrolled, width, |writer, row| {
                    let start = writer.ir.binary_int(BinaryOp::Mul, row, width as i64);
                    writer.ir.store(square, start, zeros);
                });
            }
            let (start, end) = (writer.int(0), writer.index(strip.len));
            writer.count(
                "column",
                if is_small { LoopKind::Unrolled } else { LoopKind::Serial },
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
                let index = writer.int(step * packed.strides.1 as usize);
                writer.ir.store(corner, index, vector);
            }
        });
    };
    writer.repeat("strip", &strips, |writer| writer.provided(needed, pack_strip));
}

/// The columns of a square of vectors. Interleaving its upper half with its lower one rotates the bits
/// of each element's position by one, so doing that once for each bit of `width` swaps row and column.
fn transposed(writer: &mut Writer, square: Var, width: usize) -> Vec<Var> {
    let load = |row| {
        let start = writer.int(row * width);
        writer.ir.load_vector(square, start, width as u16)
    };
    let mut rows: Vec<_> = (0..width).map(load).collect();
    let interleaving = |half: usize| {
        (0..width).map(|lane| (half * width / 2 + lane / 2 + lane % 2 * width) as u16).collect()
    };
    for _ in 0..width.ilog2() {
        rows = (0..width)
            .map(|row| {
                writer.ir.shuffle(rows[row / 2], rows[row / 2 + width / 2], interleaving(row % 2))
            })
            .collect();
    }
    rows
}
