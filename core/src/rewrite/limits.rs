//! Spells `max(a, b) <= j` as two comparisons, each of which can be the edge of a mask. Likewise for `min`.

use super::whole::Whole;
use crate::base::{BinaryOp, Kind};
use crate::index::{Expr, Exprs, Memo, Node};
use crate::plan::cost::model::Model;

pub fn split_limits(Whole { formula, .. }: &mut Whole, _: &Model) {
    let (exprs, mut memo) = (&mut formula.exprs, Memo::default());
    for statement in &mut formula.statements {
        statement.map_roots(|root| {
            exprs.rewrite(root, &mut memo, &mut |exprs, node| match *node {
                Node::Binary(BinaryOp::Le, zero, slack) if exprs.as_int(zero) == Some(0) => {
                    both_sides(exprs, slack)
                }
                _ => None,
            })
        });
    }
}

/// `0 <= slack` as a conjunction, if `slack` is the lesser of two sums of indices.
fn both_sides(exprs: &mut Exprs, slack: Expr) -> Option<Expr> {
    if exprs.kind(slack) != Kind::Int
        || exprs.reads_memory(slack)
        || !exprs.bounds(slack).is_exact()
    {
        return None;
    }
    let mut limits = exprs.as_sum(slack).terms.into_iter().filter_map(|(term, factor)| {
        let Node::Binary(op, a, b) = *exprs.node(term) else { return None };
        let is_lesser = op == if factor > 0 { BinaryOp::Min } else { BinaryOp::Max };
        (is_lesser && !exprs.vars(term).is_empty()).then_some((term, factor, [a, b]))
    });
    // Each further one would double the comparisons.
    let (Some((term, factor, sides)), None) = (limits.next(), limits.next()) else { return None };
    let sides = sides.map(|side| exprs.linear(&[(slack, 1), (term, -factor), (side, factor)], 0));
    let zero = exprs.int(0);
    let tests = sides.iter().all(|&side| exprs.bounds(side).is_exact()).then(|| {
        sides.map(|side| {
            both_sides(exprs, side).unwrap_or_else(|| exprs.binary(BinaryOp::Le, zero, side))
        })
    })?;
    Some(exprs.all(tests))
}
