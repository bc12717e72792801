//! Writes expressions, addresses and stores.

use super::function::Writer;
use crate::base::{BinaryOp, DType, Kind, ReduceOp};
use crate::index::sum_and_residue;
use crate::index::{ArrayId, Expr, Interval, Node, Sum};
use crate::ir::{BitOp, Op, Type, Var};
use crate::plan::nest::Write;

impl Writer {
    /// An integer in the type of loop counters, or wider if it must be.
    pub fn index(&mut self, expr: Expr) -> Var {
        let value = self.value(expr);
        if self.index_type == DType::I64 { self.ir.cast(DType::I64, value) } else { value }
    }

    pub fn int(&mut self, value: usize) -> Var {
        let value = self.exprs.int(value as i64);
        self.index(value)
    }

    /// The type in which to compute `expr` from `operands`.
    fn int_type(&self, expr: Expr, operands: &[Expr]) -> DType {
        let wants_narrow = self.index_type == DType::I32
            || self.lane.is_some_and(|lane| {
                self.exprs.vars_of(operands).contains(lane) || self.exprs.vars(expr).contains(lane)
            });
        let fits = operands
            .iter()
            .chain([&expr])
            .all(|&expr| self.exprs.bounds(expr).within(Interval::of(DType::I32)));
        if wants_narrow && fits { DType::I32 } else { DType::I64 }
    }

    /// The values of `operands`, in one type that suits `expr`.
    fn operands<const N: usize>(&mut self, expr: Expr, operands: [Expr; N]) -> [Var; N] {
        let dtype =
            (self.exprs.kind(operands[0]) == Kind::Int).then(|| self.int_type(expr, &operands));
        operands.map(|operand| {
            let value = self.value(operand);
            dtype.map_or(value, |dtype| self.ir.cast(dtype, value))
        })
    }

    /// Two integers in 32 bits that are equal where these are, if one is small and the other is the same
    /// in all lanes, as a class and its row's target are.
    fn narrowed_pair(&mut self, left: Expr, right: Expr) -> Option<[Var; 2]> {
        let lane = self.lane.filter(|_| self.exprs.kind(left) == Kind::Int)?;
        let varies = |expr| self.exprs.vars(expr).contains(lane);
        let (small, wide) = if varies(left) { (left, right) } else { (right, left) };
        let all = Interval::of(DType::I32);
        let inside = Interval { min: all.min + 1, max: all.max - 1 };
        let [small_bounds, wide_bounds] = [small, wide].map(|expr| self.exprs.bounds(expr));
        if !varies(small) || varies(wide) || !small_bounds.within(inside) || wide_bounds.within(all)
        {
            return None;
        }
        let wide = self.value_as(DType::I64, wide);
        let wide = self.ir.binary_int(BinaryOp::Max, wide, all.min);
        let wide = self.ir.binary_int(BinaryOp::Min, wide, all.max);
        Some([self.value_as(DType::I32, small), self.ir.cast(DType::I32, wide)])
    }

