//! How much of a pass a warp holds in registers, and the order of the blocks.

use super::pass::{Factor, Pass};
use crate::index::{ArrayId, Expr, Exprs, Size};
use crate::plan::gpu::work::SQUARE;
use crate::plan::nest::{Loop, points};
use crate::plan::stages::stage::Tiled;

pub const WARPS: usize = 4;
/// The columns whose operands are in shared memory at once.
pub const TILE: usize = 64;
/// A thread's share of a square: this many f32s, or half as many pairs.
pub const SHARE: usize = 8;

/// The elements that one copy to shared memory moves.
pub const VECTOR: usize = 8;

/// Of a thread's 255 registers, those for squares. The rest go to addresses and arithmetic.
const REGISTERS: usize = 192;

/// With more tiles than this in one sum, its error would show in f16. With fewer in one block, partial
/// results would cost more than they gain.
const MOST_STEPS: usize = 1 << 12;
const FEWEST_STEPS: usize = 8;

/// How many points some of a pass's axes have together.
pub fn count(exprs: &mut Exprs, axes: &[Loop]) -> Expr {
    exprs.product(&Vec::from_iter(axes.iter().map(|axis| axis.len)))
}

impl Pass {
    /// The tiles along the columns.
    pub fn tiles(&self, exprs: &mut Exprs) -> Expr {
        exprs.parts(self.columns.len, TILE)
    }

    /// The tiles of a whole sweep.
    pub fn steps(&self, exprs: &mut Exprs) -> Expr {
        let (rounds, tiles) = (count(exprs, &self.outer), self.tiles(exprs));
        exprs.mul(rounds, tiles)
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// The squares along the rows of a strip. Two need half as many reads of shared memory as one.
    pub tall: usize,
    /// The squares along the columns whose scores exist at once: a chunk.
    pub wide: usize,
    /// Whether the operands that stay are in registers, and not read again for each chunk.
    pub holds: bool,
    /// The blocks that share one sweep, each of which leaves partial results.
    pub shares: usize,
    /// The most members of the batch that run side by side.
    pub cohort: usize,
}

/// A sweep with every choice made.
pub struct Sweep {
    pub pass: Pass,
    pub shape: Shape,
    pub blocks: Size,
    /// Has the storage of each array, and no stages.
    pub tiled: Tiled,
    /// For each operand: its tile in shared memory, and the array and offset from which that is copied.
    pub sources: Vec<(ArrayId, (ArrayId, Expr))>,
}

impl Factor {
    pub fn squares(&self) -> usize {
        self.width.div_ceil(SQUARE)
    }

    /// The distance between lines in shared memory, with which eight of them start in different banks.
    pub fn stride(&self) -> usize {
        self.squares() * SQUARE + 8
    }
}

impl Shape {
    /// The shapes that fit a GPU with so many multiprocessors and bytes of shared memory, best first.
    pub fn options(pass: &Pass, multiprocessors: usize, shared_bytes: usize) -> Vec<Self> {
        let shapes = [(2, 4), (2, 2), (2, 1), (1, 4), (1, 2)].map(|size| (size, true));
        let shapes = shapes.into_iter().chain([(1, 2), (1, 1)].map(|size| (size, false)));
        // All choices are made for the greatest sizes.
        let steps = points(&pass.outer) * pass.columns.longest().div_ceil(TILE);
        let blocks =
            |shape: &Self| points(&pass.batch) * pass.rows.longest().div_ceil(shape.block_rows());
        let needed = steps.div_ceil(MOST_STEPS);
        let shapes = shapes.map(|((tall, wide), holds)| Self {
            tall,
            wide,
            holds,
            shares: 1,
            cohort: cohort(pass),
        });
        let mut shapes = Vec::from_iter(shapes.filter(|shape| {
            // A running maximum is right only once one block has seen all of its tiles.
            shape.registers(pass) <= REGISTERS
                && shape.shared_bytes(pass) <= shared_bytes
                && (pass.maximum.is_none() || needed == 1)
        }));
        shapes.sort_by_key(|shape| {
            shape.tall > 1
                && (blocks(shape) < 2 * multiprocessors
                    || pass.rows.longest() <= shape.block_rows() / 2)
        });
        for shape in shapes.iter_mut().filter(|_| pass.maximum.is_none()) {
            let idle = 2 * multiprocessors / blocks(shape);
            shape.shares = needed.max(idle.min(steps / FEWEST_STEPS));
        }
        shapes
    }

    pub fn show(&self) -> String {
        let operands = if self.holds { "held" } else { "reloaded" };
        format!(
            "{}x{} {operands}, {} to a sweep",
            self.strip_rows(),
            self.chunk_columns(),
            self.shares
        )
    }

    fn registers(self, pass: &Pass) -> usize {
        let partners = pass.folds.iter().filter_map(|fold| fold.partner);
        let results: usize = partners.map(|partner| pass.operands[partner].squares()).sum();
        let held = pass.operands.iter().filter(|operand| self.holds && !operand.streams);
        let held: usize = held.map(Factor::squares).sum();
        self.tall * (SHARE * (results + self.wide * pass.scores.len()) + SHARE / 2 * held)
    }

    fn shared_bytes(self, pass: &Pass) -> usize {
        let each = pass.operands.iter().map(|operand| self.lines(operand) * operand.stride());
        each.sum::<usize>() * pass.dtype.size()
    }

    /// What streams has room for two tiles.
    pub fn lines(self, operand: &Factor) -> usize {
        if operand.streams { 2 * TILE } else { self.block_rows() }
    }

    pub fn strip_rows(self) -> usize {
        self.tall * SQUARE
    }

    pub fn block_rows(self) -> usize {
        WARPS * self.strip_rows()
    }

    pub fn chunk_columns(self) -> usize {
        self.wide * SQUARE
    }

    /// The blocks that share the rows of one member of the batch.
    pub fn bands(self, exprs: &mut Exprs, pass: &Pass) -> Expr {
        exprs.parts(pass.rows.len, self.block_rows())
    }

    pub fn blocks(self, exprs: &mut Exprs, pass: &Pass) -> Expr {
        let factors =
            [exprs.int(self.shares as i64), count(exprs, &pass.batch), self.bands(exprs, pass)];
        exprs.product(&factors)
    }
}

/// How many members of the batch run side by side. The more there are, the earlier all long bands
/// start, but what streams through them must stay in the second-level cache.
fn cohort(pass: &Pass) -> usize {
    const CACHED_BYTES: usize = 16 << 20;
    let streamed = pass.operands.iter().filter(|operand| operand.streams);
    let line: usize = streamed.map(|operand| operand.width * pass.dtype.size()).sum();
    let most = CACHED_BYTES / (line * pass.columns.longest() * points(&pass.outer));
    let batch = points(&pass.batch);
    (1..=most.min(batch)).rfind(|&count| batch.is_multiple_of(count)).unwrap_or(1)
}
