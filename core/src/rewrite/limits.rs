//! Spells `max(a, b) <= j`, `abs(i - j) < w` and `i / b == j / b` as two comparisons each, which can be the edges of a mask.

use super::whole::Whole;
use crate::base::{BinaryOp, Kind, UnaryOp};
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
                Node::Binary(BinaryOp::Eq, a, b) => in_one_block(exprs, [a, b]),
                _ => None,
            })
        });
    }
}

/// That two quotients of indices are equal, as the ends of one's dividend.
fn in_one_block(exprs: &mut Exprs, sides: [Expr; 2]) -> Option<Expr> {
    let [first, second] = sides.map(|side| exprs.as_digit(BinaryOp::Div, side));
    let ((block, (other, _)), (index, size)) = ((sides[0], first?), second?);
    let (own, others) = (exprs.vars(index), exprs.vars(other));
    let start = exprs.mul(block, size);
    let end = exprs.add(start, size);
    let is_plain = [index, start, end]
        .iter()
        .all(|&it| !exprs.reads_memory(it) && exprs.bounds(it).is_exact());
    (is_plain && !own.is_empty() && !others.is_empty() && !own.meets(others)).then(|| {
        let ends = [exprs.binary(BinaryOp::Le, start, index), exprs.less(index, end)];
        exprs.all(ends)
    })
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
        let (op, a, b) = match *exprs.node(term) {
            Node::Binary(op, a, b) => (op, a, b),
            Node::Unary(UnaryOp::Abs, a) => (BinaryOp::Max, a, exprs.linear(&[(a, -1)], 0)),
            _ => return None,
        };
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
