//! Scalar expressions, stored once each in an arena.
//!
//! Equal expressions have equal ids, so sharing is free and comparison is one instruction. Every
//! expression is pure and total: a read outside its array gives zero, and so does an integer
//! division by zero. Whatever must be an error is a separate check statement.

use std::hash::{Hash, Hasher};
use std::ops::{BitAnd, BitOr};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::bounds::Interval;
use super::{ArrayId, Sum};
use crate::base::{BinaryOp, DType, IdVec, Kind, Scalar, UnaryOp, define_id};

define_id! {
    /// An expression of one [`Exprs`].
    Expr
}

/// One operation, over expressions that were made before it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Const(Scalar),
    /// One of the sizes that a launch is given.
    Parameter {
        index: usize,
        bounds: Interval,
    },
    /// The index along one axis of the enclosing statement, from 0 up to `extent`.
    Var {
        position: usize,
        extent: Expr,
    },
    Load {
        array: ArrayId,
        dtype: DType,
        indices: SmallVec<[Expr; 4]>,
    },
    /// Integer addition, and multiplication by constants, in canonical form.
    Sum(Sum),
    Unary(UnaryOp, Expr),
    Binary(BinaryOp, Expr, Expr),
    Select {
        condition: Expr,
        then: Expr,
        otherwise: Expr,
    },
    /// The value as it would be after a store to this type.
    Convert(DType, Expr),
    /// The same value, which passes no gradient.
    Detach(Expr),
}

impl Node {
    pub fn children(&self) -> SmallVec<[Expr; 4]> {
        match *self {
            Self::Const(_) | Self::Parameter { .. } | Self::Var { .. } => SmallVec::new(),
            Self::Load { ref indices, .. } => SmallVec::from_slice(indices),
            Self::Sum(ref sum) => sum.terms.iter().map(|&(term, _)| term).collect(),
            Self::Unary(_, value) | Self::Convert(_, value) | Self::Detach(value) => {
                SmallVec::from_slice(&[value])
            }
            Self::Binary(_, left, right) => SmallVec::from_slice(&[left, right]),
            Self::Select { condition, then, otherwise } => {
                SmallVec::from_slice(&[condition, then, otherwise])
            }
        }
    }

    /// The same operation on other operands. A variable's extent is no operand.
    pub fn map(self, mut replace: impl FnMut(Expr) -> Expr) -> Self {
        match self {
            Self::Const(_) | Self::Parameter { .. } | Self::Var { .. } => self,
            Self::Load { array, dtype, indices } => {
                Self::Load { array, dtype, indices: indices.into_iter().map(replace).collect() }
            }
            Self::Sum(mut sum) => {
                sum.terms.iter_mut().for_each(|(term, _)| *term = replace(*term));
                Self::Sum(sum)
            }
            Self::Unary(op, value) => Self::Unary(op, replace(value)),
            Self::Binary(op, left, right) => Self::Binary(op, replace(left), replace(right)),
            Self::Select { condition, then, otherwise } => Self::Select {
                condition: replace(condition),
                then: replace(then),
                otherwise: replace(otherwise),
            },
            Self::Convert(dtype, value) => Self::Convert(dtype, replace(value)),
            Self::Detach(value) => Self::Detach(replace(value)),
        }
    }
}

/// A set of variables, by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VarSet(u128);

impl VarSet {
    /// The most axes that one statement may have. The other positions are working room.
    pub const MAX_AXES: usize = 2 * crate::base::MAX_RANK;

    pub fn of(position: usize) -> Self {
        Self(1 << position)
    }

    pub fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..(u128::BITS - self.0.leading_zeros()) as usize).filter(move |&at| self.contains(at))
    }
}

impl BitOr for VarSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for VarSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl FromIterator<usize> for VarSet {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        positions.into_iter().map(Self::of).fold(Self::default(), BitOr::bitor)
    }
}

/// A node, and what follows from it.
#[derive(Clone, Debug)]
struct Entry {
    node: Node,
    kind: Kind,
    vars: VarSet,
    reads_memory: bool,
    is_symbolic: bool,
    depth: u32,
    bounds: Interval,
}

