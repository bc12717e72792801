//! Plans a loop nest as vector code.

use super::context::Context;
use super::loops::{arrangements, lanes_for};
use super::work::{Ahead, Interior, LANE, Lanes, Masked, VectorNest, Work};
use super::{jam, repeats, rows_ahead, skips, window};
use crate::base::{Kind, ReduceOp};
use crate::index::{Exprs, stride_along};
use crate::plan::nest::{Nest, Role};

/// The first position for the loops that break up a long sum. Products use those just before it.
const PARTS: usize = LANE + 4;

/// The most terms that one f32 accumulator takes before it is added to another. Error then grows with
/// the logarithm of a sum's length.
const LONGEST_RUN: usize = 256;

/// `ahead` is what it fetches for later.
pub fn plan(context: &mut Context<'_, '_>, nest: Nest, ahead: &[Ahead]) -> Work {
    Work::Nest(Box::new(vectorized(context, nest, ahead, false)))
}

/// It `may_overrun` if its one write fills a tile in the order of its loops. A tile has room for a vector more.
pub fn vectorized(
    context: &mut Context<'_, '_>,
    nest: Nest,
    ahead: &[Ahead],
    may_overrun: bool,
) -> VectorNest {
    const MOST_ABREAST: usize = 8;
    let [loops, window, unroll] = ["loops", "window", "unroll"].map(|choice| context.name(choice));
    // A repair must be skipped result by result, and at no cost. So it is not unrolled, and copies nothing beforehand.
    let is_repair = nest.writes.iter().any(|write| context.formula.arrays[write.buffer].is_repair);
    let (width, registers) = (context.width(), context.cpu.unit.registers());
    let (exprs, chooser) = (&mut context.formula.exprs, &mut *context.chooser);
    let mut options = arrangements(exprs, nest, width);
    if is_repair {
        options.sort_by_key(|(nest, vector)| !skips::is_alike_in_lanes(exprs, nest, *vector));
    }
    let (mut nest, vector) = chooser.pick(&loops, options, |(nest, vector)| show(nest, *vector));
    let copies = vector
        .filter(|_| nest.only_if.is_none() && !is_repair)
        .map(|vector| repeats::copy_gathers(context, &mut nest, vector));
    let copies = Vec::from_iter(
        copies.into_iter().flatten().map(|copy| vectorized(context, copy, &[], false)),
    );
    let is_thin = context.is_thin;
    let room = vector.filter(|_| is_thin).and_then(|vector| jam::jam(context, &mut nest, vector));
    let (exprs, chooser) = (&mut context.formula.exprs, &mut *context.chooser);
    if let Some(sliding) =
        window::sliding_loops(exprs, &nest, vector).filter(|_| !nest.is_pinned && !is_repair)
    {
        let results = chooser.number(
            &window,
            [4, 8, 2].map(|share| registers / share).into(),
            1..=registers / 2,
        );
        window::unroll(exprs, &mut nest, sliding, results);
    }
    // Only in the order of memory does a later run cover what an earlier one left.
    let is_in_order = is_innermost(&nest, vector);
    nest.loops.sort_by_key(|range| order(range.role, Some(range.position) == vector));

    let along = nest.loops.iter().find(|range| Some(range.position) == vector);
    let width =
        along.filter(|_| !may_overrun && !nest.is_pinned).map_or(width, |it| lanes_for(it, width));
    let mut abreast = 1;
    if vector.is_some() && nest.folds().next().is_some() && !nest.is_pinned {
        let favourite = room.map_or_else(|| accumulators(exprs, &nest, vector), |room| room.min(4));
        abreast = chooser.number(&unroll, vec![favourite, 4, 2, 1], 1..=MOST_ABREAST);
    }
    let restarts = break_up_long_sums(exprs, &mut nest, vector, width * abreast);
    let skips = skips::take(exprs, &mut nest, vector, is_thin);
    let mut interior = vector.and_then(|vector| Interior::of(exprs, &nest, vector));
    let lanes = nest.loops.iter().position(|range| Some(range.position) == vector).map(|which| {
        let lanes = Lanes::new(exprs, &nest.loops.remove(which), width, abreast);
        for nest in interior.iter_mut().map(|it| &mut it.nest).chain([&mut nest]) {
            nest.substitute(exprs, &[(lanes.range.position, lanes.var)]);
        }
        lanes
    });
    let overruns =
        may_overrun && is_in_order && stride_along(exprs, nest.writes[0].offset, LANE) == Some(1);
    let masked = lanes.as_ref().and_then(|lanes| Masked::of(exprs, &nest, lanes));
    // It takes no code of its own where a row has code for its end anyway.
    let has_end = lanes.as_ref().is_some_and(|it| !it.range.is_multiple_of(width * it.abreast));
    let interior = interior.filter(|_| has_end && masked.is_none());
    let ahead = rows_ahead::offsets(exprs, &nest, ahead);
    let unrolled = room
        .and(lanes.as_ref())
        .map_or(0, |lanes| jam::short_loops(exprs, &nest, &lanes.range, width));
    VectorNest {
        copies,
        nest,
        lanes,
        masked,
        interior,
        skips,
        overruns,
        restarts,
        ahead,
        unrolled,
        contracts: room.is_some(),
    }
}

