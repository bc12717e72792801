//! Constructors of expressions, which simplify as they build.
//!
//! Integer and bool rules use algebra and bounds. A float rule must hold for every bit pattern, so
//! `x * 0`, `x - x` and `x + 0` all stay.

use super::bounds::Interval;
use super::{ArrayId, Expr, Exprs, Node};
use crate::base::{BinaryOp, DType, Kind, Scalar, UnaryOp};

impl Exprs {
    pub fn make(&mut self, node: Node) -> Expr {
        match node {
            Node::Const(value) => self.constant(value),
            Node::Var { position, extent } => self.var(position, extent),
            Node::Parameter { .. } | Node::Load { .. } => self.intern(node),
            Node::Sum(sum) => self.linear(&sum.terms, sum.constant),
            _ if self.folding_could_change_bits(&node) => self.intern(node),
            Node::Unary(op, value) => self.unary(op, value),
            Node::Binary(op, left, right) => self.binary(op, left, right),
            Node::Select { condition, then, otherwise } => self.select(condition, then, otherwise),
            Node::Convert(dtype, value) => self.convert(dtype, value),
            Node::Detach(value) => self.detach(value),
        }
    }

    /// Whether a device may round `node` otherwise than folding would. An operand can turn constant in
    /// just one copy of an expression, and the gradient of a `max` needs all copies to be equal.
    fn folding_could_change_bits(&self, node: &Node) -> bool {
        match *node {
            Node::Unary(op, value) if op.is_approximate() => self
                .as_const(value)
                .is_some_and(|x| [x, op.apply(x)].iter().all(|it| it.float().is_normal())),
            Node::Binary(BinaryOp::Pow | BinaryOp::Atan2, first, _) => {
                self.kind(first) == Kind::Float
            }
            _ => false,
        }
    }

    /// Float constants have the precision of the arithmetic on every device, so that comparisons with them agree.
    pub fn constant(&mut self, value: Scalar) -> Expr {
        self.intern(Node::Const(match value {
            Scalar::Float(_) => value.round_to(self.precision()),
            other => other,
        }))
    }

    pub fn int(&mut self, value: i64) -> Expr {
        self.constant(Scalar::Int(value))
    }

    pub fn float(&mut self, value: f64) -> Expr {
        self.constant(Scalar::Float(value))
    }

    pub fn bool(&mut self, value: bool) -> Expr {
        self.constant(Scalar::Bool(value))
    }

    pub fn zero(&mut self, kind: Kind) -> Expr {
        self.constant(Scalar::zero(kind))
    }

    pub fn var(&mut self, position: usize, extent: Expr) -> Expr {
        if self.as_int(extent) == Some(1) {
            self.int(0)
        } else {
            self.intern(Node::Var { position, extent })
        }
    }

    /// A variable of a known extent.
    pub fn index(&mut self, position: usize, extent: usize) -> Expr {
        let extent = self.int(extent as i64);
        self.var(position, extent)
    }

    pub fn load(&mut self, array: ArrayId, dtype: DType, indices: &[Expr]) -> Expr {
        self.intern(Node::Load { array, dtype, indices: indices.into() })
    }

    pub fn detach(&mut self, value: Expr) -> Expr {
        let differentiable = self.kind(value) == Kind::Float && self.reads_memory(value);
        if differentiable { self.intern(Node::Detach(value)) } else { value }
    }

    pub fn convert(&mut self, dtype: DType, value: Expr) -> Expr {
        if let Some(constant) = self.as_const(value) {
            let is_rounded = dtype.is_float() && self.precision() == DType::F64;
            let stored =
                if is_rounded { constant.round_to(dtype) } else { constant.convert(dtype) };
            return self.constant(stored);
        }
        let already_stored = matches!(self.node(value), Node::Load { dtype: held, .. } | Node::Convert(held, _) if *held == dtype);
        let fits = match self.kind(value) {
            kind if kind != dtype.kind() => false,
            Kind::Float => dtype == self.precision(),
            Kind::Int | Kind::Bool => self.bounds(value).within(Interval::of(dtype)),
        };
        if already_stored || fits { value } else { self.intern(Node::Convert(dtype, value)) }
    }

    /// `value` as a float of full precision.
    pub fn as_float(&mut self, value: Expr) -> Expr {
        self.convert(self.precision(), value)
    }

