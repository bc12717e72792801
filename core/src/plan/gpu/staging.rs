//! Copies parts of inputs to shared memory, so that each is read once, and along its rows.

use super::block::Block;
use crate::index::{Expr, Memo, Node, first_step};
use crate::plan::choices::Chooser;
use crate::plan::nest::{Loop, Nest, Role, Write, points, position};
use crate::plan::stages::stage::{Stage, Storage};

/// Fewer elements than a warp reads at once are not worth a barrier.
const FEWEST: usize = 32;

/// A read of an input, and the stages that make it.
struct Read {
    load: Expr,
    /// The loops that it depends on, the one along which it is nearest in memory last.
    loops: Vec<Loop>,
    stages: Vec<usize>,
    /// Whether a stage makes it many times for each element.
    repeated: bool,
    /// Whether a stage writes along another loop than it reads.
    transposed: bool,
}

/// Stages the reads that gain from it, for as long as all tiles fit in `budget` bytes.
pub fn stage_inputs(block: &mut Block, budget: usize, chooser: &mut Chooser<'_>) {
    let several = block.tiled.stages.len() > 1;
    let mut reads = reads(block);
    reads.retain(|read| read.stages.len() > 1 || read.repeated && several || read.transposed);
    reads.sort_by_key(|read| std::cmp::Reverse(read.stages.len()));
    let mut copies: Vec<Nest> = Vec::new();
    for read in reads {
        let Some(copy) = redirect(block, read, budget, chooser) else { continue };
        match copies
            .iter_mut()
            .find(|other| (&other.loops, other.only_if) == (&copy.loops, copy.only_if))
        {
            Some(other) => other.writes.extend(copy.writes),
            None => copies.push(copy),
        }
    }
    block.tiled.stages.splice(..0, copies.into_iter().map(Stage::Nest));
}

fn reads(block: &mut Block) -> Vec<Read> {
    let (exprs, storage) = (&mut block.tiled.formula.exprs, &block.tiled.storage);
    let mut reads: Vec<Read> = Vec::new();
    for (position, stage) in block.tiled.stages.iter().enumerate() {
        let Stage::Nest(nest @ Nest { only_if: None, .. }) = stage else { continue };
        let stored = nest.writes.iter().find(|write| {
            write.fold.is_none()
                && write.merge.is_none()
                && storage[write.buffer] == Storage::Output
        });
        for load in exprs.reachable(&nest.roots()) {
            let Node::Load { array, indices, .. } = exprs.node(load).clone() else { continue };
            let is_input = matches!(storage[array], Storage::Input | Storage::Overwritten(_));
            let used = nest.loops.iter().filter(|range| exprs.vars(load).contains(range.position));
            let mut loops: Vec<_> = used.map(|range| range.in_role(Role::Kept)).collect();
            if !is_input
                || points(&loops) < FEWEST
                || indices.iter().any(|&at| exprs.reads_memory(at))
            {
                continue;
            }
            loops.sort_by_cached_key(|range| {
                std::cmp::Reverse(first_step(exprs, indices[0], range.position).wrapping_sub(1))
            });
            let nearest = loops[loops.len() - 1].position;
            let transposed = first_step(exprs, indices[0], nearest) == 1
                && stored.is_some_and(|write| {
                    let mut others = loops.iter().filter(|range| range.position != nearest);
                    others.any(|range| first_step(exprs, write.offset, range.position) == 1)
                });
            let repeated = points(&nest.loops) >= 4 * points(&loops);
            match reads.iter_mut().find(|read| read.load == load && read.loops == loops) {
                Some(read) => {
                    read.stages.push(position);
                    read.transposed |= transposed;
                }
                None => {
                    reads.push(Read { load, loops, stages: vec![position], repeated, transposed })
                }
            }
        }
    }
    reads
}

/// Lets the stages of `read` take it from a new tile, and returns the nest that fills that tile.
fn redirect(
    block: &mut Block,
    read: Read,
    budget: usize,
    chooser: &mut Chooser<'_>,
) -> Option<Nest> {
    let Node::Load { array, dtype, .. } = *block.tiled.formula.exprs.node(read.load) else {
        return None;
    };
    let mut shape: Vec<_> = read.loops.iter().map(Loop::longest).collect();
    if let (true, Some(row)) = (read.transposed, shape.last_mut()) {
        // With an odd number of 4-byte words in a row, a column lies in different banks.
        let word = (4 / dtype.size()).max(1);
        *row = (row.div_ceil(word) | 1) * word;
    }
    let len: usize = shape.iter().product();
    let name = format!("{}.staged", block.tiled.formula.arrays[array].name);
    if block.tile_bytes() + len * dtype.size() > budget || !chooser.flag(&name, true) {
        return None;
    }
    let tile = block.new_tile(array, len);
    let exprs = &mut block.tiled.formula.exprs;
    let vars: Vec<_> = read.loops.iter().map(|range| range.var(exprs)).collect();
    let offset = exprs.flatten(&vars, &shape);
    let writes = vec![Write::plain(exprs, tile, offset, read.load)];
    let staged = block.load(tile, offset);
    let (exprs, mut memo) =
        (&mut block.tiled.formula.exprs, Memo::from_iter([(read.load, staged)]));
    for stage in read.stages {
        if let Stage::Nest(nest) = &mut block.tiled.stages[stage] {
            nest.map_roots(|root| exprs.rewrite(root, &mut memo, &mut |_, _| None));
        }
    }

    // What is the same for every tile of the block is copied once.
    let roots = Vec::from_iter(read.loops.iter().map(|range| range.len).chain([read.load]));
    let used = block.tiled.formula.exprs.vars_of(&roots);
    let once = block.sequence().filter(|(dim, _)| !used.contains(position::TILE + dim));
    block.carried.extend(once.map(|_| tile));
    Some(Nest {
        loops: read.loops,
        writes,
        only_if: once.map(|(_, [first, _])| first),
        ..Nest::default()
    })
}