fn is_innermost(nest: &Nest, vector: Option<usize>) -> bool {
    nest.loops.last().map(|range| range.position) == vector
}

/// Kept loops go outside, and the vector loop last among its kind.
fn order(role: Role, is_vector: bool) -> impl Ord {
    (role == Role::Folded, is_vector)
}

/// The loops in their order, with the vector loop in brackets.
fn show(nest: &Nest, vector: Option<usize>) -> String {
    let mut loops = Vec::from_iter(nest.loops.iter().map(|it| (it, Some(it.position) == vector)));
    loops.sort_by_key(|&(range, is_vector)| order(range.role, is_vector));
    let names = loops.into_iter().map(|(range, is_vector)| match is_vector {
        true => format!("[{}]", range.name),
        false => range.name.to_string(),
    });
    if nest.loops.is_empty() { "none".to_owned() } else { Vec::from_iter(names).join(" ") }
}

/// How many vectors a sum takes side by side. The less it does for each, the more it takes to hide the
/// latency of accumulating.
fn accumulators(exprs: &Exprs, nest: &Nest, vector: Option<usize>) -> usize {
    /// A read that is tested against a size leaves a slow end to each row, which wide blocks would lengthen.
    const TESTED: usize = 6;
    let (roots, is_along_fold) = (nest.roots(), is_innermost(nest, vector));
    let tested =
        exprs.loads(&roots).into_iter().filter(|(_, at)| is_along_fold && exprs.is_symbolic(at[1]));
    match exprs.work(&roots) + TESTED * tested.count() {
        _ if nest.only_if.is_some() => 1,
        ..=12 if nest.folds().count() <= 2 => 4,
        ..=24 => 2,
        _ => 1,
    }
}

/// Splits folded loops so that no run of additions is too long. Returns the positions of the loops
/// whose every iteration starts new accumulators.
fn break_up_long_sums(
    exprs: &mut Exprs,
    nest: &mut Nest,
    vector: Option<usize>,
    block: usize,
) -> Vec<usize> {
    let mut restarts = Vec::new();
    if !nest
        .writes
        .iter()
        .any(|write| write.fold == Some(ReduceOp::Sum) && exprs.kind(write.value) == Kind::Float)
    {
        return restarts;
    }
    let (mut run, mut which) = (1, nest.loops.len());
    while which > 0 && nest.loops[which - 1].role == Role::Folded {
        let range = &nest.loops[which - 1];
        let step = if Some(range.position) == vector { block } else { 1 };
        let trips = range.longest().div_ceil(step);
        if run * trips <= LONGEST_RUN {
            (run, which) = (run * trips, which - 1);
            continue;
        }
        let size = (LONGEST_RUN / run).max(1) * step;
        if size > 1 {
            nest.split(exprs, which - 1, size, PARTS + restarts.len());
        }
        restarts.push(nest.loops[which - 1].position);
        run = 1;
    }
    restarts
}
