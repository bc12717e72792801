//! Proposes tilings for a GPU, whose blocks fill it and whose tiles fit its shared memory.

use crate::ir::WARP_SIZE;
use crate::plan::cost::profile::Kind;
use crate::plan::cost::sketch::{Place, Sketch};
use crate::plan::machine::Gpu;
use crate::plan::nest::Role;
use crate::plan::tiling::{TiledDim, Tiling};

/// Points of a tile: one vector for each thread of a block, and four.
const FEWEST_POINTS: usize = 1 << 10;
const MOST_POINTS: usize = 1 << 12;

/// Of those that cost about the same, the earliest is taken. The later ones need less shared memory.
pub fn propose(sketch: &Sketch, gpu: Gpu) -> Vec<Tiling> {
    if let Some(statement) = sketch.lone_product {
        product_tiles(sketch, statement, gpu)
    } else if sketch.has_product() {
        chain_tiles(sketch, gpu)
    } else if sketch.has(Kind::Scatter) {
        let kept = sketch.shared.iter().map(|axis| axis.extent).product();
        // A thread adds its values one after another, so a block may have as little as a warp.
        let even = usize::next_power_of_two(kept / (2 * gpu.multiprocessors));
        let points = even.clamp(WARP_SIZE as usize, FEWEST_POINTS);
        vec![Tiling { dims: row_dims(sketch, kept, points), ..Tiling::default() }]
    } else if let Some(tiling) = transposing_tiles(sketch) {
        vec![tiling]
    } else {
        row_tiles(sketch, gpu)
    }
}

/// Maps and reductions go a few rows at a time.
fn row_tiles(sketch: &Sketch, gpu: Gpu) -> Vec<Tiling> {
    let only_folds =
        !sketch.has(Kind::Map) && sketch.arrays.iter().all(|it| it.place != Place::Temporary);
    let most = if only_folds { 4 * MOST_POINTS } else { MOST_POINTS };
    let even = (sketch.points() / (2 * gpu.multiprocessors)).next_power_of_two();
    let all: usize = sketch.shared.iter().map(|axis| axis.extent).product();
    let sequences = sequences(sketch, all, gpu).into_iter().map(|it| it * (sketch.points() / all));
    let tiling = |points| in_turns(sketch, row_dims(sketch, sketch.points(), points), gpu);
    let points = sequences.map(|it| it.max(FEWEST_POINTS));
    points.chain([even.clamp(FEWEST_POINTS, most), FEWEST_POINTS]).map(tiling).collect()
}

/// How many of `all` sequences a block might take, if the kernel has a recurrence.
fn sequences(sketch: &Sketch, all: usize, gpu: Gpu) -> Vec<usize> {
    /// For those that have work for only one thread each.
    const MANY: usize = 64;
    let mut recurrences = sketch.statements.iter().filter(|it| it.kind == Kind::Recurrence);
    if !sketch.has(Kind::Recurrence) {
        return Vec::new();
    } else if !recurrences.all(|it| it.is_regrouped) {
        return vec![MANY];
    }
    let are_columns =
        (0..sketch.shared.len()).any(|it| sketch.is_contiguous(&sketch.dim(vec![it])));
    // The more sequences a block has, the smaller their teams, and the less each member spends on the others' runs.
    let (blocks, most) = if are_columns { (8, 256) } else { (4, 32) };
    vec![(all / (blocks * gpu.multiprocessors)).next_power_of_two().clamp(4, most), 4]
}

/// A block that takes many tiles in turn waits for each, with few others beside it to fill the time. More partial
/// results then cost less.
fn in_turns(sketch: &Sketch, dims: Vec<TiledDim>, gpu: Gpu) -> Tiling {
    const FEW_TURNS: usize = 2;
    const POINTS_FOR_A_PARTIAL: usize = 2;
    let blocks = 4 * gpu.multiprocessors;
    let wide = sketch.with_partials(dims.clone(), blocks, POINTS_FOR_A_PARTIAL);
    let mut tiling = sketch.with_sequence(dims, blocks);
    if let Some((_, each)) = &mut tiling.sequence {
        *each = wide.sequence.map_or(1, |(_, fewest)| fewest).max(FEW_TURNS);
    }
    tiling
}

