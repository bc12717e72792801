//! Rewrites the reads of arrays. Each function gives a map to apply to the roots of a statement.

use super::{Array, ArrayId, Expr, Exprs, Memo, Node, Statement};
use crate::base::IdVec;

/// `replace` sees the array and the indices of each read, and may give something in its place.
pub fn replacing_reads(
    exprs: &mut Exprs,
    mut replace: impl FnMut(&mut Exprs, ArrayId, &[Expr]) -> Option<Expr>,
) -> impl FnMut(Expr) -> Expr {
    let mut memo = Memo::default();
    move |root| {
        exprs.rewrite(root, &mut memo, &mut |exprs, node| match node {
            Node::Load { array, indices, .. } => replace(exprs, *array, indices),
            _ => None,
        })
    }
}

/// Puts the value of `definition` in place of each read of its target.
pub fn inlining(
    exprs: &mut Exprs,
    arrays: &IdVec<ArrayId, Array>,
    definition: &Statement,
) -> impl FnMut(Expr) -> Expr {
    replacing_reads(exprs, |exprs, array, indices| {
        (array == definition.target).then(|| {
            let inside = exprs.inside(indices, &arrays[array].extents);
            let value = exprs.substitute(definition.value, indices);
            exprs.guarded(inside, value)
        })
    })
}
