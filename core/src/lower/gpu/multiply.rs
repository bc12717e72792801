//! Multiplies two blocks in shared memory: f32 and f64 with each thread's own arithmetic, and 16-bit floats on
//! the tensor cores, by single warps or by groups of them.

use std::ops::Range;

use crate::base::DType;
use crate::index::{Expr, Exprs};
use crate::ir::{
    GROUP_ROWS, GROUP_WARPS, GroupProduct, Hopper, LoopKind, Space, Stmt, Var, WARP_SIZE,
};
use crate::lower::writer::Writer;
use crate::plan::gpu::layout::{FREE, Threads};
use crate::plan::gpu::work::{Multiplier, SQUARE, SharedTile};

/// The variable of the step along a block's depth. It follows those of the product.
const STEP: usize = FREE + 6;

/// Without tensor cores, the threads of a block form a square with this side.
const GRID: usize = 16;
const WARP: usize = WARP_SIZE as usize;

impl SharedTile {
    /// Loads the square at `corner`, as the left (0) or the right operand. Each thread points at one of
    /// the 8 lines of one of its quarters.
    pub fn load_square(
        &self,
        writer: &mut Writer,
        threads: Threads,
        side: usize,
        corner: [Expr; 2],
    ) -> Var {
        let exprs = &mut writer.exprs;
        let rank = threads.rank(exprs);
        let lane = exprs.remainder(rank, WARP as i64);
        let digits = exprs.unflatten(lane, &[2, 2, 8]);
        let corner = [(corner[0], digits[1 - side]), (corner[1], digits[side])];
        let mut corner = corner.map(|(first, half)| exprs.linear(&[(first, 1), (half, 8)], 0));
        let across_lines = usize::from(!self.depth_last);
        corner[across_lines] = exprs.add(corner[across_lines], digits[2]);
        let offset = self.offset(exprs, corner);
        let line = writer.pointer(self.tile, offset);
        let fragment = writer.ir.alloc("fragment", DType::I32, Space::Local, 4);
        writer.ir.push(Stmt::LoadMatrix { fragment, line, transposed: !self.depth_last });
        fragment
    }

    /// Without tensor cores, how many neighbouring rows or columns a thread takes, so that one load brings them.
    fn run(&self) -> usize {
        if self.depth_last { 1 } else { (self.size / GRID).min(4) }
    }

    /// Without tensor cores, the row or column that is a thread's `nth`.
    fn own(&self, exprs: &mut Exprs, thread: Expr, nth: usize) -> Expr {
        let run = self.run();
        exprs.linear(&[(thread, run as i64)], (nth / run * run * GRID + nth % run) as i64)
    }
}

/// Some of a thread's sums that are neighbours in a row of the patch.
pub struct Piece {
    pub slots: Range<usize>,
    /// The row and column of the first.
    pub place: [Expr; 2],
    /// False in a thread that only repeats the work of another.
    pub is_own: Expr,
}

impl Multiplier {
    pub fn is_grouped(&self) -> bool {
        self.operands[0].panels().is_some()
    }

    /// How many threads or, with tensor cores, warps lie along the rows and along the columns.
    fn workers(&self) -> [usize; 2] {
        if !self.takes_tensor_cores() {
            return [GRID; 2];
        }
        let [rows, columns] = self.operands.each_ref().map(|operand| operand.size / SQUARE);
        let warps = self.threads.count() / WARP;
        if self.is_grouped() {
            return [rows, warps / rows];
        }
        let wide = columns.min(warps / rows.min(4));
        [rows.min(warps / wide), wide]
    }

    /// How many elements or, with tensor cores, squares each worker takes along the rows and the columns.
    fn shares(&self) -> [usize; 2] {
        let unit = if !self.takes_tensor_cores() { 1 } else { SQUARE };
        [0, 1].map(|side| self.operands[side].size / self.workers()[side] / unit)
    }

    /// The running thread's worker along the rows and the columns, and whether no earlier one is the
    /// same.
    fn worker(&self, exprs: &mut Exprs) -> ([Expr; 2], Expr) {
        let (rank, [tall, wide]) = (self.threads.rank(exprs), self.workers());
        let number = exprs.quotient(rank, if !self.takes_tensor_cores() { 1 } else { WARP as i64 });
        if self.is_grouped() {
            let place = [exprs.remainder(number, tall as i64), exprs.quotient(number, tall as i64)];
            return (place, exprs.bool(true));
        }
        let (row, all) = (exprs.quotient(number, wide as i64), exprs.int((tall * wide) as i64));
        let place = [exprs.remainder(row, tall as i64), exprs.remainder(number, wide as i64)];
        (place, exprs.less(number, all))
    }

    /// The sums that each thread keeps.
    pub fn sums(&self) -> usize {
        let [rows, columns] = self.shares();
        rows * columns * if !self.takes_tensor_cores() { 1 } else { SQUARE * SQUARE / WARP }
    }

    /// Adds the product of the blocks to `sums`.
    pub fn multiply(&self, writer: &mut Writer, sums: Var) {
        if self.is_grouped() {
            return self.multiply_in_groups(writer, sums);
        }
        let step = Self::step(self.dtype);
        writer.count_to("step", LoopKind::Serial, self.depth / step, |writer, var| {
            writer.bind(STEP, var);
            let var = writer.exprs.index(STEP, self.depth / step);
            let along = writer.exprs.linear(&[(var, step as i64)], 0);
            if !self.takes_tensor_cores() {
                self.multiply_elements(writer, sums, along);
            } else {
                self.multiply_squares(writer, sums, along);
            }
        });
    }

