//! Where a thread is in a pass, and what an expression comes to there.

use crate::base::{BinaryOp, DType, Scalar};
use crate::index::{ArrayId, Expr, Exprs, Memo, Node};
use crate::ir::{Dim, Space, Var, WARP_SIZE};
use crate::lower::writer::Writer;
use crate::plan::gpu::layout::{FREE, X, Y};
use crate::plan::gpu::sweep::pass::{OWN, Pass};
use crate::plan::gpu::sweep::shape::{SHARE, Shape, count};
use crate::plan::gpu::work::SQUARE;
use crate::plan::nest::Loop;

/// The variables of the block, of its band of rows, of the first tile in its reach and of their number, of the turn of
/// the sweep, of that turn's tile, of the chunk within it, of the stage of shared memory that has it, and of each of the
/// thread's rows.
const BLOCK: usize = FREE;
const BAND: usize = FREE + 1;
pub const REACH: [usize; 2] = [FREE + 2, FREE + 3];
pub const TURN: usize = FREE + 4;
pub const TILE_NUMBER: usize = FREE + 5;
pub const CHUNK: usize = FREE + 6;
pub const STAGE: usize = FREE + 7;
const ROWS: usize = FREE + 8;

pub const LANES: usize = WARP_SIZE as usize;
/// This many neighbouring threads share each row of a square.
pub const QUAD: usize = 4;

/// A thread has two rows of each square, and two pairs of neighbours in each of those.
#[derive(Clone, Copy)]
pub struct Cell {
    /// Which of the thread's rows, and which of its columns in some squares that lie side by side.
    pub row: usize,
    pub column: usize,
}

impl Cell {
    /// Its register, where each row of squares has `squares` of them.
    pub fn slot(self, squares: usize) -> usize {
        let square = self.row / 2 * squares + self.column / 4;
        square * SHARE + self.column % 4 / 2 * 4 + self.row % 2 * 2 + self.column % 2
    }

    /// How far its column is from that of the first square.
    pub fn offset(self, exprs: &mut Exprs) -> Expr {
        let lane = exprs.index(X, LANES);
        let pair = exprs.remainder(lane, QUAD as i64);
        exprs.linear(&[(pair, 2)], self.distance() as i64)
    }

    /// How far its column is from the thread's first.
    pub fn distance(self) -> usize {
        self.column / 2 * 8 + self.column % 2
    }
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub pass: &'a Pass,
    pub shape: Shape,
}

