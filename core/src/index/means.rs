//! Computes each mean so that it is right where the plain sum of its terms is not.
//!
//! A formula has a mean as a sum over a count, and is differentiated in that form. Only the compiler sees the
//! sums that are added here. They have the terms of the plain one, so all share one pass.
//!
//! | Sum | Serves |
//! |---|---|
//! | Of the terms at a size that cannot overflow | Any mean whose own sum is not finite |
//! | Of terms whose factors are that small in the rows where they are huge | A matrix product, in place of its own sum |
//! | Of their leading bits, and of the rest | A mean that is a result, if a later operator may subtract it from the terms |

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::shrunk::SHRINK;
use super::{Action, ArrayId, Contraction, Expr, Formula, Memo, Node, Statement, VarSet};
use crate::base::{BinaryOp, ReduceOp, UnaryOp};

/// Beside this multiple of itself, a term is rounded to its leading 8 bits. Long runs of those add up exactly.
const LEVER: f64 = (1 << 16) as f64;

/// The sums that stand in for the plain one of a mean.
#[derive(Clone)]
enum Sums {
    Beside {
        shrunk: ArrayId,
        /// Those of the leading bits and of the rest.
        halves: Option<[ArrayId; 2]>,
    },
    /// Each further sum of a matrix product would cost as much again.
    Instead {
        sum: ArrayId,
        /// For each factor, where it has shrunk, in terms of the sum's axes.
        are_shrunk: Vec<Expr>,
    },
}

impl Formula {
    /// The formula with each quotient of an [averaged](super::Array::is_averaged) sum made safe.
    pub fn with_safe_means(&self) -> Cow<'_, Self> {
        if !self.statements.iter().any(|statement| self.arrays[statement.target].is_averaged) {
            return Cow::Borrowed(self);
        }
        let (mut formula, results) = (self.clone(), self.sums_behind_results());
        let mut found = FxHashMap::<ArrayId, Sums>::default();
        for mut statement in std::mem::take(&mut formula.statements) {
            let mut memo = Memo::default();
            for expr in formula.exprs.reachable(&statement.roots()) {
                if let Node::Binary(BinaryOp::Div, sum, count) = *formula.exprs.node(expr)
                    && let Node::Load { array, indices, .. } = formula.exprs.node(sum).clone()
                    && let Some(sums) = found.get(&array)
                {
                    memo.insert(expr, formula.safe_mean(expr, sums, &indices, count));
                }
            }
            statement.map_roots(|root| formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
            formula.statements.push(statement.clone());
            if formula.arrays[statement.target].is_averaged {
                let sums = formula.sums_for(&statement, results.contains(&statement.target));
                found.extend(sums.map(|sums| (statement.target, sums)));
            }
        }
        Cow::Owned(formula)
    }

    fn sums_for(&mut self, plain: &Statement, is_result: bool) -> Option<Sums> {
        if plain.action != Action::Reduce(ReduceOp::Sum) {
            return Some(Sums::Beside { shrunk: self.shrunk_running_sum(plain)?, halves: None });
        }
        if self.points(plain) <= self.elements(plain.target) {
            return None;
        }
        Some(match Contraction::of_statement(self, plain) {
            Some(_) => {
                let (sum, are_shrunk) = self.with_tame_factors(plain);
                Sums::Instead { sum, are_shrunk }
            }
            None => self.sums_beside(plain, is_result && self.may_centre(plain)),
        })
    }

    /// Whether a later operator could subtract the mean of `sum` from its terms. It could not from a sliding
    /// window, nor from the results of earlier reductions, such as the losses of rows.
    fn may_centre(&self, sum: &Statement) -> bool {
        let loads = self.exprs.loads(&[sum.value]);
        let slides = loads.iter().any(|(array, indices)| {
            let vars = Vec::from_iter(indices.iter().map(|&index| self.exprs.vars(index)));
            let kept = VarSet::from_iter(0..self.rank(sum.target));
            let overlaps = vars.iter().any(|vars| vars.iter().count() > 1)
                && self.points_of(sum, self.exprs.vars_of(indices)) > 2 * self.elements(*array);
            overlaps || vars.iter().any(|it| it.meets(kept) && !it.without(kept).is_empty())
        });
        let mut behind = FxHashSet::from_iter(loads.iter().map(|&(array, _)| array));
        let is_map = |statement: &Statement| {
            let is_behind = behind.contains(&statement.target);
            behind.extend(statement.reads(&self.exprs).into_iter().filter(|_| is_behind));
            !is_behind || statement.action == Action::Define
        };
        !slides && self.statements.iter().rev().all(is_map)
    }

