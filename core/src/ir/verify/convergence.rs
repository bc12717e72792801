//! Refuses statements that join threads where only some of them may arrive.

use super::{Fault, invalid};
use crate::base::Result;
use crate::ir::{Axes, Divergence, Function, Op, Stmt};

pub(super) fn check(function: &Function) -> Result<()> {
    check_block(function, &Divergence::of(function), &function.body, Axes::default())
}

fn check_block(
    function: &Function,
    divergence: &Divergence,
    block: &[Stmt],
    control: Axes,
) -> Result<()> {
    let whole_warps = function.launch.is_some_and(|launch| control.is_warp_uniform(launch));
    for stmt in block {
        let rule = match stmt {
            Stmt::Barrier if !control.is_uniform() => "a barrier is under divergent control flow",
            Stmt::ThreadReduce(_) if !control.is_uniform() => {
                "a thread reduction is under divergent control flow"
            }
            Stmt::Let { op: Op::WarpShuffle { .. }, .. } if !whole_warps => {
                "a warp shuffle is under control flow that diverges within a warp"
            }
            _ => {
                let mut result = Ok(());
                stmt.blocks(|inner| {
                    if result.is_ok() {
                        let control = control | divergence.of_control(stmt);
                        result = check_block(function, divergence, inner, control);
                    }
                });
                result?;
                continue;
            }
        };
        return Err(invalid(function, Some(stmt), Fault::Rule(rule)));
    }
    Ok(())
}