/// The results of one rewrite so far, which keep it linear in a graph with sharing.
pub type Memo = FxHashMap<Expr, Expr>;

/// The arena. Its constructors, in `simplify` and `integer`, simplify as they build.
#[derive(Clone, Debug, Default)]
pub struct Exprs {
    entries: IdVec<Expr, Entry>,
    ids: FxHashMap<Node, Expr>,
    /// Whether floats are computed in f64.
    is_double: bool,
    /// What `prove` has found of some expressions.
    pub(super) proofs: FxHashMap<Expr, bool>,
    /// The integers that each of some conditions shows not to be negative.
    pub(super) slacks: FxHashMap<Expr, Vec<Expr>>,
}

/// Arenas are equal if they were filled in the same order.
impl PartialEq for Exprs {
    fn eq(&self, other: &Self) -> bool {
        self.is_double == other.is_double && self.nodes().eq(other.nodes())
    }
}

impl Eq for Exprs {}

impl Hash for Exprs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nodes().for_each(|node| node.hash(state));
    }
}

impl Exprs {
    /// The type of all arithmetic on floats, and so of constants and temporaries: f32 or f64.
    pub fn precision(&self) -> DType {
        if self.is_double { DType::F64 } else { DType::F32 }
    }

    /// The largest finite float of that type.
    pub fn largest_float(&self) -> f64 {
        if self.is_double { f64::MAX } else { f32::MAX.into() }
    }

    /// It holds for the expressions that are made or rewritten from now on.
    pub fn set_precision(&mut self, precision: DType) {
        self.is_double = precision == DType::F64;
    }

    /// The type in which `expr` is computed.
    pub fn dtype(&self, expr: Expr) -> DType {
        self.kind(expr).dtype(self.precision())
    }

    /// Whether `expr` reads floats that have the full precision.
    pub fn is_full_load(&self, expr: Expr) -> bool {
        matches!(*self.node(expr), Node::Load { dtype, .. } if dtype == self.precision())
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.entries.iter().map(|(_, entry)| &entry.node)
    }

    /// The size parameters, each with its number, in order of appearance.
    pub fn parameters(&self) -> impl Iterator<Item = (usize, Expr)> {
        self.entries.iter().filter_map(|(expr, entry)| match entry.node {
            Node::Parameter { index, .. } => Some((index, expr)),
            _ => None,
        })
    }

    /// Numbers the size parameters in order of appearance, and returns the numbers that they had.
    pub fn renumber_parameters(&mut self) -> Vec<usize> {
        let (numbers, parameters): (Vec<_>, Vec<_>) = self.parameters().unzip();
        parameters.iter().for_each(|&expr| _ = self.ids.remove(&self.entries[expr].node));
        for (index, expr) in parameters.into_iter().enumerate() {
            let entry = &mut self.entries[expr];
            entry.node = Node::Parameter { index, bounds: entry.bounds };
            self.ids.insert(entry.node.clone(), expr);
        }
        numbers
    }

