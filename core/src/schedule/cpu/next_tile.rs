//! Fetches the next tile of a row-wise kernel during a pass that only computes.
//!
//! A softmax first waits for its row to arrive, and then leaves memory idle while it takes exponentials.

use super::CACHE_LINE;
use super::lanes::{Block, LANE, VECTOR};
use crate::base::BinaryOp;
use crate::index::{ArrayId, Expr, Exprs};
use crate::ir::{LoopKind, Stmt};
use crate::schedule::nest::{Loop, Nest, position, stride_along};
use crate::schedule::stages::{Stage, Tiled};
use crate::schedule::writer::Writer;

/// A pass of fewer simple operations is over too soon to hide anything.
const LEAST_WORK: usize = 12;

/// An input, and how far its next tile lies from the current one.
pub type Ahead = (ArrayId, i64);

/// What each stage fetches: those of the `distant` inputs that it is the first long pass to read again.
pub fn plan(exprs: &Exprs, tiled: &Tiled, distant: &[ArrayId]) -> Vec<Vec<Ahead>> {
    let mut plan = vec![Vec::new(); tiled.stages.len()];
    let has_product = tiled.stages.iter().any(|stage| matches!(stage, Stage::Product(_)));
    let Some(last) = tiled.tiling.dims.len().checked_sub(1).filter(|_| !has_product) else {
        return plan;
    };
    let (mut read, mut unclaimed) = (Vec::new(), distant.to_vec());
    for (stage, fetched) in tiled.stages.iter().zip(&mut plan) {
        if let Stage::Nest(nest @ Nest { only_if: None, .. }) = stage
            && nest.work(exprs) >= LEAST_WORK
        {
            for (buffer, address) in exprs.loads(&nest.roots()) {
                let is_row = |range: &_| is_long_run(exprs, address[0], range);
                if let Some(distance @ 1..) = stride_along(exprs, address[0], position::TILE + last)
                    && read.contains(&buffer)
                    && unclaimed.contains(&buffer)
                    && nest.loops.iter().any(is_row)
                {
                    unclaimed.retain(|&other| other != buffer);
                    fetched.push((buffer, distance));
                }
            }
        }
        read.extend(stage.reads(exprs));
    }
    plan
}

fn is_long_run(exprs: &Exprs, offset: Expr, range: &Loop) -> bool {
    const SHORTEST: usize = 64;
    range.longest() >= SHORTEST && stride_along(exprs, offset, range.position) == Some(1)
}

/// The offsets to fetch from a nest whose vector loop has been chosen, for the first lane of a vector.
pub fn offsets(exprs: &mut Exprs, nest: &Nest, ahead: &[Ahead]) -> Vec<(ArrayId, Expr)> {
    let (loads, zero) = (exprs.loads(&nest.roots()), exprs.int(0));
    let offset = |&(buffer, distance): &Ahead| {
        let is_plain = |at| !exprs.reads_memory(at) && stride_along(exprs, at, LANE) == Some(1);
        let (_, address) = loads.iter().find(|(from, at)| *from == buffer && is_plain(at[0]))?;
        let first = exprs.substitute_with(address[0], |at| (at == LANE).then_some(zero));
        Some((buffer, exprs.linear(&[(first, 1)], distance)))
    };
    ahead.iter().filter_map(offset).collect()
}

/// Asks for the lines that stand in the next tile where `block` does in this one.
pub fn request(writer: &mut Writer, block: &Block<'_>, width: usize, offsets: &[(ArrayId, Expr)]) {
    for &(buffer, offset) in offsets {
        let bytes = width * writer.ir.dtype_of(writer.buffers[&buffer]).size();
        let vectors_in_line = CACHE_LINE.div_ceil(bytes);
        let lines = block.count.div_ceil(vectors_in_line);
        writer.count_to("", LoopKind::Unrolled, lines, |writer, line| {
            let passed = writer.ir.binary_int(BinaryOp::Mul, line, vectors_in_line as i64);
            let vector = writer.ir.binary(BinaryOp::Add, block.first, passed);
            writer.bind(VECTOR, vector);
            let pointer = writer.pointer(buffer, offset);
            writer.ir.push(Stmt::Prefetch { pointer });
        });
    }
}
