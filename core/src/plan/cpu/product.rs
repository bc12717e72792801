//! Plans a matrix product: blocks of depth, packed operands, and calls of the micro-kernel.
//!
//! A few rows of the left operand stay in the first cache while the panels of the right one stream
//! past them from the second. A block that takes several tiles of rows packs those panels only once.

use super::ahead::{Prefetcher, fetches};
use super::context::Context;
use super::loops::periods;
use super::pack::{self, Panels};
use super::taps;
use super::work::{LANE, Multiply, Panel, Work};
use crate::base::BinaryOp;
use crate::index::{Expr, Exprs, Monomial, usual_stride};
use crate::plan::cost::arithmetic::{DEEPEST, register_tiles};
use crate::plan::cost::count::LONGEST_RUN;
use crate::plan::machine::CACHE_LINE;
use crate::plan::nest::{Loop, Role, position};
use crate::plan::region::Region;
use crate::plan::stages::stage::Product;

/// The variable of the block of depth.
const DEPTH_BLOCK: usize = LANE + 1;

/// A transposed left operand takes a line of the first cache for each step, and must stay there.
const DEEPEST_TRANSPOSED: usize = 128;

/// Under a mask, blocks are shallow, so that most of them lie wholly on one side of it.
const DEEPEST_MASKED: usize = 64;

/// A right operand that fewer register tiles read is not worth packing for its stride alone.
const FEWEST_REUSES: usize = 6;

/// The steps of one block of depth. Only the shape decides it, so that sums are always split in the same places.
fn choose_depth(context: &mut Context<'_, '_>, product: &Product) -> usize {
    /// More terms in one sum would cost accuracy.
    const MOST_TERMS: usize = 4 * DEEPEST;
    let (exprs, depth) = (&context.formula.exprs, product.depth.longest());
    if context.is_pinned {
        return depth.next_multiple_of(16).min(DEEPEST);
    }
    // Ranges from data are few and long.
    let has_ranges = product.groups.is_some();
    let is_masked = exprs.vars(product.counts).contains(product.depth.position) && !has_ranges;
    let is_transposed = exprs.loads(&[product.left]).iter().any(|(buffer, address)| {
        let stride = usual_stride(exprs, address[0], product.depth.position);
        let line = (CACHE_LINE / context.cpu.float_bytes()) as u64;
        context.is_input(*buffer) && stride.is_some_and(|stride| stride.unsigned_abs() >= line)
    });
    let deepest = match () {
        () if context.streams_left => MOST_TERMS,
        () if is_masked && depth >= 2 * DEEPEST_MASKED => DEEPEST_MASKED,
        () if is_transposed => DEEPEST_TRANSPOSED,
        () => DEEPEST,
    };
    // Where the depth is several axes, a block holds the inner ones whole.
    let periods = periods(exprs, &[product.left, product.right], &product.depth);
    let even = |deepest: usize| {
        let unit =
            periods.iter().map(|&it| exprs.most(it)).rfind(|&it| it <= deepest).unwrap_or(16);
        depth.div_ceil(depth.div_ceil(deepest)).next_multiple_of(unit)
    };
    let deepest =
        product.groups.map_or(deepest, |groups| deepest.min(of_one_group(exprs, product, groups)));
    let options = [deepest, DEEPEST, DEEPEST / 2, 2 * DEEPEST, DEEPEST / 4].map(even);
    let options =
        Vec::from_iter(taps::depth_of_whole_turns(&product.taps).into_iter().chain(options));
    let least = depth.div_ceil(LONGEST_RUN).min(options[0]);
    context.chooser.number(&context.name("depth"), options, least..=MOST_TERMS)
}

/// A depth at which most blocks lie within one of the `groups`, so that the others can skip them.
fn of_one_group(exprs: &Exprs, product: &Product, groups: usize) -> usize {
    const SHALLOWEST: usize = 16;
    match periods(exprs, &[product.counts], &product.depth).last() {
        Some(&turn) => SHALLOWEST.next_multiple_of(exprs.most(turn)),
        None => (product.depth.longest() / groups / 2).max(2 * SHALLOWEST),
    }
}

