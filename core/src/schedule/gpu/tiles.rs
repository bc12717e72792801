//! Chooses tile sizes, so that blocks fill the GPU and their tiles fit its shared memory.

use super::Gpu;
use super::layout::first_step;
use crate::index::Action;
use crate::schedule::tiling::{Role, Survey, TiledDim, Tiling};

/// Points of a tile: one vector for each thread of a block, and four.
const FEWEST_POINTS: usize = 1 << 10;
const MOST_POINTS: usize = 1 << 12;

/// The tilings to try, best first. The later ones need less shared memory.
pub fn candidates(survey: &mut Survey<'_>, gpu: Gpu) -> Vec<Tiling> {
    if let Some((statement, _)) = survey.lone_product() {
        product_tiles(survey, statement, gpu)
    } else if survey.contractions.iter().any(Option::is_some) {
        chain_tiles(survey, gpu)
    } else if matches!(survey.formula.statements[0].action, Action::Scatter { .. }) {
        let kept = survey.kernel.shared.iter().map(|axis| axis.extent).product();
        vec![Tiling { dims: row_dims(survey, kept, FEWEST_POINTS), ..Tiling::default() }]
    } else if let Some(tiling) = transposing_tiles(survey) {
        vec![tiling]
    } else {
        row_tiles(survey, gpu)
    }
}

/// Maps and reductions go a few rows at a time.
fn row_tiles(survey: &Survey<'_>, gpu: Gpu) -> Vec<Tiling> {
    const SEQUENCES: usize = 64;
    let only_folds = survey.formula.statements.iter().all(|own| own.action != Action::Define)
        && survey.temporary_elements() == 0;
    let most = if only_folds { 4 * MOST_POINTS } else { MOST_POINTS };
    let even = (survey.points() / (2 * gpu.multiprocessors)).next_power_of_two();
    let tiling = |points| {
        survey.with_sequence(row_dims(survey, survey.points(), points), 4 * gpu.multiprocessors)
    };
    // A recurrence has work for only one thread in each sequence, so a block takes many sequences.
    let recurs = survey.formula.statements.iter().any(|own| own.action == Action::Recur);
    let sequences: usize = survey.kernel.shared.iter().map(|axis| axis.extent).product();
    let many = recurs.then(|| SEQUENCES * (survey.points() / sequences));
    many.into_iter().chain([even.clamp(FEWEST_POINTS, most), FEWEST_POINTS]).map(tiling).collect()
}

/// Cuts `all` points into tiles of about `wanted`.
fn row_dims(survey: &Survey<'_>, all: usize, wanted: usize) -> Vec<TiledDim> {
    /// Columns that fill a memory sector in any float type, and that give a warp a vector each.
    const FEWEST_COLUMNS: usize = 16;
    const SUMMED_COLUMNS: usize = 128;
    let each = |dims: &[TiledDim]| all / dims.iter().map(|dim| dim.extent).product::<usize>();
    let is_columns = |dim: &TiledDim| survey.is_contiguous(dim) && !survey.is_folded(dim);
    // A sum across rows has fewer partial results if a tile is narrow and tall.
    let has_columns =
        (0..survey.kernel.shared.len()).any(|axis| is_columns(&survey.dim(vec![axis])));
    let mut dims = survey.leading_dims(|dims| {
        each(dims) <= wanted
            && !(has_columns && dims.last().is_some_and(|dim| survey.is_folded(dim)))
    });
    let room = (wanted / each(&dims)).max(1);
    match &mut dims[..] {
        [.., rows, columns] if survey.is_folded(rows) && is_columns(columns) => {
            columns.tile =
                columns.extent.min(SUMMED_COLUMNS.max(room / rows.extent).next_power_of_two());
            rows.tile = (room / columns.tile).clamp(1, rows.extent);
        }
        [.., last] => {
            let least = if survey.is_contiguous(last) { FEWEST_COLUMNS } else { 1 };
            // An even number of rows keeps more tiles aligned for vectors.
            let unit = if room >= 16 { least.max(4) } else { least };
            last.tile = room.next_multiple_of(unit).min(last.extent);
        }
        [] => {}
    }
    dims
}

