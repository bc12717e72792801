//! Moves work out of a pass's weights, to where it is done once for a row or a column.

use super::pass::Pass;
use crate::base::{BinaryOp, DType, Kind, UnaryOp};
use crate::index::{Expr, Exprs, Memo, Node, factors_of, outside};
use crate::plan::nest::points;

/// A constant within this factor of 1 cannot take a sum of bf16s out of range that was well within it.
const MODERATE: f64 = 65536.0;

/// With fewer scores, the launches that look at the flags would cost more than the conditions do.
const WORTH_FLAGS: usize = 1 << 28;

impl Pass {
    /// Turns `if seen[i] { exp(s - top[i]) * x } else { 0 }` into `exp(s - if seen[i] { top[i] } else { inf }) * x`.
    /// That is the same, or else NaN, which shows in a product and so raises a flag.
    pub(super) fn absorb_conditions(&mut self) {
        let scores = points(&self.batch)
            * points(&self.outer)
            * self.rows.longest()
            * self.columns.longest();
        if self.folds.iter().any(|fold| fold.partner.is_none())
            || scores < WORTH_FLAGS && !self.needs_flags()
        {
            return;
        }
        let (mut weights, mut conditions) = (self.weights(), Vec::new());
        let exprs = &mut self.formula.exprs;
        let common = common_parts(exprs, &weights);
        let Some((_, top)) = common.iter().find_map(|&part| shifted(exprs, part)) else { return };
        let both = [self.rows.position, self.columns.position];
        if both.iter().all(|&axis| exprs.vars(top).contains(axis)) {
            return;
        }
        for part in common {
            // A test of integers may be a mask, which is better skipped.
            if let Node::Binary(op, tested, _) = *exprs.node(part)
                && op.is_comparison()
                && exprs.kind(tested) == Kind::Float
                && exprs.vars(part).without(exprs.vars(top)).is_empty()
            {
                let fails = exprs.not(part);
                weights = outside(exprs, &weights, fails);
                conditions.push(part);
            }
        }
        // The exponential must be no more than a factor of each, and may have changed with the conditions.
        let found = common_parts(exprs, &weights).into_iter().find_map(|part| {
            shifted(exprs, part).filter(|it| it.1 == top).map(|(score, _)| (part, score))
        });
        let Some((exponential, score)) = found.filter(|_| !conditions.is_empty()) else { return };
        let (counts, highest) = (exprs.all(conditions), exprs.float(f64::INFINITY));
        let top = exprs.select(counts, top, highest);
        let exponent = exprs.sub(score, top);
        let mut memo = Memo::from_iter([(exponential, exprs.unary(UnaryOp::Exp, exponent))]);
        for (fold, weight) in self.folds.iter_mut().zip(weights) {
            fold.weight = exprs.rewrite(weight, &mut memo, &mut |_, _| None);
        }
        self.zeroes_terms = true;
    }

    /// Lets the last constant factor of a product's weights scale its sums. f16 weights would leave their range.
    pub(super) fn hoist_constants(&mut self) {
        let (formula, is_wide) = (&mut self.formula, self.dtype == DType::BF16);
        for fold in self.folds.iter_mut().filter(|fold| is_wide && fold.partner.is_some()) {
            let Some((weight, factor)) = without_constant(&mut formula.exprs, fold.weight) else {
                continue;
            };
            let (sum, exprs) = (formula.load(fold.target, &fold.indices), &mut formula.exprs);
            let factor = exprs.float(factor);
            let mut memo = Memo::from_iter([(sum, exprs.mul(sum, factor))]);
            fold.finished = exprs.rewrite(fold.finished, &mut memo, &mut |_, _| None);
            fold.weight = weight;
        }
    }
}

/// The [parts](zeroing_parts) that all of `weights` have.
pub(super) fn common_parts(exprs: &mut Exprs, weights: &[Expr]) -> Vec<Expr> {
    let all = weights.iter().map(|&weight| zeroing_parts(exprs, weight));
    let common = all.reduce(|mut common, own| {
        common.retain(|part| own.contains(part));
        common
    });
    common.unwrap_or_default()
}

/// The conditions without which `value` is 0 or NaN, and the factors with which it is if they are 0.
fn zeroing_parts(exprs: &mut Exprs, value: Expr) -> Vec<Expr> {
    const MOST: usize = 64;
    let (mut parts, mut at) = (vec![value], 0);
    while at < parts.len().min(MOST) {
        if exprs.kind(parts[at]) == Kind::Float {
            for part in factors_of(exprs, parts[at]) {
                parts.extend((!parts.contains(&part)).then_some(part));
            }
        }
        at += 1;
    }
    parts
}

/// The two sides of `exp(score - top)`, if the second is a read.
fn shifted(exprs: &Exprs, value: Expr) -> Option<(Expr, Expr)> {
    let Node::Unary(UnaryOp::Exp, exponent) = *exprs.node(value) else { return None };
    let Node::Binary(BinaryOp::Sub, score, top) = *exprs.node(exponent) else { return None };
    matches!(exprs.node(top), Node::Load { .. }).then_some((score, top))
}

fn without_constant(exprs: &mut Exprs, value: Expr) -> Option<(Expr, f64)> {
    let zero = exprs.float(0.0);
    match *exprs.node(value) {
        Node::Select { condition, then, otherwise } if otherwise == zero => {
            let (rest, factor) = without_constant(exprs, then)?;
            Some((exprs.guarded(condition, rest), factor))
        }
        _ => exprs.as_scaled(value).filter(|it| (MODERATE.recip()..MODERATE).contains(&it.1.abs())),
    }
}
