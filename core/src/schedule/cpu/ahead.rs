//! Fetches memory ahead of its use, from inside the micro-kernel.
//!
//! Packing an operand and finishing a tile only wait for memory, while the micro-kernel leaves memory
//! idle. So each of its calls asks for a few lines of what comes next.

use super::{CACHE_LINE, Context};
use crate::base::{BinaryOp, DType};
use crate::index::{ArrayId, Expr, Exprs};
use crate::ir::{Builder, Stmt, Var};
use crate::schedule::nest::{Loop, position, stride_along};

/// The steps in depth from one round of requests to the next.
pub const ROUND: usize = 16;

/// Evenly spaced runs of adjacent elements of one array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Patch {
    pub buffer: ArrayId,
    pub start: Expr,
    dtype: DType,
    runs: usize,
    stride: i64,
    /// The cache lines that one run touches.
    lines: usize,
}

impl Patch {
    /// What `offset` touches over `loops`, if that has this form.
    pub fn of(
        exprs: &mut Exprs,
        (buffer, dtype): (ArrayId, DType),
        offset: Expr,
        loops: &[Loop],
    ) -> Option<Self> {
        let mut moves = Vec::new();
        for range in loops.iter().filter(|range| range.longest() > 1) {
            let stride = stride_along(exprs, offset, range.position)?;
            moves.extend((stride != 0).then_some((stride, range.longest())));
        }
        moves.sort_unstable();
        let [(1, len), (stride, runs)] = moves[..] else { return None };
        let zero = exprs.int(0);
        let is_looped = |at| loops.iter().any(|range| range.position == at);
        let start = exprs.substitute_with(offset, |at| is_looped(at).then_some(zero));
        let straddles = !(stride as usize * dtype.size()).is_multiple_of(CACHE_LINE);
        let lines = (len * dtype.size()).div_ceil(CACHE_LINE) + usize::from(straddles);
        Some(Self { buffer, start, dtype, runs, stride, lines })
    }

    /// How to get through it in `rounds`, unless that would take bursts which stall the processor.
    fn pace(&self, rounds: usize) -> Option<Pace> {
        const LONGEST_BURST: usize = 8;
        let Self { dtype, runs, stride, lines, .. } = *self;
        let burst = (1..=LONGEST_BURST).find(|burst| runs * lines.div_ceil(*burst) <= rounds)?;
        Some(Pace { dtype, runs, stride, burst, bursts_in_run: lines.div_ceil(burst) })
    }
}

/// A patch, cut into one burst of lines for each round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    pub dtype: DType,
    runs: usize,
    stride: i64,
    burst: usize,
    bursts_in_run: usize,
}

impl Pace {
    /// Nothing is left to ask for from this round on.
    fn rounds(&self) -> usize {
        self.runs * self.bursts_in_run
    }

    pub fn request(&self, ir: &mut Builder, start: Var, round: Var) {
        let (line, end) =
            (CACHE_LINE / self.dtype.size(), ir.int_like(round, self.rounds() as i64));
        let is_due = ir.binary(BinaryOp::Lt, round, end);
        ir.when(is_due, |ir| {
            let run = ir.binary_int(BinaryOp::Div, round, self.bursts_in_run as i64);
            let along = (self.burst * line) as i64;
            let skipped = self.stride - self.bursts_in_run as i64 * along;
            let [passed, skipped] = [(round, along), (run, skipped)]
                .map(|(count, size)| ir.binary_int(BinaryOp::Mul, count, size));
            let first = ir.binary(BinaryOp::Add, passed, skipped);
            for nth in 0..self.burst {
                let distance = ir.binary_int(BinaryOp::Add, first, (nth * line) as i64);
                let pointer = ir.offset(start, distance);
                ir.push(Stmt::Prefetch { pointer, near: false });
            }
        });
    }
}

/// An operand, its loops within one slab of the depth, and in which tiles it is read.
pub type Source = (Expr, [Loop; 2], Expr);

/// The patches that are needed after the current slab, each with the condition under which it is.
fn coming_patches(
    exprs: &mut Exprs,
    context: &Context,
    slabs: &Loop,
    operands: &[Source],
) -> Vec<(Patch, Expr)> {
    let (which, last) = (slabs.var(exprs), exprs.linear(&[(slabs.len, 1)], -1));
    let has_next = exprs.less(which, last);
    let is_last = exprs.not(has_next);
    let mut patches = Vec::from_iter(context.finishing.iter().map(|&patch| (patch, is_last)));
    for (operand, loops, is_read) in operands {
        for (buffer, address) in exprs.loads(&[*operand]) {
            let Some(mut patch) = context.distant_patch(exprs, buffer, address[0], loops) else {
                continue;
            };
            let Some(step) = stride_along(exprs, patch.start, slabs.position) else { continue };
            let next_slab = exprs.linear(&[(patch.start, 1)], step);
            let along_sequence = context
                .sequence
                .and_then(|(dim, _)| stride_along(exprs, patch.start, position::TILE + dim))
                .filter(|&stride| stride != 0);
            let next_tile = along_sequence
                .map(|stride| exprs.linear(&[(patch.start, 1), (which, -step)], stride));
            patch.start = exprs.select(has_next, next_slab, next_tile.unwrap_or(next_slab));
            let is_due = if next_tile.is_some() { *is_read } else { exprs.and(*is_read, has_next) };
            patches.push((patch, is_due));
        }
    }
    patches.retain(|&(_, is_due)| !exprs.is(is_due, false));
    patches
}

/// A patch that the micro-kernel fetches, and the round at which the current call starts.
pub struct Fetch {
    pub patch: Patch,
    pub pace: Pace,
    pub done: Expr,
}

/// What to fetch during one slab, whose calls cover the rows and columns in pieces of the given sizes.
pub fn fetches(
    exprs: &mut Exprs,
    context: &Context,
    [slabs, slab]: [&Loop; 2],
    pieces: [(&Loop, usize); 2],
    operands: &[Source],
) -> Vec<Fetch> {
    let (mut rounds, mut terms) = (slab.longest().div_ceil(ROUND), Vec::new());
    for (range, size) in pieces.into_iter().rev() {
        let var = range.var(exprs);
        terms.push((exprs.quotient(var, size as i64), rounds as i64));
        rounds *= range.longest().div_ceil(size);
    }
    let (done, patches) =
        (exprs.linear(&terms, 0), coming_patches(exprs, context, slabs, operands));
    let fetch = |(patch, is_due): (Patch, Expr)| {
        let pace = patch.pace(rounds)?;
        let all = exprs.int(pace.rounds() as i64);
        Some(Fetch { patch, pace, done: exprs.select(is_due, done, all) })
    };
    patches.into_iter().filter_map(fetch).collect()
}
