//! Counts the points of a range of indices by its ends, as a moving mean needs for its divisor.

use super::fill::result;
use super::whole::Whole;
use crate::base::{BinaryOp, ReduceOp};
use crate::index::{Action, Formula, Node, Statement};
use crate::plan::cost::model::Model;

pub fn count_by_ends(Whole { formula, .. }: &mut Whole, _: &Model) {
    for position in 0..formula.statements.len() {
        if let Some(count) = by_ends(formula, position) {
            formula.statements[position] = count;
        }
    }
}

fn by_ends(formula: &mut Formula, position: usize) -> Option<Statement> {
    let sum = &formula.statements[position];
    let (rank, exprs) = (formula.rank(sum.target), &mut formula.exprs);
    let is_count =
        sum.action == Action::Reduce(ReduceOp::Sum) && exprs.as_int(sum.value) == Some(1);
    let [folded] = sum.axes.get(rank..).filter(|_| is_count)? else { return None };
    let (var, zero) = (exprs.var(rank, folded.extent), exprs.int(0));
    let (mut start, mut end, mut outer) = (zero, folded.extent, exprs.conjuncts(sum.guard));
    for limit in Vec::from_iter(outer.extract_if(.., |it| exprs.vars(*it).contains(rank))) {
        let Node::Binary(BinaryOp::Le, low, slack) = *exprs.node(limit) else { return None };
        let (_, sign) = exprs.as_sum(slack).terms.into_iter().find(|&(term, _)| term == var)?;
        let rest = exprs.linear(&[(slack, 1), (var, -sign)], 0);
        let (first, past) = (exprs.linear(&[(rest, -1)], 0), exprs.linear(&[(rest, 1)], 1));
        let is_plain =
            [first, past].iter().all(|&it| !exprs.reads_memory(it) && exprs.bounds(it).is_exact());
        match sign {
            _ if low != zero || !is_plain || exprs.vars(rest).contains(rank) => return None,
            1 => start = exprs.binary(BinaryOp::Max, start, first),
            -1 => end = exprs.binary(BinaryOp::Min, end, past),
            _ => return None,
        }
    }
    let end = exprs.binary(BinaryOp::Max, end, start);
    let (holds, count) = (exprs.all(outer), exprs.sub(end, start));
    let (value, sum) = (exprs.guarded(holds, count), sum.clone());
    Some(result(formula, &sum, value))
}
