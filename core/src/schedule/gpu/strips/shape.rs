//! Chooses how much of a pass a warp holds in registers, and the order of the blocks.

use super::pass::{Operand, Pass};
use crate::schedule::gpu::Gpu;
use crate::schedule::gpu::layout::points;
use crate::schedule::gpu::multiply::SQUARE;

pub const WARPS: usize = 4;
/// The columns whose operands are in shared memory at once.
pub const TILE: usize = 64;
/// A thread's share of a square: this many f32s, or half as many pairs.
pub const SHARE: usize = 8;

/// Of a thread's 255 registers, those for squares. The rest go to addresses and arithmetic.
const REGISTERS: usize = 192;

/// With more tiles than this in one sum, its error would show in f16. With fewer in one block, partial
/// results would cost more than they gain.
const MOST_STEPS: usize = 1 << 12;
const FEWEST_STEPS: usize = 8;

impl Pass {
    /// The tiles along the columns.
    pub fn tiles(&self) -> usize {
        self.columns.longest().div_ceil(TILE)
    }

    /// The tiles of a whole sweep.
    pub fn steps(&self) -> usize {
        points(&self.outer) * self.tiles()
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
}

impl Operand {
    pub fn squares(&self) -> usize {
        self.width.div_ceil(SQUARE)
    }

    /// The distance between lines in shared memory, with which eight of them start in different banks.
    pub fn stride(&self) -> usize {
        self.squares() * SQUARE + 8
    }
}

impl Shape {
    pub fn choose(pass: &Pass, gpu: Gpu) -> Option<Self> {
        let shapes = [(2, 4), (2, 2), (2, 1), (1, 4), (1, 2)].map(|size| (size, true));
        let shapes = shapes.into_iter().chain([(1, 2), (1, 1)].map(|size| (size, false)));
        let mut shapes = shapes.map(|((tall, wide), holds)| Self { tall, wide, holds, shares: 1 });
        let shape = shapes.find(|shape| {
            shape.registers(pass) <= REGISTERS
                && shape.shared_bytes(pass) <= gpu.shared_bytes
                && (shape.tall == 1 || shape.blocks(pass) >= 2 * gpu.multiprocessors)
                && (shape.tall == 1 || pass.rows.longest() > shape.block_rows() / 2)
        })?;
        let needed = pass.steps().div_ceil(MOST_STEPS);
        let idle = 2 * gpu.multiprocessors / shape.blocks(pass);
        let shares = needed.max(idle.min(pass.steps() / FEWEST_STEPS));
        // A running maximum is right only once one block has seen all of its tiles.
        match pass.maximum {
            Some(_) => (needed == 1).then_some(shape),
            None => Some(Self { shares, ..shape }),
        }
    }

    fn registers(self, pass: &Pass) -> usize {
        let partners = pass.folds.iter().filter_map(|fold| fold.partner);
        let results: usize = partners.map(|partner| pass.operands[partner].squares()).sum();
        let held = pass.operands.iter().filter(|operand| self.holds && !operand.streams);
        let held: usize = held.map(Operand::squares).sum();
        self.tall * (SHARE * (results + self.wide * pass.scores.len()) + SHARE / 2 * held)
    }

    fn shared_bytes(self, pass: &Pass) -> usize {
        let each = pass.operands.iter().map(|operand| self.lines(operand) * operand.stride());
        each.sum::<usize>() * pass.dtype.size()
    }

    /// What streams has room for two tiles.
    pub fn lines(self, operand: &Operand) -> usize {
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
    pub fn bands(self, pass: &Pass) -> usize {
        pass.rows.longest().div_ceil(self.block_rows())
    }

    pub fn blocks(self, pass: &Pass) -> usize {
        self.shares * points(&pass.batch) * self.bands(pass)
    }
}

/// How many members of the batch run side by side. The more there are, the earlier all long bands
/// start, but what streams through them must stay in the second-level cache.
pub fn cohort(pass: &Pass) -> usize {
    const CACHED_BYTES: usize = 16 << 20;
    let streamed = pass.operands.iter().filter(|operand| operand.streams);
    let line: usize = streamed.map(|operand| operand.width * pass.dtype.size()).sum();
    let most = CACHED_BYTES / (line * pass.columns.longest() * points(&pass.outer));
    let batch = points(&pass.batch);
    (1..=most.min(batch)).rfind(|&count| batch.is_multiple_of(count)).unwrap_or(1)
}
