//! Puts the operands of a product where the micro-kernel can read them.
//!
//! An operand is any expression, so a view, a convolution's window or a cheap producer is applied
//! while packing. One that is already plain memory in a good layout is read where it lies.

use super::context::Context;
use super::loops::{cost_along, periods};
use super::nest;
use super::transpose::squares;
use super::work::{LANE, Panel, VectorNest, Work};
use crate::index::{Expr, Exprs, Formula, Node, step_along};
use crate::plan::nest::{Loop, Nest, Role, Write};
use crate::plan::stages::stage::Storage;

/// The operand as it lies in memory, if it is an unguarded load of full precision with even strides.
fn in_place(exprs: &mut Exprs, value: Expr, across: &Loop, depth: &Loop) -> Option<Panel> {
    let read = exprs.is_full_load(value).then(|| exprs.node(value).clone());
    let Some(Node::Load { array, indices, .. }) = read else {
        return None;
    };
    let strides = [
        step_along(exprs, indices[0], across.position)?,
        step_along(exprs, indices[0], depth.position)?,
    ];
    exprs.is(indices[1], true).then_some(Panel { buffer: array, offset: indices[0], strides })
}

/// The same for a right operand that was packed beforehand, if each piece of `width` columns lies in one of its panels.
pub fn in_panels(
    context: &mut Context<'_, '_>,
    value: Expr,
    [columns, depth]: [&Loop; 2],
    width: usize,
) -> Option<Panel> {
    let (lanes, Formula { exprs, arrays, .. }) = (context.width(), &mut *context.formula);
    let read = exprs.is_full_load(value).then(|| exprs.node(value).clone());
    let Some(Node::Load { array, indices, .. }) = read else { return None };
    (arrays[array].is_packed && exprs.is(indices[1], true)).then_some(())?;
    let piece = exprs.index(columns.position, columns.longest().div_ceil(width));
    let lane = exprs.index(LANE, width.min(columns.longest()));
    let column = exprs.linear(&[(piece, width as i64), (lane, 1)], 0);
    let offset = exprs.substitute_with(indices[0], |at| (at == columns.position).then_some(column));
    // A vector that starts at a multiple of its length ends within its panel.
    let start = exprs.sub(offset, lane);
    (!exprs.vars(start).contains(LANE) && exprs.divides(lanes, start)).then_some(())?;
    let strides = [exprs.int(1), step_along(exprs, indices[0], depth.position)?];
    Some(Panel { buffer: array, offset: indices[0], strides })
}

/// Copies `value` in the order in which `to` holds it.
fn copy(
    context: &mut Context<'_, '_>,
    side: &str,
    loops: [&Loop; 2],
    to: Panel,
    value: Expr,
) -> Box<VectorNest> {
    let loops = loops.map(|range| range.in_role(Role::Kept)).into();
    let writes = vec![Write::plain(&mut context.formula.exprs, to.buffer, to.offset, value)];
    let subject = context.name(side);
    let product = std::mem::replace(&mut context.subject, subject);
    let work = nest::vectorized(context, Nest { loops, writes, ..Nest::default() }, &[], true);
    context.subject = product;
    Box::new(work)
}

/// How an operand gets to the micro-kernel.
#[derive(Clone, Copy)]
enum Packing {
    InPlace(Panel),
    /// It is copied, with vectors that run along its depth or across it.
    Copied {
        along_depth: bool,
    },
}

/// `as_it_lies` is set if the operand can be read in place, with whether that suits it.
fn choose(
    context: &mut Context<'_, '_>,
    side: &str,
    value: Expr,
    [across, depth]: [&Loop; 2],
    as_it_lies: Option<(Panel, bool)>,
) -> Packing {
    let (name, width) = (context.name(side), context.width());
    // The right operand's depth is transposed in whole squares, which take no notice of the axes in it.
    let [along_depth, along_across] =
        [(depth, side == "left"), (across, true)].map(|(range, may_split)| {
            cost_along(&mut context.formula.exprs, value, range, width, may_split)
        });
    let along_depth = along_depth < along_across;
    let mut options =
        Vec::from([along_depth, !along_depth].map(|along_depth| Packing::Copied { along_depth }));
    if let Some((panel, suits)) = as_it_lies {
        options.insert(usize::from(!suits), Packing::InPlace(panel));
    }
    context.chooser.pick(&name, options, |packing| match packing {
        Packing::InPlace(_) => "in place".to_owned(),
        Packing::Copied { along_depth } => {
            format!("packed along {}", if *along_depth { &depth.name } else { &across.name })
        }
    })
}

/// The length of the panel's step in depth, at the greatest sizes.
fn step(exprs: &Exprs, panel: Panel) -> u64 {
    let bounds = exprs.bounds(panel.strides[1]);
    bounds.min.unsigned_abs().max(bounds.max.unsigned_abs())
}

