//! Finds the part of a row in which no read can pass the end of an axis.
//!
//! At a constant size, bounds remove such a test, as of `x[i / 2]` in a pooling's gradient. At a symbolic one it would
//! mask every vector.

use super::work::Interior;
use crate::base::BinaryOp;
use crate::index::{Expr, Exprs, Memo, Node, VarSet};
use crate::plan::nest::{Nest, Role};

impl Interior {
    /// `vector` is the position of the vector loop.
    pub fn of(exprs: &mut Exprs, nest: &Nest, vector: usize) -> Option<Self> {
        let range = nest.loops.iter().find(|range| range.position == vector)?;
        let is_inner = |role| range.role == Role::Kept && role == Role::Folded;
        let inner = nest.loops.iter().filter(|it| is_inner(it.role)).map(|it| it.position);
        let (inner, roots) = (VarSet::from_iter(inner), nest.roots());
        let mut tests = Vec::new();
        for (_, address) in exprs.loads(&roots) {
            if exprs.vars(address[0]).contains(vector) {
                tests.extend(exprs.conjuncts(address[1]));
            }
        }
        tests.sort_unstable();
        tests.dedup();

        let (mut len, mut memo, always) = (range.len, Memo::default(), exprs.bool(true));
        // What is computed ahead of the loop keeps its tests.
        for node in exprs.reachable(&roots) {
            if exprs.reads_memory(node) && !exprs.vars(node).contains(vector) {
                memo.insert(node, node);
            }
        }
        for test in tests {
            if exprs.is_symbolic(test)
                && !exprs.reads_memory(test)
                && !exprs.vars(test).meets(inner)
                && let Some(steps) = steps_that_pass(exprs, test, vector, range.len)
            {
                len = exprs.binary(BinaryOp::Min, len, steps);
                memo.insert(test, always);
            }
        }
        let (mut nest, zero) = (nest.clone(), exprs.int(0));
        nest.map_roots(|root| exprs.rewrite(root, &mut memo, &mut |_, _| None));
        let len = exprs.binary(BinaryOp::Max, len, zero);
        (nest.roots() != roots).then_some(Self { len, nest })
    }
}

/// How many of the first steps along `position` pass `test`, if no later one can fail before an earlier one.
fn steps_that_pass(exprs: &mut Exprs, test: Expr, position: usize, all: Expr) -> Option<Expr> {
    if !exprs.vars(test).contains(position) {
        return Some(exprs.guarded(test, all));
    }
    match *exprs.node(test) {
        Node::Binary(BinaryOp::Le, zero, slack) if exprs.as_int(zero) == Some(0) => {
            steps_with_slack(exprs, slack, position)
        }
        _ => None,
    }
}

/// The same for `0 <= slack`.
fn steps_with_slack(exprs: &mut Exprs, slack: Expr, position: usize) -> Option<Expr> {
    let mut terms = exprs.as_sum(slack).terms;
    terms.retain(|&mut (term, _)| exprs.vars(term).contains(position));
    let &[(term, factor @ ..0)] = &terms[..] else { return None };
    let rest = exprs.linear(&[(slack, 1), (term, -factor)], 0);
    let most = exprs.quotient(rest, -factor);
    if exprs.as_var(term).is_some() {
        return Some(exprs.linear(&[(most, 1)], 1));
    }
    let (value, divisor) = exprs.as_digit(BinaryOp::Div, term)?;
    let divisor = exprs.as_int(divisor)?;
    let slack = exprs.linear(&[(most, divisor), (value, -1)], divisor - 1);
    steps_with_slack(exprs, slack, position)
}
