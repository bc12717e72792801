//! Moves each computation out of the loops that it does not depend on.
//!
//! Arithmetic cannot fail, so it also leaves branches on its way out of a loop. A load of read-only
//! memory moves only out of loops that are sure to reach it.

use super::{FunctionContext, Outcome};
use crate::base::{IdVec, Result};
use crate::ir::{BitOp, Bounds, Function, Op, Stmt, Var, VarInfo};

pub(super) fn run(function: &mut Function, context: &mut FunctionContext) -> Result<Outcome> {
    let bounds = context.analysis::<Bounds>(function);
    let depths = function.vars.map(|_| 0);
    let mut hoister =
        Hoister { vars: &function.vars, bounds: &bounds, depths, open: Vec::new(), moved: false };
    hoister.block(&mut function.body, Entry::Maybe);
    Ok(Outcome::changed_if(hoister.moved))
}

/// How a block is entered from the one around it.
#[derive(Clone, Copy)]
enum Entry {
    Maybe,
    Loop { at_least_once: bool },
}

struct Hoister<'a> {
    vars: &'a IdVec<Var, VarInfo>,
    bounds: &'a Bounds,
    /// The position in `open` of the block that defines each variable.
    depths: IdVec<Var, usize>,
    /// The blocks being rebuilt, outermost first.
    open: Vec<(Entry, Vec<Stmt>)>,
    moved: bool,
}

impl Hoister<'_> {
    fn block(&mut self, block: &mut Vec<Stmt>, entry: Entry) {
        let depth = self.open.len();
        self.open.push((entry, Vec::with_capacity(block.len())));
        for mut stmt in std::mem::take(block) {
            let mut home = depth;
            match &mut stmt {
                Stmt::Let { var, op } => {
                    home = self.home(op, depth);
                    self.depths[*var] = home;
                }
                Stmt::For { var, start, end, body, .. } => {
                    self.depths[*var] = depth + 1;
                    let at_least_once = self.bounds.get(*start).max < self.bounds.get(*end).min;
                    self.block(body, Entry::Loop { at_least_once });
                }
                Stmt::If { .. } => stmt.blocks_mut(|branch| self.block(branch, Entry::Maybe)),
                _ => stmt.definitions(|&var| self.depths[var] = depth),
            }
            self.moved |= home < depth;
            self.open[home].1.push(stmt);
        }
        *block = self.open.pop().map(|(_, block)| block).unwrap_or_default();
    }

    /// The block just outside the outermost loop that `op` can leave, or its own.
    fn home(&self, op: &Op, depth: usize) -> usize {
        if !op.is_pure(self.vars) {
            return depth;
        }
        let may_fault = match *op {
            Op::Load { .. } => true,
            Op::Bits(BitOp::Udiv, _, divisor) => self.bounds.get(divisor).min <= 0,
            _ => false,
        };
        let mut needed = 0;
        op.operands(|&var| needed = needed.max(self.depths[var]));
        let (mut home, mut inner) = (depth, depth);
        while inner > needed {
            match self.open[inner].0 {
                Entry::Loop { at_least_once } if at_least_once || !may_fault => home = inner - 1,
                Entry::Maybe if !may_fault => {}
                Entry::Loop { .. } | Entry::Maybe => break,
            }
            inner -= 1;
        }
        home
    }
}
