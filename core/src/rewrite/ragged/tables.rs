//! Small arrays of integers from which the ends of walks come.
//!
//! Each function takes expressions over some `axes`, adds statements unless it has added the same before, and
//! returns a read of their result in the same terms.

use super::Walker;
use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{Action, Axis, Expr, Exprs, Interval, Statement, VarSet};

/// What makes two tables the same: an action, extents, and expressions over those.
pub type Signature = (Action, Vec<Expr>, Vec<Expr>);

pub fn clamp(exprs: &mut Exprs, value: Expr, [least, most]: [Expr; 2]) -> Expr {
    let raised = exprs.binary(BinaryOp::Max, value, least);
    exprs.binary(BinaryOp::Min, raised, most)
}

pub fn unnamed(extent: Expr) -> Axis {
    Axis { name: "", extent }
}

pub fn replace(exprs: &mut Exprs, root: Expr, position: usize, value: Expr) -> Expr {
    exprs.substitute_with(root, |at| (at == position).then_some(value))
}

/// A binary search, written out, for [`Walker::count_below`].
pub fn bisect(
    exprs: &mut Exprs,
    (axes, along): (&[Axis], usize),
    rising: Expr,
    (op, key): (BinaryOp, Expr),
) -> Expr {
    let (mut count, extent) = (exprs.int(0), axes[along].extent);
    for bit in (0..=exprs.most(extent).ilog2()).rev() {
        let more = exprs.linear(&[(count, 1)], 1 << bit);
        let more = exprs.binary(BinaryOp::Min, more, extent);
        let last = exprs.linear(&[(more, 1)], -1);
        let found = replace(exprs, rising, along, last);
        let is_below = exprs.binary(op, found, key);
        count = exprs.select(is_below, more, count);
    }
    count
}