/// Cuts `all` points into tiles of about `wanted`.
fn row_dims(sketch: &Sketch, all: usize, wanted: usize) -> Vec<TiledDim> {
    /// Columns that fill a memory sector in any float type, and that give a warp a vector each.
    const FEWEST_COLUMNS: usize = 16;
    const SUMMED_COLUMNS: usize = 128;
    let each = |dims: &[TiledDim]| all / dims.iter().map(|dim| dim.extent).product::<usize>();
    let is_columns = |dim: &TiledDim| sketch.is_contiguous(dim) && !sketch.is_folded(dim);
    // A sum across rows has fewer partial results if a tile is narrow and tall.
    let has_columns = (0..sketch.shared.len()).any(|axis| is_columns(&sketch.dim(vec![axis])));
    let mut dims = sketch.leading_dims(
        |_| true,
        |dims| {
            each(dims) <= wanted
                && !(has_columns && dims.last().is_some_and(|dim| sketch.is_folded(dim)))
        },
    );
    let room = (wanted / each(&dims)).max(1);
    match &mut dims[..] {
        [.., rows, columns] if sketch.is_folded(rows) && is_columns(columns) => {
            columns.tile =
                columns.extent.min(SUMMED_COLUMNS.max(room / rows.extent).next_power_of_two());
            rows.tile = (room / columns.tile).clamp(1, rows.extent);
        }
        [.., last] => {
            let least = if sketch.is_contiguous(last) { FEWEST_COLUMNS } else { 1 };
            // An even number of rows keeps more tiles aligned for vectors.
            let unit = if room >= 16 { least.max(4) } else { least };
            // Each warp takes a row, and a block has a power of two of them.
            let room = if room < 16 && sketch.has(Kind::Reduction) {
                room.next_power_of_two()
            } else {
                room
            };
            last.tile = room.next_multiple_of(unit).min(last.extent);
        }
        [] => {}
    }
    dims
}

/// A map that reads along one axis and writes along another takes a square of the two.
fn transposing_tiles(sketch: &Sketch) -> Option<Tiling> {
    let shared = &sketch.shared;
    let all = shared.iter().map(|axis| axis.extent).product::<usize>();
    if all != sketch.points() || sketch.statements.iter().any(|profile| profile.kind != Kind::Map) {
        return None;
    }
    let written = (0..shared.len()).max_by_key(|&axis| shared[axis].axes.last())?;
    let read = sketch.statements.iter().enumerate().find_map(|(at, profile)| {
        profile.reads.iter().zip(&sketch.numbers[at]).find_map(|(read, &array)| {
            let step = |axis: usize| read.steps[shared[axis].axes[at]].unsigned_abs();
            let is_across = sketch.arrays[array].place == Place::Input && step(written) > 1;
            (0..shared.len()).find(|&axis| is_across && step(axis) == 1)
        })
    })?;
    let others = (0..shared.len()).filter(|axis| ![read, written].contains(axis));
    let [mut others, mut read, mut written] =
        [others.collect(), vec![read], vec![written]].map(|axes| sketch.dim(axes));
    let fit = |dim: &TiledDim, taken: usize| dim.extent.min(1 << (MOST_POINTS / taken).ilog2());
    written.tile = fit(&written, read.extent.min(MOST_POINTS.isqrt()));
    read.tile = fit(&read, written.tile);
    others.tile = fit(&others, read.tile * written.tile);
    let dims = [others, read, written].into_iter().filter(|dim| !dim.axes.is_empty()).collect();
    Some(Tiling { dims, ..Tiling::default() })
}

/// A lone product takes the largest tile that leaves no multiprocessor idle. If there are few, several blocks
/// share the depth.
fn product_tiles(sketch: &Sketch, statement: usize, gpu: Gpu) -> Vec<Tiling> {
    const SHALLOWEST: usize = 256;
    let tiling = |(tall, wide): (usize, usize)| {
        let [batch, mut rows, mut columns, mut depth] =
            [Role::Batch, Role::Row, Role::Column, Role::Folded]
                .map(|role| sketch.dim_with_role(statement, role));
        (rows.tile, columns.tile) = (rows.extent.min(tall), columns.extent.min(wide));
        let blocks = batch.extent * rows.tiles() * columns.tiles();
        let deep = depth.extent.div_ceil((2 * gpu.multiprocessors / blocks).max(1));
        depth.tile = deep.next_multiple_of(SHALLOWEST);
        let blocks = blocks * depth.tiles();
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
fn chain_tiles(sketch: &Sketch, gpu: Gpu) -> Vec<Tiling> {
    let dims = sketch.leading_dims(|_| true, |_| false);
    let mut longest: Vec<_> =
        (0..dims.len()).filter(|&dim| !sketch.is_batch(dims[dim].axes[0])).collect();
    longest.sort_by_key(|&dim| std::cmp::Reverse(dims[dim].extent));
    // A product counts the loops of one class as one, and only one of them may vary in length.
    let are_alike = |a: usize, b: usize| {
        let [a, b] = [a, b].map(|dim| sketch.roles(dims[dim].axes[0]));
        (0..a.len()).any(|at| sketch.statements[at].kind == Kind::Product && a[at] == b[at])
    };
    let second = longest.iter().skip(1).copied().find(|&dim| !are_alike(longest[0], dim));
    let tiling = |sizes: [usize; 2]| {
        let mut dims = dims.clone();
        for (dim, size) in longest.first().copied().into_iter().chain(second).zip(sizes) {
            dims[dim].tile = dims[dim].extent.min(size);
        }
        sketch.with_sequence(dims, gpu.multiprocessors)
    };
    [[64, 64], [32, 64], [32, 32], [16, 32], [16, 16], [1, 16]].map(tiling).into()
}
