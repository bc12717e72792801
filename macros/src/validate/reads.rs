//! Reads of tensors, gradients, temporaries and arguments, and their subscripts.

use super::indices::{Axis, Index, REST, Span};
use super::types::Type;
use super::{Checker, Context, Value};
use crate::ast::{self, Access, Arity, Kind, Repetition, Role, text};
use crate::checked::{Place, Subscript, Term};
use crate::diagnostics::{counted, hint};

/// A tensor that a body names. Its axes are missing where their declaration has a mistake.
pub struct Indexed {
    pub place: Place,
    pub axes: Option<Vec<Axis>>,
    pub ty: Type,
}

pub fn shape_text(axes: &[Axis]) -> String {
    let texts = axes.iter().map(|axis| match axis {
        Axis::Rest => REST,
        Axis::One(span) => &span.text,
    });
    format!("[{}]", texts.collect::<Vec<_>>().join(", "))
}

/// An access that fits `axes`, to show in a message.
fn example(name: &str, axes: &[Axis]) -> String {
    let mut letters = ('i'..='z').cycle();
    let indices = axes.iter().map(|axis| match axis {
        Axis::Rest => REST.to_owned(),
        Axis::One(_) => letters.next().into_iter().collect(),
    });
    format!("{name}[{}]", indices.collect::<Vec<_>>().join(", "))
}

