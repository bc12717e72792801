//! Chooses tile sizes for the CPU's caches and threads.

use super::micro::register_tile;
use super::product_tiles;
use crate::index::{Formula, Statement, VarSet};
use crate::ir::VectorUnit;
use crate::schedule::tiling::{Role, Survey, TiledDim, Tiling};

/// The points of one tile of a row-wise kernel, so that a few arrays of them fit the first cache.
const ROW_POINTS: usize = 1 << 12;

/// A kernel of at most this many points, and simple operations, is one task, and so stays on the
/// calling thread.
const SINGLE_TASK: usize = 1 << 14;
const SINGLE_TASK_WORK: usize = 1 << 18;

/// The f32 elements that the tiles of one task may take, so that they fit the second cache beside
/// the packed operands.
pub const TILE_ELEMENTS: usize = 96 << 10;

/// The elements of a packed operand that may stay in the second cache for all tiles of a task.
pub const KEPT_ELEMENTS: usize = 128 << 10;

pub fn choose(survey: &Survey<'_>, unit: VectorUnit, threads: usize) -> Tiling {
    if let Some((statement, product)) = survey.lone_product() {
        let depth = survey.formula.points_of(&survey.formula.statements[statement], product.depth);
        product_tiles::choose(survey, statement, depth, unit, threads)
    } else if survey.contractions.iter().any(Option::is_some) {
        chain_tiles(survey, unit, threads)
    } else if survey.points() <= SINGLE_TASK && work(survey) <= SINGLE_TASK_WORK {
        Tiling::default()
    } else {
        row_tiles(survey, unit)
    }
}

fn work(survey: &Survey<'_>) -> usize {
    let Formula { exprs, statements, .. } = &survey.formula;
    let work =
        |statement: &Statement| exprs.work(&statement.roots()) * survey.formula.points(statement);
    statements.iter().map(work).sum()
}

pub fn points_in(dims: &[TiledDim]) -> usize {
    dims.iter().map(|dim| dim.extent).product()
}

/// The smallest multiple of `unit` that covers `extent` in `tiles` tiles.
pub fn even_tile(extent: usize, tiles: usize, unit: usize) -> usize {
    extent.div_ceil(tiles).next_multiple_of(unit).min(extent)
}

/// The points of a statement, counting as one those of a small window that slides over some input.
fn distinct_points(formula: &Formula, statement: &Statement) -> usize {
    const LARGEST_WINDOW: usize = 128;
    let (exprs, domain) = (&formula.exprs, formula.domain(statement));
    let folded: VarSet = (formula.rank(statement.target)..domain.len()).collect();
    let indices = exprs.loads(&statement.roots()).into_iter().flat_map(|(_, indices)| indices);
    let slides = |vars: &VarSet| vars.meets(folded) && !vars.without(folded).is_empty();
    let sliding = indices.map(|index| exprs.vars(index)).filter(slides);
    let window = sliding.filter_map(|vars| vars.iter().min_by_key(|&axis| domain[axis])).collect();
    formula.points(statement) / formula.points_of(statement, window).min(LARGEST_WINDOW)
}

/// Maps and reductions go a few rows at a time.
fn row_tiles(survey: &Survey<'_>, unit: VectorUnit) -> Tiling {
    /// Enough partial results for a large machine, and few enough to combine quickly.
    const BLOCKS: usize = 64;
    /// A sum across rows touches its result once for each tile, so a tile has at least this many
    /// unless that result is far smaller than a row.
    const FOLDED_ROWS: usize = 8;
    let statements = survey.formula.statements.iter();
    let points = statements.map(|own| distinct_points(&survey.formula, own)).max().unwrap_or(0);
    let mut dims = survey.leading_dims(|dims| points / points_in(dims) <= ROW_POINTS);
    let each = (points / points_in(&dims)).max(1);
    if let Some(last) = dims.last_mut() {
        let least = match () {
            () if survey.is_contiguous(last) => 4 * unit.lanes(),
            () if survey.folded_elements(last) * FOLDED_ROWS > each => FOLDED_ROWS,
            () => 1,
        };
        last.tile = (ROW_POINTS / each).max(1).next_multiple_of(least).min(last.extent);
    }
    survey.with_sequence(dims, BLOCKS)
}

/// Several products in a row, as in attention, take one batch and as many rows as fit in cache.
fn chain_tiles(survey: &Survey<'_>, unit: VectorUnit, threads: usize) -> Tiling {
    /// Each partial result is as large as an operand, so there are few for each batch. They make up
    /// the first number of blocks in any case, and the second where each gets many rows.
    const BLOCKS: [usize; 2] = [16, 64];
    const MANY_ROWS: usize = 256;
    const MOST_PARTIALS: usize = 4;
    /// Below this many rows, packing the other operand again for each tile would dominate.
    const FEWEST_ROWS: usize = 48;
    const MOST_ROWS: usize = 192;
    /// Tiles beyond this many go several to a task, which packs that operand only once.
    const TASKS_A_THREAD: usize = 16;
    /// With this many batches for each thread, a batch need not be shared out.
    const JOINED_A_THREAD: usize = 4;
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
    if !dims.iter().any(|dim| survey.is_folded(dim)) {
        let tiles = dims.iter().map(TiledDim::tiles).product::<usize>();
        let rows =
            dims.iter().enumerate().next_back().filter(|(_, dim)| !survey.is_batch(dim.axes[0]));
        let sequence = rows.map(|(along, dim)| {
            let each = (tiles / (TASKS_A_THREAD * threads)).clamp(1, dim.tiles());
            (along, even_tile(dim.tiles(), dim.tiles().div_ceil(each), 1))
        });
        return Tiling { dims, sequence, is_joined: false };
    }
    let batches = dims.iter().filter(|dim| !survey.is_folded(dim)).map(TiledDim::tiles);
    let blocks = (points_in(&dims) / MANY_ROWS).clamp(BLOCKS[0], BLOCKS[1]);
    let batches = batches.product::<usize>();
    let mut tiling = survey.with_sequence(dims, blocks.min(MOST_PARTIALS * batches));
    tiling.is_joined =
        batches >= JOINED_A_THREAD * threads && tiling.sequence.is_some_and(|(_, each)| each > 1);
    tiling
}
