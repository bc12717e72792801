//! Finds the statements that are zero wherever a selection is.

use rustc_hash::FxHashMap;

use super::selection::{Axes, Selection};
use crate::base::{BinaryOp, ReduceOp, UnaryOp};
use crate::index::{Action, ArrayId, Expr, Exprs, Formula, Node, Statement};

/// The selection's axes in each, by its target.
pub type Family = FxHashMap<ArrayId, Axes>;

/// Whether the target still has all of those axes.
pub fn stays_wide(formula: &Formula, statement: &Statement, axes: &Axes) -> bool {
    let is_kept = |&axis: &usize| axis < formula.rank(statement.target);
    !matches!(statement.action, Action::Scatter { .. })
        && axes.rows.iter().chain([&axes.selected]).all(is_kept)
}

/// All that follow from the scatter at `position`. There are none if something needs a wide array after all.
pub fn of(formula: &Formula, position: usize, selection: &Selection) -> Option<Family> {
    let (exprs, mut family) = (&formula.exprs, Family::default());
    let mut wide =
        Family::from_iter([(formula.statements[position].target, selection.axes.clone())]);
    for statement in &formula.statements[position + 1..] {
        if statement.needs_whole().iter().any(|array| wide.contains_key(array)) {
            return None;
        }
        let loads = exprs.loads(&statement.roots());
        let mut reads = loads.iter().filter_map(|(array, indices)| {
            let (its, extents) = (wide.get(array)?, &formula.arrays[*array].extents);
            let spans = |own: &Axes| statement.axes[own.selected].extent == extents[its.selected];
            Some(its.in_read(exprs, indices).filter(spans))
        });
        let Some(axes) = reads.next() else { continue };
        let adds = match statement.action {
            Action::Reduce(op) | Action::Scatter { op, .. } => op == ReduceOp::Sum,
            _ => statement.action == Action::Define,
        };
        let mut others = statement.roots();
        others.remove(1);
        let is_linear = is_linear(exprs, statement.value, &wide)
            && exprs.loads(&others).iter().all(|it| !wide.contains_key(&it.0));
        let axes =
            axes.filter(|axes| adds && is_linear && reads.all(|it| it.as_ref() == Some(axes)))?;
        if stays_wide(formula, statement, &axes) {
            wide.insert(statement.target, axes.clone());
        }
        family.insert(statement.target, axes);
    }
    formula.outputs.iter().all(|output| !wide.contains_key(output)).then_some(family)
}

#[derive(Clone, Copy, PartialEq)]
enum Degree {
    /// It is 0.
    Any,
    Constant,
    Linear,
    Other,
}

fn is_linear(exprs: &Exprs, root: Expr, wide: &Family) -> bool {
    use Degree::*;
    let sum = |a, b| match (a, b) {
        (Any, other) | (other, Any) => other,
        _ if a == b => a,
        _ => Other,
    };
    let mut found = FxHashMap::<Expr, Degree>::default();
    for expr in exprs.reachable(&[root]) {
        let is_free = |expr: &Expr| matches!(found[expr], Any | Constant);
        let own = match exprs.node(expr) {
            Node::Const(value) if value.float() == 0.0 => Any,
            Node::Load { array, indices, .. }
                if wide.contains_key(array) && indices.iter().all(is_free) =>
            {
                Linear
            }
            node if node.children().iter().all(is_free) => Constant,
            Node::Unary(UnaryOp::Neg, value) => found[value],
            Node::Convert(dtype, value) if dtype.is_float() => found[value],
            Node::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => sum(found[a], found[b]),
            Node::Binary(BinaryOp::Mul | BinaryOp::Div, a, b) if is_free(b) => found[a],
            Node::Binary(BinaryOp::Mul, a, b) if is_free(a) => found[b],
            Node::Select { condition, then, otherwise } if is_free(condition) => {
                sum(found[then], found[otherwise])
            }
            _ => Other,
        };
        found.insert(expr, own);
    }
    found[&root] == Linear
}
