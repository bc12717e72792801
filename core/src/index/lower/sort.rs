//! Lifts `argsort(|n| key)[place]` into a statement that finds only as many places as are read.

use super::{Lowering, Scope};
use crate::base::{BinaryOp, DType, Result};
use crate::index::{Action, Axis, Expr, Fault, Statement, VarSet};
use crate::task::syntax::{Binder, Term};

impl Lowering {
    /// One index is reported as the body sees it, and several are counted in row-major order.
    pub(super) fn sorted(
        &mut self,
        descending: bool,
        binders: &[Binder],
        [key, place]: [&Term; 2],
        outer: &Scope,
    ) -> Result<Expr> {
        let (inner, origins) = self.bind(binders, key, outer)?;
        let (key, place) = (self.term(key, &inner)?, self.integer(place, outer)?);
        let (key, count) = (self.number(key), self.count(outer, &inner));
        let exists = self.formula.exprs.in_range(place, count);
        let fault = Fault::new("an `argsort` has too few elements for the index ", "");
        self.check(exists, place, fault, outer);

        let (conditions, first) = (self.range_conditions(outer, &inner), outer.axes.len());
        let (formula, own) = (&mut self.formula, &inner.axes[first..]);
        let (exprs, shape) = (&mut formula.exprs, Vec::from_iter(own.iter().map(|it| it.extent)));
        let (guard, len) = (exprs.all(conditions), exprs.product(&shape));
        let (flat, zero) = (exprs.var(first, len), exprs.int(0));
        if exprs.as_int(len) == Some(0) {
            return Ok(zero);
        }
        let digits = if own.len() == 1 { vec![flat] } else { exprs.unflatten(flat, &shape) };
        let roots = [guard, key]
            .map(|root| exprs.substitute_with(root, |at| Some(digits[at.checked_sub(first)?])));
        // Axes of extent 1 are kept, so that the result can have the very shape of what it defines.
        let used = exprs.vars_of(&roots);
        let is_kept =
            |&at: &usize| used.contains(at) || exprs.as_int(outer.axes[at].extent) == Some(1);
        let kept = VarSet::from_iter((0..first).filter(is_kept));
        let name = own.first().map_or("", |axis| axis.name);
        let all = [&outer.axes[..], &[Axis { name, extent: len }]].concat();
        let (axes, roots) = formula.over_only(&all, kept.iter().chain([first]), &roots);

        let mut extents = Vec::from_iter(axes.iter().map(|axis| axis.extent));
        extents[axes.len() - 1] = self.places_up_to(place, len);
        let (name, formula) = (self.helper_name(), &mut self.formula);
        let (target, action) =
            (formula.declare(&name, DType::I64, extents), Action::Sort { descending });
        formula.statements.push(Statement {
            target,
            axes,
            action,
            guard: roots[0],
            value: roots[1],
        });

        let row = kept.iter().map(|at| formula.exprs.var(at, outer.axes[at].extent));
        let indices = Vec::from_iter(row.chain([place]));
        let (mut index, exprs) = (formula.load(target, &indices), &mut formula.exprs);
        if !self.is_for_print {
            // This changes nothing, but spares a read at that index its check.
            let (last, raised) =
                (exprs.linear(&[(len, 1)], -1), exprs.binary(BinaryOp::Max, index, zero));
            index = exprs.binary(BinaryOp::Min, raised, last);
        }
        Ok(if let [origin] = origins[..] { exprs.add(index, origin) } else { index })
    }

    /// How many of `len` places there must be for `place` to find its own.
    fn places_up_to(&mut self, place: Expr, len: Expr) -> Expr {
        let exprs = &mut self.formula.exprs;
        if self.is_for_print || exprs.bounds(place).max >= exprs.bounds(len).max {
            return len;
        }
        let ([_, last], zero) = (exprs.ends(place), exprs.int(0));
        let count = exprs.linear(&[(last, 1)], 1);
        let count = exprs.binary(BinaryOp::Max, count, zero);
        exprs.binary(BinaryOp::Min, count, len)
    }
}
