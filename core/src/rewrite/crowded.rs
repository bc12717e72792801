//! Adds up a crowded scatter in parts, which can run side by side.
//!
//! A scatter adds the values of a bin one after another, so few bins would keep few threads busy. Where
//! there are far more values than bins, each run of them gets bins of its own, and a reduction joins those.

use super::whole::{Whole, inherit};
use crate::base::Kind;
use crate::index::{Action, Axis, Formula, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;

/// A part has this many values, or more if that is needed to outnumber its bins.
const PART: usize = 1024;
const VALUES_FOR_A_BIN: usize = 4;

/// Fewer parts than this gain too little to pay for their memory.
const FEWEST_PARTS: usize = 8;

/// Enough for a CPU's threads. More would only be more to clear and to join.
const MOST_PARTS_ON_CPU: usize = 64;

/// All parts together are no larger than this, or than an array that the scatter reads.
const ELEMENTS_TO_SPARE: usize = 1 << 24;

pub fn split_crowded_scatters(whole: &mut Whole, model: &Model) {
    let formula = &mut whole.formula;
    for mut statement in std::mem::take(&mut formula.statements) {
        if let Some((axis, length)) = cut(formula, &statement, model.machine) {
            statement = in_parts(formula, &statement, axis, length);
            inherit(&mut whole.provenance, formula, statement.target);
        }
        formula.statements.push(statement);
    }
}

pub fn is_crowded(formula: &Formula, statement: &Statement, machine: Machine) -> bool {
    cut(formula, statement, machine).is_some()
}

/// The axis to cut into parts, and the length of each along it.
fn cut(formula: &Formula, statement: &Statement, machine: Machine) -> Option<(usize, usize)> {
    let Action::Scatter { indices, .. } = &statement.action else { return None };
    let (exprs, domain) = (&formula.exprs, formula.domain(statement));
    // Values that differ along one of these never meet.
    let apart = VarSet::from_iter(indices.iter().filter_map(|&index| exprs.as_var(index)));
    let meeting = VarSet::from_iter(0..domain.len()).without(apart);
    // Of equal axes the first is cut, which leaves rows whole.
    let axis = meeting.iter().rev().max_by_key(|&axis| domain[axis])?;
    let bins = formula.elements(statement.target) / formula.points_of(statement, apart);
    let across = formula.points_of(statement, meeting) / domain[axis];
    let arrays = statement.reads(exprs).into_iter().map(|array| formula.elements(array));
    let most_parts =
        arrays.fold(ELEMENTS_TO_SPARE, usize::max) / formula.elements(statement.target);
    let most_parts = match machine {
        Machine::Cpu(_) => most_parts.min(MOST_PARTS_ON_CPU),
        Machine::Cuda(_) => most_parts,
    };
    let length = PART.max(VALUES_FOR_A_BIN * bins).div_ceil(across);
    let length = length.max(domain[axis].div_ceil(most_parts.max(1)));
    let has_room = domain.len().max(indices.len()) < VarSet::MAX_AXES;
    let rounds = exprs.kind(statement.value) == Kind::Float;
    (rounds && has_room && domain[axis] >= FEWEST_PARTS * length).then_some((axis, length))
}

/// Appends the scatter by parts and their sum, and returns a definition of the target from that.
fn in_parts(formula: &mut Formula, scatter: &Statement, axis: usize, length: usize) -> Statement {
    let (&Action::Scatter { op, base, .. }, target) = (&scatter.action, scatter.target) else {
        unreachable!("only a scatter is cut")
    };
    let parts = Axis { name: "", extent: formula.exprs.parts(scatter.axes[axis].extent, length) };
    let mut by_parts =
        Statement { axes: [&[parts], &scatter.axes[..]].concat(), ..scatter.clone() };
    by_parts.axes[1 + axis].extent = formula.exprs.int(length as i64);
    let mut values = formula.vars(&by_parts.axes);
    let (part, exprs) = (values.remove(0), &mut formula.exprs);
    values[axis] = exprs.linear(&[(part, length as i64), (values[axis], 1)], 0);
    by_parts.map_roots(|root| exprs.substitute(root, &values));
    let exists = exprs.in_range(values[axis], scatter.axes[axis].extent);
    by_parts.guard = exprs.and(exists, by_parts.guard);
    let indices = [&[part], &by_parts.roots()[2..]].concat().into();
    by_parts.action = Action::Scatter { op, base: None, indices };
    let like = formula.arrays[target].clone();
    let extents = [&[parts.extent], &like.extents[..]].concat();
    let bins = formula.declare(&format!("{}.parts", like.name), like.dtype, extents);
    formula.statements.push(Statement { target: bins, ..by_parts });

    let (axes, guard) = (formula.axes_of(target), formula.exprs.bool(true));
    let with_parts = [&axes[..], &[parts]].concat();
    let mut element = formula.vars(&with_parts);
    element.rotate_right(1);
    let (name, term) = (format!("{}.sum", like.name), formula.load(bins, &element));
    let sum = formula.reduce(&name, op, with_parts, axes.len(), guard, term);
    let mut value = formula.load_in_place(sum);
    if let Some(base) = base {
        let start = formula.load_in_place(base);
        value = formula.exprs.binary(op.step(), start, value);
    }
    Statement { target, axes, action: Action::Define, guard, value }
}
