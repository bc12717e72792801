//! The one way to move a buffer to another scope.

use super::{Function, Op, Renaming, Scope, Stmt, Type, Var, VarInfo};
use crate::base::IdVec;

/// Moves each of `buffers`, which `Alloc`s define, to `scope`, and gives their new variables.
///
/// A type never changes, so each buffer and each pointer made from it is replaced with a new
/// variable. The old ones are left undefined, and the verifier catches any later use of them.
pub fn rescope(function: &mut Function, buffers: &[Var], scope: &Scope) -> Vec<Var> {
    if buffers.is_empty() {
        return Vec::new();
    }
    let mut mover = Mover { vars: &mut function.vars, scope, renaming: Renaming::default() };
    let moved = buffers.iter().map(|&buffer| mover.replace(buffer)).collect();
    mover.block(&mut function.body);
    moved
}

struct Mover<'a> {
    vars: &'a mut IdVec<Var, VarInfo>,
    scope: &'a Scope,
    renaming: Renaming,
}

impl Mover<'_> {
    fn replace(&mut self, old: Var) -> Var {
        let VarInfo { hint, ty } = self.vars[old].clone();
        let ty = Type::Pointer {
            dtype: ty.dtype(),
            scope: self.scope.clone(),
            writable: !ty.is_read_only(),
        };
        let new = self.vars.push(VarInfo { hint, ty });
        self.renaming.insert(old, new);
        new
    }

    fn block(&mut self, block: &mut [Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Alloc { pointer, .. } => *pointer = self.renaming.get(*pointer),
                Stmt::Let { var, op: Op::Offset { pointer, .. } | Op::View { pointer, .. } }
                    if self.renaming.get(*pointer) != *pointer =>
                {
                    *var = self.replace(*var);
                }
                _ => {}
            }
            self.renaming.apply(stmt);
            stmt.blocks_mut(|inner| self.block(inner));
        }
    }
}
