//! Fetches memory ahead of its use, from inside the micro-kernel.
//!
//! Packing an operand and finishing a tile only wait for memory, while the micro-kernel leaves memory
//! idle. So each of its calls asks for a few lines of what comes next.

use super::context::Context;
use super::work::{Fetch, Pace, ROUND};
use crate::base::DType;
use crate::index::{ArrayId, Expr, Exprs, step_along};
use crate::plan::machine::CACHE_LINE;
use crate::plan::nest::{Loop, Nest, position};
use crate::plan::stages::stage::{Stage, Tiled};

/// Evenly spaced runs of adjacent elements of one array.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Patch {
    buffer: ArrayId,
    start: Expr,
    dtype: DType,
    runs: usize,
    stride: Expr,
    /// The cache lines that one run touches.
    lines: usize,
}

impl Patch {
    /// What `offset` touches over `loops`, if that has this form.
    fn of(
        exprs: &mut Exprs,
        (buffer, dtype): (ArrayId, DType),
        offset: Expr,
        loops: &[Loop],
    ) -> Option<Self> {
        let mut moves = Vec::new();
        for range in loops.iter().filter(|range| range.longest() > 1) {
            let stride = step_along(exprs, offset, range.position)?;
            let usual = exprs.bounds(stride).max;
            moves.extend((usual != 0).then_some((usual, range.longest(), stride)));
        }
        moves.sort_unstable();
        let (len, (usual, runs, stride)) = match moves[..] {
            [(1, len, _), runs] => (len, runs),
            [(1, len, step)] if loops.iter().any(|range| range.longest() == 1) => {
                (len, (0, 1, step))
            }
            _ => return None,
        };
        let zero = exprs.int(0);
        let is_looped = |at| loops.iter().any(|range| range.position == at);
        let start = exprs.substitute_with(offset, |at| is_looped(at).then_some(zero));
        let straddles = !(usual as usize * dtype.size()).is_multiple_of(CACHE_LINE);
        let lines = (len * dtype.size()).div_ceil(CACHE_LINE) + usize::from(straddles);
        Some(Self { buffer, start, dtype, runs, stride, lines })
    }

    /// How to get through it in `rounds`, unless that would take bursts which stall the processor.
    fn pace(&self, rounds: usize) -> Option<Pace> {
        const LONGEST_BURST: usize = 8;
        let Self { dtype, runs, lines, .. } = *self;
        let burst = (1..=LONGEST_BURST).find(|burst| runs * lines.div_ceil(*burst) <= rounds)?;
        Some(Pace { dtype, runs, burst, bursts_in_run: lines.div_ceil(burst) })
    }
}

/// The memory that a lone product fetches ahead.
pub struct Prefetcher {
    /// The inputs and outputs that are worth it.
    distant: Vec<(ArrayId, DType)>,
    /// What the nests after the product touch of those.
    finishing: Vec<Patch>,
}

impl Prefetcher {
    pub fn new(tiled: &mut Tiled, distant: &[ArrayId]) -> Self {
        let distant = distant.iter().map(|&buffer| (buffer, tiled.formula.arrays[buffer].dtype));
        let (mut own, exprs) =
            (Self { distant: distant.collect(), finishing: Vec::new() }, &mut tiled.formula.exprs);
        for stage in &tiled.stages {
            let Stage::Nest(nest @ Nest { only_if: None, .. }) = stage else { continue };
            let loads = exprs.loads(&nest.roots()).into_iter().map(|(from, at)| (from, at[0]));
            for (buffer, offset) in loads.chain(nest.writes.iter().map(|to| (to.buffer, to.offset)))
            {
                let patch = own.patch(exprs, buffer, offset, &nest.loops);
                own.finishing.extend(patch.filter(|patch| !own.finishing.contains(patch)));
            }
        }
        own
    }

    fn patch(
        &self,
        exprs: &mut Exprs,
        buffer: ArrayId,
        offset: Expr,
        loops: &[Loop],
    ) -> Option<Patch> {
        let &typed =
            self.distant.iter().find(|it| it.0 == buffer && !exprs.reads_memory(offset))?;
        Patch::of(exprs, typed, offset, loops)
    }
}

/// An operand, its loops within one block of the depth, and in which tiles it is read.
pub type Source = (Expr, [Loop; 2], Expr);

/// The patches that are needed after the current block, each with the condition under which it is.
fn coming_patches(
    context: &mut Context<'_, '_>,
    prefetcher: &Prefetcher,
    blocks: &Loop,
    operands: &[Source],
) -> Vec<(Patch, Expr)> {
    let exprs = &mut context.formula.exprs;
    let (which, last) = (blocks.var(exprs), exprs.linear(&[(blocks.len, 1)], -1));
    let has_next = exprs.less(which, last);
    let is_last = exprs.not(has_next);
    let mut patches = Vec::from_iter(prefetcher.finishing.iter().map(|&patch| (patch, is_last)));
    for (operand, loops, is_read) in operands {
        for (buffer, address) in exprs.loads(&[*operand]) {
            let Some(mut patch) = prefetcher.patch(exprs, buffer, address[0], loops) else {
                continue;
            };
            let Some(step) = step_along(exprs, patch.start, blocks.position) else { continue };
            let (next_block, passed) = (exprs.add(patch.start, step), exprs.mul(which, step));
            let along_sequence = context
                .sequence
                .and_then(|(dim, _)| step_along(exprs, patch.start, position::TILE + dim))
                .filter(|&stride| exprs.as_int(stride) != Some(0));
            let next_tile = along_sequence
                .map(|stride| exprs.linear(&[(patch.start, 1), (passed, -1), (stride, 1)], 0));
            patch.start = exprs.select(has_next, next_block, next_tile.unwrap_or(next_block));
            let is_due = if next_tile.is_some() { *is_read } else { exprs.and(*is_read, has_next) };
            patches.push((patch, is_due));
        }
    }
    patches.retain(|&(_, is_due)| !exprs.is(is_due, false));
    patches
}

/// What to fetch during one block, whose calls cover the rows and columns in pieces of the given sizes.
pub fn fetches(
    context: &mut Context<'_, '_>,
    prefetcher: &Prefetcher,
    [blocks, block]: [&Loop; 2],
    pieces: [(&Loop, usize); 2],
    operands: &[Source],
) -> Vec<Fetch> {
    let patches = coming_patches(context, prefetcher, blocks, operands);
    let exprs = &mut context.formula.exprs;
    let (mut rounds, mut terms) = (block.longest().div_ceil(ROUND), Vec::new());
    for (range, size) in pieces.into_iter().rev() {
        let var = range.var(exprs);
        terms.push((exprs.quotient(var, size as i64), rounds as i64));
        rounds *= range.longest().div_ceil(size);
    }
    let done = exprs.linear(&terms, 0);
    let fetch = |(patch, is_due): (Patch, Expr)| {
        let pace = patch.pace(rounds)?;
        let all = exprs.int(pace.rounds() as i64);
        Some(Fetch {
            buffer: patch.buffer,
            start: patch.start,
            stride: patch.stride,
            pace,
            done: exprs.select(is_due, done, all),
        })
    };
    patches.into_iter().filter_map(fetch).collect()
}