impl Place<'_> {
    /// How many rows each thread has.
    pub fn rows(self) -> usize {
        2 * self.shape.tall
    }

    /// The thread's cells in one of its rows, over `squares` squares.
    pub fn cells(row: usize, squares: usize) -> impl Iterator<Item = Cell> {
        (0..4 * squares).map(move |column| Cell { row, column })
    }

    /// Binds the variables that hold for the whole sweep.
    pub fn enter(self, writer: &mut Writer) {
        let [lane, warp] = [Dim::X, Dim::Y].map(|dim| writer.ir.thread_index(dim));
        // After a shuffle, ptxas knows that a warp takes the branches on its number together.
        let first = writer.int(0);
        let warp = writer.ir.warp_shuffle(warp, first);
        writer.bind(X, lane);
        writer.bind(Y, warp);
        let block = writer.ir.block_index();
        writer.bind(BLOCK, block);
        let exprs = &mut writer.exprs;
        let (bands, [member, rank]) = (self.bands(exprs), self.member_and_rank(exprs));
        let band = match self.sees_more_in_later_rows(exprs) {
            true => rank,
            false => exprs.linear(&[(bands, 1), (rank, -1)], -1),
        };
        let digits =
            exprs.unflatten(member, &Vec::from_iter(self.pass.batch.iter().map(|axis| axis.len)));
        bind_all(writer, &self.pass.batch, &digits);
        bind(writer, BAND, band);
        self.find_reach(writer);
        for row in 0..self.rows() {
            let true_row = self.true_row(&mut writer.exprs, row);
            let repeated = self.clamped(&mut writer.exprs, true_row);
            bind(writer, ROWS + row, repeated);
        }
    }

    /// The block's member of the batch, and how many of that member's bands start later. Cohorts follow each
    /// other. The first has what members are left over, so that the launch ends on the short bands of a whole one.
    fn member_and_rank(self, exprs: &mut Exprs) -> [Expr; 2] {
        let (block, bands, most) = (self.block(exprs), self.bands(exprs), self.shape.cohort as i64);
        let blocks = self.shape.blocks(exprs, self.pass);
        let later = exprs.linear(&[(blocks, 1), (block, -1)], -1);
        let (sweep, each) =
            (exprs.quotient(later, self.shape.shares as i64), exprs.linear(&[(bands, most)], 0));
        let (cohort, within) = (exprs.div(sweep, each), exprs.binary(BinaryOp::Rem, sweep, each));
        let (batch, first) = (count(exprs, &self.pass.batch), exprs.linear(&[(cohort, most)], 0));
        let (left, most) = (exprs.sub(batch, first), exprs.int(most));
        let members = exprs.binary(BinaryOp::Min, left, most);
        let (member, rank) =
            (exprs.binary(BinaryOp::Rem, within, members), exprs.div(within, members));
        let member = exprs.add(first, member);
        // Clamping changes nothing, but tells the passes their bounds.
        [(member, batch), (rank, bands)].map(|(value, end)| {
            let (zero, last) = (exprs.int(0), exprs.linear(&[(end, 1)], -1));
            let value = exprs.binary(BinaryOp::Max, value, zero);
            exprs.binary(BinaryOp::Min, value, last)
        })
    }

    /// Whether the mask hides the last tile from the first row, as a causal one does.
    pub fn sees_more_in_later_rows(self, exprs: &mut Exprs) -> bool {
        let Some(mask) = &self.pass.mask else { return false };
        let (first, last) = (exprs.int(0), exprs.linear(&[(self.pass.columns.len, 1)], -1));
        let corner = |at| Some(if at == self.pass.columns.position { last } else { first });
        let is_live = exprs.substitute_with(mask.live, corner);
        exprs.is(is_live, false)
    }

    /// Whether a column exists, and the mask leaves it. A causal one needs no help to hide those past the last.
    pub fn is_seen(self, exprs: &mut Exprs) -> Expr {
        let Pass { mask, columns, .. } = self.pass;
        let live = mask.as_ref().map_or(exprs.bool(true), |mask| mask.live);
        let beyond = exprs.index(columns.position, self.shape.tile());
        let missing = exprs.add(columns.len, beyond);
        let is_left = exprs.substitute_with(live, |at| (at == columns.position).then_some(missing));
        if exprs.is(is_left, false) {
            return live;
        }
        let extent = exprs.linear(&[(columns.len, 1)], self.shape.tile() as i64);
        let column = exprs.var(columns.position, extent);
        let exists = exprs.less(column, columns.len);
        exprs.and(live, exists)
    }

    pub fn block(self, exprs: &mut Exprs) -> Expr {
        let blocks = self.shape.blocks(exprs, self.pass);
        exprs.var(BLOCK, blocks)
    }

    /// Which of the blocks that share a sweep this is.
    pub fn share(self, exprs: &mut Exprs) -> Expr {
        let block = self.block(exprs);
        exprs.remainder(block, self.shape.shares as i64)
    }

    pub fn bands(self, exprs: &mut Exprs) -> Expr {
        self.shape.bands(exprs, self.pass)
    }

    pub fn band(self, exprs: &mut Exprs) -> Expr {
        let bands = self.bands(exprs);
        exprs.var(BAND, bands)
    }

    pub fn tile(self, exprs: &mut Exprs) -> Expr {
        let tiles = self.shape.tiles(exprs, self.pass);
        exprs.var(TILE_NUMBER, tiles)
    }

    /// The first row of the warp's strip, within the band.
    pub fn strip(self, exprs: &mut Exprs) -> Expr {
        let warp = exprs.index(Y, self.shape.warps());
        exprs.linear(&[(warp, self.shape.strip_rows() as i64)], 0)
    }

    /// The number of the warp's team.
    pub fn team(self, exprs: &mut Exprs) -> Expr {
        let warp = exprs.index(Y, self.shape.warps());
        exprs.quotient(warp, self.shape.team() as i64)
    }

    /// The first row of that team, within the band.
    pub fn team_strip(self, exprs: &mut Exprs) -> Expr {
        let team = self.team(exprs);
        exprs.linear(&[(team, self.shape.team_rows() as i64)], 0)
    }

    /// The first column of the current chunk, within the tile.
    pub fn chunk(self, exprs: &mut Exprs) -> Expr {
        let chunk = exprs.index(CHUNK, self.shape.tile() / self.shape.chunk_columns());
        exprs.linear(&[(chunk, self.shape.chunk_columns() as i64)], 0)
    }

    pub fn row_of_band(self, exprs: &mut Exprs, within: Expr) -> Expr {
        let band = self.band(exprs);
        exprs.linear(&[(band, self.shape.block_rows() as i64), (within, 1)], 0)
    }

    pub fn column_of_tile(self, exprs: &mut Exprs, within: Expr) -> Expr {
        let tile = self.tile(exprs);
        exprs.linear(&[(tile, self.shape.tile() as i64), (within, 1)], 0)
    }

    /// One of the thread's rows, which may lie past the end.
    pub fn true_row(self, exprs: &mut Exprs, row: usize) -> Expr {
        let (strip, lane) = (self.strip(exprs), exprs.index(X, LANES));
        let line = exprs.quotient(lane, QUAD as i64);
        let within = exprs.linear(&[(strip, 1), (line, 1)], (row * SQUARE / 2) as i64);
        self.row_of_band(exprs, within)
    }

    /// Rows past the end repeat the last one, so they raise no doubt that it does not.
    pub fn clamped(self, exprs: &mut Exprs, row: Expr) -> Expr {
        let last = exprs.linear(&[(self.pass.rows.len, 1)], -1);
        exprs.binary(BinaryOp::Min, row, last)
    }

    pub fn column(self, exprs: &mut Exprs, cell: Cell) -> Expr {
        let (chunk, offset) = (self.chunk(exprs), cell.offset(exprs));
        let within = exprs.add(chunk, offset);
        self.column_of_tile(exprs, within)
    }
}

