//! Plans a matrix product: the patches of its result, and how blocks of its operands reach shared memory.

use super::block::Block;
use super::layout::{FREE, Layout, Threads, spread};
use super::panels::panels;
use super::work::{Lines, Multiplication, Multiplier, SQUARE, SharedTile};
use crate::base::DType;
use crate::index::{Expr, Exprs, Memo, Node, exact_type};
use crate::ir::{GROUP_ROWS, GROUP_THREADS};
use crate::plan::choices::Chooser;
use crate::plan::nest::{Loop, Nest, Role, Write};
use crate::plan::region::Region;
use crate::plan::stages::stage::Product;
use crate::plan::{Feature, Gpu};

pub const THREADS: usize = 256;

/// The variables of the patch of rows and of columns, of the run of blocks and the block within it, and
/// of an operand's element within its block.
const ROW_PATCH: usize = FREE;
const COLUMN_PATCH: usize = FREE + 1;
const RUN: usize = FREE + 2;
const DEPTH_BLOCK: usize = FREE + 3;
const ACROSS: usize = FREE + 4;
const ALONG: usize = FREE + 5;

/// The most terms that one sum takes before it is added to another.
const LONGEST_RUN: usize = 1024;
/// The same in a 16-bit operator, which keeps none of the last bits.
const LONGEST_COARSE_RUN: usize = 1 << 14;

/// The bytes of a block along the depth: one request to global memory.
const BLOCK_BYTES: usize = 128;

/// The most elements that follow a line of a block.
const PADDING: usize = 8;
/// The shared memory that a pipeline leaves for reductions to exchange their results, and to align panels.
const SPARE_BYTES: usize = 8 << 10;

/// Rows of a tile start in different banks, and on a vector.
pub fn row_stride(columns: usize) -> usize {
    columns.next_multiple_of(8) | 8
}

/// How many rows or columns are multiplied at once.
fn patch_size(range: &Loop) -> usize {
    range.longest().next_power_of_two().clamp(SQUARE, 128)
}

/// Its choices are named after `subject`. If it `is_alone` in its block, it may take what shared memory is left.
pub fn plan(
    block: &mut Block,
    product: Product,
    threads: Threads,
    (gpu, is_alone): (Gpu, bool),
    chooser: &mut Chooser<'_>,
    subject: &str,
) -> Multiplication {
    let dtype =
        operand_type(&block.tiled.formula.exprs, [product.left, product.right], block.rounds_to);
    let is_refused = dtype.size() == 2 && gpu.avoided.contains(Feature::WarpProducts);
    let dtype = if is_refused { DType::F32 } else { dtype };
    let has_groups = gpu.has_groups && !gpu.avoided.contains(Feature::GroupProducts);
    let depth = &product.depth;
    let deep = depth
        .longest()
        .next_power_of_two()
        .clamp(Multiplier::step(dtype), BLOCK_BYTES / dtype.size());
    let options = [deep, (deep / 2).max(Multiplier::step(dtype))];
    let deep = chooser.pick(&format!("{subject}.depth"), options.into(), usize::to_string);
    let longest_run = if block.rounds_to.is_some() { LONGEST_COARSE_RUN } else { LONGEST_RUN };
    let exprs = &mut block.tiled.formula.exprs;
    let (runs, run, _) = depth.split(exprs, longest_run, RUN);
    let (blocks, ..) = run.split(exprs, deep, DEPTH_BLOCK);
    let done = [(runs.var(exprs), longest_run as i64), (blocks.var(exprs), deep as i64)];
    let done = exprs.linear(&done, 0);

    let sides = [(&product.rows, product.left), (&product.columns, product.right)];
    let names = ["left", "right"].map(|side| format!("{subject}.{side}"));
    let sizes = [0, 1].map(|side| {
        let size = patch_size(sides[side].0);
        chooser.pick(
            &format!("{}.patch", names[side]),
            vec![size, (size / 2).max(SQUARE)],
            usize::to_string,
        )
    });
    let room = if is_alone {
        gpu.shared_bytes.saturating_sub(block.tile_bytes() + SPARE_BYTES)
    } else {
        0
    };
    let options = Feed::options(dtype, sizes, (deep, blocks.longest()), has_groups, room);
    let feed = match options[..] {
        [only] => only,
        _ => chooser.pick(&format!("{subject}.feed"), options, Feed::show),
    };
    let [left, right] = [0, 1].map(|side| {
        let ((range, value), name, size) = (sides[side], &names[side], sizes[side]);
        let exprs = &mut block.tiled.formula.exprs;
        let (patches, ..) = range.split(exprs, size, [ROW_PATCH, COLUMN_PATCH][side]);
        let patch = patches.var(exprs);
        let first = exprs.linear(&[(patch, size as i64)], 0);
        let across = Span { range, first, within: Loop::fixed(exprs, ACROSS, size, Role::Kept) };
        let along =
            Span { range: depth, first: done, within: Loop::fixed(exprs, ALONG, deep, Role::Kept) };
        let (operand, nest) = pack(block, side, dtype, value, [across, along], (feed, &blocks));
        (patches, operand, Layout::new(&mut block.tiled, nest, threads, chooser, name))
    });
    let (exprs, mut region) = (&mut block.tiled.formula.exprs, Region::default());
    let mut firsts = Vec::new();
    for (range, (patches, operand, _)) in [(&product.rows, &left), (&product.columns, &right)] {
        region = region.piece(exprs, range, operand.size);
        let patch = patches.var(exprs);
        firsts.push((range.position, exprs.linear(&[(patch, operand.size as i64)], 0)));
    }
    firsts.push((depth.position, done));
    let counts = exprs.and(product.needed, product.counts);
    let is_due = region.piece(exprs, depth, deep).may_hold(exprs, counts);
    let is_due = exprs.substitute_with(is_due, |position| {
        firsts.iter().find(|(at, _)| *at == position).map(|&(_, first)| first)
    });
    Multiplication {
        is_due,
        product,
        patches: [left.0, right.0],
        runs,
        blocks,
        packs: [left.2, right.2],
        stages: feed.stages,
        multiplier: Multiplier { operands: [left.1, right.1], depth: deep, dtype, threads },
    }
}