    /// The value of `expr`: a float of full precision, a bool, or an integer of a type that holds it.
    pub fn value(&mut self, expr: Expr) -> Var {
        if let Some(&known) = self.known.get(&expr) {
            return known;
        }
        let value = match self.exprs.node(expr).clone() {
            Node::Const(value) if value.kind() == Kind::Int => {
                self.ir.constant(self.int_type(expr, &[]), value)
            }
            Node::Const(value) => self.ir.constant(self.exprs.dtype(expr), value),
            Node::Parameter { .. } => unreachable!("each size is declared at the start"),
            Node::Var { position, .. } => {
                // It is not remembered, because a position can be bound again in an inner scope.
                return self
                    .bound
                    .iter()
                    .rfind(|(bound, _)| *bound == position)
                    .expect("a variable is used inside its loop")
                    .1;
            }
            Node::Load { array, indices, .. } => {
                let stored = self.stored_element(array, [indices[0], indices[1]]);
                self.widen(stored)
            }
            Node::Sum(sum) => self.sum(expr, sum),
            Node::Unary(op, operand) => {
                let [operand] = self.operands(expr, [operand]);
                self.ir.unary(op, operand)
            }
            Node::Binary(BinaryOp::Random, key, index) => {
                let [key, index] = [key, index].map(|operand| self.value_as(DType::I64, operand));
                let drawn = self.ir.binary(BinaryOp::Random, key, index);
                self.widen(drawn)
            }
            Node::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), left, right)
                if let Some([narrow, clamped]) = self.narrowed_pair(left, right) =>
            {
                self.ir.binary(op, narrow, clamped)
            }
            Node::Binary(BinaryOp::Div, ..)
                if let Some((value, factor)) = self.exprs.as_scaled(expr) =>
            {
                let factor = self.exprs.float(factor);
                let [value, factor] = self.operands(expr, [value, factor]);
                self.ir.binary(BinaryOp::Mul, value, factor)
            }
            // The root has been rounded anyway, and its reciprocal leaves the loops.
            Node::Binary(BinaryOp::Div, value, root) if self.exprs.is_root_of_size(root) => {
                let one = self.exprs.float(1.0);
                let [value, one, root] = self.operands(expr, [value, one, root]);
                let factor = self.ir.binary(BinaryOp::Div, one, root);
                self.ir.binary(BinaryOp::Mul, value, factor)
            }
            Node::Binary(BinaryOp::BitAnd, a, b) => self.bits(expr, BitOp::And, [a, b]),
            Node::Binary(BinaryOp::BitOr, a, b) => self.bits(expr, BitOp::Or, [a, b]),
            Node::Binary(BinaryOp::BitXor, a, b) => self.bits(expr, BitOp::Xor, [a, b]),
            Node::Binary(BinaryOp::Shl, a, b) => self.shift(expr, BitOp::Shl, [a, b]),
            Node::Binary(BinaryOp::Shr, a, b) => self.shift(expr, BitOp::Shr, [a, b]),
            Node::Binary(op, left, right) => {
                let [left, right] = self.operands(expr, [left, right]);
                self.ir.binary(op, left, right)
            }
            Node::Select { condition, then, otherwise } => {
                let (condition, [then, otherwise]) =
                    (self.value(condition), self.operands(expr, [then, otherwise]));
                self.ir.select(condition, then, otherwise)
            }
            Node::Convert(DType::I64, operand) if self.exprs.kind(operand) == Kind::Bool => {
                self.value_as(self.int_type(expr, &[]), operand)
            }
            Node::Convert(dtype, operand) => {
                let stored = self.value_as(dtype, operand);
                self.widen(stored)
            }
            Node::Detach(operand) => self.value(operand),
        };
        self.known.insert(expr, value);
        self.learned.push(expr);
        value
    }

    fn bits(&mut self, expr: Expr, op: BitOp, operands: [Expr; 2]) -> Var {
        let [left, right] = self.operands(expr, operands);
        self.ir.bits(op, left, right)
    }

    /// The count is masked even where its bounds allow it, since they need not hold in a lane that is off.
    fn shift(&mut self, expr: Expr, op: BitOp, [value, count]: [Expr; 2]) -> Var {
        let is_short = self.exprs.bounds(count).within(Interval { min: 0, max: 31 });
        let dtype = if is_short { self.int_type(expr, &[value, count]) } else { DType::I64 };
        let [value, count] = [value, count].map(|operand| self.value_as(dtype, operand));
        let mask = self.ir.int(dtype, 8 * dtype.size() as i64 - 1);
        let count = self.ir.bits(BitOp::And, count, mask);
        self.ir.bits(op, value, count)
    }

    pub fn value_as(&mut self, dtype: DType, expr: Expr) -> Var {
        let mut value = self.value(expr);
        if dtype.is_float() {
            value = self.ir.cast(self.exprs.precision(), value);
        }
        self.ir.cast(dtype, value)
    }

    fn stored_element(&mut self, buffer: ArrayId, [offset, exists]: [Expr; 2]) -> Var {
        let mask = self.mask(exists);
        let (pointer, index) = self.address(buffer, offset);
        self.ir.load(pointer, index, mask)
    }

    /// A stored value in a type that can be computed with.
    fn widen(&mut self, stored: Var) -> Var {
        match self.ir.dtype_of(stored) {
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => {
                self.ir.cast(self.exprs.precision(), stored)
            }
            DType::I8 | DType::U8 => self.ir.cast(DType::I32, stored),
            DType::I32 | DType::I64 | DType::Bool => stored,
        }
    }

    /// Adds the terms of outer loops first, so that the partial sums can leave the inner ones.
    fn sum(&mut self, expr: Expr, mut sum: Sum) -> Var {
        let depth = |term| {
            self.bound.iter().rposition(|&(position, _)| self.exprs.vars(term).contains(position))
        };
        sum.terms.sort_by_key(|&(term, _)| depth(term));
        let dtype = self.int_type(expr, &Vec::from_iter(sum.terms.iter().map(|&(term, _)| term)));
        let constant = (sum.constant != 0).then(|| self.ir.int(dtype, sum.constant));
        // A GPU adds a last constant for free, where each earlier one would take a register.
        let (mut total, last) = if self.is_for_gpu() { (None, constant) } else { (constant, None) };
        for (term, factor) in sum.terms {
            let mut term = self.value_as(dtype, term);
            if let (-1, Some(before)) = (factor, total)
                && self.lane.is_some()
            {
                total = Some(self.ir.binary(BinaryOp::Sub, before, term));
                continue;
            }
            if factor != 1 {
                term = self.ir.binary_int(BinaryOp::Mul, term, factor);
            }
            total = Some(total.map_or(term, |total| self.ir.binary(BinaryOp::Add, total, term)));
        }
        let total = total.expect("a sum has a term");
        last.map_or(total, |constant| self.ir.binary(BinaryOp::Add, total, constant))
    }

    /// A pointer and an index. In a vector loop, the index is only what differs between lanes.
    pub fn address(&mut self, buffer: ArrayId, offset: Expr) -> (Var, Var) {
        let pointer = self.buffers[&buffer];
        let Some(lane) = self.lane.filter(|&lane| {
            self.exprs.vars(offset).contains(lane) && self.index_type == DType::I64
        }) else {
            return (pointer, self.index(offset));
        };
        let varying: Vec<_> = self
            .exprs
            .as_sum(offset)
            .terms
            .into_iter()
            .filter(|&(term, _)| self.exprs.vars(term).contains(lane))
            .collect();
        let varying = self.exprs.linear(&varying, 0);
        let common = self.exprs.sub(offset, varying);
        // A lane that is on is inside the buffer. A gather by 32 bits is several times as fast.
        let fits = self.short_inputs.contains(&buffer)
            && self.exprs.bounds(common).within(Interval { min: -1 << 30, max: 1 << 30 })
            && self
                .exprs
                .loads(&[varying])
                .iter()
                .any(|(_, at)| self.exprs.vars_of(at).contains(lane));
        let common = self.index(common);
        let pointer = self.ir.offset(pointer, common);
        (pointer, if fits { self.value_as(DType::I32, varying) } else { self.value(varying) })
    }

    /// A pointer to one element of a buffer.
    pub fn pointer(&mut self, buffer: ArrayId, offset: Expr) -> Var {
        let offset = self.index(offset);
        self.ir.offset(self.buffers[&buffer], offset)
    }

    /// The value of a write that does not fold, in the type of its buffer.
    pub fn stored_value(&mut self, write: &Write) -> Var {
        let dtype = self.ir.dtype_of(self.buffers[&write.buffer]);
        match *self.exprs.node(write.value) {
            Node::Convert(stored, value) if stored == dtype => self.value_as(dtype, value),
            Node::Load { array, dtype: stored, ref indices }
                if stored == dtype && dtype.size() == 2 =>
            {
                self.stored_element(array, [indices[0], indices[1]])
            }
            _ => self.value_as(dtype, write.value),
        }
    }

    /// Stores `value` as `write` says. It has the type of the buffer, unless it is a fold that is yet to be rounded.
    pub fn store(&mut self, write: &Write, mut value: Var) {
        self.provided(write.valid, |writer| {
            let (pointer, index) = writer.address(write.buffer, write.offset);
            if let Some(residues) = write.residues {
                value = writer.add_compensated(write, residues, value);
            } else if let Some((op, when)) = write.merge {
                let mask = writer.mask(when);
                let earlier = writer.ir.load(pointer, index, mask);
                let merged = writer.ir.binary(op.step(), earlier, value);
                value = mask.map_or(merged, |mask| writer.ir.select(mask, merged, value));
            }
            let value = writer.ir.cast(writer.ir.dtype_of(pointer), value);
            writer.ir.store(pointer, index, value);
        });
    }

    /// Returns `value` plus what the buffer of `write` holds, and stores the new residue.
    fn add_compensated(&mut self, write: &Write, residues: ArrayId, value: Var) -> Var {
        self.scoped(|writer| {
            writer.provide(write.value, |_| value);
            let exprs = &mut writer.exprs;
            let address = [write.offset, exprs.bool(true)];
            let [sum, residue] = [write.buffer, residues]
                .map(|buffer| exprs.load(buffer, exprs.precision(), &address));
            let term = exprs.add(write.value, residue);
            let (sum, residue) = sum_and_residue(exprs, sum, term);
            let (sum, residue) = (writer.value(sum), writer.value(residue));
            let (pointer, index) = writer.address(residues, write.offset);
            writer.ir.store(pointer, index, residue);
            sum
        })
    }

    /// The type in which a write's fold accumulates.
    pub fn accumulator_type(&self, write: &Write) -> DType {
        self.exprs.dtype(write.value)
    }

    /// `total` with the current point of `write` folded in.
    pub fn accumulate(&mut self, op: ReduceOp, write: &Write, total: Var) -> Var {
        match *self.exprs.node(write.value) {
            Node::Binary(BinaryOp::Mul, a, b)
                if op == ReduceOp::Sum && self.exprs.kind(a) == Kind::Float =>
            {
                let (a, b) = (self.value(a), self.value(b));
                self.ir.mul_add(a, b, total)
            }
            _ => {
                let value = self.value_as(self.ir.dtype_of(total), write.value);
                self.fold_step(op, total, value)
            }
        }
    }

    /// One step of a reduction, whose order, and so the sign of a largest zero, is not fixed.
    pub fn fold_step(&mut self, op: ReduceOp, total: Var, value: Var) -> Var {
        if op == ReduceOp::Max && self.is_for_gpu() && self.ir.dtype_of(total) == DType::F32 {
            return self.ir.define(Type::scalar(DType::F32), Op::QuickMax(total, value));
        }
        self.ir.binary(op.step(), total, value)
    }

    /// Gives `expr` its value until the end of the current scope, unless it has one.
    pub fn provide(&mut self, expr: Expr, value: impl FnOnce(&mut Self) -> Var) {
        if !self.known.contains_key(&expr) {
            let value = value(self);
            self.known.insert(expr, value);
            self.learned.push(expr);
        }
    }

    /// Has `expr` computed again when it is next needed.
    pub fn forget(&mut self, expr: Expr) {
        self.known.remove(&expr);
    }

    /// One element of a local array.
    pub fn get(&mut self, array: Var, slot: usize) -> Var {
        let slot = self.int(slot);
        self.ir.load(array, slot, None)
    }

    pub fn set(&mut self, array: Var, slot: usize, value: Var) {
        let slot = self.int(slot);
        self.ir.store(array, slot, value);
    }

    pub(super) fn is_for_gpu(&self) -> bool {
        self.index_type == DType::I32
    }
}
