//! Makes the operands of a pass plain memory, which a sweep copies in whole vectors.

use super::pass::{Factor, OWN, Pass};
use super::shape::Shape;
use crate::index::{ArrayId, Expr, Formula, Node, Size, stride_along};
use crate::plan::draft::Draft;
use crate::plan::gpu::packed::Packed;
use crate::plan::gpu::panels::{TensorMap, VECTOR};
use crate::plan::nest::Loop;
use crate::plan::schedule::Bindings;

/// The array and offset of an operand that is read as it is, in whole aligned vectors.
pub fn source(formula: &mut Formula, operand: &Factor) -> Option<(ArrayId, Expr)> {
    let Node::Load { array, indices, .. } = formula.exprs.node(operand.value).clone() else {
        return None;
    };
    let offset = formula.exprs.flatten(&indices, &formula.arrays[array].extents);
    let is_whole = formula.exprs.divides(VECTOR, operand.extent);
    let (inside, exprs) = (formula.inside(array, &indices), &formula.exprs);
    let sum = exprs.as_sum(offset);
    let is_aligned = |&(term, factor): &(Expr, i64)| {
        factor % VECTOR as i64 == 0 || exprs.as_var(term) == Some(OWN)
    };
    let is_plain = exprs.is(inside, true)
        && !exprs.reads_memory(offset)
        && stride_along(exprs, offset, OWN) == Some(1)
        && is_whole
        && sum.constant % VECTOR as i64 == 0
        && sum.terms.iter().all(is_aligned);
    is_plain.then_some((array, offset))
}

/// How the bulk copy engine brings an operand, if it should and can.
pub fn bulk(
    formula: &mut Formula,
    columns: &Loop,
    shape: Shape,
    operand: &Factor,
) -> Option<(TensorMap<Size>, Expr)> {
    let panels = shape.panels(operand).filter(|_| operand.streams)?;
    let (source, axes) =
        (source(formula, operand)?, [(OWN, operand.extent), (columns.position, columns.len)]);
    TensorMap::new(formula, source, axes, panels)
}

/// Adds a launch for each operand that must be computed, rounded or padded first. It is then computed
/// once, and not by every block.
pub fn pack(draft: &mut Draft<'_, '_>, pass: &mut Pass, shape: Shape, bindings: &mut Bindings) {
    let (formula, dtype) = (&mut pass.formula, pass.dtype);
    for operand in &mut pass.operands {
        let is_bulk = shape.groups > 0 && operand.streams;
        if source(formula, operand).is_some_and(|(array, _)| formula.arrays[array].dtype == dtype)
            && is_bulk == bulk(formula, &pass.columns, shape, operand).is_some()
        {
            continue;
        }
        let used = formula.exprs.vars(operand.value);
        let axes = pass.batch.iter().chain(&pass.outer).chain([&pass.rows, &pass.columns]);
        let axes =
            axes.filter(|axis| used.contains(axis.position) || is_bulk && **axis == pass.columns);
        let axes = axes.map(|axis| (axis.position, axis.len)).chain([(OWN, operand.extent)]);
        let packed = Packed::padded(formula, operand.value, &Vec::from_iter(axes), dtype);
        let width = operand.width.next_multiple_of(VECTOR);
        let extent = formula.exprs.int(width as i64);
        *operand = Factor { value: packed.load, extent, width, ..*operand };
        packed.launch(draft, bindings);
    }
}
