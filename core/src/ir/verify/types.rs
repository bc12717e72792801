//! The types that each statement and operation takes and gives.

use super::{Check, Fault, MAX_BUFFER_LEN, Verifier, require};
use crate::base::DType::{self, BF16, Bool, F16, F32, F64, I32, I64};
use crate::base::{BinaryOp, ReduceOp, Scalar, UnaryOp};
use crate::ir::{Op, Scope, Space, Stmt, Type, Var};

const WRONG_OPERAND: &str = "the operation does not take this element type";
const WRONG_RESULT: &str = "the result has the wrong type";

impl Verifier<'_> {
    fn value(&self, var: Var) -> Result<(DType, u16), Fault> {
        match *self.ty(var) {
            Type::Value { dtype, lanes } => Ok((dtype, lanes)),
            Type::Pointer { .. } => Err(Fault::Var(var, "must be a value, not a pointer")),
        }
    }

    pub(super) fn is(&self, var: Var, dtype: DType, lanes: u16) -> Check {
        match *self.ty(var) {
            Type::Value { dtype: found, lanes: count } if found == dtype && count == lanes => {
                Ok(())
            }
            _ => Err(Fault::Var(var, "has the wrong type here")),
        }
    }

    fn scalar_index(&self, var: Var) -> Check {
        match self.value(var)? {
            (I32 | I64, 1) => Ok(()),
            _ => Err(Fault::Var(var, "must be a scalar i32 or i64")),
        }
    }

    fn access(&self, pointer: Var, index: Var, value: Var, mask: Option<Var>) -> Check {
        let Type::Pointer { dtype, .. } = *self.ty(pointer) else {
            return Err(Fault::Var(pointer, "must be a pointer"));
        };
        let lanes = self.ty(value).lanes();
        self.is(value, dtype, lanes)?;
        let fits = |count| count == 1 || count == lanes;
        if !matches!(self.value(index)?, (I32 | I64, count) if fits(count)) {
            return Err(Fault::Var(index, "must be an i32 or i64, alone or one for each lane"));
        }
        match mask {
            Some(mask) if !matches!(self.value(mask)?, (Bool, count) if fits(count)) => {
                Err(Fault::Var(mask, "must be a bool, alone or one for each lane"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn writable(&self, pointer: Var) -> Check {
        match self.ty(pointer) {
            Type::Pointer { writable: true, .. } => Ok(()),
            _ => Err(Fault::Var(pointer, "must be a writable pointer")),
        }
    }

    pub(super) fn points_to(&self, pointer: Var, space: Space, dtypes: &[DType]) -> Check {
        let ty = self.ty(pointer);
        if ty.space() == Some(space) && dtypes.contains(&ty.dtype()) {
            return Ok(());
        }
        Err(Fault::Var(pointer, "has the wrong scope or element type here"))
    }

    pub(super) fn stmt_types(&self, stmt: &Stmt) -> Check {
        let mut map = None;
        stmt.uses(|&var| {
            let tagged = self.ty(var).scope().filter(|scope| scope.tag.is_some());
            map = map.or(tagged.filter(|&scope| *scope == Scope::tensor_map()).map(|_| var));
        });
        match *stmt {
            Stmt::Hopper { op, ref args } => self.hopper_types(op, args),
            _ if let Some(map) = map => {
                Err(Fault::Var(map, "is a tensor map, which only a bulk copy takes"))
            }
            Stmt::Let { var, ref op } => self.op_types(var, op),
            Stmt::Alloc { pointer, .. } => self.writable(pointer),
            Stmt::Store { pointer, index, value, mask } => {
                self.writable(pointer)?;
                self.access(pointer, index, value, mask)
            }
            Stmt::For { var, start, end, .. } => {
                self.scalar_index(var)?;
                self.is(start, self.ty(var).dtype(), 1)?;
                self.is(end, self.ty(var).dtype(), 1)
            }
            Stmt::If { condition, .. } => self.is(condition, Bool, 1),
            Stmt::Call { ref function, ref args } => self.call(function, args),
            Stmt::Barrier | Stmt::WarpBarrier | Stmt::AwaitCopies { .. } => Ok(()),
            Stmt::StartCopy { to, from, mask } => {
                let dtype = self.ty(to).dtype();
                self.points_to(to, Space::Shared, &[dtype])?;
                self.points_to(from, Space::Global, &[dtype])?;
                self.writable(to)?;
                self.is(mask, Bool, 1)
            }
            Stmt::Prefetch { pointer, .. } => {
                self.points_to(pointer, Space::Global, &[self.ty(pointer).dtype()])
            }
            Stmt::Report { status, code, value } => {
                self.writable(status)?;
                let ty = self.ty(status);
                let global = ty.dtype() == I64 && ty.space() == Some(Space::Global);
                require(global, "a status is a pointer to global i64")?;
                self.is(code, I64, 1)?;
                self.is(value, I64, 1)
            }
            Stmt::LoadMatrix { fragment, line, .. } => {
                self.points_to(fragment, Space::Local, &[I32])?;
                self.points_to(line, Space::Shared, &[F16, BF16])?;
                self.writable(fragment)
            }
            Stmt::MatrixMulAdd { dtype, sums, left, right } => {
                require(matches!(dtype, F16 | BF16), WRONG_OPERAND)?;
                self.points_to(left, Space::Local, &[I32])?;
                self.points_to(right, Space::Local, &[I32])?;
                self.points_to(sums, Space::Local, &[F32])?;
                self.writable(sums)
            }
            Stmt::ThreadReduce(ref reduce) => {
                for list in [&reduce.results, &reduce.left, &reduce.right, &reduce.combined] {
                    require(list.len() == reduce.values.len(), "the tuples differ in length")?;
                    for (&var, &value) in list.iter().zip(&reduce.values) {
                        let dtype = self.ty(value).dtype();
                        require(matches!(dtype, F32 | F64 | I32 | I64 | Bool), WRONG_OPERAND)?;
                        self.is(value, dtype, 1)?;
                        self.is(var, dtype, 1)?;
                    }
                }
                Ok(())
            }
        }
    }

    fn call(&self, name: &str, args: &[Var]) -> Check {
        let callee = self.signatures.get(name).ok_or(Fault::Rule("no function has this name"))?;
        require(callee.launch.is_none(), "a kernel cannot be called")?;
        require(callee.params.len() == args.len(), "the number of arguments is wrong")?;
        for (param, &arg) in callee.params.iter().zip(args) {
            let given = self.ty(arg);
            let forgets_padding = given.scope() == Some(&Scope::padded())
                && param.scope() == Some(&Space::Global.into());
            let lends = given.scope().is_some()
                && (param.is_read_only() || !given.is_read_only())
                && (param.scope() == given.scope() || forgets_padding)
                && param.dtype() == given.dtype();
            if param != given && !lends {
                return Err(Fault::Var(arg, "does not have the type of the parameter"));
            }
        }
        Ok(())
    }

    fn pointer_op_types(&self, var: Var, op: &Op) -> Check {
        let ty = self.ty(var);
        match *op {
            Op::Offset { pointer, index } => {
                require(self.ty(pointer) == ty, "an offset keeps the pointer's type and scope")?;
                self.scalar_index(index)
            }
            Op::View { pointer, len } => {
                require(len <= MAX_BUFFER_LEN, "a view has at most 2^28 elements")?;
                let source = self.ty(pointer);
                let kept =
                    source.scope() == ty.scope() && source.is_read_only() == ty.is_read_only();
                require(kept, "a view changes only a pointer's element type")
            }
            _ => Err(Fault::Rule(WRONG_RESULT)),
        }
    }

    fn op_types(&self, var: Var, op: &Op) -> Check {
        let Type::Value { dtype, lanes } = *self.ty(var) else {
            return self.pointer_op_types(var, op);
        };
        match *op {
            Op::Const(value) => {
                let is_nan = matches!(value, Scalar::Float(x) if x.is_nan() && dtype.is_float());
                require(
                    lanes == 1 && (Op::constant(dtype, value) == *op || is_nan),
                    "the constant is not a value of its type",
                )
            }
            Op::Unary(op, a) => {
                let from = self.ty(a).dtype();
                let takes = match op {
                    UnaryOp::Neg | UnaryOp::Abs => matches!(from, F32 | F64 | I32 | I64),
                    UnaryOp::Not => from == Bool,
                    _ => matches!(from, F32 | F64),
                };
                require(takes, WRONG_OPERAND)?;
                self.is(a, from, lanes)?;
                require(dtype == if op == UnaryOp::IsNan { Bool } else { from }, WRONG_RESULT)
            }
            Op::Binary(op, a, b) => {
                let from = self.ty(a).dtype();
                let (takes, gives) = binary_types(op, from);
                require(takes, WRONG_OPERAND)?;
                self.is(a, from, lanes)?;
                self.is(b, from, lanes)?;
                require(dtype == gives, WRONG_RESULT)
            }
            Op::Bits(_, a, b) => {
                require(matches!(dtype, I32 | I64), WRONG_OPERAND)?;
                self.is(a, dtype, lanes)?;
                self.is(b, dtype, lanes)
            }
            Op::MulAdd(a, b, c) => {
                require(matches!(dtype, F32 | F64), WRONG_OPERAND)?;
                [a, b, c].into_iter().try_for_each(|var| self.is(var, dtype, lanes))
            }
            Op::Select { condition, then, otherwise } => {
                self.is(condition, Bool, 1).or_else(|_| self.is(condition, Bool, lanes))?;
                self.is(then, dtype, lanes)?;
                self.is(otherwise, dtype, lanes)
            }
            Op::Cast(a) => require(self.value(a)?.1 == lanes, "a cast keeps the number of lanes"),
            Op::Load { pointer, index, mask } => self.access(pointer, index, var, mask),
            Op::Offset { .. } | Op::View { .. } => Err(Fault::Rule(WRONG_RESULT)),
            Op::Splat(a) => {
                require(lanes > 1, WRONG_RESULT)?;
                self.is(a, dtype, 1)
            }
            Op::Iota => require(lanes > 1 && matches!(dtype, I32 | I64), WRONG_RESULT),
            Op::Shuffle { low, high, lanes: ref picks } => {
                let width = self.vector(low, dtype)?;
                self.is(high, dtype, width)?;
                require(lanes > 1 && picks.len() == usize::from(lanes), WRONG_RESULT)?;
                require(picks.iter().all(|&pick| pick < 2 * width), "a lane is out of range")
            }
            Op::Fold(op, a) => {
                let of_bools = dtype == Bool && matches!(op, ReduceOp::Max | ReduceOp::Min);
                require(of_bools || matches!(dtype, F32 | F64 | I32 | I64), WRONG_OPERAND)?;
                self.vector(a, dtype)?;
                require(lanes == 1, WRONG_RESULT)
            }
            Op::BlockIndex | Op::ThreadIndex(_) => {
                require(dtype == I32 && lanes == 1, WRONG_RESULT)
            }
            Op::Extract(a, lane) => {
                require(lane < self.vector(a, dtype)?, "a lane is out of range")?;
                require(lanes == 1, WRONG_RESULT)
            }
            Op::Pack(ref parts) => {
                require(lanes > 1 && parts.len() == usize::from(lanes), WRONG_RESULT)?;
                parts.iter().try_for_each(|&part| self.is(part, dtype, 1))
            }
            Op::WarpShuffle { value, lane } => {
                require(lanes == 1, WRONG_RESULT)?;
                self.is(value, dtype, 1)?;
                self.is(lane, I32, 1)
            }
            Op::Pair(half, low, high) => {
                require(matches!(half, F16 | BF16), WRONG_OPERAND)?;
                require(dtype == I32, WRONG_RESULT)?;
                self.is(low, F32, lanes)?;
                self.is(high, F32, lanes)
            }
            Op::BitsOf(a) => {
                require(matches!(dtype, I32 | DType::I64) && lanes == 1, WRONG_RESULT)?;
                self.is(a, if dtype == I32 { F32 } else { DType::F64 }, 1)
            }
            Op::QuickExp(a @ b) | Op::QuickMax(a, b) => {
                require(dtype == F32, WRONG_RESULT)?;
                self.is(a, F32, lanes)?;
                self.is(b, F32, lanes)
            }
        }
    }

    /// The lanes of `var`, which must be a vector of `dtype`.
    fn vector(&self, var: Var, dtype: DType) -> Result<u16, Fault> {
        match self.value(var)? {
            (found, lanes @ 2..) if found == dtype => Ok(lanes),
            _ => Err(Fault::Var(var, "must be a vector of the result's element type")),
        }
    }
}

/// Whether `op` takes operands of `dtype`, and what it then gives.
fn binary_types(op: BinaryOp, dtype: DType) -> (bool, DType) {
    use BinaryOp::*;
    let number = matches!(dtype, F32 | F64 | I32 | I64);
    match op {
        Add | Sub | Mul | Div | Rem | Min | Max => (number, dtype),
        Pow | Atan2 => (matches!(dtype, F32 | F64), dtype),
        BitAnd | BitOr | BitXor | Shl | Shr => (false, dtype),
        Lt | Le => (number, Bool),
        Eq | Ne => (number || dtype == Bool, Bool),
        And | Or => (dtype == Bool, Bool),
        Random => (dtype == I64, F32),
    }
}
