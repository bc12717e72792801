//! Reads of slots and temporaries: broadcasting, fallbacks and range checks.

use std::sync::Arc;

use super::{Lowering, Scope};
use crate::base::{BinaryOp, DType, Kind, ReduceOp, Result};
use crate::index::{Action, ArrayId, Expr, Fault, Size, Statement};
use crate::task::syntax::{Place, Subscript};

#[derive(Clone)]
pub enum Source {
    /// It may be smaller than the place, by broadcasting.
    Array(ArrayId),
    /// A slot that the first `+=` is about to write.
    Zeros,
    /// Numbers drawn with the key in this array.
    Random(ArrayId),
}

/// What a place holds now.
#[derive(Clone)]
pub struct Stored {
    pub source: Source,
    pub extents: Vec<Expr>,
    /// The index of the first element along each axis, in terms of the positions along earlier ones.
    pub origins: Vec<Expr>,
    /// Which positions hold an element, where an explicit range is not a box.
    pub defined: Expr,
}

impl Lowering {
    pub(super) fn store(&mut self, place: Place, source: Source, extents: Vec<Expr>) {
        let (origins, defined) =
            (vec![self.formula.exprs.int(0); extents.len()], self.formula.exprs.bool(true));
        self.places.insert(place, Stored { source, extents, origins, defined });
    }

    pub(super) fn subscripts(
        &mut self,
        subscripts: &[Subscript],
        scope: &Scope,
    ) -> Result<Vec<Expr>> {
        let mut indices = Vec::new();
        for subscript in subscripts {
            match subscript {
                Subscript::Rest => indices.extend(&scope.rest),
                Subscript::At(term) => indices.push(self.integer(term, scope)?),
            }
        }
        Ok(indices)
    }

    /// Counts each of the body's indices from the start of its axis.
    pub(super) fn positions(&mut self, stored: &Stored, indices: &[Expr]) -> Vec<Expr> {
        let mut positions = Vec::new();
        for (&index, &origin) in indices.iter().zip(&stored.origins) {
            let origin = self.formula.exprs.substitute(origin, &positions);
            positions.push(self.formula.exprs.sub(index, origin));
        }
        positions
    }

    /// A read that must be in range.
    pub(super) fn read(
        &mut self,
        place: Place,
        subscripts: &[Subscript],
        scope: &Scope,
    ) -> Result<Expr> {
        let Some(stored) = self.stored(place)? else {
            return Err(self
                .error(format!("the body reads `{}`, which was not given", self.name_of(place))));
        };
        let indices = self.subscripts(subscripts, scope)?;
        let positions = self.positions(&stored, &indices);
        self.check_inside(place, &stored, &positions, scope)?;
        Ok(self.element(&stored, &positions))
    }

    /// A read, the condition under which it finds an element, and whether it is zero otherwise.
    /// There is none of an absent slot.
    pub(super) fn try_read(
        &mut self,
        place: Place,
        subscripts: &[Subscript],
        scope: &Scope,
    ) -> Result<Option<(Expr, Expr, bool)>> {
        let Some(stored) = self.stored(place)? else { return Ok(None) };
        let indices = self.subscripts(subscripts, scope)?;
        let positions = self.positions(&stored, &indices);
        let exprs = &mut self.formula.exprs;
        let (in_box, defined) = (
            exprs.inside(&positions, &stored.extents),
            exprs.substitute(stored.defined, &positions),
        );
        let found = exprs.and(in_box, defined);
        let zero_outside = matches!(stored.source, Source::Array(array) if self.formula.arrays[array].extents == stored.extents);
        Ok(Some((self.element(&stored, &positions), found, zero_outside)))
    }

    fn element(&mut self, stored: &Stored, positions: &[Expr]) -> Expr {
        match &stored.source {
            Source::Array(array) => self.broadcast_load(*array, positions, &stored.extents),
            Source::Zeros => self.formula.exprs.zero(Kind::Float),
            Source::Random(key) => {
                let key = self.formula.load(*key, &[]);
                let exprs = &mut self.formula.exprs;
                let mut offset = exprs.int(0);
                for (&position, &extent) in positions.iter().zip(&stored.extents) {
                    let scaled = exprs.mul(offset, extent);
                    offset = exprs.add(scaled, position);
                }
                exprs.binary(BinaryOp::Random, key, offset)
            }
        }
    }

    fn broadcast_load(&mut self, array: ArrayId, positions: &[Expr], extents: &[Expr]) -> Expr {
        let zero = self.formula.exprs.int(0);
        let own = &self.formula.arrays[array].extents;
        let missing = extents.len() - own.len();
        let index = |axis: usize| {
            if own[axis] == extents[missing + axis] { positions[missing + axis] } else { zero }
        };
        let indices: Vec<_> = (0..own.len()).map(index).collect();
        self.formula.load(array, &indices)
    }

