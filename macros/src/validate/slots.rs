//! The declarations of slots: their types, shapes and extents.

use super::indices::{Axis, Span};
use super::{Checker, Context};
use crate::ast::{
    self, ACCESSOR_FIELDS, Argument, Arity, Body, Element, Field, Kind, Repetition, Role,
    TensorSlot, text, tokens_text,
};
use crate::checked::{Subscript, Term};
use crate::diagnostics::Location;

pub fn is_capitalised(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

impl Checker<'_> {
    pub(super) fn slots(&mut self) {
        let operator = self.operator;
        self.bind_extents();
        self.context = Context::Shape;
        for slot in &operator.tensors {
            self.tensor(slot);
        }
        for argument in &operator.arguments {
            self.argument_type(argument);
        }
        let optional = operator.operands().filter(|slot| slot.arity == Arity::Optional);
        let settings = operator.arguments.iter().filter(|argument| !argument.is_required());
        for field in
            optional.map(|slot| &slot.field).chain(settings.map(|argument| &argument.field))
        {
            self.setter(field);
        }
        if let (Some(state), Body::Formula { .. } | Body::Compose) =
            (&operator.state, &operator.options.body)
        {
            let message =
                "only an `#[op_task(native)]` operator has `#[state]`, which its `init` makes";
            self.diagnostics.error(&state.name, message);
        }
        if matches!(operator.options.body, Body::Native) {
            let slots = operator.tensors.iter().map(|slot| &slot.field);
            let arguments = operator.arguments.iter().map(|argument| &argument.field);
            slots
                .chain(arguments)
                .chain(&operator.state)
                .for_each(|field| self.accessor_field(field));
        }
        if operator.outputs().next().is_none() && operator.refused.is_empty() {
            let message = format!(
                "`{}` has no output; add a field such as `#[output([..])] y: Tensor`",
                operator.name
            );
            self.diagnostics.error(&operator.name, message);
        }
    }

    /// Whether an input or weight was refused, which might have bound any extent.
    pub(super) fn extents_are_uncertain(&self) -> bool {
        let needs_shapes = matches!(self.operator.options.body, Body::Formula { .. });
        !self.operator.refused.is_empty()
            || self
                .operator
                .operands()
                .any(|slot| slot.shape.is_none() && (slot.faulty || needs_shapes))
    }

    pub(super) fn binds_rest(&self) -> bool {
        let mut shapes = self.operator.operands().filter_map(|slot| slot.shape.as_ref());
        self.extents_are_uncertain()
            || shapes.any(|shape| shape.axes.iter().any(ast::Subscript::is_rest))
    }

    fn bind_extents(&mut self) {
        let shapes = self.operator.operands().filter_map(|slot| slot.shape.as_ref());
        for axis in shapes.flat_map(|shape| &shape.axes) {
            if let ast::Subscript::At(extent) = axis
                && let Some(name) = extent.name().map(text)
                && is_capitalised(&name)
                && self.operator.argument(&name).is_none()
                && !self.checked.extents.contains(&name)
            {
                self.checked.extents.push(name);
            }
        }
    }

    fn tensor(&mut self, slot: &TensorSlot) {
        let name = &slot.field.name;
        let body = &self.operator.options.body;
        let is_formula = matches!(body, Body::Formula { .. });
        let before = self.diagnostics.count();
        if slot.role == Role::Random && matches!(body, Body::Compose | Body::Native) {
            let message = format!(
                "only index notation has `#[random]` slots; make `{name}` an input, or draw the \
                 numbers in an operator with a `forward` block"
            );
            self.diagnostics.error(name, message);
        } else if slot.shape.is_none() && is_formula && !slot.faulty {
            let attribute = format!("{:?}", slot.role).to_lowercase();
            let message = format!(
                "`{name}` needs a shape, such as `#[{attribute}([N, D])]`, or `#[{attribute}([..])]` \
                 for any number of axes"
            );
            self.diagnostics.error(name, message);
        }
        let decided =
            self.operator.operands().any(|other| other.element == Element::Any || other.faulty);
        if slot.element == Element::Any && !decided && is_formula {
            let message = format!(
                "`{name}` is `any`, but no input or weight is, so nothing decides its type"
            );
            self.diagnostics.error(name, message);
        }
        let shape = slot.shape.as_ref().map(|shape| self.shape(slot, shape));
        let sound = !slot.faulty && self.diagnostics.count() == before;
        let axes = shape.iter().flatten().zip(slot.shape.iter().flat_map(|shape| &shape.axes));
        let axes = axes.map(|(axis, written)| match axis {
            Subscript::Rest => Axis::Rest,
            Subscript::At(end) => Axis::One(Span {
                start: Term::Int(0),
                end: end.clone(),
                text: written.to_string(),
                portable: true,
            }),
        });
        self.axes.push((sound && shape.is_some()).then(|| axes.collect()));
        self.checked.shapes.push(shape);
    }

    fn shape(&mut self, slot: &TensorSlot, shape: &ast::Shape) -> Vec<Subscript> {
        let name = &slot.field.name;
        if slot.arity == Arity::Variadic && shape.axes.first().is_none_or(ast::Subscript::is_rest) {
            let message = format!(
                "`{name}` is a list, so its shape starts with the number of tensors, as in `[L, ..]`"
            );
            self.diagnostics.error(shape.location, message);
        }
        let mut rests = shape.axes.iter().filter(|axis| axis.is_rest());
        match (rests.next(), rests.next()) {
            (_, Some(second)) => self.diagnostics.error(
                second.location(),
                format!("the shape of `{name}` has a second `..`, so its axes cannot be told apart"),
            ),
            (Some(rest), _) if !self.binds_rest() && self.first_report("..") => self.diagnostics.error(
                rest.location(),
                format!("`{name}` has `..` in its shape, but no input or weight has, so it is unbound"),
            ),
            _ => {}
        }
        let axes = shape.axes.iter().map(|axis| match axis {
            ast::Subscript::Rest(_) => Subscript::Rest,
            ast::Subscript::At(extent) => {
                let term = self.of_kind(extent, Kind::Int, "an extent");
                if matches!(term, Term::Int(..0)) {
                    let message = "an extent cannot be negative; give it a name, or compute it";
                    self.diagnostics.error(extent.location, message);
                }
                Subscript::At(term)
            }
            ast::Subscript::Ranged(_, range) => {
                let message = format!("a shape lists extents only; write `{}`", range.end);
                Subscript::At(self.refuse(axis.location(), message).term)
            }
        });
        axes.collect()
    }

    fn argument_type(&mut self, argument: &Argument) {
        let optional_list = argument.optional && matches!(argument.repetition, Repetition::List);
        let name = &argument.field.name;
        let (ty, body) = (tokens_text(&argument.field.ty), &self.operator.options.body);
        let message = if tokens_text(&argument.element).rsplit("::").next() == Some("Tensor") {
            format!(
                "`{name}` holds a tensor, so it is an `#[input]` or a `#[weight]`, not an `#[arg]`"
            )
        } else if matches!(body, Body::Compose | Body::Refused)
            || (matches!(body, Body::Native) && argument.kind.is_none())
        {
            return;
        } else if argument.kind.is_none() {
            format!(
                "`{name}` is `{ty}`, but an argument of a formula is `f32`, `f64`, `usize`, `i64` or `bool`, \
                 or an `Option`, `Vec` or array of one of them"
            )
        } else if optional_list {
            format!(
                "only a composite operator can tell an absent list from an empty one; make `{name}` a plain `Vec`"
            )
        } else {
            return;
        };
        self.unknown_names.push(argument.field.text());
        self.diagnostics.error(Location::of(&argument.field.ty), message);
    }

    fn accessor_field(&mut self, field: &Field) {
        let name = field.text();
        if ACCESSOR_FIELDS.contains(&name.as_str()) {
            let message =
                format!("every native task already has a field `task.{name}`; rename the slot");
            self.diagnostics.error(&field.name, message);
        }
    }

    fn setter(&mut self, field: &Field) {
        let name = field.text();
        if name == "new" || name == "apply" {
            let message = format!(
                "this slot would get a setter called `{name}`, and every operator has a method of \
                 that name; rename the slot"
            );
            self.diagnostics.error(&field.name, message);
        }
    }
}
