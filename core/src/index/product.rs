//! The gradient of a product: for each factor, the product of all the others.
//!
//! Dividing the factor out would fail at 0, at infinity and where the whole product is out of range. So
//! the factors are the leaves of a tree, and a leaf's others are the siblings of each node above it.

use super::{ArrayId, Axis, Expr, Formula, Statement};
use crate::base::{BinaryOp, ReduceOp};

/// The children of a node. Each is multiplied in once for each of its siblings.
const CHILDREN: i64 = 8;

impl Formula {
    /// The product of all factors of `statement` but the one at each of its points.
    pub(super) fn product_of_others(&mut self, statement: &Statement) -> Expr {
        let (rank, mut vars) = (self.rank(statement.target), self.vars(&statement.axes));
        let (kept, folded) = statement.axes.split_at(rank);
        let exprs = &mut self.exprs;
        let (mut count, mut place, one) = (exprs.int(1), exprs.int(0), exprs.float(1.0));
        for (axis, var) in folded.iter().zip(vars.split_off(rank)) {
            let before = exprs.mul(place, axis.extent);
            (count, place) = (exprs.mul(count, axis.extent), exprs.add(before, var));
        }
        let (mut rest, mut point) = (exprs.var(rank, count), vars.clone());
        for (position, axis) in folded.iter().enumerate().rev() {
            let digit = exprs.binary(BinaryOp::Rem, rest, axis.extent);
            point.insert(rank, if position == 0 { rest } else { digit });
            rest = exprs.div(rest, axis.extent);
        }
        let factor = exprs.select(statement.guard, statement.value, one);
        let factor = exprs.substitute(factor, &point);
        let axes = [kept, &[Axis { name: "", extent: count }]].concat();
        let factors = self.define_or_reuse("factors", axes.clone(), factor);
        let others = self.others_in_row(factors, axes);
        self.load(others, &[&vars[..], &[place]].concat())
    }

    /// For each element of `factors`, the product of the others along the last of its `axes`.
    fn others_in_row(&mut self, factors: ArrayId, axes: Vec<Axis>) -> ArrayId {
        let (last, count) = (axes.len() - 1, axes[axes.len() - 1].extent);
        if !self.exprs.is_size(count) || self.exprs.bounds(count).max <= CHILDREN {
            return self
                .product_in_group(factors, &axes, count, |_, own, other| (other, Some(own)));
        }
        let (mut fewer, size) = (axes.clone(), self.exprs.int(CHILDREN));
        fewer[last].extent = self.exprs.parts(count, size);
        let parents = self.product_in_group(factors, &fewer, size, |formula, own, child| {
            (formula.exprs.linear(&[(own, CHILDREN), (child, 1)], 0), None)
        });
        let cousins = self.others_in_row(parents, fewer);
        let siblings = self.product_in_group(factors, &axes, size, |formula, own, child| {
            let parent = formula.exprs.quotient(own, CHILDREN);
            (formula.exprs.linear(&[(parent, CHILDREN), (child, 1)], 0), Some(own))
        });
        let mut parent = self.vars(&axes);
        parent[last] = self.exprs.quotient(parent[last], CHILDREN);
        let (near, far) = (self.load_in_place(siblings), self.load(cousins, &parent));
        let others = self.exprs.mul(near, far);
        self.define("others", axes, others)
    }

    /// An array over `axes` of products of `size` factors each. Given the last of those axes and the number
    /// of a factor, `member` gives its place in the row, and any place to leave out.
    fn product_in_group(
        &mut self,
        factors: ArrayId,
        axes: &[Axis],
        size: Expr,
        member: impl FnOnce(&mut Self, Expr, Expr) -> (Expr, Option<Expr>),
    ) -> ArrayId {
        let (last, all) = (axes.len() - 1, [axes, &[Axis { name: "", extent: size }]].concat());
        let vars = self.vars(&all);
        let (place, left_out) = member(self, vars[last], vars[last + 1]);
        let element = [&vars[..last], &[place]].concat();
        let (mut guard, factor) = (self.inside(factors, &element), self.load(factors, &element));
        if let Some(left_out) = left_out {
            let is_other = self.exprs.binary(BinaryOp::Ne, place, left_out);
            guard = self.exprs.and(guard, is_other);
        }
        self.reduce("others", ReduceOp::Prod, all, axes.len(), guard, factor)
    }
}
