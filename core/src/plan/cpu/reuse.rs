//! Finds the stages that a task need run only once, and the tiles that can share their memory.

use crate::index::{ArrayId, Exprs};
use crate::plan::nest::{Nest, Write, position};
use crate::plan::stages::stage::{Stage, Storage, Tiled};

/// For each stage, whether it gives the same for all tiles of a task, and so need run only for the first.
pub fn invariant_stages(tiled: &Tiled) -> Vec<bool> {
    let (exprs, storage) = (&tiled.formula.exprs, &tiled.storage);
    let mut writers = storage.map(|_| 0);
    tiled.stages.iter().flat_map(Stage::writes).for_each(|buffer| writers[buffer] += 1);
    let is_own_tile = |write: &Write| {
        matches!(storage[write.buffer], Storage::Tile(_)) && writers[write.buffer] == 1
    };
    let is_invariant = |stage: &Stage| {
        let (Stage::Nest(nest @ Nest { only_if: None, check: None, .. }), Some((dim, 2..))) =
            (stage, tiled.tiling.sequence)
        else {
            return false;
        };
        let roots = [nest.roots(), nest.loops.iter().map(|range| range.len).collect()].concat();
        let vars = exprs.vars_of(&roots);
        !vars.contains(position::TILE + dim)
            && !vars.contains(position::STEP)
            && nest.writes.iter().all(is_own_tile)
            && exprs.loads(&roots).iter().all(|&(buffer, _)| storage[buffer] == Storage::Input)
    };
    tiled.stages.iter().map(is_invariant).collect()
}

/// Pairs of a tile and an earlier one whose memory it takes, since a map turns that one into it.
pub fn tiles_in_place(tiled: &Tiled, is_invariant: &[bool]) -> Vec<(ArrayId, ArrayId)> {
    let (exprs, stages) = (&tiled.formula.exprs, &tiled.stages);
    let (mut first_writer, mut last_user) = (tiled.storage.map(|_| None), tiled.storage.map(|_| 0));
    for (at, stage) in stages.iter().enumerate() {
        stage.reads(exprs).into_iter().for_each(|buffer| last_user[buffer] = at);
        for buffer in stage.writes() {
            first_writer[buffer].get_or_insert(at);
            last_user[buffer] = at;
        }
    }
    // What is written only now and then may have to last from one tile to the next.
    let is_fresh = |at: usize| {
        tiled.walks.repeated.contains(&at)
            && !is_invariant[at]
            && tiled.marches.iter().all(|march| !march.stages.contains(&at))
            && !matches!(stages[at], Stage::Nest(Nest { only_if: Some(_), .. }))
    };
    let mut pairs: Vec<(ArrayId, ArrayId)> = Vec::new();
    for (at, stage) in stages.iter().enumerate().filter(|&(at, _)| is_fresh(at)) {
        let Stage::Nest(nest) = stage else { continue };
        let (reads, writes) = (stage.reads(exprs), stage.writes());
        for write in nest.writes.iter().filter(|write| is_plain_map(exprs, write)) {
            let tile = write.buffer;
            let is_new = first_writer[tile] == Some(at) && !reads.contains(&tile);
            let is_spent = |&old: &ArrayId| {
                tiled.storage[old] == tiled.storage[tile]
                    && tiled.formula.arrays[old].dtype == tiled.formula.arrays[tile].dtype
                    && last_user[old] == at
                    && first_writer[old].is_some_and(is_fresh)
                    && !writes.contains(&old)
                    && pairs.iter().all(|&(_, taken)| taken != old)
                    && reads_only_beneath(exprs, nest, old, write)
            };
            if is_new && matches!(tiled.storage[tile], Storage::Tile(_)) {
                let spent = reads.iter().copied().find(is_spent);
                pairs.extend(spent.map(|old| (tile, old)));
            }
        }
    }
    pairs
}

fn is_plain_map(exprs: &Exprs, write: &Write) -> bool {
    write.fold.is_none() && write.merge.is_none() && exprs.is(write.valid, true)
}

/// Whether each point of `nest` reads `buffer` only at the offset that it writes.
fn reads_only_beneath(exprs: &Exprs, nest: &Nest, buffer: ArrayId, write: &Write) -> bool {
    let vars = exprs.vars(write.offset);
    let loads = exprs.loads(&nest.roots());
    nest.loops.iter().all(|range| vars.contains(range.position))
        && loads.iter().all(|(from, address)| *from != buffer || address[0] == write.offset)
}
