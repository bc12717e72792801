//! How much of a pass a warp holds in registers, and the order of the blocks.

use std::cmp::Reverse;

use super::pass::{Factor, Pass};
use super::stores::Store;
use super::weighing::Weighing;
use crate::index::{ArrayId, Expr, Exprs, Size};
use crate::ir::{GROUP_WARPS, GroupProduct, Panels, WARP_SIZE};
use crate::plan::gpu::layout::Threads;
use crate::plan::gpu::panels::{TensorMap, VECTOR, panels};
use crate::plan::gpu::work::SQUARE;
use crate::plan::nest::{Loop, points};
use crate::plan::stages::stage::Tiled;
use crate::plan::{Feature, Gpu};

/// The warps of a block, if each multiplies alone.
const WARPS: usize = 4;
/// The fewest columns whose operands arrive in shared memory together.
const TILE: usize = 64;
/// A thread's share of a square: this many f32s, or half as many pairs.
pub const SHARE: usize = 8;

/// Of a thread's 255 registers, the most for squares. The rest go to addresses and arithmetic.
const REGISTERS: usize = 192;
/// With more than this in all, a warp's addresses of fragments may spill.
const AMPLE_REGISTERS: usize = 168;
/// A group needs no such addresses.
const GROUP_REGISTERS: usize = 224;
/// With no more than these, a multiprocessor holds three groups, or four.
const FEWER_REGISTERS: usize = 136;
const FEWEST_REGISTERS: usize = 96;
/// What each square of heavy weights takes beside its scores.
const HEAVY_REGISTERS: usize = 16;

/// With fewer chunks than this along a row, too much of a product lies on the edge of a mask.
const MASKED_CHUNKS: usize = 16;

/// The most tiles that the bulk copy engine has room for.
const MOST_STAGES: usize = 4;
/// The shared memory that a block takes beside its tiles: for the system, for signals, and to align panels.
const SPARE_BYTES: usize = 2048;

/// With more tiles than this in one sum, its error would show in f16. With fewer in one block, partial
/// results would cost more than they gain.
const MOST_STEPS: usize = 1 << 12;
const FEWEST_STEPS: usize = 8;

/// How many points some of a pass's axes have together.
pub fn count(exprs: &mut Exprs, axes: &[Loop]) -> Expr {
    exprs.product(&Vec::from_iter(axes.iter().map(|axis| axis.len)))
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// The groups of warps in a block, each of which multiplies as one. With none, each warp does so alone.
    pub groups: usize,
    /// The tiles that shared memory has room for: one that is multiplied, and those on their way.
    pub stages: usize,
    /// The squares along the rows of a strip. Two need half as many reads of shared memory as one.
    pub tall: usize,
    /// The squares along the columns whose scores exist at once: a chunk.
    pub wide: usize,
    /// Whether the operands that stay are in registers, and not read again for each chunk.
    pub holds: bool,
    /// The blocks that a multiprocessor must have room for, so that some multiply while others weigh.
    pub resident: usize,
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
    pub sources: Vec<Source>,
    pub stores: Vec<Store>,
}