    pub fn unary(&mut self, op: UnaryOp, value: Expr) -> Expr {
        let is_int = |exprs: &Self, expr| exprs.kind(expr) == Kind::Int;
        match (op, self.node(value).clone()) {
            (UnaryOp::IsNan, _) if self.kind(value) != Kind::Float => self.bool(false),
            (_, Node::Const(constant)) => self.constant(op.apply(constant)),
            (UnaryOp::Neg, _) if is_int(self, value) => self.linear(&[(value, -1)], 0),
            (UnaryOp::Neg | UnaryOp::Not, Node::Unary(inner, value)) if inner == op => value,
            (UnaryOp::Not, Node::Binary(BinaryOp::Le, a, b)) if is_int(self, a) => self.less(b, a),
            (UnaryOp::Not, Node::Binary(BinaryOp::Lt, a, b)) if is_int(self, a) => {
                self.binary(BinaryOp::Le, b, a)
            }
            (UnaryOp::Not, Node::Binary(BinaryOp::Eq, a, b)) => self.binary(BinaryOp::Ne, a, b),
            (UnaryOp::Not, Node::Binary(BinaryOp::Ne, a, b)) => self.binary(BinaryOp::Eq, a, b),
            // A guard is most useful as a conjunction, whose parts can go separate ways.
            (UnaryOp::Not, Node::Binary(BinaryOp::Or, a, b)) => {
                let (a, b) = (self.not(a), self.not(b));
                self.and(a, b)
            }
            _ => self.intern(Node::Unary(op, value)),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, left: Expr, right: Expr) -> Expr {
        if let (Some(a), Some(b)) = (self.as_const(left), self.as_const(right)) {
            return self.constant(op.apply(a, b));
        }
        let simpler = match self.kind(left) {
            _ if op == BinaryOp::Random => None,
            Kind::Float => self.float_binary(op, left, right),
            Kind::Int => self.int_binary(op, left, right),
            Kind::Bool => self.bool_binary(op, left, right),
        };
        simpler.unwrap_or_else(|| self.intern(Node::Binary(op, left, right)))
    }

    fn float_binary(&mut self, op: BinaryOp, left: Expr, right: Expr) -> Option<Expr> {
        let constants = [left, right].map(|side| self.as_const(side).map(Scalar::float));
        match (op, constants) {
            (BinaryOp::Mul, [Some(1.0), _]) => Some(right),
            (BinaryOp::Mul | BinaryOp::Div | BinaryOp::Pow, [_, Some(1.0)]) => Some(left),
            (BinaryOp::Add, [_, Some(zero @ 0.0)]) if zero.is_sign_negative() => Some(left),
            (BinaryOp::Pow, [_, Some(2.0)]) => Some(self.mul(left, left)),
            _ => None,
        }
    }

    /// `expr` as a value times a constant, if that has the same bits. A division by a power of two is
    /// such a product, but only kernels write it so: as a factor it could leave a sum.
    pub fn as_scaled(&self, expr: Expr) -> Option<(Expr, f64)> {
        const FRACTION: u32 = (1 << 23) - 1;
        let Node::Binary(op, value, constant) = *self.node(expr) else { return None };
        let Scalar::Float(constant) = self.as_const(constant)? else { return None };
        let x = constant as f32;
        let is_power_of_two = f64::from(x) == constant
            && x.is_normal()
            && x.recip().is_normal()
            && x.to_bits() & FRACTION == 0;
        match op {
            BinaryOp::Mul => Some((value, constant)),
            BinaryOp::Div if is_power_of_two => Some((value, constant.recip())),
            _ => None,
        }
    }

    fn int_binary(&mut self, op: BinaryOp, left: Expr, right: Expr) -> Option<Expr> {
        const LARGE: i64 = 1 << 60;
        let (a, b) = (self.bounds(left), self.bounds(right));
        match (op, self.as_int(left), self.as_int(right)) {
            (BinaryOp::Add, ..) => Some(self.linear(&[(left, 1), (right, 1)], 0)),
            (BinaryOp::Sub, ..) => Some(self.linear(&[(left, 1), (right, -1)], 0)),
            (BinaryOp::Mul, Some(factor), _) => Some(self.linear(&[(right, factor)], 0)),
            (BinaryOp::Mul, _, Some(factor)) => Some(self.linear(&[(left, factor)], 0)),
            (BinaryOp::Mul, ..) if self.is_open_size(right) => Some(self.scale(left, right)),
            (BinaryOp::Mul, ..) if self.is_open_size(left) => Some(self.scale(right, left)),
            (BinaryOp::Div | BinaryOp::Rem, ..) if self.is_divisor(right) => {
                let divisor = self.as_monomial(right);
                Some(self.divide(op, left, &divisor))
            }
            // As arithmetic, these have bounds, and an index made with them can be solved for.
            (BinaryOp::Shl, _, Some(count @ 0..=60)) => Some(self.linear(&[(left, 1 << count)], 0)),
            (BinaryOp::Shr, _, Some(count @ 0..=60)) => Some(self.quotient(left, 1 << count)),
            (BinaryOp::BitAnd, _, Some(mask @ 0..LARGE)) if mask & (mask + 1) == 0 => {
                Some(self.remainder(left, mask + 1))
            }
            (BinaryOp::BitAnd, Some(_), None) => Some(self.binary(op, right, left)),
            (BinaryOp::Min | BinaryOp::Max, ..) => {
                let mut orders = [[left, right], [right, left]].into_iter();
                let order = orders.find(|&[low, high]| self.is_below(low, 0, high))?;
                Some(order[usize::from(op == BinaryOp::Max)])
            }
            _ if op.is_comparison() && a.is_exact() && b.is_exact() => {
                self.compare(op, left, right)
            }
            _ => None,
        }
    }

    /// Decides a comparison by bounds, or gives an ordering the canonical form `0 <= slack`.
    fn compare(&mut self, op: BinaryOp, left: Expr, right: Expr) -> Option<Expr> {
        let slack = self.linear(&[(right, 1), (left, -1)], -i64::from(op == BinaryOp::Lt));
        let Interval { min, max } = self.bounds(slack);
        if matches!(op, BinaryOp::Eq | BinaryOp::Ne) {
            let (equal, different) = (min == 0 && max == 0, min > 0 || max < 0);
            return (equal || different).then(|| self.bool(equal == (op == BinaryOp::Eq)));
        }
        if min >= 0 || max < 0 {
            return Some(self.bool(min >= 0));
        }
        let zero = self.int(0);
        if self.is_never_negative(slack) {
            return Some(self.bool(true));
        }
        if self.is_below(slack, 1, zero) {
            return Some(self.bool(false));
        }
        Some(self.intern(Node::Binary(BinaryOp::Le, zero, slack)))
    }

    fn bool_binary(&mut self, op: BinaryOp, left: Expr, right: Expr) -> Option<Expr> {
        let neutral = match op {
            BinaryOp::And => true,
            BinaryOp::Or => false,
            _ => {
                let (left, right) =
                    (self.convert(DType::I64, left), self.convert(DType::I64, right));
                return Some(self.binary(op, left, right));
            }
        };
        let parts = self.operands(op, left);
        let opposite = self.not(right);
        if self.is(left, neutral) || self.is(right, !neutral) {
            Some(right)
        } else if self.is(right, neutral) || self.is(left, !neutral) || parts.contains(&right) {
            Some(left)
        } else {
            parts.contains(&opposite).then(|| self.bool(!neutral))
        }
    }

    pub fn select(&mut self, condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        match *self.node(condition) {
            Node::Const(truth) => return if truth.truth() { then } else { otherwise },
            Node::Unary(UnaryOp::Not, inner) => return self.select(inner, otherwise, then),
            _ => {}
        }
        let decided =
            |branch, taken| match *self.node(branch) {
                Node::Select { condition: inner, then, otherwise } if inner == condition => {
                    if taken { then } else { otherwise }
                }
                _ => branch,
            };
        let (then, otherwise) = (decided(then, true), decided(otherwise, false));
        if then == otherwise {
            then
        } else {
            self.intern(Node::Select { condition, then, otherwise })
        }
    }

    /// `value` where `guard` holds, and zero elsewhere.
    pub fn guarded(&mut self, guard: Expr, value: Expr) -> Expr {
        let zero = self.zero(self.kind(value));
        self.select(guard, value, zero)
    }

    /// The leaves of a tree of one operation, left to right.
    pub fn operands(&self, op: BinaryOp, root: Expr) -> Vec<Expr> {
        // Sharing can make a small graph a huge tree, so the rest stays whole past this many.
        const MOST: usize = 64;
        let (mut leaves, mut pending) = (Vec::new(), vec![root]);
        while let Some(expr) = pending.pop() {
            match *self.node(expr) {
                Node::Binary(found, left, right)
                    if found == op && leaves.len() + pending.len() < MOST =>
                {
                    pending.extend([right, left]);
                }
                _ => leaves.push(expr),
            }
        }
        leaves
    }

    /// The conditions that must all hold for `guard` to.
    pub fn conjuncts(&self, guard: Expr) -> Vec<Expr> {
        if self.is(guard, true) { Vec::new() } else { self.operands(BinaryOp::And, guard) }
    }

    pub fn all(&mut self, conditions: impl IntoIterator<Item = Expr>) -> Expr {
        let always = self.bool(true);
        conditions.into_iter().fold(always, |all, condition| self.and(all, condition))
    }

    /// Whether `0 <= index < extent`.
    pub fn in_range(&mut self, index: Expr, extent: Expr) -> Expr {
        if matches!(*self.node(index), Node::Var { extent: own, .. } if own == extent) {
            return self.bool(true);
        }
        let zero = self.int(0);
        let (above, below) = (self.binary(BinaryOp::Le, zero, index), self.less(index, extent));
        self.and(above, below)
    }

    /// Whether `indices` name an element of an array with these extents.
    pub fn inside(&mut self, indices: &[Expr], extents: &[Expr]) -> Expr {
        let each: Vec<_> = indices
            .iter()
            .zip(extents)
            .map(|(&index, &extent)| self.in_range(index, extent))
            .collect();
        self.all(each)
    }

    pub fn not(&mut self, value: Expr) -> Expr {
        self.unary(UnaryOp::Not, value)
    }
}

/// Declares a shorthand for each binary operation that the compiler builds often.
macro_rules! shorthands {
    ($($name:ident = $op:ident),*) => {
        impl Exprs {$(
            pub fn $name(&mut self, left: Expr, right: Expr) -> Expr {
                self.binary(BinaryOp::$op, left, right)
            }
        )*}
    };
}
shorthands!(add = Add, sub = Sub, mul = Mul, div = Div, less = Lt, equal = Eq, and = And, or = Or);
