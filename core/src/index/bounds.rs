//! Interval analysis of integer expressions.

use super::{Expr, Exprs, Node, Sum};
use crate::base::{BinaryOp, DType, Kind, UnaryOp, floor_div};

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub min: i64,
    pub max: i64,
}

impl Interval {
    pub const ALL: Self = Self { min: i64::MIN, max: i64::MAX };

    /// The interval around exact results, or everything if one of them would wrap.
    fn around(values: &[i128]) -> Self {
        let ends = values.iter().min().zip(values.iter().max());
        ends.and_then(|(&min, &max)| {
            Some(Self { min: min.try_into().ok()?, max: max.try_into().ok()? })
        })
        .unwrap_or(Self::ALL)
    }

    /// The values that an element of `dtype` can have.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self { min: 0, max: 1 },
            DType::U8 => Self { min: 0, max: u8::MAX.into() },
            DType::I8 => Self { min: i8::MIN.into(), max: i8::MAX.into() },
            DType::I32 => Self { min: i32::MIN.into(), max: i32::MAX.into() },
            DType::I64 | DType::F32 | DType::F64 | DType::F16 | DType::BF16 => Self::ALL,
        }
    }

    pub fn within(self, outer: Self) -> bool {
        outer.min <= self.min && self.max <= outer.max
    }

    /// Whether the values are so far from wrapping that the algebra of whole numbers holds for them.
    pub fn is_exact(self) -> bool {
        self.within(Self { min: -(1 << 60), max: 1 << 60 })
    }

    fn ends(self) -> [i128; 2] {
        [self.min.into(), self.max.into()]
    }
}

impl Exprs {
    pub(super) fn bounds_of(&self, node: &Node, kind: Kind) -> Interval {
        self.bounds_given(node, kind, &|it| self.bounds(it))
    }

    /// `of` gives those of its operands.
    pub(super) fn bounds_given(
        &self,
        node: &Node,
        kind: Kind,
        of: &impl Fn(Expr) -> Interval,
    ) -> Interval {
        match *node {
            Node::Const(value) => Interval { min: value.int(), max: value.int() },
            _ if kind == Kind::Bool => Interval::of(DType::Bool),
            Node::Parameter { bounds, .. } => bounds,
            Node::Var { extent, .. } => Interval { min: 0, max: of(extent).max.max(1) - 1 },
            Node::Convert(_, value) if self.kind(value) == Kind::Bool => of(value),
            Node::Load { dtype, .. } | Node::Convert(dtype, _) => Interval::of(dtype),
            Node::Sum(ref sum) => Self::bounds_of_terms(sum, of),
            Node::Unary(UnaryOp::Abs, value) => {
                let [min, max] = of(value).ends();
                Interval::around(&[0, min.abs(), max.abs()])
            }
            Node::Unary(..) => Interval::ALL,
            Node::Binary(op, left, right) => Self::bounds_of_binary(op, of(left), of(right)),
            Node::Select { then, otherwise, .. } => {
                Interval::around([of(then).ends(), of(otherwise).ends()].as_flattened())
            }
            Node::Detach(value) => of(value),
        }
    }

    pub fn bounds_of_sum(&self, sum: &Sum) -> Interval {
        Self::bounds_of_terms(sum, &|it| self.bounds(it))
    }

    fn bounds_of_terms(sum: &Sum, of: &impl Fn(Expr) -> Interval) -> Interval {
        let (mut min, mut max) = (i128::from(sum.constant), i128::from(sum.constant));
        for &(term, factor) in &sum.terms {
            let [low, high] = of(term).ends().map(|end| end * i128::from(factor));
            min = min.saturating_add(low.min(high));
            max = max.saturating_add(low.max(high));
        }
        Interval::around(&[min, max])
    }

    fn bounds_of_binary(op: BinaryOp, a: Interval, b: Interval) -> Interval {
        match op {
            BinaryOp::Mul => {
                Interval::around(a.ends().map(|x| b.ends().map(|y| x * y)).as_flattened())
            }
            BinaryOp::Div if b.min > 0 => {
                let quotients =
                    [a.min, a.max].map(|x| [b.min, b.max].map(|y| floor_div(x, y).into()));
                Interval::around(quotients.as_flattened())
            }
            BinaryOp::Div => {
                let [min, max] = a.ends();
                Interval::around(&[min, max, -min, -max])
            }
            BinaryOp::Rem => {
                let [min, max] = b.ends();
                Interval::around(&[(min + 1).min(0), (max - 1).max(0)])
            }
            BinaryOp::Min => Interval { min: a.min.min(b.min), max: a.max.min(b.max) },
            BinaryOp::Max => Interval { min: a.min.max(b.min), max: a.max.max(b.max) },
            BinaryOp::BitAnd if a.min >= 0 || b.min >= 0 => {
                let limits = [a, b].map(|side| if side.min >= 0 { side.max } else { i64::MAX });
                Interval { min: 0, max: limits[0].min(limits[1]) }
            }
            BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor => {
                // Above the highest bit in use, every bit is a copy of the sign.
                let used = [a.min, a.max, b.min, b.max].map(|end| end.max(!end));
                let max = i64::MAX >> (used.into_iter().fold(0, i64::max).leading_zeros() - 1);
                Interval { min: if a.min < 0 || b.min < 0 { !max } else { 0 }, max }
            }
            BinaryOp::Shl if b.within(Interval { min: 0, max: 63 }) => {
                Interval::around(a.ends().map(|x| [x << b.min, x << b.max]).as_flattened())
            }
            BinaryOp::Shr => Interval { min: a.min.min(0), max: a.max.max(0) },
            _ => Interval::ALL,
        }
    }
}