impl Checker<'_> {
    /// With `fallback`, the read is followed by `.or(…)`.
    pub(super) fn read(&mut self, access: &Access, fallback: bool) -> Value {
        let name = text(&access.name);
        let is_indexed = self.operator.tensor(&name).is_some()
            || self.operator.argument(&name).is_some()
            || self.temporary(&name).is_some();
        if !is_indexed && self.local(&name).is_some() && self.unfinished(access).is_none() {
            self.subscripts(access, None);
            let message = format!("`{name}` is a single value, so it takes no indices");
            return self.refuse(access.location, message);
        }
        if let Some(argument) = self.operator.argument(&name)
            && self.temporary(&name).is_none()
        {
            return self.read_argument(argument, access, fallback);
        }
        if !self.in_body() {
            let message = match self.operator.tensor(&name) {
                Some(_) => format!(
                    "`{name}` is a tensor, and shapes and requirements are worked out before any \
                     element is known; they use extents and arguments"
                ),
                None => format!("there is no list argument `{name}`"),
            };
            return self.refuse(access.location, message);
        }
        self.mentions.local = true;
        if let Some((place, source)) = self.unfinished(access) {
            return self.read_unfinished(access, place, source);
        }
        let indexed =
            self.lookup(access).filter(|indexed| self.is_readable(indexed, access, fallback));
        let axes = indexed.as_ref().and_then(|indexed| self.matching_axes(access, indexed));
        let subscripts = self.subscripts(access, axes);
        if let Some(axes) = axes.filter(|_| !fallback) {
            self.check_fixed_positions(access, axes, &subscripts);
        }
        if let Some(source) = indexed.as_ref().and_then(|indexed| self.writer(&indexed.place)) {
            self.dependences.push(self.dependence(access, &subscripts, source));
        }
        match indexed {
            Some(Indexed { place, ty, .. }) => Value { term: Term::Read(place, subscripts), ty },
            None => Value::unknown(),
        }
    }

    /// The position of the statement of this block that last wrote `place`.
    pub(super) fn writer(&self, place: &Place) -> Option<usize> {
        self.writers.iter().rposition(|written| written.as_ref() == Some(place))
    }

    /// Reports each subscript that is out of range whatever the call.
    pub(super) fn check_fixed_positions(
        &mut self,
        access: &Access,
        axes: &[Axis],
        subscripts: &[Subscript],
    ) {
        for ((axis, subscript), written) in axes.iter().zip(subscripts).zip(&access.subscripts) {
            let (Axis::One(span), Subscript::At(term)) = (axis, subscript) else { continue };
            let is_outside = match (&span.start, term, &span.end) {
                (Term::Int(start), Term::Int(at), _) if at < start => true,
                (_, Term::Int(at), Term::Int(end)) => at >= end,
                (_, Term::Extent(at), Term::Extent(end)) => at == end,
                _ => false,
            };
            if is_outside {
                let range = if span.start == Term::Int(0) { "0.." } else { "" };
                let message = format!(
                    "`{access}` is always out of range: `{written}` is not in `{range}{}`, and no \
                     index counts from the end",
                    span.text
                );
                self.diagnostics.error(written.location(), message);
            }
        }
    }

    /// What `access` names.
    pub(super) fn lookup(&mut self, access: &Access) -> Option<Indexed> {
        let name = text(&access.name);
        let temporary = self.temporary(&name);
        if let Some(temporary) = temporary.filter(|_| !access.gradient) {
            let (axes, ty) = (temporary.axes.clone(), temporary.ty);
            return Some(Indexed { place: Place::Temporary(name), axes, ty });
        }
        let message = if let Some(position) = self.operator.tensor(&name) {
            let slot = &self.operator.tensors[position];
            match slot.without_gradient() {
                _ if access.gradient && self.context == Context::Forward => {
                    format!("`{name}.grad` exists only in a `backward` block")
                }
                Some(reason) if access.gradient => {
                    format!("`{name}` has no gradient, because {reason}")
                }
                _ => {
                    let place =
                        if access.gradient { Place::Gradient } else { Place::Slot }(position);
                    let ty = if slot.faulty { Type::Unknown } else { slot.element.into() };
                    return Some(Indexed { place, axes: self.axes[position].clone(), ty });
                }
            }
        } else if self.locals.is_in_function() && self.temporaries.iter().any(|it| it.name == name)
        {
            format!(
                "a function cannot see the temporary `{name}`; pass it the element as an argument"
            )
        } else if temporary.is_some() {
            format!("`{name}` is a temporary, and only slots have a `.grad`")
        } else if self.index(&name).is_some() || self.checked.extents.contains(&name) {
            format!("`{name}` is an integer, so it takes no indices")
        } else if self.first_report(&name) {
            let slots = self.operator.tensors.iter().map(|slot| slot.field.text());
            let names: Vec<_> =
                slots.chain(self.temporaries.iter().map(|other| other.name.clone())).collect();
            let primal = name.strip_prefix("grad_").or(name.strip_prefix('d'));
            let advice = match primal.filter(|primal| self.operator.tensor(primal).is_some()) {
                Some(primal) if self.context == Context::Backward => {
                    format!("; did you mean `{primal}.grad`?")
                }
                _ => hint(&name, "tensors", &names),
            };
            format!("there is no slot or earlier temporary called `{name}`{advice}")
        } else {
            return None;
        };
        self.diagnostics.error(&access.name, message);
        None
    }

    fn is_readable(&mut self, indexed: &Indexed, access: &Access, fallback: bool) -> bool {
        let name = text(&access.name);
        let shown = if access.gradient { format!("{name}.grad") } else { name.clone() };
        let (slot, is_computed) = match indexed.place {
            Place::Slot(slot) => (Some(&self.operator.tensors[slot]), true),
            Place::Gradient(slot) => (Some(&self.operator.tensors[slot]), false),
            Place::Temporary(_) => (None, false),
        };
        // The forward writes outputs, and the backward writes the gradients of everything else.
        let is_result = slot.is_some_and(|slot| (slot.role == Role::Output) == is_computed);
        let is_pending = is_result
            && !self.written.contains(&indexed.place)
            && (access.gradient || self.context == Context::Forward);
        let message = match &self.target {
            Some((target, Some(kind))) if *target == indexed.place => format!(
                "`{shown}` is read while `{}` changes it, so the result would depend on the order; \
                 read a copy, made with `let`",
                kind.symbol()
            ),

            _ if is_pending => format!("`{shown}` is read before any statement has written it"),
            _ if slot.is_some_and(|slot| slot.arity == Arity::Optional) => {
                self.check_presence(access, fallback, indexed.ty);
                return true;
            }
            _ => return true,
        };
        self.diagnostics.error(access.location, message);
        false
    }

    fn check_presence(&mut self, access: &Access, fallback: bool, ty: Type) {
        let name = text(&access.name);
        if !fallback && !self.present.contains(&name) {
            let zero = match ty {
                Type::Of(Kind::Float) => "0.0",
                Type::Of(Kind::Bool) => "false",
                _ => "0",
            };
            let message = format!(
                "`{name}` is optional, so this needs a value for when it is absent: write \
                 `{access}.or({zero})`, or put it under `if {name}.is_some()`"
            );
            self.diagnostics.error(access.location, message);
        }
    }

    /// The axes of `indexed`, if `access` has one subscript of the right sort for each.
    pub(super) fn matching_axes<'a>(
        &mut self,
        access: &Access,
        indexed: &'a Indexed,
    ) -> Option<&'a [Axis]> {
        let axes = indexed.axes.as_deref()?;
        let is_temporary = matches!(indexed.place, Place::Temporary(_));
        let given = access.subscripts.iter().map(ast::Subscript::is_rest);
        let declared = axes.iter().map(|axis| matches!(axis, Axis::Rest));
        if given.clone().eq(declared.clone()) && (access.bracketed || is_temporary) {
            return Some(axes);
        }
        let problem = if !access.bracketed {
            "it has no brackets here".to_owned()
        } else if given.chain(declared).all(|is_rest| !is_rest) {
            format!("`{access}` has {}", counted(access.subscripts.len(), "index", "indices"))
        } else {
            format!("`{access}` does not follow it")
        };
        let name = format!("{}{}", access.name, if access.gradient { ".grad" } else { "" });
        let message = format!(
            "`{name}` has the shape `{}`, but {problem}; index it like `{}`",
            shape_text(axes),
            example(&name, axes)
        );
        self.diagnostics.error(access.location, message);
        None
    }

    /// Checks the subscripts of `access`, and notes the axes where indices stand alone.
    pub(super) fn subscripts(&mut self, access: &Access, axes: Option<&[Axis]>) -> Vec<Subscript> {
        let shown = access.to_string();
        let entries = access.subscripts.iter().enumerate();
        let subscripts = entries.map(|(position, entry)| match entry {
            ast::Subscript::Rest(location) => {
                if self.index(REST).is_none() {
                    if let Some(indices) = &mut self.scatter_indices {
                        indices.push(Index::new(REST.to_owned(), *location));
                    } else if axes.is_some() && self.first_report(REST) {
                        let message = "`..` must be on the left of `=` too, or belong to a reduction, \
                                       as in `sum(|..| x[..])`";
                        self.diagnostics.error(*location, message);
                    }
                }
                Subscript::Rest
            }
            ast::Subscript::At(expr) => {
                let term = self.of_kind(expr, Kind::Int, "an index");
                if let Some(name) = expr.name().filter(|name| self.local(&text(name)).is_none()) {
                    let span = axes.and_then(|axes| match &axes[position] {
                        Axis::One(span) => Some(span),
                        Axis::Rest => None,
                    });
                    self.stands_alone(name, span, &shown);
                }
                Subscript::At(term)
            }
            ast::Subscript::Ranged(name, _) => {
                // On the left of `+=`, the statement has already taken the range.
                let introduced_here = self.target.is_none();
                if !introduced_here {
                    let message = "a range goes where its index is introduced: in a reduction, as \
                                   in `sum(|k: N| …)`, or on the left of a `let`";
                    self.diagnostics.error(entry.location(), message);
                    self.stands_alone(name, None, &shown);
                }
                Subscript::At(Term::Index(text(name)))
            }
        });
        subscripts.collect()
    }

    fn read_argument(&mut self, position: usize, access: &Access, fallback: bool) -> Value {
        let argument = &self.operator.arguments[position];
        let name = argument.field.text();
        if self.unknown_names.contains(&name) {
            return Value::unknown();
        }
        let Some(kind) = argument.kind else {
            let message = format!("`{name}` has a type of its own, which only Rust code can use");
            return self.refuse(&access.name, message);
        };
        if access.gradient {
            let message = format!(
                "`{name}` is an argument, so it has no gradient; make it a `#[weight([])]`"
            );
            return self.refuse(access.location, message);
        }
        if argument.is_dynamic() {
            self.mentions.dynamic_argument = Some(name.clone());
            if self.context == Context::Shape {
                let why = if kind == Kind::Float { "a float" } else { "`dynamic`" };
                let message = format!(
                    "`{name}` is {why}, so it is a launch parameter, and no shape may use it"
                );
                return self.refuse(&access.name, message);
            }
        }
        let element = match (&argument.repetition, access.subscripts.as_slice()) {
            (Repetition::Single, _) if !access.bracketed => None,
            (Repetition::Single, _) => {
                return self.refuse(
                    access.location,
                    format!("`{name}` is a single value, so it takes no indices"),
                );
            }
            (_, [ast::Subscript::At(index)]) => Some(self.element(position, access, index).into()),
            _ => {
                let message =
                    format!("`{name}` is a list, so it takes one index, as in `{name}[0]`");
                return self.refuse(access.location, message);
            }
        };
        if argument.optional {
            self.check_presence(access, fallback, Type::Of(kind));
        }
        Value { term: Term::Argument(position, element), ty: Type::Of(kind) }
    }

    /// The index into the list argument at `position`.
    fn element(&mut self, position: usize, access: &Access, index: &ast::Expr) -> Term {
        let term = self.of_kind(index, Kind::Int, "an index");
        let from_zero = |end, text| Span { start: Term::Int(0), end, text, portable: true };
        let Repetition::Array(Some(length)) = self.operator.arguments[position].repetition else {
            if let Some(index) = index.name().and_then(|name| self.index(&text(name))) {
                let text = format!("{}.len()", access.name);
                index.list.get_or_insert(from_zero(Term::Length(position), text));
            }
            return term;
        };
        let end = length as i64;
        if matches!(term, Term::Int(position) if !(0..end).contains(&position)) {
            let elements = counted(length, "element", "elements");
            let message =
                format!("`{access}` is out of range, because `{}` has {elements}", access.name);
            self.diagnostics.error(index.location, message);
        }
        if let Some(name) = index.name() {
            let span = from_zero(Term::Int(end), end.to_string());
            self.stands_alone(name, Some(&span), &access.to_string());
        }
        term
    }
}