    /// The arrays whose quotients are results, perhaps behind names, choices and conversions.
    fn sums_behind_results(&self) -> FxHashSet<ArrayId> {
        let (mut shown, mut sums) = (FxHashSet::from_iter(self.outputs.clone()), Vec::new());
        for statement in self.statements.iter().rev() {
            if statement.action != Action::Define || !shown.contains(&statement.target) {
                continue;
            }
            let mut values = FxHashSet::from_iter([statement.value]);
            for expr in self.exprs.reachable(&[statement.value]).into_iter().rev() {
                match *self.exprs.node(expr) {
                    _ if !values.contains(&expr) => {}
                    Node::Convert(_, value) | Node::Detach(value) => values.extend([value]),
                    Node::Select { then, otherwise, .. } => values.extend([then, otherwise]),
                    Node::Load { array, .. } => shown.extend([array]),
                    Node::Binary(BinaryOp::Div, sum, _) => sums.push(sum),
                    _ => {}
                }
            }
        }
        self.exprs.loads(&sums).into_iter().map(|(array, _)| array).collect()
    }

    fn sums_beside(&mut self, plain: &Statement, is_split: bool) -> Sums {
        let (exprs, term) = (&mut self.exprs, plain.value);
        let [shrink, lever] = [SHRINK, LEVER].map(|factor| exprs.float(factor));
        // These products are exact, so it does not matter whether they fuse with the additions.
        let [shrunk, large] = [shrink, lever].map(|factor| exprs.mul(term, factor));
        let rounded = exprs.add(large, term);
        let leading = exprs.sub(rounded, large);
        let rest = exprs.sub(term, leading);
        let mut sum = |part: &str, term| {
            let name = format!("{}.{part}", self.arrays[plain.target].name);
            let kept = self.rank(plain.target);
            self.reduce(&name, ReduceOp::Sum, plain.axes.clone(), kept, plain.guard, term)
        };
        let halves = is_split.then(|| [sum("leading", leading), sum("rest", rest)]);
        Sums::Beside { shrunk: sum("shrunk", shrunk), halves }
    }

    /// What stands for `plain`, the quotient by `count` of the sum at `indices`.
    fn safe_mean(&mut self, plain: Expr, sums: &Sums, indices: &[Expr], count: Expr) -> Expr {
        let (shrunk, halves) = match *sums {
            Sums::Beside { shrunk, halves } => (self.load(shrunk, indices), halves),
            Sums::Instead { sum, ref are_shrunk } => {
                let (sum, exprs) = (self.load(sum, indices), &mut self.exprs);
                let [grow, one] = [SHRINK.recip(), 1.0].map(|it| exprs.float(it));
                return are_shrunk.iter().fold(exprs.div(sum, count), |mean, &is_shrunk| {
                    let is_shrunk = exprs.substitute(is_shrunk, indices);
                    let factor = exprs.select(is_shrunk, grow, one);
                    exprs.mul(mean, factor)
                });
            }
        };
        let halves = halves.map(|halves| halves.map(|half| self.load(half, indices)));
        let exprs = &mut self.exprs;
        let [shrink, infinity, small] =
            [SHRINK, f64::INFINITY, 1.0 / 64.0].map(|value| exprs.float(value));
        let usual = halves.map_or(plain, |[leading, rest]| {
            // Dividing first spares a rounding, unless the two cancel.
            let [first, second] = [leading, rest].map(|half| exprs.div(half, count));
            let (apart, total) = (exprs.add(first, second), exprs.add(leading, rest));
            let together = exprs.div(total, count);
            let [leading, rest] = [leading, rest].map(|half| exprs.unary(UnaryOp::Abs, half));
            let bound = exprs.mul(leading, small);
            let is_minor = exprs.less(rest, bound);
            exprs.select(is_minor, apart, together)
        });
        let shrunk_count = exprs.mul(count, shrink);
        let (huge, size) = (exprs.div(shrunk, shrunk_count), exprs.unary(UnaryOp::Abs, usual));
        let fits = exprs.less(size, infinity);
        exprs.select(fits, usual, huge)
    }
}
