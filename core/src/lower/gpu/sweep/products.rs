//! Writes the products of a chunk: those that make its scores, and those that fold its weights.

use std::collections::VecDeque;

use super::operands::OperandTile;
use super::place::{Cell, Place, registers};
use crate::base::{DType, Scalar};
use crate::index::Expr;
use crate::ir::{GroupProduct, Hopper, Panels, Space, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::shape::SHARE;
use crate::plan::gpu::work::SQUARE;

/// The registers in which a thread has its part of a square of an operand.
const PAIRS: usize = SHARE / 2;

pub struct Products<'a> {
    place: Place<'a>,
    tiles: &'a [OperandTile<'a>],
    /// For each operand that stays in registers: the squares of the strip, by row and then by depth.
    held: Vec<Option<Var>>,
}

impl<'a> Products<'a> {
    /// What is held must have arrived in shared memory.
    pub fn new(writer: &mut Writer, place: Place<'a>, tiles: &'a [OperandTile<'a>]) -> Self {
        let mut hold = |tile: &OperandTile<'_>| {
            let (deep, count) = (tile.operand.squares(), place.shape.tall * tile.operand.squares());
            let held = writer.ir.alloc("held", DType::I32, Space::Local, count * PAIRS);
            for square in 0..count {
                let fragment = load_own(writer, place, tile, (square / deep, square % deep));
                for slot in 0..PAIRS {
                    let pair = writer.get(fragment, slot);
                    writer.set(held, square * PAIRS + slot, pair);
                }
            }
            held
        };
        let held = tiles
            .iter()
            .map(|tile| (place.shape.holds && !tile.operand.streams).then(|| hold(tile)));
        Self { place, tiles, held: held.collect() }
    }

    /// A group starts the products of all scores at once.
    pub fn start_scores(&self, writer: &mut Writer, stage: Expr, queue: &mut Queue) {
        let Place { pass, shape } = self.place;
        for score in &pass.scores {
            let [stays, streams] = score.operands.map(|operand| &self.tiles[operand]);
            let count = shape.tall * shape.wide * SHARE;
            let sums = registers(writer, "scores", count, Scalar::Float(0.0));
            writer.buffers.insert(score.array, sums);
            let Some(right) = streams.panels else { continue };
            let (first, strip) = (writer.exprs.int(0), self.place.team_strip(&mut writer.exprs));
            let held = self.held[score.operands[0]];
            let left = held.unwrap_or_else(|| stays.start_in_panels(writer, first, strip));
            let (columns, depth) = (shape.chunk_columns(), stays.operand.squares() * SQUARE);
            let product = GroupProduct { columns, depth, adds: false, left: stays.panels, right };
            queue.0.push_back(self.start(writer, product, [sums, left], streams, stage));
        }
    }

    /// Scores are finished in order.
    pub fn finish_score(&self, writer: &mut Writer, stage: Expr, score: usize, queue: &mut Queue) {
        let (shape, score) = (self.place.shape, &self.place.pass.scores[score]);
        if shape.groups > 0 {
            return queue.await_first(writer);
        }
        let [stays, streams] = score.operands.map(|operand| &self.tiles[operand]);
        let (held, deep) = (self.held[score.operands[0]], stays.operand.squares());
        let sums = writer.buffers[&score.array];
        for depth in 0..deep {
            let left = Vec::from_iter((0..shape.tall).map(|row| match held {
                Some(held) => at_slot(writer, held, (row * deep + depth) * PAIRS),
                None => load_own(writer, self.place, stays, (row, depth)),
            }));
            for column in 0..shape.wide {
                let line = self.line(writer, streams, stage, column);
                let right = streams.load(writer, line, depth, true);
                self.multiply(writer, sums, (column, shape.wide), &left, right);
            }
        }
    }

