//! Chooses the orientation and the tiles of a kernel that is one matrix product.

use super::micro::register_tile;
use super::tiles::{KEPT_ELEMENTS, TILE_ELEMENTS, even_tile, points_in};
use crate::fuse::Contraction;
use crate::index::{Expr, Formula, Node, VarSet};
use crate::ir::VectorUnit;
use crate::schedule::tiling::{Role, Survey, TiledDim, Tiling};

/// Transposes a product if that makes it cheaper to pack. The left operand may have any layout, and the
/// right one must be contiguous along its columns.
pub fn orient(survey: &mut Survey<'_>) {
    let Some((statement, product)) = survey.lone_product() else { return };
    let formula = &survey.formula;
    let extents = formula.domain(&formula.statements[statement]);
    if has_window_on_the_right(formula, product, &extents)
        || has_few_rows(formula, product, &extents)
    {
        survey.contractions[statement] = Some(product.transposed());
    }
}

fn points(vars: VarSet, extents: &[usize]) -> usize {
    vars.iter().map(|axis| extents[axis]).product()
}

/// As in the gradient of a convolution's filters, which is too small for its own layout to matter.
fn has_window_on_the_right(formula: &Formula, product: &Contraction, extents: &[usize]) -> bool {
    const SHALLOWEST: usize = 256;
    let innermost = |vars: VarSet| vars.iter().next_back().map(|last| extents[last]);
    points(product.depth, extents) >= SHALLOWEST
        && is_window(formula, product.right, product.depth)
        && !is_window(formula, product.left, product.depth)
        && innermost(product.columns) < innermost(product.depth)
}

/// As in a layer on a small batch, whose input and result are far cheaper to transpose than its weights.
fn has_few_rows(formula: &Formula, product: &Contraction, extents: &[usize]) -> bool {
    const WIDEST_VECTOR: usize = 16;
    /// More would waste as much as transposing the weights costs.
    const MOST_IDLE_LANES: usize = 10;
    let [rows, columns, depth] =
        [product.rows, product.columns, product.depth].map(|vars| points(vars, extents));
    let Node::Load { indices, .. } = formula.exprs.node(product.right) else { return false };
    let last = indices.last().and_then(|&index| formula.exprs.as_var(index));
    let padded = rows.next_multiple_of(WIDEST_VECTOR);
    last.is_some_and(|axis| product.depth.contains(axis))
        && padded - rows <= MOST_IDLE_LANES
        && 3 * padded * (depth + columns) <= columns * depth
}

/// Whether the last index of some read adds a depth axis to another.
fn is_window(formula: &Formula, operand: Expr, depth: VarSet) -> bool {
    let exprs = &formula.exprs;
    exprs.loads(&[operand]).into_iter().filter_map(|(_, indices)| indices.last().copied()).any(
        |at| {
            let vars = exprs.vars(at);
            matches!(exprs.node(at), Node::Sum(_))
                && vars.meets(depth)
                && !vars.without(depth).is_empty()
        },
    )
}

/// One way to tile the axes that have one role. It cuts one run of them, takes those before it one
/// point at a time, and holds those after it whole, so that no index needs a division.
#[derive(Clone, Copy)]
struct Cut<'a> {
    runs: &'a [TiledDim],
    run: usize,
    tile: usize,
}

impl<'a> Cut<'a> {
    /// Cuts into tiles of at most `largest` points, which are multiples of `unit` where that is easy.
    fn all(runs: &'a [TiledDim], unit: usize, largest: usize) -> Vec<Self> {
        const MOST_SIZES: usize = 64;
        let mut cuts = Vec::new();
        for (run, dim) in runs.iter().enumerate() {
            let inner = points_in(&runs[run + 1..]);
            if inner <= largest {
                let fewest = dim.extent.div_ceil(largest / inner);
                let unit = if inner == 1 { unit } else { 1 };
                let tile = |tiles| Self { runs, run, tile: even_tile(dim.extent, tiles, unit) };
                cuts.extend((fewest..fewest + MOST_SIZES).map(tile));
            }
        }
        cuts.dedup_by_key(|cut| (cut.run, cut.tile));
        cuts
    }

    fn size(&self) -> usize {
        self.tile * points_in(&self.runs[self.run + 1..])
    }

    fn tiles(&self) -> usize {
        points_in(&self.runs[..self.run]) * self.runs[self.run].extent.div_ceil(self.tile)
    }

