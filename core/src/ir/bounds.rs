//! What is known about each integer and bool: its least and greatest value, and its alignment.
//!
//! A fact holds in every lane and whatever conditions enclose the definition, so it stays true when
//! code is moved or runs under a mask.

use super::{BitOp, Function, Op, Stmt, Var, for_each_stmt};
use crate::base::{BinaryOp, DType, Id, Kind, ReduceOp, Scalar, UnaryOp, floor_div};

/// The values that a variable may have. False is 0 and true is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub min: i64,
    pub max: i64,
    /// How many of the lowest bits are zero.
    pub zeros: u32,
}

impl Range {
    const ANY: Self = Self::between(i64::MIN, i64::MAX);

    const fn between(min: i64, max: i64) -> Self {
        Self { min, max, zeros: 0 }
    }

    fn exactly(value: i64) -> Self {
        Self { min: value, max: value, zeros: value.trailing_zeros() }
    }

    /// Everything that `dtype` holds. Arithmetic that may have wrapped has this range.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::I32 => Self::between(i32::MIN as i64, i32::MAX as i64),
            DType::I8 => Self::between(-128, 127),
            DType::U8 => Self::between(0, 255),
            DType::Bool => Self::between(0, 1),
            DType::I64 | DType::F32 | DType::F64 | DType::F16 | DType::BF16 => Self::ANY,
        }
    }

    pub fn constant(self) -> Option<i64> {
        if self.min == self.max { Some(self.min) } else { None }
    }

    /// Whether the value is known to fit `dtype`, with no wrapping on the way to it.
    pub fn fits(self, dtype: DType) -> bool {
        let limits = Self::of(dtype);
        self.min >= limits.min
            && self.max <= limits.max
            && (self.min > limits.min || self.max < limits.max)
    }

    pub fn is_multiple_of(self, power_of_two: u64) -> bool {
        self.zeros >= power_of_two.trailing_zeros()
    }

    fn union(self, other: Self) -> Self {
        let zeros = self.zeros.min(other.zeros);
        Self { min: self.min.min(other.min), max: self.max.max(other.max), zeros }
    }

    /// Wrapping keeps the low bits, and nothing else.
    fn wrapping(dtype: DType, min: i128, max: i128, zeros: u32) -> Self {
        let limits = Self::of(dtype);
        if min < limits.min as i128 || max > limits.max as i128 {
            return Self { zeros, ..limits };
        }
        Self { min: min as i64, max: max as i64, zeros }
    }

    fn truth(always: bool, never: bool) -> Self {
        Self::between(always as i64, !never as i64)
    }

    fn binary(op: BinaryOp, dtype: DType, a: Self, b: Self) -> Self {
        let (a_min, a_max) = (a.min as i128, a.max as i128);
        let (b_min, b_max) = (b.min as i128, b.max as i128);
        let zeros = if a.zeros < b.zeros { a.zeros } else { b.zeros };
        let same = a.min == b.max && a.max == b.min;
        let apart = a.max < b.min || b.max < a.min;
        match op {
            BinaryOp::Add => Self::wrapping(dtype, a_min + b_min, a_max + b_max, zeros),
            BinaryOp::Sub => Self::wrapping(dtype, a_min - b_max, a_max - b_min, zeros),
            BinaryOp::Mul => {
                let [p, q, r, s] = [a_min * b_min, a_min * b_max, a_max * b_min, a_max * b_max];
                let zeros = (a.zeros + b.zeros).min(64);
                Self::wrapping(dtype, p.min(q).min(r).min(s), p.max(q).max(r).max(s), zeros)
            }
            BinaryOp::Div if b.min > 0 => Self::between(
                floor_div(a.min, b.min).min(floor_div(a.min, b.max)),
                floor_div(a.max, b.min).max(floor_div(a.max, b.max)),
            ),
            BinaryOp::Rem if b.min > 0 => Self {
                min: 0,
                max: if a.min >= 0 { a.max.min(b.max - 1) } else { b.max - 1 },
                zeros,
            },
            BinaryOp::Min | BinaryOp::And => {
                Self { min: a.min.min(b.min), max: a.max.min(b.max), zeros }
            }
            BinaryOp::Max | BinaryOp::Or => {
                Self { min: a.min.max(b.min), max: a.max.max(b.max), zeros }
            }
            BinaryOp::Lt => Self::truth(a.max < b.min, a.min >= b.max),
            BinaryOp::Le => Self::truth(a.max <= b.min, a.min > b.max),
            BinaryOp::Eq => Self::truth(same, apart),
            BinaryOp::Ne => Self::truth(apart, same),
            _ => Self::of(dtype),
        }
    }
}

/// The range of each variable of a function.
#[derive(Clone, Default)]
pub struct Bounds {
    ranges: Vec<Range>,
}

