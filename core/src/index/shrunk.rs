//! Sums at a size that cannot overflow, where a plain copy of their statement would not do.

use rustc_hash::FxHashMap;

use super::{Action, ArrayId, Contraction, Expr, Formula, Node, Statement, VarSet};
use super::{combine, exact_type, factors};
use crate::base::{BinaryOp, DType, Kind, ReduceOp, UnaryOp};

/// Four billion finite terms do not overflow once they are this much smaller.
pub(super) const SHRINK: f64 = 1.0 / (1u64 << 32) as f64;

impl Formula {
    /// Appends `statement` times [`SHRINK`], if it is a running sum or selects from one.
    pub(super) fn shrunk_running_sum(&mut self, statement: &Statement) -> Option<ArrayId> {
        let runs = |it: &Statement| {
            it.action == Action::Recur
                && matches!(self.exprs.node(it.value), Node::Binary(BinaryOp::Add, ..))
        };
        let selects = match *self.exprs.node(statement.value) {
            Node::Select { then, .. } if statement.action == Action::Define => {
                self.statement_read_by(then).is_some_and(runs)
            }
            _ => false,
        };
        (runs(statement) || selects).then(|| self.shrunk(statement))
    }

    fn statement_read_by(&self, read: Expr) -> Option<&Statement> {
        let Node::Load { array, .. } = *self.exprs.node(read) else { return None };
        self.statements.iter().rfind(|statement| statement.target == array)
    }

    fn shrunk(&mut self, plain: &Statement) -> ArrayId {
        let like = self.arrays[plain.target].clone();
        let target = self.declare(&format!("{}.shrunk", like.name), like.dtype, like.extents);
        let (shrink, mut known) = (self.exprs.float(SHRINK), FxHashMap::default());
        let value = match plain.action {
            Action::Reduce(_) => self.exprs.mul(plain.value, shrink),
            _ => self.shrunk_term(plain.value, [plain.target, target], &mut known),
        };
        self.statements.push(Statement { target, value, ..plain.clone() });
        target
    }

    /// `term` of the statement of `own`, with the shrinking moved into the sums that it adds.
    fn shrunk_term(
        &mut self,
        term: Expr,
        arrays @ [own, twin]: [ArrayId; 2],
        known: &mut FxHashMap<Expr, Expr>,
    ) -> Expr {
        if let Some(&shrunk) = known.get(&term) {
            return shrunk;
        }
        let inner = self.statement_read_by(term).cloned().filter(|inner| match inner.action {
            Action::Reduce(ReduceOp::Sum) => Contraction::of_statement(self, inner).is_none(),
            _ => inner.action == Action::Recur,
        });
        let shrunk = match (self.exprs.node(term).clone(), inner) {
            (Node::Load { array, indices, .. }, _) if array == own => self.load(twin, &indices),
            (Node::Load { indices, .. }, Some(inner)) => {
                let inner = self.shrunk(&inner);
                self.load(inner, &indices)
            }
            (Node::Binary(BinaryOp::Add, a, b), _) => {
                let [a, b] = [a, b].map(|it| self.shrunk_term(it, arrays, known));
                self.exprs.add(a, b)
            }
            (Node::Select { condition, then, otherwise }, _) => {
                let [a, b] = [then, otherwise].map(|it| self.shrunk_term(it, arrays, known));
                self.exprs.select(condition, a, b)
            }
            _ => {
                let shrink = self.exprs.float(SHRINK);
                self.exprs.mul(term, shrink)
            }
        };
        *known.entry(term).or_insert(shrunk)
    }

    /// Appends the matrix product `plain`, with each factor shrunk in the rows where it is huge. Returns its target, and
    /// those rows as conditions on its axes. Elsewhere it has the bits of `plain`, and no tiny value is lost.
    pub(super) fn with_tame_factors(&mut self, plain: &Statement) -> (ArrayId, Vec<Expr>) {
        let (rank, mut parts) = (self.rank(plain.target), factors(&mut self.exprs, plain));
        let (kept, vars) = (VarSet::from_iter(0..rank), self.vars(&plain.axes));
        let name = self.arrays[plain.target].name.clone();
        let may_be_huge = |&at: &usize| {
            let (exprs, part) = (&self.exprs, parts[at]);
            exprs.kind(part) == Kind::Float
                && !exprs.vars(part).without(kept).is_empty()
                && exact_type(exprs, part) != DType::F16
        };
        let factors = Vec::from_iter((0..parts.len()).filter(may_be_huge));
        // Below this, the product of all leaves room for as many terms as shrinking does.
        let huge = (self.exprs.largest_float() * SHRINK).powf(1.0 / factors.len() as f64);
        let [huge, shrink, infinity] = [huge, SHRINK, f64::INFINITY].map(|it| self.exprs.float(it));
        let mut are_shrunk = Vec::new();
        for at in factors {
            let (exprs, factor) = (&mut self.exprs, parts[at]);
            let (used, size) = (exprs.vars(factor), exprs.unary(UnaryOp::Abs, factor));
            let is_finite = exprs.less(size, infinity);
            let roots = [exprs.bool(true), exprs.guarded(is_finite, size)];
            let (axes, roots) = self.over_only(&plain.axes, used.iter(), &roots);
            let row = Vec::from_iter((used & kept).iter().map(|axis| vars[axis]));
            let name = format!("{name}.largest");
            let largest = self.reduce(&name, ReduceOp::Max, axes, row.len(), roots[0], roots[1]);
            let largest = self.load(largest, &row);
            let (is_huge, small) = (self.exprs.less(huge, largest), self.exprs.mul(factor, shrink));
            parts[at] = self.exprs.select(is_huge, small, factor);
            are_shrunk.push(is_huge);
        }
        let (guard, value) = combine(&mut self.exprs, &parts);
        (self.reduce(&name, ReduceOp::Sum, plain.axes.clone(), rank, guard, value), are_shrunk)
    }
}
