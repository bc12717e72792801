//! Keeps on the chip the results that a block builds up over its tiles, and stores them once.

use std::cmp::Reverse;

use super::block::Block;
use crate::base::UnaryOp;
use crate::index::{Action, ArrayId, Expr, first_step};
use crate::plan::nest::{Loop, Nest, Role, Write, points};
use crate::plan::stages::stage::Stage;

/// A result that has been moved to a tile.
struct Running {
    /// The stage that adds to it.
    stage: usize,
    tile: ArrayId,
    /// Its place in the tile, in terms of the loops of `store`.
    offset: Expr,
    /// Copies the tile to where the result belongs.
    store: Nest,
}

impl Running {
    fn output(&self) -> ArrayId {
        self.store.writes[0].buffer
    }
}

/// `maxima` are the results that are read on the way, each with the sums that depend on it.
pub fn keep_running_results(block: &mut Block, maxima: &[(ArrayId, Vec<ArrayId>)]) {
    let Some((_, [_, last])) = block.sequence() else { return };
    let (mut stages, mut results) = (std::mem::take(&mut block.tiled.stages), Vec::new());
    // An update that adds, or a tally, builds nothing up: each tile has elements of its own, which have their start.
    let statements = block.tiled.formula.statements.iter();
    let updated = Vec::from_iter(
        statements
            .filter(|it| matches!(it.action, Action::Update { .. } | Action::Tally))
            .map(|it| it.target),
    );
    for (position, stage) in stages.iter_mut().enumerate() {
        let Stage::Nest(nest) = stage else { continue };
        let merging = nest
            .writes
            .iter_mut()
            .filter(|write| write.merge.is_some() && !updated.contains(&write.buffer));
        results.extend(merging.map(|write| move_to_tile(block, position, &nest.loops, write)));
    }
    let mut stores = Vec::new();
    for (position, stage) in stages.into_iter().enumerate() {
        block.tiled.stages.push(stage);
        for result in results.iter().filter(|result| result.stage == position) {
            let Some((_, sums)) = maxima.iter().find(|(top, _)| *top == result.output()) else {
                stores.push(Stage::Nest(Nest { only_if: Some(last), ..result.store.clone() }));
                continue;
            };
            let sums: Vec<_> = results.iter().filter(|sum| sums.contains(&sum.output())).collect();
            let corrections = corrections(block, result, &sums);
            block.tiled.stages.extend(corrections);
        }
    }
    block.tiled.stages.extend(stores);
}

/// Points `write`, which belongs to a nest with these loops, at a new tile.
fn move_to_tile(block: &mut Block, stage: usize, loops: &[Loop], write: &mut Write) -> Running {
    let exprs = &mut block.tiled.formula.exprs;
    let used = loops.iter().filter(|range| exprs.vars(write.offset).contains(range.position));
    let mut loops: Vec<_> = used.map(|range| range.in_role(Role::Kept)).collect();
    // Threads that are neighbours in the result would otherwise meet in one bank.
    loops.sort_by_cached_key(|it| Reverse(first_step(exprs, write.offset, it.position)));
    let shape: Vec<_> = loops.iter().map(Loop::longest).collect();
    let vars: Vec<_> = loops.iter().map(|range| range.var(exprs)).collect();
    let offset = exprs.flatten(&vars, &shape);
    let tile = block.new_tile(write.buffer, shape.iter().product());
    let formula = &mut block.tiled.formula;
    // A fold is rounded only where it is finished.
    if formula.arrays[tile].dtype.is_float() {
        formula.arrays[tile].dtype = formula.precision();
    }
    block.carried.push(tile);
    let value = block.load(tile, offset);
    let store = Write::plain(&mut block.tiled.formula.exprs, write.buffer, write.offset, value);
    (write.buffer, write.offset) = (tile, offset);
    Running { stage, tile, offset, store: Nest { loops, writes: vec![store], ..Nest::default() } }
}

/// The stages that follow each update of a running maximum: they store it for its readers, and scale
/// `sums` to match.
fn corrections(block: &mut Block, maximum: &Running, sums: &[&Running]) -> Vec<Stage> {
    let (_, [first, last]) = block.sequence().expect("a running result has a sequence");
    let len = points(&maximum.store.loops);
    let [before, decay] = [(); 2].map(|()| block.new_tile(maximum.tile, len));
    block.carried.push(before);
    let [now, factor] = [maximum.tile, decay].map(|tile| block.load(tile, maximum.offset));
    let exprs = &mut block.tiled.formula.exprs;
    let (later, unfinished) = (exprs.not(first), exprs.not(last));
    let [lowest, zero, one] = [f64::NEG_INFINITY, 0.0, 1.0].map(|value| exprs.float(value));

    // While all scores are -inf, any finite maximum makes their exponentials 0, and not NaN.
    let is_lowest = exprs.equal(now, lowest);
    let is_provisional = exprs.and(is_lowest, unfinished);
    let shown = exprs.select(is_provisional, zero, now);
    let old = exprs.load(before, exprs.precision(), &[maximum.offset, later]);
    let (was_lowest, change) = (exprs.equal(old, lowest), exprs.sub(old, now));
    let ratio = exprs.unary(UnaryOp::Exp, change);
    let ratio = exprs.select(was_lowest, one, ratio);
    let mut update = maximum.store.clone();
    update.writes[0].value = shown;
    update.writes.push(Write::plain(exprs, before, maximum.offset, now));
    update.writes.push(Write::plain(exprs, decay, maximum.offset, ratio));

    let scale = |sum: &&Running| {
        let scaled = exprs.mul(sum.store.writes[0].value, factor);
        let writes = vec![Write::plain(exprs, sum.tile, sum.offset, scaled)];
        Nest { writes, only_if: Some(later), ..sum.store.clone() }
    };
    [update].into_iter().chain(sums.iter().map(scale)).map(Stage::Nest).collect()
}
