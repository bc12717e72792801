//! Arithmetic on values that differ between lanes.

use super::{Form, Vectorizer, unsupported};
use crate::base::BinaryOp::{self, Add, Div, Le, Lt, Mul, Random, Rem, Sub};
use crate::base::{DType, Result, Scalar, UnaryOp};
use crate::ir::{Op, Stmt, Type, Var};

impl Vectorizer<'_> {
    /// Adds a computation in the terms of the loop's body, and gives its variable.
    pub(super) fn compute(&mut self, dtype: DType, op: Op) -> Result<Var> {
        let var = self.b.declare("", Type::scalar(dtype));
        self.bounds.set(var, self.bounds.evaluate(self.b.function(), var, &op));
        self.stmt(Stmt::Let { var, op })?;
        Ok(var)
    }

    pub(super) fn int(&mut self, dtype: DType, value: i64) -> Result<Var> {
        self.compute(dtype, Op::constant(dtype, Scalar::Int(value)))
    }

    /// The element type of the narrowest vector that holds `var`.
    pub(super) fn narrowest(&self, var: Var) -> DType {
        match self.b.dtype_of(var) {
            DType::I64 if self.bounds.get(var).fits(DType::I32) => DType::I32,
            dtype => dtype,
        }
    }

    /// All lanes of `var`, as a vector of `dtype`.
    pub(super) fn vector(&mut self, var: Var, dtype: DType) -> Var {
        match self.form(var) {
            Form::Vector(vector) => self.b.cast(dtype, vector),
            Form::Affine { base, stride } => {
                let (first, steps) = (self.vector(base, dtype), self.steps(dtype, stride));
                self.b.binary(Add, first, steps)
            }
            Form::Uniform | Form::Address { .. } => {
                let scalar = self.b.cast(dtype, var);
                self.b.splat(scalar, self.lanes)
            }
        }
    }

    pub(super) fn steps(&mut self, dtype: DType, stride: i64) -> Var {
        let lanes = self.b.define(self.vector_type(dtype), Op::Iota);
        if stride == 1 { lanes } else { self.b.binary_int(Mul, lanes, stride) }
    }

    /// Defines `var` by an operation with an operand that varies.
    pub(super) fn define(&mut self, var: Var, op: Op) -> Result<()> {
        if self.b.type_of(var).lanes() > 1 {
            return Err(unsupported("a vector that differs between lanes"));
        }
        if let Some(op) = self.same_in_all_lanes(&op) {
            self.b.push(Stmt::Let { var, op });
            return Ok(());
        }
        let form = match op {
            Op::Offset { pointer, index } => self.offset(pointer, index)?,
            Op::Load { pointer, index, mask } => Form::Vector(self.load(pointer, index, mask)?),
            _ => match self.affine(var, &op) {
                Some((first, stride)) => {
                    Form::Affine { base: self.compute(self.b.dtype_of(var), first)?, stride }
                }
                None => {
                    self.note_pattern(var, &op);
                    Form::Vector(self.lanewise(var, op)?)
                }
            },
        };
        if let Form::Vector(vector) = form {
            self.b.inherit_hint(vector, var);
        }
        self.set_form(var, form);
        Ok(())
    }

    fn base_and_stride(&self, var: Var) -> Option<(Var, i64)> {
        match self.form(var) {
            Form::Uniform => Some((var, 0)),
            Form::Affine { base, stride } => Some((base, stride)),
            Form::Vector(_) | Form::Address { .. } => None,
        }
    }

    /// The first lane of `run`, if its lanes are consecutive and neither `edge` nor any multiple of
    /// it can fall among them.
    fn run_between_multiples(&self, run: Var, edge: Var) -> Option<Var> {
        let aligned = |var: Var| self.bounds.get(var).is_multiple_of(self.lanes.into());
        match self.form(run) {
            Form::Affine { base, stride: 1 }
                if !self.varies(edge) && aligned(base) && aligned(edge) =>
            {
                Some(base)
            }
            _ => None,
        }
    }

    fn same_in_all_lanes(&self, op: &Op) -> Option<Op> {
        match *op {
            Op::Binary(Lt, a, b) => Some(Op::Binary(Lt, self.run_between_multiples(a, b)?, b)),
            Op::Binary(Le, a, b) => Some(Op::Binary(Le, a, self.run_between_multiples(b, a)?)),
            Op::Binary(Div, a, b) if self.bounds.get(b).min > 0 => {
                Some(Op::Binary(Div, self.run_between_multiples(a, b)?, b))
            }
            _ => None,
        }
    }

    /// What computes the first lane of `var`, and the step to the next, if that is constant.
    fn affine(&self, var: Var, op: &Op) -> Option<(Op, i64)> {
        if !matches!(self.b.dtype_of(var), DType::I32 | DType::I64) {
            return None;
        }
        match *op {
            Op::Binary(op, a, b) => {
                let ((x, p), (y, q)) = (self.base_and_stride(a)?, self.base_and_stride(b)?);
                let stride = match op {
                    Add => p.checked_add(q)?,
                    Sub => p.checked_sub(q)?,
                    Mul if q == 0 => p.checked_mul(self.bounds.constant(y)?)?,
                    Mul if p == 0 => q.checked_mul(self.bounds.constant(x)?)?,
                    Rem if self.bounds.get(b).min > 0 => {
                        self.run_between_multiples(a, b).map(|_| 1)?
                    }
                    _ => return None,
                };
                Some((Op::Binary(op, x, y), stride))
            }
            Op::Unary(UnaryOp::Neg, a) => {
                let (base, stride) = self.base_and_stride(a)?;
                Some((Op::Unary(UnaryOp::Neg, base), stride.checked_neg()?))
            }
            // Widening keeps the steps even only if no lane wrapped.
            Op::Cast(a)
                if self.b.dtype_of(a) == DType::I64 || self.bounds.get(a).fits(DType::I32) =>
            {
                let (base, stride) = self.base_and_stride(a)?;
                Some((Op::Cast(base), stride))
            }
            _ => None,
        }
    }

    fn lanewise(&mut self, var: Var, mut op: Op) -> Result<Var> {
        let dtype = self.b.dtype_of(var);
        let mut narrow = self.narrowest(var) != DType::I64;
        match op {
            Op::Cast(a) => {
                let source = self.vector(a, self.narrowest(a));
                return Ok(self.b.cast(self.narrowest(var), source));
            }
            Op::Binary(Random, ..) | Op::Bits(..) => narrow = false,
            Op::QuickExp(_) | Op::QuickMax(..) => {}
            Op::Unary(..) | Op::Binary(..) | Op::MulAdd(..) | Op::Select { .. } => {
                op.operands(|&operand| narrow &= self.narrowest(operand) != DType::I64);
            }
            _ => return Err(unsupported("this operation on a value that differs between lanes")),
        }
        let working = |dtype| if narrow && dtype == DType::I64 { DType::I32 } else { dtype };
        match &mut op {
            Op::Select { condition, then, otherwise } if !self.varies(*condition) => {
                *then = self.vector(*then, working(dtype));
                *otherwise = self.vector(*otherwise, working(dtype));
            }
            op => op.operands_mut(|var| *var = self.vector(*var, working(self.b.dtype_of(*var)))),
        }
        Ok(self.b.define(self.vector_type(working(dtype)), op))
    }

    /// `a op b` in 64 bits, in the terms of the loop's body.
    pub(super) fn index_op(&mut self, op: BinaryOp, a: Var, b: Var) -> Result<Var> {
        let (a, b) =
            (self.compute(DType::I64, Op::Cast(a))?, self.compute(DType::I64, Op::Cast(b))?);
        self.compute(DType::I64, Op::Binary(op, a, b))
    }
}
