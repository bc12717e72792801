//! Gives aligned vectors to long rows of any length. The few elements before a row's first vector and after its
//! last are peeled off, and threads take those one at a time.
//!
//! Where a row's vectors start depends on where it lies in memory. So a tile holds each row at the same distance
//! from a vector's start as global memory does.

use super::block::Block;
use super::layout::{VECTOR_BYTES, accesses, sort_loops};
use crate::base::BinaryOp;
use crate::index::{ArrayId, Expr, Exprs, Memo, Monomial, Node, VarSet, stride_along};
use crate::plan::nest::{Loop, Nest, Role, position};
use crate::plan::stages::stage::{Stage, Storage};

/// In a shorter row, the edges would take as long as the vectors save.
pub const SHORTEST_ROW: usize = 512;

/// The lanes of the widest vector.
const WIDEST: usize = VECTOR_BYTES / 2;

/// The last loop of a nest whose loops are sorted, if it can be peeled.
fn row(nest: &Nest) -> Option<&Loop> {
    let role = if nest.folds().next().is_some() { Role::Folded } else { Role::Kept };
    let is_free = nest.loops.iter().all(|range| range.role != Role::Ordered);
    nest.loops.last().filter(|row| is_free && row.role == role && row.longest() >= SHORTEST_ROW)
}

/// Where the row of an access starts, if its elements are neighbours.
fn start(exprs: &mut Exprs, offset: Expr, row: &Loop) -> Option<Expr> {
    let zero = exprs.int(0);
    (stride_along(exprs, offset, row.position) == Some(1) && !exprs.reads_memory(offset))
        .then(|| exprs.substitute_with(offset, |at| (at == row.position).then_some(zero)))
}

/// The nest over the whole vectors of its first access along the row, and over the rest.
pub fn peel(exprs: &mut Exprs, nest: &Nest, width: usize) -> Option<[Nest; 2]> {
    let row = row(nest)?;
    let start =
        accesses(exprs, nest).into_iter().find_map(|(_, offset)| start(exprs, offset, row))?;
    let (lanes, before) = (width as i64, exprs.linear(&[(start, -1)], 0));
    let (head, zero) = (exprs.remainder(before, lanes), exprs.int(0));
    let left = exprs.sub(row.len, head);
    let left = exprs.binary(BinaryOp::Max, left, zero);
    let vectors = exprs.quotient(left, lanes);
    let whole = exprs.linear(&[(vectors, lanes)], 0);
    let rest = exprs.sub(row.len, whole);
    if [whole, rest].contains(&zero) {
        return None;
    }
    let longest = row.longest() / width * width;
    let body = row.with_open_len(exprs, row.position, whole, longest, Monomial::constant(lanes));
    let edges = row.with_open_len(exprs, row.position, rest, 2 * width, Monomial::constant(1));

    // The head again, in a form that cancels the start out of each address.
    let (first, [inner, outer]) =
        (exprs.parts(start, width), [&body, &edges].map(|it| it.var(exprs)));
    let inner = exprs.linear(&[(first, lanes), (start, -1), (inner, 1)], 0);
    let is_tail = exprs.binary(BinaryOp::Le, head, outer);
    let passed = exprs.guarded(is_tail, whole);
    Some([(body, inner), (edges, exprs.add(outer, passed))].map(|(range, place)| {
        let mut part = nest.clone();
        part.substitute(exprs, &[(row.position, place)]);
        part.loops.pop();
        part.loops.push(range);
        part
    }))
}

/// Shifts the rows of each tile to match those in global memory.
pub fn skew_tiles(block: &mut Block) {
    if block.nests().count() < block.tiled.stages.len() {
        return;
    }
    for (tile, _) in Vec::from_iter(block.tiles()) {
        let Some((old, new, len)) = skewed(block, tile) else { continue };
        block.tiled.storage[tile] = Storage::Tile(len);
        let (exprs, mut memo) = (&mut block.tiled.formula.exprs, Memo::default());
        let mut moved = |exprs: &mut Exprs, node: &Node| match *node {
            Node::Load { array, dtype, ref indices } if (array, indices[0]) == (tile, old) => {
                Some(exprs.load(tile, dtype, &[new, indices[1]]))
            }
            _ => None,
        };
        for stage in &mut block.tiled.stages {
            let Stage::Nest(nest) = stage else { continue };
            nest.map_roots(|root| exprs.rewrite(root, &mut memo, &mut moved));
            nest.writes.iter_mut().filter(|it| it.buffer == tile).for_each(|it| it.offset = new);
        }
    }
}

/// The one offset at which all nests touch `tile`, what it becomes, and the tile's new length.
fn skewed(block: &mut Block, tile: ArrayId) -> Option<(Expr, Expr, usize)> {
    let Storage::Tile(len) = block.tiled.storage[tile] else { return None };
    (len >= SHORTEST_ROW && !block.carried.contains(&tile)).then_some(())?;
    let (mut own, mut found) = (None, None);
    for mut nest in Vec::from_iter(block.nests().cloned()) {
        let mut touched = accesses(&block.tiled.formula.exprs, &nest);
        touched.extend(nest.folds().map(|(_, write)| (write.buffer, write.offset)));
        let mut offsets = touched.iter().filter(|it| it.0 == tile).map(|it| it.1).peekable();
        let Some(&offset) = offsets.peek() else { continue };
        offsets.all(|it| it == *own.get_or_insert(it)).then_some(())?;
        sort_loops(&mut block.tiled, &mut nest);
        let (exprs, storage, row) =
            (&mut block.tiled.formula.exprs, &block.tiled.storage, row(&nest)?);
        // The shift must follow from the element alone.
        let unknown = VarSet::from_iter(0..position::TILE).without(exprs.vars(offset));
        let mut global = touched.iter().filter(|it| !matches!(storage[it.0], Storage::Tile(_)));
        let shift = global
            .find_map(|it| start(exprs, it.1, row).filter(|&it| !exprs.vars(it).meets(unknown)));
        found = found.or(shift.map(|it| (it, row.clone())));
    }
    let (old, (global, row)) = own.zip(found)?;
    let lanes = VECTOR_BYTES / block.tiled.formula.arrays[tile].dtype.size();
    let (exprs, longest) = (&mut block.tiled.formula.exprs, row.longest());
    let local = start(exprs, old, &row)?;
    if !exprs.divides(longest, local) || [global, local].iter().all(|&it| exprs.divides(lanes, it))
    {
        return None;
    }
    let stride = longest.next_multiple_of(WIDEST) + WIDEST;
    let (rows, vectors) =
        (exprs.quotient(local, longest as i64), exprs.quotient(global, WIDEST as i64));
    let terms =
        [(old, 1), (local, -1), (rows, stride as i64), (global, 1), (vectors, -(WIDEST as i64))];
    Some((old, exprs.linear(&terms, 0), len.div_ceil(longest) * stride))
}
