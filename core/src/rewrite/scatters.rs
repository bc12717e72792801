//! Turns what a scatter adds up into sums, which can be products and run side by side.
//!
//! One whose positions can be solved for, as in `y[2 * i + r] += x[i] * w[r]`, becomes a gather. Any other first sums
//! over the axes that its positions do not depend on.

use super::whole::{Whole, inherit};
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{
    Action, Expr, Formula, Node, Statement, VarSet, collect_factors, combine, solve,
};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

/// A gather may test this many times more terms than there are.
const MOST_WASTE: f64 = 8.0;

pub fn gather_scatters(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    for mut statement in std::mem::take(&mut formula.statements) {
        if matches!(statement.action, Action::Scatter { op: ReduceOp::Sum, .. })
            && formula.exprs.kind(statement.value) == Kind::Float
        {
            statement = as_gather(formula, &statement, model.machine)
                .or_else(|| summed_first(formula, &statement))
                .unwrap_or(statement);
            inherit(provenance, formula, statement.target);
        }
        formula.statements.push(statement);
    }
}

fn as_gather(formula: &mut Formula, scatter: &Statement, machine: Machine) -> Option<Statement> {
    let (Action::Scatter { base, indices, .. }, target) = (&scatter.action, scatter.target) else {
        return None;
    };
    // A CPU adds a window at an offset from data as fast, where a GPU would have to sort it.
    if matches!(machine, Machine::Cpu(_))
        && indices.iter().any(|&index| formula.exprs.reads_memory(index))
    {
        return None;
    }
    let (extents, exprs) = (formula.extents(target), &mut formula.exprs);
    let solution = solve(exprs, &scatter.axes, indices, &extents)?;
    let [guard, value] =
        [scatter.guard, scatter.value].map(|root| exprs.substitute(root, &solution.values));
    let guard = exprs.and(solution.guard, guard);

    // `phases` drops the terms that a stride rules out, and an axis that only a test depends on costs nothing.
    let period = |test: Expr| match *exprs.node(test) {
        Node::Binary(BinaryOp::Eq, remainder, _) => exprs.as_division(BinaryOp::Rem, remainder),
        _ => None,
    };
    let periods = exprs.conjuncts(solution.guard).into_iter().filter_map(period);
    let used = exprs.vars_of(&solution.values) | (indices.len()..solution.axes.len()).collect();
    let terms = used.iter().map(|axis| exprs.most(solution.axes[axis].extent) as f64);
    let terms = terms.product::<f64>() / periods.map(|(_, period)| period as f64).product::<f64>();
    if terms > MOST_WASTE * formula.points(scatter).max(formula.elements(target)) as f64 {
        return None;
    }

    let name = format!("{}.sum", formula.arrays[target].name);
    let sum = match solution.axes.len() == indices.len() {
        true => formula.exprs.guarded(guard, value),
        false => formula.sum_at_each(&name, &solution.axes, indices.len(), guard, value),
    };
    let start = base.map(|base| formula.load_in_place(base));
    let value = start.map_or(sum, |start| formula.exprs.add(start, sum));
    let (axes, guard) = (solution.axes[..indices.len()].to_vec(), formula.exprs.bool(true));
    Some(Statement { target, axes, action: Action::Define, guard, value })
}

fn summed_first(formula: &mut Formula, scatter: &Statement) -> Option<Statement> {
    /// Fewer values for one position are as soon added in place.
    const FEWEST: usize = 4;
    const LONG: usize = 16;
    let (exprs, roots) = (&formula.exprs, scatter.roots());
    let conditions = exprs.conjuncts(scatter.guard);
    // A condition on data may leave far fewer values than there are points.
    let of_data = Vec::from_iter(conditions.iter().copied().filter(|&it| exprs.reads_memory(it)));
    let (all, placing) = (VarSet::from_iter(0..scatter.axes.len()), exprs.vars_of(&roots[2..]));
    let tested = placing | exprs.vars_of(&of_data);
    // Under it, a sum for each position still pays if it is long, or if the sums take little memory.
    let largest = scatter.reads(exprs).into_iter().map(|array| formula.elements(array)).max();
    let is_stored = Some(formula.points_of(scatter, placing)) <= largest
        || formula.points_of(scatter, all.without(tested)) >= LONG;
    let kept = if is_stored { placing } else { tested };
    let folded = all.without(kept);
    if formula.points_of(scatter, folded) < FEWEST {
        return None;
    }
    let (inner, outer): (Vec<_>, Vec<_>) =
        conditions.into_iter().partition(|&it| exprs.vars(it).meets(folded));
    // Factors stay outside of a sum that no condition can leave empty.
    let (exprs, mut all) = (&mut formula.exprs, Vec::new());
    collect_factors(exprs, scatter.value, &mut all);
    let (terms, scale): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|&it| !inner.is_empty() || exprs.vars(it).meets(folded));
    let (guard, term) = combine(exprs, &[inner, terms].concat());
    // The sums lie as their positions do.
    let mut own = Vec::from_iter(exprs.vars_of(&[guard, term]).without(folded).iter());
    own.sort_by_key(|&axis| roots[2..].iter().position(|&index| exprs.vars(index).contains(axis)));
    let (axes, roots) =
        formula.over_only(&scatter.axes, own.iter().copied().chain(folded.iter()), &[guard, term]);
    let name = format!("{}.sum", formula.arrays[scatter.target].name);
    let sums = formula.reduce(&name, ReduceOp::Sum, axes, own.len(), roots[0], roots[1]);

    let vars = formula.vars(&scatter.axes);
    let sum = formula.load(sums, &Vec::from_iter(own.iter().map(|&axis| vars[axis])));
    let (guard, value) = combine(&mut formula.exprs, &[outer, scale, vec![sum]].concat());
    let mut rest = Statement { guard, value, ..scatter.clone() };
    rest.map_roots(|root| formula.over_only(&scatter.axes, kept.iter(), &[root]).1[0]);
    Some(Statement { axes: kept.iter().map(|axis| scatter.axes[axis]).collect(), ..rest })
}
