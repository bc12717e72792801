//! Chooses tile sizes for the CPU's caches and threads.

use super::micro::register_tile;
use crate::ir::VectorUnit;
use crate::schedule::tiling::{Role, Survey, TiledDim, Tiling};

/// The points of one tile of a row-wise kernel, so that a few arrays of them fit the first cache.
const ROW_POINTS: usize = 1 << 12;

/// A kernel of at most this many points is one task, and so stays on the calling thread.
const SINGLE_TASK: usize = 1 << 14;

/// The f32 elements that the tiles of one task may take, so that they fit the second cache beside
/// the packed operands.
const TILE_ELEMENTS: usize = 96 << 10;

pub fn choose(survey: &Survey<'_>, unit: VectorUnit, threads: usize) -> Tiling {
    if let Some((statement, product)) = survey.lone_product() {
        let depth = survey.formula.points_of(&survey.formula.statements[statement], product.depth);
        product_tiles(survey, statement, depth, unit, threads)
    } else if survey.contractions.iter().any(Option::is_some) {
        chain_tiles(survey, unit)
    } else if survey.points() <= SINGLE_TASK {
        Tiling::default()
    } else {
        row_tiles(survey, unit)
    }
}

fn points_in(dims: &[TiledDim]) -> usize {
    dims.iter().map(|dim| dim.extent).product()
}

/// The smallest multiple of `unit` that covers `extent` in `tiles` tiles.
fn even_tile(extent: usize, tiles: usize, unit: usize) -> usize {
    extent.div_ceil(tiles).next_multiple_of(unit).min(extent)
}

/// Maps and reductions go a few rows at a time.
fn row_tiles(survey: &Survey<'_>, unit: VectorUnit) -> Tiling {
    /// Enough partial results for a large machine, and few enough to combine quickly.
    const BLOCKS: usize = 64;
    /// A sum across rows touches its result once for each tile, so a tile has at least this many.
    const FOLDED_ROWS: usize = 8;
    let mut dims = survey.leading_dims(|dims| survey.points() / points_in(dims) <= ROW_POINTS);
    let each = survey.points() / points_in(&dims);
    if let Some(last) = dims.last_mut() {
        let least = match () {
            () if survey.is_contiguous(last) => 4 * unit.lanes(),
            () if survey.is_folded(last) => FOLDED_ROWS,
            () => 1,
        };
        last.tile = (ROW_POINTS / each).max(1).next_multiple_of(least).min(last.extent);
    }
    survey.with_sequence(dims, BLOCKS)
}

/// Several products in a row, as in attention, take one batch and as many rows as fit in cache.
fn chain_tiles(survey: &Survey<'_>, unit: VectorUnit) -> Tiling {
    /// Each partial result is as large as an operand, so there are fewer than for rows.
    const BLOCKS: usize = 16;
    /// Below this many rows, packing the other operand again for each tile would dominate.
    const FEWEST_ROWS: usize = 48;
    const MOST_ROWS: usize = 192;
    let mut dims =
        survey.leading_dims(|dims| dims.last().is_some_and(|last| !survey.is_batch(last.axes[0])));
    let each = survey.temporary_elements().div_ceil(points_in(&dims)).max(1);
    if let Some(last) = dims.last_mut().filter(|last| !survey.is_batch(last.axes[0])) {
        let tiles = last.extent.div_ceil((TILE_ELEMENTS / each).clamp(FEWEST_ROWS, MOST_ROWS));
        let is_columns = survey.roles(last.axes[0]).contains(&Role::Column);
        last.tile = even_tile(
            last.extent,
            tiles,
            if is_columns { unit.lanes() } else { register_tile(unit, usize::MAX).0 },
        );
    }
    survey.with_sequence(dims, BLOCKS)
}

/// A lone product takes the tile that a simple model of its time finds fastest.
fn product_tiles(
    survey: &Survey<'_>,
    statement: usize,
    depth: usize,
    unit: VectorUnit,
    threads: usize,
) -> Tiling {
    /// In cycles: what it costs to bring one operand element in, and to hand a task to a thread.
    const PACKING: f64 = 0.4;
    const HANDOVER: f64 = 4000.0;
    const WIDEST: usize = 512;
    const MOST_TILES: usize = 64;
    let [batch, mut rows, mut columns] =
        [Role::Batch, Role::Row, Role::Column].map(|role| survey.dim_with_role(statement, role));
    let (height, vectors) = register_tile(unit, columns.extent.div_ceil(unit.lanes()));
    let sizes = |extent: usize, unit: usize, largest: usize| {
        let fewest = extent.div_ceil(largest);
        let mut sizes: Vec<_> =
            (fewest..fewest + MOST_TILES).map(|tiles| even_tile(extent, tiles, unit)).collect();
        sizes.dedup();
        sizes
    };
    let time = |&(tall, wide): &(usize, usize)| {
        let tasks = batch.extent * rows.extent.div_ceil(tall) * columns.extent.div_ceil(wide);
        let multiplying =
            (tall * wide.next_multiple_of(unit.lanes())) as f64 / (2 * unit.lanes()) as f64;
        let task = depth as f64 * (multiplying + PACKING * (tall + wide) as f64);
        // The extra part of a task stands for threads that do not finish together.
        (if tasks == 1 { task } else { (tasks.div_ceil(threads) as f64 + 0.1) * (task + HANDOVER) })
            as u64
    };
    let candidates =
        sizes(columns.extent, vectors * unit.lanes(), WIDEST).into_iter().flat_map(|wide| {
            sizes(rows.extent, height, TILE_ELEMENTS / wide.max(unit.lanes()))
                .into_iter()
                .map(move |tall| (tall, wide))
        });
    (rows.tile, columns.tile) = candidates.min_by_key(time).expect("there is at least one size");
    Tiling {
        dims: [batch, rows, columns].into_iter().filter(|dim| !dim.axes.is_empty()).collect(),
        sequence: None,
    }
}