/// A step in depth of at most this many elements keeps an operand dense enough in the cache, unless
/// it is a power of two.
fn is_dense(stride: u64) -> bool {
    stride <= 128 || stride <= 2048 && !stride.is_multiple_of(64)
}

/// The left operand is broadcast an element at a time, so any layout will do: it is packed along
/// whichever loop it is contiguous in.
pub fn left(
    context: &mut Context<'_, '_>,
    value: Expr,
    rows: &Loop,
    depth: &Loop,
) -> (Panel, Vec<Work>) {
    let as_it_lies = in_place(&mut context.formula.exprs, value, rows, depth);
    let as_it_lies = as_it_lies.map(|panel| (panel, is_dense(step(&context.formula.exprs, panel))));
    let by_rows = match choose(context, "left", value, [rows, depth], as_it_lies) {
        Packing::InPlace(panel) => return (panel, Vec::new()),
        Packing::Copied { along_depth } => along_depth,
    };
    let exprs = &mut context.formula.exprs;
    let [outer, inner] = if by_rows { [rows, depth] } else { [depth, rows] };
    let stride = context.cpu.row_stride(inner.longest());
    let terms = [(outer.var(exprs), stride as i64), (inner.var(exprs), 1)];
    let offset = exprs.linear(&terms, 0);
    let buffer = context.new_buffer(
        "left",
        context.formula.precision(),
        Storage::Tile(outer.longest() * stride),
    );
    let strides = if by_rows { [stride, 1] } else { [1, stride] };
    let packed = Panel::new(&mut context.formula.exprs, buffer, offset, strides);
    (packed, vec![Work::Nest(copy(context, "left", [outer, inner], packed, value))])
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
    context: &mut Context<'_, '_>,
    value: Expr,
    columns: &Loop,
    depth: &Loop,
    panels: &Panels,
) -> (Panel, Vec<Work>) {
    let (width, panel) = (context.width(), panels.width);
    let packed = in_panels(context, value, [columns, depth], panel);
    let exprs = &mut context.formula.exprs;
    let as_it_lies = in_place(exprs, value, columns, depth)
        .filter(|it| exprs.as_int(it.strides[0]) == Some(1) && columns.is_multiple_of(width))
        .map(|it| (it, !panels.are_reused || step(exprs, it) <= 2 * panel as u64));
    let as_it_lies = packed.map(|it| (it, true)).or(as_it_lies);
    let is_transposed = match choose(context, "right", value, [columns, depth], as_it_lies) {
        Packing::InPlace(panel) => return (panel, Vec::new()),
        Packing::Copied { along_depth } => along_depth,
    };
    let exprs = &mut context.formula.exprs;
    // Columns that are several axes, as an image's are, get copied in runs that would straddle panels.
    let is_one_panel = !is_transposed && !periods(exprs, &[value], columns).is_empty();
    let panel = if is_one_panel { context.cpu.row_stride(columns.longest()) } else { panel };
    let (column, step, height) =
        (columns.var(exprs), depth.var(exprs), depth.longest().next_multiple_of(width));
    let size = columns.longest().next_multiple_of(panel) * height;
    let (block, blocks) = match &panels.kept {
        Some(blocks) => (blocks.var(exprs), blocks.longest()),
        None => (exprs.int(0), 1),
    };
    let terms = [
        (block, size as i64),
        (exprs.quotient(column, panel as i64), (height * panel) as i64),
        (step, panel as i64),
        (exprs.remainder(column, panel as i64), 1),
    ];
    let offset = exprs.linear(&terms, 0);
    let buffer =
        context.new_buffer("right", context.formula.precision(), Storage::Tile(blocks * size));
    let packed = Panel::new(&mut context.formula.exprs, buffer, offset, [1, panel]);

    if is_transposed {
        return (packed, vec![squares(context, value, [columns, depth], panels.needed, packed)]);
    }
    let packing = copy(context, "right", [depth, columns], packed, value);
    let (exprs, mut work) = (&mut context.formula.exprs, Vec::new());
    if !columns.is_multiple_of(width) && (is_one_panel || !packing.overruns) {
        // Stale lanes would never be stored, but denormal ones slow some processors a hundredfold.
        let last = Loop::fixed(exprs, columns.position, width, Role::Kept);
        let final_column = exprs.linear(&[(columns.len, 1)], -1);
        let terms =
            [(exprs.quotient(final_column, width as i64), width as i64), (last.var(exprs), 1)];
        let column = exprs.linear(&terms, 0);
        let offset = exprs
            .substitute_with(offset, |position| (position == columns.position).then_some(column));
        let zero = exprs.float(0.0);
        work.push(Work::Nest(copy(
            context,
            "padding",
            [depth, &last],
            Panel { offset, ..packed },
            zero,
        )));
    }
    work.push(Work::Nest(packing));
    (packed, work)
}
