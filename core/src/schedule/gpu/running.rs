//! Keeps on the chip the results that a block builds up over its tiles, and stores them once.

use super::block::Block;
use crate::index::ArrayId;
use crate::schedule::nest::{Loop, Nest, Write};
use crate::schedule::stages::Stage;
use crate::schedule::tiling::Role;

pub fn keep_running_results(block: &mut Block) {
    let Some((_, [_, last])) = block.sequence() else { return };
    let mut stores = Vec::new();
    for stage in 0..block.tiled.stages.len() {
        let Stage::Nest(nest) = &block.tiled.stages[stage] else { continue };
        let mut nest = nest.clone();
        for write in nest.writes.iter_mut().filter(|write| write.merge.is_some()) {
            let (store, tile) = move_to_tile(block, &nest.loops, write);
            block.carried.push(tile);
            stores.push(Stage::Nest(Nest { only_if: Some(last), ..store }));
        }
        block.tiled.stages[stage] = Stage::Nest(nest);
    }
    block.tiled.stages.extend(stores);
}

/// Points `write` at a new tile. Returns the nest that copies the tile to where it pointed before.
fn move_to_tile(block: &mut Block, loops: &[Loop], write: &mut Write) -> (Nest, ArrayId) {
    let exprs = &mut block.tiled.formula.exprs;
    let used = loops.iter().filter(|range| exprs.vars(write.offset).contains(range.position));
    let loops: Vec<_> = used.map(|range| Loop { role: Role::Kept, ..range.clone() }).collect();
    let shape: Vec<_> = loops.iter().map(Loop::longest).collect();
    let vars: Vec<_> = loops.iter().map(|range| range.var(exprs)).collect();
    let offset = exprs.flatten(&vars, &shape);
    let tile = block.new_tile(write.buffer, shape.iter().product());
    let value = block.load(tile, offset);
    let store = Write::plain(&mut block.tiled.formula.exprs, write.buffer, write.offset, value);
    (write.buffer, write.offset) = (tile, offset);
    (Nest { loops, writes: vec![store], ..Nest::default() }, tile)
}
