//! The innermost kernel of a matrix product, whose sums stay in registers.

use crate::base::{BinaryOp, DType, Scalar, UnaryOp};
use crate::ir::{Builder, Function, LoopKind, Op, Space, Stmt, Type, Var};
use crate::plan::CACHE_LINE;
use crate::plan::cpu::work::{Pace, ROUND, Turn};

/// All that is fixed in one micro-kernel. Strides are in elements, and one that is absent is a parameter.
#[derive(Clone, PartialEq, Eq)]
pub struct Shape {
    pub rows: usize,
    /// Whether it is told how many of those rows there are. The others then repeat the last.
    pub counts_rows: bool,
    pub vectors: usize,
    /// Whether it is told how many columns are left in the result, which may end within its last vector.
    pub counts_columns: bool,
    pub width: usize,
    pub dtype: DType,
    /// Between the left operand's rows, its steps in depth, those of the right one, and the result's rows.
    pub strides: [Option<i64>; 4],
    /// If set, it is told where each row of the left operand starts, and each step of that has these inner loops.
    pub turns: Option<Vec<Turn>>,
    /// What it fetches ahead, and the strides of that.
    pub paces: Vec<(Pace, Option<i64>)>,
}

/// `fn(left, right, result, depth, add)`, which stores a tile of sums, or adds it if `add` is true.
/// There follow the strides, the counts of rows and columns, the starts of the later rows, and for each pace its stride, the start of its patch and the round that it
/// has come to.
pub fn micro_kernel(name: &str, shape: &Shape) -> Function {
    let Shape { rows, vectors, width, dtype, .. } = *shape;
    let mut ir = Builder::new(name, None);
    let left = ir.global_param("left", dtype, false);
    let right = ir.global_param("right", dtype, false);
    let result = ir.global_param("result", dtype, true);
    let (depth, add) =
        (ir.param("depth", Type::scalar(DType::I64)), ir.param("add", Type::scalar(DType::Bool)));
    let [left_stride, left_step, right_step, result_stride] =
        shape.strides.map(|it| stride(&mut ir, it));
    let count = shape.counts_rows.then(|| ir.param("rows", Type::scalar(DType::I64)));
    let columns = shape.counts_columns.then(|| ir.param("columns", Type::scalar(DType::I64)));
    let last = count.map(|count| ir.binary_int(BinaryOp::Add, count, -1));
    let row_at = |ir: &mut Builder, row: usize, stride| {
        let own = ir.int(DType::I64, row as i64);
        let row = last.filter(|_| row > 0).map_or(own, |last| ir.binary(BinaryOp::Min, own, last));
        ir.binary(BinaryOp::Mul, row, stride)
    };
    let left_rows = Vec::from_iter((0..rows).map(|row| match shape.turns {
        Some(_) if row > 0 => (ir.global_param("row", dtype, false), ir.int(DType::I64, 0)),
        _ => (left, row_at(&mut ir, row, left_stride)),
    }));

    let (lanes, sums) =
        (width as u16, ir.alloc("sums", dtype, Space::Local, rows * vectors * width));
    let cells = || (0..rows).flat_map(|row| (0..vectors).map(move |vector| (row, vector)));
    let sum_at = |ir: &mut Builder, (row, vector): (usize, usize)| {
        ir.int(DType::I64, ((row * vectors + vector) * width) as i64)
    };
    let result_at = |ir: &mut Builder, (row, vector): (usize, usize)| {
        let start = row_at(ir, row, result_stride);
        ir.binary_int(BinaryOp::Add, start, (vector * width) as i64)
    };
    let zero = ir.constant(dtype, Scalar::Float(0.0));
    let zeros = ir.splat(zero, lanes);
    for cell in cells() {
        let index = sum_at(&mut ir, cell);
        ir.store(sums, index, zeros);
    }

    let step = |ir: &mut Builder, k: Var, along_left: Var| {
        let distance = ir.binary(BinaryOp::Mul, k, right_step);
        let right = ir.offset(right, distance);
        let load_right = |vector| {
            let index = sum_at(ir, (0, vector));
            ir.load_vector(right, index, lanes)
        };
        let columns: Vec<Var> = (0..vectors).map(load_right).collect();
        for (row, &(start, index)) in left_rows.iter().enumerate() {
            let left = ir.offset(start, along_left);
            let factor = ir.load(left, index, None);
            let factor = ir.splat(factor, lanes);
            for (vector, &column) in columns.iter().enumerate() {
                let index = sum_at(ir, (row, vector));
                let sum = ir.load_vector(sums, index, lanes);
                let sum = ir.mul_add(factor, column, sum);
                ir.store(sums, index, sum);
            }
        }
    };
    let turns = shape.turns.as_deref().unwrap_or_default();
    let steps = match turns.iter().map(|turn| turn.len as i64).product() {
        1 => depth,
        unit => ir.binary_int(BinaryOp::Div, depth, unit),
    };
    for_each_step(&mut ir, steps, &shape.paces, |ir, k| {
        let along_left = ir.binary(BinaryOp::Mul, k, left_step);
        for_each_turn(ir, turns, k, along_left, &step);
    });

    let finish = |ir: &mut Builder, last_lanes: Option<Var>| {
        let mask = |(_, vector)| last_lanes.filter(|_| vector + 1 == vectors);
        // A repeated row is read twice before it is written.
        ir.when(add, |ir| {
            for cell in cells() {
                let (own, index) = (sum_at(ir, cell), result_at(ir, cell));
                let sum = ir.load_vector(sums, own, lanes);
                let earlier = ir.define(
                    ir.type_of(sum).clone(),
                    Op::Load { pointer: result, index, mask: mask(cell) },
                );
                let sum = ir.binary(BinaryOp::Add, earlier, sum);
                ir.store(sums, own, sum);
            }
        });
        for cell in cells() {
            let (own, index) = (sum_at(ir, cell), result_at(ir, cell));
            let value = ir.load_vector(sums, own, lanes);
            ir.push(Stmt::Store { pointer: result, index, value, mask: mask(cell) });
        }
    };
    let Some(columns) = columns else {
        finish(&mut ir, None);
        return ir.finish();
    };
    let is_short = ir.binary_int(BinaryOp::Lt, columns, (vectors * width) as i64);
    ir.when(is_short, |ir| {
        let left = ir.binary_int(BinaryOp::Add, columns, -(((vectors - 1) * width) as i64));
        let left = ir.cast(DType::I32, left);
        let (lane, left) =
            (ir.define(Type::Value { dtype: DType::I32, lanes }, Op::Iota), ir.splat(left, lanes));
        let last_lanes = ir.binary(BinaryOp::Lt, lane, left);
        finish(ir, Some(last_lanes));
    });
    let is_whole = ir.unary(UnaryOp::Not, is_short);
    ir.when(is_whole, |ir| finish(ir, None));
    ir.finish()
}

