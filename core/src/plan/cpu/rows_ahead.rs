//! Fetches the large inputs of a row-wise kernel ahead of their use.
//!
//! A processor's own fetching leaves a pass waiting for memory, and memory idle during a later pass that
//! only computes, as a softmax's exponentials do. Such a pass asks for the next tile. Where there is
//! none, the first pass asks for what lies a little further on.

use super::work::{Ahead, LANE};
use crate::index::{ArrayId, Expr, Exprs, step_along, stride_along, usual_stride};
use crate::plan::nest::{Nest, position};
use crate::plan::stages::stage::{Stage, Tiled};

/// A pass of fewer simple operations is over too soon to hide a tile's fetching.
const LEAST_WORK: usize = 12;

/// How far ahead a first pass asks, in bytes.
const LEAD: usize = 2048;

/// What each stage fetches of the `distant` inputs.
pub fn plan(tiled: &mut Tiled, distant: &[ArrayId]) -> Vec<Vec<Ahead>> {
    let exprs = &mut tiled.formula.exprs;
    let mut plan = vec![Vec::new(); tiled.stages.len()];
    let has_product = tiled.stages.iter().any(|stage| matches!(stage, Stage::Product(_)));
    let Some(last) = tiled.tiling.dims.len().checked_sub(1).filter(|_| !has_product) else {
        return plan;
    };
    let tiles = (position::TILE + last, tiled.tiling.dims[last].tiles());
    let mut passes = tiled.storage.map(|_| Vec::new());
    for (at, stage) in tiled.stages.iter().enumerate() {
        let Stage::Nest(nest @ Nest { only_if: None, .. }) = stage else { continue };
        for (buffer, address) in exprs.loads(&nest.roots()) {
            passes[buffer].push((at, nest, address[0]));
        }
    }
    for &buffer in distant {
        let Some(&(first, nest, offset)) = passes[buffer].first() else { continue };
        let next_tile = passes[buffer].iter().find_map(|&(at, nest, offset)| {
            const SHORTEST_RUN: usize = 64;
            let distance =
                step_along(exprs, offset, tiles.0).filter(|&it| exprs.bounds(it).min > 0)?;
            let hides = at > first && exprs.work(&nest.roots()) >= LEAST_WORK;
            (hides && run(exprs, nest, None, offset) >= SHORTEST_RUN).then_some((at, distance))
        });
        let lead = LEAD / tiled.formula.arrays[buffer].dtype.size();
        let further_on = (run(exprs, nest, Some(tiles), offset) >= 4 * lead)
            .then_some((first, exprs.int(lead as i64)));
        if let Some((at, distance)) = next_tile.or(further_on) {
            plan[at].push(Ahead { buffer, at: distance, near: next_tile.is_none() });
        }
    }
    plan
}

/// How many adjacent elements `offset` covers over the nest's loops, and over a further variable and extent.
fn run(exprs: &Exprs, nest: &Nest, further: Option<(usize, usize)>, offset: Expr) -> usize {
    let loops = nest.loops.iter().map(|range| (range.position, range.longest())).chain(further);
    let step = |(position, len)| Some((usual_stride(exprs, offset, position)?, len));
    let mut steps: Vec<_> = loops.filter_map(step).collect();
    steps.sort_unstable();
    steps
        .into_iter()
        .fold(1, |run, (stride, len)| if stride == run as i64 { run * len } else { run })
}

/// The offsets to fetch from a nest whose vector loop has been chosen, for the first lane of a vector.
pub fn offsets(exprs: &mut Exprs, nest: &Nest, ahead: &[Ahead]) -> Vec<Ahead> {
    let (loads, zero) = (exprs.loads(&nest.roots()), exprs.int(0));
    let offset = |&Ahead { buffer, at: distance, near }| {
        let is_plain = |at| !exprs.reads_memory(at) && stride_along(exprs, at, LANE) == Some(1);
        let (_, address) = loads.iter().find(|(from, at)| *from == buffer && is_plain(at[0]))?;
        let first = exprs.substitute_with(address[0], |at| (at == LANE).then_some(zero));
        Some(Ahead { buffer, at: exprs.add(first, distance), near })
    };
    ahead.iter().filter_map(offset).collect()
}
