//! Copies into a tile what a nest would gather again and again, such as a small matrix that it reads by columns.

use super::context::Context;
use crate::index::{Memo, Node, VarSet, stride_along};
use crate::plan::nest::{Loop, Nest, Role, Write, points};
use crate::plan::stages::stage::Storage;

/// A copy must be read so often, and stay in the first caches.
const FEWEST_READS: usize = 8;
const MOST_ELEMENTS: usize = 1 << 13;

/// Lets `nest`, whose vectors run along the loop at `vector`, read such copies. Gives the nests that make them.
pub fn copy_gathers(context: &mut Context<'_, '_>, nest: &mut Nest, vector: usize) -> Vec<Nest> {
    let (mut copies, mut memo) = (Vec::<Nest>::new(), Memo::default());
    let all = VarSet::from_iter(nest.loops.iter().map(|range| range.position));
    let values = Vec::from_iter(nest.writes.iter().map(|write| write.value));
    let mut open = values.clone();
    for read in context.formula.exprs.reachable(&values).into_iter().rev() {
        let exprs = &mut context.formula.exprs;
        if !open.contains(&read) {
            continue;
        }
        let Node::Load { dtype, ref indices, .. } = *exprs.node(read) else {
            open.extend(exprs.node(read).children());
            continue;
        };
        let own = nest.loops.iter().filter(|range| exprs.vars(read).contains(range.position));
        let mut own = Vec::from_iter(own.map(|range| range.in_role(Role::Kept)));
        own.sort_by_key(|range| range.position == vector);
        let is_written = |buffer| nest.writes.iter().any(|write| write.buffer == buffer);
        if matches!(stride_along(exprs, indices[0], vector), Some(0 | 1))
            || points(&own) > MOST_ELEMENTS
            || points(&own) * FEWEST_READS > points(&nest.loops)
            || own.iter().any(|range| exprs.vars(range.len).meets(all))
            || exprs.loads(&[read]).into_iter().any(|(buffer, _)| is_written(buffer))
        {
            continue;
        }
        let vars = Vec::from_iter(own.iter().map(|range| range.var(exprs)));
        let shape = Vec::from_iter(own.iter().map(Loop::longest).map(|it| exprs.int(it as i64)));
        let (offset, always) = (exprs.flatten(&vars, &shape), exprs.bool(true));
        let tile = context.new_buffer("copy", dtype, Storage::Tile(points(&own)));
        let exprs = &mut context.formula.exprs;
        memo.insert(read, exprs.load(tile, dtype, &[offset, always]));
        let write = Write::plain(exprs, tile, offset, read);
        match copies.iter_mut().find(|copy| copy.loops == own) {
            Some(copy) => copy.writes.push(write),
            None => copies.push(Nest { loops: own, writes: vec![write], ..Nest::default() }),
        }
    }
    for write in nest.writes.iter_mut().filter(|_| !copies.is_empty()) {
        write.value = context.formula.exprs.rewrite(write.value, &mut memo, &mut |_, _| None);
    }
    copies
}
