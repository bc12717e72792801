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

/// The same, if it is a size.
pub fn step_along(exprs: &mut Exprs, offset: Expr, position: usize) -> Option<Expr> {
    let mut parts = exprs.as_sum(offset).terms;
    parts.retain(|&mut (term, _)| exprs.vars(term).contains(position));
    for part in &mut parts {
        let (core, by) = exprs.as_scaled_term(part.0, part.1);
        exprs.as_var(core?)?;
        *part = exprs.scaled_term(None, &by);
    }
    Some(exprs.linear(&parts, 0))
}

/// The same at the greatest sizes, for choices that are right at any.
pub fn usual_stride(exprs: &Exprs, offset: Expr, position: usize) -> Option<i64> {
    let terms = exprs.as_sum(offset).terms.into_iter();
    let part = |(term, factor)| {
        let (core, by) = exprs.as_scaled_term(term, factor);
        exprs.as_var(core?)?;
        by.factors.iter().try_fold(by.coefficient, |all, &it| all.checked_mul(exprs.bounds(it).max))
    };
    let mut parts = terms.filter(|&(term, _)| exprs.vars(term).contains(position)).map(part);
    parts.try_fold(0, |total: i64, part| total.checked_add(part?))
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
            Node::Parameter { bounds, .. } => Some(exprs.int(bounds.max)),
            Node::Load { dtype, .. } => Some(exprs.zero(dtype.kind())),
            _ => None,
        });
        exprs.as_int(at)
    });
    from.zip(to).map_or(UNKNOWN, |(from, to)| from.abs_diff(to))
}
