//! Fetches memory ahead of its use, from inside the micro-kernel.
//!
//! Packing an operand and finishing a tile only wait for memory, while the micro-kernel leaves memory
//! idle. So each of its calls asks for a few lines of what comes next.

use super::CACHE_LINE;
use crate::base::{BinaryOp, DType};
use crate::index::{ArrayId, Expr, Exprs};
use crate::ir::{Builder, Stmt, Var};
use crate::schedule::nest::{Loop, stride_along};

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
    pub fn pace(&self, rounds: usize) -> Option<Pace> {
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
    pub fn rounds(&self) -> usize {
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
                ir.push(Stmt::Prefetch { pointer });
            }
        });
    }
}
