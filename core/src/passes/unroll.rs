//! Replaces each `unrolled` loop with a copy of its body for each iteration.
//!
//! The bounds must be constants once the unrolled loops around them are gone.

use super::{FunctionContext, Outcome};
use crate::base::{Error, Result};
use crate::ir::{Bounds, Builder, Function, LoopKind, Renaming, Stmt, Var, any_stmt};

/// Far beyond what a C compiler builds in reasonable time.
const MAX_COPIED_STATEMENTS: usize = 1 << 20;

pub(super) fn run(function: &mut Function, _: &mut FunctionContext) -> Result<Outcome> {
    if !any_stmt(&function.body, |stmt| matches!(stmt, Stmt::For { kind: LoopKind::Unrolled, .. }))
    {
        return Ok(Outcome::Unchanged);
    }
    let bounds = Bounds::of_params(function);
    Builder::rebuild(function, |b, body| {
        Unroller { b, bounds, renaming: Renaming::default(), copied: 0 }.block(&body, false)
    })?;
    Ok(Outcome::Changed)
}

struct Unroller<'a> {
    b: &'a mut Builder,
    bounds: Bounds,
    renaming: Renaming,
    copied: usize,
}

impl Unroller<'_> {
    /// Appends `block`, with new variables if it is a `copy`.
    fn block(&mut self, block: &[Stmt], copy: bool) -> Result<()> {
        block.iter().try_for_each(|stmt| self.stmt(stmt, copy))
    }

    fn nested(&mut self, block: &[Stmt], copy: bool) -> Result<Vec<Stmt>> {
        self.b.open_block();
        let result = self.block(block, copy);
        let block = self.b.close_block();
        result.map(|()| block)
    }

    fn stmt(&mut self, stmt: &Stmt, copy: bool) -> Result<()> {
        let mut new = match *stmt {
            Stmt::For { var, start, end, kind: LoopKind::Unrolled, ref body } => {
                return self.unroll(var, start, end, body);
            }
            Stmt::For { var, start, end, kind, .. } => {
                Stmt::For { var, start, end, kind, body: Vec::new() }
            }
            Stmt::If { condition, .. } => {
                Stmt::If { condition, then: Vec::new(), otherwise: Vec::new() }
            }
            _ => stmt.clone(),
        };
        if copy {
            self.spend()?;
            self.renaming.refresh(self.b, &mut new);
        }
        self.bounds.record(self.b.function(), &new);
        match (&mut new, stmt) {
            (Stmt::For { body, .. }, Stmt::For { body: old, .. }) => {
                *body = self.nested(old, copy)?
            }
            (Stmt::If { then, otherwise, .. }, Stmt::If { then: first, otherwise: second, .. }) => {
                *then = self.nested(first, copy)?;
                *otherwise = self.nested(second, copy)?;
            }
            _ => {}
        }
        self.b.push(new);
        Ok(())
    }

    fn unroll(&mut self, var: Var, start: Var, end: Var, body: &[Stmt]) -> Result<()> {
        let [Some(start), Some(end)] =
            [start, end].map(|var| self.bounds.constant(self.renaming.get(var)))
        else {
            return Err(Error::Compile("an unrolled loop needs constant bounds".into()));
        };
        for index in start..end {
            self.spend()?;
            let counter = self.b.int_like(var, index);
            self.bounds.record_last(self.b.function());
            self.renaming.insert(var, counter);
            self.block(body, true)?;
        }
        Ok(())
    }

    fn spend(&mut self) -> Result<()> {
        self.copied += 1;
        if self.copied > MAX_COPIED_STATEMENTS {
            return Err(Error::Compile(format!(
                "unrolling makes over {MAX_COPIED_STATEMENTS} statements"
            )));
        }
        Ok(())
    }
}
