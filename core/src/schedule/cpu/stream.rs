//! Stores large outputs past the caches.

use super::{Context, nest};
use crate::base::BinaryOp;
use crate::fuse::Kernel;
use crate::index::{ArrayId, Expr, Exprs, Formula};
use crate::schedule::nest::{Loop, Nest, Write, stride_along};
use crate::schedule::stages::{Stage, Tiled};
use crate::schedule::tiling::Role;
use crate::schedule::writer::Writer;

/// In shorter runs, too many lines would be written only in part.
const SHORTEST_RUN: usize = 256;

/// The outputs that would leave the last cache before anything reads them. Storing past the caches
/// spares fetching each line just to overwrite it.
pub fn streamed(kernel: &Kernel, tiled: &Tiled) -> Vec<ArrayId> {
    const SMALLEST_OUTPUT: usize = 8 << 20;
    const LEAST_TRAFFIC: usize = 32 << 20;
    let Formula { inputs, outputs, .. } = &kernel.formula;
    let (exprs, bytes) = (&tiled.formula.exprs, |array| kernel.formula.type_of(array).bytes());
    if inputs.iter().chain(outputs).map(|&array| bytes(array)).sum::<usize>() < LEAST_TRAFFIC {
        return Vec::new();
    }
    let read: Vec<_> = tiled.stages.iter().flat_map(|stage| stage.reads(exprs)).collect();
    let mut streamed = Vec::new();
    for stage in &tiled.stages {
        let Stage::Nest(nest) = stage else { continue };
        for write in nest.writes.iter().filter(|write| write.merge.is_none()) {
            if outputs.contains(&write.buffer)
                && bytes(write.buffer) >= SMALLEST_OUTPUT
                && long_run(exprs, nest, write.offset).is_some()
                && !read.contains(&write.buffer)
                && kernel.in_place.iter().all(|&(output, _)| output != write.buffer)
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

/// Writes `nest`. Only an aligned vector can be streamed at once, so a streamed run that may start
/// anywhere gets loops of its own: one up to the first aligned element, and one from there.
pub fn write(writer: &mut Writer, context: &Context, mut nest: Nest) {
    let (exprs, width) = (&mut writer.exprs, context.unit.lanes());
    let first =
        nest.writes.iter().find(|to| writer.streamed.contains(&to.buffer) && to.fold.is_none());
    let Some(offset) = first.map(|write| write.offset).filter(|_| nest.only_if.is_none()) else {
        return nest::write(writer, context, nest);
    };
    let is_ordered = nest.loops.iter().any(|range| range.role == Role::Ordered);
    let Some(which) = long_run(exprs, &nest, offset).filter(|_| !is_ordered) else {
        return nest::write(writer, context, nest);
    };
    let mut outer = nest.loops.clone();
    let (run, zero) = (Loop { role: Role::Kept, ..outer.remove(which) }, exprs.int(0));
    let start = exprs.substitute_with(offset, |at| (at == run.position).then_some(zero));
    let past = exprs.remainder(start, width as i64);
    if past == zero {
        return nest::write(writer, context, nest);
    }

    let missing = exprs.linear(&[(past, -1)], width as i64);
    let head = exprs.remainder(missing, width as i64);
    let head = exprs.binary(BinaryOp::Min, head, run.len);
    let is_alike = |to: &mut Write| to.offset == offset && writer.streamed.contains(&to.buffer);
    let writes: Vec<_> = nest.writes.extract_if(.., is_alike).collect();
    let [before, after] = cut_at(exprs, &run, head, width);
    let parts = [(before, zero), (after, head)].map(|(range, skipped)| {
        let var = range.var(exprs);
        let var = exprs.add(var, skipped);
        let mut part = Nest { loops: vec![range], writes: writes.clone(), ..Nest::default() };
        part.substitute(exprs, &[(run.position, var)]);
        part
    });
    writer.repeat_all("i", &outer, &mut |writer| {
        for part in &parts {
            writer.scoped(|writer| nest::write(writer, context, part.clone()));
        }
    });
    if !nest.writes.is_empty() {
        nest::write(writer, context, nest);
    }
}

/// The first `head` steps of `run`, which are fewer than `width`, and the rest.
fn cut_at(exprs: &mut Exprs, run: &Loop, head: Expr, width: usize) -> [Loop; 2] {
    let rests =
        run.lens.iter().flat_map(|&len| (0..width).map(move |head| len.saturating_sub(head)));
    let rest = exprs.sub(run.len, head);
    [run.with_lens(run.position, head, 0..width), run.with_lens(run.position, rest, rests)]
}
