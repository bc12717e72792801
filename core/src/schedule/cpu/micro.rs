//! The innermost kernel of a matrix product, whose sums stay in registers.

use crate::base::{BinaryOp, DType, Scalar};
use crate::ir::{Builder, Function, LoopKind, Space, Type, Var, VectorUnit};

/// The rows, and the vectors across, of a register tile for a product that is `vectors` wide.
///
/// It leaves a register for each vector of the right operand, and one for the left.
pub fn register_tile(unit: VectorUnit, vectors: usize) -> (usize, usize) {
    const TALLEST: usize = 12;
    let vectors = vectors.min(unit.registers() / 8);
    let rows = (unit.registers() - 1 - vectors) / vectors;
    (rows.min(TALLEST) / 2 * 2, vectors)
}

/// All that is fixed in one micro-kernel. Strides are in elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub rows: usize,
    pub vectors: usize,
    pub width: usize,
    /// Between the left operand's rows, and between its steps in depth.
    pub left_strides: (i64, i64),
    pub right_stride: i64,
    pub result_stride: i64,
}

/// `fn(left, right, result, depth, add)`, which stores a tile of sums, or adds it if `add` is true.
pub fn micro_kernel(name: &str, shape: Shape) -> Function {
    let Shape { rows, vectors, width, left_strides, right_stride, result_stride } = shape;
    let mut ir = Builder::new(name, None);
    let left = ir.global_param("left", DType::F32, false);
    let right = ir.global_param("right", DType::F32, false);
    let result = ir.global_param("result", DType::F32, true);
    let (depth, add) =
        (ir.param("depth", Type::scalar(DType::I64)), ir.param("add", Type::scalar(DType::Bool)));

    let (lanes, sums) =
        (width as u16, ir.alloc("sums", DType::F32, Space::Local, rows * vectors * width));
    let cells = || (0..rows).flat_map(|row| (0..vectors).map(move |vector| (row, vector)));
    let at = |ir: &mut Builder, (row, vector): (usize, usize), stride: i64| {
        ir.int(DType::I64, row as i64 * stride + (vector * width) as i64)
    };
    let sum_at = |ir: &mut Builder, cell| at(ir, cell, (vectors * width) as i64);
    let zero = ir.constant(DType::F32, Scalar::Float(0.0));
    let zeros = ir.splat(zero, lanes);
    for cell in cells() {
        let index = sum_at(&mut ir, cell);
        ir.store(sums, index, zeros);
    }

    let start = ir.int(DType::I64, 0);
    ir.for_loop("k", LoopKind::Serial, start, depth, |ir, k| {
        let [left, right] =
            [(left, left_strides.1), (right, right_stride)].map(|(pointer, stride)| {
                let distance = ir.binary_int(BinaryOp::Mul, k, stride);
                ir.offset(pointer, distance)
            });
        let load_right = |vector| {
            let index = at(ir, (0, vector), 0);
            ir.load_vector(right, index, lanes)
        };
        let columns: Vec<Var> = (0..vectors).map(load_right).collect();
        for row in 0..rows {
            let index = at(ir, (row, 0), left_strides.0);
            let factor = ir.load(left, index, None);
            let factor = ir.splat(factor, lanes);
            for (vector, &column) in columns.iter().enumerate() {
                let index = sum_at(ir, (row, vector));
                let sum = ir.load_vector(sums, index, lanes);
                let sum = ir.mul_add(factor, column, sum);
                ir.store(sums, index, sum);
            }
        }
    });

    ir.when(add, |ir| {
        for cell in cells() {
            let (own, index) = (sum_at(ir, cell), at(ir, cell, result_stride));
            let (sum, earlier) =
                (ir.load_vector(sums, own, lanes), ir.load_vector(result, index, lanes));
            let sum = ir.binary(BinaryOp::Add, earlier, sum);
            ir.store(sums, own, sum);
        }
    });
    for cell in cells() {
        let (own, index) = (sum_at(&mut ir, cell), at(&mut ir, cell, result_stride));
        let sum = ir.load_vector(sums, own, lanes);
        ir.store(result, index, sum);
    }
    ir.finish()
}
