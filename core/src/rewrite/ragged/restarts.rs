//! Restates a running sum within segments, such as `sum(|m: first[n]..=n| x[m])`, as a recurrence.
//!
//! Where data leave the other end of the range in place, a step adds one term to the last sum. Elsewhere it starts
//! again, with a sum over its whole range. That is right for any data, and subtracts nothing.

use super::limits::{compares_data, separated, sides};
use super::tables::replace;
use crate::base::{BinaryOp, DType, Kind, ReduceOp};
use crate::index::{Action, Expr, Exprs, Formula, Frontier, Statement, VarSet};
use crate::plan::cost::model::Model;
use crate::rewrite::fill::{folded_axes, result};
use crate::rewrite::whole::{Whole, inherit};

/// Over so few positions, a masked product is as fast.
const FEW_POSITIONS: usize = 64;

pub fn run_within_segments(Whole { formula, provenance, .. }: &mut Whole, _: &Model) {
    for statement in std::mem::take(&mut formula.statements) {
        let running = as_recurrence(formula, &statement);
        inherit(provenance, formula, statement.target);
        formula.statements.push(running.unwrap_or(statement));
    }
}

/// What shows that a condition is the same at a step as at the one before, for all positions.
enum Steady {
    /// These integers are.
    Values(Vec<Expr>),
    /// No position has its end between the two. That end is the lower one, or else the upper.
    Ends(Expr, bool),
}

fn as_recurrence(formula: &mut Formula, sum: &Statement) -> Option<Statement> {
    if sum.action != Action::Reduce(ReduceOp::Sum)
        || formula.exprs.kind(sum.value) != Kind::Float
        || !compares_data(&formula.exprs, &sum.roots())
    {
        return None;
    }
    let (mut conditions, term) = formula.exprs.peeled(sum, ReduceOp::Sum);
    let (edge, frontier) =
        conditions.iter().find_map(|&it| Some((it, formula.frontier(sum, it, term)?)))?;
    conditions.retain(|&it| it != edge);
    let (Frontier { kept, step, .. }, folded) = (frontier, folded_axes(formula, sum));
    let (exprs, positions) = (&mut formula.exprs, sum.axes[frontier.folded].extent);
    let outer = Vec::from_iter(conditions.extract_if(.., |it| !exprs.vars(*it).meets(folded)));
    let mut limits = conditions.clone();
    limits.retain(|&it| exprs.vars(it).contains(kept));
    let limits = limits.into_iter().map(|it| steady(exprs, it, &frontier, folded));
    let limits = limits.collect::<Option<Vec<_>>>()?;
    // A sum that is needed only in a range itself is left to its readers.
    if limits.is_empty() || exprs.most(positions) <= FEW_POSITIONS || compares_data(exprs, &outer) {
        return None;
    }

    let (vars, rank) = (formula.vars(&sum.axes), formula.rank(sum.target));
    let mut before = vars[..rank].to_vec();
    before[kept] = formula.exprs.linear(&[(vars[kept], 1)], -step);
    let mut tests = vec![formula.exprs.in_range(before[kept], sum.axes[kept].extent)];
    for limit in limits {
        match limit {
            Steady::Values(values) => tests.extend(values.into_iter().map(|value| {
                let earlier = replace(&mut formula.exprs, value, kept, before[kept]);
                formula.exprs.equal(value, earlier)
            })),
            Steady::Ends(end, is_lower) => {
                let between = if is_lower == (step == 1) { vars[kept] } else { before[kept] };
                tests.push(is_no_end(formula, (sum, &frontier), end, between));
            }
        }
    }
    let tests = formula.exprs.all(tests);
    let used = formula.exprs.vars(tests);
    let (axes, tests) = formula.over_only(&sum.axes, used.iter(), &[tests]);
    let continues = formula.define("continues", axes, tests[0]);
    let continues = formula.load(continues, &Vec::from_iter(used.iter().map(|at| vars[at])));

    // The range of a step that continues is empty, and does not widen that of its tile.
    let (exprs, position) = (&mut formula.exprs, vars[frontier.folded]);
    let (zero, counts) = (exprs.int(0), exprs.all(conditions));
    let [start, end] =
        [[positions, zero], [zero, positions]].map(|[a, b]| exprs.select(continues, a, b));
    let ends = [exprs.binary(BinaryOp::Le, start, position), exprs.less(position, end)];
    let guard = exprs.all([counts, edge].into_iter().chain(ends));
    let name = formula.arrays[sum.target].name.clone();
    let anew = format!("{name}.anew");
    let anew = formula.reduce(&anew, ReduceOp::Sum, sum.axes.clone(), rank, guard, term);
    let added = formula.admitted_term(sum, ReduceOp::Sum, &frontier, counts, term);

    let target =
        formula.declare(&format!("{name}.running"), formula.precision(), formula.extents(anew));
    let (so_far, anew) = (formula.load(target, &before), formula.load_in_place(anew));
    let exprs = &mut formula.exprs;
    let (so_far, more) = (exprs.guarded(continues, so_far), exprs.select(continues, added, anew));
    let (guard, value, holds) = (exprs.bool(true), exprs.add(so_far, more), exprs.all(outer));
    let axes = sum.axes[..rank].to_vec();
    formula.statements.push(Statement { target, axes, action: Action::Recur, guard, value });
    let total = formula.load_in_place(target);
    let total = formula.exprs.guarded(holds, total);
    Some(result(formula, sum, total))
}

fn steady(exprs: &mut Exprs, limit: Expr, frontier: &Frontier, folded: VarSet) -> Option<Steady> {
    let (op, left, right) = sides(exprs, limit).filter(|_| exprs.reads_memory(limit))?;
    let terms = [left, right].into_iter().flat_map(|side| exprs.as_sum(side).terms);
    let mut moving = Vec::from_iter(terms.map(|it| it.0));
    moving.retain(|&it| exprs.vars(it).contains(frontier.kept));
    if moving.iter().all(|&it| exprs.reads_memory(it) && !exprs.vars(it).meets(folded)) {
        return Some(Steady::Values(moving));
    }
    let gap = [BinaryOp::Le, BinaryOp::Lt].iter().position(|&it| it == op)?;
    let (own, end, is_lower) = separated(exprs, [left, right], gap as i64, frontier.kept)?;
    let is_plain = exprs.as_var(own).is_some()
        && exprs.vars(end) & folded == VarSet::of(frontier.folded)
        && !exprs.vars(end).contains(frontier.kept);
    is_plain.then_some(Steady::Ends(end, is_lower))
}

/// Whether `end` is `at` that point of the kept axis for no position.
fn is_no_end(
    formula: &mut Formula,
    (sum, frontier): (&Statement, &Frontier),
    end: Expr,
    at: Expr,
) -> Expr {
    let (used, vars) = (formula.exprs.vars(end), formula.vars(&sum.axes));
    let batch = used.without(VarSet::of(frontier.folded)).iter();
    let extents = batch.clone().chain([frontier.kept]).map(|axis| sum.axes[axis].extent);
    let target = formula.declare("ends", DType::I64, extents.collect());
    let [place, element] =
        [end, at].map(|last| Vec::from_iter(batch.clone().map(|axis| vars[axis]).chain([last])));
    let (axes, indices) = formula.over_only(&sum.axes, used.iter(), &place);
    let (guard, value, zero) =
        (formula.exprs.bool(true), formula.exprs.int(1), formula.exprs.int(0));
    let action = Action::adding_at(&indices);
    formula.statements.push(Statement { target, axes, action, guard, value });
    let count = formula.load(target, &element);
    formula.exprs.equal(count, zero)
}