    /// Adds to the `sums` of a fold the product of its partner with some `pairs` of weights. A group only starts that.
    pub fn fold(
        &self,
        writer: &mut Writer,
        stage: Expr,
        (fold, pairs): (usize, Var),
        sums: Var,
        queue: &mut Queue,
    ) {
        let Place { pass, shape } = self.place;
        let partner = &self.tiles[pass.folds[fold].partner.expect("it is a product")];
        let squares = partner.operand.squares();
        if let Some(panels) = partner.panels {
            let (columns, depth) = (squares * SQUARE, shape.chunk_columns());
            let right = Panels { transposed: true, ..panels };
            let product = GroupProduct { columns, depth, adds: true, left: None, right };
            return queue.0.push_back(self.start(writer, product, [sums, pairs], partner, stage));
        }
        for depth in 0..shape.wide {
            let left = Vec::from_iter((0..shape.tall).map(|row| {
                let corner = Cell { row: 2 * row, column: 4 * depth };
                at_slot(writer, pairs, corner.slot(shape.wide) / 2)
            }));
            let line = self.line(writer, partner, stage, depth);
            for column in 0..squares {
                let right = partner.load(writer, line, column, false);
                self.multiply(writer, sums, (column, squares), &left, right);
            }
        }
    }

    /// The first line of one square of the chunk.
    fn line(
        &self,
        writer: &mut Writer,
        tile: &OperandTile<'_>,
        stage: Expr,
        square: usize,
    ) -> Expr {
        let exprs = &mut writer.exprs;
        let chunk = self.place.chunk(exprs);
        let line = exprs.linear(&[(chunk, 1)], (square * SQUARE) as i64);
        tile.line(exprs, stage, line)
    }

    /// Starts a group's product with the chunk of `right`. Returns its sums, and how many they are.
    fn start(
        &self,
        writer: &mut Writer,
        product: GroupProduct,
        [sums, left]: [Var; 2],
        right: &OperandTile<'_>,
        stage: Expr,
    ) -> (Var, usize) {
        let chunk = self.place.chunk(&mut writer.exprs);
        let args = vec![sums, left, right.start_in_panels(writer, stage, chunk)];
        writer.ir.push(Stmt::Hopper { op: Hopper::StartProduct(product), args });
        (sums, product.columns / SQUARE * SHARE)
    }

    /// A warp adds to one column of squares, out of so many, the product of each of `left` with `right`.
    fn multiply(
        &self,
        writer: &mut Writer,
        sums: Var,
        (column, squares): (usize, usize),
        left: &[Var],
        right: Var,
    ) {
        for (row, &left) in left.iter().enumerate() {
            let sums = at_slot(writer, sums, (row * squares + column) * SHARE);
            writer.ir.push(Stmt::MatrixMulAdd { dtype: self.place.pass.dtype, sums, left, right });
        }
    }
}

fn at_slot(writer: &mut Writer, registers: Var, slot: usize) -> Var {
    let slot = writer.int(slot);
    writer.ir.offset(registers, slot)
}

/// The sums of a group's products that are under way, oldest first, and how many each has.
#[derive(Default)]
pub struct Queue(VecDeque<(Var, usize)>);

impl Queue {
    fn await_first(&mut self, writer: &mut Writer) {
        let (sums, count) = self.0.pop_front().expect("a product is under way");
        let op = Hopper::AwaitProducts { count, pending: self.0.len().min(Hopper::MOST_PENDING) };
        writer.ir.push(Stmt::Hopper { op, args: vec![sums] });
    }

    pub fn finish(mut self, writer: &mut Writer) {
        while !self.0.is_empty() {
            self.await_first(writer);
        }
    }
}

/// Loads a square of the warp's own strip.
fn load_own(
    writer: &mut Writer,
    place: Place<'_>,
    tile: &OperandTile<'_>,
    (row, depth): (usize, usize),
) -> Var {
    let strip = place.strip(&mut writer.exprs);
    let line = writer.exprs.linear(&[(strip, 1)], (row * SQUARE) as i64);
    tile.load(writer, line, depth, true)
}
