//! The machine instructions that one operation of the IR becomes, about as NVRTC 13 writes them.

use crate::base::{BinaryOp, DType, UnaryOp};
use crate::ir::{BitOp, Op};

/// The cycles before the result of a simple instruction can be used.
const STEP: f64 = 4.0;

/// Instructions of one warp.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub instructions: f64,
    /// Of those: comparisons, selections, bit operations and packing, which have 16 lanes for each scheduler.
    pub logic: f64,
    /// Exponentials, reciprocals and conversions, which have 4.
    pub special: f64,
    pub floats: f64,
    pub doubles: f64,
    /// What it adds to a count of floating-point operations, for each lane.
    pub operations: f64,
    pub latency: f64,
    /// Whether it tests for a rare case, and so ends a stretch of straight code.
    pub branches: bool,
}

impl Cost {
    pub fn plain(instructions: f64) -> Self {
        Self { instructions, latency: STEP * instructions.ceil(), ..Self::default() }
    }

    fn logic(instructions: f64) -> Self {
        Self { logic: instructions, ..Self::plain(instructions) }
    }

    fn with_special(self, special: f64) -> Self {
        Self { special, latency: self.latency + 14.0 * special, ..self }
    }

    fn float(dtype: DType, instructions: f64, special: f64) -> Self {
        let is_double = dtype == DType::F64;
        let count = if is_double && instructions > 1.0 { 3.0 * instructions } else { instructions };
        let (floats, doubles) = if is_double { (0.0, count) } else { (count - special, 0.0) };
        Self { floats, doubles, operations: 1.0, ..Self::plain(count) }.with_special(special)
    }

    /// `result` is the type that `op` gives, and `operand` that of its last operand, which may be a constant.
    /// Memory and shuffles are charged where their addresses are known.
    pub fn of(op: &Op, result: DType, operand: DType, is_by_constant: bool) -> Self {
        let words = if operand == DType::I64 { 2.0 } else { 1.0 };
        let division = |by_constant: f64| match is_by_constant {
            true => Self::plain(by_constant * words * words),
            false => Self::plain(20.0 * words).with_special(3.0),
        };
        match *op {
            Op::Unary(op, _) => Self::of_unary(op, operand),
            Op::Binary(op, ..) if operand.is_float() => Self::of_floats(op, operand),
            Op::Binary(BinaryOp::Add | BinaryOp::Sub, ..) => Self::plain(words),
            Op::Binary(BinaryOp::Mul, ..) => Self::plain(2.0 * words - 1.0),
            Op::Binary(BinaryOp::Div | BinaryOp::Rem, ..) => division(6.0),
            Op::Binary(BinaryOp::Random, ..) if is_by_constant => {
                Self { logic: 10.0, ..Self::plain(19.0) }
            }
            Op::Binary(BinaryOp::Random, ..) => Self { logic: 12.0, ..Self::plain(30.0) },
            // A comparison can take another's result with it.
            Op::Binary(BinaryOp::And | BinaryOp::Or, ..) => Self::logic(0.25),
            Op::Bits(BitOp::Udiv, ..) => division(2.0),
            Op::Binary(..) | Op::Bits(..) | Op::Select { .. } => Self::logic(words),
            Op::MulAdd(..) => Self { operations: 2.0, ..Self::float(result, 1.0, 0.0) },
            Op::Cast(_) => Self::of_cast(operand, result),
            Op::Pair(..) | Op::QuickMax(..) => Self::logic(1.0),
            Op::QuickExp(_) => Self::float(result, 2.0, 1.0),
            Op::BlockIndex | Op::ThreadIndex(_) => Self::plain(1.0),
            Op::Const(_)
            | Op::BitsOf(_)
            | Op::Load { .. }
            | Op::Offset { .. }
            | Op::View { .. }
            | Op::WarpShuffle { .. }
            | Op::Splat(_)
            | Op::Iota
            | Op::Shuffle { .. }
            | Op::Fold(..)
            | Op::Extract(..)
            | Op::Pack(_) => Self::default(),
        }
    }

    fn of_unary(op: UnaryOp, dtype: DType) -> Self {
        use UnaryOp::*;
        let (instructions, special) = match op {
            Not | Neg | Abs => return Self::default(),
            IsNan => return Self::logic(1.0),
            Floor | Ceil | Round => (1.0, 1.0),
            Exp2 | Rsqrt => (4.0, 1.0),
            Exp | Sqrt => (8.0, 1.0),
            Tanh | Sigmoid | Cosh => (15.0, 2.0),
            Ln | Log2 => (22.0, 0.0),
            Expm1 | Erf | Sin | Cos | Asin | Acos | Atan => (24.0, 1.0),
            Ln1p | Tan | Sinh => (30.0, 1.0),
        };
        Self { branches: op == Sqrt, ..Self::float(dtype, instructions, special) }
    }

    fn of_floats(op: BinaryOp, dtype: DType) -> Self {
        match op {
            BinaryOp::Div => Self { branches: true, ..Self::float(dtype, 13.0, 1.0) },
            BinaryOp::Rem | BinaryOp::Atan2 | BinaryOp::Pow => Self::float(dtype, 55.0, 2.0),
            // They pass NaN on, which takes two tests and a selection.
            BinaryOp::Min | BinaryOp::Max => Self { operations: 1.0, ..Self::logic(3.0) },
            _ if op.is_comparison() => Self::logic(1.0),
            _ => Self::float(dtype, 1.0, 0.0),
        }
    }

    /// To round one f32 to 16 bits, and not a pair.
    pub fn of_lone_rounding() -> Self {
        Self::plain(1.0).with_special(1.0)
    }

    fn of_cast(from: DType, to: DType) -> Self {
        match (from, to) {
            // Two share an instruction.
            (DType::F32, DType::F16 | DType::BF16) => Self::logic(0.5),
            (DType::F16 | DType::BF16 | DType::I32 | DType::Bool, DType::F32) => Self::logic(1.0),
            _ if from.is_float() || to.is_float() => Self::plain(1.0).with_special(1.0),
            _ if to.size() > from.size() => Self::plain(0.5),
            _ => Self::default(),
        }
    }
}
