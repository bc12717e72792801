//! Writes the loop over tiles. Each *turn* starts the copies of a later one, and multiplies its own.

use super::chunks::Chunks;
use super::columns::Columns;
use super::operands::OperandTile;
use super::place::{Place, Point, TURN, registers};
use super::products::Products;
use super::ring::{Ring, await_copies};
use crate::base::{BinaryOp, Scalar};
use crate::index::Expr;
use crate::ir::{LoopKind, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::shape::SHARE;

/// Returns the registers of each fold.
pub fn write<'a>(writer: &mut Writer, place: Place<'a>, tiles: &'a [OperandTile<'a>]) -> Vec<Var> {
    let (Place { pass, shape }, zero) = (place, writer.exprs.int(0));
    // The passes cannot tell that threads copy to different places in a panel.
    writer.count_to("once", LoopKind::Private, 1, |writer, _| {
        let staying = tiles.iter().filter(|tile| !tile.operand.streams);
        staying.for_each(|tile| tile.start_copy(writer, zero));
    });
    let steps = Steps::new(writer, place, tiles);
    steps.fill_pipeline(writer);
    let totals = Vec::from_iter(pass.folds.iter().map(|fold| {
        let squares = fold.partner.map(|partner| pass.operands[partner].squares());
        let count = squares.map_or(place.rows(), |squares| shape.tall * squares * SHARE);
        registers(writer, "totals", count, fold.op.identity(writer.exprs.kind(fold.weight)))
    }));
    if let Some(top) = pass.maximum {
        let shown = registers(writer, "shown", place.rows(), Scalar::Float(0.0));
        writer.buffers.insert(pass.folds[top].target, shown);
    }
    for &value in &pass.weighing.of_rows {
        for row in 0..place.rows() {
            let value = Point::in_row(&mut writer.exprs, pass, row).of(&mut writer.exprs, value);
            writer.value(value);
        }
    }
    if shape.holds || shape.groups > 0 {
        await_copies(writer, shape);
    }
    let products = Products::new(writer, place, tiles);
    steps.run(writer, &Chunks { place, products, columns: &steps.columns, totals: &totals });
    // A block with no tile has still started to copy what stays.
    writer.ir.push(Stmt::AwaitCopies { pending: 0 });
    totals
}

struct Steps<'a> {
    place: Place<'a>,
    ring: Ring<'a>,
    columns: Columns<'a>,
    /// The step of the block's first turn, and how many turns it has.
    first: Expr,
    turns: Expr,
}

impl<'a> Steps<'a> {
    fn new(writer: &mut Writer, place: Place<'a>, tiles: &'a [OperandTile<'a>]) -> Self {
        let exprs = &mut writer.exprs;
        let (steps, share) = (place.steps(exprs), place.share(exprs));
        let each = exprs.parts(steps, place.shape.shares);
        let first = exprs.mul(share, each);
        let left = exprs.sub(steps, first);
        let turns = exprs.binary(BinaryOp::Min, each, left);
        Self {
            place,
            ring: Ring::new(writer, place, tiles),
            columns: Columns::new(writer, place),
            first,
            turns,
        }
    }

    /// How many turns lie between the start of a copy and its use.
    fn ahead(&self) -> usize {
        self.place.shape.stages - 1
    }

    /// Whether the block has work on `turn`, given whether there is such a turn.
    fn is_due(&self, writer: &mut Writer, turn: Expr, exists: Expr) -> Var {
        let exprs = &mut writer.exprs;
        let (step, is_due) = (exprs.add(self.first, turn), self.place.tile_is_due(exprs));
        // A mask's data may be read only for a step that there is.
        let tested = if exprs.reads_memory(is_due) { exprs.guarded(exists, step) } else { step };
        let is_due = exprs.and(exists, is_due);
        writer.scoped(|writer| {
            self.place.enter_step(writer, tested);
            writer.value(is_due)
        })
    }

    fn may_be_due(&self, writer: &mut Writer, turn: Expr) -> Var {
        let exists = writer.exprs.less(turn, self.turns);
        self.is_due(writer, turn, exists)
    }

    fn fill(&self, writer: &mut Writer, turn: Expr) {
        let step = writer.exprs.add(self.first, turn);
        self.place.enter_step(writer, step);
        self.ring.fill(writer, turn);
    }

    /// Does for the first turns what earlier ones would have.
    fn fill_pipeline(&self, writer: &mut Writer) {
        writer.count_to("once", LoopKind::Private, 1, |writer, _| {
            for turn in 0..self.ahead() {
                let turn = writer.exprs.int(turn as i64);
                let copies = self.may_be_due(writer, turn);
                writer.when(copies, |writer| self.fill(writer, turn));
            }
            let turn = writer.exprs.int(0);
            let multiplies = self.may_be_due(writer, turn);
            writer.when(multiplies, |writer| {
                let fetched = self.columns.fetch(writer, self.first);
                self.columns.store(writer, [self.first, turn], &fetched);
            });
        });
    }

    fn run(&self, writer: &mut Writer, chunks: &Chunks<'_>) {
        let (place, end) = (self.place, writer.index(self.turns));
        let start = writer.ir.int_like(end, 0);
        writer.count("turn", LoopKind::Private, start, end, |writer, turn| {
            writer.bind(TURN, turn);
            let exprs = &mut writer.exprs;
            let (most, always) = (place.shape.steps(exprs, place.pass), exprs.bool(true));
            let turn = exprs.var(TURN, most);
            let [next, filled] = [1, self.ahead()].map(|it| exprs.linear(&[(turn, 1)], it as i64));
            let last = exprs.linear(&[(self.turns, 1)], -1);
            let following = exprs.binary(BinaryOp::Min, next, last);
            let [step, following] = [turn, following].map(|it| exprs.add(self.first, it));

            let (copies, multiplies) =
                (self.may_be_due(writer, filled), self.is_due(writer, turn, always));
            let mut has_work = writer.ir.binary(BinaryOp::Or, copies, multiplies);
            if !self.columns.is_empty() {
                let prepares = self.may_be_due(writer, next);
                has_work = writer.ir.binary(BinaryOp::Or, has_work, prepares);
            }
            writer.when(has_work, |writer| {
                self.ring.start_turn(writer);
                writer.when(copies, |writer| self.fill(writer, filled));
                let fetched = self.columns.fetch(writer, following);
                writer.when(multiplies, |writer| {
                    place.enter_step(writer, step);
                    let stage = self.ring.take(writer, turn);
                    chunks.write(writer, stage, turn);
                });
                self.columns.store(writer, [following, next], &fetched);
            });
        });
    }
}
