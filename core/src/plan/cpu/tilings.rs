//! Proposes tilings for a CPU. Of those that cost about the same, the earliest is taken.

use super::product_tilings;
use super::thin::Thin;
use crate::plan::cost::profile::Kind;
use crate::plan::cost::sketch::Sketch;
use crate::plan::machine::Cpu;
use crate::plan::nest::Role;
use crate::plan::tiling::{TiledDim, Tiling, even_tile, points_in};

pub fn propose(sketch: &Sketch, cpu: Cpu, is_thorough: bool) -> Vec<Tiling> {
    if let Some(statement) = sketch.lone_product {
        return product_tilings::propose(sketch, statement, cpu, is_thorough);
    }
    let (mut tilings, thin) = (vec![Tiling::default()], Thin::of(sketch));
    if let Some(thin) = thin.as_ref().filter(|thin| thin.has_streams) {
        in_streams(sketch, thin, &mut tilings);
        return tilings;
    }
    for cuts_sums in [true, false] {
        let is_free = |axis| cuts_sums || !sketch.roles(axis).contains(&Role::Folded);
        let may_cut = |axis| is_free(axis) && !thin.iter().any(|thin| thin.rows.contains(&axis));
        if !cuts_sums && (0..sketch.shared.len()).all(is_free) {
            break;
        }
        if sketch.has_product() {
            around_products(sketch, cpu, &may_cut, &mut tilings);
            by_strips(sketch, &mut tilings);
        } else {
            by_rows(sketch, cpu, &may_cut, if is_thorough { 1 } else { 2 }, &mut tilings);
        }
    }
    tilings
}

/// A tile has all of the few rows, and enough of the matrix for several long runs through it.
fn in_streams(sketch: &Sketch, thin: &Thin, tilings: &mut Vec<Tiling>) {
    /// The bytes of the matrix in a tile, and its most elements, since packed ones take long to unpack.
    const SIZES: [(usize, usize); 2] = [(1 << 18, 3 << 16), (1 << 17, 3 << 15)];
    const BLOCKS: usize = 64;
    let may_cut = |axis| !thin.rows.contains(&axis) && !thin.depth.contains(&axis);
    let elements = sketch.points() / thin.sizes[0];
    for (bytes, most) in SIZES {
        let wanted = most.min((elements as f64 * bytes as f64 / thin.bytes) as usize);
        let mut dims = sketch.leading_dims(may_cut, |dims| elements / points_in(dims) <= wanted);
        let each = (elements / points_in(&dims)).max(1);
        if let Some(last) = dims.last_mut() {
            last.tile = match each <= thin.sizes[1] {
                true => in_pairs(last.extent, wanted / each),
                // Each point is a matrix of its own, as the keys of a head are, so runs gain nothing from more.
                false => (wanted / each / 4).clamp(1, last.extent),
            };
        }
        tilings.push(sketch.with_sequence(dims, BLOCKS));
    }
}

/// A tile of whole vectors near `wanted`. If it can, it makes an even number of equal ones, which few workers share best.
fn in_pairs(extent: usize, wanted: usize) -> usize {
    const UNIT: usize = 8;
    let wanted = wanted.min(extent.div_ceil(2)).max(2 * UNIT).next_multiple_of(UNIT);
    let near = (2 * UNIT..=wanted * 3 / 2).step_by(UNIT).filter(|tile| 2 * tile > wanted);
    let even = near.filter(|tile| extent.is_multiple_of(2 * tile));
    even.min_by_key(|tile| tile.abs_diff(wanted)).unwrap_or(wanted).min(extent)
}

/// Maps and reductions go a few rows at a time. Every `spacing`th size is tried.
fn by_rows(
    sketch: &Sketch,
    cpu: Cpu,
    may_cut: &dyn Fn(usize) -> bool,
    spacing: usize,
    tilings: &mut Vec<Tiling>,
) {
    /// The points of a tile. A few arrays of the first size fit the first cache.
    const POINTS: [usize; 5] = [1 << 12, 1 << 14, 1 << 16, 1 << 10, 1 << 18];
    /// Enough partial results for a large machine, and few enough to combine quickly.
    const BLOCKS: [usize; 2] = [64, 16];
    /// A sum across rows touches its result once for each tile, so a tile has at least this many
    /// unless that result is far smaller than a row.
    const FOLDED_ROWS: usize = 8;
    let points = sketch.points();
    for wanted in POINTS.into_iter().step_by(spacing) {
        let is_enough = |dims: &[TiledDim]| points / points_in(dims) <= wanted;
        let [mut dims, runs] =
            [sketch.leading_dims(may_cut, is_enough), sketch.leading_runs(is_enough)].map(
                |mut dims| {
                    let each = (points / points_in(&dims)).max(1);
                    if let Some(last) = dims.last_mut() {
                        let least = match () {
                            () if sketch.is_contiguous(last) => 4 * cpu.lanes(),
                            () if sketch.folded_elements(last) * FOLDED_ROWS > each => FOLDED_ROWS,
                            () => 1,
                        };
                        last.tile = (wanted / each).max(1).next_multiple_of(least).min(last.extent);
                    }
                    dims
                },
            );
        // Rows of any length need code for both of their ends, and a run through memory only for its last.
        let is_one_run =
            sketch.statements.iter().all(|it| it.kind == Kind::Map && it.has_open_rows);
        let first = tilings.len();
        tilings.extend(BLOCKS.map(|blocks| sketch.with_sequence(dims.clone(), blocks)));
        tilings.insert(
            if is_one_run { first } else { tilings.len() },
            Tiling { dims: runs, ..Tiling::default() },
        );
        if let [.., rows, columns] = &mut dims[..]
            && sketch.is_folded(rows)
            && !sketch.is_folded(columns)
        {
            rows.tile = rows.extent.min(FOLDED_ROWS);
            tilings.push(sketch.with_sequence(dims, BLOCKS[0]));
        }
    }
}

