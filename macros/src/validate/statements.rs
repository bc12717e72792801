//! Statements: what each may write, and over which indices.

use std::collections::BTreeMap;

use super::indices::Axis;
use super::reads::Indexed;
use super::recurrence::Foreseen;
use super::types::{Type, conversion};
use super::{Checker, Context, Mentions, Temporary, Value};
use crate::ast::{Access, Block, Element, Expr, Role, Statement, StatementKind, Subscript, text};
use crate::checked::{Assignment, Place};

impl<'a> Checker<'a> {
    /// An assignment for each statement, unless it is unclear what that was meant to write.
    ///
    /// A recurrence reads temporaries whose types and axes are not yet known. So a pass finds those, and is taken back,
    /// until nothing more is learned.
    fn statements(&mut self, block: &'a Block) -> Vec<Option<Assignment>> {
        const MOST_PASSES: usize = 6;
        (self.block, self.foreseen) = (&block.statements, BTreeMap::new());
        let start = self.snapshot();
        let mut pass = 0;
        loop {
            let (mut assignments, mut found) = (Vec::new(), BTreeMap::new());
            (self.writers, self.read_early, self.faulty_guards) = Default::default();
            self.is_first_pass = pass == 0;
            for (position, statement) in block.statements.iter().enumerate() {
                let before = self.temporaries.len();
                self.position = position;
                let assignment = self.statement(statement);
                self.writers.push(assignment.as_ref().map(|it| it.place.clone()));
                assignments.push(assignment);
                let defined =
                    self.temporaries.get(before).filter(|_| self.read_early.contains(&position));
                found.extend(defined.map(|temporary| (position, Foreseen::of(temporary))));
            }
            self.order();
            // The first pass guesses at unknown types, so a mistake could have led it to more.
            let is_sure = pass > 0 || self.diagnostics.count() == start.reported;
            if is_sure && found == self.foreseen || pass + 1 == MOST_PASSES {
                self.is_first_pass = false;
                return assignments;
            }
            (self.foreseen, pass) = (found, pass + 1);
            self.restore(start.clone());
        }
    }

    pub(super) fn forward(&mut self, block: &'a Block) {
        self.context = Context::Forward;
        let assignments = self.statements(block);
        let all_targets_known = assignments.iter().all(Option::is_some);
        self.checked.forward = assignments.into_iter().flatten().collect();
        for (position, slot) in self.operator.tensors.iter().enumerate() {
            let unwritten =
                slot.role == Role::Output && !self.written.contains(&Place::Slot(position));
            if unwritten && all_targets_known {
                let name = &slot.field.name;
                let message = format!(
                    "the output `{name}` is never written; add `{name}[…] = …;` to `forward`"
                );
                self.diagnostics.error(name, message);
            }
        }
    }

    pub(super) fn backward(&mut self, block: &'a Block) {
        self.context = Context::Backward;
        self.checked.backward = self.statements(block).into_iter().flatten().collect();
        if block.statements.iter().all(|statement| statement.kind == StatementKind::Let) {
            let message = "this `backward` block writes no gradient; add one, as in \
                           `x.grad[..] = …;`, or remove the block to keep the derived gradients";
            self.diagnostics.error(&block.keyword, message);
        }
    }

    fn statement(&mut self, statement: &Statement) -> Option<Assignment> {
        let Statement { kind, target, value, guards } = statement;
        // A gradient is computed only for a slot that is present.
        self.present = target.gradient.then(|| text(&target.name)).into_iter().collect();
        let assignment = match kind {
            StatementKind::Let => self.temporary_definition(target, value),
            StatementKind::Assign if guards.is_empty() && !self.overwrites(target) => {
                self.assignment(target, value)
            }
            _ => self.scatter(statement),
        };
        self.target = None;
        assignment
    }

    fn temporary_definition(&mut self, target: &Access, expr: &Expr) -> Option<Assignment> {
        let name = text(&target.name);
        let slot = self.operator.tensor(&name).map(|slot| &self.operator.tensors[slot]);
        if target.gradient || slot.is_some_and(|slot| slot.role == Role::Output) {
            let what = if target.gradient { "a gradient" } else { "an output" };
            self.diagnostics.error(
                target.location,
                format!("`{target}` is {what}, so it is written without `let`"),
            );
            self.written.extend(self.operator.tensor(&name).map(Place::Slot));
            return None;
        }
        let place = Place::Temporary(name.clone());
        self.target = Some((place.clone(), None));
        self.mentions = Mentions::default();
        let first = self.open_indices(&target.subscripts, &format!("`let {name}`"));
        if let Some(argument) = self.mentions.dynamic_argument.take() {
            let message = format!(
                "`{argument}` is a launch parameter, so the shape of the temporary `{name}` may not use it"
            );
            self.diagnostics.error(target.location, message);
        }
        let (value, recurs) = self.definition(expr, None);
        let indices = self.indices.split_off(first);
        let (binders, axes) = self.close_indices(indices, |index| {
            format!("write its range, as in `let {name}[{index}: N]`")
        });
        self.temporaries.push(Temporary { name, axes, ty: value.ty, context: self.context });
        let recurrence = recurs.map(Type::element);
        Some(Assignment { place, binders, scatter: None, recurrence, value: value.term })
    }

