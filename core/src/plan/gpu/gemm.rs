//! Describes a product as a BLAS takes it: as strided matrices.

use super::layout::VECTOR_BYTES;
use crate::base::{DType, Shape};
use crate::index::{ArrayId, Contraction, Expr, Formula, Node, Statement, VarSet, stride_along};

/// `result = scale * left * right` for each of a batch of matrices, with sums in f32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    pub batch: i32,
    pub rows: i32,
    pub columns: i32,
    pub depth: i32,
    pub scale: f32,
    /// The left operand, the right one and the result, which is never transposed.
    pub matrices: [Matrix; 3],
    /// Whether a fourth buffer has a row to add to each of the result's, before that is rounded. All
    /// four then have one type.
    pub has_bias: bool,
}

/// Where a batch of matrices lies in a buffer. All distances are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    pub dtype: DType,
    pub start: usize,
    /// Whether columns are contiguous, and not rows.
    pub transposed: bool,
    /// From one contiguous row or column to the next.
    pub leading: i32,
    pub batch_stride: i64,
}

impl Gemm {
    /// Whether every release of cuBLASLt 12 can add a bias to it: it is one product of dense matrices,
    /// each of whose lines starts at a multiple of 16 bytes.
    pub fn may_have_bias(&self) -> bool {
        const LONGEST: i32 = 65535 * 32;
        let Self { rows, columns, depth, .. } = *self;
        let shapes = [[rows, depth], [depth, columns], [rows, columns]];
        let is_dense = |(matrix, shape): (&Matrix, [i32; 2])| {
            let is_aligned =
                |count: usize| (count * matrix.dtype.size()).is_multiple_of(VECTOR_BYTES);
            matrix.leading == shape[usize::from(!matrix.transposed)]
                && is_aligned(matrix.leading as usize)
                && is_aligned(matrix.start)
        };
        self.batch == 1
            && rows.max(columns).max(depth) < LONGEST
            && self.matrices.iter().zip(shapes).all(is_dense)
    }
}

/// The axes of a product, by what they are to it.
pub struct Classes {
    domain: Shape,
    pub batch: VarSet,
    others: [VarSet; 3],
}

impl Classes {
    pub fn new(formula: &Formula, statement: &Statement, product: &Contraction) -> Self {
        let domain = formula.domain(statement);
        let classed = product.rows | product.columns | product.depth;
        let batch = (0..domain.len()).filter(|&axis| domain[axis] > 1 && !classed.contains(axis));
        let others = [product.rows, product.columns, product.depth];
        Self { batch: batch.collect(), domain, others }
    }

    /// Each axis of a class, with its extent.
    pub fn extents(&self, class: VarSet) -> Vec<(usize, usize)> {
        class.iter().map(|axis| (axis, self.domain[axis])).collect()
    }

    fn size(&self, class: VarSet) -> Option<i32> {
        class.iter().map(|axis| self.domain[axis]).product::<usize>().try_into().ok()
    }

    /// Of the batch, the rows, the columns and the depth, if a BLAS can count that far.
    pub fn sizes(&self) -> Option<[i32; 4]> {
        let [rows, columns, depth] = self.others.map(|class| self.size(class));
        Some([self.size(self.batch)?, rows?, columns?, depth?])
    }

    /// Where `value` lies and in which array, if it is a read that strides can describe.
    pub fn matrix(
        &self,
        formula: &mut Formula,
        value: Expr,
        [rows, columns]: [VarSet; 2],
    ) -> Option<(Matrix, ArrayId)> {
        let Node::Load { array, dtype, indices } = formula.exprs.node(value).clone() else {
            return None;
        };
        let inside = formula.inside(array, &indices);
        let offset = formula.exprs.flatten(&indices, &formula.shape(array));
        // The one stride of a class of axes, if they count through memory as one.
        let stride = |class: VarSet| {
            let along = |axis| stride_along(&formula.exprs, offset, axis);
            let unit = class.iter().next_back().map_or(Some(0), along).filter(|&unit| unit >= 0)?;
            let next = |expected, axis| {
                (along(axis)? == expected).then(|| expected * self.domain[axis] as i64)
            };
            class.iter().rev().try_fold(unit, next).map(|_| unit)
        };
        let (transposed, leading) = match (stride(rows)?, stride(columns)?) {
            (leading, 1) if leading >= self.size(columns)?.into() => (false, leading),
            (1, leading) if leading >= self.size(rows)?.into() => (true, leading),
            _ => return None,
        };
        let matrix = Matrix {
            dtype,
            start: formula.exprs.as_sum(offset).constant.try_into().ok()?,
            transposed,
            leading: leading.try_into().ok()?,
            batch_stride: stride(self.batch)?,
        };
        (formula.exprs.is(inside, true) && !formula.exprs.reads_memory(offset))
            .then_some((matrix, array))
    }
}
