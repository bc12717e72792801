//! Puts the operands of a product where the micro-kernel can read them.
//!
//! An operand is any expression, so a view, a convolution's window or a cheap producer is applied
//! while packing. One that is already plain memory in a good layout is read where it lies.

use super::loops::{cost_along, periods};
use super::transpose::transpose;
use super::{Context, nest, row_stride};
use crate::base::DType;
use crate::index::{ArrayId, Expr, Exprs, Node};
use crate::schedule::nest::{Loop, Nest, Write, stride_along};
use crate::schedule::tiling::Role;
use crate::schedule::writer::Writer;

/// A matrix in memory, whose element is at `offset`.
#[derive(Clone, Copy)]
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
    /// The blocks of depth, if each is to be kept in a place of its own.
    pub kept: Option<Loop>,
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
    let size = columns.longest().next_multiple_of(panel) * height;
    let (slab, slabs) = match &panels.kept {
        Some(slabs) => (slabs.var(exprs), slabs.longest()),
        None => (exprs.int(0), 1),
    };
    let terms = [
        (slab, size as i64),
        (exprs.quotient(column, panel as i64), (height * panel) as i64),
        (step, panel as i64),
        (exprs.remainder(column, panel as i64), 1),
    ];
    let offset = exprs.linear(&terms, 0);
    let buffer = context.new_scratch(writer, "right", slabs * size);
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
