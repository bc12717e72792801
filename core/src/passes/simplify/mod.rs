//! Folds constants, and simplifies indices, masks and branches with what is known of their bounds.
//!
//! Every rewrite gives the same bits for all inputs. Floats are only folded, and only by operations
//! that every target rounds alike. Values left unused are for `dead-code` to remove.

mod rules;

use super::{FunctionContext, Outcome};
use crate::base::{BinaryOp, Id, Result, Scalar};
use crate::ir::{
    Bounds, Builder, Function, LoopKind, Op, Renaming, Space, Stmt, Type, Var, any_stmt,
};

/// How deeply rewrites may set off further rewrites, which keeps the pass linear.
const MAX_REWRITE_DEPTH: u32 = 8;

pub(super) fn run(function: &mut Function, _: &mut FunctionContext) -> Result<Outcome> {
    let bounds = Bounds::of_params(function);
    let definitions = vec![None; function.vars.len()];
    Ok(Builder::rebuild(function, |b, body| {
        let renaming = Renaming::default();
        let mut simplifier =
            Simplifier { b, bounds, definitions, renaming, depth: 0, changed: false };
        simplifier.block(body);
        Outcome::changed_if(simplifier.changed)
    }))
}

/// What a rule makes of a computation.
enum Rewrite {
    Value(Var),
    Constant(Scalar),
    Op(Op),
}

struct Simplifier<'a> {
    b: &'a mut Builder,
    bounds: Bounds,
    /// What defines each variable, for the operations that rules look into.
    definitions: Vec<Option<Op>>,
    renaming: Renaming,
    depth: u32,
    changed: bool,
}

impl Simplifier<'_> {
    fn block(&mut self, block: Vec<Stmt>) {
        for stmt in block {
            self.stmt(stmt);
        }
    }

    fn stmt(&mut self, mut stmt: Stmt) {
        self.renaming.apply(&mut stmt);
        match &mut stmt {
            Stmt::Let { var, op } => {
                let value = self.define(*var, std::mem::replace(op, Op::Iota));
                if value.index() != var.index() {
                    self.renaming.insert(*var, value);
                }
                return;
            }
            Stmt::Store { mask, .. } => {
                if let Some(known) = mask.and_then(|mask| self.bounds.constant(mask)) {
                    self.changed = true;
                    *mask = None;
                    if known == 0 {
                        return;
                    }
                }
            }
            Stmt::If { condition, then, otherwise } => {
                if let Some(known) = self.bounds.constant(*condition) {
                    self.changed = true;
                    return self.block(std::mem::take(if known == 0 { otherwise } else { then }));
                }
            }
            Stmt::For { var, start, end, kind, body } => {
                let (first, limit) = (self.bounds.get(*start), self.bounds.get(*end));
                if first.min >= limit.max {
                    self.changed = true;
                    return;
                }
                let runs_once =
                    first.constant().is_some() && limit.constant() == Some(first.min + 1);
                if runs_once && !(*kind == LoopKind::Private && self.may_look_like_a_race(body)) {
                    self.changed = true;
                    self.renaming.insert(*var, *start);
                    return self.block(std::mem::take(body));
                }
            }
            _ => {}
        }
        self.bounds.record(self.b.function(), &stmt);
        stmt.blocks_mut(|block| {
            self.b.open_block();
            self.block(std::mem::take(block));
            *block = self.b.close_block();
        });
        if let Stmt::ThreadReduce(reduce) = &mut stmt {
            reduce.combined.iter_mut().for_each(|var| *var = self.renaming.get(*var));
        }
        self.b.push(stmt);
    }

    /// Whether `block` stores to shared memory in a branch, where no barrier may be able to go, or starts copies,
    /// between which none should. The promise that it needs none must then be kept.
    fn may_look_like_a_race(&self, block: &[Stmt]) -> bool {
        let space = |pointer: Var| self.b.type_of(pointer).space();
        let stores = |stmt: &Stmt| matches!(*stmt, Stmt::Store { pointer, .. } if space(pointer) == Some(Space::Shared));
        any_stmt(block, |stmt| match stmt {
            Stmt::If { then, .. } => any_stmt(then, stores),
            Stmt::StartCopy { .. } | Stmt::Hopper { .. } => true,
            _ => false,
        })
    }

    /// Defines `var` as the simplest form of `op`, or gives another variable that has its value.
    fn define(&mut self, var: Var, op: Op) -> Var {
        let range = self.bounds.evaluate(self.b.function(), var, &op);
        self.bounds.set(var, range);
        if self.depth < MAX_REWRITE_DEPTH {
            self.depth += 1;
            let value = rules::rewrite(self, var, &op).map(|rewrite| match rewrite {
                Rewrite::Value(value) => value,
                Rewrite::Op(op) => self.define(var, op),
                Rewrite::Constant(value) => self.define_constant(var, value),
            });
            self.depth -= 1;
            if let Some(value) = value {
                self.changed = true;
                return value;
            }
        }
        if matches!(op, Op::Const(_) | Op::Splat(_) | Op::Binary(..) | Op::Cast(_) | Op::Unary(..))
        {
            if self.definitions.len() <= var.index() {
                self.definitions.resize(2 * var.index(), None);
            }
            self.definitions[var.index()] = Some(op.clone());
        }
        self.b.push(Stmt::Let { var, op });
        var
    }

    fn define_constant(&mut self, var: Var, value: Scalar) -> Var {
        let dtype = self.b.dtype_of(var);
        let op = Op::constant(dtype, value);
        match self.b.type_of(var).lanes() {
            1 => self.define(var, op),
            _ => {
                let scalar = self.make(Type::scalar(dtype), op);
                self.define(var, Op::Splat(scalar))
            }
        }
    }

    fn make(&mut self, ty: Type, op: Op) -> Var {
        let var = self.b.declare("", ty);
        self.define(var, op)
    }

    fn binary(&mut self, op: BinaryOp, a: Var, b: Var) -> Var {
        self.make(self.b.type_of(a).clone(), Op::Binary(op, a, b))
    }

    fn int_like(&mut self, model: Var, value: i64) -> Var {
        let var = self.b.declare("", self.b.type_of(model).clone());
        self.define_constant(var, Scalar::Int(value))
    }

    fn definition(&self, var: Var) -> Option<&Op> {
        if var.index() < self.definitions.len() {
            self.definitions[var.index()].as_ref()
        } else {
            None
        }
    }

    /// The value that every lane of `var` has.
    fn constant(&self, var: Var) -> Option<Scalar> {
        match self.definition(var) {
            Some(&Op::Const(value)) => Some(value),
            Some(&Op::Splat(scalar)) => self.constant(scalar),
            _ => None,
        }
    }

    /// `x` and `c`, if `var` is `x op c` for a constant `c`.
    fn with_constant(&self, var: Var, op: BinaryOp) -> Option<(Var, i64)> {
        match self.definition(var) {
            Some(&Op::Binary(found, x, c)) if found as u8 == op as u8 => {
                Some((x, self.bounds.constant(c)?))
            }
            _ => None,
        }
    }
}
