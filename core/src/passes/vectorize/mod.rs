//! Replaces each `vector` loop with straight code that has one lane for each iteration.
//!
//! What is the same in all lanes stays scalar. A branch that differs between lanes becomes a mask,
//! inside a scalar branch on whether any lane is on, so scalar statements need no mask of their own.

mod memory;
mod patterns;
mod values;

use rustc_hash::FxHashMap;

use super::{FunctionContext, Outcome};
use crate::base::{BinaryOp, DType, Error, Id, ReduceOp, Result, UnaryOp};
use crate::ir::{
    Bounds, Builder, Function, LoopKind, Op, Range, Stmt, Target, Type, Var, VectorUnit, any_stmt,
};

pub(super) fn run(function: &mut Function, context: &mut FunctionContext) -> Result<Outcome> {
    if !any_stmt(&function.body, |stmt| matches!(stmt, Stmt::For { kind: LoopKind::Vector, .. })) {
        return Ok(Outcome::Unchanged);
    }
    let bounds = Bounds::clone(&context.analysis(function));
    Builder::rebuild(function, |b, body| {
        let local_lens = (context.target() != Target::Cuda).then(FxHashMap::default);
        let (forms, patterns) = Default::default();
        let blends = context.target() != Target::Cpu(VectorUnit::Avx512);
        Vectorizer {
            b,
            bounds,
            forms,
            patterns,
            local_lens,
            blends,
            lane: None,
            lanes: 1,
            mask: None,
        }
        .block(body)
    })?;
    Ok(Outcome::Changed)
}

/// How a variable of the loop's body is held.
#[derive(Clone, Copy)]
enum Form {
    /// The variable itself, which is the same in all lanes.
    Uniform,
    /// `base + lane * stride`, with a scalar `base`.
    Affine { base: Var, stride: i64 },
    /// A vector, which is of i32 if the variable is an i64 that fits.
    Vector(Var),
    /// A pointer `offset` elements past `root`. A buffer that each lane has a copy of is interleaved.
    Address { root: Var, offset: Option<Var>, interleaved: bool },
}

struct Vectorizer<'a> {
    b: &'a mut Builder,
    bounds: Bounds,
    forms: Vec<Form>,
    /// The lanes of the vectors that are constants.
    patterns: FxHashMap<Var, Vec<i64>>,
    /// The lengths of local buffers. A GPU masks each lane by itself, and has no use for them.
    local_lens: Option<FxHashMap<Var, usize>>,
    /// Whether a masked store is slower than a load, a blend and a plain store.
    blends: bool,
    /// The counter of the vector loop being replaced.
    lane: Option<Var>,
    lanes: u16,
    /// The lanes that are on, of which there is at least one. `None` means all.
    mask: Option<Var>,
}

fn unsupported(what: &str) -> Error {
    Error::Compile(format!("a vector loop cannot hold {what}"))
}