    /// Stores `node` exactly as it is, unless it is a size that can have only one value.
    pub(super) fn intern(&mut self, node: Node) -> Expr {
        if let Some(&expr) = self.ids.get(&node) {
            return expr;
        }
        let kind = match &node {
            Node::Const(value) => value.kind(),
            Node::Parameter { .. } | Node::Var { .. } | Node::Sum(_) => Kind::Int,
            Node::Load { dtype, .. } | Node::Convert(dtype, _) => dtype.kind(),
            Node::Unary(UnaryOp::IsNan, _) => Kind::Bool,
            Node::Binary(op, ..) if op.is_comparison() => Kind::Bool,
            Node::Binary(BinaryOp::Random, ..) => Kind::Float,
            Node::Unary(_, value) | Node::Binary(_, value, _) | Node::Detach(value) => {
                self.kind(*value)
            }
            Node::Select { then, .. } => self.kind(*then),
        };
        let children = node.children();
        let vars = match node {
            Node::Var { position, .. } => VarSet::of(position),
            _ => self.vars_of(&children),
        };
        let reads_memory = matches!(node, Node::Load { .. })
            || children.iter().any(|&child| self.reads_memory(child));
        let bounds = if kind == Kind::Float { Interval::ALL } else { self.bounds_of(&node, kind) };
        let is_symbolic = match node {
            Node::Parameter { .. } => true,
            Node::Var { extent, .. } => self.is_symbolic(extent),
            _ => children.iter().any(|&child| self.is_symbolic(child)),
        };
        if is_symbolic && kind == Kind::Int && bounds.min == bounds.max && !reads_memory {
            return self.int(bounds.min);
        }
        let depth = 1 + children.iter().map(|&child| self.depth(child)).max().unwrap_or(0);
        let expr = self.entries.push(Entry {
            node: node.clone(),
            kind,
            vars,
            reads_memory,
            is_symbolic,
            depth,
            bounds,
        });
        self.ids.insert(node, expr);
        expr
    }

    pub fn node(&self, expr: Expr) -> &Node {
        &self.entries[expr].node
    }

    pub fn kind(&self, expr: Expr) -> Kind {
        self.entries[expr].kind
    }

    /// The variables that `expr` depends on.
    pub fn vars(&self, expr: Expr) -> VarSet {
        self.entries[expr].vars
    }

    pub fn vars_of(&self, exprs: &[Expr]) -> VarSet {
        exprs.iter().fold(VarSet::default(), |vars, &expr| vars | self.vars(expr))
    }

    pub fn reads_memory(&self, expr: Expr) -> bool {
        self.entries[expr].reads_memory
    }

    /// Whether a size parameter is in `expr`, or in the extent of one of its variables.
    pub fn is_symbolic(&self, expr: Expr) -> bool {
        self.entries[expr].is_symbolic
    }

    /// How many nodes are on the longest path down from `expr`, and so how deep a rewrite recurses.
    pub fn depth(&self, expr: Expr) -> u32 {
        self.entries[expr].depth
    }

    /// The values that an integer or bool can take.
    pub fn bounds(&self, expr: Expr) -> Interval {
        self.entries[expr].bounds
    }

    pub fn as_const(&self, expr: Expr) -> Option<Scalar> {
        if let Node::Const(value) = self.node(expr) { Some(*value) } else { None }
    }

    pub fn as_int(&self, expr: Expr) -> Option<i64> {
        if let Node::Const(Scalar::Int(value)) = self.node(expr) { Some(*value) } else { None }
    }

    /// The position of `expr`, if it is a bare variable.
    pub fn as_var(&self, expr: Expr) -> Option<usize> {
        if let Node::Var { position, .. } = self.node(expr) { Some(*position) } else { None }
    }

    pub fn is(&self, expr: Expr, truth: bool) -> bool {
        self.as_const(expr) == Some(Scalar::Bool(truth))
    }

    /// Everything under `roots`, once each, operands before their users.
    pub fn reachable(&self, roots: &[Expr]) -> Vec<Expr> {
        /// Most statements have fewer nodes, and growing would cost more than the walk.
        const USUAL: usize = 64;
        let mut seen = FxHashSet::with_capacity_and_hasher(USUAL, Default::default());
        let mut order = Vec::with_capacity(USUAL);
        let mut pending =
            SmallVec::<[_; USUAL]>::from_iter(roots.iter().rev().map(|&root| (root, false)));
        while let Some((expr, expanded)) = pending.pop() {
            if expanded {
                order.push(expr);
            } else if seen.insert(expr) {
                pending.push((expr, true));
                pending.extend(
                    self.node(expr).children().into_iter().rev().map(|child| (child, false)),
                );
            }
        }
        order
    }

