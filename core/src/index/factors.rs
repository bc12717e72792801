//! Gives a statement of its own to a factor whose derivative divides.
//!
//! In `sum(|k| w[i, k] / total[i] * v[k, j])`, the gradient of `w` would be a sum over `j` of quotients,
//! which is no matrix product, since a division may not leave a sum. With the quotient as an array, its
//! gradient is a matrix product, and the division comes afterwards.

use super::{Action, ArrayId, Definitions, Expr, Formula, Memo, Node, Statement, VarSet};
use crate::base::{BinaryOp, IdVec, ReduceOp, UnaryOp};

/// The statements of `forward` with such factors apart. The new ones are also appended to `backward`, and
/// their targets to `active`.
pub fn with_dividing_factors_apart(
    forward: &Formula,
    definitions: &Definitions,
    backward: &mut Formula,
    active: &mut IdVec<ArrayId, bool>,
) -> Vec<Statement> {
    let mut statements = Vec::new();
    for mut statement in forward.statements.iter().cloned() {
        if statement.action == Action::Reduce(ReduceOp::Sum) && active[statement.target] {
            let (vars, mut memo) = (backward.vars(&statement.axes), Memo::default());
            for factor in narrow_factors(backward, &statement) {
                if !divides(backward, definitions, active, factor) {
                    continue;
                }
                let used = backward.exprs.vars(factor);
                let (axes, roots) = backward.over_only(&statement.axes, used.iter(), &[factor]);
                let name = format!("{}.factor", backward.arrays[statement.target].name);
                let array = backward.define(&name, axes, roots[0]);
                active.push(true);
                statements.extend(backward.statements.last().cloned());
                let element = Vec::from_iter(used.iter().map(|position| vars[position]));
                memo.insert(factor, backward.load(array, &element));
            }
            statement.value = backward.exprs.rewrite(statement.value, &mut memo, &mut |_, _| None);
        }
        statements.push(statement);
    }
    statements
}

/// The largest factors of a sum's term that are the same for several of its results.
fn narrow_factors(formula: &Formula, sum: &Statement) -> Vec<Expr> {
    let exprs = &formula.exprs;
    let kept = exprs.vars(sum.value) & VarSet::from_iter(0..formula.rank(sum.target));
    let (mut wide, mut factors) = (vec![sum.value], Vec::new());
    for expr in exprs.reachable(&[sum.value]).into_iter().rev() {
        match *exprs.node(expr) {
            _ if !wide.contains(&expr) => {}
            _ if !kept.without(exprs.vars(expr)).is_empty() => factors.push(expr),
            Node::Binary(BinaryOp::Mul, a, b) | Node::Select { then: a, otherwise: b, .. } => {
                wide.extend([a, b]);
            }
            Node::Binary(BinaryOp::Div, a, _) | Node::Unary(UnaryOp::Neg, a) => wide.push(a),
            _ => {}
        }
    }
    factors
}

/// Whether the derivative of `factor` has a division that could not leave a sum, or a negative power.
fn divides(
    formula: &mut Formula,
    definitions: &Definitions,
    active: &IdVec<ArrayId, bool>,
    factor: Expr,
) -> bool {
    use UnaryOp::{Ln, Ln1p, Rsqrt, Sqrt};
    formula.exprs.reachable(&[factor]).into_iter().any(|expr| {
        let has_pole = match *formula.exprs.node(expr) {
            Node::Binary(BinaryOp::Div, _, divisor) => {
                formula.exprs.as_const(divisor).is_none()
                    && !definitions.is_softmax_total(formula, divisor)
            }
            Node::Binary(BinaryOp::Pow, ..) | Node::Unary(Ln | Ln1p | Rsqrt | Sqrt, _) => true,
            _ => false,
        };
        has_pole && formula.exprs.loads(&[expr]).iter().any(|(array, _)| active[*array])
    })
}
