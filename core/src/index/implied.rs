//! Decides conditions that simplifying leaves open, by taking them case by case.

use super::{Expr, Exprs, Memo, Node, VarSet};
use crate::base::{BinaryOp, Kind, UnaryOp};

/// How many choices between two cases a proof takes apart.
const MOST_SPLITS: usize = 3;

impl Exprs {
    /// Whether `0 <= slack` is seen to hold wherever `guard` does.
    pub fn follows(&mut self, slack: Expr, guard: Expr) -> bool {
        self.follows_by_cases(slack, guard, MOST_SPLITS)
    }

    /// A read that two branches share counts under either of their conditions, which are taken one by one.
    fn follows_by_cases(&mut self, slack: Expr, guard: Expr, depth: usize) -> bool {
        let follows = self.is(guard, false)
            || self.slacks(guard).into_iter().any(|known| {
                let spare = self.sub(slack, known);
                self.is_not_negative(spare, MOST_SPLITS)
            });
        if follows || depth == 0 {
            return follows;
        }
        let parts = self.conjuncts(guard);
        let cases = parts.iter().enumerate().find_map(|(at, &part)| match *self.node(part) {
            Node::Binary(BinaryOp::Or, a, b) => Some((at, [a, b])),
            _ => None,
        });
        cases.is_some_and(|(at, cases)| {
            cases.into_iter().all(|case| {
                let guard = self.all([&parts[..at], &[case], &parts[at + 1..]].concat());
                self.follows_by_cases(slack, guard, depth - 1)
            })
        })
    }

    /// Integers that are not negative where `guard` holds: those that it says so of, and chains of them, as `k < j`
    /// and `j <= i` make one.
    fn slacks(&mut self, guard: Expr) -> Vec<Expr> {
        const MOST_CHAINS: usize = 12;
        if let Some(known) = self.slacks.get(&guard) {
            return known.clone();
        }
        let (mut known, mut nonzero) = (vec![self.int(0)], Vec::new());
        for part in self.conjuncts(guard) {
            let Node::Binary(op, a, b) = *self.node(part) else { continue };
            if self.kind(a) != Kind::Int {
                continue;
            }
            let mut gap = |low, high, least: i64| self.linear(&[(high, 1), (low, -1)], -least);
            match op {
                BinaryOp::Le => known.push(gap(a, b, 0)),
                BinaryOp::Lt => known.push(gap(a, b, 1)),
                BinaryOp::Eq => known.extend([gap(a, b, 0), gap(b, a, 0)]),
                BinaryOp::Ne => nonzero.extend([gap(a, b, 0), gap(b, a, 0)]),
                _ => {}
            }
        }
        for gap in nonzero {
            if known.contains(&gap) || self.is_never_negative(gap) {
                known.push(self.linear(&[(gap, 1)], -1));
            }
        }
        // The sum of any others could wrap.
        let links = Vec::from_iter(known.iter().copied().filter(|&it| self.bounds(it).is_exact()));
        let mut chains = links.clone();
        for next in 0..MOST_CHAINS {
            let Some(&chain) = chains.get(next) else { break };
            let own = self.as_sum(chain).terms;
            for &link in &links {
                let mut terms = self.as_sum(link).terms.into_iter();
                if !terms.any(|(term, by)| !self.is_size(term) && own.contains(&(term, -by))) {
                    continue;
                }
                let sum = self.add(chain, link);
                if self.as_int(sum).is_none() && !chains.contains(&sum) {
                    chains.push(sum);
                    known.push(sum);
                }
            }
        }
        self.slacks.insert(guard, known.clone());
        known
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