/// Cuts the depth into blocks of at most `deepest` steps: the loop over the blocks, the loop over one, and what the
/// variable of the depth is replaced by, in turn.
///
/// A block holds whole turns of an inner axis whose extent is symbolic, or lies within one. Otherwise packing would
/// divide by that extent for each element.
fn cut_depth(exprs: &mut Exprs, product: &Product, deepest: usize) -> (Loop, Loop, Vec<Expr>) {
    let depth = &product.depth;
    let mut periods = periods(exprs, &[product.left, product.right], depth);
    periods.retain(|&period| exprs.is_symbolic(period) && depth.has_whole_turns(exprs, period));
    let fitting = periods.iter().copied().rfind(|&period| exprs.most(period) <= deepest);
    let (None, Some(&period)) = (fitting, periods.first()) else {
        let size = match fitting.filter(|_| depth.longest() > deepest) {
            Some(period) => exprs.linear(&[(period, (deepest / exprs.most(period)) as i64)], 0),
            None => exprs.int(deepest as i64),
        };
        let (blocks, block, step) = depth.split(exprs, size, DEPTH_BLOCK);
        return (blocks, block, vec![step]);
    };
    let (turns, in_each) = (exprs.div(depth.len, period), exprs.parts(period, deepest));
    let (count, any) = (exprs.mul(turns, in_each), Monomial::constant(1));
    let most = depth.longest().div_ceil(exprs.least(period)) * exprs.most(in_each);
    let blocks = depth.with_open_len(exprs, DEPTH_BLOCK, count, most, any.clone());
    let (which, size) = (blocks.var(exprs), exprs.int(deepest as i64));
    let [turn, part] = [BinaryOp::Div, BinaryOp::Rem].map(|op| exprs.binary(op, which, in_each));
    let left = exprs.linear(&[(period, 1), (part, -(deepest as i64))], 0);
    let len = exprs.binary(BinaryOp::Min, left, size);
    let block = depth.with_open_len(exprs, depth.position, len, deepest, any);
    let (start, within) = (
        exprs.mul(turn, period),
        Loop::fixed(exprs, depth.position, period, Role::Folded).var(exprs),
    );
    let step = block.var(exprs);
    (
        blocks,
        block,
        vec![exprs.add(start, within), exprs.linear(&[(part, deepest as i64), (step, 1)], 0)],
    )
}

/// The rows, and the vectors across, of the register tile.
fn choose_registers(context: &mut Context<'_, '_>, product: &Product) -> (usize, usize) {
    /// The widest tile packs best, so another must be this many times faster.
    const MARGIN: f64 = 1.1;
    let vectors = product.columns.longest().div_ceil(context.width());
    let sizes = [product.rows.longest(), vectors, product.depth.longest()].map(|size| size as f64);
    let widest = context.cpu.register_tile(vectors);
    let mut options =
        Vec::from_iter((1..=widest.1).rev().map(|wide| context.cpu.register_tile(wide)));
    options.push((widest.0 * 2 / 3, widest.1));
    if context.streams_left {
        // Rows that lie far apart may all fall in one set of the first cache.
        const WAYS: usize = 8;
        options.iter_mut().for_each(|(rows, _)| *rows = WAYS.min(*rows));
    }
    let time = |&tile: &_| register_tiles(tile, sizes) * if tile == widest { 1.0 } else { MARGIN };
    options.sort_by(|a, b| time(a).total_cmp(&time(b)));
    context
        .chooser
        .pick(&context.name("registers"), options, |(rows, vectors)| format!("{rows}x{vectors}"))
}

/// Where the right operand must be packed, if it is the same for all tiles of a block and can be kept.
fn first_of_several_tiles(context: &mut Context<'_, '_>, product: &Product) -> Option<Expr> {
    let ((dim, is_first), exprs) = (context.sequence?, &context.formula.exprs);
    let lens = [product.right, product.columns.len, product.depth.len];
    let is_same = !exprs.vars_of(&lens).contains(position::TILE + dim)
        && exprs.loads(&[product.right]).iter().all(|&(buffer, _)| context.is_input(buffer));
    let fits = context.cpu.can_keep(product.columns.longest() * product.depth.longest());
    let can_keep = is_same && product.batch.longest() == 1;
    (can_keep && context.chooser.flag(&context.name("right.kept"), fits)).then_some(is_first)
}

/// A read that touches what `right` does, if that was packed beforehand. Its loops run over the panels, and along one.
fn by_panels(
    context: &mut Context<'_, '_>,
    right: Expr,
    [columns, block]: [&Loop; 2],
    width: usize,
) -> Option<(Expr, [Loop; 2])> {
    let Panel { buffer, offset, .. } = pack::in_panels(context, right, [columns, block], width)?;
    let (shape, exprs) = (context.formula.shape(buffer), &mut context.formula.exprs);
    let [_, _, depth, width] = shape[..] else { return None };
    let lens = [(columns, columns.longest().div_ceil(width)), (block, block.longest() * width)];
    let loops = lens.map(|(range, len)| Loop::fixed(exprs, range.position, len, Role::Kept));
    let (zero, always) = (exprs.int(0), exprs.bool(true));
    let is_inner = |at| at == columns.position || at == block.position;
    let start = exprs.substitute_with(offset, |at| is_inner(at).then_some(zero));
    let terms =
        [(start, 1), (loops[0].var(exprs), (depth * width) as i64), (loops[1].var(exprs), 1)];
    let offset = exprs.linear(&terms, 0);
    Some((exprs.load(buffer, exprs.precision(), &[offset, always]), loops))
}

