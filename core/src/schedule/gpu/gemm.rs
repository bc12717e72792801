//! Recognises the products that a BLAS can do: those of plain strided matrices.

use crate::base::DType;
use crate::fuse::Contraction;
use crate::index::{Action, ArrayId, Expr, Formula, Node, Statement, VarSet};
use crate::schedule::nest::stride_along;
use crate::schedule::tiling::Survey;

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

/// The kernel's product as a call, and the arrays of its matrices, if it can be one. `result` is where
/// the product goes, which is its own target or an array of the same layout.
fn plain(
    formula: &mut Formula,
    statement: &Statement,
    product: &Contraction,
    result: ArrayId,
) -> Option<(Gemm, [ArrayId; 3])> {
    let domain = formula.domain(statement);
    let classed = product.rows | product.columns | product.depth;
    let batch: VarSet =
        (0..domain.len()).filter(|&axis| domain[axis] > 1 && !classed.contains(axis)).collect();
    let size = |class: VarSet| {
        i32::try_from(class.iter().map(|axis| domain[axis]).product::<usize>()).ok()
    };
    let scale =
        formula.exprs.as_const(product.scale).filter(|_| formula.exprs.is(product.guard, true))?;

    let stored = formula.load_in_place(statement.target);
    let mut matrix = |value: Expr, [rows, columns]: [VarSet; 2]| {
        let Node::Load { array, dtype, indices } = formula.exprs.node(value).clone() else {
            return None;
        };
        let (inside, offset) = (
            formula.inside(array, &indices),
            formula.exprs.flatten(&indices, &formula.shape(array)),
        );
        // The one stride of a class of axes, if they count through memory as one.
        let stride = |class: VarSet| {
            let along = |axis| stride_along(&formula.exprs, offset, axis);
            let unit = class.iter().next_back().map_or(Some(0), along).filter(|&unit| unit >= 0)?;
            let next =
                |expected, axis| (along(axis)? == expected).then(|| expected * domain[axis] as i64);
            class.iter().rev().try_fold(unit, next).map(|_| unit)
        };
        let (transposed, leading) = match (stride(rows)?, stride(columns)?) {
            (leading, 1) if leading >= size(columns)?.into() => (false, leading),
            (1, leading) if leading >= size(rows)?.into() => (true, leading),
            _ => return None,
        };
        let (start, leading) = (formula.exprs.as_sum(offset).constant, leading.try_into().ok()?);
        let matrix = Matrix {
            dtype,
            start: start.try_into().ok()?,
            transposed,
            leading,
            batch_stride: stride(batch)?,
        };
        (formula.exprs.is(inside, true) && !formula.exprs.reads_memory(offset))
            .then_some((matrix, array))
    };
    let left = matrix(product.left, [product.rows, product.depth])?;
    let right = matrix(product.right, [product.depth, product.columns])?;
    let (stored, _) = matrix(stored, [product.rows, product.columns])?;
    let stored = Matrix { dtype: formula.arrays[result].dtype, ..stored };
    let gemm = Gemm {
        batch: size(batch)?,
        rows: size(product.rows)?,
        columns: size(product.columns)?,
        depth: size(product.depth)?,
        scale: scale.float() as f32,
        matrices: [left.0, right.0, stored],
    };
    let is_supported = left.0.dtype == right.0.dtype
        && [DType::F32, left.0.dtype].contains(&stored.dtype)
        && !stored.transposed;
    is_supported.then_some((gemm, [left.1, right.1, result]))
}

/// The call that does the kernel's lone product, into that product's own target.
pub fn of_product(survey: &mut Survey<'_>) -> Option<(Gemm, [ArrayId; 3])> {
    let (position, product) = survey.lone_product().map(|(at, product)| (at, product.clone()))?;
    let statement = &survey.kernel.formula.statements[position];
    plain(&mut survey.formula, statement, &product, statement.target)
}

/// The call that does all of the kernel: a product, and at most the rounding of its result.
pub fn of_kernel(survey: &mut Survey<'_>) -> Option<(Gemm, [ArrayId; 3])> {
    let (kernel, product) = (survey.kernel, survey.contractions[0].clone()?);
    let (&[result], []) = (&kernel.formula.outputs[..], &kernel.in_place[..]) else { return None };
    let formula = &mut survey.formula;
    match &kernel.formula.statements[..] {
        [sum] => plain(formula, sum, &product, result),
        [sum, copy] if copies(formula, copy, sum.target) => plain(formula, sum, &product, result),
        _ => None,
    }
}

/// Whether `statement` stores the elements of `source` in the same order, perhaps rounded.
fn copies(formula: &mut Formula, statement: &Statement, source: ArrayId) -> bool {
    let value = match *formula.exprs.node(statement.value) {
        Node::Convert(dtype, value) if dtype == formula.arrays[statement.target].dtype => value,
        _ => statement.value,
    };
    let Node::Load { array, indices, .. } = formula.exprs.node(value).clone() else { return false };
    let vars = formula.vars(&statement.axes);
    let [from, to] = [(&indices[..], source), (&vars[..], statement.target)]
        .map(|(indices, array)| formula.exprs.flatten(indices, &formula.shape(array)));
    let inside = formula.inside(source, &indices);
    statement.action == Action::Define
        && (array, from) == (source, to)
        && formula.elements(source) == formula.elements(statement.target)
        && formula.exprs.is(inside, true)
}
