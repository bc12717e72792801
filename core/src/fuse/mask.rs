//! Masks: conditions on indices alone, such as `j <= i`, outside of which there is little to compute.

use crate::base::BinaryOp;
use crate::index::{Expr, Exprs, Memo, Node};

/// A condition that fails on a strip no wider than this, as padding does, is not worth a branch.
const NARROWEST: i64 = 12;

/// The comparisons of indices under `roots` and their negations, if they fail over a wide region.
pub fn boundaries(exprs: &mut Exprs, roots: &[Expr]) -> Vec<Expr> {
    let slack = |exprs: &Exprs, condition| match *exprs.node(condition) {
        Node::Binary(BinaryOp::Le, zero, slack) if exprs.as_int(zero) == Some(0) => Some(slack),
        _ => None,
    };
    let mut found = exprs.reachable(roots);
    found.retain(|&node| !exprs.reads_memory(node) && slack(exprs, node).is_some());
    let mut found: Vec<_> = found.into_iter().flat_map(|one| [one, exprs.not(one)]).collect();
    found.retain(|&one| slack(exprs, one).is_some_and(|at| exprs.bounds(at).min < -NARROWEST));
    found.sort_unstable();
    found.dedup();
    found
}

/// Those parts of a conjunction that are boundaries.
pub fn wide_parts(exprs: &mut Exprs, condition: Expr) -> Expr {
    let (wide, mut parts) = (boundaries(exprs, &[condition]), exprs.conjuncts(condition));
    parts.retain(|part| wide.contains(part));
    exprs.all(parts)
}

/// What `roots` come to where `condition` is false.
pub fn outside(exprs: &mut Exprs, roots: &[Expr], condition: Expr) -> Vec<Expr> {
    let opposite = exprs.not(condition);
    let mut decide = |exprs: &mut Exprs, node: &Node| {
        let known = [condition, opposite].into_iter().find(|&known| exprs.node(known) == node)?;
        Some(exprs.bool(known == opposite))
    };
    let mut memo = Memo::default();
    roots.iter().map(|&root| exprs.rewrite(root, &mut memo, &mut decide)).collect()
}

/// A region, and what some expressions come to everywhere else.
pub struct Mask {
    pub live: Expr,
    pub elsewhere: Vec<Expr>,
}

impl Mask {
    /// The region outside of which `roots` simplify so far that `is_trivial` says so.
    pub fn find(
        exprs: &mut Exprs,
        roots: &[Expr],
        is_trivial: impl Fn(&Exprs, &[Expr]) -> bool,
    ) -> Option<Self> {
        let mut mask: Option<Self> = None;
        for boundary in boundaries(exprs, roots) {
            let elsewhere = outside(exprs, roots, boundary);
            match &mut mask {
                Some(mask) if mask.elsewhere == elsewhere => {
                    mask.live = exprs.and(mask.live, boundary);
                }
                None if is_trivial(exprs, &elsewhere) => {
                    mask = Some(Self { live: boundary, elsewhere });
                }
                _ => {}
            }
        }
        mask
    }
}
