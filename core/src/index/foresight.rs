//! Shows, from the [spans](Spans) of a run's integer inputs, that its checks cannot fail.
//!
//! It follows those inputs through maps and sorts. Any other array may hold whatever its type can.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Action, ArrayId, Expr, Exprs, Formula, Interval, Node, Statement};
use crate::base::{BinaryOp, DType, Kind, Spans, UnaryOp};

/// The negative and the other values of so many reads of one statement are tried apart.
const MOST_SPLITS: usize = 4;

/// The statements that lead to a formula's checks and integer outputs, in order.
#[derive(Default)]
pub struct Foresight(Vec<Step>);

struct Step {
    statement: usize,
    /// What its guard or its value is computed from, but for floats and indices. Operands come first.
    nodes: Vec<Expr>,
}

impl Foresight {
    pub fn of(formula: &Formula) -> Self {
        let (exprs, mut steps) = (&formula.exprs, Vec::new());
        let is_integer = |array: &ArrayId| formula.arrays[*array].dtype.kind() == Kind::Int;
        let mut wanted = FxHashSet::from_iter(formula.outputs.iter().copied().filter(is_integer));
        for (position, statement) in formula.statements.iter().enumerate().rev() {
            let mut pending = match statement.action {
                Action::Check(_) => vec![statement.guard],
                Action::Define if wanted.contains(&statement.target) => vec![statement.value],
                Action::Sort { .. } if wanted.contains(&statement.target) => Vec::new(),
                _ => continue,
            };
            let mut nodes = FxHashSet::default();
            while let Some(expr) = pending.pop() {
                match exprs.node(expr) {
                    _ if exprs.kind(expr) == Kind::Float || !nodes.insert(expr) => {}
                    Node::Load { array, .. } => _ = wanted.insert(*array),
                    node => pending.extend(node.children()),
                }
            }
            let mut nodes = Vec::from_iter(nodes);
            nodes.sort_unstable();
            steps.push(Step { statement: position, nodes });
        }
        steps.reverse();
        Self(steps)
    }

    /// Adds to `known` what follows from it at these `sizes`, and says whether all checks are sure to pass.
    pub fn follow(&self, formula: &Formula, sizes: &[i64], known: &mut Known) -> bool {
        let mut is_sure = true;
        for Step { statement, nodes } in &self.0 {
            let Statement { target, action, axes, .. } = &formula.statements[*statement];
            let exprs = &formula.exprs;
            let outcomes = match (action, axes.last()) {
                (Action::Sort { .. }, Some(axis)) => vec![positions(exprs, axis.extent, sizes)],
                _ => outcomes(exprs, nodes, sizes, known),
            };
            let stored = |it| converted(it, formula.arrays[*target].dtype);
            let spans = outcomes.iter().copied().map(stored).map(|it| [it.min, it.max]);
            match action {
                Action::Check(_) => is_sure &= outcomes.iter().all(|it| it.max == 0),
                _ => _ = known.insert(*target, spans.fold(Spans::default(), Spans::with)),
            }
        }
        is_sure
    }
}

pub type Known = FxHashMap<ArrayId, Spans>;

/// Intervals that together hold every value of the last of `nodes`.
fn outcomes(exprs: &Exprs, nodes: &[Expr], sizes: &[i64], known: &Known) -> Vec<Interval> {
    let Some(root) = nodes.last() else { return vec![Interval::ALL] };
    let mut cases = vec![FxHashMap::default()];
    for &expr in nodes {
        let spans = match exprs.node(expr) {
            // A read outside an array gives zero.
            Node::Load { array, indices, .. } => {
                known.get(array).map(|it| if indices.is_empty() { *it } else { it.with([0, 0]) })
            }
            _ => None,
        };
        let parts = spans.into_iter().flat_map(Spans::iter).map(|[min, max]| Interval { min, max });
        let (first, second) = match Vec::from_iter(parts)[..] {
            [low, high] if cases.len() < 1 << MOST_SPLITS => (Some(low), Some(high)),
            [low, high] => (Some(Interval { min: low.min, max: high.max }), None),
            [only] => (Some(only), None),
            _ => (None, None),
        };
        for at in 0..cases.len() {
            if let Some(second) = second {
                cases.push(cases[at].clone());
                cases.last_mut().into_iter().for_each(|case| _ = case.insert(expr, second));
            }
            let operand = |it: Expr| cases[at].get(&it).copied().unwrap_or(Interval::ALL);
            let bounds = first.unwrap_or_else(|| bounds(exprs, expr, sizes, &operand));
            cases[at].insert(expr, bounds);
        }
    }
    cases.iter().map(|case| case[root]).collect()
}

fn positions(exprs: &Exprs, extent: Expr, sizes: &[i64]) -> Interval {
    Interval { min: 0, max: exprs.evaluate(extent, sizes).max(1) - 1 }
}

fn converted(bounds: Interval, dtype: DType) -> Interval {
    if bounds.within(Interval::of(dtype)) { bounds } else { Interval::of(dtype) }
}

/// A bool is 0 or 1.
fn bounds(exprs: &Exprs, expr: Expr, sizes: &[i64], of: &impl Fn(Expr) -> Interval) -> Interval {
    let truth = |always: bool, never: bool| Interval { min: always.into(), max: (!never).into() };
    let kind = exprs.kind(expr);
    match *exprs.node(expr) {
        Node::Parameter { index, .. } => Interval { min: sizes[index], max: sizes[index] },
        Node::Var { extent, .. } => positions(exprs, extent, sizes),
        Node::Convert(dtype, value) if exprs.kind(value) != Kind::Float => {
            converted(of(value), dtype)
        }
        Node::Select { condition, then, .. } if of(condition).min == 1 => of(then),
        Node::Select { condition, otherwise, .. } if of(condition).max == 0 => of(otherwise),
        Node::Unary(UnaryOp::Not, value) if kind == Kind::Bool => {
            truth(of(value).max == 0, of(value).min == 1)
        }
        Node::Binary(op, left, right) if kind == Kind::Bool && exprs.kind(left) != Kind::Float => {
            let (a, b) = (of(left), of(right));
            let (is_equal, is_apart) = (a == b && a.min == a.max, a.max < b.min || b.max < a.min);
            match op {
                BinaryOp::Lt => truth(a.max < b.min, a.min >= b.max),
                BinaryOp::Le => truth(a.max <= b.min, a.min > b.max),
                BinaryOp::Eq => truth(is_equal, is_apart),
                BinaryOp::Ne => truth(is_apart, is_equal),
                BinaryOp::And => truth(a.min == 1 && b.min == 1, a.max == 0 || b.max == 0),
                BinaryOp::Or => truth(a.min == 1 || b.min == 1, a.max == 0 && b.max == 0),
                _ => truth(false, false),
            }
        }
        ref node => exprs.bounds_given(node, kind, of),
    }
}
