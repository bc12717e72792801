//! Describes a product as a BLAS takes it: as strided matrices.

use super::layout::VECTOR_BYTES;
use crate::base::DType;
use crate::index::{
    ArrayId, Contraction, Expr, Exprs, Formula, Node, Statement, VarSet, step_along,
};

/// `result = scale * left * right` for each of a batch of matrices, with sums in f32. Its numbers are expressions
/// until it is launched. Its counts and leading distances fit an i32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm<N = i64, F = f32> {
    pub batch: N,
    pub rows: N,
    pub columns: N,
    pub depth: N,
    pub scale: F,
    /// The left operand, the right one and the result, which is never transposed.
    pub matrices: [Matrix<N>; 3],
    /// Whether a fourth buffer has a row to add to each of the result's, before that is rounded. All
    /// four then have one type.
    pub has_bias: bool,
}

/// Where a batch of matrices lies in a buffer. All distances are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix<N = i64> {
    pub dtype: DType,
    pub start: N,
    /// Whether columns are contiguous, and not rows.
    pub transposed: bool,
    /// From one contiguous row or column to the next.
    pub leading: N,
    pub batch_stride: N,
}

/// A product whose numbers follow from size parameters.
#[derive(Clone, Debug)]
pub struct OpenGemm {
    pub exprs: Exprs,
    pub gemm: Gemm<Expr, Expr>,
}

impl OpenGemm {
    pub fn at(&self, sizes: &[i64]) -> Gemm {
        let scale = self.exprs.scalar(self.gemm.scale, sizes).float() as f32;
        self.gemm.with_numbers(scale, |size| self.exprs.evaluate(size, sizes))
    }
}

impl Gemm<Expr, Expr> {
    pub fn with_numbers(&self, scale: f32, number: impl Fn(Expr) -> i64) -> Gemm {
        let [batch, rows, columns, depth] =
            [self.batch, self.rows, self.columns, self.depth].map(&number);
        let matrices = self.matrices.map(|matrix| Matrix {
            dtype: matrix.dtype,
            start: number(matrix.start),
            transposed: matrix.transposed,
            leading: number(matrix.leading),
            batch_stride: number(matrix.batch_stride),
        });
        Gemm { batch, rows, columns, depth, scale, matrices, has_bias: self.has_bias }
    }

    /// Whether every release of cuBLASLt 12 can add a bias to it: it is one product of dense matrices,
    /// each of whose lines starts at a multiple of 16 bytes.
    pub fn may_have_bias(&self, exprs: &mut Exprs) -> bool {
        const LONGEST: usize = 65535 * 32;
        let Self { rows, columns, depth, .. } = *self;
        let shapes = [[rows, depth], [depth, columns], [rows, columns]];
        exprs.as_int(self.batch) == Some(1)
            && [rows, columns, depth].iter().all(|&size| exprs.most(size) < LONGEST)
            && self.matrices.iter().zip(shapes).all(|(matrix, shape)| {
                let vector = VECTOR_BYTES / matrix.dtype.size();
                matrix.leading == shape[usize::from(!matrix.transposed)]
                    && exprs.divides(vector, matrix.leading)
                    && exprs.divides(vector, matrix.start)
            })
    }
}

/// The axes of a product, by what they are to it.
pub struct Classes {
    domain: Vec<Expr>,
    pub batch: VarSet,
    others: [VarSet; 3],
}

impl Classes {
    pub fn new(formula: &Formula, statement: &Statement, product: &Contraction) -> Self {
        let domain = formula.domain(statement);
        let classed = product.rows | product.columns | product.depth;
        let batch = (0..domain.len()).filter(|&axis| domain[axis] > 1 && !classed.contains(axis));
        let others = [product.rows, product.columns, product.depth];
        Self { batch: batch.collect(), domain: statement.extents(), others }
    }

    /// Each axis of a class, with its extent.
    pub fn extents(&self, class: VarSet) -> Vec<(usize, Expr)> {
        class.iter().map(|axis| (axis, self.domain[axis])).collect()
    }

    fn size(&self, exprs: &mut Exprs, class: VarSet) -> Expr {
        exprs.product(&Vec::from_iter(class.iter().map(|axis| self.domain[axis])))
    }

    /// Of the batch, the rows, the columns and the depth, if a BLAS can count that far.
    pub fn sizes(&self, exprs: &mut Exprs) -> Option<[Expr; 4]> {
        let [rows, columns, depth] = self.others;
        let sizes = [self.batch, rows, columns, depth].map(|class| self.size(exprs, class));
        sizes.iter().all(|&size| is_countable(exprs, size)).then_some(sizes)
    }

    /// Where `value` lies and in which array, if it is a read that strides can describe.
    pub fn matrix(
        &self,
        formula: &mut Formula,
        value: Expr,
        [rows, columns]: [VarSet; 2],
    ) -> Option<(Matrix<Expr>, ArrayId)> {
        let Node::Load { array, dtype, indices } = formula.exprs.node(value).clone() else {
            return None;
        };
        let (inside, exprs) = (formula.inside(array, &indices), &mut formula.exprs);
        let offset = exprs.flatten(&indices, &formula.arrays[array].extents);
        if !exprs.is(inside, true) || exprs.reads_memory(offset) {
            return None;
        }
        let [down, across, batch_stride] =
            [rows, columns, self.batch].map(|class| self.stride(exprs, offset, class));
        let mut lines =
            [(false, down?, across?, columns), (true, across?, down?, rows)].into_iter();
        let (transposed, leading, ..) = lines.find(|&(_, leading, step, line)| {
            let len = self.size(exprs, line);
            exprs.as_int(step) == Some(1) && exprs.is_below(len, 0, leading)
        })?;
        let zero = exprs.int(0);
        let start = exprs.substitute_with(offset, |_| Some(zero));
        let matrix = Matrix { dtype, start, transposed, leading, batch_stride: batch_stride? };
        is_countable(exprs, leading).then_some((matrix, array))
    }

    /// The one stride of a class of axes, if they count through memory as one.
    fn stride(&self, exprs: &mut Exprs, offset: Expr, class: VarSet) -> Option<Expr> {
        let Some(last) = class.iter().next_back() else { return Some(exprs.int(0)) };
        let unit = step_along(exprs, offset, last).filter(|&unit| exprs.is_never_negative(unit))?;
        let next = |expected, axis| {
            let is_next = step_along(exprs, offset, axis)? == expected;
            is_next.then(|| exprs.mul(expected, self.domain[axis]))
        };
        class.iter().rev().try_fold(unit, next).map(|_| unit)
    }
}

fn is_countable(exprs: &Exprs, size: Expr) -> bool {
    i32::try_from(exprs.most(size)).is_ok()
}
