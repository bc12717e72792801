//! Stores large outputs past the caches.

use super::context::Context;
use super::nest;
use super::work::{Ahead, Work};
use crate::base::BinaryOp;
use crate::index::{ArrayId, Expr, Exprs, Formula, Monomial, stride_along};
use crate::plan::choices::Chooser;
use crate::plan::kernel::Kernel;
use crate::plan::machine::{CACHE_LINE, Cpu};
use crate::plan::nest::{Loop, Nest, Role, Write};
use crate::plan::stages::stage::{Stage, Tiled};

/// In shorter runs, too many lines would be written only in part.
const SHORTEST_RUN: usize = 256;

/// A line that is streamed in part, and in part stored plainly, takes as long as dozens of others. So a run that may start
/// or end within one must be this long.
const SHORTEST_RAGGED_RUN: usize = 2048;

/// The outputs to store past the caches, which spares fetching each line just to overwrite it. That pays
/// for those that would leave the last cache before anything reads them.
pub fn streamed(
    kernel: &Kernel,
    tiled: &Tiled,
    cpu: Cpu,
    chooser: &mut Chooser<'_>,
) -> Vec<ArrayId> {
    let Formula { inputs, outputs, .. } = &kernel.formula;
    let (exprs, bytes) = (&tiled.formula.exprs, |array| kernel.formula.type_of(array).bytes());
    let traffic: usize = inputs.iter().chain(outputs).map(|&array| bytes(array)).sum();
    // A large cache is shared with many other cores.
    let cached = cpu.caches[2].min(Cpu::USUAL_CACHES[2]);
    let read: Vec<_> = tiled.stages.iter().flat_map(|stage| stage.reads(exprs)).collect();
    let mut streamed = Vec::new();
    for stage in &tiled.stages {
        let Stage::Nest(nest) = stage else { continue };
        for write in nest.writes.iter().filter(|write| write.merge.is_none()) {
            if outputs.contains(&write.buffer)
                && let Some(run) =
                    long_run(exprs, nest, write.offset).map(|which| &nest.loops[which])
                && !read.contains(&write.buffer)
                && kernel.in_place.iter().all(|&(output, _)| output != write.buffer)
                && chooser.flag(
                    &format!("{}.streamed", tiled.formula.arrays[write.buffer].name),
                    traffic >= cached
                        && 4 * bytes(write.buffer) >= cached
                        && (run.longest() >= SHORTEST_RAGGED_RUN
                            || run.is_multiple_of(CACHE_LINE / cpu.float_bytes())),
                )
            {
                streamed.push(write.buffer);
            }
        }
    }
    streamed
}

/// The loop along which `offset` makes long runs.
fn long_run(exprs: &Exprs, nest: &Nest, offset: Expr) -> Option<usize> {
    nest.loops.iter().position(|range| {
        range.longest() >= SHORTEST_RUN && stride_along(exprs, offset, range.position) == Some(1)
    })
}

/// Plans `nest`. Only an aligned vector can be streamed at once, so a streamed run that may start
/// anywhere gets loops of its own: one up to the first aligned element, and one from there.
pub fn plan(
    context: &mut Context<'_, '_>,
    mut nest: Nest,
    streamed: &[ArrayId],
    ahead: &[Ahead],
) -> Vec<Work> {
    let (width, exprs) = (context.width(), &mut context.formula.exprs);
    let first = nest.writes.iter().find(|to| streamed.contains(&to.buffer) && to.fold.is_none());
    let Some(offset) = first.map(|write| write.offset).filter(|_| nest.only_if.is_none()) else {
        return vec![nest::plan(context, nest, ahead)];
    };
    let is_ordered = nest.loops.iter().any(|range| range.role == Role::Ordered);
    let Some(which) = long_run(exprs, &nest, offset).filter(|_| !is_ordered) else {
        return vec![nest::plan(context, nest, ahead)];
    };
    let mut outer = nest.loops.clone();
    let (run, zero) = (outer.remove(which).in_role(Role::Kept), exprs.int(0));
    let start = exprs.substitute_with(offset, |at| (at == run.position).then_some(zero));
    let past = exprs.remainder(start, width as i64);
    if past == zero {
        return vec![nest::plan(context, nest, ahead)];
    }

    let missing = exprs.linear(&[(past, -1)], width as i64);
    let head = exprs.remainder(missing, width as i64);
    let head = exprs.binary(BinaryOp::Min, head, run.len);
    let is_alike = |to: &mut Write| to.offset == offset && streamed.contains(&to.buffer);
    let writes: Vec<_> = nest.writes.extract_if(.., is_alike).collect();
    let [before, after] = cut_at(exprs, &run, head, width);
    let parts = [(before, zero), (after, head)].map(|(range, skipped)| {
        let var = range.var(exprs);
        let var = exprs.add(var, skipped);
        let mut part = Nest { loops: vec![range], writes: writes.clone(), ..Nest::default() };
        part.substitute(exprs, &[(run.position, var)]);
        part
    });
    let aligned = Work::Loops(outer, parts.map(|part| nest::plan(context, part, ahead)).into());
    let rest = (!nest.writes.is_empty()).then(|| nest::plan(context, nest, ahead));
    [aligned].into_iter().chain(rest).collect()
}

/// The first `head` steps of `run`, which are fewer than `width`, and the rest.
fn cut_at(exprs: &mut Exprs, run: &Loop, head: Expr, width: usize) -> [Loop; 2] {
    let rest = exprs.sub(run.len, head);
    let rest = match run.lens() {
        Some(lens) => {
            let rests =
                lens.iter().flat_map(|&len| (0..width).map(move |head| len.saturating_sub(head)));
            run.with_lens(run.position, rest, rests)
        }
        None => run.with_open_len(exprs, run.position, rest, run.longest(), Monomial::constant(1)),
    };
    [run.with_lens(run.position, head, 0..width), rest]
}
