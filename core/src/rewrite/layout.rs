//! Orders the axes of a temporary as its data lie in memory, so that neither it nor its readers transpose.
//!
//! A softmax along channels defines `e[n, h, w, c]` from `x[n, c, h, w]`. That becomes `e[n, c, h, w]`.

use std::cmp::Reverse;

use super::reorder::permute;
use super::whole::Whole;
use crate::index::{Action, ArrayId, Formula};
use crate::plan::cost::model::Model;
use crate::plan::cost::profile::{Access, Kind, Profile};

pub fn follow_inputs(Whole { formula, .. }: &mut Whole, _: &Model) {
    let mut readers = formula.arrays.map(|_| Vec::new());
    for (position, statement) in formula.statements.iter().enumerate() {
        statement.reads(&formula.exprs).into_iter().for_each(|read| readers[read].push(position));
    }
    let mut is_output = formula.arrays.map(|_| false);
    formula.outputs.iter().for_each(|&output| is_output[output] = true);
    let mut maps = formula.arrays.map(|_| None);
    for (position, statement) in formula.statements.iter().enumerate() {
        if statement.action == Action::Define && !is_output[statement.target] {
            maps[statement.target] = Some(position);
        }
    }
    for position in 0..formula.statements.len() {
        let target = formula.statements[position].target;
        if !is_output[target]
            && let Some(order) = order_of_inputs(formula, position)
            && readers[target].iter().all(|&reader| {
                let is_fixed = is_output[formula.statements[reader].target];
                // A later map that is free to follow this one has no say.
                let will_follow = |array: ArrayId| maps[array].is_some_and(|at| at > position);
                suits(formula, reader, is_fixed, &will_follow, target, order[order.len() - 1])
            })
        {
            permute(formula, position, &readers[target], &order);
        }
    }
}

/// The axes of a map, outermost first, if all of its large reads are contiguous along another than its last.
fn order_of_inputs(formula: &mut Formula, position: usize) -> Option<Vec<usize>> {
    let statement = &formula.statements[position];
    if statement.action != Action::Define || statement.axes.len() < 2 {
        return None;
    }
    let Profile { reads, write, domain, .. } = Profile::of(formula, position);
    let mut large = reads.iter().filter(|read| read.elements >= write.elements).peekable();
    let mut order = Vec::from_iter(0..domain.len());
    let steps = &large.peek()?.steps;
    order.sort_by_key(|&axis| (steps[axis] != 0, Reverse(steps[axis].unsigned_abs())));
    let last = order[order.len() - 1];
    (write.steps[last] > 1 && large.all(|read| runs_along(read, last))).then_some(order)
}

/// Whether a statement would as soon read `array` along its `axis`. The layout of its own target may be fixed.
fn suits(
    formula: &mut Formula,
    reader: usize,
    is_fixed: bool,
    will_follow: &dyn Fn(ArrayId) -> bool,
    array: ArrayId,
    axis: usize,
) -> bool {
    let (profile, elements) = (Profile::of(formula, reader), formula.elements(array));
    let others = profile
        .reads
        .iter()
        .filter(|read| read.array != array && !will_follow(read.array))
        .chain(is_fixed.then_some(&profile.write));
    let others = Vec::from_iter(others.filter(|other| other.elements >= elements));
    let agrees = |read: &Access| {
        read.axes[axis].is_some_and(|own| others.iter().all(|it| runs_along(it, own)))
    };
    matches!(profile.kind, Kind::Map | Kind::Reduction)
        && profile.reads.iter().filter(|read| read.array == array).all(agrees)
}

fn runs_along(access: &Access, axis: usize) -> bool {
    access.steps[axis] == 1 && !access.irregular.contains(axis)
}
