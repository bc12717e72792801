//! Finds which elements of each temporary are read.
//!
//! An unread element has a gradient of 0, and 0 times the slope of `exp(1000)` is NaN. So a statement is
//! reversed only where its target is read.

use rustc_hash::FxHashMap;

use super::solve::solve;
use super::{Action, ArrayId, Axis, Expr, Exprs, Formula, Node, Statement, VarSet};
use crate::base::{BinaryOp, DType, IdVec, Kind, ReduceOp, UnaryOp};

/// A larger condition is stored, so that conditions do not grow from statement to statement.
pub const MOST_NODES: usize = 48;

/// Up to this many values of a variable are written out, in place of a count over them.
const FEW_VALUES: i64 = 8;

/// For each target of `statements`, a condition on its axes that holds wherever the `results` read it.
/// It is exact for the `active` ones whose slopes might not be finite. What the conditions need is
/// appended to `formula`.
pub fn where_read(
    formula: &mut Formula,
    statements: &[Statement],
    active: &IdVec<ArrayId, bool>,
    results: &[ArrayId],
) -> IdVec<ArrayId, Expr> {
    where_read_with(formula, statements, active, results, &Guesses::default())
}

/// For each array that is read before its statement has finished, where it is taken to be read.
pub type Guesses = FxHashMap<ArrayId, Expr>;

/// The same for statements with cycles. The condition of a guessed array is what follows from the guesses.
pub fn where_read_with(
    formula: &mut Formula,
    statements: &[Statement],
    active: &IdVec<ArrayId, bool>,
    results: &[ArrayId],
    guesses: &Guesses,
) -> IdVec<ArrayId, Expr> {
    let mut is_tracked = active.map(|_| false);
    for _ in 0..=guesses.len() {
        for statement in statements.iter().filter(|statement| active[statement.target]) {
            is_tracked[statement.target] = !only_moves_and_adds(&formula.exprs, statement)
                || statement.reads(&formula.exprs).into_iter().any(|array| is_tracked[array]);
        }
    }
    let mut read = is_tracked.map(|&is_tracked| formula.exprs.bool(!is_tracked));
    results.iter().for_each(|&result| read[result] = formula.exprs.bool(true));
    for statement in statements.iter().rev().filter(|statement| is_tracked[statement.target]) {
        let guess = guesses.get(&statement.target).copied();
        let own = guess.unwrap_or_else(|| {
            read[statement.target] = formula.settled(statement, read[statement.target]);
            read[statement.target]
        });
        if formula.exprs.is(own, false) {
            continue;
        }
        for &base in statement.needs_whole() {
            read[base] = either(&mut formula.exprs, read[base], own);
        }
        let runs = formula.runs_where(statement, own);
        for (array, indices, is_reached) in
            reads_under(&mut formula.exprs, &statement.roots(), true)
        {
            if (array != statement.target || guess.is_some())
                && !formula.exprs.is(read[array], true)
            {
                // In a cycle, what keeps a step in order must be tested before that step's mask is read.
                let tests = match guesses.is_empty() {
                    true => [runs, is_reached],
                    false => [both(&mut formula.exprs, statement.guard, is_reached), runs],
                };
                let guard = both(&mut formula.exprs, tests[0], tests[1]);
                let touched = formula.touched(&statement.axes, guard, array, &indices);
                read[array] = either(&mut formula.exprs, read[array], touched);
            }
        }
    }
    read
}

pub fn only_moves_and_adds(exprs: &Exprs, statement: &Statement) -> bool {
    let has_slope = |expr| match exprs.node(expr) {
        Node::Unary(UnaryOp::Neg, _) | Node::Binary(BinaryOp::Add | BinaryOp::Sub, ..) => false,
        Node::Unary(..) | Node::Binary(..) => exprs.kind(expr) == Kind::Float,
        _ => false,
    };
    statement.action != Action::Reduce(ReduceOp::Prod)
        && !exprs.reachable(&[statement.value]).into_iter().any(has_slope)
}

/// `a && b`, with no condition twice.
pub fn both(exprs: &mut Exprs, a: Expr, b: Expr) -> Expr {
    exprs.conjuncts(b).into_iter().fold(a, |all, condition| exprs.and(all, condition))
}