impl Bounds {
    pub fn of(function: &Function) -> Self {
        let mut bounds = Self::of_params(function);
        for_each_stmt(&function.body, &mut |stmt| bounds.record(function, stmt));
        bounds
    }

    /// The start of an analysis that a pass carries on with [`Self::record`] as it rewrites.
    pub fn of_params(function: &Function) -> Self {
        let mut bounds = Self { ranges: vec![Range::ANY; function.vars.len()] };
        for &param in &function.params {
            bounds.set(param, Range::of(function.vars[param].ty.dtype()));
        }
        bounds
    }

    pub fn get(&self, var: Var) -> Range {
        if var.index() < self.ranges.len() { self.ranges[var.index()] } else { Range::ANY }
    }

    pub fn constant(&self, var: Var) -> Option<i64> {
        self.get(var).constant()
    }

    pub fn set(&mut self, var: Var, range: Range) {
        if self.ranges.len() <= var.index() {
            self.ranges.resize(2 * var.index() + 1, Range::ANY);
        }
        self.ranges[var.index()] = range;
    }

    /// Takes in what `stmt` itself defines.
    pub fn record(&mut self, function: &Function, stmt: &Stmt) {
        match stmt {
            Stmt::Let { var, op } => self.set(*var, self.evaluate(function, *var, op)),
            Stmt::For { var, start, end, .. } => {
                let first = self.get(*start).min;
                let last = self.get(*end).max.saturating_sub(1);
                self.set(*var, Range::between(first, last.max(first)));
            }
            _ => stmt.definitions(|&var| self.set(var, Range::of(function.vars[var].ty.dtype()))),
        }
    }

    /// Takes in the statement that a [`super::Builder`] has just added.
    pub fn record_last(&mut self, function: &Function) {
        if let Some(stmt) = function.body.last() {
            self.record(function, stmt);
        }
    }

    /// The range that `var` has if `op` defines it.
    pub fn evaluate(&self, function: &Function, var: Var, op: &Op) -> Range {
        let ty = &function.vars[var].ty;
        let dtype = ty.dtype();
        if matches!(dtype.kind(), Kind::Float) {
            return Range::ANY;
        }
        let is_float = |var: Var| matches!(function.vars[var].ty.dtype().kind(), Kind::Float);
        let below = |count: Option<u32>| match count {
            Some(count) if count <= i32::MAX as u32 => Range::between(0, (count.max(1) - 1).into()),
            _ => Range::between(0, i32::MAX.into()),
        };
        match *op {
            Op::Const(Scalar::Int(value)) => Range::exactly(value),
            Op::Const(Scalar::Bool(value)) => Range::exactly(value.into()),
            Op::Binary(op, a, b) if !is_float(a) => {
                Range::binary(op, dtype, self.get(a), self.get(b))
            }
            Op::Unary(UnaryOp::Neg, a) => {
                Range::binary(BinaryOp::Sub, dtype, Range::exactly(0), self.get(a))
            }
            Op::Unary(UnaryOp::Not, a) => {
                Range::binary(BinaryOp::Eq, dtype, Range::exactly(0), self.get(a))
            }
            Op::Cast(a) if dtype != DType::Bool && !is_float(a) => {
                let Range { min, max, zeros } = self.get(a);
                Range::wrapping(dtype, min.into(), max.into(), zeros)
            }
            Op::Select { then: a, otherwise: b, .. } | Op::Shuffle { low: a, high: b, .. } => {
                self.get(a).union(self.get(b))
            }
            Op::Splat(a)
            | Op::Extract(a, _)
            | Op::WarpShuffle { value: a, .. }
            | Op::Fold(ReduceOp::Max | ReduceOp::Min, a) => self.get(a),
            Op::Bits(BitOp::And, a, b) if self.get(b).min >= 0 => {
                match self.constant(a).zip(self.constant(b)) {
                    Some((a, b)) => Range::exactly(a & b),
                    None => Range::between(0, self.get(b).max),
                }
            }
            Op::Bits(BitOp::Udiv, a, b) if self.get(a).min >= 0 => {
                Range::binary(BinaryOp::Div, dtype, self.get(a), self.get(b))
            }
            Op::Bits(BitOp::Shr, a, b) => match self.constant(b) {
                Some(count @ 0..64) => {
                    Range::between(self.get(a).min >> count, self.get(a).max >> count)
                }
                _ => Range::of(dtype),
            },
            Op::Iota => below(Some(ty.lanes().into())),
            Op::BlockIndex => below(function.launch.map(|launch| launch.blocks)),
            Op::ThreadIndex(dim) => {
                below(function.launch.map(|launch| launch.threads[dim as usize]))
            }
            _ => Range::of(dtype),
        }
    }
}
