//! Appends statements to a function, and works out the type of each value.

use super::{
    BitOp, Dim, Function, Launch, LoopKind, Op, Scope, Space, Stmt, ThreadReduce, Type, Var,
    WARP_SIZE,
};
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

    /// Gives `function` a new body, which `fill` builds from the old one.
    pub fn rebuild<R>(function: &mut Function, fill: impl FnOnce(&mut Self, Vec<Stmt>) -> R) -> R {
        let body = std::mem::take(&mut function.body);
        let mut builder = Self { function: std::mem::take(function), enclosing: Vec::new() };
        let result = fill(&mut builder, body);
        *function = builder.function;
        result
    }

    /// Lets `replace` append what takes the place of each statement, innermost first.
    pub fn expand(function: &mut Function, mut replace: impl FnMut(&mut Self, Stmt)) {
        Self::rebuild(function, |builder, body| builder.expand_block(body, &mut replace));
    }

    fn expand_block(&mut self, block: Vec<Stmt>, replace: &mut impl FnMut(&mut Self, Stmt)) {
        for mut stmt in block {
            stmt.blocks_mut(|inner| {
                self.open_block();
                self.expand_block(std::mem::take(inner), replace);
                *inner = self.close_block();
            });
            replace(self, stmt);
        }
    }

    /// The function so far, whose body is the block being filled.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn type_of(&self, var: Var) -> &Type {
        &self.function.vars[var].ty
    }

    /// A variable that a later statement will define.
    pub fn declare(&mut self, hint: &str, ty: Type) -> Var {
        self.function.declare(hint, ty)
    }

    /// A variable with the hint and type of `model`, which a later statement will define.
    pub fn declare_like(&mut self, model: Var) -> Var {
        self.function.vars.push(self.function.vars[model].clone())
    }

    /// Gives `var` the hint of `model`, if that has one.
    pub fn inherit_hint(&mut self, var: Var, model: Var) {
        if !self.function.vars[model].hint.is_empty() {
            self.function.vars[var].hint = self.function.vars[model].hint.clone();
        }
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

    pub fn dtype_of(&self, var: Var) -> DType {
        self.type_of(var).dtype()
    }

    pub fn constant(&mut self, dtype: DType, value: Scalar) -> Var {
        self.define(Type::scalar(dtype), Op::constant(dtype, value))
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

    /// `left op right`, with `right` in the type and lanes of `left`.
    pub fn binary_int(&mut self, op: BinaryOp, left: Var, right: i64) -> Var {
        let right = self.int_like(left, right);
        self.binary(op, left, right)
    }

    /// `value` in the type and lanes of `model`.
    pub fn int_like(&mut self, model: Var, value: i64) -> Var {
        let scalar = self.int(self.dtype_of(model), value);
        match self.type_of(model).lanes() {
            1 => scalar,
            lanes => self.splat(scalar, lanes),
        }
    }

    pub fn bits(&mut self, op: BitOp, left: Var, right: Var) -> Var {
        self.define(self.type_of(left).clone(), Op::Bits(op, left, right))
    }

    pub fn mul_add(&mut self, a: Var, b: Var, c: Var) -> Var {
        self.define_like(a, self.dtype_of(a), Op::MulAdd(a, b, c))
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

    pub fn extract(&mut self, vector: Var, lane: u16) -> Var {
        self.define(Type::scalar(self.dtype_of(vector)), Op::Extract(vector, lane))
    }

    pub fn warp_shuffle(&mut self, value: Var, lane: Var) -> Var {
        self.define(self.type_of(value).clone(), Op::WarpShuffle { value, lane })
    }

    /// Reduces each value across the x axis of the block. Every thread gets the results.
    pub fn thread_reduce(&mut self, values: &[(ReduceOp, Var)]) -> Vec<Var> {
        let (ops, values): (Vec<ReduceOp>, Vec<Var>) = values.iter().copied().unzip();
        self.thread_reduce_with(&values, |b, left, right| {
            (0..ops.len()).map(|i| b.binary(ops[i].step(), left[i], right[i])).collect()
        })
    }

    /// Like [`Self::thread_reduce`], with any associative and commutative function of two tuples.
    pub fn thread_reduce_with(
        &mut self,
        values: &[Var],
        combine: impl FnOnce(&mut Self, &[Var], &[Var]) -> Vec<Var>,
    ) -> Vec<Var> {
        let [results, left, right]: [Vec<Var>; 3] = ["", "left", "right"].map(|hint| {
            values.iter().map(|&value| self.declare(hint, self.type_of(value).clone())).collect()
        });
        self.open_block();
        let combined = combine(self, &left, &right);
        let combine = self.close_block();
        let values = values.to_vec();
        let reduce =
            ThreadReduce { results: results.clone(), values, left, right, combine, combined };
        self.push(Stmt::ThreadReduce(Box::new(reduce)));
        results
    }

    pub fn block_index(&mut self) -> Var {
        self.define(Type::scalar(DType::I32), Op::BlockIndex)
    }

    pub fn thread_index(&mut self, dim: Dim) -> Var {
        self.define(Type::scalar(DType::I32), Op::ThreadIndex(dim))
    }

    /// The thread's position in its block, with x counting fastest. Each 32 of them are a warp.
    pub fn thread_rank(&mut self) -> Var {
        let threads = self.function.launch.map_or([1; 3], |launch| launch.threads);
        let (mut rank, mut stride) = (self.thread_index(Dim::X), threads[0]);
        for dim in [Dim::Y, Dim::Z].into_iter().filter(|&dim| threads[dim as usize] > 1) {
            let index = self.thread_index(dim);
            let step = self.binary_int(BinaryOp::Mul, index, stride.into());
            rank = self.binary(BinaryOp::Add, rank, step);
            stride *= threads[dim as usize];
        }
        rank
    }

    /// The thread's position in its warp.
    pub fn lane_index(&mut self) -> Var {
        let rank = self.thread_rank();
        self.binary_int(BinaryOp::Rem, rank, WARP_SIZE.into())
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
