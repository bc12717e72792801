//! Lifts each reduction out of its expression, into a statement of its own.

use super::{Lowering, Scope};
use crate::base::{BinaryOp, DType, Kind, ReduceOp, Result, UnaryOp};
use crate::index::records::Records;
use crate::index::{ArrayId, Axis, Expr, Exprs, Fault, Node, VarSet};
use crate::task::syntax::{Binder, Reduction, Term};

/// What makes two reductions of a body the same.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Fold {
    op: ReduceOp,
    extents: Vec<Expr>,
    kept: usize,
    range: Expr,
    value: Expr,
}

impl Lowering {
    pub(super) fn reduction(
        &mut self,
        reduction: Reduction,
        binders: &[Binder],
        body: &Term,
        outer: &Scope,
    ) -> Result<Expr> {
        let (inner, origins) = self.bind(binders, body, outer)?;
        let value = self.term(body, &inner)?;
        let value = self.number(value);
        if reduction == Reduction::Sum
            && let Some(sum) = self.softmax_sum(value, outer, &inner)
        {
            return Ok(sum);
        }
        let op = match reduction {
            Reduction::LogSumExp => return self.log_sum_exp(value, outer, &inner),
            Reduction::Any => return Ok(self.quantified(true, value, outer, &inner)),
            Reduction::All => return Ok(self.quantified(false, value, outer, &inner)),
            Reduction::Sum | Reduction::Mean => ReduceOp::Sum,
            Reduction::Prod => ReduceOp::Prod,
            Reduction::Max | Reduction::ArgMax => ReduceOp::Max,
            Reduction::Min | Reduction::ArgMin => ReduceOp::Min,
        };
        let folded = self.lift(op, value, outer, &inner);
        let is_float = self.formula.exprs.kind(value) == Kind::Float;
        match reduction {
            Reduction::Sum if is_float && self.range_conditions(outer, &inner).is_empty() => {
                // A body that divides this sum by its count arrives at the very same expression.
                self.mean(value, folded, outer, inner);
                Ok(folded)
            }
            Reduction::Mean => {
                let sum = self.floating(folded, "mean")?;
                let mean = self.mean(value, sum, outer, inner);
                self.note_mean(mean);
                Ok(mean)
            }
            Reduction::ArgMax | Reduction::ArgMin => {
                self.first_attaining(value, folded, &origins, outer, &inner)
            }
            _ => Ok(folded),
        }
    }

    /// `any` if `decides` is true, and `all` if it is false. It counts the points that decide, since sums
    /// under a mask have the most ways to run.
    fn quantified(&mut self, decides: bool, value: Expr, outer: &Scope, inner: &Scope) -> Expr {
        let exprs = &mut self.formula.exprs;
        let (holds, zero, one) = (exprs.convert(DType::Bool, value), exprs.int(0), exprs.int(1));
        let counts = if decides { holds } else { exprs.not(holds) };
        let term = exprs.guarded(counts, one);
        let count = self.lift(ReduceOp::Sum, term, outer, inner);
        self.formula.exprs.binary(if decides { BinaryOp::Ne } else { BinaryOp::Eq }, count, zero)
    }

    /// The conditions that the ranges of `inner` add to the guard of `outer`.
    pub(super) fn range_conditions(&self, outer: &Scope, inner: &Scope) -> Vec<Expr> {
        let known = self.formula.exprs.conjuncts(outer.guard);
        self.formula
            .exprs
            .conjuncts(inner.guard)
            .into_iter()
            .filter(|part| !known.contains(part))
            .collect()
    }

    /// A maximum whose ties do not matter, since its caller detaches it.
    pub(super) fn largest_without_gradient(
        &mut self,
        value: Expr,
        outer: &Scope,
        inner: &Scope,
    ) -> Expr {
        let (conditions, detached) =
            (self.range_conditions(outer, inner), self.formula.exprs.detach(value));
        self.written_out(ReduceOp::Max, (&conditions, detached), outer, inner)
            .unwrap_or_else(|| self.lift(ReduceOp::Max, value, outer, inner))
    }

    /// Folds `value` over the axes that `inner` adds, for each value of the outer indices it uses.
    pub(super) fn lift(&mut self, op: ReduceOp, value: Expr, outer: &Scope, inner: &Scope) -> Expr {
        let (conditions, mut enclosing) = (self.range_conditions(outer, inner), Vec::new());
        if let Some(folded) = self.written_out(op, (&conditions, value), outer, inner) {
            return folded;
        }
        let exprs = &self.formula.exprs;
        let free =
            (exprs.vars(value) | exprs.vars_of(&conditions)) & (0..outer.axes.len()).collect();

        // The enclosing guard spares the work of a branch not taken. What a recurrence has yet to
        // compute cannot be asked.
        if exprs.kind(value) == Kind::Float {
            let is_known = |&part: &Expr| {
                exprs.vars(part).without(free).is_empty() && !self.reads_unfinished(part)
            };
            enclosing.extend(exprs.conjuncts(outer.guard).into_iter().filter(is_known));
        }
        let guards = [conditions, enclosing].map(|parts| self.formula.exprs.all(parts));
        self.fold(op, inner, free, (outer.axes.len()..inner.axes.len()).collect(), guards, value)
    }

