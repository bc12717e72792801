//! Draws expressions. Every read is in range or has a fallback, and floats stay near 1.

use fastrand::Rng;
use optask::__private::BinaryOp::{self, *};
use optask::__private::UnaryOp::{self, *};
use optask::__private::{Kind, Reduction};

use super::program::{Expr, INDEX_NAMES, Op, Value, kind_of};

pub fn int(value: i64) -> Expr {
    Op::Int(value).leaf()
}

pub fn float(value: f32) -> Expr {
    Op::Float(value).leaf()
}

pub fn unary(op: UnaryOp, x: Expr) -> Expr {
    Op::Unary(op).of([x])
}

pub fn binary(left: Expr, op: BinaryOp, right: Expr) -> Expr {
    Op::Binary(op).of([left, right])
}

pub fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// The most indices in scope at once.
const MOST_INDICES: usize = 5;
const _: () = assert!(MOST_INDICES + 2 <= INDEX_NAMES.len());

/// A place in a statement.
pub struct Scope<'a> {
    pub rng: &'a mut Rng,
    /// What may be read.
    pub values: &'a [Value],
    /// For each index, the extent that it stays inside, if any.
    pub indices: Vec<Option<usize>>,
}

impl Scope<'_> {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        pick(self.rng, items)
    }

    /// A value of this kind, likely a recent one.
    fn value(&mut self, kind: Kind) -> Option<usize> {
        let all = (0..self.values.len()).filter(|&value| kind_of(self.values[value].dtype) == kind);
        let all = Vec::from_iter(all.filter(|&value| !self.values[value].is_private()));
        let recent = if self.rng.bool() { all.len().saturating_sub(2) } else { 0 };
        self.rng.choice(&all[recent..]).copied()
    }

    fn any_index(&mut self) -> Expr {
        match self.indices.len() {
            0 => int(self.rng.i64(0..3)),
            count => Op::Index(self.rng.usize(..count)).leaf(),
        }
    }

    /// An index that stays inside `extent`, and is not among `used` if there is a choice.
    fn index_over(&mut self, extent: usize, used: &[Expr]) -> Option<Expr> {
        let fitting = (0..self.indices.len()).filter(|&index| self.indices[index] == Some(extent));
        let fitting = Vec::from_iter(fitting.map(|index| Op::Index(index).leaf()));
        let fresh = Vec::from_iter(fitting.iter().filter(|index| !used.contains(index)).cloned());
        self.rng.choice(if fresh.is_empty() { fitting } else { fresh })
    }

    /// A subscript for an axis of this extent, which is never out of range.
    pub fn inside(&mut self, extent: usize, used: &[Expr], depth: usize) -> Expr {
        let size = || Op::Extent(extent).leaf();
        let last = || binary(size(), Sub, int(1));
        match (self.index_over(extent, used), self.rng.usize(..16)) {
            (Some(index), 0..=10) => index,
            (Some(index), 11) => binary(last(), Sub, index),
            (Some(index), 12) => binary(index, Div, int(self.rng.i64(2..4))),
            (_, 0..=1) => int(0),
            (_, 2..=4 | 13) => binary(binary(self.integer(depth), Max, int(0)), Min, last()),
            _ => binary(self.integer(depth), Rem, size()),
        }
    }

    /// As in a strided and padded convolution.
    fn affine(&mut self) -> Expr {
        let mut sum = int(self.rng.i64(-2..2));
        for _ in 0..self.rng.usize(1..3) {
            let factor = int(self.pick(&[1, 1, 1, 1, 2, 3, -1]));
            sum = binary(binary(self.any_index(), Mul, factor), Add, sum);
        }
        sum
    }

    pub fn read_of(&mut self, value: usize, depth: usize) -> Expr {
        let (mut at, mut strays) = (Vec::new(), false);
        for &extent in &self.values[value].axes {
            let is_free = self.indices.contains(&Some(extent));
            let subscript = match self.rng.usize(..if is_free { 14 } else { 4 }) {
                0 => self.affine(),
                1 if self.rng.bool() => self.integer(depth),
                _ => {
                    at.push(self.inside(extent, &at.clone(), depth));
                    continue;
                }
            };
            strays = true;
            at.push(subscript);
        }
        let (read, kind) = (Op::Read(value).of(at), kind_of(self.values[value].dtype));
        if !strays {
            return read;
        }
        let fallback = match (kind, self.rng.usize(..4)) {
            (Kind::Float, 0) if depth > 0 => self.float(depth - 1),
            (Kind::Float, choice) => float(if choice == 1 { -0.5 } else { 0.0 }),
            (Kind::Int, choice) => int(choice as i64 / 2),
            (Kind::Bool, choice) => Op::Bool(choice == 0).leaf(),
        };
        Op::Or.of([read, fallback])
    }

    pub fn read(&mut self, kind: Kind, depth: usize) -> Option<Expr> {
        let value = self.value(kind)?;
        Some(self.read_of(value, depth))
    }

    /// A reduction over an axis of the latest value, or over a range that is never empty.
    pub fn reduce(&mut self, reduction: Reduction, body: impl FnOnce(&mut Self) -> Expr) -> Expr {
        let latest = &self.values[self.values.len() - 1].axes;
        let unbound = latest.iter().filter(|&&extent| !self.indices.contains(&Some(extent)));
        let extent = self.rng.choice(Vec::from_iter(unbound)).copied();
        let extent = extent.unwrap_or_else(|| self.rng.usize(..4));
        let (outer, size) = (self.index_over(extent, &[]), Op::Extent(extent).leaf());
        let (start, end, inside) = match (self.rng.usize(..12), outer) {
            (0, Some(outer)) => (int(0), binary(outer, Add, int(1)), true),
            (1, Some(outer)) => (outer, size, true),
            (2, Some(outer)) => {
                let start = binary(binary(outer.clone(), Sub, int(3)), Max, int(0));
                (start, binary(outer, Add, int(1)), true)
            }
            (3, _) => (int(self.rng.i64(-1..1)), int(self.rng.i64(1..4)), false),
            (4, _) => (self.inside(extent, &[], 1), size, true),
            _ => (int(0), size, true),
        };
        self.indices.push(inside.then_some(extent));
        let body = body(self);
        self.indices.pop();
        Op::Reduce(reduction, self.indices.len()).of([start, end, body])
    }

    /// An `argsort`, at a place that its range has.
    fn sorted(&mut self) -> Expr {
        let key =
            |scope: &mut Self| if scope.rng.bool() { scope.float(0) } else { scope.integer(1) };
        let mut parts = self.reduce(Reduction::ArgMin, key).operands;
        let last = binary(binary(parts[1].clone(), Sub, parts[0].clone()), Sub, int(1));
        let wanted =
            if self.rng.bool() { int(self.rng.i64(0..4)) } else { unary(Abs, self.any_index()) };
        parts.push(binary(wanted, Min, last));
        Op::Sort(self.rng.bool(), self.indices.len()).of(parts)
    }

    fn can_reduce(&self) -> bool {
        self.indices.len() < MOST_INDICES
    }

    pub fn integer(&mut self, depth: usize) -> Expr {
        let below = depth.saturating_sub(1);
        match self.rng.usize(..if depth == 0 { 7 } else { 16 }) {
            0..=2 => self.any_index(),
            3 | 4 => self.affine(),
            5 => binary(self.any_index(), Add, Op::Shift.leaf()),
            6 => {
                let sum = binary(self.any_index(), Mul, Op::Extent(self.rng.usize(..4)).leaf());
                binary(sum, Add, self.any_index())
            }
            7..=10 => self.read(Kind::Int, below).unwrap_or_else(|| self.any_index()),
            11 => {
                binary(self.integer(below), self.pick(&[Div, Rem]), int(self.pick(&[2, 3, 4, -3])))
            }
            12 => {
                let left = self.integer(below);
                match self.pick(&[Add, Sub, Mul, Min, Max, BitAnd, BitOr, BitXor, Shl, Shr]) {
                    op @ (Shl | Shr) => binary(left, op, binary(self.integer(0), BitAnd, int(3))),
                    op => binary(left, op, self.integer(0)),
                }
            }
            13 => Op::If.of([self.condition(below), self.integer(below), self.integer(below)]),
            14 if self.can_reduce() => match self.pick(&[0, 1, 2, 3, 4, 5, 6]) {
                4..=6 => self.sorted(),
                0 => self.reduce(Reduction::ArgMax, |scope| scope.float(0)),
                1 => self.reduce(Reduction::ArgMin, |scope| scope.integer(1)),
                2 => self.reduce(Reduction::Max, |scope| scope.integer(1)),
                _ => self.reduce(Reduction::Sum, |scope| {
                    Op::Convert(Kind::Int).of([scope.condition(0)])
                }),
            },
            _ => match self.rng.bool() {
                true => unary(self.pick(&[Abs, Neg]), self.integer(below)),
                false => Op::Convert(Kind::Int).of([binary(self.float(0), Mul, float(3.37))]),
            },
        }
    }

    /// A condition on a quotient or a remainder of indices, as in a strided or a blocked mask.
    pub fn periodic(&mut self) -> Expr {
        let period = int(self.pick(&[2, 2, 3, 4, 16]));
        let (digit, other) = match self.rng.bool() {
            true => (Rem, int(self.rng.i64(0..2))),
            false => (Div, binary(self.any_index(), Div, period.clone())),
        };
        binary(binary(self.affine(), digit, period), self.pick(&[Eq, Eq, Ne, Le]), other)
    }

    pub fn condition(&mut self, depth: usize) -> Expr {
        let below = depth.saturating_sub(1);
        match self.rng.usize(..if depth == 0 { 6 } else { 10 }) {
            0 | 1 => binary(self.float(below), Lt, float(self.pick(&[0.137, -0.413]))),
            2 => self.periodic(),
            3..=5 => binary(self.integer(below), self.pick(&[Lt, Le, Eq, Ne]), self.integer(0)),
            6 => self.read(Kind::Bool, below).unwrap_or_else(|| self.condition(0)),
            7 => match self.pick(&[None, Some(Reduction::Any), Some(Reduction::All)]) {
                Some(which) if self.can_reduce() => {
                    self.reduce(which, |scope| scope.condition(below))
                }
                _ => unary(Not, self.condition(below)),
            },
            _ => binary(self.condition(below), self.pick(&[And, Or]), self.condition(below)),
        }
    }

    pub fn float(&mut self, depth: usize) -> Expr {
        let Some(below) = depth.checked_sub(1) else {
            return self.read(Kind::Float, 0).expect("the first input holds floats");
        };
        match self.rng.usize(..26) {
            24 => binary(self.float(0), Rem, float(self.pick(&[0.37, -0.61]))),
            25 => {
                let base = binary(unary(Cos, self.float(below)), Add, float(1.5));
                binary(base, self.pick(&[Pow, Atan2]), unary(Sin, self.float(below)))
            }
            0..=3 => self.read(Kind::Float, depth).expect("the first input holds floats"),
            4..=9 => binary(self.float(below), self.pick(&[Add, Sub, Mul]), self.float(below)),
            10 => binary(
                self.float(below),
                Div,
                binary(unary(Cos, self.float(below)), Add, float(2.0)),
            ),
            11 => {
                let left = self.float(below);
                self.pick(&[Op::Binary(Max), Op::Binary(Min), Op::LogAddExp])
                    .of([left, self.float(below)])
            }
            12 => binary(self.float(below), Mul, self.pick(&[Op::Scale.leaf(), float(-0.3)])),
            13 | 14 => {
                unary(self.pick(&[Sin, Tanh, Sigmoid, Erf, Abs, Neg, Atan]), self.float(below))
            }
            15 => match self.pick(&[Exp, Expm1, Exp2, Tan, Sinh, Cosh, Asin, Acos]) {
                op @ (Asin | Acos) => {
                    unary(op, binary(unary(Sin, self.float(below)), Mul, float(0.9)))
                }
                op => unary(op, unary(Sin, self.float(below))),
            },
            16 => {
                let x = self.float(below);
                let defined = unary(self.pick(&[Sqrt, Rsqrt, Ln, Ln1p, Log2]), x.clone());
                Op::If.of([binary(float(0.263), Lt, x), defined, self.float(0)])
            }
            17 | 18 => Op::If.of([self.condition(below), self.float(below), self.float(below)]),
            19 => {
                let small = binary(self.integer(below), Rem, int(5));
                binary(self.float(below), Sub, Op::Convert(Kind::Float).of([small]))
            }
            _ if !self.can_reduce() => self.float(below),
            20 if self.rng.bool() => self.reduce(Reduction::Prod, |scope| {
                binary(binary(unary(Sin, scope.float(below)), Mul, float(0.02)), Add, float(1.0))
            }),
            _ => {
                use Reduction::{LogSumExp, Mean, Sum};
                let reduction =
                    self.pick(&[Sum, Mean, Mean, Reduction::Max, Reduction::Min, LogSumExp]);
                self.reduce(reduction, |scope| scope.float(below))
            }
        }
    }
}
