//! Keeps a sum's bits the same in all passes that compare it.
//!
//! The gradient of a maximum finds its place again by equality, in another kernel. So such sums are added in one
//! fixed order: that of a product where rows go abreast, and that of a loop nest elsewhere. One that would be
//! computed in both ways, or is stored anyway, is read from memory by all.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::Kind;
use crate::index::{ArrayId, Formula, Node};

/// The arrays that go into a comparison of two computed floats.
pub fn compared(formula: &Formula) -> FxHashSet<ArrayId> {
    let (exprs, mut compared) = (&formula.exprs, FxHashSet::default());
    for statement in formula.statements.iter().rev() {
        let mut roots = statement.roots().to_vec();
        if !compared.contains(&statement.target) {
            roots = exprs.reachable(&roots);
            roots.retain(|&node| match *exprs.node(node) {
                Node::Binary(op, a, b) if op.is_comparison() && exprs.kind(a) == Kind::Float => {
                    exprs.reads_memory(a) && exprs.reads_memory(b)
                }
                _ => false,
            });
        }
        compared.extend(exprs.loads(&roots).into_iter().map(|(array, _)| array));
    }
    compared
}

/// For each compared sum, whether passes have computed it with rows alone, and abreast.
pub type Copies = FxHashMap<ArrayId, [bool; 2]>;

/// Those that `formula` now computes in more than one way.
pub fn inconsistent(formula: &Formula, copies: &Copies) -> Vec<ArrayId> {
    let is_stored = |array| formula.statements.iter().any(|statement| statement.target == array);
    copies
        .iter()
        .filter(|&(&array, ways)| *ways == [true; 2] || is_stored(array))
        .map(|it| *it.0)
        .collect()
}
