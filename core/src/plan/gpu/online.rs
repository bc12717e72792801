//! The online softmax: sums of `exp(score - maximum)` that start before the maximum is known.
//!
//! A block keeps the maximum of the tiles so far. When that grows, it scales the sums so far by
//! `exp(old - new)`, which is what each of their terms would have changed by.

use super::chain::{Class, ProductChain};
use crate::base::{BinaryOp, ReduceOp, UnaryOp};
use crate::index::{Action, ArrayId, Expr, Exprs, Node, Statement, outside};
use crate::plan::kernel::Kernel;

/// Whether each term of the statement at `sum` is `exp(score - maximum)`, for the very score that the
/// maximum is taken of, times something that does not depend on the maximum.
pub fn follows_maximum(chain: &ProductChain<'_>, sum: usize, maximum: usize) -> bool {
    let statements = &chain.formula.statements;
    let mut powers =
        Powers { chain, maximum, exprs: chain.formula.exprs.clone(), hidden: Vec::new() };
    statements[maximum].action == Action::Reduce(ReduceOp::Max)
        && chain.formula.exprs.is(statements[maximum].guard, true)
        && powers.of_statement(sum) == Some(1)
}

/// Finds the power of `exp(-maximum)` that a value is proportional to, if there is one.
struct Powers<'a> {
    chain: &'a ProductChain<'a>,
    maximum: usize,
    exprs: Exprs,
    /// The conditions under which the statement at hand is 0 anyway, as far as it has been entered.
    hidden: Vec<Expr>,
}

impl Powers<'_> {
    fn of_statement(&mut self, at: usize) -> Option<u32> {
        let statement = &self.chain.formula.statements[at];
        if !self.depends(statement.guard) && !self.depends(statement.value) {
            return Some(0);
        }
        let is_linear = matches!(statement.action, Action::Define | Action::Reduce(ReduceOp::Sum));
        let outer = std::mem::take(&mut self.hidden);
        let power = self.of(at, statement.value);
        self.hidden = outer;
        power.filter(|_| is_linear && !self.depends(statement.guard))
    }

    fn depends(&self, value: Expr) -> bool {
        let statements = &self.chain.formula.statements;
        let mut arrays = vec![statements[self.maximum].target];
        for (statement, class) in statements.iter().zip(&self.chain.classes) {
            let reads = statement.reads(&self.exprs).iter().any(|array| arrays.contains(array));
            arrays.extend((reads && matches!(class, Class::Wide(_))).then_some(statement.target));
        }
        self.exprs.loads(&[value]).iter().any(|(array, _)| arrays.contains(array))
    }

    /// `value` belongs to the statement at `at`.
    fn of(&mut self, at: usize, value: Expr) -> Option<u32> {
        if !self.depends(value) {
            return Some(0);
        }
        match *self.exprs.node(value) {
            Node::Load { array, ref indices, .. }
                if !indices.iter().any(|&index| self.depends(index)) =>
            {
                self.of_statement(self.chain.producer(array).filter(|&at| at != self.maximum)?)
            }
            Node::Unary(UnaryOp::Exp, exponent) => self.is_below_maximum(at, exponent).then_some(1),
            Node::Unary(UnaryOp::Neg, a) => self.of(at, a),
            Node::Binary(BinaryOp::Mul, a, b) => Some(self.of(at, a)? + self.of(at, b)?),
            Node::Binary(BinaryOp::Div, a, b) if !self.depends(b) => self.of(at, a),
            Node::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => {
                self.of(at, a).filter(|&power| self.of(at, b) == Some(power))
            }
            Node::Select { condition, then, otherwise } => {
                let zero = self.exprs.float(0.0);
                let (value, is_zero) = match [then, otherwise].map(|side| side == zero) {
                    [true, _] => (otherwise, condition),
                    [_, true] => (then, self.exprs.not(condition)),
                    _ => return None,
                };
                let (live, known) = (self.exprs.not(is_zero), self.hidden.len());
                for part in self.exprs.conjuncts(live) {
                    let hidden = self.exprs.not(part);
                    if !self.depends(hidden) {
                        self.hidden.push(hidden);
                    } else if !self.is_empty_row(hidden) {
                        return None;
                    }
                }
                let power = self.of(at, value);
                self.hidden.truncate(known);
                power
            }
            _ => None,
        }
    }

    /// The indices of `value`, if it reads the maximum.
    fn as_maximum(&self, value: Expr) -> Option<Vec<Expr>> {
        let Node::Load { array, indices, .. } = self.exprs.node(value) else { return None };
        (*array == self.chain.formula.statements[self.maximum].target).then(|| indices.to_vec())
    }

    /// Whether `condition` is `maximum == -INFINITY`, where every exponential so far is 0 anyway.
    fn is_empty_row(&mut self, condition: Expr) -> bool {
        let lowest = self.exprs.float(f64::NEG_INFINITY);
        matches!(*self.exprs.node(condition), Node::Binary(BinaryOp::Eq, a, b) if b == lowest && self.as_maximum(a).is_some())
    }

    fn is_below_maximum(&mut self, at: usize, exponent: Expr) -> bool {
        let Node::Binary(BinaryOp::Sub, score, top) = *self.exprs.node(exponent) else {
            return false;
        };
        let Some((mut point, axis)) = self.as_maximum(top).zip(self.chain.classes[at].axis())
        else {
            return false;
        };
        let statements = &self.chain.formula.statements;
        point.push(self.exprs.var(axis, statements[at].axes[axis].extent));
        let mut pair = vec![self.exprs.substitute(statements[self.maximum].value, &point), score];
        for &hidden in &self.hidden {
            pair = outside(&mut self.exprs, &pair, hidden);
        }
        pair[0] == pair[1]
    }
}

/// Each maximum that the kernel reads while it is still being taken, and the outputs that follow it.
pub fn running_maxima(kernel: &Kernel) -> Vec<(ArrayId, Vec<ArrayId>)> {
    let formula = &kernel.formula;
    let with_followers = |(at, statement): (usize, &Statement)| {
        let is_running =
            kernel.shared.iter().any(|axis| axis.axes[at] >= formula.rank(statement.target));
        let mut followers = Vec::from_iter(is_running.then_some(statement.target));
        for later in &formula.statements[at + 1..] {
            let follows = later.reads(&formula.exprs).iter().any(|array| followers.contains(array));
            followers.extend(follows.then_some(later.target));
        }
        followers.retain(|&array| array != statement.target && formula.outputs.contains(&array));
        (!followers.is_empty()).then_some((statement.target, followers))
    };
    formula.statements.iter().enumerate().filter_map(with_followers).collect()
}