/// Where an operand comes from.
pub struct Source {
    /// Its lines in shared memory.
    pub tile: ArrayId,
    pub array: ArrayId,
    pub offset: Expr,
    /// If the bulk copy engine brings it: its map, and the last coordinate of its boxes.
    pub bulk: Option<(TensorMap<Size>, Expr)>,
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
    /// The shapes that fit `gpu`, best first.
    pub fn options(pass: &Pass, gpu: Gpu) -> Vec<Self> {
        let plain = Self {
            groups: 0,
            stages: 2,
            tall: 1,
            wide: 1,
            holds: true,
            resident: 1,
            shares: 1,
            cohort: cohort(pass),
        };
        // All choices are made for the greatest sizes.
        let (rows, columns) = (pass.rows.longest(), pass.columns.longest());
        let blocks = |shape: &Self| points(&pass.batch) * rows.div_ceil(shape.block_rows());
        let leaves_idle = |shape: &Self, each: usize| {
            blocks(shape) < each * gpu.multiprocessors || rows <= shape.block_rows() / 2
        };

        let sizes = [(2, 4), (2, 2), (2, 1), (1, 4), (1, 2)].map(|size| (size, true));
        let sizes = sizes.into_iter().chain([(1, 2), (1, 1)].map(|size| (size, false)));
        let mut alone =
            Vec::from_iter(sizes.map(|((tall, wide), holds)| Self { tall, wide, holds, ..plain }));
        alone.sort_by_key(|shape| {
            (shape.registers(pass).max(AMPLE_REGISTERS), shape.tall > 1 && leaves_idle(shape, 2))
        });

        let has_groups = gpu.has_groups && suits_groups(pass);
        // The edge of a mask takes registers for each column.
        let sizes = [(8, pass.mask.is_none()), (8, false), (4, true), (4, false), (2, false)];
        let sizes =
            sizes.into_iter().filter(|&(wide, _)| has_groups && wide * SQUARE <= TILE.max(columns));
        let sizes = sizes.flat_map(|size| [(2, size), (1, size)]);
        let mut grouped = Vec::from_iter(sizes.map(|(groups, (wide, holds))| {
            Self { groups, wide, holds, ..plain }
                .crowded(pass, gpu)
                .deepened(pass, gpu.shared_bytes)
        }));
        // A group that is alone in its block doubles the traffic, and narrow chunks add steps. Heavy weights hide both.
        grouped.sort_by_key(|shape| {
            let is_small = leaves_idle(&Self { groups: 2, ..*shape }, 1);
            (
                shape.registers(pass).max(GROUP_REGISTERS),
                if shape.groups > 1 { is_small } else { !is_small && !pass.weighing.is_heavy },
                shape.chunk_columns() < TILE && !pass.weighing.is_heavy,
                Reverse(shape.groups * shape.resident),
                pass.mask.is_some() && shape.chunk_columns() > TILE.max(columns / MASKED_CHUNKS),
            )
        });

        let steps = |shape: &Self| points(&pass.outer) * columns.div_ceil(shape.tile());
        let needed = |shape: &Self| (steps(shape) * shape.tile() / TILE).div_ceil(MOST_STEPS);
        let budgets = [REGISTERS, GROUP_REGISTERS];
        let mut shapes = [grouped, alone].concat();
        // A running maximum is right only once one block has seen all of its tiles.
        shapes.retain(|shape| {
            shape.square_registers(pass) <= budgets[usize::from(shape.groups > 0)]
                && shape.shared_bytes(pass) <= gpu.shared_bytes
                && (pass.maximum.is_none() || needed(shape) == 1)
        });
        for shape in shapes.iter_mut().filter(|_| pass.maximum.is_none()) {
            let idle = 2 * gpu.multiprocessors / blocks(shape);
            shape.shares = needed(shape).max(idle.min(steps(shape) / FEWEST_STEPS));
        }
        shapes
    }

    /// With as many blocks to a multiprocessor as fit.
    fn crowded(self, pass: &Pass, gpu: Gpu) -> Self {
        let by_registers = match (self.groups, self.registers(pass)) {
            (1, ..=FEWER_REGISTERS) if pass.weighing.is_heavy => 3,
            (1, _) | (_, ..=FEWEST_REGISTERS) => 2,
            _ => 1,
        };
        Self {
            resident: by_registers.min(gpu.shared_bytes / self.shared_bytes(pass)).max(1),
            ..self
        }
    }

    /// With as many stages as there is room for.
    fn deepened(self, pass: &Pass, shared_bytes: usize) -> Self {
        let room = shared_bytes / self.resident;
        let mut deeper = (self.stages..=MOST_STAGES).map(|stages| Self { stages, ..self });
        deeper.rfind(|shape| shape.shared_bytes(pass) <= room).unwrap_or(self)
    }

    pub fn feature(self) -> Feature {
        if self.groups > 0 { Feature::GroupSweeps } else { Feature::WarpSweeps }
    }

    pub fn show(&self) -> String {
        let operands = if self.holds { "held" } else { "reloaded" };
        let (rows, columns) = (self.team_rows(), self.chunk_columns());
        let groups = match self.groups {
            0 => String::new(),
            groups => {
                format!(", groups {groups}, stages {}, resident {}", self.stages, self.resident)
            }
        };
        format!("{rows}x{columns} {operands}{groups}, {} to a sweep", self.shares)
    }

    /// Those of its results, of a chunk's scores, and of what it holds.
    fn square_registers(self, pass: &Pass) -> usize {
        let partners = pass.folds.iter().filter_map(|fold| fold.partner);
        let results: usize = partners.map(|partner| pass.operands[partner].squares()).sum();
        let held = pass.operands.iter().filter(|operand| self.holds && !operand.streams);
        let held: usize = held.map(Factor::squares).sum();
        self.tall * (SHARE * (results + self.wide * pass.scores.len()) + SHARE / 2 * held)
    }

