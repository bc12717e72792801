//! The stages of shared memory, which the tiles that stream take in turn.

use super::operands::OperandTile;
use super::place::{Place, STAGE};
use crate::base::{BinaryOp, DType};
use crate::index::Expr;
use crate::ir::{Hopper, Space, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::shape::Shape;

pub struct Ring<'a> {
    place: Place<'a>,
    tiles: Vec<&'a OperandTile<'a>>,
    /// If the bulk copy engine fills it.
    engine: Option<Engine>,
}

struct Engine {
    /// One for each stage, of which a phase ends whenever that is full.
    signals: Var,
    /// How many tiles have been asked for, and how many taken, if a mask makes that fewer than the turns.
    counts: Option<Var>,
}

const FILLED: usize = 0;
const TAKEN: usize = 1;

impl<'a> Ring<'a> {
    /// A barrier must come before the first tile is taken.
    pub fn new(writer: &mut Writer, place: Place<'a>, tiles: &'a [OperandTile<'a>]) -> Self {
        let (shape, tiles) = (place.shape, tiles.iter().filter(|tile| tile.operand.streams));
        let engine = (shape.groups > 0).then(|| {
            let signals = writer.ir.alloc("signals", DType::I64, Space::Shared, shape.stages);
            in_one_thread(writer, shape, |writer| {
                for stage in 0..shape.stages {
                    let stage = writer.int(stage);
                    let args = vec![writer.ir.offset(signals, stage)];
                    writer.ir.push(Stmt::Hopper { op: Hopper::OpenSignal, args });
                }
            });
            let is_due = place.tile_is_due(&mut writer.exprs);
            let counts = (!writer.exprs.is(is_due, true)).then(|| {
                let (counts, zero) =
                    (writer.ir.alloc("counts", DType::I32, Space::Local, 2), writer.int(0));
                [FILLED, TAKEN].into_iter().for_each(|slot| writer.set(counts, slot, zero));
                counts
            });
            Engine { signals, counts }
        });
        Self { place, tiles: tiles.collect(), engine }
    }

    /// After this, no thread still reads the stage that is filled next.
    pub fn start_turn(&self, writer: &mut Writer) {
        match self.engine {
            Some(_) => writer.ir.push(Stmt::Barrier),
            None => await_copies(writer, self.place.shape),
        }
    }

    /// Starts to copy the tiles of `turn`, whose step has been entered.
    pub fn fill(&self, writer: &mut Writer, turn: Expr) {
        let Some(engine) = &self.engine else {
            let stage = writer.exprs.remainder(turn, self.place.shape.stages as i64);
            return self.tiles.iter().for_each(|tile| tile.start_copy(writer, stage));
        };
        let (stage, signal, _) = self.advance(writer, engine, FILLED, turn);
        in_one_thread(writer, self.place.shape, |writer| {
            let bytes = self.tiles.iter().map(|tile| tile.bytes()).sum();
            writer.ir.push(Stmt::Hopper { op: Hopper::Expect { bytes }, args: vec![signal] });
            self.tiles.iter().for_each(|tile| tile.start_bulk_copy(writer, stage, signal));
        });
    }

    /// The stage that has the tiles of `turn`, once they are there.
    pub fn take(&self, writer: &mut Writer, turn: Expr) -> Expr {
        let Some(engine) = &self.engine else {
            return writer.exprs.remainder(turn, self.place.shape.stages as i64);
        };
        let (stage, signal, parity) = self.advance(writer, engine, TAKEN, turn);
        writer.ir.push(Stmt::Hopper { op: Hopper::AwaitSignal, args: vec![signal, parity] });
        stage
    }

    /// Counts one more tile. Returns its stage, the signal of that, and the parity of its phase.
    fn advance(
        &self,
        writer: &mut Writer,
        engine: &Engine,
        counter: usize,
        turn: Expr,
    ) -> (Expr, Var, Var) {
        let stages = self.place.shape.stages;
        let count = match engine.counts {
            Some(counts) => {
                let count = writer.get(counts, counter);
                let next = writer.ir.binary_int(BinaryOp::Add, count, 1);
                let next = writer.ir.binary_int(BinaryOp::Rem, next, 2 * stages as i64);
                writer.set(counts, counter, next);
                count
            }
            None => {
                let count = writer.exprs.remainder(turn, 2 * stages as i64);
                writer.value_as(DType::I32, count)
            }
        };
        let [stage, parity] =
            [BinaryOp::Rem, BinaryOp::Div].map(|op| writer.ir.binary_int(op, count, stages as i64));
        let signal = writer.ir.offset(engine.signals, stage);
        writer.bind(STAGE, stage);
        (writer.exprs.index(STAGE, stages), signal, parity)
    }
}

fn in_one_thread(writer: &mut Writer, shape: Shape, body: impl FnOnce(&mut Writer)) {
    let (rank, first) = (shape.threads().rank(&mut writer.exprs), writer.exprs.int(0));
    let leads = writer.exprs.equal(rank, first);
    writer.provided(leads, body);
}

/// After this, all that threads have started to copy can be read, and no thread still reads what came before.
pub fn await_copies(writer: &mut Writer, shape: Shape) {
    writer.ir.push(Stmt::AwaitCopies { pending: 0 });
    if shape.groups > 0 {
        writer.ir.push(Stmt::Hopper { op: Hopper::Publish, args: Vec::new() });
    }
    writer.ir.push(Stmt::Barrier);
}