/// A map that reads along one axis and writes along another takes a square of the two.
fn transposing_tiles(survey: &mut Survey<'_>) -> Option<Tiling> {
    let (kernel, points) = (survey.kernel, survey.points());
    let statements = &kernel.formula.statements;
    let all = kernel.shared.iter().map(|axis| axis.extent).product::<usize>();
    if all != points || statements.iter().any(|statement| statement.action != Action::Define) {
        return None;
    }
    let last = statements.len() - 1;
    let written = (0..kernel.shared.len()).max_by_key(|&axis| kernel.shared[axis].axes[last])?;
    let formula = &mut survey.formula;
    let read = statements.iter().enumerate().find_map(|(position, statement)| {
        formula.exprs.loads(&statement.roots()).into_iter().find_map(|(array, indices)| {
            let offset = formula.exprs.flatten(&indices, &formula.shape(array));
            let mut step = |axis: usize| {
                first_step(&mut formula.exprs, offset, kernel.shared[axis].axes[position])
            };
            let is_across = kernel.formula.inputs.contains(&array) && step(written) > 1;
            (0..kernel.shared.len()).find(|&axis| is_across && step(axis) == 1)
        })
    })?;
    let others = (0..kernel.shared.len()).filter(|axis| ![read, written].contains(axis));
    let [mut others, mut read, mut written] =
        [others.collect(), vec![read], vec![written]].map(|axes| survey.dim(axes));
    let fit = |dim: &TiledDim, taken: usize| dim.extent.min(1 << (MOST_POINTS / taken).ilog2());
    written.tile = fit(&written, read.extent.min(MOST_POINTS.isqrt()));
    read.tile = fit(&read, written.tile);
    others.tile = fit(&others, read.tile * written.tile);
    let dims = [others, read, written].into_iter().filter(|dim| !dim.axes.is_empty()).collect();
    Some(Tiling { dims, ..Tiling::default() })
}

/// A lone product takes the largest tile that leaves no multiprocessor idle. If even small tiles do,
/// several blocks share the depth.
fn product_tiles(survey: &Survey<'_>, statement: usize, gpu: Gpu) -> Vec<Tiling> {
    const SHALLOWEST: usize = 256;
    let tiling = |(tall, wide): (usize, usize)| {
        let [batch, mut rows, mut columns, mut depth] =
            [Role::Batch, Role::Row, Role::Column, Role::Folded]
                .map(|role| survey.dim_with_role(statement, role));
        (rows.tile, columns.tile) = (rows.extent.min(tall), columns.extent.min(wide));
        let blocks = batch.extent * rows.tiles() * columns.tiles();
        let deep = depth.extent.div_ceil((2 * gpu.multiprocessors / blocks).max(1));
        depth.tile = deep.next_multiple_of(SHALLOWEST);
        let depth = (depth.tiles() > 1).then_some(depth);
        let dims = [batch, rows, columns].into_iter().chain(depth);
        (
            blocks,
            Tiling { dims: dims.filter(|dim| !dim.axes.is_empty()).collect(), ..Tiling::default() },
        )
    };
    let large = [(128, 128), (128, 64)].map(tiling).into_iter();
    let large = large.filter(|(blocks, _)| *blocks >= gpu.multiprocessors);
    large.chain([(64, 64), (32, 32)].map(tiling)).map(|(_, tiling)| tiling).collect()
}

/// Several products in a row, as in attention, take one batch, and a tile of the two longest axes.
fn chain_tiles(survey: &Survey<'_>, gpu: Gpu) -> Vec<Tiling> {
    let dims = survey.leading_dims(|_| false);
    let mut longest: Vec<_> =
        (0..dims.len()).filter(|&dim| !survey.is_batch(dims[dim].axes[0])).collect();
    longest.sort_by_key(|&dim| std::cmp::Reverse(dims[dim].extent));
    // A product counts the loops of one class as one, and only one of them may vary in length.
    let are_alike = |a: usize, b: usize| {
        let [a, b] = [a, b].map(|dim| survey.roles(dims[dim].axes[0]));
        survey
            .contractions
            .iter()
            .enumerate()
            .any(|(at, product)| product.is_some() && a[at] == b[at])
    };
    let second = longest.iter().skip(1).copied().find(|&dim| !are_alike(longest[0], dim));
    let tiling = |sizes: [usize; 2]| {
        let mut dims = dims.clone();
        for (dim, size) in longest.first().copied().into_iter().chain(second).zip(sizes) {
            dims[dim].tile = dims[dim].extent.min(size);
        }
        survey.with_sequence(dims, gpu.multiprocessors)
    };
    [[64, 64], [32, 64], [32, 32], [16, 32], [16, 16]].map(tiling).into()
}
