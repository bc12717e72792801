//! Visits the variables and blocks of statements, and renames variables.

use super::{Builder, Op, Stmt, Var};
use crate::base::{Id, Result};

/// Writes each visitor once, for both shared and mutable access.
macro_rules! visitors {
    ($operands:ident, $uses:ident, $definitions:ident, $blocks:ident $(, $mut:tt)?) => {
        impl Op {
            pub fn $operands(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Var)) {
                match self {
                    Op::Const(_) | Op::Iota | Op::BlockIndex | Op::ThreadIndex(_) => {}
                    Op::Unary(_, a)
                    | Op::Cast(a)
                    | Op::BitsOf(a)
                    | Op::QuickExp(a)
                    | Op::Splat(a)
                    | Op::Fold(_, a)
                    | Op::Extract(a, _)
                    | Op::View { pointer: a, .. } => visit(a),
                    Op::Binary(_, a, b)
                    | Op::Bits(_, a, b)
                    | Op::Pair(_, a, b)
                    | Op::QuickMax(a, b)
                    | Op::Offset { pointer: a, index: b }
                    | Op::Load { pointer: a, index: b, mask: None }
                    | Op::Shuffle { low: a, high: b, .. }
                    | Op::WarpShuffle { value: a, lane: b } => {
                        visit(a);
                        visit(b);
                    }
                    Op::MulAdd(a, b, c)
                    | Op::Select { condition: a, then: b, otherwise: c }
                    | Op::Load { pointer: a, index: b, mask: Some(c) } => {
                        visit(a);
                        visit(b);
                        visit(c);
                    }
                    Op::Pack(lanes) => lanes.into_iter().for_each(visit),
                }
            }
        }

        impl Stmt {
            /// Visits the variables that the statement reads, but not those that its blocks read.
            pub fn $uses(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Var)) {
                match self {
                    Stmt::Let { op, .. } => op.$operands(visit),
                    Stmt::Alloc { .. } | Stmt::Barrier | Stmt::WarpBarrier | Stmt::AwaitCopies { .. } => {}
                    Stmt::Store { pointer, index, value, mask } => {
                        visit(pointer);
                        visit(index);
                        visit(value);
                        if let Some(mask) = mask {
                            visit(mask);
                        }
                    }
                    Stmt::For { start, end, .. } => {
                        visit(start);
                        visit(end);
                    }
                    Stmt::If { condition, .. } => visit(condition),
                    Stmt::Prefetch { pointer, .. } => visit(pointer),
                    Stmt::Call { args, .. } | Stmt::Hopper { args, .. } => args.into_iter().for_each(visit),
                    Stmt::Report { status: a, code: b, value: c }
                    | Stmt::StartCopy { to: a, from: b, mask: c }
                    | Stmt::MatrixMulAdd { sums: a, left: b, right: c, .. } => {
                        [a, b, c].into_iter().for_each(visit);
                    }
                    Stmt::LoadMatrix { fragment, line, .. } => {
                        [fragment, line].into_iter().for_each(visit);
                    }
                    Stmt::ThreadReduce(reduce) => {
                        let lists = [&$($mut)? reduce.values, &$($mut)? reduce.combined];
                        lists.into_iter().flatten().for_each(visit);
                    }
                }
            }

            /// Visits the variables that the statement defines, but not those that its blocks do.
            pub fn $definitions(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Var)) {
                match self {
                    Stmt::Let { var, .. } | Stmt::For { var, .. } | Stmt::Alloc { pointer: var, .. } => {
                        visit(var);
                    }
                    Stmt::ThreadReduce(reduce) => {
                        let lists =
                            [&$($mut)? reduce.results, &$($mut)? reduce.left, &$($mut)? reduce.right];
                        lists.into_iter().flatten().for_each(visit);
                    }
                    Stmt::Store { .. }
                    | Stmt::If { .. }
                    | Stmt::Call { .. }
                    | Stmt::Prefetch { .. }
                    | Stmt::LoadMatrix { .. } | Stmt::MatrixMulAdd { .. }
                    | Stmt::StartCopy { .. } | Stmt::AwaitCopies { .. } | Stmt::Hopper { .. }
                    | Stmt::Barrier | Stmt::WarpBarrier
                    | Stmt::Report { .. } => {}
                }
            }

            pub fn $blocks(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Vec<Stmt>)) {
                match self {
                    Stmt::For { body, .. } => visit(body),
                    Stmt::If { then, otherwise, .. } => {
                        visit(then);
                        visit(otherwise);
                    }
                    Stmt::ThreadReduce(reduce) => visit(&$($mut)? reduce.combine),
                    Stmt::Let { .. }
                    | Stmt::Alloc { .. }
                    | Stmt::Store { .. }
                    | Stmt::Call { .. }
                    | Stmt::Prefetch { .. }
                    | Stmt::LoadMatrix { .. } | Stmt::MatrixMulAdd { .. }
                    | Stmt::StartCopy { .. } | Stmt::AwaitCopies { .. } | Stmt::Hopper { .. }
                    | Stmt::Barrier | Stmt::WarpBarrier
                    | Stmt::Report { .. } => {}
                }
            }
        }
    };
}
visitors!(operands, uses, definitions, blocks);
visitors!(operands_mut, uses_mut, definitions_mut, blocks_mut, mut);

impl Stmt {
    /// Like [`Self::blocks_mut`], but stops at the first error.
    pub fn try_blocks_mut(
        &mut self,
        mut visit: impl FnMut(&mut Vec<Stmt>) -> Result<()>,
    ) -> Result<()> {
        let mut result = Ok(());
        self.blocks_mut(|block| {
            if result.is_ok() {
                result = visit(block);
            }
        });
        result
    }
}

/// Visits each statement before those inside it.
pub fn for_each_stmt(block: &[Stmt], visit: &mut impl FnMut(&Stmt)) {
    for stmt in block {
        visit(stmt);
        stmt.blocks(|inner| for_each_stmt(inner, visit));
    }
}

/// Whether any statement, however deep, passes `test`.
pub fn any_stmt(block: &[Stmt], mut test: impl FnMut(&Stmt) -> bool) -> bool {
    let mut found = false;
    for_each_stmt(block, &mut |stmt| found = found || test(stmt));
    found
}

/// Variables to read in place of others.
#[derive(Default)]
pub struct Renaming {
    replacements: Vec<Option<Var>>,
}

impl Renaming {
    pub fn insert(&mut self, old: Var, new: Var) {
        if self.replacements.len() <= old.index() {
            self.replacements.resize(2 * old.index() + 1, None);
        }
        self.replacements[old.index()] = Some(new);
    }

    pub fn get(&self, var: Var) -> Var {
        if var.index() >= self.replacements.len() {
            return var;
        }
        self.replacements[var.index()].unwrap_or(var)
    }

    /// Renames what `stmt` itself reads.
    pub fn apply(&self, stmt: &mut Stmt) {
        stmt.uses_mut(|var| *var = self.get(*var));
    }

    /// Makes a clone of a statement fit to stand beside the original, by giving it new variables.
    pub fn refresh(&mut self, builder: &mut Builder, stmt: &mut Stmt) {
        stmt.definitions_mut(|var| {
            let new = builder.declare_like(*var);
            self.insert(*var, new);
            *var = new;
        });
        stmt.blocks_mut(|block| block.iter_mut().for_each(|inner| self.refresh(builder, inner)));
        self.apply(stmt);
    }
}
