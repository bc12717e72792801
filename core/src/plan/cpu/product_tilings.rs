//! Proposes tilings for a CPU kernel that is one matrix product.

use super::thin::streams_left;
use crate::plan::cost::sketch::Sketch;
use crate::plan::machine::Cpu;
use crate::plan::nest::Role;
use crate::plan::tiling::{TiledDim, Tiling, even_tile, points_in};

/// A task whose right operand fits the cache can take its rows this many at a time, so that each tile is
/// finished while the next is on its way. They fill whole lines of a transposed left operand.
const FEW_ROWS: usize = 48;

/// One way to tile the axes that have one role. It cuts one run of them, takes those before it one
/// point at a time, and holds those after it whole, so that no index needs a division.
#[derive(Clone, Copy)]
struct Cut<'a> {
    runs: &'a [TiledDim],
    run: usize,
    tile: usize,
}

impl<'a> Cut<'a> {
    /// Cuts into tiles of at most `largest` points, which are multiples of `unit` where that is easy. They
    /// get smaller by about a third each time.
    fn all(runs: &'a [TiledDim], unit: usize, largest: usize) -> Vec<Self> {
        let mut cuts = Vec::new();
        for (run, dim) in runs.iter().enumerate() {
            let inner = points_in(&runs[run + 1..]);
            let unit = if inner == 1 { unit } else { 1 };
            let counts = (0..usize::BITS - 3).flat_map(|power| [2 << power, 3 << power]);
            for count in [1].into_iter().chain(counts).take_while(|&count| count < 2 * dim.extent) {
                cuts.push(Self { runs, run, tile: even_tile(dim.extent, count, unit) });
            }
        }
        cuts.retain(|cut| cut.size() <= largest.max(unit));
        cuts.dedup_by_key(|cut| cut.size());
        cuts
    }

    fn size(&self) -> usize {
        self.tile * points_in(&self.runs[self.run + 1..])
    }

    fn dims(&self, sketch: &Sketch) -> [TiledDim; 2] {
        let outer = self.runs[..self.run].iter().flat_map(|run| run.axes.clone()).collect();
        [sketch.dim(outer), TiledDim { tile: self.tile, ..self.runs[self.run].clone() }]
    }
}

pub fn propose(sketch: &Sketch, statement: usize, cpu: Cpu, is_thorough: bool) -> Vec<Tiling> {
    const WIDEST: usize = 512;
    /// How many sizes are tried along the rows, and along the columns.
    const SIZES: [usize; 2] = [11, 8];
    let (profile, batch) =
        (&sketch.statements[statement], sketch.dim_with_role(statement, Role::Batch));
    let [rows, columns, folded] =
        [Role::Row, Role::Column, Role::Folded].map(|role| sketch.runs(statement, role));
    let (lanes, depth) = (cpu.lanes(), profile.points() / profile.write.elements);
    let (height, vectors) = cpu.register_tile(points_in(&columns).div_ceil(lanes));
    // Each row of a register tile then follows a longer run through memory.
    let few_rows = if streams_left(sketch, cpu) { 2 * FEW_ROWS } else { FEW_ROWS };
    let spacing = if is_thorough { 1 } else { 3 };
    let some = |cuts: Vec<_>, count| cuts.into_iter().take(count).step_by(spacing);

    let mut tilings = Vec::new();
    for split in splits(&folded, profile.write.elements) {
        let tiling = |rows: Cut<'_>, columns: Cut<'_>, each: usize| {
            let cuts = split.into_iter().chain([rows, columns]).flat_map(|cut| cut.dims(sketch));
            let dims = Vec::from_iter(
                [batch.clone()].into_iter().chain(cuts).filter(|dim| !dim.axes.is_empty()),
            );
            let along = dims.iter().position(|dim| dim.axes == rows.runs[rows.run].axes);
            Tiling {
                sequence: along.filter(|_| each > 1).map(|along| (along, each)),
                dims,
                is_joined: false,
            }
        };
        for columns in some(Cut::all(&columns, vectors * lanes, WIDEST), SIZES[1]) {
            if split.is_none() && cpu.can_keep(columns.size() * depth) {
                let few = few_rows.next_multiple_of(height);
                let mut cuts = Cut::all(&rows, few, usize::MAX);
                cuts.retain(|cut| cut.size() == cut.tile && cut.tile >= 2 * few);
                let in_turn = |tall: Cut<'_>| {
                    tiling(Cut { tile: few, ..tall }, columns, tall.tile.div_ceil(few))
                };
                tilings.extend(some(cuts, SIZES[0]).map(in_turn));
            }
            let tallest = cpu.caches[1] / cpu.float_bytes() / columns.size().max(lanes);
            tilings.extend(
                some(Cut::all(&rows, height, tallest), SIZES[0])
                    .map(|rows| tiling(rows, columns, 1)),
            );
        }
    }
    tilings
}

/// The depth as a whole and, if there are few `results`, in parts that blocks sum on their own.
fn splits(runs: &[TiledDim], results: usize) -> Vec<Option<Cut<'_>>> {
    const SHALLOWEST: usize = 1024;
    const MOST_PARTS: usize = 64;
    const MOST_RESULTS: usize = 1 << 16;
    let depth = points_in(runs);
    if depth < 2 * SHALLOWEST || results > MOST_RESULTS {
        return vec![None];
    }
    let split = Cut::all(runs, 16, SHALLOWEST.max(depth.div_ceil(MOST_PARTS))).first().copied();
    // So many blocks of depth in one running sum would cost accuracy.
    if depth > MOST_PARTS * SHALLOWEST { vec![split] } else { vec![split, None] }
}
