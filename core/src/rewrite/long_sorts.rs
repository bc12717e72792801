//! Shares out the search for the first places of a few long rows. Each part of a row finds its own, and a second sort
//! chooses among those. Parts are in order, so ties still go to the earlier point.

use super::whole::{Whole, inherit};
use crate::base::DType;
use crate::index::{Action, Axis, Formula, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

/// A part has at least this many points, and this many for each place.
const SHORTEST: usize = 1 << 13;
const POINTS_FOR_A_PLACE: usize = 256;

pub fn select_in_parts(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    // A CPU's parts each raise a bar of their own, which one thread would do only once.
    let tasks = match model.machine {
        Machine::Cpu(_) => 8,
        Machine::Cuda(gpu) => 2 * gpu.multiprocessors,
    };
    for statement in std::mem::take(&mut formula.statements) {
        let target = statement.target;
        match parts_of(formula, &statement, tasks) {
            Some(parts) => split(formula, statement, parts),
            None => formula.statements.push(statement),
        }
        inherit(provenance, formula, target);
    }
}

fn parts_of(formula: &Formula, sort: &Statement, tasks: usize) -> Option<usize> {
    let (along, rows) = sort.axes.split_last().filter(|_| sort.is_sort())?;
    let places = formula.shape(sort.target)[rows.len()];
    let shortest = SHORTEST.max(POINTS_FOR_A_PLACE * places);
    let parts = (formula.exprs.least(along.extent) / shortest)
        .min(tasks / (formula.elements(sort.target) / places));
    let fits = formula.exprs.is(sort.guard, true) && sort.axes.len() < VarSet::MAX_AXES;
    (fits && parts > 1).then_some(parts)
}

fn split(formula: &mut Formula, sort: Statement, parts: usize) {
    let (like, last) = (formula.arrays[sort.target].clone(), sort.axes.len() - 1);
    let (rows, points, places) =
        (formula.vars(&sort.axes[..last]), sort.axes[last].extent, like.extents[last]);
    let exprs = &mut formula.exprs;
    let (len, count) = (exprs.parts(points, parts), exprs.int(parts as i64));
    let candidates = exprs.mul(count, places);
    let with = |extents: &[_]| {
        let own = extents.iter().map(|&extent| Axis { name: "", extent });
        Vec::from_iter(sort.axes[..last].iter().copied().chain(own))
    };
    let key_at = |formula: &mut Formula, point| {
        formula.exprs.substitute_with(sort.value, |at| (at == last).then_some(point))
    };
    let declare = |formula: &mut Formula, extents: &[_]| {
        formula.declare(
            &format!("{}.parts", like.name),
            DType::I64,
            [&like.extents[..last], extents].concat(),
        )
    };

    let within = [exprs.var(last, count), exprs.var(last + 1, len)];
    let point = exprs.flatten(&within, &[count, len]);
    let (guard, value) = (exprs.less(point, points), key_at(formula, point));
    let best = declare(formula, &[count, places]);
    formula.statements.push(Statement {
        target: best,
        axes: with(&[count, len]),
        guard,
        value,
        ..sort.clone()
    });

    let point_of = |formula: &mut Formula, candidate| {
        let place = formula.exprs.unflatten(candidate, &[count, places]);
        let within = formula.load(best, &[&rows[..], &place].concat());
        formula.exprs.flatten(&[place[0], within], &[count, len])
    };
    let candidate = formula.exprs.var(last, candidates);
    let point = point_of(formula, candidate);
    let (value, chosen) = (key_at(formula, point), declare(formula, &[places]));
    formula.statements.push(Statement {
        target: chosen,
        axes: with(&[candidates]),
        value,
        ..sort.clone()
    });

    let winner = formula.load_in_place(chosen);
    let (axes, value) = (with(&[places]), point_of(formula, winner));
    formula.statements.push(Statement { axes, action: Action::Define, value, ..sort });
}
