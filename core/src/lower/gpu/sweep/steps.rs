//! Writes the loop over tiles, and the products of each chunk.

use super::operands::OperandTile;
use super::place::{CHUNK, Cell, Place, Point, STEP, registers};
use super::weights;
use crate::base::{BinaryOp, Scalar};
use crate::index::{Expr, Node};
use crate::ir::{LoopKind, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::shape::{SHARE, TILE};
use crate::plan::gpu::work::SQUARE;

pub struct Steps<'a> {
    pub place: Place<'a>,
    pub tiles: Vec<OperandTile>,
    /// The registers of each fold.
    pub totals: Vec<Var>,
    /// For each operand, the squares of the strip that stay in registers, by row and then by depth.
    pub held: Vec<Vec<Var>>,
}

impl Steps<'_> {
    pub fn start(&mut self, writer: &mut Writer) {
        let Place { pass, shape } = self.place;
        let first = writer.exprs.int(0);
        for tile in &self.tiles {
            tile.allocate(writer, self.place);
            if !tile.operand.streams {
                tile.start_copy(writer, self.place, first);
            }
        }
        for fold in &pass.folds {
            let count = fold.partner.map_or(self.place.rows(), |partner| {
                shape.tall * pass.operands[partner].squares() * SHARE
            });
            let identity = fold.op.identity(writer.exprs.kind(fold.weight));
            self.totals.push(registers(writer, "totals", count, identity));
        }
        if let Some(top) = pass.maximum {
            let shown = registers(writer, "shown", self.place.rows(), Scalar::Float(0.0));
            writer.buffers.insert(pass.folds[top].target, shown);
        }
        for load in self.side_loads(writer, false) {
            for row in 0..self.place.rows() {
                let load = Point::in_row(&mut writer.exprs, pass, row).of(&mut writer.exprs, load);
                writer.value(load);
            }
        }
        if shape.holds {
            await_copies(writer);
        }
        for tile in &self.tiles {
            let count =
                if shape.holds && !tile.operand.streams { tile.operand.squares() } else { 0 };
            let squares = (0..shape.tall).flat_map(|row| (0..count).map(move |depth| (row, depth)));
            self.held.push(squares.map(|at| load_own(writer, self.place, tile, at)).collect());
        }
    }

    /// The weights' reads of inputs that are the same for all rows, or else for the whole sweep. They
    /// are made early, so that a product hides the wait for them.
    fn side_loads(&self, writer: &Writer, of_columns: bool) -> Vec<Expr> {
        let (pass, exprs) = (self.place.pass, &writer.exprs);
        let mut loads = exprs.reachable(&pass.weights());
        loads.retain(|&load| {
            let (vars, node) = (exprs.vars(load), exprs.node(load));
            matches!(node, Node::Load { array, .. } if pass.formula.inputs.contains(array))
                && vars.meets(pass.swept()) == of_columns
                && !(of_columns && vars.contains(pass.rows.position))
        });
        loads
    }

    /// Each turn starts the copies of one step, and multiplies those of the step before.
    pub fn run(&self, writer: &mut Writer) {
        let (place, exprs) = (self.place, &mut writer.exprs);
        let steps = place.pass.steps(exprs);
        let each = exprs.parts(steps, place.shape.shares);
        let turns = exprs.linear(&[(each, 1)], 1);
        let end = writer.index(turns);
        let start = writer.ir.int_like(end, 0);
        writer.count("step", LoopKind::Private, start, end, |writer, turn| {
            writer.bind(STEP, turn);
            let [(next, copies), (current, multiplies)] = [0, -1].map(|lag| {
                let exprs = &mut writer.exprs;
                let (turn, share) = (exprs.var(STEP, turns), place.share(exprs));
                let own = exprs.linear(&[(turn, 1)], lag);
                let first = exprs.mul(share, each);
                let step = exprs.add(first, own);
                let conditions =
                    [exprs.inside(&[own, step], &[each, steps]), place.tile_is_due(exprs)];
                let is_due = exprs.all(conditions);
                // A mask's data may be read only for a step that there is.
                let tested = match exprs.reads_memory(is_due) {
                    true => exprs.guarded(conditions[0], step),
                    false => step,
                };
                writer.scoped(|writer| {
                    place.enter_step(writer, tested);
                    (step, writer.value(is_due))
                })
            });
            let has_work = writer.ir.binary(BinaryOp::Or, copies, multiplies);
            writer.when(has_work, |writer| {
                await_copies(writer);
                writer.when(copies, |writer| {
                    let first = self.enter(writer, next);
                    let streamed = self.tiles.iter().filter(|tile| tile.operand.streams);
                    streamed.for_each(|tile| tile.start_copy(writer, place, first));
                });
                writer.when(multiplies, |writer| {
                    let first = self.enter(writer, current);
                    self.chunks(writer, first);
                });
            });
        });
        // A block with no tile has still started to copy what stays.
        writer.ir.push(Stmt::AwaitCopies);
    }

    /// Enters a step, and returns the first of its lines in each tile.
    fn enter(&self, writer: &mut Writer, step: Expr) -> Expr {
        self.place.enter_step(writer, step);
        let half = writer.exprs.remainder(step, 2);
        writer.exprs.linear(&[(half, TILE as i64)], 0)
    }

    fn chunks(&self, writer: &mut Writer, first: Expr) {
        let (place, count) = (self.place, TILE / self.place.shape.chunk_columns());
        writer.count_to("chunk", LoopKind::Serial, count, |writer, chunk| {
            writer.bind(CHUNK, chunk);
            let (chunk, is_due) =
                (place.chunk(&mut writer.exprs), place.chunk_is_due(&mut writer.exprs));
            let line = |square: usize| (square * SQUARE) as i64;
            let lines: Vec<_> = (0..place.shape.wide)
                .map(|square| writer.exprs.linear(&[(first, 1), (chunk, 1)], line(square)))
                .collect();
            writer.provided(is_due, |writer| {
                for load in self.side_loads(writer, true) {
                    for cell in Place::cells(0, place.shape.wide) {
                        let exprs = &mut writer.exprs;
                        let load = Point::in_chunk(exprs, place, cell).of(exprs, load);
                        writer.value(load);
                    }
                }
                self.scores(writer, &lines);
                let weights = weights::write(writer, place, &self.totals);
                self.products(writer, &lines, &weights);
            });
        });
    }

    /// `lines` has the first line of each square of the chunk.
    fn scores(&self, writer: &mut Writer, lines: &[Expr]) {
        let Place { pass, shape } = self.place;
        for score in &pass.scores {
            let sums =
                registers(writer, "scores", shape.tall * shape.wide * SHARE, Scalar::Float(0.0));
            writer.buffers.insert(score.array, sums);
            let [stays, streams] = score.operands.map(|operand| &self.tiles[operand]);
            let (held, deep) = (&self.held[score.operands[0]], stays.operand.squares());
            for depth in 0..deep {
                let left = Vec::from_iter((0..shape.tall).map(|row| match shape.holds {
                    true => held[row * deep + depth],
                    false => load_own(writer, self.place, stays, (row, depth)),
                }));
                for (column, &line) in lines.iter().enumerate() {
                    let right = streams.load(writer, line, depth, true);
                    self.multiply(writer, sums, (column, shape.wide), &left, right);
                }
            }
        }
    }

    /// `weights` has the pairs of each fold that is a product.
    fn products(&self, writer: &mut Writer, lines: &[Expr], weights: &[Option<Var>]) {
        let Place { pass, shape } = self.place;
        for ((fold, &sums), &pairs) in pass.folds.iter().zip(&self.totals).zip(weights) {
            let Some((partner, pairs)) = fold.partner.zip(pairs) else { continue };
            let (partner, squares) = (&self.tiles[partner], pass.operands[partner].squares());
            for (depth, &line) in lines.iter().enumerate() {
                let left = Vec::from_iter((0..shape.tall).map(|row| {
                    let corner = Cell { row: 2 * row, column: 4 * depth };
                    let first = writer.int(corner.slot(shape.wide) / 2);
                    writer.ir.offset(pairs, first)
                }));
                for column in 0..squares {
                    let right = partner.load(writer, line, column, false);
                    self.multiply(writer, sums, (column, squares), &left, right);
                }
            }
        }
    }

    /// Adds to one column of squares, out of so many, the product of each of `left` with `right`.
    fn multiply(
        &self,
        writer: &mut Writer,
        sums: Var,
        (column, squares): (usize, usize),
        left: &[Var],
        right: Var,
    ) {
        for (row, &left) in left.iter().enumerate() {
            let first = writer.int((row * squares + column) * SHARE);
            let sums = writer.ir.offset(sums, first);
            writer.ir.push(Stmt::MatrixMulAdd { dtype: self.place.pass.dtype, sums, left, right });
        }
    }
}

/// Loads a square of the warp's own strip.
fn load_own(
    writer: &mut Writer,
    place: Place<'_>,
    tile: &OperandTile,
    (row, depth): (usize, usize),
) -> Var {
    let strip = place.strip(&mut writer.exprs);
    let line = writer.exprs.linear(&[(strip, 1)], (row * SQUARE) as i64);
    tile.load(writer, line, depth, true)
}

/// After this, all copies so far can be read, and no thread still reads the tile before them.
fn await_copies(writer: &mut Writer) {
    writer.ir.push(Stmt::AwaitCopies);
    writer.ir.push(Stmt::Barrier);
}
