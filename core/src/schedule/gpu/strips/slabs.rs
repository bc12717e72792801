//! Brings the operands of a pass to shared memory, with copies that no thread waits for.

use super::pass::{OWN, Operand, Pass};
use super::place::{Place, THREADS};
use super::shape::TILE;
use crate::base::{IdVec, Result};
use crate::index::{ArrayId, Expr, Formula, Node};
use crate::ir::{Space, Stmt, Var};
use crate::schedule::gpu::Gpu;
use crate::schedule::gpu::multiply::{self, SQUARE};
use crate::schedule::gpu::packed::Packed;
use crate::schedule::nest::stride_along;
use crate::schedule::writer::Writer;
use crate::schedule::{Binding, Schedule};

/// The elements that one copy moves.
const VECTOR: usize = 8;

/// The array and offset of an operand that is read as it is, in whole aligned vectors.
fn source(formula: &mut Formula, operand: &Operand) -> Option<(ArrayId, Expr)> {
    let Node::Load { array, indices, .. } = formula.exprs.node(operand.value).clone() else {
        return None;
    };
    let offset = formula.exprs.flatten(&indices, &formula.shape(array));
    let (inside, exprs) = (formula.inside(array, &indices), &formula.exprs);
    let sum = exprs.as_sum(offset);
    let is_aligned = |&(term, factor): &(Expr, i64)| {
        factor % VECTOR as i64 == 0 || exprs.as_var(term) == Some(OWN)
    };
    let is_plain = exprs.is(inside, true)
        && !exprs.reads_memory(offset)
        && stride_along(exprs, offset, OWN) == Some(1)
        && operand.width.is_multiple_of(VECTOR)
        && sum.constant % VECTOR as i64 == 0
        && sum.terms.iter().all(is_aligned);
    is_plain.then_some((array, offset))
}

/// Adds a launch for each operand that must be computed, rounded or padded first. It is then computed
/// once, and not by every block.
pub fn pack(
    schedule: &mut Schedule,
    name: &str,
    pass: &mut Pass,
    bindings: &mut IdVec<ArrayId, Binding>,
    gpu: Gpu,
) -> Result<()> {
    let (formula, dtype) = (&mut pass.formula, pass.dtype);
    for operand in &mut pass.operands {
        if source(formula, operand).is_some_and(|(array, _)| formula.arrays[array].dtype == dtype) {
            continue;
        }
        let used = formula.exprs.vars(operand.value);
        let axes = pass.batch.iter().chain(&pass.outer).chain([&pass.rows, &pass.columns]);
        let axes = axes.filter(|axis| used.contains(axis.position));
        let width = operand.width.next_multiple_of(VECTOR);
        let axes: Vec<_> =
            axes.map(|axis| (axis.position, axis.longest())).chain([(OWN, width)]).collect();

        let (own, end) = (formula.exprs.index(OWN, width), formula.exprs.int(operand.width as i64));
        let value = formula.exprs.substitute(operand.value, &[own]);
        let exists = formula.exprs.less(own, end);
        let value = formula.exprs.guarded(exists, value);
        let packed = Packed::new(formula, value, &axes, dtype);
        packed.launch(schedule, name, bindings, gpu)?;
        *operand = Operand { value: packed.load, width, ..*operand };
    }
    Ok(())
}

/// An operand's lines in shared memory.
pub struct Slab {
    pub operand: Operand,
    tile: ArrayId,
    source: (ArrayId, Expr),
}

impl Slab {
    /// `formula` is a copy of the pass's, whose operands have been [packed](pack).
    pub fn new(formula: &mut Formula, operand: Operand) -> Self {
        let source = source(formula, &operand).expect("a packed operand is plain");
        let like = formula.arrays[source.0].clone();
        Self { operand, tile: formula.declare(&like.name, like.dtype, Vec::new()), source }
    }

    pub fn allocate(&self, writer: &mut Writer, place: Place<'_>) {
        let len = place.shape.lines(&self.operand) * self.operand.stride();
        let name = if self.operand.streams { "streamed" } else { "resident" };
        let tile = writer.ir.alloc(name, place.pass.dtype, Space::Shared, len);
        writer.buffers.insert(self.tile, tile);
    }

    /// Starts to copy the band's lines, or the current tile's, to the lines from `first` on.
    pub fn start_copy(&self, writer: &mut Writer, place: Place<'_>, first: Expr) {
        let (operand, pass) = (&self.operand, place.pass);
        let lines = if operand.streams { TILE } else { place.shape.block_rows() };
        let shape = [lines, operand.squares() * SQUARE / VECTOR];
        for done in (0..shape[0] * shape[1]).step_by(THREADS.count()) {
            let exprs = &mut writer.exprs;
            let rank = THREADS.rank(exprs);
            let vector = exprs.linear(&[(rank, 1)], done as i64);
            let digits = exprs.unflatten(vector, &shape);
            let (within, own) = (digits[0], exprs.linear(&[(digits[1], VECTOR as i64)], 0));
            let (axis, line) = if operand.streams {
                (&pass.columns, place.column_of_tile(exprs, within))
            } else {
                let row = place.row_of_band(exprs, within);
                (&pass.rows, place.clamped(exprs, row))
            };
            let from = exprs.substitute_with(self.source.1, |position| match position {
                OWN => Some(own),
                _ => (position == axis.position).then_some(line),
            });
            let (stride, width) = (operand.stride() as i64, exprs.int(operand.width as i64));
            let to = exprs.linear(&[(first, stride), (within, stride), (own, 1)], 0);
            let exists = exprs.inside(&[line, own], &[axis.len, width]);
            let (to, from) = (writer.pointer(self.tile, to), writer.pointer(self.source.0, from));
            let mask = writer.value(exists);
            writer.ir.push(Stmt::StartCopy { to, from, mask });
        }
    }

    /// Loads the square that starts at `line`, and is number `square` along it. `along_lines` says
    /// whether the product's depth runs along the lines.
    pub fn load(&self, writer: &mut Writer, line: Expr, square: usize, along_lines: bool) -> Var {
        let (stride, own) = (self.operand.stride(), writer.exprs.int((square * SQUARE) as i64));
        let slab =
            multiply::Operand { tile: self.tile, size: SQUARE, depth_last: along_lines, stride };
        // What streams is the right operand of every product.
        slab.load_square(
            writer,
            THREADS,
            self.operand.streams.into(),
            if along_lines { [line, own] } else { [own, line] },
        )
    }
}