impl Walker<'_> {
    /// `make` is given the axes that `roots` use, those of `last` last, and `roots` in terms of them. It returns an
    /// expression in the same terms.
    fn table(
        &mut self,
        action: Action,
        (axes, last): (&[Axis], VarSet),
        roots: &[Expr],
        make: impl FnOnce(&mut Self, Vec<Axis>, &[Expr]) -> Expr,
    ) -> Expr {
        let formula = self.formula();
        let order = formula.exprs.vars_of(roots).without(last).iter().chain(last.iter());
        let (own, roots) = formula.over_only(axes, order.clone(), roots);
        let outer = Vec::from_iter(order.map(|at| formula.exprs.var(at, axes[at].extent)));
        let mut extents = Vec::from_iter(own.iter().map(|axis| axis.extent));
        extents.push(formula.exprs.int(last.iter().count() as i64));
        let signature = (action, extents, roots.clone());
        let result =
            self.tables.get(&signature).copied().unwrap_or_else(|| make(self, own, &roots));
        self.tables.insert(signature, result);
        self.formula().exprs.substitute(result, &outer)
    }

    fn narrowest(&mut self, value: Expr) -> DType {
        let fits = self.formula().exprs.bounds(value).within(Interval::of(DType::I32));
        if fits { DType::I32 } else { DType::I64 }
    }

    /// An integer, computed once for each point that it depends on.
    pub(super) fn stored(&mut self, name: &str, axes: &[Axis], value: Expr) -> Expr {
        self.table(Action::Define, (axes, VarSet::default()), &[value], |walker, axes, roots| {
            let dtype = walker.narrowest(roots[0]);
            let array = walker.formula().define_as(name, dtype, axes, roots[0]);
            walker.formula().load_in_place(array)
        })
    }

    pub(super) fn folded(
        &mut self,
        (name, op): (&str, ReduceOp),
        (axes, over): (&[Axis], VarSet),
        value: Expr,
    ) -> Expr {
        if over.is_empty() {
            return value;
        }
        self.table(Action::Reduce(op), (axes, over), &[value], |walker, axes, roots| {
            let (formula, kept) = (walker.formula(), axes.len() - over.iter().count());
            let always = formula.exprs.bool(true);
            let array = formula.reduce(name, op, axes, kept, always, roots[0]);
            formula.load_in_place(array)
        })
    }

    /// `value` folded over all points of one axis up to the current one. The result must fit `dtype`.
    pub(super) fn running(
        &mut self,
        (op, dtype): (ReduceOp, DType),
        (axes, along): (&[Axis], usize),
        value: Expr,
    ) -> Expr {
        /// A team of a GPU's threads takes so many steps, and other teams the other stretches.
        const STRETCH: usize = 256;
        let exprs = &mut self.formula().exprs;
        let (length, tag) = (exprs.most(axes[along].extent), exprs.int(op as i64));
        if length == 1 {
            return value;
        }
        let place = (axes, VarSet::of(along));
        self.table(Action::Recur, place, &[value, tag], |walker, mut axes, roots| {
            let (last, is_long) = (axes.len() - 1, walker.is_for_gpu() && length > 2 * STRETCH);
            let (formula, extent) = (walker.formula(), axes[last].extent);
            let mut vars = formula.vars(&axes);
            let (at, zero) = (vars[last], formula.exprs.int(0));
            let after = |exprs: &mut Exprs, step: Expr, earlier: Expr, own: Expr| {
                let (has_earlier, both) =
                    (exprs.less(zero, step), exprs.binary(op.step(), earlier, own));
                exprs.select(has_earlier, both, own)
            };
            if !is_long {
                let target =
                    formula.declare("running", dtype, axes.iter().map(|it| it.extent).collect());
                vars[last] = formula.exprs.linear(&[(at, 1)], -1);
                let (earlier, guard) = (formula.load(target, &vars), formula.exprs.bool(true));
                let value = after(&mut formula.exprs, at, earlier, roots[0]);
                formula.statements.push(Statement {
                    target,
                    axes,
                    action: Action::Recur,
                    guard,
                    value,
                });
                return formula.load_in_place(target);
            }
            let exprs = &mut formula.exprs;
            axes.splice(
                last..,
                [exprs.parts(extent, STRETCH), exprs.int(STRETCH as i64)].map(unnamed),
            );
            let digits = [last, last + 1].map(|at| exprs.var(at, axes[at].extent));
            let point = exprs.linear(&[(digits[0], STRETCH as i64), (digits[1], 1)], 0);
            let (value, end) =
                (replace(exprs, roots[0], last, point), exprs.int(STRETCH as i64 - 1));
            let within = walker.running((op, dtype), (&axes, last + 1), value);
            let whole = replace(&mut walker.formula().exprs, within, last + 1, end);
            let across = walker.running((op, dtype), (&axes, last), whole);

            let exprs = &mut walker.formula().exprs;
            let digits = [exprs.quotient(at, STRETCH as i64), exprs.remainder(at, STRETCH as i64)];
            let own = exprs.substitute_with(within, |at| Some(digits[at.checked_sub(last)?]));
            let before = exprs.linear(&[(digits[0], 1)], -1);
            let earlier = replace(exprs, across, last, before);
            after(exprs, digits[0], earlier, own)
        })
    }

    /// For how many points along one axis `rising`, which never falls along it, is `Lt` or `Le` the `key`.
    pub(super) fn count_below(
        &mut self,
        (axes, along): (&[Axis], usize),
        rising: Expr,
        (op, key): (BinaryOp, Expr),
    ) -> Expr {
        let exprs = &mut self.formula().exprs;
        let place = axes.len();
        let own = exprs.vars(key).without(exprs.vars(rising));
        let (Interval { min, max }, keys) =
            (exprs.bounds(key), own.iter().map(|at| exprs.most(axes[at].extent)));
        let is_dense = (1..2 * keys.product::<usize>() as u64).contains(&max.abs_diff(min))
            && exprs.bounds(rising).is_exact();
        if !is_dense {
            let count = bisect(exprs, (axes, along), rising, (op, key));
            return self.stored("found", axes, count);
        }
        // One table has the count for every key that there can be.
        let [least, most] = exprs.ends(key);
        let (extent, offset) = (exprs.linear(&[(most, 1), (least, -1)], 1), exprs.sub(key, least));
        let axes = [axes, &[unnamed(extent)]].concat();
        let (any, zero) = (exprs.var(place, extent), exprs.int(0));
        let passed = exprs.linear(&[(rising, 1), (least, -1)], (op == BinaryOp::Lt).into());
        let table = if self.is_for_gpu() {
            let count =
                bisect(&mut self.formula().exprs, (&axes, along), passed, (BinaryOp::Le, any));
            self.stored("found", &axes, count)
        } else {
            let passed = self.formula().exprs.binary(BinaryOp::Max, passed, zero);
            let marks = self.histogram((&axes, along), passed, any);
            self.running((ReduceOp::Sum, DType::I32), (&axes, place), marks)
        };
        let count = replace(&mut self.formula().exprs, table, place, offset);
        if self.formula().exprs.reads_memory(key) {
            self.stored("found", &axes, count)
        } else {
            count
        }
    }

    /// At how many points along one axis `value` is `bin`, which is the variable of a later axis.
    fn histogram(&mut self, (axes, along): (&[Axis], usize), value: Expr, bin: Expr) -> Expr {
        let action = Action::adding_at(&[]);
        self.table(action, (axes, VarSet::of(along)), &[value, bin], |walker, mut axes, roots| {
            let (formula, extents) =
                (walker.formula(), axes[..axes.len() - 1].iter().map(|it| it.extent));
            let target = formula.declare("marks", DType::I32, extents.collect());
            let mut indices = formula.vars(&formula.axes_of(target));
            let result = formula.load(target, &indices);
            // The bins are no axis of the scatter, which goes along `along` in their place.
            let (last, exprs) = (axes.len() - 2, &mut formula.exprs);
            axes.remove(last);
            let point = exprs.var(last, axes[last].extent);
            indices[last] = replace(exprs, roots[0], last + 1, point);
            let (guard, value) = (exprs.bool(true), exprs.int(1));
            let action = Action::adding_at(&indices);
            formula.statements.push(Statement { target, axes, action, guard, value });
            result
        })
    }

    /// The first point along one axis at which `value` is at least `key`.
    pub(super) fn first_reaching(
        &mut self,
        place: (&[Axis], usize),
        value: Expr,
        key: Expr,
    ) -> Expr {
        let dtype = self.narrowest(value);
        let highest = self.running((ReduceOp::Max, dtype), place, value);
        self.count_below(place, highest, (BinaryOp::Lt, key))
    }

    /// The point after the last at which `value` is at most `key`.
    pub(super) fn end_within(&mut self, place: (&[Axis], usize), value: Expr, key: Expr) -> Expr {
        let (dtype, (axes, along)) = (self.narrowest(value), place);
        let (exprs, extent) = (&mut self.formula().exprs, axes[along].extent);
        let at = exprs.var(along, extent);
        let mirrored = exprs.linear(&[(extent, 1), (at, -1)], -1);
        let backwards = replace(exprs, value, along, mirrored);
        let lowest = self.running((ReduceOp::Min, dtype), place, backwards);
        let lowest = replace(&mut self.formula().exprs, lowest, along, mirrored);
        self.count_below(place, lowest, (BinaryOp::Le, key))
    }
}
