//! Brings the operands of a pass to shared memory, with copies that no thread waits for.

use super::place::Place;
use crate::base::DType;
use crate::index::{Expr, Exprs};
use crate::ir::{Hopper, Panels, Space, Stmt, Var};
use crate::lower::writer::Writer;
use crate::plan::Bindings;
use crate::plan::gpu::panels::{self, VECTOR};
use crate::plan::gpu::sweep::pass::{Factor, OWN};
use crate::plan::gpu::sweep::shape::Source;
use crate::plan::gpu::work::{Lines, SQUARE, SharedTile};

/// An operand's lines in shared memory.
pub struct OperandTile<'a> {
    place: Place<'a>,
    pub operand: Factor,
    source: &'a Source,
    /// How they lie, unless one after the other.
    pub panels: Option<Panels>,
    /// The parameter with its tensor map.
    map: Option<Var>,
}

impl<'a> OperandTile<'a> {
    pub fn new(
        writer: &mut Writer,
        place: Place<'a>,
        operand: Factor,
        source: &'a Source,
        bindings: &Bindings,
    ) -> Self {
        let Place { pass, shape } = place;
        let name = if operand.streams { "streamed" } else { "resident" };
        let tile = writer.ir.alloc(name, pass.dtype, Space::Shared, shape.room(&operand));
        writer.buffers.insert(source.tile, tile);
        let map = source.bulk.as_ref();
        let map =
            map.map(|(map, _)| writer.map_param(pass.dtype, bindings[source.array], map.clone()));
        Self { place, operand, source, panels: shape.panels(&operand), map }
    }

    /// The bytes of one stage.
    pub fn bytes(&self) -> usize {
        self.place.shape.stage_len(&self.operand) * self.place.pass.dtype.size()
    }

    /// All threads start to copy the band's lines, or the current tile's, to a stage.
    pub fn start_copy(&self, writer: &mut Writer, stage: Expr) {
        let (operand, place) = (&self.operand, self.place);
        let (threads, pass) = (place.shape.threads(), place.pass);
        let shape = [place.shape.lines(operand), operand.squares() * SQUARE / VECTOR];
        let mut latest: Option<(Expr, Var)> = None;
        for done in (0..shape[0] * shape[1]).step_by(threads.count()) {
            let exprs = &mut writer.exprs;
            let rank = threads.rank(exprs);
            let vector = exprs.linear(&[(rank, 1)], done as i64);
            let digits = exprs.unflatten(vector, &shape);
            let (within, own) = (digits[0], exprs.linear(&[(digits[1], VECTOR as i64)], 0));
            let (axis, line) = if operand.streams {
                (&pass.columns, place.column_of_tile(exprs, within))
            } else {
                let row = place.row_of_band(exprs, within);
                (&pass.rows, place.clamped(exprs, row))
            };
            let from = exprs.substitute_with(self.source.offset, |position| match position {
                OWN => Some(own),
                _ => (position == axis.position).then_some(line),
            });
            let to = match self.panels {
                Some(panels) => panels::offset(exprs, panels, within, own),
                None => exprs.linear(&[(within, operand.stride() as i64), (own, 1)], 0),
            };
            let exists = exprs.inside(&[line, own], &[axis.len, operand.extent]);
            // One step serves all of a thread's lines, where an offset for each would stay in a register.
            let step = latest.map(|(offset, pointer)| (exprs.sub(from, offset), pointer));
            let pointer = match step.filter(|&(step, _)| exprs.vars(step).is_empty()) {
                Some((step, pointer)) => {
                    let step = writer.index(step);
                    writer.ir.offset(pointer, step)
                }
                None => writer.pointer(self.source.array, from),
            };
            latest = Some((from, pointer));
            let (to, from) = (self.pointer(writer, stage, to), pointer);
            let mask = writer.value(exists);
            writer.ir.push(Stmt::StartCopy { to, from, mask });
        }
    }

    /// One thread has the bulk copy engine bring the current tile to a stage, and report to `signal`.
    pub fn start_bulk_copy(&self, writer: &mut Writer, stage: Expr, signal: Var) {
        let (map, (planned, start)) =
            self.map.zip(self.source.bulk.as_ref()).expect("it has a map");
        let zero = writer.exprs.int(0);
        let line = self.place.column_of_tile(&mut writer.exprs, zero);
        for along in (0..self.operand.squares() * SQUARE).step_by(planned.panels.width) {
            let [along, panel] =
                [along, along * planned.panels.lines].map(|it| writer.exprs.int(it as i64));
            let mut args = vec![self.pointer(writer, stage, panel), map, signal];
            args.extend([along, line, *start].map(|at| writer.value_as(DType::I32, at)));
            writer.ir.push(Stmt::Hopper { op: Hopper::StartBulkCopy, args });
        }
    }

    fn pointer(&self, writer: &mut Writer, stage: Expr, offset: Expr) -> Var {
        let len = self.place.shape.stage_len(&self.operand) as i64;
        let offset = writer.exprs.linear(&[(stage, len), (offset, 1)], 0);
        writer.pointer(self.source.tile, offset)
    }

    /// The start of a `line` whose number is a multiple of 8, for a group's product.
    pub fn start_in_panels(&self, writer: &mut Writer, stage: Expr, line: Expr) -> Var {
        let width = self.panels.expect("it lies in panels").width;
        let offset = writer.exprs.linear(&[(line, width as i64)], 0);
        self.pointer(writer, stage, offset)
    }

    /// The number of a `line` of a stage, among those of all stages.
    pub fn line(&self, exprs: &mut Exprs, stage: Expr, line: Expr) -> Expr {
        exprs.linear(&[(stage, self.place.shape.lines(&self.operand) as i64), (line, 1)], 0)
    }

    /// Loads the square that starts at `line`, and is number `square` along it. `along_lines` says
    /// whether the product's depth runs along the lines.
    pub fn load(&self, writer: &mut Writer, line: Expr, square: usize, along_lines: bool) -> Var {
        let [start, own] = [0, square * SQUARE].map(|it| writer.exprs.int(it as i64));
        let (tile, lines) = (self.source.tile, Lines::Padded(self.operand.stride()));
        let tile = SharedTile { tile, size: SQUARE, depth_last: along_lines, start, lines };
        // What streams is the right operand of every product.
        tile.load_square(
            writer,
            self.place.shape.threads(),
            self.operand.streams.into(),
            if along_lines { [line, own] } else { [own, line] },
        )
    }
}
