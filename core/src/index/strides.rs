//! How an offset moves along one variable.

use super::{Expr, Exprs, Memo, Node};

/// How far `offset` moves when the variable at `position` goes up by 1, if that is a constant.
pub fn stride_along(exprs: &Exprs, offset: Expr, position: usize) -> Option<i64> {
    let mut varying = exprs
        .as_sum(offset)
        .terms
        .into_iter()
        .filter(|&(term, _)| exprs.vars(term).contains(position));
    match (varying.next(), varying.next()) {
        (None, _) => Some(0),
        (Some((term, stride)), None) => exprs.as_var(term).map(|_| stride),
        _ => None,
    }
}

/// How far `offset` moves when the variable at `position` goes from 0 to 1, with all others at 0.
/// Unlike a stride, this has a value for the quotients and remainders that a reshape leaves.
pub fn first_step(exprs: &mut Exprs, offset: Expr, position: usize) -> u64 {
    const UNKNOWN: u64 = 1 << 10;
    if exprs.loads(&[offset]).iter().any(|(_, at)| exprs.vars_of(at).contains(position)) {
        return UNKNOWN;
    }
    let [from, to] = [0, 1].map(|value| {
        let at = exprs.rewrite(offset, &mut Memo::default(), &mut |exprs, node| match *node {
            Node::Var { position: own, .. } => Some(exprs.int(value * i64::from(own == position))),
            Node::Load { dtype, .. } => Some(exprs.zero(dtype.kind())),
            _ => None,
        });
        exprs.as_int(at)
    });
    from.zip(to).map_or(UNKNOWN, |(from, to)| from.abs_diff(to))
}