    /// The array of a place that the body wrote.
    pub(super) fn written(&self, place: Place) -> Result<ArrayId> {
        match self.places.get(&place) {
            Some(&Stored { source: Source::Array(array), .. }) => Ok(array),
            _ => Err(self.error(format!("the body never writes `{}`", self.name_of(place)))),
        }
    }

    /// Sums `gradient` over the axes along which `input` was broadcast.
    pub(super) fn undo_broadcast(&mut self, gradient: ArrayId, input: ArrayId) -> ArrayId {
        let formula = &mut self.formula;
        let (full, mut axes) = (formula.axes_of(gradient), formula.axes_of(input));
        if formula.arrays[gradient].extents == formula.arrays[input].extents {
            return gradient;
        }
        let (kept, missing) = (axes.len(), full.len() - axes.len());
        let mut indices = Vec::new();
        for (at, axis) in full.into_iter().enumerate() {
            let own = at.checked_sub(missing).filter(|&own| axes[own].extent == axis.extent);
            indices.push(formula.exprs.var(own.unwrap_or(axes.len()), axis.extent));
            if own.is_none() {
                axes.push(axis);
            }
        }
        let (always, value) = (formula.exprs.bool(true), formula.load(gradient, &indices));
        formula.reduce(
            &formula.arrays[gradient].name.clone(),
            ReduceOp::Sum,
            axes,
            kept,
            always,
            value,
        )
    }

    pub(super) fn check_inside(
        &mut self,
        place: Place,
        stored: &Stored,
        positions: &[Expr],
        scope: &Scope,
    ) -> Result<()> {
        let name = self.name_of(place);
        for (axis, &position) in positions.iter().enumerate() {
            let exprs = &mut self.formula.exprs;
            let mut inside = exprs.in_range(position, stored.extents[axis]);
            if axis + 1 == positions.len() {
                let defined = exprs.substitute(stored.defined, positions);
                inside = exprs.and(inside, defined);
            }
            let origin = exprs.substitute(stored.origins[axis], positions);
            let index = exprs.add(position, origin);
            let after = format!(" is out of range for axis {axis} of `{name}`, whose extent is ");
            let fault = self.fault("index ".to_owned(), after, stored.extents[axis]);
            let exprs = &mut self.formula.exprs;

            // A sum of bare variables reaches its bounds, so bounds alone can convict it.
            let reaches_bounds =
                exprs.as_sum(position).terms.iter().all(|&(term, _)| exprs.as_var(term).is_some());
            let runs = scope
                .axes
                .iter()
                .all(|axis| exprs.as_int(axis.extent).is_some_and(|extent| extent > 0));
            let (bounds, first) = (exprs.bounds(position), exprs.as_int(origin));
            if let Some(first) = first.filter(|_| {
                reaches_bounds && runs && exprs.is(scope.guard, true) && !self.is_for_print
            }) && let Some(extent) = exprs.as_int(stored.extents[axis])
                && (bounds.min < 0 || bounds.max >= extent)
            {
                let worst = if bounds.min < 0 { bounds.min } else { bounds.max };
                return Err(self.error(fault.message(worst.wrapping_add(first), &[])));
            }
            self.check(inside, index, fault, scope);
        }
        Ok(())
    }

    /// A fault whose message ends with `extent`.
    pub(super) fn fault(&self, before: String, after: String, extent: Expr) -> Fault {
        Fault { before, after, extent: Some(Size::of(&self.formula.exprs, extent)) }
    }

    /// Fails at run time, and reports `offender`, wherever the scope is evaluated and `holds` does not.
    pub(super) fn check(&mut self, holds: Expr, offender: Expr, fault: Fault, scope: &Scope) {
        let exprs = &mut self.formula.exprs;
        let implied = exprs.conjuncts(scope.guard);
        let open: Vec<_> =
            exprs.conjuncts(holds).into_iter().filter(|part| !implied.contains(part)).collect();
        let holds = exprs.all(open);
        let broken = exprs.not(holds);
        let guard = exprs.and(scope.guard, broken);
        if exprs.is(guard, false)
            || !self.checks_indices && !exprs.reads_memory(guard)
            || scope.axes.iter().any(|axis| exprs.as_int(axis.extent) == Some(0))
        {
            return;
        }
        let used = exprs.vars_of(&[guard, offender]);
        let (axes, roots) = self.formula.over_only(&scope.axes, used.iter(), &[guard, offender]);
        let (guard, value) = (roots[0], roots[1]);
        let target = self.formula.declare("check", DType::Bool, Vec::new());
        self.formula.statements.push(Statement {
            target,
            axes,
            action: Action::Check(Arc::new(fault)),
            guard,
            value,
        });
    }
}