impl Vectorizer<'_> {
    fn form(&self, var: Var) -> Form {
        if var.index() < self.forms.len() { self.forms[var.index()] } else { Form::Uniform }
    }

    fn set_form(&mut self, var: Var, form: Form) {
        if self.forms.len() <= var.index() {
            self.forms.resize(2 * var.index() + 1, Form::Uniform);
        }
        self.forms[var.index()] = form;
    }

    fn varies(&self, var: Var) -> bool {
        !matches!(self.form(var), Form::Uniform)
    }

    fn vector_type(&self, dtype: DType) -> Type {
        Type::Value { dtype, lanes: self.lanes }
    }

    fn block(&mut self, block: Vec<Stmt>) -> Result<()> {
        block.into_iter().try_for_each(|stmt| self.stmt(stmt))
    }

    fn nested(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Stmt>> {
        self.b.open_block();
        let result = fill(self);
        let block = self.b.close_block();
        result.map(|()| block)
    }

    fn stmt(&mut self, stmt: Stmt) -> Result<()> {
        let (inside, mut varying) = (self.lane.is_some(), false);
        if inside {
            stmt.uses(|&var| varying |= self.varies(var));
        }
        match stmt {
            Stmt::For { var, start, end, kind: LoopKind::Vector, body } => {
                self.vector_loop(var, start, end, body)
            }
            _ if inside && stmt.joins_threads() => {
                Err(unsupported("a statement that joins threads"))
            }
            Stmt::Alloc { pointer, len } => self.alloc(pointer, len),
            _ if !varying => self.uniform(stmt),
            Stmt::Let { var, op } => self.define(var, op),
            Stmt::Store { pointer, index, value, mask } => self.store(pointer, index, value, mask),
            Stmt::If { condition, then, otherwise } => {
                let condition = self.vector(condition, DType::Bool);
                self.masked(condition, |this| this.block(then))?;
                if otherwise.is_empty() {
                    return Ok(());
                }
                let opposite = self.b.unary(UnaryOp::Not, condition);
                self.masked(opposite, |this| this.block(otherwise))
            }
            Stmt::For { var, start, end, body, .. } => self.ragged_loop(var, start, end, body),
            Stmt::Report { status, code, value } if !self.varies(status) => {
                let [code, value] = [code, value].map(|var| self.first_active(var));
                self.b.push(Stmt::Report { status, code, value });
                Ok(())
            }
            _ => Err(unsupported("a call or a status that differs between lanes")),
        }
    }

    fn uniform(&mut self, mut stmt: Stmt) -> Result<()> {
        stmt.try_blocks_mut(|block| {
            *block = self.nested(|this| this.block(std::mem::take(block)))?;
            Ok(())
        })?;
        self.b.push(stmt);
        Ok(())
    }

    fn vector_loop(&mut self, var: Var, start: Var, end: Var, body: Vec<Stmt>) -> Result<()> {
        if self.lane.is_some() {
            return Err(unsupported("another"));
        }
        self.lanes = match (self.bounds.constant(start), self.bounds.constant(end)) {
            (Some(0), Some(1)) => {
                return self.uniform(Stmt::For { var, start, end, kind: LoopKind::Unrolled, body });
            }
            (Some(0), Some(lanes @ (2 | 4 | 8 | 16 | 32 | 64))) => lanes as u16,
            _ => {
                return Err(Error::Compile(
                    "a vector loop runs from 0 to a power of two, up to 64".into(),
                ));
            }
        };
        self.set_form(var, Form::Affine { base: start, stride: 1 });
        self.lane = Some(var);
        let result = self.block(body);
        self.lane = None;
        result
    }

    /// The lanes that are on and in which `condition` holds.
    fn restrict(&mut self, condition: Var) -> Var {
        self.mask.map_or(condition, |outer| self.b.binary(BinaryOp::And, outer, condition))
    }

    fn masked(&mut self, condition: Var, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mask = self.restrict(condition);
        let any = self.b.fold(ReduceOp::Max, mask);
        let outer = self.mask.replace(mask);
        let then = self.nested(fill)?;
        self.mask = outer;
        self.b.push(Stmt::If { condition: any, then, otherwise: Vec::new() });
        Ok(())
    }

    /// A loop whose bounds differ between lanes runs over all of their iterations, under a mask.
    fn ragged_loop(&mut self, var: Var, start: Var, end: Var, body: Vec<Stmt>) -> Result<()> {
        let dtype = self.b.dtype_of(var);
        let [starts, ends] = [start, end].map(|bound| self.vector(bound, dtype));
        let [start, end] = [(ReduceOp::Min, starts), (ReduceOp::Max, ends)].map(|(op, bounds)| {
            let bounds = self.where_active(bounds, op);
            self.b.fold(op, bounds)
        });
        let body = self.nested(|this| {
            let counter = this.b.splat(var, this.lanes);
            let begun = this.b.binary(BinaryOp::Le, starts, counter);
            let unfinished = this.b.binary(BinaryOp::Lt, counter, ends);
            let running = this.b.binary(BinaryOp::And, begun, unfinished);
            this.masked(running, |this| this.block(body))
        })?;
        self.b.push(Stmt::For { var, start, end, kind: LoopKind::Serial, body });
        Ok(())
    }

    /// `vector`, with a value that never wins a `Min` or `Max` in the lanes that are off.
    fn where_active(&mut self, vector: Var, op: ReduceOp) -> Var {
        let Some(mask) = self.mask else { return vector };
        let limits = Range::of(self.b.dtype_of(vector));
        let loser =
            self.b.int_like(vector, if op == ReduceOp::Min { limits.max } else { limits.min });
        self.b.select(mask, vector, loser)
    }

    /// The i64 that `var` is in the first lane that is on.
    fn first_active(&mut self, var: Var) -> Var {
        if !self.varies(var) {
            return var;
        }
        let lanes = self.b.define(self.vector_type(DType::I32), Op::Iota);
        let active = self.where_active(lanes, ReduceOp::Min);
        let first = self.b.fold(ReduceOp::Min, active);
        let first = self.b.splat(first, self.lanes);
        let chosen = self.b.binary(BinaryOp::Eq, lanes, first);
        let values = self.vector(var, DType::I64);
        let zero = self.b.int_like(values, 0);
        let alone = self.b.select(chosen, values, zero);
        self.b.fold(ReduceOp::Sum, alone)
    }
}
