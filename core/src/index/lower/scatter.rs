//! Lowers writes at computed positions: `+=`, `max=`, `min=`, and an `=` that overwrites.

use super::places::{Source, Stored};
use super::{Lowering, Scope};
use crate::base::{BinaryOp, DType, Kind, ReduceOp, Result};
use crate::index::{Action, ArrayId, Axis, Expr, Statement, solve};
use crate::task::syntax::{Assignment, Place, Scatter};

impl Lowering {
    pub(super) fn scatter(
        &mut self,
        assignment: &Assignment,
        scatter: &Scatter,
        mut scope: Scope,
    ) -> Result<()> {
        let place = assignment.place;
        let condition = self.condition(&scatter.guard, &scope)?;
        let is_idle = self.formula.exprs.is(condition, false);
        let (stored, start) = match (self.places.get(&place).cloned(), place) {
            // It may read slots that are absent.
            (Some(_), _) if is_idle => return Ok(()),
            (Some(stored @ Stored { source: Source::Array(array), .. }), _) => {
                (stored, Some(array))
            }
            (_, Place::Slot(slot) | Place::Gradient(slot))
                if scatter.fold == Some(ReduceOp::Sum) =>
            {
                let extents = self.declared_extents(&self.definition.tensors[slot])?;
                if is_idle {
                    let axes = extents.iter().map(|&extent| Axis { name: "", extent }).collect();
                    let zero =
                        self.formula.exprs.zero(self.dtypes[slot].map_or(Kind::Float, DType::kind));
                    let zeros = self.formula.define(&self.subject, axes, zero);
                    self.store(place, Source::Array(zeros), extents);
                    return Ok(());
                }
                self.store(place, Source::Zeros, extents);
                (self.places[&place].clone(), None)
            }
            _ => return Err(self.error(format!("`{}` has nothing to start from", self.subject))),
        };
        scope.guard = self.formula.exprs.and(scope.guard, condition);
        let value = self.stored_value(assignment, &scope)?;
        let indices = self.subscripts(scatter.subscripts, &scope)?;
        let indices = self.positions(&stored, &indices);
        self.check_inside(place, &stored, &indices, &scope)?;
        let target = match (scatter.fold, start) {
            (None, Some(start)) => self.overwritten(start, &indices, value, &scope)?,
            (op, _) => {
                let (base, value) = self.as_numbers(start, value);
                let dtype = self.formula.exprs.dtype(value);
                let target = self.formula.declare(&self.subject, dtype, stored.extents.clone());
                let op = op.unwrap_or(ReduceOp::Sum);
                let action = Action::Scatter { op, base, indices: indices.into() };
                let Scope { axes, guard, .. } = scope;
                self.formula.statements.push(Statement { target, axes, action, guard, value });
                target
            }
        };
        self.places.insert(place, Stored { source: Source::Array(target), ..stored });
        Ok(())
    }

    /// Gives `start` and `value` one type that can be folded.
    fn as_numbers(&mut self, start: Option<ArrayId>, value: Expr) -> (Option<ArrayId>, Expr) {
        let value = self.number(value);
        let Some(start) = start else { return (None, value) };
        let (earlier, axes) = (self.formula.load_in_place(start), self.formula.axes_of(start));
        let exprs = &mut self.formula.exprs;
        let has_floats = [earlier, value].iter().any(|&expr| exprs.kind(expr) == Kind::Float);
        let dtype = if has_floats { exprs.precision() } else { DType::I64 };
        let [earlier, value] = [earlier, value].map(|expr| exprs.convert(dtype, expr));
        (Some(self.formula.define_or_reuse(&self.subject, axes, earlier)), value)
    }

