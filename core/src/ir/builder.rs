//! Appends statements to a function, and works out the type of each value.

use super::{Dim, Function, Launch, LoopKind, Op, Scope, Space, Stmt, Type, Var, VarInfo};
use crate::base::{BinaryOp, DType, IdVec, ReduceOp, Scalar, UnaryOp};

/// A function under construction.
pub struct Builder {
    function: Function,
    /// The blocks that enclose the one being filled, outermost first.
    enclosing: Vec<Vec<Stmt>>,
}

impl Builder {
    pub fn new(name: &str, launch: Option<Launch>) -> Self {
        let function = Function {
            name: name.to_owned(),
            launch,
            params: Vec::new(),
            vars: IdVec::default(),
            body: Vec::new(),
        };
        Self { function, enclosing: Vec::new() }
    }

    pub fn finish(self) -> Function {
        self.function
    }

    pub fn type_of(&self, var: Var) -> &Type {
        &self.function.vars[var].ty
    }

    /// A variable that a later statement will define.
    pub fn declare(&mut self, hint: &str, ty: Type) -> Var {
        self.function.vars.push(VarInfo { hint: hint.to_owned(), ty })
    }

    pub fn param(&mut self, hint: &str, ty: Type) -> Var {
        let var = self.declare(hint, ty);
        self.function.params.push(var);
        var
    }

    pub fn global_param(&mut self, hint: &str, dtype: DType, writable: bool) -> Var {
        self.param(hint, Type::Pointer { dtype, scope: Space::Global.into(), writable })
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.function.body.push(stmt);
    }

    /// Starts a nested block. Statements go there until [`Self::close_block`] returns them.
    pub fn open_block(&mut self) {
        self.enclosing.push(std::mem::take(&mut self.function.body));
    }

    pub fn close_block(&mut self) -> Vec<Stmt> {
        let outer = self.enclosing.pop().expect("a block is open");
        std::mem::replace(&mut self.function.body, outer)
    }

    pub fn define(&mut self, ty: Type, op: Op) -> Var {
        let var = self.declare("", ty);
        self.push(Stmt::Let { var, op });
        var
    }

    fn define_like(&mut self, model: Var, dtype: DType, op: Op) -> Var {
        let lanes = self.type_of(model).lanes();
        self.define(Type::Value { dtype, lanes }, op)
    }

    fn dtype_of(&self, var: Var) -> DType {
        self.type_of(var).dtype()
    }

    pub fn constant(&mut self, dtype: DType, value: Scalar) -> Var {
        let value = match value.convert(dtype) {
            Scalar::Float(x) => Scalar::Float((x as f32).into()),
            other => other,
        };
        self.define(Type::scalar(dtype), Op::Const(value))
    }

    pub fn int(&mut self, dtype: DType, value: i64) -> Var {
        self.constant(dtype, Scalar::Int(value))
    }

    pub fn unary(&mut self, op: UnaryOp, value: Var) -> Var {
        let dtype = if op == UnaryOp::IsNan { DType::Bool } else { self.dtype_of(value) };
        self.define_like(value, dtype, Op::Unary(op, value))
    }

    pub fn binary(&mut self, op: BinaryOp, left: Var, right: Var) -> Var {
        let dtype = match op {
            BinaryOp::Random => DType::F32,
            _ if op.is_comparison() => DType::Bool,
            _ => self.dtype_of(left),
        };
        self.define_like(left, dtype, Op::Binary(op, left, right))
    }

    pub fn mul_add(&mut self, a: Var, b: Var, c: Var) -> Var {
        self.define_like(a, DType::F32, Op::MulAdd(a, b, c))
    }

    pub fn select(&mut self, condition: Var, then: Var, otherwise: Var) -> Var {
        self.define(self.type_of(then).clone(), Op::Select { condition, then, otherwise })
    }

    /// `value` as a `dtype`, which costs nothing if it is one.
    pub fn cast(&mut self, dtype: DType, value: Var) -> Var {
        if self.dtype_of(value) == dtype {
            return value;
        }
        self.define_like(value, dtype, Op::Cast(value))
    }

    pub fn load(&mut self, pointer: Var, index: Var, mask: Option<Var>) -> Var {
        self.define_like(index, self.dtype_of(pointer), Op::Load { pointer, index, mask })
    }

    pub fn load_vector(&mut self, pointer: Var, index: Var, lanes: u16) -> Var {
        let dtype = self.dtype_of(pointer);
        self.define(Type::Value { dtype, lanes }, Op::Load { pointer, index, mask: None })
    }

    pub fn offset(&mut self, pointer: Var, index: Var) -> Var {
        self.define(self.type_of(pointer).clone(), Op::Offset { pointer, index })
    }

    pub fn splat(&mut self, value: Var, lanes: u16) -> Var {
        let dtype = self.dtype_of(value);
        self.define(Type::Value { dtype, lanes }, Op::Splat(value))
    }

    pub fn shuffle(&mut self, low: Var, high: Var, lanes: Vec<u16>) -> Var {
        let ty = Type::Value { dtype: self.dtype_of(low), lanes: lanes.len() as u16 };
        self.define(ty, Op::Shuffle { low, high, lanes })
    }

    pub fn fold(&mut self, op: ReduceOp, vector: Var) -> Var {
        self.define(Type::scalar(self.dtype_of(vector)), Op::Fold(op, vector))
    }

    pub fn block_index(&mut self) -> Var {
        self.define(Type::scalar(DType::I32), Op::BlockIndex)
    }

    pub fn thread_index(&mut self, dim: Dim) -> Var {
        self.define(Type::scalar(DType::I32), Op::ThreadIndex(dim))
    }

    pub fn alloc(&mut self, hint: &str, dtype: DType, scope: impl Into<Scope>, len: usize) -> Var {
        let pointer =
            self.declare(hint, Type::Pointer { dtype, scope: scope.into(), writable: true });
        self.push(Stmt::Alloc { pointer, len });
        pointer
    }

    pub fn store(&mut self, pointer: Var, index: Var, value: Var) {
        self.push(Stmt::Store { pointer, index, value, mask: None });
    }

    /// A loop whose variable has the type of its bounds.
    pub fn for_loop(
        &mut self,
        hint: &str,
        kind: LoopKind,
        start: Var,
        end: Var,
        body: impl FnOnce(&mut Self, Var),
    ) {
        let var = self.declare(hint, self.type_of(end).clone());
        self.open_block();
        body(self, var);
        let body = self.close_block();
        self.push(Stmt::For { var, start, end, kind, body });
    }

    pub fn when(&mut self, condition: Var, then: impl FnOnce(&mut Self)) {
        self.open_block();
        then(self);
        let then = self.close_block();
        self.push(Stmt::If { condition, then, otherwise: Vec::new() });
    }
}
