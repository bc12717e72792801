//! Solves a fold's condition that an index equals a value from data, as in `sum(|n| if row[n] == s { x[n] } else { 0.0 })`.
//!
//! A fold over that index has one term. A sum that keeps it is a scatter, and any other fold is left
//! [to a sort](super::ragged::bucket_scatters).

use rustc_hash::FxHashMap;

use super::fill::{self, folded_axes};
use super::whole::{Whole, inherit};
use super::zero_factors;
use crate::base::{BinaryOp, Kind, ReduceOp, Scalar};
use crate::index::{
    Action, ArrayId, Expr, Formula, Node, Statement, Sum, VarSet, inlining, outside,
};
use crate::plan::cost::model::Model;

/// Along a shorter axis, the tests cost less than a gather or a scatter.
const SHORTEST: usize = 16;

/// A larger definition is not written into its readers.
const MOST_NODES: usize = 128;

/// A condition, its axis and the value from data.
type Pick = (Expr, usize, Expr);

pub fn solve_picks(Whole { formula, provenance, .. }: &mut Whole, _: &Model) {
    // The definitions that such a condition spreads over every pair, as it does a one-hot code.
    let mut masks = FxHashMap::<ArrayId, Statement>::default();
    for statement in std::mem::take(&mut formula.statements) {
        let mut open = statement.clone();
        if !masks.is_empty() {
            for mask in statement.reads(&formula.exprs).iter().filter_map(|it| masks.get(it)) {
                open.map_roots(inlining(&mut formula.exprs, &formula.arrays, mask));
            }
        }
        if open.action == Action::Define
            && !picks(formula, &open).is_empty()
            && formula.exprs.reachable(&[open.value]).len() <= MOST_NODES
        {
            masks.insert(open.target, open.clone());
        }
        let parts = without_fill(formula, &open)
            .map(|parts| Vec::from_iter(parts.into_iter().map(|part| solved(formula, part))));
        formula.statements.extend(parts.unwrap_or_else(|| vec![statement]));
        inherit(provenance, formula, open.target);
    }
    if !masks.is_empty() {
        formula.remove_dead_statements();
    }
}

/// A fold that keeps an index which a condition picks, as a scatter that would fold the same values.
pub fn as_scatter(formula: &mut Formula, fold: &Statement) -> Option<Statement> {
    let Action::Reduce(op) = fold.action else { return None };
    let mut scatter = fold.clone();
    while let Some(&pick) = deciding(formula, &scatter, op).first() {
        scatter = picked(formula, &scatter, pick);
    }
    matches!(scatter.action, Action::Scatter { .. }).then_some(scatter)
}

fn solved(formula: &mut Formula, mut fold: Statement) -> Statement {
    let rank = formula.rank(fold.target);
    // A sum of only the terms that a pick leaves out is all fill.
    if let Action::Reduce(op) = fold.action
        && formula.exprs.is(fold.guard, false)
    {
        let nothing = term(formula, op, fold.guard, fold.value);
        return fill::result(formula, &fold, nothing);
    }
    while let Some(op) = fold_of(&fold)
        && let picks = deciding(formula, &fold, op)
        && let Some(&pick) = picks.iter().find(|pick| op == ReduceOp::Sum || pick.1 >= rank)
    {
        fold = picked(formula, &fold, pick);
    }
    fold
}

/// Statements that do the work of `fold`, in which it has nothing where some pick fails.
fn without_fill(formula: &mut Formula, fold: &Statement) -> Option<Vec<Statement>> {
    let op = fold_of(fold)?;
    let rests = rests(formula, fold, op);
    if rests.iter().any(|&(_, rest)| is_nothing(formula, op, rest)) {
        return Some(vec![fold.clone()]);
    }
    let folded = matches!(fold.action, Action::Reduce(_)).then(|| folded_axes(formula, fold))?;
    let mut picks = rests.iter().map(|&((condition, ..), _)| condition);
    if let Some(parts) = picks.find_map(|pick| zero_factors::apart(formula, fold, pick)) {
        return Some(parts);
    }
    let &(_, fill) = rests.iter().find(|&&(_, rest)| !formula.exprs.vars(rest).meets(folded))?;
    match op {
        ReduceOp::Sum if formula.exprs.kind(fill) == Kind::Int => {
            Some(fill::out_of_integer_sum(formula, fold, fill).into())
        }
        ReduceOp::Sum | ReduceOp::Max | ReduceOp::Min => {
            let mask = formula.exprs.all(rests.iter().filter(|it| it.1 == fill).map(|it| it.0.0));
            Some(fill::out_by_count(formula, (fold, op), mask, fill).into())
        }
        ReduceOp::Prod => None,
    }
}

