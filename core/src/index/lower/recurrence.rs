//! Lowers the assignments whose places are read before they are finished: by themselves, or by earlier ones.

use super::places::{Source, Stored};
use super::{Lowering, Scope};
use crate::base::{DType, Result};
use crate::index::{Action, ArrayId, Expr, Statement};
use crate::task::definition::ElementRule;
use crate::task::syntax::{Assignment, Place};

/// A place that has its array, but not yet its statement.
pub(super) struct Unfinished {
    place: Place,
    array: ArrayId,
    scope: Scope,
}

impl Lowering {
    /// Lowers one block of a body.
    pub(super) fn assign_all(
        &mut self,
        assignments: &'static [Assignment],
        is_wanted: impl Fn(Place) -> bool,
    ) -> Result<()> {
        for (position, assignment) in
            assignments.iter().enumerate().filter(|(_, it)| is_wanted(it.place))
        {
            self.remaining = &assignments[position..];
            self.subject = self.name_of(assignment.place);
            match assignment.recurrence {
                Some(_) => self.recurrence(assignment)?,
                None => self.assign(assignment)?,
            }
        }
        // Reads are safe anywhere, so a check that needs the elements of a recurrence can come after it.
        if assignments.iter().any(|it| it.recurrence.is_some()) {
            if !self.is_for_print {
                self.formula.drop_unreached_steps();
            }
            self.formula.unfold_base_cases();
            self.formula.sort_statements();
            if !self.is_for_print {
                self.formula.weave_cycles();
            }
        }
        Ok(())
    }

    /// What `place` holds, or will when its recurrence is finished. An absent slot holds nothing.
    pub(super) fn stored(&mut self, place: Place) -> Result<Option<Stored>> {
        let mut remaining = self.remaining.iter();
        if !self.places.contains_key(&place)
            && let Some(assignment) = remaining.find(|it| it.place == place)
            && let Some(element) = assignment.recurrence
        {
            let outer = self.empty_scope();
            let (scope, origins) = self.bind(assignment.binders, &assignment.value, &outer)?;
            let extents: Vec<_> = scope.axes.iter().map(|axis| axis.extent).collect();
            let array = self.formula.declare(
                &self.name_of(place),
                self.dtype_of(place, element),
                extents.clone(),
            );
            self.places.insert(
                place,
                Stored { source: Source::Array(array), extents, origins, defined: scope.guard },
            );
            self.unfinished.push(Unfinished { place, array, scope });
        }
        Ok(self.places.get(&place).cloned())
    }

    /// `element` is the type that the body gives the place.
    fn dtype_of(&self, place: Place, element: ElementRule) -> DType {
        let mut slots = self.definition.tensors.iter().zip(&self.dtypes);
        let dtype = match (place, element) {
            (Place::Slot(slot) | Place::Gradient(slot), _) => self.dtypes[slot],
            (_, ElementRule::Float) => None,
            (_, ElementRule::Int) => Some(DType::I64),
            (_, ElementRule::Fixed(dtype)) => Some(dtype),
            (_, ElementRule::Any) => slots
                .find_map(|(slot, dtype)| dtype.filter(|_| slot.element == ElementRule::Any))
                .map(|dtype| dtype.kind().dtype(self.formula.precision())),
        };
        // Narrower floats are rounded only when the finished output is stored.
        dtype.filter(|dtype| !dtype.is_float()).unwrap_or(self.formula.precision())
    }

    fn recurrence(&mut self, assignment: &Assignment) -> Result<()> {
        self.stored(assignment.place)?;
        let own = self.unfinished.iter().find(|it| it.place == assignment.place);
        let Some((target, scope)) = own.map(|it| (it.array, it.scope.clone())) else {
            return Err(self.error(format!("`{}` is defined twice", self.subject)));
        };
        let value = self.term(&assignment.value, &scope)?;
        self.unfinished.retain(|it| it.array != target);
        let exprs = &mut self.formula.exprs;
        let value = exprs.guarded(scope.guard, value);
        let (guard, value) =
            (exprs.bool(true), exprs.convert(self.formula.arrays[target].dtype, value));
        let recurs = exprs.loads(&[value]).iter().any(|(array, _)| *array == target);
        let action = if recurs { Action::Recur } else { Action::Define };
        self.formula.statements.push(Statement { target, axes: scope.axes, action, guard, value });
        Ok(())
    }

    /// The arrays that are not finished, and those that depend on them.
    pub(super) fn waiting(&self) -> Vec<ArrayId> {
        let mut waiting = Vec::from_iter(self.unfinished.iter().map(|it| it.array));
        for statement in self.formula.statements.iter().filter(|_| !self.unfinished.is_empty()) {
            let waits = statement.reads(&self.formula.exprs).iter().any(|it| waiting.contains(it));
            waiting.extend(waits.then_some(statement.target));
        }
        waiting
    }

    /// Whether `expr` reads a place that is not finished.
    pub(super) fn reads_unfinished(&self, expr: Expr) -> bool {
        let loads = || self.formula.exprs.loads(&[expr]);
        self.unfinished.iter().any(|it| loads().iter().any(|(array, _)| *array == it.array))
    }
}