    /// Each element finds the last point that writes it, and takes the value there. So no two writes race, and the
    /// gradient is that of a read.
    fn overwritten(
        &mut self,
        start: ArrayId,
        indices: &[Expr],
        value: Expr,
        scope: &Scope,
    ) -> Result<ArrayId> {
        let (axes, formula) = (self.formula.axes_of(start), &mut self.formula);
        if scope.axes.iter().any(|axis| formula.exprs.as_int(axis.extent) == Some(0)) {
            return Ok(start);
        }
        let solution =
            solve(&mut formula.exprs, &scope.axes, indices, &formula.arrays[start].extents);
        let (is_written, point) = match solution.filter(|it| it.axes.len() == indices.len()) {
            Some(only) => {
                let holds = formula.exprs.substitute(scope.guard, &only.values);
                (formula.exprs.and(only.guard, holds), only.values)
            }
            None => self.last_writer(start, indices, scope),
        };
        let (value, earlier) =
            (self.formula.exprs.substitute(value, &point), self.formula.load_in_place(start));
        let [value, earlier] = self.unify([value, earlier])?;
        let value = self.formula.exprs.select(is_written, value, earlier);
        Ok(self.formula.define(&self.subject, axes, value))
    }

    /// Whether any point writes an element of `target`, and the last that does. The points are numbered, and a
    /// scatter keeps the greatest number. It leaves out the axes along which whole rows are written.
    fn last_writer(
        &mut self,
        target: ArrayId,
        indices: &[Expr],
        scope: &Scope,
    ) -> (Expr, Vec<Expr>) {
        let (name, formula) = (format!("{}.writer", self.subject), &mut self.formula);
        let (extents, mut point) = (formula.extents(target), formula.vars(&scope.axes));
        let element = formula.vars(&formula.axes_of(target));
        let exprs = &mut formula.exprs;
        let alone =
            |axis: usize| indices.iter().position(|&index| exprs.as_var(index) == Some(axis));
        let alone = Vec::from_iter((0..point.len()).map(alone));
        let is_row = |&at: &usize| {
            let all = indices.iter().chain([&scope.guard]);
            let is_sole = |axis| all.filter(|&&it| exprs.vars(it).contains(axis)).count() == 1;
            exprs.as_var(indices[at]).is_some_and(is_sole)
        };
        let (rows, chosen): (Vec<_>, Vec<_>) = (0..indices.len()).partition(is_row);
        let of_chosen = |all: &[Expr]| Vec::from_iter(chosen.iter().map(|&at| all[at]));
        let racing = Vec::from_iter((0..point.len()).filter(|&axis| alone[axis].is_none()));
        let (vars, shape): (Vec<_>, Vec<_>) =
            racing.iter().map(|&axis| (point[axis], scope.axes[axis].extent)).unzip();

        let roots = [vec![scope.guard, exprs.flatten(&vars, &shape)], of_chosen(indices)].concat();
        let used = exprs.vars_of(&roots);
        let (axes, roots) = formula.over_only(&scope.axes, used.iter(), &roots);
        let writers = formula.declare(&name, DType::I64, of_chosen(&extents));
        let action = Action::Scatter { op: ReduceOp::Max, base: None, indices: roots[2..].into() };
        formula.statements.push(Statement {
            target: writers,
            axes,
            action,
            guard: roots[0],
            value: roots[1],
        });

        let writer = formula.load(writers, &of_chosen(&element));
        let exprs = &mut formula.exprs;
        let (zero, count) = (exprs.int(0), exprs.product(&shape));
        let (mut is_written, last) =
            (exprs.binary(BinaryOp::Le, zero, writer), exprs.linear(&[(count, 1)], -1));
        // With bounds, the reads of the value need no tests.
        let writer = exprs.binary(BinaryOp::Max, writer, zero);
        let writer = exprs.binary(BinaryOp::Min, writer, last);
        for (&axis, index) in racing.iter().zip(exprs.unflatten(writer, &shape)) {
            point[axis] = index;
        }
        for (axis, at) in alone.into_iter().enumerate().filter_map(|(axis, at)| Some((axis, at?))) {
            point[axis] = element[at];
            if rows.contains(&at) {
                let exists = exprs.in_range(element[at], scope.axes[axis].extent);
                is_written = exprs.and(is_written, exists);
            }
        }
        (is_written, point)
    }
}
