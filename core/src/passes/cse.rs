//! Reuses a value in place of a later, equal computation that can see it.
//!
//! Loads take part only if their memory is read-only.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::{FunctionContext, Outcome};
use crate::base::{DType, IdVec, Result};
use crate::ir::{Function, Op, Renaming, Stmt, Var, VarInfo};

pub(super) fn run(function: &mut Function, _: &mut FunctionContext) -> Result<Outcome> {
    let mut merger = Merger {
        vars: &function.vars,
        latest: FxHashMap::with_capacity_and_hasher(function.vars.len() / 4, Default::default()),
        visible: function.vars.map(|_| false),
        renaming: Renaming::default(),
        merged: false,
    };
    merger.block(&mut function.body);
    Ok(Outcome::changed_if(merger.merged))
}

struct Merger<'a> {
    vars: &'a IdVec<Var, VarInfo>,
    /// The last variable that each computation defined, whose block may have ended since.
    latest: FxHashMap<(Op, DType, u16), Var>,
    visible: IdVec<Var, bool>,
    renaming: Renaming,
    merged: bool,
}

impl Merger<'_> {
    fn block(&mut self, block: &mut Vec<Stmt>) {
        block.retain_mut(|stmt| {
            stmt.blocks_mut(|inner| self.block(inner));
            self.renaming.apply(stmt);
            match stmt {
                Stmt::Let { var, op } if op.is_pure(self.vars) => self.is_new(*var, op),
                _ => true,
            }
        });
        for stmt in block {
            if let Stmt::Let { var, .. } = stmt {
                self.visible[*var] = false;
            }
        }
    }

    fn is_new(&mut self, var: Var, op: &Op) -> bool {
        let ty = &self.vars[var].ty;
        match self.latest.entry((op.clone(), ty.dtype(), ty.lanes())) {
            Entry::Occupied(earlier) if self.visible[*earlier.get()] => {
                self.renaming.insert(var, *earlier.get());
                self.merged = true;
                false
            }
            entry => {
                entry.insert_entry(var);
                self.visible[var] = true;
                true
            }
        }
    }
}
