//! Finds the terms and the stores that a test of indices leaves out in all lanes at once, as `j < length[b]` does.
//!
//! Such a test becomes a branch or, where data give an end of a loop, that end.

use super::work::Skip;
use crate::base::{BinaryOp, Kind};
use crate::index::{Expr, Exprs, Interval, Node, boundaries, outside, stride_along};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// Takes those tests out of `nest`, whose vectors run along the loop at `vector`, if any. In a kernel that `is_thin`, a test of
/// floats counts too, since it spares a read from memory.
pub fn take(exprs: &mut Exprs, nest: &mut Nest, vector: Option<usize>, is_thin: bool) -> Vec<Skip> {
    let mut tests = |write: &Write| {
        if write.fold.is_none() {
            return exprs.conjuncts(write.valid);
        }
        let Node::Select { condition, otherwise, .. } = *exprs.node(write.value) else {
            return Vec::new();
        };
        let identity = write.fold.map(|op| exprs.constant(op.identity(exprs.kind(otherwise))));
        if identity == Some(otherwise) { exprs.conjuncts(condition) } else { Vec::new() }
    };
    let all = Vec::from_iter(nest.writes.iter().map(&mut tests));
    let Some((first, others)) = all.split_first().filter(|_| nest.check.is_none()) else {
        return Vec::new();
    };
    let (wide, mut skips) = (boundaries(exprs, first), Vec::new());
    let folds = nest.folds().next().is_some();
    for &test in first.iter().filter(|test| others.iter().all(|own| own.contains(test))) {
        let is_on_integers =
            exprs.node(test).children().iter().all(|&it| exprs.kind(it) == Kind::Int);
        let vars = exprs.vars(test);
        let pays = match vector {
            Some(vector) if vars.contains(vector) => {
                !folds && slacks(exprs, test, vector).is_some()
            }
            Some(_) => {
                wide.contains(&test) || (is_on_integers || is_thin) && exprs.reads_memory(test)
            }
            None => nest.loops.iter().any(|range| slacks(exprs, test, range.position).is_some()),
        };
        if !pays {
            continue;
        }
        let is_in_lanes = vector.is_some_and(|vector| vars.contains(vector));
        let loops =
            nest.loops.iter().filter(|range| Some(range.position) != vector && !is_in_lanes);
        let is_inner =
            |it: &&Loop| (it.role == Role::Folded || !folds) && !vars.contains(it.position);
        skips.push(Skip { unless: test, loops: loops.rev().take_while(is_inner).count() });
        let fails = exprs.not(test);
        for write in &mut nest.writes {
            write.value = outside(exprs, &[write.value], fails)[0];
            if write.fold.is_none() {
                write.valid = outside(exprs, &[write.valid], fails)[0];
            }
        }
    }
    for which in (0..nest.loops.len()).rev() {
        let range = nest.loops[which].clone();
        let inner = nest.loops[which + 1..].iter().filter(|it| Some(it.position) != vector).count();
        if range.role == Role::Folded || !folds {
            let [start, end] = ends(exprs, &range, inner, &mut skips);
            if (exprs.as_int(start), end) != (Some(0), range.len) {
                confine(exprs, nest, which, [start, end], &mut skips);
            }
        }
    }
    skips
}

/// Whether there are vectors, and the data that decide which terms count are the same in all of their lanes.
pub fn is_alike_in_lanes(exprs: &Exprs, nest: &Nest, vector: Option<usize>) -> bool {
    let tests = nest.writes.iter().flat_map(|write| match *exprs.node(write.value) {
        Node::Select { condition, .. } => exprs.conjuncts(condition),
        _ => Vec::new(),
    });
    let tested = exprs.vars_of(&Vec::from_iter(tests.filter(|&test| exprs.reads_memory(test))));
    vector.is_some_and(|vector| !tested.contains(vector))
}

/// Where `range` starts and ends, by the `skips` of its `inner` loops that compare its variable with data. Those are taken out.
fn ends(exprs: &mut Exprs, range: &Loop, inner: usize, skips: &mut Vec<Skip>) -> [Expr; 2] {
    let (var, mut start, mut end) = (range.var(exprs), exprs.int(0), range.len);
    skips.retain(|skip| {
        let slacks = slacks(exprs, skip.unless, range.position).filter(|_| skip.loops == inner);
        let Some(slacks) = slacks else { return true };
        for slack in slacks {
            let zero = exprs.int(0);
            let rest = exprs.substitute_with(slack, |at| (at == range.position).then_some(zero));
            if stride_along(exprs, slack, range.position) == Some(1) {
                let first = exprs.linear(&[(rest, -1)], 0);
                start = exprs.binary(BinaryOp::Max, start, first);
            } else {
                let beyond = exprs.linear(&[(rest, 1)], 1);
                end = exprs.binary(BinaryOp::Min, end, beyond);
            }
        }
        false
    });
    let beyond = exprs.int(exprs.bounds(var).max + 1);
    [exprs.binary(BinaryOp::Min, start, beyond), end]
}

/// Integers that are all at least 0 just where `test` holds, if it compares the variable at `position` with data.
fn slacks(exprs: &mut Exprs, test: Expr, position: usize) -> Option<Vec<Expr>> {
    let Node::Binary(op, low, high) = *exprs.node(test) else { return None };
    (exprs.kind(low) == Kind::Int && exprs.reads_memory(test)).then_some(())?;
    // Arithmetic may not wrap. A value far beyond the other side compares as one just beyond it does.
    let mut confined = |own, other| {
        let (Interval { min, max }, is_wide) = (exprs.bounds(other), !exprs.bounds(own).is_exact());
        let ends = [(BinaryOp::Max, min.saturating_sub(1)), (BinaryOp::Min, max.saturating_add(1))];
        ends.into_iter().filter(|_| is_wide).fold(own, |own, (op, end)| {
            let end = exprs.int(end);
            exprs.binary(op, own, end)
        })
    };
    let (low, high) = (confined(low, high), confined(high, low));
    let mut slack = |low, high, gap: i64| exprs.linear(&[(high, 1), (low, -1)], -gap);
    let slacks = match op {
        BinaryOp::Le => vec![slack(low, high, 0)],
        BinaryOp::Lt => vec![slack(low, high, 1)],
        BinaryOp::Eq => vec![slack(low, high, 0), slack(high, low, 0)],
        _ => return None,
    };
    let is_exact = [low, high].iter().chain(&slacks).all(|&it| exprs.bounds(it).is_exact());
    (is_exact && matches!(stride_along(exprs, slacks[0], position), Some(1 | -1))).then_some(slacks)
}

/// Makes one loop run from `start` to `end`.
fn confine(
    exprs: &mut Exprs,
    nest: &mut Nest,
    which: usize,
    [start, end]: [Expr; 2],
    skips: &mut [Skip],
) {
    let (position, var) = (nest.loops[which].position, nest.loops[which].var(exprs));
    let moved = exprs.add(var, start);
    nest.substitute(exprs, &[(position, moved)]);
    let lens = nest.loops.iter_mut().map(|range| &mut range.len);
    for root in lens.chain(skips.iter_mut().map(|skip| &mut skip.unless)) {
        *root = exprs.substitute_with(*root, |at| (at == position).then_some(moved));
    }
    let (count, zero, range) = (exprs.sub(end, start), exprs.int(0), &nest.loops[which]);
    let len = exprs.binary(BinaryOp::Max, count, zero);
    nest.loops[which] = range.of_any_len(len);
}
