//! Whether an operation's backward, given gradients twice as large, gives gradients twice as large.
//!
//! A derived one does. One that its author wrote may not, as when it clips them, and must then be shielded
//! from loss scaling. It also has no transpose, and so no tangent.

use rustc_hash::FxHashMap;

use super::Operation;
use crate::base::{BinaryOp, DType, IdVec, ReduceOp, UnaryOp};
use crate::index::{Action, ArrayId, Expr, Formula, Node};

/// How an expression changes when the gradients are multiplied by a positive number.
#[derive(Clone, Copy, PartialEq)]
enum Response {
    /// It is 0, which fits either of the next two.
    Zero,
    Unchanged,
    Proportional,
    Other,
}

impl Response {
    /// That of a sum, or of a choice between two.
    fn beside(self, other: Self) -> Self {
        match (self, other) {
            (Self::Zero, only) | (only, Self::Zero) => only,
            _ if self == other => self,
            _ => Self::Other,
        }
    }

    fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unchanged, only) | (only, Self::Unchanged) => only,
            (Self::Zero, only) | (only, Self::Zero) => only,
            _ => Self::Other,
        }
    }

    /// That of any function of it.
    fn bent(self) -> Self {
        if matches!(self, Self::Zero | Self::Unchanged) { Self::Unchanged } else { Self::Other }
    }
}

struct Responses<'a> {
    formula: &'a Formula,
    arrays: IdVec<ArrayId, Response>,
    known: FxHashMap<Expr, Response>,
}

impl Responses<'_> {
    fn of(&mut self, expr: Expr) -> Response {
        if let Some(&known) = self.known.get(&expr) {
            return known;
        }
        let response = match self.formula.exprs.node(expr) {
            Node::Const(value) if value.float() == 0.0 => Response::Zero,
            &Node::Load { array, .. } => self.arrays[array],
            &Node::Convert(dtype, value) if !dtype.is_float() => self.of(value).bent(),
            &(Node::Unary(UnaryOp::Neg, value) | Node::Convert(_, value) | Node::Detach(value)) => {
                self.of(value)
            }
            &Node::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => self.of(a).beside(self.of(b)),
            &Node::Binary(BinaryOp::Mul, a, b) => self.of(a).times(self.of(b)),
            &Node::Binary(BinaryOp::Div, a, b) => self.of(a).times(self.of(b).bent()),
            &Node::Select { condition, then, otherwise } => {
                self.of(condition).bent().times(self.of(then).beside(self.of(otherwise)))
            }
            other => {
                let children = other.children().into_iter().map(|child| self.of(child).bent());
                children.fold(Response::Unchanged, Response::times)
            }
        };
        self.known.insert(expr, response);
        response
    }
}

/// Whether the gradients that were written for the `chosen` inputs are.
pub(super) fn is_linear(formula: &Formula, chosen: impl Fn(ArrayId) -> bool) -> bool {
    if !formula.written.of_inputs.iter().any(|&(input, _)| chosen(input)) {
        return true;
    }
    let (written, known) = (&formula.written, FxHashMap::default());
    let mut all = Responses { formula, arrays: formula.arrays.map(|_| Response::Unchanged), known };
    written.of_outputs.iter().for_each(|&given| all.arrays[given] = Response::Proportional);
    for statement in &written.statements {
        // What a recurrence reads of itself is like whatever else it adds.
        all.arrays[statement.target] = Response::Proportional;
        let own = all.of(statement.guard).bent().times(all.of(statement.value));
        all.arrays[statement.target] = match statement.action {
            Action::Scatter { op, base: Some(base), .. } if op != ReduceOp::Sum => {
                own.beside(all.arrays[base]).bent()
            }
            Action::Scatter { base: Some(base), .. } => own.beside(all.arrays[base]),
            Action::Reduce(op) if op != ReduceOp::Sum => own.bent(),
            _ => own,
        };
    }
    let gradients = written.of_inputs.iter().filter(|&&(input, _)| chosen(input));
    let mut gradients = gradients.map(|&(_, gradient)| all.arrays[gradient]);
    gradients.all(|response| matches!(response, Response::Zero | Response::Proportional))
}

impl Operation {
    /// Whether its backward must get its gradients at their true size. A native one cannot be examined.
    /// It is shielded where that loses nothing, and else taken to be the derivative that it should be.
    pub(super) fn needs_true_gradients(&self) -> bool {
        self.is_or_runs(&|operation| match operation.native {
            Some(_) => operation.results.iter().all(|ty| ty.dtype != DType::F16),
            None => !is_linear(&operation.formula, |_| true),
        })
    }
}
