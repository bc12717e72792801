//! Reads of what is not finished: by a statement of itself, or of a later one.

use super::indices::{Axis, REST};
use super::order::Dependence;
use super::reads::shape_text;
use super::types::Type;
use super::{Checker, Context, Temporary, Value};
use crate::ast::{self, Access, Expr, Kind, Role, StatementKind, text};
use crate::checked::{Place, Subscript, Term};

/// What is known of the current `=` or `let`, in case it is part of a recurrence.
pub struct Recurrence {
    /// How many indices it has. They are the first in scope.
    indices: usize,
    /// The type that it has when it is read.
    ty: Type,
    is_read: bool,
}

/// The type and axes of a `let` that is read before it is finished, from an earlier pass over its block.
#[derive(Clone)]
pub struct Foreseen {
    ty: Type,
    axes: Option<Vec<Axis>>,
}

impl PartialEq for Foreseen {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty
            && self.axes.as_deref().map(shape_text) == other.axes.as_deref().map(shape_text)
    }
}

impl Foreseen {
    pub(super) fn of(temporary: &Temporary) -> Self {
        let ty = if temporary.ty == Type::Unknown { Type::Of(Kind::Float) } else { temporary.ty };
        Self { ty, axes: temporary.axes.clone() }
    }
}

impl Checker<'_> {
    /// Checks the right side of a definition whose indices are in scope, and gives its type too if it
    /// or an earlier statement reads it. A slot has a `declared` type. A temporary gets the first with which all is well.
    pub(super) fn definition(
        &mut self,
        expr: &Expr,
        declared: Option<Type>,
    ) -> (Value, Option<Type>) {
        let float = Type::Of(Kind::Float);
        let mut candidates =
            [float, Type::Of(Kind::Int), Type::Any, Type::Of(Kind::Bool)].into_iter();
        let ty = declared.or_else(|| candidates.find(|&ty| self.suits(expr, ty))).unwrap_or(float);
        let (value, is_read) = self.check_as(expr, ty);
        if is_read && declared.is_none() && ![ty, Type::Unknown].contains(&value.ty) {
            let (read, made) = (self.describe(ty), self.describe(value.ty));
            let message = format!("this reads its own result as {read}, but gives {made}");
            return (self.refuse(expr.location, message), None);
        }
        if !self.read_early.contains(&self.position) {
            return (value, None);
        }
        let foreseen = self.foreseen.get(&self.position).map(|it| it.ty);
        if let Some(read) = foreseen.filter(|&read| ![read, Type::Unknown].contains(&value.ty)) {
            let (read, made) = (self.describe(read), self.describe(value.ty));
            let message = format!("an earlier statement reads this as {read}, but it gives {made}");
            // The next pass may well read it as what it gives.
            self.diagnostics.error(expr.location, message);
        }
        let ty = if is_read { ty } else { declared.unwrap_or(value.ty) };
        (value, Some(ty))
    }

    fn check_as(&mut self, expr: &Expr, ty: Type) -> (Value, bool) {
        self.recurrence = Some(Recurrence { indices: self.indices.len(), ty, is_read: false });
        let value = self.expression(expr);
        (value, self.recurrence.take().is_some_and(|recurrence| recurrence.is_read))
    }

    /// Tries `ty`, and takes back what the trial reported and learned.
    fn suits(&mut self, expr: &Expr, ty: Type) -> bool {
        let before = self.snapshot();
        let (value, is_read) = self.check_as(expr, ty);
        let is_well = self.diagnostics.count() == before.reported && value.ty == ty;
        self.restore(before);
        !is_read || is_well
    }

    /// The place that `access` names, and the position of its definition, if that is the current statement or a later one.
    pub(super) fn unfinished(&self, access: &Access) -> Option<(Place, usize)> {
        let name = text(&access.name);
        let slot = self.operator.tensor(&name);
        let place = match slot {
            _ if self.temporary(&name).is_some() || self.locals.is_in_function() => return None,
            Some(slot) if access.gradient => Place::Gradient(slot),
            Some(slot) => Place::Slot(slot),
            None if access.gradient => return None,
            None => Place::Temporary(name.clone()),
        };
        if self.recurrence.is_none() || self.written.contains(&place) {
            return None;
        } else if self.target == Some((place.clone(), None)) {
            return Some((place, self.position));
        }
        let mut later = self.block.iter().enumerate().skip(self.position + 1);
        let (position, first) = later.find(|(_, it)| text(&it.target.name) == name)?;
        let defines = match slot.map(|slot| self.operator.tensors[slot].role) {
            Some(role) => {
                role == Role::Output
                    && first.kind == StatementKind::Assign
                    && first.guards.is_empty()
            }
            None => first.kind == StatementKind::Let,
        };
        (defines && !access.gradient && self.context == Context::Forward)
            .then_some((place, position))
    }

    pub(super) fn read_unfinished(
        &mut self,
        access: &Access,
        place: Place,
        source: usize,
    ) -> Value {
        let (target, is_own) = (&self.block[source].target, source == self.position);
        self.read_early.insert(source);
        let Foreseen { mut ty, axes } = match place {
            Place::Slot(slot) | Place::Gradient(slot) => {
                let own = &self.operator.tensors[slot];
                Foreseen {
                    ty: if own.faulty { Type::Unknown } else { own.element.into() },
                    axes: self.axes[slot].clone(),
                }
            }
            Place::Temporary(_) => self
                .foreseen
                .get(&source)
                .cloned()
                .unwrap_or(Foreseen { ty: Type::Unknown, axes: None }),
        };
        if let Some(recurrence) = self.recurrence.as_mut().filter(|_| is_own) {
            (ty, recurrence.is_read) = (recurrence.ty, true);
        }
        let rests = |subscripts: &[ast::Subscript]| {
            Vec::from_iter(subscripts.iter().map(ast::Subscript::is_rest))
        };
        let fits = rests(&access.subscripts) == rests(&target.subscripts);
        let axes = axes.filter(|axes| fits && axes.len() == access.subscripts.len());
        let excused: Vec<_> = self.indices.iter().map(|index| index.excused).collect();
        let subscripts = self.subscripts(access, axes.as_deref());
        let dependence = self.dependence(access, &subscripts, source);
        let problem = match fits {
            true => self
                .misstep(access, &dependence, axes.as_deref())
                .map(|problem| self.dynamic_step(access, &subscripts).unwrap_or(problem)),
            false => {
                Some(format!("`{access}` does not have the axes of `{target}`, which it reads"))
            }
        };
        if let Some(problem) = problem {
            return self.refuse(access.location, problem);
        }
        self.dependences.push(dependence);
        // Axes that are not known yet give an index no range, and hide none either.
        self.indices.iter_mut().zip(excused).for_each(|(index, was)| index.excused = was);
        Value { term: Term::Read(place, subscripts), ty }
    }

    /// A read, by the current statement, of what the one at `source` writes.
    pub(super) fn dependence(
        &self,
        access: &Access,
        subscripts: &[Subscript],
        source: usize,
    ) -> Dependence {
        let own = self
            .recurrence
            .as_ref()
            .filter(|_| !self.locals.is_in_function())
            .map_or(0, |it| it.indices);
        let offset = |index, entry: &Subscript| {
            entry.term().map(|term| self.offset(term, index)).unwrap_or_default()
        };
        let offsets = (0..own)
            .map(|index| subscripts.iter().map(|entry| offset(index, entry)).collect())
            .collect();
        Dependence {
            reader: self.position,
            source,
            offsets,
            location: access.location,
            text: access.to_string(),
        }
    }

    /// The cure for a read that has no sure step, if a launch parameter is among its subscripts.
    fn dynamic_step(&self, access: &Access, subscripts: &[Subscript]) -> Option<String> {
        let mut terms = Vec::from_iter(subscripts.iter().filter_map(Subscript::term));
        while let Some(term) = terms.pop() {
            match *term {
                Term::Argument(at, _) if self.operator.arguments[at].is_dynamic() => {
                    let name = &self.operator.arguments[at].field.name;
                    return Some(format!(
                        "`{name}` is a launch parameter, so nothing tells that `{access}` is a step away, or which way; remove \
                         `dynamic`, or write `max({name}, 1)`"
                    ));
                }
                _ => terms.extend(term.children()),
            }
        }
        None
    }

    /// What is wrong with a read of an unfinished statement, whatever the other reads are.
    fn misstep(&self, access: &Access, read: &Dependence, axes: Option<&[Axis]>) -> Option<String> {
        let name = &access.name;
        if read.source != read.reader {
            let mut spans = axes.into_iter().flatten();
            return if !read.offsets.iter().flatten().any(|offset| offset.steps()) {
                Some(format!(
                    "`{name}` is read before any statement has written it; move its statement up, or read it at an earlier \
                     step, such as `t - 1`"
                ))
            } else if spans.any(|axis| matches!(axis, Axis::One(span) if !span.portable)) {
                Some(format!(
                    "`{name}` is read before its `let`, so its ranges may use only extents and arguments"
                ))
            } else {
                None
            };
        }
        let own =
            read.offsets.iter().enumerate().filter(|&(axis, _)| self.indices[axis].name != REST);
        let own = Vec::from_iter(own.filter_map(|(axis, row)| row.get(axis)));
        let is_plain =
            own.iter().all(|offset| offset.is_constant) && self.indices.len() == read.offsets.len();
        if own.iter().all(|offset| offset.is_zero()) {
            Some(format!(
                "`{access}` is the element that this defines; a recurrence reads a step away"
            ))
        } else if !own.iter().any(|offset| offset.steps()) {
            Some(format!(
                "`{name}` reads itself, so along some axis `{access}` must be only before or only after the element that it \
                 defines: by a constant step such as `t - 1`, by a range such as `|j: 0..t|`, or under a test such as `if j < t`"
            ))
        } else if self.context == Context::Backward && !is_plain {
            Some(format!(
                "in a `backward` block, `{name}` can read itself only a constant step away, and outside reductions; leave \
                 this gradient to be derived"
            ))
        } else {
            None
        }
    }
}