/// How blocks reach the multiplier.
#[derive(Clone, Copy)]
struct Feed {
    stages: usize,
    /// If groups of warps multiply them: the rows and the columns of each.
    shares: Option<[usize; 2]>,
}

impl Feed {
    /// For a patch of these `sizes`, and so many `blocks` of this depth. Best first.
    fn options(
        dtype: DType,
        sizes: [usize; 2],
        (deep, blocks): (usize, usize),
        has_groups: bool,
        room: usize,
    ) -> Vec<Self> {
        let takes_tensor_cores = dtype.size() == 2;
        let beside = THREADS / GROUP_THREADS * GROUP_ROWS / sizes[0];
        let is_grouped = has_groups
            && takes_tensor_cores
            && sizes[0] >= GROUP_ROWS
            && sizes[1] >= beside * SQUARE;
        let shares =
            is_grouped.then(|| Some([GROUP_ROWS, sizes[1] / beside])).into_iter().chain([None]);
        // Three stages of the largest patch leave room for a second block, which multiplies while this one waits.
        let counts: &[usize] = if takes_tensor_cores { &[3, 4, 2, 1] } else { &[1, 2] };
        let stage = sizes.iter().map(|size| (size + PADDING) * (deep + PADDING)).sum::<usize>()
            * dtype.size();
        let counts = counts
            .iter()
            .filter(|&&stages| stages == 1 || stages <= blocks && stages * stage <= room);
        shares
            .flat_map(|shares| counts.clone().map(move |&stages| Self { stages, shares }))
            .collect()
    }

    fn show(&self) -> String {
        format!(
            "{}, stages {}",
            if self.shares.is_some() { "groups" } else { "warps" },
            self.stages
        )
    }
}

/// The type in which the operands are multiplied. Tensor cores take the 16-bit ones.
pub fn operand_type(exprs: &Exprs, operands: [Expr; 2], rounds_to: Option<DType>) -> DType {
    match operands.map(|operand| exact_type(exprs, operand)) {
        _ if exprs.precision() == DType::F64 => DType::F64,
        [left @ (DType::F16 | DType::BF16), right] if left == right => left,
        _ => rounds_to.unwrap_or(DType::F32),
    }
}