    /// Roughly how many simple instructions the node itself takes. Index arithmetic counts as free,
    /// since most of it leaves the inner loop.
    pub fn cost(&self, expr: Expr) -> usize {
        use UnaryOp::{Abs, Ceil, Floor, IsNan, Neg, Not, Round, Rsqrt, Sqrt};
        match self.node(expr) {
            Node::Binary(BinaryOp::Random | BinaryOp::Pow | BinaryOp::Atan2, ..) => 24,
            _ if !self.reads_memory(expr) => 0,
            Node::Load { indices, .. } if indices.iter().any(|&index| self.reads_memory(index)) => {
                2
            }
            Node::Load { .. } | Node::Detach(_) => 0,
            _ if self.as_scaled(expr).is_some() => 1,
            &Node::Binary(BinaryOp::Div, _, root) if self.is_root_of_size(root) => 1,
            Node::Binary(BinaryOp::Rem, ..) if self.kind(expr) == Kind::Float => 24,
            Node::Binary(BinaryOp::Div | BinaryOp::Rem, ..) | Node::Unary(Sqrt | Rsqrt, _) => 4,
            Node::Unary(op, _) if !matches!(op, Neg | Not | Abs | Floor | Ceil | Round | IsNan) => {
                12
            }
            _ => 1,
        }
    }

    /// Whether `expr` is like `sqrt(float(D))`. A division by it is written as a product.
    pub fn is_root_of_size(&self, expr: Expr) -> bool {
        let Node::Unary(UnaryOp::Sqrt, square) = *self.node(expr) else { return false };
        matches!(*self.node(square), Node::Convert(_, size) if self.is_divisor(size))
    }

    /// The cost of all distinct nodes under `roots`.
    pub fn work(&self, roots: &[Expr]) -> usize {
        self.reachable(roots).into_iter().map(|node| self.cost(node)).sum()
    }

    /// The distinct reads under `roots`.
    pub fn loads(&self, roots: &[Expr]) -> Vec<(ArrayId, SmallVec<[Expr; 4]>)> {
        let load = |expr| match self.node(expr) {
            Node::Load { array, indices, .. } => Some((*array, indices.clone())),
            _ => None,
        };
        self.reachable(roots).into_iter().filter_map(load).collect()
    }

    /// Rebuilds `root` from the leaves up. `replace` sees each node with its operands already
    /// rewritten, and may give something else in its place.
    pub fn rewrite(
        &mut self,
        root: Expr,
        memo: &mut Memo,
        replace: &mut impl FnMut(&mut Self, &Node) -> Option<Expr>,
    ) -> Expr {
        if let Some(&done) = memo.get(&root) {
            return done;
        }
        let node = self.node(root).clone().map(|child| self.rewrite(child, memo, replace));
        let result = match replace(self, &node) {
            Some(replacement) => replacement,
            None if &node == self.node(root) => root,
            None => self.make(node),
        };
        memo.insert(root, result);
        result
    }

    /// `root` with each variable replaced, all at once, by the value at its position, if any.
    pub fn substitute(&mut self, root: Expr, values: &[Expr]) -> Expr {
        self.substitute_with(root, |position| values.get(position).copied())
    }

    pub fn substitute_with(&mut self, root: Expr, value: impl Fn(usize) -> Option<Expr>) -> Expr {
        self.rewrite(root, &mut Memo::default(), &mut |_, node| match node {
            Node::Var { position, .. } => value(*position),
            _ => None,
        })
    }

    /// Copies `root` here from another arena, as [`Self::rewrite`] would within one.
    pub fn import(
        &mut self,
        source: &Self,
        root: Expr,
        memo: &mut Memo,
        replace: &mut impl FnMut(&mut Self, &Node) -> Option<Expr>,
    ) -> Expr {
        if let Some(&done) = memo.get(&root) {
            return done;
        }
        let node = match source.node(root).clone() {
            Node::Var { position, extent } => {
                Node::Var { position, extent: self.import(source, extent, memo, replace) }
            }
            node => node.map(|child| self.import(source, child, memo, replace)),
        };
        let result = replace(self, &node).unwrap_or_else(|| self.make(node));
        memo.insert(root, result);
        result
    }
}
