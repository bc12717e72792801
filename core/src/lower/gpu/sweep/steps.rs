//! Writes the loop over tiles, and that over the chunks of each.

use super::operands::OperandTile;
use super::place::{CHUNK, Place, Point, STEP, registers};
use super::products::Products;
use super::ring::{Ring, await_copies};
use super::weights;
use crate::base::{BinaryOp, Scalar};
use crate::index::Expr;
use crate::ir::{Hopper, LoopKind, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::shape::SHARE;

pub struct Steps<'a> {
    place: Place<'a>,
    ring: Ring<'a>,
    products: Products<'a>,
    /// The registers of each fold.
    pub totals: Vec<Var>,
}

impl<'a> Steps<'a> {
    pub fn start(writer: &mut Writer, place: Place<'a>, tiles: &'a [OperandTile<'a>]) -> Self {
        let (Place { pass, shape }, mut totals) = (place, Vec::new());
        let first = writer.exprs.int(0);
        // The passes cannot tell that threads copy to different places in a panel.
        writer.count_to("once", LoopKind::Private, 1, |writer, _| {
            let staying = tiles.iter().filter(|tile| !tile.operand.streams);
            staying.for_each(|tile| tile.start_copy(writer, first));
        });
        let ring = Ring::new(writer, place, tiles);
        for fold in &pass.folds {
            let count = fold.partner.map_or(place.rows(), |partner| {
                shape.tall * pass.operands[partner].squares() * SHARE
            });
            let identity = fold.op.identity(writer.exprs.kind(fold.weight));
            totals.push(registers(writer, "totals", count, identity));
        }
        if let Some(top) = pass.maximum {
            let shown = registers(writer, "shown", place.rows(), Scalar::Float(0.0));
            writer.buffers.insert(pass.folds[top].target, shown);
        }
        for load in pass.side_loads(false) {
            for row in 0..place.rows() {
                let load = Point::in_row(&mut writer.exprs, pass, row).of(&mut writer.exprs, load);
                writer.value(load);
            }
        }
        if shape.holds || shape.groups > 0 {
            await_copies(writer, shape);
        }
        let products = Products::new(writer, place, tiles);
        // The bulk copy engine may overwrite what has just been read into registers.
        if shape.holds && shape.groups > 0 {
            writer.ir.push(Stmt::Hopper { op: Hopper::Publish, args: Vec::new() });
        }
        Self { place, ring, products, totals }
    }

    /// Each turn starts the copies of one step, and multiplies the step whose copies were started earliest.
    pub fn run(&self, writer: &mut Writer) {
        let (place, exprs) = (self.place, &mut writer.exprs);
        let (steps, ahead) = (place.shape.steps(exprs, place.pass), place.shape.stages as i64 - 1);
        let each = exprs.parts(steps, place.shape.shares);
        let turns = exprs.linear(&[(each, 1)], ahead);
        let end = writer.index(turns);
        let start = writer.ir.int_like(end, 0);
        writer.count("step", LoopKind::Private, start, end, |writer, turn| {
            writer.bind(STEP, turn);
            let [(next, copies), (current, multiplies)] = [0, -ahead].map(|lag| {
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
                self.ring.start_turn(writer);
                writer.when(copies, |writer| {
                    place.enter_step(writer, next);
                    self.ring.fill(writer, next);
                });
                writer.when(multiplies, |writer| {
                    place.enter_step(writer, current);
                    let stage = self.ring.take(writer, current);
                    self.chunks(writer, stage);
                });
            });
        });
        // A block with no tile has still started to copy what stays.
        writer.ir.push(Stmt::AwaitCopies { pending: 0 });
    }

    fn chunks(&self, writer: &mut Writer, stage: Expr) {
        let (place, shape) = (self.place, self.place.shape);
        let count = shape.tile() / shape.chunk_columns();
        writer.count_to("chunk", LoopKind::Serial, count, |writer, chunk| {
            writer.bind(CHUNK, chunk);
            let is_due = place.chunk_is_due(&mut writer.exprs);
            writer.provided(is_due, |writer| {
                for load in place.pass.side_loads(true) {
                    for cell in Place::cells(0, shape.wide) {
                        let exprs = &mut writer.exprs;
                        let load = Point::in_chunk(exprs, place, cell).of(exprs, load);
                        writer.value(load);
                    }
                }
                self.products.scores(writer, stage);
                let weights = weights::write(writer, place, &self.totals);
                self.products.fold(writer, stage, &weights, &self.totals);
            });
        });
    }
}