pub fn plan(
    context: &mut Context<'_, '_>,
    product: &Product,
    prefetcher: Option<&Prefetcher>,
) -> Work {
    let (Product { batch, rows, columns, depth, .. }, needed) = (product, product.needed);
    let ((height, vectors), deepest) =
        (choose_registers(context, product), choose_depth(context, product));
    let (width, exprs) = (context.width(), &mut context.formula.exprs);
    let (blocks, block, steps) = cut_depth(exprs, product, deepest);
    let [left, right, counts] = [product.left, product.right, product.counts].map(|root| {
        steps.iter().fold(root, |root, &step| {
            exprs.substitute_with(root, |at| (at == depth.position).then_some(step))
        })
    });
    let (zero, which) = (exprs.int(0), blocks.var(exprs));
    let is_later_block = exprs.less(zero, which);
    let add = exprs.or(product.adds, is_later_block);
    let (one, place) = (exprs.int(1), [product.start, rows.var(exprs), columns.var(exprs)]);
    let offset = exprs.offset(&place, &[one, product.row_stride, one]);
    let result = Panel { buffer: product.result, offset, strides: [product.row_stride, one] };

    // A block that adds to nothing is never skipped, since it must at least clear the results.
    let (is_first, in_block) = (exprs.not(add), Region::default().whole(exprs, &block));
    let all_rows = in_block.clone().whole(exprs, rows);
    let any_counts = all_rows.clone().whole(exprs, columns).may_hold(exprs, counts);
    let is_block_due = exprs.or(any_counts, is_first);
    let is_column_needed = all_rows.may_hold(exprs, needed);
    let piece = in_block.piece(exprs, rows, height).piece(exprs, columns, vectors * width);
    let [is_needed, counts] = [needed, counts].map(|condition| piece.may_hold(exprs, condition));
    let (terms, has_work) = (exprs.guarded(counts, block.len), exprs.or(counts, is_first));
    let is_piece_due = exprs.and(is_needed, has_work);

    let always = exprs.bool(true);
    let is_first_tile = first_of_several_tiles(context, product);
    let (fetched, loops) = by_panels(context, right, [columns, &block], vectors * width)
        .unwrap_or_else(|| (right, [columns.clone(), block.clone()]));
    let operands = [
        (left, [rows.clone(), block.clone()], always),
        (fetched, loops, is_first_tile.unwrap_or(always)),
    ];
    let pieces = [(rows, height), (columns, vectors * width)];
    let windows = taps::in_place(&mut context.formula.exprs, left, &block, &product.taps);
    let fetches = prefetcher
        .filter(|_| windows.is_none())
        .map(|it| fetches(context, it, [&blocks, &block], pieces, &operands));
    let fetches = fetches.filter(|all| {
        !all.is_empty() && context.chooser.flag(&context.name("prefetch"), !context.streams_left)
    });
    let panels = Panels {
        width: vectors * width,
        are_reused: is_first_tile.is_some() || rows.longest() > FEWEST_REUSES * height,
        needed: if is_first_tile.is_some() { always } else { is_column_needed },
        kept: is_first_tile.map(|_| blocks.clone()),
    };

    let (right, mut body) = pack::right(context, right, columns, &block, &panels);
    let kept =
        is_first_tile.map(|is_first_tile| Work::When(is_first_tile, std::mem::take(&mut body)));
    let ((left, packing), turns) = match windows {
        Some((panel, turns)) => ((panel, Vec::new()), Some(turns)),
        None => (pack::left(context, left, rows, &block), None),
    };
    let is_even =
        !context.formula.exprs.vars_of(&[is_piece_due, terms, add]).contains(rows.position);
    let is_spread = context.streams_left
        && is_even
        && packing.is_empty()
        && turns.is_none()
        && rows.lens().is_some()
        && context.chooser.flag(&context.name("spread"), true);
    body.extend(packing);
    body.push(Work::Multiply(Box::new(Multiply {
        rows: rows.clone(),
        columns: columns.clone(),
        depth: block,
        registers: (height, vectors),
        is_spread,
        matrices: [left, right, result],
        turns,
        is_padded: product.is_padded,
        is_due: is_piece_due,
        terms,
        adds: add,
        fetches: fetches.unwrap_or_default(),
    })));
    Work::Loops(
        vec![batch.clone(), blocks],
        kept.into_iter().chain([Work::When(is_block_due, body)]).collect(),
    )
}