fn stride(ir: &mut Builder, known: Option<i64>) -> Var {
    match known {
        Some(stride) => ir.int(DType::I64, stride),
        None => ir.param("stride", Type::scalar(DType::I64)),
    }
}

/// The loops within the step `k`. `body` is given the step among all, and how far along the left operand that is.
fn for_each_turn(
    ir: &mut Builder,
    turns: &[Turn],
    k: Var,
    along_left: Var,
    body: &dyn Fn(&mut Builder, Var, Var),
) {
    let Some((turn, inner)) = turns.split_first() else { return body(ir, k, along_left) };
    let (zero, len) = (ir.int(DType::I64, 0), ir.int(DType::I64, turn.len as i64));
    let before = ir.binary(BinaryOp::Mul, k, len);
    ir.for_loop("k", LoopKind::Serial, zero, len, |ir, own| {
        let further = ir.binary_int(BinaryOp::Mul, own, turn.stride);
        let [k, along_left] =
            [(before, own), (along_left, further)].map(|(a, b)| ir.binary(BinaryOp::Add, a, b));
        for_each_turn(ir, inner, k, along_left, body);
    });
}

/// The loop over the depth, with a round of requests every few steps.
fn for_each_step(
    ir: &mut Builder,
    depth: Var,
    paces: &[(Pace, Option<i64>)],
    body: impl FnOnce(&mut Builder, Var),
) {
    let zero = ir.int(DType::I64, 0);
    if paces.is_empty() {
        return ir.for_loop("k", LoopKind::Serial, zero, depth, body);
    }
    let declare = |&(pace, known): &(Pace, _)| {
        (
            stride(ir, known),
            ir.global_param("ahead", pace.dtype, false),
            ir.param("done", Type::scalar(DType::I64)),
        )
    };
    let patches: Vec<_> = paces.iter().map(declare).collect();
    let rounded_up = ir.binary_int(BinaryOp::Add, depth, ROUND as i64 - 1);
    let rounds = ir.binary_int(BinaryOp::Div, rounded_up, ROUND as i64);
    ir.for_loop("round", LoopKind::Serial, zero, rounds, |ir, round| {
        for ((pace, _), &(stride, start, done)) in paces.iter().zip(&patches) {
            let round = ir.binary(BinaryOp::Add, done, round);
            request(pace, ir, [start, stride], round);
        }
        let first = ir.binary_int(BinaryOp::Mul, round, ROUND as i64);
        let next = ir.binary_int(BinaryOp::Add, first, ROUND as i64);
        let end = ir.binary(BinaryOp::Min, next, depth);
        ir.for_loop("k", LoopKind::Serial, first, end, body);
    });
}

/// Asks for the lines that are due in `round`, of the patch at `start`.
fn request(pace: &Pace, ir: &mut Builder, [start, stride]: [Var; 2], round: Var) {
    let (line, end) = (CACHE_LINE / pace.dtype.size(), ir.int_like(round, pace.rounds() as i64));
    let is_due = ir.binary(BinaryOp::Lt, round, end);
    ir.when(is_due, |ir| {
        let run = ir.binary_int(BinaryOp::Div, round, pace.bursts_in_run as i64);
        let along = (pace.burst * line) as i64;
        let skipped = ir.binary_int(BinaryOp::Add, stride, -(pace.bursts_in_run as i64) * along);
        let (passed, skipped) =
            (ir.binary_int(BinaryOp::Mul, round, along), ir.binary(BinaryOp::Mul, run, skipped));
        let first = ir.binary(BinaryOp::Add, passed, skipped);
        for nth in 0..pace.burst {
            let distance = ir.binary_int(BinaryOp::Add, first, (nth * line) as i64);
            let pointer = ir.offset(start, distance);
            ir.push(Stmt::Prefetch { pointer, near: false });
        }
    });
}