    /// With those that its weights take, as far as `ptxas` was seen to need more for them.
    fn registers(self, pass: &Pass) -> usize {
        let Weighing { of_rows, of_columns, is_heavy, .. } = &pass.weighing;
        let beside = if self.groups == 0 {
            // Where a width is no constant, each copy of a tile has an address and a test of its own.
            let is_open = |it: &&Factor| it.streams && pass.formula.exprs.is_symbolic(it.extent);
            let open = pass.operands.iter().filter(is_open).map(|it| self.stage_len(it));
            let copies = open.sum::<usize>() / (VECTOR * self.threads().count());
            let edge = if pass.mask.is_some() { self.wide } else { 0 };
            2 * self.tall * (of_rows.len() + edge) + 3 * copies
        } else {
            // The last weights take the place of the scores, but earlier products still have their own.
            let products = pass.folds.iter().filter(|fold| fold.partner.is_some()).count();
            let edge =
                if pass.mask.is_some() { self.wide.saturating_sub(TILE / SQUARE) } else { 0 };
            SHARE / 2 * (self.wide * products.saturating_sub(1) + edge)
        };
        let heavy = if *is_heavy { HEAVY_REGISTERS * self.tall * self.wide } else { 0 };
        self.square_registers(pass) + beside + SHARE / 2 * of_columns.len() + heavy
    }

    fn shared_bytes(self, pass: &Pass) -> usize {
        let elements: usize = pass.operands.iter().map(|operand| self.room(operand)).sum();
        let of_columns = 2 * self.tile() * pass.weighing.of_columns.len() * size_of::<i64>();
        elements * pass.dtype.size() + of_columns + if self.groups > 0 { SPARE_BYTES } else { 0 }
    }

    /// The lines of an operand that are copied together.
    pub fn lines(self, operand: &Factor) -> usize {
        if operand.streams { self.tile() } else { self.block_rows() }
    }

    /// How those lie in shared memory, if a group's product reads them there.
    pub fn panels(self, operand: &Factor) -> Option<Panels> {
        (self.groups > 0 && (operand.streams || !self.holds))
            .then(|| panels(self.lines(operand), operand.squares() * SQUARE, false))
    }

    /// The elements that they take there.
    pub fn stage_len(self, operand: &Factor) -> usize {
        let is_padded = self.panels(operand).is_none();
        self.lines(operand) * if is_padded { operand.stride() } else { operand.squares() * SQUARE }
    }

    /// The same for all stages.
    pub fn room(self, operand: &Factor) -> usize {
        self.stage_len(operand) * if operand.streams { self.stages } else { 1 }
    }

    /// A warp is a row of the block.
    pub fn threads(self) -> Threads {
        Threads { x: WARP_SIZE as usize, y: self.warps() }
    }

    pub fn warps(self) -> usize {
        if self.groups == 0 { WARPS } else { self.groups * GROUP_WARPS }
    }

    /// The warps that multiply together: a *team*.
    pub fn team(self) -> usize {
        if self.groups == 0 { 1 } else { GROUP_WARPS }
    }

    pub fn team_rows(self) -> usize {
        self.team() * self.strip_rows()
    }

    /// The columns of a tile.
    pub fn tile(self) -> usize {
        TILE.max(self.chunk_columns())
    }

    /// The tiles along the columns.
    pub fn tiles(self, exprs: &mut Exprs, pass: &Pass) -> Expr {
        exprs.parts(pass.columns.len, self.tile())
    }

    /// The tiles of a whole sweep.
    pub fn steps(self, exprs: &mut Exprs, pass: &Pass) -> Expr {
        let (rounds, tiles) = (count(exprs, &pass.outer), self.tiles(exprs, pass));
        exprs.mul(rounds, tiles)
    }

    pub fn strip_rows(self) -> usize {
        self.tall * SQUARE
    }

    pub fn block_rows(self) -> usize {
        self.warps() * self.strip_rows()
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

/// Whether each result is narrow enough for one product, and what streams, or a copy of it, small enough for a map.
fn suits_groups(pass: &Pass) -> bool {
    let lines = points(&pass.batch) * points(&pass.outer) * pass.columns.longest();
    let has_map = |operand: &Factor| {
        let sources = pass.formula.exprs.loads(&[operand.value]).into_iter();
        let sizes = sources.map(|(array, _)| pass.formula.elements(array));
        sizes
            .chain([lines.saturating_mul(operand.stride())])
            .all(|size| size <= TensorMap::MOST_ELEMENTS)
    };
    let mut partners = pass.folds.iter().filter_map(|fold| fold.partner);
    partners.all(|partner| pass.operands[partner].width <= GroupProduct::MOST_COLUMNS)
        && pass.operands.iter().filter(|operand| operand.streams).all(has_map)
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
