//! What is known of the size of a divisor, and so whether its division may move.

use super::{Action, ArrayId, Expr, Formula, Node, Statement};
use crate::base::{BinaryOp, IdVec, ReduceOp, UnaryOp};

/// The statement that defines each array of a formula.
pub struct Definitions(IdVec<ArrayId, Option<Statement>>);

impl Definitions {
    pub fn of(formula: &Formula) -> Self {
        let mut statements = formula.arrays.map(|_| None);
        formula.statements.iter().for_each(|own| statements[own.target] = Some(own.clone()));
        Self(statements)
    }

    /// The statement whose element `expr` is, behind any copies, with its guard and value there. Its
    /// folded axes are numbered from `first_folded`.
    fn behind(
        &self,
        formula: &mut Formula,
        mut expr: Expr,
        first_folded: usize,
    ) -> Option<(&Statement, [Expr; 2])> {
        loop {
            expr = without_detach(formula, expr);
            let Node::Load { array, mut indices, .. } = formula.exprs.node(expr).clone() else {
                return None;
            };
            let exists = formula.inside(array, &indices);
            let statement = self.0[array].as_ref().filter(|_| formula.exprs.is(exists, true))?;
            let folded = statement.axes.get(indices.len()..)?.iter().zip(first_folded..);
            indices.extend(folded.map(|(axis, at)| formula.exprs.var(at, axis.extent)));
            let [guard, value] = [statement.guard, statement.value]
                .map(|root| formula.exprs.substitute(root, &indices));
            expr = without_detach(formula, value);
            let is_copy = matches!(formula.exprs.node(expr), Node::Load { .. });
            if statement.action != Action::Define || !is_copy {
                return Some((statement, [guard, expr]));
            }
        }
    }

    /// Whether `divisor` is `sum(|j| exp(s[j] - max(|j| s[j])))`, and so lies between 1 and the number of
    /// its terms, unless it is NaN or there are none.
    pub fn is_softmax_total(&self, formula: &mut Formula, divisor: Expr) -> bool {
        self.softmax_total(formula, divisor).is_some()
    }

    fn softmax_total(&self, formula: &mut Formula, divisor: Expr) -> Option<()> {
        let free = formula.exprs.vars(divisor).iter().next_back().map_or(0, |last| last + 1);
        let (sum, [counted, mut weight]) = self.behind(formula, divisor, free)?;
        if let Some((Statement { action: Action::Define, .. }, [_, value])) =
            self.behind(formula, weight, free)
        {
            weight = value;
        }
        let Node::Unary(UnaryOp::Exp, exponent) = *formula.exprs.node(weight) else { return None };
        let Node::Binary(BinaryOp::Sub, score, top) = *formula.exprs.node(exponent) else {
            return None;
        };
        let is_shared = formula.exprs.vars(top).iter().all(|position| position < free);
        let (maximum, terms) = self.behind(formula, top, free)?;
        let [summed, compared] = [sum, maximum].map(|own| {
            Vec::from_iter(own.axes.iter().skip(formula.rank(own.target)).map(|axis| axis.extent))
        });
        (sum.action == Action::Reduce(ReduceOp::Sum)
            && maximum.action == Action::Reduce(ReduceOp::Max)
            && is_shared
            && summed == compared
            && terms == [counted, score])
        .then_some(())
    }
}

fn without_detach(formula: &Formula, expr: Expr) -> Expr {
    match *formula.exprs.node(expr) {
        Node::Detach(value) => without_detach(formula, value),
        _ => expr,
    }
}