    fn multiply_in_groups(&self, writer: &mut Writer, sums: Var) {
        let (exprs, columns) = (&mut writer.exprs, self.shares()[1] * SQUARE);
        let ([row, column], zero) = (self.worker(exprs).0, exprs.int(0));
        let firsts = [(exprs.quotient(row, GROUP_WARPS as i64), GROUP_ROWS), (column, columns)];
        let [left, right] = [0, 1].map(|side| {
            let (operand, (group, each)) = (&self.operands[side], firsts[side]);
            let first = writer.exprs.linear(&[(group, each as i64)], 0);
            let offset = operand.offset(&mut writer.exprs, [first, zero]);
            (writer.pointer(operand.tile, offset), operand.panels().expect("both lie in panels"))
        });
        let product = GroupProduct {
            columns,
            depth: self.depth,
            adds: true,
            left: Some(left.1),
            right: right.1,
        };
        writer.ir.push(Stmt::Hopper {
            op: Hopper::StartProduct(product),
            args: vec![sums, left.0, right.0],
        });
        let op = Hopper::AwaitProducts { count: self.sums(), pending: 0 };
        writer.ir.push(Stmt::Hopper { op, args: vec![sums] });
    }

    fn multiply_elements(&self, writer: &mut Writer, sums: Var, along: Expr) {
        let [left, right] = [0, 1].map(|side| self.load_elements(writer, side, along));
        let pairs = left.iter().flat_map(|row| right.iter().map(move |column| (row, column)));
        for (slot, (row, column)) in pairs.enumerate() {
            let (slot, ir) = (writer.int(slot), &mut writer.ir);
            let sum = ir.load(sums, slot, None);
            let sum = row.iter().zip(column).fold(sum, |sum, (&a, &b)| ir.mul_add(a, b, sum));
            ir.store(sums, slot, sum);
        }
    }

    /// One step's elements of each of the thread's rows or columns.
    fn load_elements(&self, writer: &mut Writer, side: usize, along: Expr) -> Vec<Vec<Var>> {
        let (operand, step) = (&self.operands[side], Self::step(self.dtype));
        let thread = self.worker(&mut writer.exprs).0[side];
        let mut load = |nth: usize, deeper: usize, lanes: usize| -> Vec<Var> {
            let exprs = &mut writer.exprs;
            let place =
                [operand.own(exprs, thread, nth), exprs.linear(&[(along, 1)], deeper as i64)];
            let offset = operand.offset(exprs, place);
            let (pointer, index) = writer.address(operand.tile, offset);
            let vector = writer.ir.load_vector(pointer, index, lanes as u16);
            let lane = |lane| if lanes == 1 { vector } else { writer.ir.extract(vector, lane) };
            (0..lanes as u16).map(lane).collect()
        };
        let mut elements = vec![Vec::new(); self.shares()[side]];
        for (group, lines) in elements.chunks_mut(operand.run()).enumerate() {
            if operand.depth_last {
                lines[0] = load(group, 0, step);
                continue;
            }
            for deeper in 0..step {
                let values = load(group * lines.len(), deeper, lines.len());
                lines.iter_mut().zip(values).for_each(|(line, value)| line.push(value));
            }
        }
        elements
    }

    fn multiply_squares(&self, writer: &mut Writer, sums: Var, along: Expr) {
        let [left, right] = [0, 1].map(|side| {
            Vec::from_iter((0..self.shares()[side]).map(|nth| {
                let start = self.square_start(&mut writer.exprs, side, nth);
                self.operands[side].load_square(writer, self.threads, side, [start, along])
            }))
        });
        let pairs = left.iter().flat_map(|&row| right.iter().map(move |&column| (row, column)));
        for (square, (left, right)) in pairs.enumerate() {
            let first = writer.int(square * SQUARE * SQUARE / WARP);
            let sums = writer.ir.offset(sums, first);
            writer.ir.push(Stmt::MatrixMulAdd { dtype: self.dtype, sums, left, right });
        }
    }

    /// The first row or column of a warp's `nth` square.
    fn square_start(&self, exprs: &mut Exprs, side: usize, nth: usize) -> Expr {
        let warp = self.worker(exprs).0[side];
        exprs.linear(&[(warp, (self.shares()[side] * SQUARE) as i64)], (nth * SQUARE) as i64)
    }

    /// Where in the patch the thread's sums belong.
    pub fn pieces(&self, exprs: &mut Exprs) -> Vec<Piece> {
        let ((worker, is_own), wide) = (self.worker(exprs), self.shares()[1]);
        let rank = self.threads.rank(exprs);
        let lane = exprs.remainder(rank, WARP as i64);
        let (in_rows, in_columns) = (exprs.quotient(lane, 4), exprs.remainder(lane, 4));
        let run = if !self.takes_tensor_cores() { self.operands[1].run() } else { 2 };
        let piece = |slot: usize| {
            let place = if !self.takes_tensor_cores() {
                let nth = [slot / wide, slot % wide];
                [0, 1].map(|side| self.operands[side].own(exprs, worker[side], nth[side]))
            } else {
                let (square, quarter) = (slot / 8, (slot % 8 / 2) as i64);
                let row = self.square_start(exprs, 0, square / wide);
                let column = self.square_start(exprs, 1, square % wide);
                [
                    exprs.linear(&[(row, 1), (in_rows, 1)], quarter % 2 * 8),
                    exprs.linear(&[(column, 1), (in_columns, 2)], quarter / 2 * 8),
                ]
            };
            Piece { slots: slot..slot + run, place, is_own }
        };
        (0..self.sums()).step_by(run).map(piece).collect()
    }
}
