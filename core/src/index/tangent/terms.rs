//! The product rule under a sum.
//!
//! `sum(|k| da[i, k] * b[k, j] + a[i, k] * db[k, j])` is no matrix product, so each of its terms gets a sum of its own.
//! The factors that one operand of the product could hold together make one term.

use super::expressions::Tangent;
use super::statements::Sweep;
use crate::base::{BinaryOp, Kind};
use crate::index::{Expr, Exprs, Node, Statement, VarSet, collect_factors, combine, factors};

impl Sweep {
    /// Tangents that add up to that of the terms of `sum`, whose results vary along `kept`.
    pub fn terms(&mut self, sum: &Statement, kept: VarSet) -> Vec<Tangent> {
        self.by_operand(sum, kept).unwrap_or_else(|| {
            let whole = self.chain(sum.value, None);
            Vec::from_iter(whole.map(|whole| whole.under(&mut self.formula.exprs, sum.guard)))
        })
    }

    fn by_operand(&mut self, sum: &Statement, kept: VarSet) -> Option<Vec<Tangent>> {
        let exprs = &mut self.formula.exprs;
        let (conditions, mut parts): (Vec<_>, Vec<_>) =
            factors(exprs, sum).into_iter().partition(|&part| exprs.kind(part) == Kind::Bool);
        let (guard, mut divisor) = (exprs.all(conditions), None);
        if let [only] = parts[..]
            && let Node::Binary(BinaryOp::Div, dividend, by) = *exprs.node(only)
        {
            (parts, divisor) = (Vec::new(), Some(by));
            collect_factors(exprs, dividend, &mut parts);
        }
        let mut operands = operands(exprs, parts, kept & exprs.vars(sum.value))?;
        // A divisor that moves goes with an operand, and costs no further product.
        if let Some(by) = divisor.take_if(|&mut by| self.chain(by, None).is_some()) {
            let exprs = &mut self.formula.exprs;
            let covers = |it: &&mut Expr| exprs.vars(by).without(exprs.vars(**it)).is_empty();
            let operand = operands.iter_mut().find(covers)?;
            *operand = exprs.div(*operand, by);
        }
        let term = |position: usize| {
            let tangent = self.chain(operands[position], None)?;
            let (exprs, mut factors) = (&mut self.formula.exprs, operands.clone());
            factors[position] = tangent.value;
            let (_, product) = combine(exprs, &factors);
            let value = divisor.map_or(product, |by| exprs.div(product, by));
            Some(Tangent { value, ..tangent }.under(exprs, guard))
        };
        Some((0..operands.len()).filter_map(term).collect())
    }
}

/// The products of those `factors` that belong together. There are none if all do, or if separate sums would each
/// compute some factor at every point.
fn operands(exprs: &mut Exprs, factors: Vec<Expr>, kept: VarSet) -> Option<Vec<Expr>> {
    let is_wide = |vars: VarSet| kept.without(vars).is_empty();
    let mut order = factors.clone();
    order.sort_by_key(|&factor| std::cmp::Reverse(exprs.vars(factor).iter().count()));
    let takes = |operand: VarSet, own: VarSet| {
        let is_folded = !own.without(kept).is_empty();
        own == operand || own.without(operand).is_empty() && !(is_folded && is_wide(operand))
    };
    let mut groups: Vec<(VarSet, Vec<Expr>)> = Vec::new();
    for factor in order {
        let own = exprs.vars(factor);
        let is_read = matches!(exprs.node(factor), Node::Load { .. } | Node::Const(_));
        if is_wide(own) && !own.without(kept).is_empty() && !is_read {
            return None;
        }
        if !groups.iter().any(|&(operand, _)| takes(operand, own)) {
            groups.push((own, Vec::new()));
        }
    }
    // In their written order, which may have been chosen to stay in range.
    for factor in factors {
        groups.iter_mut().find(|(operand, _)| takes(*operand, exprs.vars(factor)))?.1.push(factor);
    }
    (groups.len() > 1)
        .then(|| groups.iter().map(|(_, members)| combine(exprs, members).1).collect())
}