/// Turns expressions of the pass into those of a nest, at one row and column.
pub struct Point<'a> {
    pass: &'a Pass,
    values: Vec<(usize, Expr)>,
    /// The arrays that are in registers, and the slot of each.
    slots: Vec<(ArrayId, Expr)>,
    memo: Memo,
}

impl<'a> Point<'a> {
    /// In no row or column in particular.
    pub fn anywhere(pass: &'a Pass) -> Self {
        Self { pass, values: Vec::new(), slots: Vec::new(), memo: Memo::default() }
    }

    /// Somewhere in one of the thread's rows.
    pub fn in_row(exprs: &mut Exprs, pass: &'a Pass, row: usize) -> Self {
        let values = vec![(pass.rows.position, exprs.var(ROWS + row, pass.rows.len))];
        let top = pass.maximum.map(|fold| (pass.folds[fold].target, exprs.int(row as i64)));
        Self { pass, values, slots: top.into_iter().collect(), memo: Memo::default() }
    }

    pub fn in_chunk(exprs: &mut Exprs, place: Place<'a>, cell: Cell) -> Self {
        let mut point = Self::in_row(exprs, place.pass, cell.row).column(place.column(exprs, cell));
        let slot = exprs.int(cell.slot(place.shape.wide) as i64);
        point.slots.extend(place.pass.scores.iter().map(|score| (score.array, slot)));
        point
    }

    pub fn column(mut self, column: Expr) -> Self {
        self.values.push((self.pass.columns.position, column));
        self
    }

    /// At `own` along the results that are products, whose sums are at `slot`. A read of any result gives the thread's.
    pub fn in_results(mut self, exprs: &mut Exprs, row: usize, own: Expr, slot: Expr) -> Self {
        let row = exprs.int(row as i64);
        self.values.push((OWN, own));
        self.slots.extend(
            self.pass.folds.iter().map(|fold| (fold.target, fold.partner.map_or(row, |_| slot))),
        );
        self
    }

    pub fn of(&mut self, exprs: &mut Exprs, root: Expr) -> Expr {
        let formula = &self.pass.formula;
        exprs.rewrite(root, &mut self.memo, &mut |exprs, node| match *node {
            Node::Var { position, .. } => {
                self.values.iter().find(|(at, _)| *at == position).map(|&(_, value)| value)
            }
            Node::Load { array, dtype, ref indices } => {
                let address = match self.slots.iter().find(|(held, _)| *held == array) {
                    Some(&(_, slot)) => [slot, exprs.bool(true)],
                    None => [
                        exprs.flatten(indices, &formula.arrays[array].extents),
                        exprs.inside(indices, &formula.arrays[array].extents),
                    ],
                };
                Some(exprs.load(array, dtype, &address))
            }
            _ => None,
        })
    }
}

pub fn bind(writer: &mut Writer, position: usize, value: Expr) {
    let value = writer.index(value);
    writer.bind(position, value);
}

pub fn bind_all(writer: &mut Writer, loops: &[Loop], values: &[Expr]) {
    loops.iter().zip(values).for_each(|(axis, &value)| bind(writer, axis.position, value));
}

/// Registers, all set to `value`.
pub fn registers(writer: &mut Writer, hint: &str, count: usize, value: Scalar) -> Var {
    let dtype = value.kind().dtype(DType::F32);
    let (all, value) =
        (writer.ir.alloc(hint, dtype, Space::Local, count), writer.ir.constant(dtype, value));
    (0..count).for_each(|slot| writer.set(all, slot, value));
    all
}
