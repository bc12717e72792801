//! Decides conditions that simplifying leaves open, by taking them case by case.

use super::{Expr, Exprs, Memo, Node, VarSet};
use crate::base::{BinaryOp, Kind, UnaryOp};

impl Exprs {
    /// Whether `0 <= slack` is seen to hold wherever `guard` does.
    pub fn follows(&mut self, slack: Expr, guard: Expr) -> bool {
        const MOST_SPLITS: usize = 3;
        let mut known = vec![self.int(0)];
        for part in self.conjuncts(guard) {
            if let Node::Binary(op @ (BinaryOp::Le | BinaryOp::Lt), low, high) = *self.node(part)
                && self.kind(low) == Kind::Int
            {
                known.push(self.linear(&[(high, 1), (low, -1)], -i64::from(op == BinaryOp::Lt)));
            }
        }
        self.is(guard, false)
            || known.into_iter().any(|known| {
                let spare = self.sub(slack, known);
                self.is_not_negative(spare, MOST_SPLITS)
            })
    }

    /// Whether `0 <= slack`, with each minimum and maximum in it taken case by case.
    fn is_not_negative(&mut self, slack: Expr, depth: usize) -> bool {
        if self.is_never_negative(slack) {
            return true;
        }
        self.as_sum(slack).terms.into_iter().filter(|_| depth > 0).any(|(term, factor)| {
            let Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) = *self.node(term) else {
                return false;
            };
            let cases = [a, b].map(|case| {
                let slack = self.linear(&[(slack, 1), (term, -factor), (case, factor)], 0);
                self.is_not_negative(slack, depth - 1)
            });
            if (op == BinaryOp::Max) == (factor > 0) {
                cases.contains(&true)
            } else {
                cases == [true; 2]
            }
        })
    }

    /// Whether a condition is seen to hold everywhere, by cutting up its variables' ranges. A constant range is halved,
    /// and a symbolic one loses its ends.
    pub fn always_holds(&self, condition: Expr) -> bool {
        const MOST_REGIONS: usize = 512;
        let (mut exprs, mut trims) = (Self::default(), 0..4);
        exprs.set_precision(self.precision());
        let condition = exprs.import(self, condition, &mut Memo::default(), &mut |_, _| None);
        let Some(condition) = exprs.with_unknown_data(condition) else { return false };
        let mut open = vec![condition];
        for _ in 0..MOST_REGIONS {
            open.retain(|&region| !exprs.is(region, true));
            let Some(region) = open.pop() else { return true };
            let vars = exprs.reachable(&[region]).into_iter().filter_map(|node| {
                let Node::Var { position, extent } = *exprs.node(node) else { return None };
                Some((exprs.is_size(extent).then(|| exprs.least(extent))?, position, extent))
            });
            let Some((least @ 2.., position, extent)) = vars.max() else { return false };
            let (zero, one) = (exprs.int(0), exprs.int(1));
            let parts = if exprs.as_int(extent).is_some() {
                let [half, rest] = [least / 2, least - least / 2].map(|it| exprs.int(it as i64));
                vec![(zero, half), (half, rest)]
            } else if least > 2 && trims.next().is_some() {
                let [last, inner] = [-1, -2].map(|less| exprs.linear(&[(extent, 1)], less));
                vec![(one, inner), (zero, one), (last, one)]
            } else {
                return false;
            };
            for (start, length) in parts {
                let within = exprs.var(position, length);
                let value = exprs.add(within, start);
                open.push(exprs.substitute_with(region, |at| (at == position).then_some(value)));
            }
        }
        false
    }

    /// `condition`, with a variable of two values in place of each of its tests of data, if there are few.
    fn with_unknown_data(&mut self, condition: Expr) -> Option<Expr> {
        const MOST_TESTS: usize = 4;
        let mut spare = (3 * VarSet::MAX_AXES..).take(MOST_TESTS);
        let (mut memo, mut open) = (Memo::default(), vec![condition]);
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some(test) = open.pop() {
            match *self.node(test) {
                _ if !self.reads_memory(test) || memo.contains_key(&test) || !seen.insert(test) => {
                }
                Node::Binary(BinaryOp::And | BinaryOp::Or, a, b) => open.extend([a, b]),
                Node::Unary(UnaryOp::Not, inner) => open.push(inner),
                _ => {
                    let (outcome, zero) = (self.index(spare.next()?, 2), self.int(0));
                    let holds = self.equal(outcome, zero);
                    memo.extend([(test, holds), (self.not(test), self.not(holds))]);
                }
            }
        }
        Some(self.rewrite(condition, &mut memo, &mut |_, _| None))
    }
}
