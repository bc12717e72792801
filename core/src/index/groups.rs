//! Recognises rows that data deal out to a few groups, as `starts[e] <= n && n < starts[e + 1]` does.

use super::{Expr, Formula, Node, Statement, VarSet};
use crate::base::{BinaryOp, Kind};

#[derive(Clone, Copy, Debug)]
pub struct Groups {
    /// Two axes of a statement.
    pub rows: usize,
    pub groups: usize,
    /// Where a row is in a group.
    pub ranges: [Expr; 2],
}

impl Groups {
    /// Whether so many rows and groups fill register tiles, and leave few blocks to test and skip.
    pub fn pay([rows, groups]: [usize; 2]) -> bool {
        const FEWEST_ROWS: usize = 4;
        const MOST: usize = 1 << 10;
        (2..=MOST).contains(&groups) && rows >= FEWEST_ROWS * groups
    }

    /// Those that the conditions among the `parts` of `statement` make.
    pub fn of(formula: &Formula, statement: &Statement, parts: &[Expr]) -> Option<Self> {
        let exprs = &formula.exprs;
        let limit = |&part: &Expr| {
            let Node::Binary(BinaryOp::Le | BinaryOp::Lt, low, _) = *exprs.node(part) else {
                return None;
            };
            let loads = exprs.loads(&[part]).into_iter();
            let chosen = loads.fold(VarSet::default(), |all, (_, at)| all | exprs.vars_of(&at));
            let [groups, rows] =
                [chosen, exprs.vars(part).without(chosen)].map(|it| Vec::from_iter(it.iter()));
            let (&[groups], &[rows]) = (&groups[..], &rows[..]) else { return None };
            (exprs.kind(low) == Kind::Int).then_some(([rows, groups], part))
        };
        let limits = Vec::from_iter(parts.iter().filter_map(limit));
        let &[(axes, first), (same, second)] = &limits[..] else { return None };
        let pays = Self::pay(axes.map(|axis| exprs.most(statement.axes[axis].extent)));
        (axes == same && pays).then_some(Self {
            rows: axes[0],
            groups: axes[1],
            ranges: [first, second],
        })
    }
}