/// `a || b`, with the conditions that they have in common outside.
pub fn either(exprs: &mut Exprs, a: Expr, b: Expr) -> Expr {
    let second = exprs.conjuncts(b);
    // A case of `a` that implies `b` adds nothing.
    let mut cases = exprs.operands(BinaryOp::Or, a);
    let count = cases.len();
    cases.retain(|&case| !second.iter().all(|part| exprs.conjuncts(case).contains(part)));
    let never = exprs.bool(false);
    let a =
        if cases.len() < count { cases.into_iter().fold(never, |a, b| exprs.or(a, b)) } else { a };
    let (mut first, mut second) = (exprs.conjuncts(a), second);
    let common = Vec::from_iter(first.extract_if(.., |part| second.contains(part)));
    second.retain(|part| !common.contains(part));
    let [common, first, second] = [common, first, second].map(|parts| exprs.all(parts));
    let rest = exprs.or(first, second);
    both(exprs, common, rest)
}

/// Each read under `roots`, and the condition under which no `if`, `&&` or `||` skips it.
pub fn reached_reads(exprs: &mut Exprs, roots: &[Expr]) -> Vec<(ArrayId, Vec<Expr>, Expr)> {
    reads_under(exprs, roots, false)
}

/// The same, but `for_gradients` a detached arm of an `if` reads nothing.
fn reads_under(
    exprs: &mut Exprs,
    roots: &[Expr],
    for_gradients: bool,
) -> Vec<(ArrayId, Vec<Expr>, Expr)> {
    let always = exprs.bool(true);
    let mut reached = FxHashMap::from_iter(roots.iter().map(|&root| (root, always)));
    let mut reads = Vec::new();
    for expr in exprs.reachable(roots).into_iter().rev() {
        let Some(guard) = reached.remove(&expr).filter(|_| exprs.reads_memory(expr)) else {
            continue;
        };
        let node = exprs.node(expr).clone();
        let operands = match node {
            Node::Select { condition, then, otherwise } => {
                let mut operands =
                    vec![(condition, always), (then, condition), (otherwise, exprs.not(condition))];
                operands
                    .retain(|it| !for_gradients || !matches!(exprs.node(it.0), Node::Detach(_)));
                operands
            }
            Node::Binary(BinaryOp::And, a, b) => vec![(a, always), (b, a)],
            Node::Binary(BinaryOp::Or, a, b) => vec![(a, always), (b, exprs.not(a))],
            _ => node.children().into_iter().map(|child| (child, always)).collect(),
        };
        for (operand, condition) in operands {
            let here = both(exprs, guard, condition);
            let all = reached.get(&operand).map_or(here, |&earlier| either(exprs, earlier, here));
            reached.insert(operand, all);
        }
        if let Node::Load { array, indices, .. } = node {
            reads.push((array, indices.to_vec(), guard));
        }
    }
    reads
}

impl Formula {
    /// The points at which `statement` counts, if its target is read where `read` holds.
    pub(super) fn runs_where(&mut self, statement: &Statement, read: Expr) -> Expr {
        let read = match &statement.action {
            Action::Scatter { indices, .. } | Action::Update { indices, .. } => {
                self.exprs.substitute(read, indices)
            }
            _ => read,
        };
        both(&mut self.exprs, statement.guard, read)
    }

    /// The final form of `read`, which is where later statements read the target of `statement`.
    fn settled(&mut self, statement: &Statement, read: Expr) -> Expr {
        let mut conditions = self.exprs.conjuncts(read);
        conditions.retain(|&it| self.exprs.reads_memory(it) || !self.exprs.always_holds(it));
        let (read, axes) = (self.exprs.all(conditions), self.axes_of(statement.target));
        let name = format!("{}.read", self.arrays[statement.target].name);
        if self.exprs.as_const(read).is_some() {
            read
        } else if statement.action == Action::Recur {
            self.read_through_recurrence(&name, statement, read)
        } else if self.exprs.reachable(&[read]).len() > MOST_NODES {
            let stored = self.define(&name, axes, read);
            self.load_in_place(stored)
        } else {
            read
        }
    }