    /// Appends the statement, and reads its result at the `kept` variables of `scope`. Of its guards, the first picks the
    /// terms, and the second the results that are needed.
    pub(super) fn fold(
        &mut self,
        op: ReduceOp,
        scope: &Scope,
        kept: VarSet,
        folded: VarSet,
        [range, needed]: [Expr; 2],
        value: Expr,
    ) -> Expr {
        // Axes of extent 1 are kept, so that the result can have the very shape of what it defines.
        let is_unit = |&at: &usize| self.formula.exprs.as_int(scope.axes[at].extent) == Some(1);
        let kept = kept | (0..scope.axes.len()).filter(is_unit).collect::<VarSet>().without(folded);
        let order = kept.iter().chain(folded.iter());
        let (axes, roots) = self.formula.over_only(&scope.axes, order, &[range, value, needed]);
        let fold = Fold {
            op,
            extents: axes.iter().map(|axis| axis.extent).collect(),
            kept: kept.iter().count(),
            range: roots[0],
            value: roots[1],
        };
        let array = self.once(fold, axes, roots[2]);
        let indices: Vec<_> =
            kept.iter().map(|at| self.formula.exprs.var(at, scope.axes[at].extent)).collect();
        self.formula.load(array, &indices)
    }

    /// The array of `fold`. A body that spells it again shares that, and so its gradient too.
    fn once(&mut self, fold: Fold, axes: Vec<Axis>, needed: Expr) -> ArrayId {
        let (name, formula) = (self.helper_name(), &mut self.formula);
        let Some((array, earlier)) = self.folds.get_mut(&fold) else {
            let guard = formula.exprs.and(fold.range, needed);
            let array = formula.reduce(&name, fold.op, axes, fold.kept, guard, fold.value);
            let statement = formula.statements.pop().expect("it was just added");
            // Its gradient is then a recurrence too. That of an extreme must see all ties at once.
            let may_run = matches!(fold.op, ReduceOp::Sum | ReduceOp::Prod) && !self.is_for_print;
            if !(may_run && formula.push_as_recurrence(&statement, 1)) {
                formula.statements.push(statement);
                self.folds.insert(fold, (array, needed));
            }
            return array;
        };
        let [mut common, own] = [*earlier, needed].map(|it| formula.exprs.conjuncts(it));
        common.retain(|part| own.contains(part));
        *earlier = formula.exprs.all(common);
        let statement = formula.statements.iter_mut().rfind(|it| it.target == *array);
        statement.expect("it was appended").guard = formula.exprs.and(fold.range, *earlier);
        *array
    }

    /// The number of points that `inner` adds.
    pub(super) fn count(&mut self, outer: &Scope, inner: &Scope) -> Expr {
        let one = self.formula.exprs.int(1);
        if self.range_conditions(outer, inner).is_empty() {
            inner.axes[outer.axes.len()..]
                .iter()
                .fold(one, |count, axis| self.formula.exprs.mul(count, axis.extent))
        } else {
            self.lift(ReduceOp::Sum, one, outer, inner)
        }
    }

    /// The first point at which `value` is `extreme`, or NaN. One index is reported as the body sees
    /// it, and several are counted in row-major order.
    fn first_attaining(
        &mut self,
        value: Expr,
        extreme: Expr,
        origins: &[Expr],
        outer: &Scope,
        inner: &Scope,
    ) -> Result<Expr> {
        let count = self.count(outer, inner);
        let exprs = &mut self.formula.exprs;
        let zero = exprs.int(0);
        let inhabited = exprs.less(zero, count);
        if exprs.is(inhabited, false) && exprs.is(outer.guard, true) {
            return Err(self.error("an `argmax` or `argmin` over no elements has no answer"));
        }
        let fault = Fault::new("an `argmax` or `argmin` over ", " elements has no answer");
        self.check(inhabited, count, fault, outer);
        let origin = if let [origin] = *origins { origin } else { zero };
        if let Some(first) = self.first_record(extreme, &inner.axes[outer.axes.len()..]) {
            return Ok(self.formula.exprs.add(first, origin));
        }
        let exprs = &mut self.formula.exprs;
        let place = place_among(exprs, &inner.axes, outer.axes.len());
        let place = exprs.add(place, origin);
        let (equal, is_nan) = (exprs.equal(value, extreme), exprs.unary(UnaryOp::IsNan, value));
        let attains = exprs.or(equal, is_nan);
        // Some point attains it, so the others may say the last place, which keeps the bounds tight.
        let last = exprs.int(exprs.bounds(place).max);
        let place = exprs.select(attains, place, last);
        Ok(self.lift(ReduceOp::Min, place, outer, inner))
    }

    /// The same, if `extreme` reads a fold over all earlier or later positions.
    fn first_record(&mut self, extreme: Expr, folded: &[Axis]) -> Option<Expr> {
        let formula = &mut self.formula;
        let Node::Load { array, indices, .. } = formula.exprs.node(extreme).clone() else {
            return None;
        };
        let fold = formula.statements.iter().rfind(|it| it.target == array)?.clone();
        // A fold of one term may be that term, which may read another fold.
        let extents = fold.extents().into_iter().skip(indices.len());
        (!self.is_for_print && extents.eq(folded.iter().map(|it| it.extent))).then_some(())?;
        let records = Records::of(formula, &fold)?;
        let place = place_among(&mut formula.exprs, &fold.axes, indices.len());
        let always = formula.exprs.bool(true);
        let first = records.fold(formula, ReduceOp::Min, always, place);
        Some(formula.load(first, &indices))
    }
}

/// The place of a point in row-major order, among the `axes` from `first` on.
fn place_among(exprs: &mut Exprs, axes: &[Axis], first: usize) -> Expr {
    axes.iter().enumerate().skip(first).fold(exprs.int(0), |place, (position, axis)| {
        let (scaled, var) = (exprs.mul(place, axis.extent), exprs.var(position, axis.extent));
        exprs.add(scaled, var)
    })
}