/// Several products in a row, as in attention, take one batch and some rows at a time.
fn around_products(
    sketch: &Sketch,
    cpu: Cpu,
    may_cut: &dyn Fn(usize) -> bool,
    tilings: &mut Vec<Tiling>,
) {
    const ROWS: [usize; 4] = [48, 96, 192, 24];
    /// The blocks of one batch. Each partial result is as large as an operand, so a sum has few.
    const BLOCKS: [usize; 5] = [16, 4, 2, 1, 64];
    const MOST_PARTIALS: usize = 4;
    let mut dims = sketch.leading_dims(may_cut, |dims| {
        dims.last().is_some_and(|last| !sketch.is_batch(last.axes[0]))
    });
    let Some(along) =
        dims.len().checked_sub(1).filter(|&last| !sketch.is_batch(dims[last].axes[0]))
    else {
        return tilings.push(Tiling { dims, ..Tiling::default() });
    };
    let is_columns = sketch.roles(dims[along].axes[0]).contains(&Role::Column);
    let unit = if is_columns { cpu.lanes() } else { cpu.register_tile(usize::MAX).0 };
    let batches: usize = dims[..along].iter().map(TiledDim::tiles).product();
    for rows in ROWS {
        dims[along].tile = even_tile(dims[along].extent, dims[along].extent.div_ceil(rows), unit);
        for blocks in BLOCKS {
            if !sketch.is_folded(&dims[along]) {
                let each = dims[along].tiles().div_ceil(blocks);
                let sequence = (each > 1).then_some((along, each));
                tilings.push(Tiling { dims: dims.clone(), sequence, is_joined: false });
            } else if blocks <= MOST_PARTIALS {
                let tiling = sketch.with_sequence(dims.clone(), blocks * batches);
                let can_join = tiling.sequence.is_some() && tiling.blocks_along(along) > 1;
                let joined = can_join.then(|| Tiling { is_joined: true, ..tiling.clone() });
                tilings.extend(joined.into_iter().chain([tiling]));
            }
        }
    }
}

/// A batch of products whose results are all needed together, as a convolution's in tiles are, takes a strip of an image
/// at a time. Its rows are several axes, of which one is cut.
fn by_strips(sketch: &Sketch, tilings: &mut Vec<Tiling>) {
    const ROWS: [usize; 4] = [96, 48, 192, 384];
    let mut products =
        (0..sketch.statements.len()).filter(|&at| sketch.statements[at].kind == Kind::Product);
    let (Some(product), None) = (products.next(), products.next()) else { return };
    let [batch, rows, columns] =
        [Role::Batch, Role::Row, Role::Column].map(|role| sketch.dim_with_role(product, role));
    let shared = batch.extent * rows.extent * columns.extent;
    let is_folded = |&axis: &usize| sketch.roles(axis).contains(&Role::Folded);
    if shared == sketch.statements[product].write.elements
        || rows.axes.len() < 2
        || rows.axes.iter().chain(&batch.axes).any(is_folded)
    {
        return;
    }
    for wanted in ROWS {
        let inner = |cut: usize| sketch.dim(rows.axes[cut + 1..].to_vec()).extent;
        let cut = (0..rows.axes.len())
            .find(|&cut| inner(cut) <= wanted)
            .expect("the last has nothing inside it");
        let mut dims = Vec::from_iter(
            [batch.axes.clone(), rows.axes[..cut].to_vec(), vec![rows.axes[cut]]]
                .map(|axes| sketch.dim(axes)),
        );
        dims[2].tile = (wanted / inner(cut)).min(dims[2].extent);
        dims.retain(|dim| !dim.axes.is_empty());
        tilings.push(Tiling { dims, ..Tiling::default() });
    }
}