    fn dims(&self, survey: &Survey<'_>) -> [TiledDim; 2] {
        let outer = self.runs[..self.run].iter().flat_map(|run| run.axes.clone()).collect();
        [survey.dim(outer), TiledDim { tile: self.tile, ..self.runs[self.run].clone() }]
    }
}

/// Takes the tile that a simple model of its time finds fastest.
pub fn choose(
    survey: &Survey<'_>,
    statement: usize,
    depth: usize,
    unit: VectorUnit,
    threads: usize,
) -> Tiling {
    /// In cycles: what it costs to bring one operand element in, and to hand a task to a thread.
    const PACKING: f64 = 0.4;
    const HANDOVER: f64 = 4000.0;
    /// The first of those, for a left operand that is fetched while the strip before it is multiplied.
    const FETCHED: f64 = 0.1;
    /// A task whose right operand fits the cache takes its rows this many at a time, so that each strip
    /// is finished while the next is on its way. They fill whole lines of a transposed left operand.
    const STRIP: usize = 48;
    const WIDEST: usize = 512;
    let batch = survey.dim_with_role(statement, Role::Batch);
    let [rows, columns, folded] =
        [Role::Row, Role::Column, Role::Folded].map(|role| survey.runs(statement, role));
    let size = survey.formula.elements(survey.formula.statements[statement].target);
    let is_deep = Contraction::is_deep(size, depth) && !folded.is_empty();
    let split = is_deep.then(|| split_depth(&folded));
    let (parts, depth) = split.map_or((1, depth), |cut| (cut.tiles(), cut.size()));

    let lanes = unit.lanes();
    let (height, vectors) = register_tile(unit, points_in(&columns).div_ceil(lanes));
    let time = |rows: &Cut<'_>, columns: &Cut<'_>, [left, right]: [f64; 2]| {
        let tasks = batch.extent * parts * rows.tiles() * columns.tiles();
        let (tall, wide) = (rows.size(), columns.size());
        let multiplying = (tall * wide.next_multiple_of(lanes)) as f64 / (2 * lanes) as f64;
        let task = depth as f64 * (multiplying + left * tall as f64 + right * wide as f64);
        // The extra part of a task stands for threads that do not finish together.
        (if tasks == 1 { task } else { (tasks.div_ceil(threads) as f64 + 0.1) * (task + HANDOVER) })
            as u64
    };
    let (mut candidates, strip) = (Vec::new(), STRIP.next_multiple_of(height));
    for columns in Cut::all(&columns, vectors * lanes, WIDEST) {
        for rows in Cut::all(&rows, height, TILE_ELEMENTS / columns.size().max(lanes)) {
            candidates.push((time(&rows, &columns, [PACKING; 2]), rows, columns, 1));
        }
        if split.is_none() && columns.size() * depth <= KEPT_ELEMENTS {
            let cuts = Cut::all(&rows, strip, usize::MAX).into_iter();
            for tall in cuts.filter(|cut| cut.size() == cut.tile && cut.tile >= 2 * strip) {
                let time = time(&tall, &columns, [FETCHED, PACKING]);
                candidates.push((
                    time,
                    Cut { tile: strip, ..tall },
                    columns,
                    tall.tile.div_ceil(strip),
                ));
            }
        }
    }
    let best = candidates.into_iter().min_by_key(|&(time, ..)| time);
    let (_, rows, columns, strips) = best.expect("the last run can always be cut");
    let cuts = split.into_iter().chain([rows, columns]).flat_map(|cut| cut.dims(survey));
    let dims: Vec<_> = [batch].into_iter().chain(cuts).filter(|dim| !dim.axes.is_empty()).collect();
    let along = dims.iter().position(|dim| dim.axes == rows.runs[rows.run].axes);
    let sequence = along.filter(|_| strips > 1).map(|along| (along, strips));
    Tiling { dims, sequence, is_joined: false }
}

/// Parts of the depth that blocks sum on their own. They follow from the shape alone, so that results
/// do not depend on the thread count.
fn split_depth(runs: &[TiledDim]) -> Cut<'_> {
    const SHALLOWEST: usize = 1024;
    const MOST_PARTS: usize = 64;
    let deepest = SHALLOWEST.max(points_in(runs).div_ceil(MOST_PARTS));
    Cut::all(runs, 16, deepest)[0]
}
