//! Keeps a product of an f16 operator in f32 where rounding its operands could lose them.
//!
//! f16 ends at 65,504 and at 6e-8, so `exp(x)` or `x * x` may not fit. The weights of a softmax do: the
//! largest is 1, and those that round to 0 do not matter beside it. bf16 has the range of f32.

use rustc_hash::FxHashMap;

use super::whole::Whole;
use crate::base::{BinaryOp, DType, IdVec, ReduceOp, UnaryOp};
use crate::index::{Action, ArrayId, Contraction, Expr, Exprs, Node, exact_type};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

/// What a value has been made from, inside its own operator.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Descent {
    #[default]
    Other,
    Maximum,
    /// `exp(score - maximum)`
    Weights,
}

pub fn keep_range_of_operands(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    // Only tensor cores round.
    let Machine::Cuda(_) = model.machine else { return };
    let mut descents = formula.arrays.map(|_| Descent::default());
    for position in 0..formula.statements.len() {
        let statement = &formula.statements[position];
        let target = statement.target;
        if provenance[target].rounds_to != Some(DType::F16) {
            continue;
        }
        descents[target] = match statement.action {
            Action::Reduce(ReduceOp::Max) => Descent::Maximum,
            _ => descent(&formula.exprs, &descents, statement.value),
        };
        let Some(product) = Contraction::of(formula, position) else { continue };
        let fits = |&operand: &Expr| {
            exact_type(&formula.exprs, operand) == DType::F16
                || descent(&formula.exprs, &descents, operand) == Descent::Weights
        };
        if ![product.left, product.right].iter().all(fits) {
            provenance[target].rounds_to = None;
        }
    }
}

fn descent(exprs: &Exprs, arrays: &IdVec<ArrayId, Descent>, root: Expr) -> Descent {
    let mut found = FxHashMap::<Expr, Descent>::default();
    for expr in exprs.reachable(&[root]) {
        let own = match *exprs.node(expr) {
            // Such a value has passed from one operator to another.
            Node::Load { dtype: DType::F16, .. } | Node::Convert(DType::F16, _) => Descent::Other,
            Node::Load { array, .. } => arrays[array],
            Node::Unary(UnaryOp::Exp, exponent) => match *exprs.node(exponent) {
                Node::Binary(BinaryOp::Sub, _, top) if found[&top] >= Descent::Maximum => {
                    Descent::Weights
                }
                _ => Descent::Other,
            },
            ref node => node.children().iter().map(|child| found[child]).max().unwrap_or_default(),
        };
        found.insert(expr, own);
    }
    found[&root]
}