    fn assignment(&mut self, target: &Access, expr: &Expr) -> Option<Assignment> {
        let indexed = self.destination(target, false)?;
        if self.written.contains(&indexed.place) {
            let message = format!(
                "`{}{}` is written twice; one `=` defines every element, so choose between values \
                 with `if`, or add to it with `+=`",
                target.name,
                if target.gradient { ".grad" } else { "" },
            );
            self.diagnostics.error(target.location, message);
        }
        let axes = self.matching_axes(target, &indexed);
        let Some(axes) = axes.filter(|_| self.has_plain_indices(target)) else {
            self.written.push(indexed.place);
            return None;
        };
        self.target = Some((indexed.place.clone(), None));
        let first = self.open_indices(&target.subscripts, &format!("`{target}`"));
        for (index, axis) in self.indices[first..].iter_mut().zip(axes) {
            if let Axis::One(span) = axis {
                index.given = Some(span.clone());
            }
        }
        let (value, recurs) = self.definition(expr, Some(indexed.ty));
        self.store(target, &indexed, expr, &value, true);
        let indices = self.indices.split_off(first);
        let (binders, _) = self.close_indices(indices, str::to_owned);
        self.written.push(indexed.place.clone());
        let (place, recurrence) = (indexed.place, recurs.map(Type::element));
        Some(Assignment { place, binders, scatter: None, recurrence, value: value.term })
    }

    /// Whether each subscript of the target of `=` is `..` or a new name.
    fn has_plain_indices(&mut self, target: &Access) -> bool {
        for entry in &target.subscripts {
            let message = match entry {
                Subscript::Rest(_) => continue,
                Subscript::Ranged(name, _) => {
                    format!(
                        "`{name}` runs over its axis of `{}`, so it takes no range",
                        target.name
                    )
                }
                Subscript::At(expr) => match expr.name().map(text) {
                    Some(name) if !self.value_names().contains(&name) => continue,
                    Some(name) => format!(
                        "`{name}` already has a value, but `=` defines every element of `{}`; give \
                         the index another name, or define all elements first, and then overwrite some",
                        target.name
                    ),
                    None => format!(
                        "`=` defines every element of `{}`, so it takes index names, and \
                         `{expr}` is not one; use `+=`, or define all elements first, and then overwrite some",
                        target.name
                    ),
                },
            };
            self.diagnostics.error(entry.location(), message);
            return false;
        }
        true
    }

    /// What `target` names, if the current block may write it.
    pub(super) fn destination(&mut self, target: &Access, accumulates: bool) -> Option<Indexed> {
        let name = text(&target.name);
        if self.operator.argument(&name).is_some() && self.temporary(&name).is_none() {
            self.diagnostics
                .error(&target.name, format!("`{name}` is an argument, so it cannot be written"));
            return None;
        }
        let indexed = self.lookup(target)?;
        let message = match indexed.place {
            Place::Temporary(_) if !accumulates => format!(
                "the temporary `{name}` already has its value; add to it with `+=`, or make a new one with `let`"
            ),
            Place::Temporary(_)
                if self.temporary(&name).is_some_and(|other| other.context != self.context) =>
            {
                format!("`backward` can read the forward's temporary `{name}`, but not change it")
            }
            Place::Slot(slot) if self.context == Context::Backward => {
                let advice = match self.operator.tensors[slot].is_operand() {
                    true => format!("; did you mean `{name}.grad`?"),
                    false => String::new(),
                };
                format!("`backward` writes gradients, so it cannot write `{name}`{advice}")
            }
            Place::Slot(slot) if self.operator.tensors[slot].role != Role::Output => format!(
                "`{name}` is {}, so it is read-only; write to an `#[output]`, or to a temporary with `let`",
                self.operator.tensors[slot].role.noun()
            ),
            Place::Gradient(slot) if !self.operator.tensors[slot].is_operand() => format!(
                "`{name}.grad` is given to `backward`, which writes the gradients of inputs and weights"
            ),
            _ => return Some(indexed),
        };
        self.diagnostics.error(target.location, message);
        None
    }

    /// Checks that `value` may go into `target`. If `converts`, a slot of a fixed type takes anything.
    pub(super) fn store(
        &mut self,
        target: &Access,
        indexed: &Indexed,
        expr: &Expr,
        value: &Value,
        converts: bool,
    ) {
        let is_fixed = matches!(
            indexed.place,
            Place::Slot(slot) if matches!(self.operator.tensors[slot].element, Element::Fixed(_))
        );
        if (converts && is_fixed) || self.fits(value, indexed.ty) {
            return;
        }
        let kind = if let Type::Of(kind) = indexed.ty { kind } else { self.checked.any_kinds[0] };
        let mut message = format!(
            "`{target}` is {}, but this is {}; {}",
            self.describe(indexed.ty),
            self.describe(value.ty),
            conversion(expr, value.ty, kind)
        );
        if matches!(indexed.place, Place::Slot(_)) && !is_fixed {
            message +=
                &format!(", or give `{}` an element type, such as `int` or `bool`", target.name);
        }
        self.diagnostics.error(expr.location, message);
    }
}