/// `fold` without the `axis` that `condition` sets to `key`.
pub fn picked(formula: &mut Formula, fold: &Statement, (condition, axis, key): Pick) -> Statement {
    let rank = formula.rank(fold.target);
    let (mut vars, exprs) = (formula.vars(&fold.axes), &mut formula.exprs);
    vars[axis] = key;
    let (fails, exists) = (exprs.not(condition), exprs.in_range(key, fold.axes[axis].extent));
    let mut roots = outside(exprs, &fold.roots(), fails);
    roots.iter_mut().for_each(|root| *root = exprs.substitute(*root, &vars));
    roots[0] = exprs.and(exists, roots[0]);
    if let Action::Reduce(_) = fold.action {
        roots.extend(&vars[..rank]);
    }
    let (axes, roots) =
        formula.over_only(&fold.axes, (0..fold.axes.len()).filter(|&it| it != axis), &roots);
    let action = match fold.action {
        Action::Scatter { op, base, .. } => {
            Action::Scatter { op, base, indices: roots[2..].into() }
        }
        Action::Reduce(op) if axis < rank => {
            Action::Scatter { op, base: None, indices: roots[2..].into() }
        }
        Action::Reduce(op) if axes.len() == rank => {
            let term = term(formula, op, roots[0], roots[1]);
            return fill::result(formula, fold, term);
        }
        _ => fold.action.clone(),
    };
    Statement { target: fold.target, axes, action, guard: roots[0], value: roots[1] }
}

fn fold_of(statement: &Statement) -> Option<ReduceOp> {
    match statement.action {
        Action::Reduce(op) | Action::Scatter { op, .. } => Some(op),
        _ => None,
    }
}

fn term(formula: &mut Formula, op: ReduceOp, guard: Expr, value: Expr) -> Expr {
    let identity = formula.exprs.constant(op.identity(formula.exprs.kind(value)));
    formula.exprs.select(guard, value, identity)
}

fn is_nothing(formula: &Formula, op: ReduceOp, term: Expr) -> bool {
    let is_identity =
        |it: Scalar| it == op.identity(it.kind()) || op == ReduceOp::Sum && it.float() == 0.0;
    formula.exprs.as_const(term).is_some_and(is_identity)
}

/// The picks outside of which a fold has nothing.
fn deciding(formula: &mut Formula, fold: &Statement, op: ReduceOp) -> Vec<Pick> {
    let rests = rests(formula, fold, op).into_iter();
    rests.filter(|&(_, rest)| is_nothing(formula, op, rest)).map(|it| it.0).collect()
}

/// Each pick that rules out terms of a fold, and what those come to.
fn rests(formula: &mut Formula, fold: &Statement, op: ReduceOp) -> Vec<(Pick, Expr)> {
    let mut picks = match formula.exprs.kind(fold.value) {
        Kind::Bool => return Vec::new(),
        Kind::Int | Kind::Float => picks(formula, fold),
    };
    if let Action::Reduce(_) = fold.action {
        picks.retain(|pick| formula.exprs.vars(pick.0).meets(folded_axes(formula, fold)));
    }
    let with_rest = |pick: Pick| {
        let term = term(formula, op, fold.guard, fold.value);
        (pick, outside(&mut formula.exprs, &[term], pick.0)[0])
    };
    picks.into_iter().map(with_rest).collect()
}

fn picks(formula: &mut Formula, statement: &Statement) -> Vec<Pick> {
    let nodes = formula.exprs.reachable(&statement.roots());
    nodes.into_iter().filter_map(|node| pick(formula, statement, node)).collect()
}

fn pick(formula: &mut Formula, statement: &Statement, node: Expr) -> Option<Pick> {
    let exprs = &mut formula.exprs;
    let Node::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), left, right) = *exprs.node(node) else {
        return None;
    };
    let (axis, key) = [(left, right), (right, left)].into_iter().find_map(|(index, key)| {
        let Sum { terms, constant } =
            (exprs.kind(index) == Kind::Int).then(|| exprs.as_sum(index))?;
        let [(var, 1)] = terms[..] else { return None };
        Some((exprs.as_var(var)?, exprs.linear(&[(key, 1)], constant.checked_neg()?)))
    })?;
    // A statement that reads an array along all of these is no larger than that array, and may share its kernel.
    let spans = |indices: &[Expr]| {
        let plain = indices.iter().filter(|&&index| !exprs.reads_memory(index));
        let along = plain.fold(VarSet::default(), |all, &index| all | exprs.vars(index));
        !exprs.vars(key).is_empty() && exprs.vars(node).without(along).is_empty()
    };
    let is_pick = exprs.reads_memory(key)
        && !exprs.vars(key).contains(axis)
        && exprs.most(statement.axes[axis].extent) >= SHORTEST
        && !exprs.loads(&statement.roots()).iter().any(|(_, indices)| spans(indices));
    is_pick.then(|| (if op == BinaryOp::Eq { node } else { exprs.not(node) }, axis, key))
}
