//! Writes the steps of a scan, for a state that may not be known yet.
//!
//! Whatever the state reaches is computed in 64 bits. The product of a run's factors then stays in range, and a long
//! sum needs no residue.

use rustc_hash::FxHashMap;

use crate::base::{BinaryOp, DType, ReduceOp, Scalar};
use crate::index::{Carry, Expr, Exprs, Node, spine};
use crate::ir::Var;
use crate::lower::writer::Writer;
use crate::plan::nest::Scan;

/// What some steps make of a state.
#[derive(Clone, Copy)]
pub struct Run {
    /// The factor of the state or, in a fold, whether it is kept. There is none where that needs no telling.
    gain: Option<Var>,
    /// What they give with no state.
    pub value: Var,
}

impl Run {
    pub fn known(value: Var) -> Self {
        Self { gain: None, value }
    }

    pub fn map(self, mut replace: impl FnMut(Var) -> Var) -> Self {
        Self { gain: self.gain.map(&mut replace), value: replace(self.value) }
    }
}

pub struct Stepper {
    scan: Scan,
    spine: Vec<Expr>,
    /// The type of the results, and that of the state.
    pub stored: DType,
    wide: DType,
}

impl Stepper {
    pub fn new(exprs: &Exprs, scan: Scan) -> Self {
        let Node::Load { dtype: stored, .. } = *exprs.node(scan.state) else {
            unreachable!("a load stands for the state")
        };
        let wide = match scan.carry {
            Carry::InOrder => stored,
            _ if stored.is_float() => DType::F64,
            _ => DType::I64,
        };
        Self { scan, spine: spine(exprs, scan.value, scan.state), stored, wide }
    }

    pub fn zero(&self, writer: &mut Writer) -> Var {
        writer.ir.constant(self.wide, Scalar::zero(self.wide.kind()))
    }

    pub fn empty_run(&self, writer: &mut Writer) -> Run {
        let selects = |&it: &Expr| matches!(writer.exprs.node(it), Node::Select { .. });
        let may_drop = self.spine.iter().any(selects) || !self.spine.contains(&self.scan.value);
        let (op, gain) = match self.scan.carry {
            Carry::Folds(op) => {
                (op, may_drop.then(|| writer.ir.constant(DType::Bool, Scalar::Bool(true))))
            }
            _ => (ReduceOp::Sum, Some(writer.ir.constant(self.wide, Scalar::Float(1.0)))),
        };
        Run { gain, value: writer.ir.constant(self.wide, op.identity(self.wide.kind())) }
    }

    /// The state after `run`.
    pub fn after(&self, writer: &mut Writer, run: Run, state: Var) -> Var {
        let ir = &mut writer.ir;
        match self.scan.carry {
            Carry::Folds(op) => {
                let both = ir.binary(op.step(), state, run.value);
                run.gain.map_or(both, |is_kept| ir.select(is_kept, both, run.value))
            }
            _ => ir.mul_add(run.gain.expect("it has a factor"), state, run.value),
        }
    }

    /// `run` and the current step.
    pub fn step(&self, writer: &mut Writer, run: Run) -> Run {
        let mut known = FxHashMap::from_iter([(self.scan.state, run)]);
        let none = run.gain.map(|gain| {
            let dtype = writer.ir.dtype_of(gain);
            writer.ir.constant(dtype, Scalar::zero(dtype.kind()))
        });
        let operand = |writer: &mut Writer, known: &FxHashMap<Expr, Run>, expr| {
            known
                .get(&expr)
                .copied()
                .unwrap_or_else(|| Run::known(writer.value_as(self.wide, expr)))
        };
        for &expr in &self.spine {
            let result = match writer.exprs.node(expr).clone() {
                Node::Select { condition, then, otherwise } => {
                    let condition = writer.value(condition);
                    let [a, b] = [then, otherwise].map(|it| operand(writer, &known, it));
                    let mut select = |a, b| writer.ir.select(condition, a, b);
                    let gain =
                        none.map(|none| select(a.gain.unwrap_or(none), b.gain.unwrap_or(none)));
                    Run { gain, value: select(a.value, b.value) }
                }
                Node::Unary(op, a) => known[&a].map(|it| writer.ir.unary(op, it)),
                Node::Binary(op, a, b) => {
                    let operands = [a, b].map(|it| operand(writer, &known, it));
                    binary(writer, op, operands, none)
                }
                Node::Sum(sum) => {
                    let (term, _) = sum
                        .terms
                        .iter()
                        .find(|it| known.contains_key(&it.0))
                        .expect("one has the state");
                    let rest = writer.exprs.sub(expr, *term);
                    let operands = [*term, rest].map(|it| operand(writer, &known, it));
                    binary(writer, BinaryOp::Add, operands, none)
                }
                _ => unreachable!("the state passes through nothing else"),
            };
            known.insert(expr, result);
        }
        let last = operand(writer, &known, self.scan.value);
        Run { gain: last.gain.or(none), ..last }
    }
}

fn binary(writer: &mut Writer, op: BinaryOp, [a, b]: [Run; 2], none: Option<Var>) -> Run {
    let ir = &mut writer.ir;
    let gain = match (op, a.gain, b.gain) {
        (BinaryOp::Mul | BinaryOp::Div, Some(gain), _) => Some(ir.binary(op, gain, b.value)),
        (BinaryOp::Mul, _, Some(gain)) => Some(ir.binary(op, gain, a.value)),
        (BinaryOp::Sub, first, Some(gain)) => first.or(none).map(|it| ir.binary(op, it, gain)),
        (_, Some(first), Some(second)) => Some(ir.binary(op, first, second)),
        (_, first, second) => first.or(second),
    };
    Run { gain, value: ir.binary(op, a.value, b.value) }
}
