//! Lays all `shared` and `shared.dyn` buffers out in one dynamic allocation, where those that are
//! never alive together share bytes. Barriers must be planned afterwards.
//!
//! Buffers with any other tag stay as they are, and so do plain ones that are passed to a function,
//! since its parameter names their scope.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{FunctionContext, Outcome};
use crate::base::{DType, Result};
use crate::ir::{
    Builder, Divergence, Function, Op, Panels, Pointers, Scope, Space, Stmt, Type, Var, any_stmt,
    rescope,
};

/// Enough for the widest access.
const ALIGNMENT: usize = 16;
/// Reusing so few bytes is not worth the barrier that it may cost.
const MAX_UNSHARED_BYTES: usize = 128;

pub(super) fn run(function: &mut Function, context: &mut FunctionContext) -> Result<Outcome> {
    let scopes = [Space::Shared.into(), Scope::dynamic_shared()];
    let mergeable =
        |buffer: Var| function.vars[buffer].ty.scope().is_some_and(|scope| scopes.contains(scope));
    if !any_stmt(
        &function.body,
        |stmt| matches!(stmt, Stmt::Alloc { pointer, .. } if mergeable(*pointer)),
    ) {
        return Ok(Outcome::Unchanged);
    }
    let (pointers, divergence) = (context.analysis(function), context.analysis(function));
    let mut lives = Lives {
        function,
        pointers: &pointers,
        buffers: Vec::new(),
        divergence: &divergence,
        regions: Vec::new(),
        time: 0,
    };
    lives.block(&function.body);
    let mut buffers = lives.buffers;
    buffers.retain(|buffer| {
        mergeable(buffer.pointer)
            && !(buffer.passed && function.vars[buffer.pointer].ty.scope() == Some(&scopes[0]))
    });
    let Some(bytes) = place(&mut buffers) else { return Ok(Outcome::Unchanged) };

    let [_, scope] = scopes;
    let moved =
        rescope(function, &buffers.iter().map(|buffer| buffer.pointer).collect::<Vec<_>>(), &scope);
    let offsets: FxHashMap<Var, usize> =
        moved.into_iter().zip(buffers.iter().map(|buffer| buffer.offset)).collect();
    let arena =
        function.declare("arena", Type::Pointer { dtype: DType::U8, scope, writable: true });
    Builder::expand(function, |b, stmt| match stmt {
        Stmt::Alloc { pointer: var, len } if offsets.contains_key(&var) => {
            let offset = b.int(DType::I32, offsets[&var] as i64);
            let pointer = b.offset(arena, offset);
            b.push(Stmt::Let { var, op: Op::View { pointer, len } });
        }
        _ => b.push(stmt),
    });
    function.body.insert(0, Stmt::Alloc { pointer: arena, len: bytes });
    Ok(Outcome::Changed)
}

struct Buffer {
    pointer: Var,
    bytes: usize,
    /// How many of the regions around the allocation it need not live through.
    depth: usize,
    /// The times of its first and last use.
    life: Option<(usize, usize)>,
    passed: bool,
    alignment: usize,
    offset: usize,
}

impl Buffer {
    fn keep_alive(&mut self, from: usize, to: usize) {
        self.life =
            Some(self.life.map_or((from, to), |(first, last)| (first.min(from), last.max(to))));
    }

    fn can_overlay(&self, other: &Self) -> bool {
        let apart = self.life.zip(other.life).is_none_or(|(a, b)| a.1 < b.0 || b.1 < a.0);
        apart && self.bytes.min(other.bytes) > MAX_UNSHARED_BYTES
    }
}

/// Finds the life of each shared buffer. Time counts statements.
struct Lives<'a> {
    function: &'a Function,
    pointers: &'a Pointers,
    buffers: Vec<Buffer>,
    divergence: &'a Divergence,
    regions: Vec<Region>,
    time: usize,
}

/// An open loop or divergent branch. A buffer from outside a loop lives through all of it. So does
/// any buffer that divergent code uses, as no barrier could go between two lives there.
struct Region {
    divergent: bool,
    used: Vec<usize>,
}

impl Lives<'_> {
    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            self.time += 1;
            match *stmt {
                Stmt::Alloc { pointer, len }
                    if self.function.vars[pointer].ty.space() == Some(Space::Shared) =>
                {
                    let bytes = (len * self.function.vars[pointer].ty.dtype().size())
                        .next_multiple_of(ALIGNMENT);
                    let depth = self.regions.iter().take_while(|region| !region.divergent).count();
                    self.buffers.push(Buffer {
                        pointer,
                        bytes,
                        depth,
                        life: None,
                        passed: false,
                        alignment: ALIGNMENT,
                        offset: 0,
                    });
                }
                Stmt::For { .. } | Stmt::If { .. } => self.nested(stmt),
                Stmt::Let { op: Op::Offset { .. } | Op::View { .. }, .. } => {}
                _ => stmt.uses(|&var| self.touch(var, stmt)),
            }
        }
    }

    fn nested(&mut self, stmt: &Stmt) {
        let (start, divergent) = (self.time, !self.divergence.of_control(stmt).is_uniform());
        if !divergent && matches!(stmt, Stmt::If { .. }) {
            return stmt.blocks(|branch| self.block(branch));
        }
        self.regions.push(Region { divergent, used: Vec::new() });
        stmt.blocks(|inner| self.block(inner));
        for buffer in self.regions.pop().into_iter().flat_map(|region| region.used) {
            self.buffers[buffer].keep_alive(start, self.time);
        }
    }

    fn touch(&mut self, var: Var, user: &Stmt) {
        let Some(root) = self.function.vars[var].ty.space().and_then(|_| self.pointers.root(var))
        else {
            return;
        };
        let Some(index) = self.buffers.iter().rposition(|buffer| buffer.pointer == root) else {
            return;
        };
        let buffer = &mut self.buffers[index];
        match user {
            Stmt::Call { .. } => buffer.passed = true,
            Stmt::Hopper { op, args } if op.in_panels().iter().any(|&at| args[at] == var) => {
                buffer.alignment = Panels::ALIGNMENT;
            }
            _ => {}
        }
        buffer.keep_alive(self.time, self.time);
        if let Some(outermost) = self.regions.get_mut(buffer.depth) {
            outermost.used.push(index);
        }
    }
}

/// Gives each buffer, largest first, the lowest offset that is free. Returns the bytes needed.
fn place(buffers: &mut [Buffer]) -> Option<usize> {
    buffers.sort_by_key(|buffer| Reverse(buffer.bytes));
    for next in 0..buffers.len() {
        let (placed, rest) = buffers.split_at_mut(next);
        let buffer = &mut rest[0];
        let mut taken: Vec<_> = placed.iter().filter(|other| !buffer.can_overlay(other)).collect();
        taken.sort_by_key(|other| other.offset);
        for other in taken {
            if buffer.offset + buffer.bytes > other.offset {
                let after = (other.offset + other.bytes).next_multiple_of(buffer.alignment);
                buffer.offset = buffer.offset.max(after);
            }
        }
    }
    buffers.iter().map(|buffer| buffer.offset + buffer.bytes).max()
}
