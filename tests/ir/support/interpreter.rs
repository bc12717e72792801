//! Runs IR that no pass has touched, one statement at a time, for kernels of one thread.

use std::collections::HashMap;

use super::buffer::rounded;
use super::{Buffer, Case, Function, Op, Scalar, Stmt, Var};

/// The buffers of `case` after it has run.
pub fn run(case: &Case) -> Vec<Buffer> {
    let mut memory = case.buffers.clone();
    for block in 0..case.kernel.launch.unwrap().blocks {
        let args = (0..case.buffers.len()).map(|buffer| Value::Pointer(buffer, 0));
        let values = case.kernel.params.iter().copied().zip(args).collect();
        Frame { case, function: &case.kernel, memory: &mut memory, values, block }
            .block(&case.kernel.body);
    }
    memory.truncate(case.buffers.len());
    memory
}

#[derive(Clone)]
enum Value {
    Lanes(Vec<Scalar>),
    Pointer(usize, i64),
}

struct Frame<'a> {
    case: &'a Case,
    function: &'a Function,
    memory: &'a mut Vec<Buffer>,
    values: HashMap<Var, Value>,
    block: u32,
}

impl Frame<'_> {
    fn lanes(&self, var: Var) -> &[Scalar] {
        let Value::Lanes(lanes) = &self.values[&var] else {
            panic!("a pointer is used as a value")
        };
        lanes
    }

    /// A scalar is the same in every lane.
    fn lane(&self, var: Var, lane: usize) -> Scalar {
        self.lanes(var)[lane % self.lanes(var).len()]
    }

    fn pointer(&self, var: Var) -> (usize, i64) {
        let Value::Pointer(buffer, offset) = self.values[&var] else {
            panic!("a value is used as a pointer")
        };
        (buffer, offset)
    }

    fn element(
        &mut self,
        pointer: Var,
        index: Var,
        mask: Option<Var>,
        lane: usize,
    ) -> Option<&mut Scalar> {
        let (buffer, offset) = self.pointer(pointer);
        let step = if self.lanes(index).len() == 1 { lane as i64 } else { 0 };
        let at = offset + self.lane(index, lane).int() + step;
        mask.is_none_or(|mask| self.lane(mask, lane).truth())
            .then(|| &mut self.memory[buffer].values[at as usize])
    }

    fn block(&mut self, block: &[Stmt]) {
        block.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match *stmt {
            Stmt::Let { var, op: Op::Offset { pointer, index } } => {
                let (buffer, offset) = self.pointer(pointer);
                self.values.insert(var, Value::Pointer(buffer, offset + self.lane(index, 0).int()));
            }
            Stmt::Let { var, ref op } => {
                let ty = &self.function.vars[var].ty;
                let lanes = (0..ty.lanes().into())
                    .map(|lane| rounded(self.op(op, lane), ty.dtype()))
                    .collect();
                self.values.insert(var, Value::Lanes(lanes));
            }
            Stmt::Alloc { pointer, len } => {
                self.values.insert(pointer, Value::Pointer(self.memory.len(), 0));
                self.memory.push(Buffer::zeros(self.function.vars[pointer].ty.dtype(), len));
            }
            Stmt::Store { pointer, index, value, mask } => {
                for (lane, value) in self.lanes(value).to_vec().into_iter().enumerate() {
                    if let Some(element) = self.element(pointer, index, mask, lane) {
                        *element = value;
                    }
                }
            }
            Stmt::For { var, start, end, ref body, .. } => {
                for index in self.lane(start, 0).int()..self.lane(end, 0).int() {
                    self.values.insert(var, Value::Lanes(vec![Scalar::Int(index)]));
                    self.block(body);
                }
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                self.block(if self.lane(condition, 0).truth() { then } else { otherwise });
            }
            Stmt::Call { ref function, ref args } => {
                let function =
                    self.case.callees.iter().find(|callee| callee.name == *function).unwrap();
                let args = args.iter().map(|arg| self.values[arg].clone());
                let values = function.params.iter().copied().zip(args).collect();
                Frame { case: self.case, function, memory: self.memory, values, block: 0 }
                    .block(&function.body);
            }
            Stmt::Prefetch { .. } => {}
            Stmt::Report { status, code, value } => {
                let (report, (buffer, _)) =
                    ([code, value].map(|var| self.lane(var, 0)), self.pointer(status));
                if !self.memory[buffer].values[0].truth() {
                    self.memory[buffer].values[..2].copy_from_slice(&report);
                }
            }
            Stmt::Barrier
            | Stmt::WarpBarrier
            | Stmt::ThreadReduce(_)
            | Stmt::StartCopy { .. }
            | Stmt::AwaitCopies { .. }
            | Stmt::Hopper { .. }
            | Stmt::LoadMatrix { .. }
            | Stmt::MatrixMulAdd { .. } => {
                panic!("the interpreter has one thread")
            }
        }
    }

    fn op(&mut self, op: &Op, lane: usize) -> Scalar {
        let get = |var: Var| self.lane(var, lane);
        match *op {
            Op::Const(value) => value,
            Op::Unary(op, a) => op.apply(get(a)),
            Op::Binary(op, a, b) => op.apply(get(a), get(b)),
            Op::MulAdd(a, b, c) => {
                Scalar::Float(get(a).float().mul_add(get(b).float(), get(c).float()))
            }
            Op::Select { condition, then, otherwise } => {
                get(if get(condition).truth() { then } else { otherwise })
            }
            Op::Cast(a) | Op::Splat(a) => get(a),
            Op::Load { pointer, index, mask } => {
                self.element(pointer, index, mask, lane).map_or(Scalar::Int(0), |element| *element)
            }
            Op::Iota => Scalar::Int(lane as i64),
            Op::Shuffle { low, high, ref lanes } => {
                [self.lanes(low), self.lanes(high)].concat()[usize::from(lanes[lane])]
            }
            Op::Fold(op, a) => {
                self.lanes(a).iter().copied().reduce(|a, b| op.step().apply(a, b)).unwrap()
            }
            Op::Extract(a, lane) => self.lane(a, lane.into()),
            Op::Pack(ref parts) => get(parts[lane]),
            Op::BlockIndex => Scalar::Int(self.block.into()),
            Op::ThreadIndex(_) => Scalar::Int(0),
            Op::Pair(..) | Op::QuickExp(_) | Op::QuickMax(..) => panic!("only a GPU has {op:?}"),
            Op::BitsOf(_) => panic!("only a sort has {op:?}"),
            Op::Offset { .. } | Op::Bits(..) | Op::View { .. } | Op::WarpShuffle { .. } => {
                panic!("only passes make {op:?}")
            }
        }
    }
}
