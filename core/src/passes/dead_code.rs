//! Removes values that nothing uses, buffers that nothing reads, and loops and branches left empty.

use super::{FunctionContext, Outcome};
use crate::base::{IdVec, Result};
use crate::ir::{Function, Stmt, Var, for_each_stmt};

pub(super) fn run(function: &mut Function, _: &mut FunctionContext) -> Result<Outcome> {
    let mut write_only = function.vars.map(|_| false);
    for_each_stmt(&function.body, &mut |stmt| match stmt {
        Stmt::Alloc { pointer, .. } => write_only[*pointer] = true,
        Stmt::Store { .. } => {}
        _ => stmt.uses(|&var| write_only[var] = false),
    });
    let mut sweep = Sweep { write_only, live: function.vars.map(|_| false), removed: false };
    sweep.block(&mut function.body);
    Ok(Outcome::changed_if(sweep.removed))
}

struct Sweep {
    write_only: IdVec<Var, bool>,
    live: IdVec<Var, bool>,
    removed: bool,
}

impl Sweep {
    /// Goes backwards, so that every use of a value is seen before its definition.
    fn block(&mut self, block: &mut Vec<Stmt>) {
        let count = block.len();
        block.reverse();
        block.retain_mut(|stmt| self.keep(stmt));
        block.reverse();
        self.removed |= block.len() < count;
    }

    fn keep(&mut self, stmt: &mut Stmt) -> bool {
        let needed = match stmt {
            Stmt::Let { var, .. } | Stmt::Alloc { pointer: var, .. } => self.live[*var],
            Stmt::Store { pointer, .. } => !self.write_only[*pointer],
            Stmt::For { .. } | Stmt::If { .. } => {
                let mut occupied = false;
                stmt.blocks_mut(|block| {
                    self.block(block);
                    occupied |= !block.is_empty();
                });
                occupied
            }
            Stmt::ThreadReduce(reduce) => {
                let needed = reduce.results.iter().any(|&result| self.live[result]);
                if needed {
                    reduce.combined.iter().for_each(|&var| self.live[var] = true);
                    self.block(&mut reduce.combine);
                }
                needed
            }
            Stmt::Call { .. }
            | Stmt::Prefetch { .. }
            | Stmt::Barrier
            | Stmt::WarpBarrier
            | Stmt::Report { .. }
            | Stmt::StartCopy { .. }
            | Stmt::AwaitCopies { .. }
            | Stmt::Hopper { .. }
            | Stmt::LoadMatrix { .. }
            | Stmt::MatrixMulAdd { .. } => true,
        };
        if needed {
            stmt.uses(|&var| self.live[var] = true);
        }
        needed
    }
}
