//! Computes several results of a [thin](super::thin) product side by side.
//!
//! All of its few rows share each read of the matrix, and whatever unpacks that. Several rows of the matrix share each read of
//! theirs. Those lie far apart, so that each is the next of a long run through memory.

use super::context::Context;
use super::thin::MOST_ROWS;
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{Expr, Exprs, VarSet};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// The runs that a core reads at once.
const STREAMS: usize = 4;

/// Unpacking that takes more simple operations than this outlasts the reading, and needs the registers.
const LIGHT_WORK: usize = 4;

/// Gives `nest`, whose vectors run along the loop at `vector`, a write for each result of a block. Returns how many vectors each
/// then has room to take abreast, unless it is no such product.
pub fn jam(context: &mut Context<'_, '_>, nest: &mut Nest, vector: usize) -> Option<usize> {
    const FEWEST_STEPS: usize = 8;
    let (name, accumulators) = (context.name("streams"), context.cpu.unit.registers() * 3 / 4);
    let exprs = &mut context.formula.exprs;
    let is_sum = |write: &Write| {
        write.fold == Some(ReduceOp::Sum)
            && write.merge.is_none()
            && exprs.kind(write.value) == Kind::Float
    };
    if !nest.writes.iter().all(is_sum)
        || nest.is_pinned
        || nest.only_if.is_some()
        || nest.check.is_some()
    {
        return None;
    }
    let reads =
        Vec::from_iter(nest.load_offsets(exprs).into_iter().map(|offset| exprs.vars(offset)));
    let points = |vars: VarSet| -> usize {
        nest.loops.iter().filter(|range| vars.contains(range.position)).map(Loop::longest).product()
    };
    let matrix = reads.iter().copied().max_by_key(|&vars| points(vars))?;
    let lens = exprs.vars_of(&Vec::from_iter(nest.loops.iter().map(|range| range.len)));
    let kept = nest
        .loops
        .iter()
        .filter(|it| it.role == Role::Kept && it.position != vector && !lens.contains(it.position));
    let (columns, rows): (Vec<Loop>, Vec<Loop>) =
        kept.cloned().partition(|range| matrix.contains(range.position));
    let is_along_depth =
        nest.loops.iter().any(|range| range.position == vector && range.role == Role::Folded);
    let streamed = columns.last().filter(|range| {
        let is_shared = |vars: &VarSet| vars.contains(vector) && !vars.contains(range.position);
        is_along_depth && range.longest() >= FEWEST_STEPS && reads.iter().any(is_shared)
    });
    let few = rows.last().filter(|range| {
        range.is_steady(exprs)
            && range.lens().is_some()
            && range.longest() <= MOST_ROWS
            && range.longest() * nest.writes.len() <= accumulators
    });
    few.or(streamed)?;

    let (sums, work) = (nest.writes.len(), unpacking(exprs, nest, streamed));
    few.into_iter().for_each(|range| side_by_side(exprs, nest, range, range.longest()));
    if let Some(range) = streamed {
        let most = (accumulators / nest.writes.len()).max(1);
        let wanted = if work > LIGHT_WORK * sums { STREAMS / 2 } else { STREAMS }.div_ceil(sums);
        let count =
            context.chooser.number(&name, vec![wanted.min(most), 2 * wanted, 2, 1], 1..=most);
        side_by_side(&mut context.formula.exprs, nest, range, count);
    }
    let room = if is_along_depth { accumulators * 2 / 3 } else { accumulators };
    Some(1 << (room / nest.writes.len()).max(1).ilog2())
}

/// The simple operations on floats and loaded integers that differ along the rows of the matrix.
fn unpacking(exprs: &Exprs, nest: &Nest, columns: Option<&Loop>) -> usize {
    let is_own = |&node: &Expr| {
        exprs.reads_memory(node)
            && columns.is_some_and(|range| exprs.vars(node).contains(range.position))
    };
    exprs.reachable(&nest.roots()).into_iter().filter(is_own).map(|node| exprs.cost(node)).sum()
}

/// Cuts `range` into `count` parts, and takes one step of each at a time. If the last is short, it repeats its last step.
fn side_by_side(exprs: &mut Exprs, nest: &mut Nest, range: &Loop, count: usize) {
    let (steps, ..) = range.split(exprs, count, range.position);
    let (step, last) = (steps.var(exprs), exprs.linear(&[(range.len, 1)], -1));
    let part = |part: usize| {
        let (mut copy, mut var) =
            (nest.clone(), exprs.linear(&[(step, 1), (steps.len, part as i64)], 0));
        if !range.is_multiple_of(count) {
            var = exprs.binary(BinaryOp::Min, var, last);
        }
        copy.substitute(exprs, &[(range.position, var)]);
        copy.writes
    };
    nest.writes = Vec::from_iter((0..count).flat_map(part));
    nest.loops
        .iter_mut()
        .filter(|it| it.position == range.position)
        .for_each(|it| *it = steps.clone());
    nest.loops.retain(|range| range.longest() > 1);
}

/// How many of the innermost loops, the `vectors` included, are short enough to write out. Within a group of quantised weights,
/// the shifts then become constants, and the halves of a byte share its read.
pub fn short_loops(exprs: &Exprs, nest: &Nest, vectors: &Loop, width: usize) -> usize {
    const MOST_VECTORS: usize = 8;
    let is_constant =
        |range: &&Loop| range.role == Role::Folded && exprs.as_int(range.len).is_some();
    let trips = nest.loops.iter().rev().take_while(is_constant).map(Loop::longest);
    let first =
        (is_constant(&vectors) && vectors.is_multiple_of(width)).then(|| vectors.longest() / width);
    let Some(first) = first else { return 0 };
    let totals = [first].into_iter().chain(trips).scan(1, |total, trips| {
        *total *= trips;
        Some(*total)
    });
    totals
        .take_while(|&total| total <= MOST_VECTORS && total * nest.writes.len() <= 4 * MOST_VECTORS)
        .count()
}
