//! Recurrences whose state is one number. Their steps can be regrouped if what a run of them does to the state is
//! known before the state is.

use rustc_hash::FxHashSet;

use super::{Action, Expr, Exprs, Formula, Interval, Node, Statement};
use crate::base::{BinaryOp, DType, ReduceOp, UnaryOp};

/// With fewer steps, there is nothing to share out.
const FEWEST_STEPS: usize = 16;

/// What each step does to the state, unless a selection drops it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Carry {
    /// It folds a term into it.
    Folds(ReduceOp),
    /// It multiplies it by a factor, and adds a term.
    Scales,
    /// It does anything else, so steps go one after another.
    InOrder,
}

impl Formula {
    /// The carry of a recurrence that reads only the step before, along one axis. Runs of floats are joined in
    /// f64, so only those of f32 are regrouped.
    pub fn carry_of(&self, statement: &Statement) -> Option<Carry> {
        (statement.action == Action::Recur).then_some(())?;
        let [steps] = &self.steps_of(statement)[..] else { return None };
        let moving = Vec::from_iter((0..steps.len()).filter(|&axis| steps[axis] != Some(0)));
        let [axis] = moving[..] else { return None };
        let (exprs, dtype) = (&self.exprs, self.arrays[statement.target].dtype);
        if steps[axis]?.abs() != 1 || self.domain(statement)[axis] < FEWEST_STEPS {
            return None;
        }
        let is_state = |it: &Expr| matches!(exprs.node(*it), Node::Load { array, .. } if *array == statement.target);
        let state = exprs.reachable(&[statement.value]).into_iter().find(is_state)?;
        let carry = carry(exprs, statement.value, state).unwrap_or(Carry::InOrder);
        let is_exact = match dtype {
            DType::F32 => self.precision() == DType::F32,
            DType::I64 => true,
            // A sum wraps to the same bits whenever it does.
            DType::I32 => {
                carry == Carry::Folds(ReduceOp::Sum)
                    || exprs.bounds(statement.value).within(Interval::of(dtype))
            }
            DType::F64 | DType::Bool => false,
            DType::F16 | DType::BF16 | DType::I8 | DType::U8 => return None,
        };
        Some(if is_exact { carry } else { Carry::InOrder })
    }
}

/// The nodes under `value` that depend on `state`, operands first.
pub fn spine(exprs: &Exprs, value: Expr, state: Expr) -> Vec<Expr> {
    let (mut nodes, mut depends) = (exprs.reachable(&[value]), FxHashSet::from_iter([state]));
    nodes.retain(|&node| {
        exprs.node(node).children().iter().any(|it| depends.contains(it)) && depends.insert(node)
    });
    nodes
}

fn carry(exprs: &Exprs, value: Expr, state: Expr) -> Option<Carry> {
    const ADDS: Carry = Carry::Folds(ReduceOp::Sum);
    let (spine, mut whole) = (spine(exprs, value, state), None);
    let depends = |expr: &Expr| *expr == state || spine.contains(expr);
    for &expr in &spine {
        let node = exprs.node(expr);
        let operands = Vec::from_iter(node.children().iter().map(depends));
        let is_float = exprs.dtype(expr).is_float();
        let own = match (node, &operands[..]) {
            (Node::Select { .. }, [false, ..]) => continue,
            (Node::Sum(sum), _) => {
                let mut terms = sum.terms.iter().filter(|(term, _)| depends(term));
                matches!((terms.next(), terms.next()), (Some((_, 1)), None)).then_some(ADDS)?
            }
            (Node::Binary(BinaryOp::Add | BinaryOp::Sub, ..), [true, false])
            | (Node::Binary(BinaryOp::Add, ..), [false, true]) => ADDS,
            (Node::Binary(BinaryOp::Max, ..), [a, b]) if a != b => Carry::Folds(ReduceOp::Max),
            (Node::Binary(BinaryOp::Min, ..), [a, b]) if a != b => Carry::Folds(ReduceOp::Min),
            (Node::Unary(UnaryOp::Neg, _), _)
            | (Node::Binary(BinaryOp::Add | BinaryOp::Sub, ..), _)
            | (Node::Binary(BinaryOp::Mul | BinaryOp::Div, ..), [true, false])
            | (Node::Binary(BinaryOp::Mul, ..), [false, true])
                if is_float =>
            {
                Carry::Scales
            }
            _ => return None,
        };
        whole = Some(match (whole.unwrap_or(own), own) {
            (a, b) if a == b => a,
            (ADDS, Carry::Scales) | (Carry::Scales, ADDS) => Carry::Scales,
            _ => return None,
        });
    }
    whole.or(Some(ADDS))
}
