//! Gives each index variable an axis whose extent is a size.
//!
//! A range that depends on other indices, or on data, becomes a box around it and a guard. Schedules
//! turn such guards back into loop bounds.

use super::{Lowering, Scope};
use crate::base::{BinaryOp, Kind, Result, element_count};
use crate::index::{Axis, Expr, VarSet};
use crate::task::syntax::{Binder, Subscript, Term};

impl Lowering {
    /// The scope inside `binders`, and the index at which each new axis starts.
    pub(super) fn bind(
        &mut self,
        binders: &[Binder],
        body: &Term,
        outer: &Scope,
    ) -> Result<(Scope, Vec<Expr>)> {
        let mut scope = outer.clone();
        let mut origins = Vec::new();
        for binder in binders {
            match binder {
                Binder::Rest => {
                    let name = if self.is_for_print { ".." } else { "" };
                    scope.rest.clear();
                    for extent in self.rest.clone() {
                        let var = self.add_axis(Axis { name, extent }, &mut scope)?;
                        scope.rest.push(var);
                        origins.push(self.formula.exprs.int(0));
                    }
                }
                Binder::Index { name, start, end } => {
                    let (start, end) = (self.integer(start, &scope)?, self.integer(end, &scope)?);
                    let (origin, extent) = self.enclose(name, start, end, body, &scope)?;
                    let var = self.add_axis(Axis { name, extent }, &mut scope)?;
                    let exprs = &mut self.formula.exprs;
                    let index = exprs.add(origin, var);
                    if exprs.sub(end, start) != extent {
                        let (begun, unfinished) =
                            (exprs.binary(BinaryOp::Le, start, index), exprs.less(index, end));
                        scope.guard = exprs.all([scope.guard, begun, unfinished]);
                    }
                    scope.names.push((name, index));
                    origins.push(origin);
                }
            }
        }
        Ok((scope, origins))
    }

    fn add_axis(&mut self, axis: Axis, scope: &mut Scope) -> Result<Expr> {
        scope.axes.push(axis);
        let exprs = &self.formula.exprs;
        let known: Vec<_> =
            scope.axes.iter().map(|axis| exprs.as_int(axis.extent).unwrap_or(1) as usize).collect();
        if scope.axes.len() > VarSet::MAX_AXES {
            return Err(
                self.error(format!("a statement may have at most {} indices", VarSet::MAX_AXES))
            );
        }
        if element_count(&known).is_none() {
            return Err(
                self.error(format!("`{}` would run over too many points: {known:?}", self.subject))
            );
        }
        Ok(self.formula.exprs.var(scope.axes.len() - 1, axis.extent))
    }

    /// The start and extent of a range that holds `start..end`.
    fn enclose(
        &mut self,
        name: &str,
        start: Expr,
        end: Expr,
        body: &Term,
        scope: &Scope,
    ) -> Result<(Expr, Expr)> {
        let exprs = &mut self.formula.exprs;
        let count = exprs.sub(end, start);
        let zero = exprs.int(0);
        if exprs.is_size(count) {
            return Ok((start, exprs.binary(BinaryOp::Max, count, zero)));
        }
        if self.is_for_print && exprs.vars(count).is_empty() {
            return Ok((start, count));
        }
        if let Some(band) = self.band(start, end) {
            return Ok(band);
        }
        let exprs = &mut self.formula.exprs;
        let (first, longest) = (exprs.bounds(start).min, exprs.bounds(count).max);
        let hull = exprs.bounds(end).max.saturating_sub(first);
        // Bounds from an element type alone are finite, but of no use.
        let mut has_axis =
            || self.formula.exprs.reads_memory(count) && self.axis_indexed_by(name, body).is_some();
        let is_useful =
            hull.min(longest) < 1 << 24 || hull.min(longest) < i32::MAX.into() && !has_axis();
        if !self.is_for_print && is_useful {
            let exprs = &mut self.formula.exprs;
            let ([first, _], [_, last]) = (exprs.ends(start), exprs.ends(end));
            let (span, longest) = (exprs.sub(last, first), exprs.ends(count)[1]);
            let is_hull = hull < i64::MAX && exprs.bounds(span).max <= exprs.bounds(longest).max;
            let (origin, extent) = if is_hull { (first, span) } else { (start, longest) };
            return Ok((origin, exprs.binary(BinaryOp::Max, extent, zero)));
        }

        let Some(extent) = self.axis_indexed_by(name, body) else {
            if self.is_for_print {
                return Ok((start, self.symbol("LONGEST", Kind::Int)));
            }
            return Err(self.error(format!(
                "the range of `{name}` is known only at run time, so `{name}` must index some axis on its own, or the range must be capped with `min`"
            )));
        };
        let exprs = &mut self.formula.exprs;
        let empty = exprs.binary(BinaryOp::Le, end, start);
        let limits = [(zero, start, start, "starts"), (end, extent, end, "ends")];
        for (low, high, offender, verb) in limits {
            let ordered = self.formula.exprs.binary(BinaryOp::Le, low, high);
            let holds = self.formula.exprs.or(empty, ordered);
            let before = format!("the range of `{name}` {verb} at ");
            let fault = self.fault(before, ", outside an axis of extent ".to_owned(), extent);
            self.check(holds, offender, fault, scope);
        }
        Ok((zero, extent))
    }

    /// The extent of an axis that a read with no fallback indexes by `name` alone.
    fn axis_indexed_by(&mut self, name: &str, term: &Term) -> Option<Expr> {
        let rest = self.rest.len();
        let mut search = |term| self.axis_indexed_by(name, term);
        match term {
            Term::Read { place, subscripts } => {
                let mut axis = 0;
                subscripts.iter().find_map(|subscript| match subscript {
                    Subscript::Rest => {
                        axis += rest;
                        None
                    }
                    Subscript::At(Term::Index(found)) if *found == name => {
                        // The ranges of the current statement cannot wait for its own extents.
                        let is_own = self.remaining.first().is_some_and(|it| it.place == *place);
                        let stored = if is_own {
                            self.places.get(place).cloned()
                        } else {
                            self.stored(*place).ok()?
                        };
                        Some(stored?.extents[axis])
                    }
                    Subscript::At(index) => {
                        axis += 1;
                        self.axis_indexed_by(name, index)
                    }
                })
            }
            Term::Unary(_, value)
            | Term::Reduce { body: value, .. }
            | Term::Sort { body: value, .. } => search(value),
            Term::Binary(_, left, right) | Term::Greater { left, right, .. } => {
                search(left).or_else(|| search(right))
            }
            Term::Call(_, arguments) => arguments.iter().find_map(search),
            Term::Let { locals, value } => {
                locals.iter().map(|(_, term)| term).chain([*value]).find_map(search)
            }
            Term::If { condition, then, otherwise } => {
                [*condition, *then, *otherwise].into_iter().find_map(search)
            }
            _ => None,
        }
    }
}
