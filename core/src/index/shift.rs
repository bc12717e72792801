//! Finds the maxima that only keep an `exp` in range, as in a softmax. The outputs are the same whatever their
//! value, so they have no gradient, and a backward need not find them again.

use rustc_hash::FxHashMap;

use super::{Action, ArrayId, Expr, Formula, Memo, Node, Statement, VarSet};
use crate::base::{BinaryOp, ReduceOp, UnaryOp};

/// What becomes of a value when each element of the maximum is shifted.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    None,
    Adds(Amount),
    /// It is multiplied by the `exp` of this.
    Scales(Amount),
}

/// A read of the maximum stands for the shift of that element.
#[derive(Clone, Copy, PartialEq)]
struct Amount {
    size: Expr,
    is_negative: bool,
}

impl Change {
    fn map(self, change: impl FnOnce(Amount) -> Amount) -> Self {
        match self {
            Self::None => self,
            Self::Adds(amount) => Self::Adds(change(amount)),
            Self::Scales(amount) => Self::Scales(change(amount)),
        }
    }

    fn resized(self, resize: impl FnOnce(Expr) -> Expr) -> Self {
        self.map(|it| Amount { size: resize(it.size), ..it })
    }

    fn undone(self) -> Self {
        self.map(|it| Amount { is_negative: !it.is_negative, ..it })
    }

    /// Both together, where that is plain to see.
    fn and(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => Some(only),
            _ => (self == other.undone()).then_some(Self::None),
        }
    }
}

/// Whether the statement at `position` is such a maximum, or minimum.
pub fn only_shifts(formula: &Formula, position: usize) -> bool {
    let Statement { target, ref action, .. } = formula.statements[position];
    if !matches!(action.fold(), ReduceOp::Max | ReduceOp::Min) {
        return false;
    }
    let mut own = formula.clone();
    let shift = Amount { size: own.load_in_place(target), is_negative: false };
    let mut changes = FxHashMap::from_iter([(target, Change::Adds(shift))]);
    for statement in formula.statements[position + 1..].iter().filter(|it| !it.is_check()) {
        if statement.reads(&own.exprs).iter().any(|array| changes.contains_key(array)) {
            match of_statement(&mut own, &changes, statement) {
                Some(Change::None) => {}
                Some(change) => _ = changes.insert(statement.target, change),
                None => return false,
            }
        }
    }
    formula.outputs.iter().all(|output| !changes.contains_key(output))
}

fn of_statement(
    formula: &mut Formula,
    arrays: &FxHashMap<ArrayId, Change>,
    statement: &Statement,
) -> Option<Change> {
    let mut changes = FxHashMap::default();
    for expr in formula.exprs.reachable(&statement.roots()) {
        changes.insert(expr, of_node(formula, arrays, &changes, expr)?);
    }
    let change = changes[&statement.value];
    let folded = VarSet::from_iter(formula.rank(statement.target)..statement.axes.len());
    let is_common = |amount: Amount| !formula.exprs.vars(amount.size).meets(folded);
    match (&statement.action, change) {
        (Action::Define, _) | (Action::Reduce(_), Change::None) => Some(change),
        (Action::Reduce(ReduceOp::Sum), Change::Scales(amount)) if is_common(amount) => {
            Some(change)
        }
        (&Action::Scatter { op: ReduceOp::Sum, base, ref indices }, _)
            if base.is_none_or(|base| is_zeros(formula, base)) =>
        {
            let Change::Scales(amount) = change else {
                return (change == Change::None).then_some(change);
            };
            // All values of a bin must be scaled alike.
            let bin = formula.vars(&formula.axes_of(statement.target));
            let mut memo = Memo::from_iter(indices.iter().copied().zip(bin));
            let size = formula.exprs.rewrite(amount.size, &mut memo, &mut |_, _| None);
            let is_own = formula.exprs.vars(size).iter().all(|axis| axis < indices.len())
                && formula.exprs.substitute(size, indices) == amount.size;
            is_own.then_some(Change::Scales(Amount { size, ..amount }))
        }
        _ => None,
    }
}

fn is_zeros(formula: &Formula, array: ArrayId) -> bool {
    formula.statements.iter().any(|it| {
        (it.target, &it.action) == (array, &Action::Define)
            && formula.exprs.as_const(it.value).is_some_and(|value| value.float() == 0.0)
    })
}

fn of_node(
    formula: &mut Formula,
    arrays: &FxHashMap<ArrayId, Change>,
    changes: &FxHashMap<Expr, Change>,
    expr: Expr,
) -> Option<Change> {
    use BinaryOp::{Add, Div, Mul, Sub};
    use Change::{Adds, Scales};
    let node = formula.exprs.node(expr).clone();
    let operands = Vec::from_iter(node.children().iter().map(|child| changes[child]));
    if let Node::Detach(_) = node {
        return Some(Change::None);
    } else if operands.iter().all(|&change| change == Change::None) {
        let Node::Load { array, indices, .. } = node else { return Some(Change::None) };
        let Some(change) = arrays.get(&array) else { return Some(Change::None) };
        // Out of range a read gives 0, which is so at any scale, and is also what it gives for the shift of the maximum.
        let is_exact = match *change {
            Adds(amount) => amount.size == formula.load_in_place(array),
            _ => true,
        };
        let (inside, exprs) = (formula.inside(array, &indices), &mut formula.exprs);
        let is_known = is_exact || exprs.is(inside, true);
        return is_known.then(|| change.resized(|it| exprs.substitute(it, &indices)));
    }
    let exprs = &mut formula.exprs;
    let zero = exprs.float(0.0);
    match (node, &operands[..]) {
        (Node::Unary(UnaryOp::Exp, _), &[Adds(amount)]) => Some(Scales(amount)),
        (Node::Unary(UnaryOp::Ln, _), &[Scales(amount)]) => Some(Adds(amount)),
        (Node::Unary(UnaryOp::Neg, _), &[change @ Adds(_)]) => Some(change.undone()),
        (Node::Unary(UnaryOp::Neg, _), &[change]) => Some(change),
        (Node::Binary(Add | Sub, ..), &[Scales(a), Scales(b)]) if a == b => Some(Scales(a)),
        (
            Node::Binary(op @ (Add | Sub), ..),
            &[a @ (Change::None | Adds(_)), b @ (Change::None | Adds(_))],
        )
        | (
            Node::Binary(op @ (Mul | Div), ..),
            &[a @ (Change::None | Scales(_)), b @ (Change::None | Scales(_))],
        ) => a.and(if matches!(op, Sub | Div) { b.undone() } else { b }),
        (Node::Binary(op @ (Mul | Div), _, by), &[change, Change::None])
        | (Node::Binary(op @ Mul, by, _), &[Change::None, change]) => {
            Some(change.resized(|size| exprs.binary(op, size, by)))
        }
        (Node::Select { then, otherwise, .. }, &[_, a, b]) => match (a, b) {
            (Scales(_), _) if otherwise == zero => Some(a),
            (_, Scales(_)) if then == zero => Some(b),
            _ => (a == b).then_some(a),
        },
        _ => None,
    }
}
