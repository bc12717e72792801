//! Refuses statements that join threads where only some of them may arrive.

use super::{Fault, invalid};
use crate::base::Result;
use crate::ir::{Divergence, Function, GROUP_THREADS, Op, Stmt, WARP_SIZE};

pub(super) fn check(function: &Function) -> Result<()> {
    let (Some(launch), mut result) = (function.launch, Ok(())) else { return Ok(()) };
    Divergence::of(function).for_each_stmt(&function.body, &mut |stmt, control| {
        let whole_warps = control.is_warp_uniform(launch);
        let rule = match stmt {
            Stmt::Barrier if !control.is_uniform() => "a barrier is under divergent control flow",
            Stmt::ThreadReduce(_) if whole_warps && launch.rows_fit_warps() => return,
            Stmt::ThreadReduce(_) if !control.is_uniform() => {
                "a thread reduction is under divergent control flow"
            }
            Stmt::LoadMatrix { .. } | Stmt::MatrixMulAdd { .. }
                if !launch.thread_count().is_multiple_of(WARP_SIZE) =>
            {
                "a matrix statement needs all 32 threads of a warp"
            }
            Stmt::Hopper { op, .. } if !op.joins_group() => return,
            Stmt::Hopper { .. }
                if !(launch.thread_count() as usize).is_multiple_of(GROUP_THREADS) =>
            {
                "a group's product needs all 128 threads of a group"
            }
            Stmt::WarpBarrier
            | Stmt::Hopper { .. }
            | Stmt::Let { op: Op::WarpShuffle { .. }, .. }
            | Stmt::LoadMatrix { .. }
            | Stmt::MatrixMulAdd { .. }
                if !whole_warps =>
            {
                "the threads of a warp are joined under control flow that divides them"
            }
            _ => return,
        };
        if result.is_ok() {
            result = Err(invalid(function, Some(stmt), Fault::Rule(rule)));
        }
    });
    result
}