/// The part of one of a product's loops that a block covers, which may reach past its end.
struct Span<'a> {
    range: &'a Loop,
    first: Expr,
    within: Loop,
}

impl Span<'_> {
    /// The variable of the whole loop, and whether it is inside the loop.
    fn place(&self, exprs: &mut Exprs) -> (Expr, Expr) {
        let within = self.within.var(exprs);
        let var = exprs.add(self.first, within);
        if self.range.is_multiple_of(self.within.longest()) {
            return (var, exprs.bool(true));
        }
        // Counted in whole vectors, the test is the same for all lanes.
        let unit = [8, 4, 2].into_iter().find(|&unit| self.range.is_multiple_of(unit)).unwrap_or(1);
        let [vector, end] = [var, self.range.len].map(|value| exprs.quotient(value, unit as i64));
        (var, exprs.less(vector, end))
    }
}

/// The nest that copies a block of `value` to shared memory, padded with zeros. The block keeps the
/// orientation that `value` has in memory.
fn pack(
    block: &mut Block,
    side: usize,
    dtype: DType,
    value: Expr,
    spans: [Span<'_>; 2],
    (feed, blocks): (Feed, &Loop),
) -> (SharedTile, Nest) {
    let (exprs, storage) = (&mut block.tiled.formula.exprs, &block.tiled.storage);
    let reads: Vec<_> =
        exprs.loads(&[value]).into_iter().map(|(buffer, at)| (buffer, at[0])).collect();
    let [across, along] = [0, 1].map(|at| spread(exprs, storage, &reads, spans[at].range.position));
    let places = [0, 1].map(|at| spans[at].place(exprs));
    let inside = exprs.and(places[0].1, places[1].1);
    let value = exprs.substitute_with(value, |position| {
        (0..2).find(|&at| spans[at].range.position == position).map(|at| places[at].0)
    });
    let value = exprs.rewrite(value, &mut Memo::default(), &mut |exprs, node| {
        let Node::Load { array, dtype, indices } = node else { return None };
        let exists = exprs.and(indices[1], inside);
        Some(exprs.load(*array, *dtype, &[indices[0], exists]))
    });
    let value = as_masked_load(exprs, value).unwrap_or_else(|| exprs.guarded(inside, value));

    let loops = spans.map(|span| span.within);
    let ([size, deep], depth_last) = (loops.each_ref().map(Loop::longest), along <= across);
    let (lines, line) = if depth_last { (size, deep) } else { (deep, size) };
    let (lines, len) = match feed.shares {
        // Each group's share starts with a panel of its own.
        Some(shares) => {
            let layout = panels(lines, if depth_last { deep } else { shares[side] }, !depth_last);
            (Lines::Panels(layout), lines * line)
        }
        // Eight lines then start in different banks.
        None => {
            let stride = line + 16 / dtype.size();
            (Lines::Padded(stride), lines * stride)
        }
    };
    let tile = block.operand_tile(side, dtype, feed.stages * len);
    let exprs = &mut block.tiled.formula.exprs;
    let current = blocks.var(exprs);
    let stage = exprs.remainder(current, feed.stages as i64);
    let start = exprs.linear(&[(stage, len as i64)], 0);
    let operand = SharedTile { tile, size, depth_last, start, lines };
    let place = loops.each_ref().map(|range| range.var(exprs));
    let offset = operand.offset(exprs, place);
    let writes = vec![Write::plain(exprs, tile, offset, value)];
    (operand, Nest { loops: loops.into(), writes, ..Nest::default() })
}

/// A read with zeros around it as one read, which a copy can do.
fn as_masked_load(exprs: &mut Exprs, mut value: Expr) -> Option<Expr> {
    let (zero, mut conditions) = (exprs.float(0.0), Vec::new());
    while let Node::Select { condition, then, otherwise } = *exprs.node(value) {
        conditions.push((otherwise == zero).then_some(condition)?);
        value = then;
    }
    let Node::Load { array, dtype, indices } = exprs.node(value).clone() else { return None };
    let mask = exprs.all(conditions.into_iter().chain([indices[1]]));
    Some(exprs.load(array, dtype, &[indices[0], mask]))
}