    /// An element of a recurrence is also read by the next, if that one is. So all are read if each has some reader.
    fn read_through_recurrence(&mut self, name: &str, statement: &Statement, direct: Expr) -> Expr {
        let mut readers = Vec::new();
        for (array, indices, is_reached) in reads_under(&mut self.exprs, &[statement.value], true) {
            if array == statement.target {
                let reader = self.reader_in_recurrence(statement, &indices);
                readers.push((self.exprs.substitute(is_reached, &reader), reader));
            }
        }
        let has_reader = readers.iter().fold(direct, |any, (is_reached, reader)| {
            let exists = self.inside(statement.target, reader);
            let passes = self.exprs.and(exists, *is_reached);
            self.exprs.or(any, passes)
        });
        if self.exprs.always_holds(has_reader) {
            return self.exprs.bool(true);
        }
        let target = self.declare(name, DType::Bool, self.extents(statement.target));
        let value = readers.iter().fold(direct, |any, (is_reached, reader)| {
            let is_read = self.load(target, reader);
            let passes = self.exprs.and(is_read, *is_reached);
            self.exprs.or(any, passes)
        });
        self.statements.push(Statement { target, value, ..statement.clone() });
        self.load_in_place(target)
    }

    /// The elements of `array` that `indices` name at some point of `axes` where `guard` holds.
    pub(super) fn touched(
        &mut self,
        axes: &[Axis],
        guard: Expr,
        array: ArrayId,
        indices: &[Expr],
    ) -> Expr {
        let name = format!("{}.reads", self.arrays[array].name);
        let (extents, zero) = (self.arrays[array].extents.clone(), self.exprs.int(0));
        let Some(solution) = solve(&mut self.exprs, axes, indices, &extents) else {
            let used = self.exprs.vars_of(indices) | self.exprs.vars(guard);
            let (axes, mut roots) =
                self.over_only(axes, used.iter(), &[&[guard], indices].concat());
            let (target, value) = (self.declare(&name, DType::I64, extents), self.exprs.int(1));
            let action = Action::adding_at(&roots.split_off(1));
            self.statements.push(Statement { target, axes, action, guard: roots[0], value });
            let times = self.load_in_place(target);
            return self.exprs.less(zero, times);
        };
        let guard = self.exprs.substitute(guard, &solution.values);
        let mut guard = both(&mut self.exprs, solution.guard, guard);
        let folded = VarSet::from_iter(indices.len()..solution.axes.len());
        for position in folded.iter() {
            guard = self.for_some(guard, position, solution.axes[position].extent);
        }
        let (open, mut conditions): (Vec<_>, Vec<_>) = (self.exprs.conjuncts(guard).into_iter())
            .partition(|&condition| self.exprs.vars(condition).meets(folded));
        if !open.is_empty() {
            let (open, one) = (self.exprs.all(open), self.exprs.int(1));
            let (used, vars) = (self.exprs.vars(open), self.vars(&solution.axes));
            let element = Vec::from_iter(used.without(folded).iter().map(|at| vars[at]));
            let (axes, roots) = self.over_only(&solution.axes, used.iter(), &[open]);
            let times = self.reduce(&name, ReduceOp::Sum, axes, element.len(), roots[0], one);
            let times = self.load(times, &element);
            conditions.push(self.exprs.less(zero, times));
        }
        self.exprs.all(conditions)
    }

    /// Whether `guard` holds for some value of one variable, if that can be said without the variable.
    /// If not, it is `guard` itself.
    fn for_some(&mut self, guard: Expr, position: usize, extent: Expr) -> Expr {
        let exprs = &mut self.exprs;
        let (own, others): (Vec<_>, Vec<_>) = (exprs.conjuncts(guard).into_iter())
            .partition(|&condition| exprs.vars(condition).contains(position));
        let (own, last) = (exprs.all(own), exprs.linear(&[(extent, 1)], -1));
        let count = exprs.as_int(extent).filter(|&count| count <= FEW_VALUES);
        let values = match count {
            Some(count) => (0..count).map(|value| exprs.int(value)).collect(),
            None => vec![exprs.int(0), last],
        };
        let mut some = exprs.bool(false);
        for value in values {
            let here = exprs.substitute_with(own, |at| (at == position).then_some(value));
            some = either(exprs, some, here);
        }
        if count.is_none() && !exprs.is(some, true) {
            return guard;
        }
        let others = exprs.all(others);
        both(exprs, others, some)
    }
}
