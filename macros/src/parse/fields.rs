//! The fields of the struct: tensor slots, arguments and state.

use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, GenericArgument, Ident, Meta, PathArguments, Token, Type, token};

use super::{docs, formula, pieces};
use crate::ast::{
    Argument, Arity, DType, Element, Field, Kind, Operator, Repetition, Role, Shape, TensorSlot,
    tokens_text,
};
use crate::diagnostics::{Diagnostics, Location, hint, near};

const ATTRIBUTES: [&str; 6] = ["input", "weight", "output", "random", "arg", "state"];

const ELEMENTS: [(&str, Element); 11] = [
    ("int", Element::Int),
    ("any", Element::Any),
    ("f32", Element::Fixed(DType::F32)),
    ("f64", Element::Fixed(DType::F64)),
    ("f16", Element::Fixed(DType::F16)),
    ("bf16", Element::Fixed(DType::BF16)),
    ("i8", Element::Fixed(DType::I8)),
    ("i32", Element::Fixed(DType::I32)),
    ("i64", Element::Fixed(DType::I64)),
    ("u8", Element::Fixed(DType::U8)),
    ("bool", Element::Fixed(DType::Bool)),
];

pub fn is_slot_attribute(attribute: &Attribute) -> bool {
    ATTRIBUTES.iter().any(|name| attribute.path().is_ident(name))
}

/// Adds `source` to the operator as whatever its attribute says that it is.
pub fn add(source: &syn::Field, operator: &mut Operator, diagnostics: &mut Diagnostics) {
    let Some(name) = source.ident.clone() else { return };
    let (own, attributes): (Vec<_>, Vec<_>) =
        source.attrs.iter().cloned().partition(is_slot_attribute);
    let mut field = Field {
        docs: docs(&attributes),
        attributes,
        visibility: source.vis.clone(),
        name,
        ty: source.ty.clone(),
    };
    let text = field.text();
    if operator.tensor(&text).is_some() || operator.argument(&text).is_some() {
        return diagnostics.error(&field.name, format!("there is already a slot called `{text}`"));
    }
    if let Some(condition) = field.attributes.iter().find(|other| other.path().is_ident("cfg")) {
        let message = "a slot cannot be conditional; put `#[cfg]` on the whole operator";
        diagnostics.error(Location::of(condition), message);
    }
    let Some(attribute) = own.first() else {
        report_missing_attribute(&field, diagnostics);
        field.attributes.clear();
        return operator.refused.push(field);
    };
    if let Some(second) = own.get(1) {
        let first = tokens_text(attribute.path());
        let message = format!("`{text}` is already marked `#[{first}]`, and a slot has one role");
        diagnostics.error(Location::of(second), message);
    }
    let role = match tokens_text(attribute.path()).as_str() {
        "input" => Role::Input,
        "weight" => Role::Weight,
        "output" => Role::Output,
        "random" => Role::Random,
        "arg" => return operator.arguments.push(argument(field, attribute, diagnostics)),
        _ => return state(field, attribute, operator, diagnostics),
    };
    operator.tensors.push(tensor(field, role, attribute, diagnostics));
}

fn report_missing_attribute(field: &Field, diagnostics: &mut Diagnostics) {
    for attribute in &field.attributes {
        let written = tokens_text(attribute.path());
        if let Some(meant) = near(&written, &ATTRIBUTES) {
            let message = format!("unknown attribute `{written}`; did you mean `{meant}`?");
            return diagnostics.error(Location::of(attribute.path()), message);
        }
    }
    let message = format!(
        "`{}` needs an attribute that says what it is: `#[input]`, `#[weight]`, `#[output]`, \
         `#[random]` or `#[arg]`",
        field.name
    );
    diagnostics.error(&field.name, message);
}

fn state(
    field: Field,
    attribute: &Attribute,
    operator: &mut Operator,
    diagnostics: &mut Diagnostics,
) {
    if !matches!(attribute.meta, Meta::Path(_)) {
        diagnostics.error(Location::of(attribute), "`#[state]` takes no options");
    }
    match &operator.state {
        Some(first) => {
            let message = format!(
                "`init` returns one value, and `{}` is already the state; put both in one struct",
                first.name
            );
            diagnostics.error(&field.name, message);
            operator.refused.push(field);
        }
        None => operator.state = Some(field),
    }
}

fn tensor(
    mut field: Field,
    role: Role,
    attribute: &Attribute,
    diagnostics: &mut Diagnostics,
) -> TensorSlot {
    let before = diagnostics.count();
    let (arity, inner) = match (wrapped(&field.ty, "Option"), wrapped(&field.ty, "Vec")) {
        (Some(inner), _) => (Arity::Optional, inner),
        (_, Some(inner)) => (Arity::Variadic, inner),
        _ => (Arity::One, &field.ty),
    };
    let (allowed, types) = match role {
        Role::Input | Role::Weight => (true, "`Tensor`, `Option<Tensor>` or `Vec<Tensor>`"),
        Role::Output => (arity != Arity::Optional, "`Tensor` or `Vec<Tensor>`"),
        Role::Random => (arity == Arity::One, "`Tensor`"),
    };
    if !allowed || type_name(inner).is_none_or(|name| name != "Tensor") {
        let advice = if scalar_kind(inner).is_some() { "; a setting is an `#[arg]`" } else { "" };
        let message =
            format!("`{}` is {}, so its type must be {types}{advice}", field.name, role.noun());
        diagnostics.error(Location::of(&field.ty), message);
    }
    // The struct has no lifetime, which would be a second error.
    if let Type::Reference(reference) = field.ty {
        field.ty = *reference.elem;
    }
    let element = if role == Role::Random { Element::Fixed(DType::F32) } else { Element::Float };
    let (untrainable, broadcast, faulty) = (false, false, false);
    let mut slot =
        TensorSlot { field, role, arity, element, untrainable, broadcast, shape: None, faulty };
    if !matches!(attribute.meta, Meta::Path(_))
        && let Some(list) = diagnostics.keep(attribute.meta.require_list())
    {
        for piece in pieces(list.tokens.clone(), ',') {
            diagnostics.keep((|input: ParseStream| tensor_option(input, &mut slot)).parse2(piece));
        }
    }
    slot.faulty = diagnostics.count() > before;
    slot
}

fn tensor_option(input: ParseStream, slot: &mut TensorSlot) -> syn::Result<()> {
    let name = slot.field.text();
    if input.peek(token::Bracket) {
        let (axes, brackets) = formula::subscripts(input)?;
        if slot.shape.replace(Shape { axes, location: brackets.into() }).is_some() {
            return Err(syn::Error::new(brackets, format!("`{name}` already has a shape")));
        }
    } else {
        let expected = "expected a shape in square brackets, such as `[N, D]`, or an option";
        let option =
            Ident::parse_any(input).map_err(|error| syn::Error::new(error.span(), expected))?;
        let text = option.to_string();
        let element = ELEMENTS.iter().find(|(name, _)| *name == text);
        let refuse = |message: String| Err(syn::Error::new(option.span(), message));
        match (text.as_str(), element) {
            _ if slot.role == Role::Random => {
                return refuse(format!(
                    "`{name}` is random: it is always f32, and takes only a shape"
                ));
            }
            ("untrainable", _) => slot.untrainable = true,
            ("broadcast", _) if slot.role == Role::Output => {
                return refuse(format!(
                    "`{name}` is an output, and only inputs and weights broadcast"
                ));
            }
            ("broadcast", _) => slot.broadcast = true,
            (_, Some(_)) if slot.element != Element::Float => {
                return refuse(format!("`{name}` already has an element type"));
            }
            (_, Some((_, element))) => slot.element = *element,
            ("optional" | "variadic", _) => {
                let ty = if text == "optional" { "Option" } else { "Vec" };
                return refuse(format!("to make `{name}` {text}, give it the type `{ty}<Tensor>`"));
            }
            ("double" | "float", _) => {
                return refuse(format!(
                    "there is no element type `{text}`; with none, `{name}` takes f32, f64, f16 or bf16"
                ));
            }
            _ if text == "shape" || text.starts_with(char::is_uppercase) && text.len() <= 2 => {
                return refuse("a shape stands alone in square brackets, as in `[N, D]`".into());
            }
            _ => {
                let mut options = vec!["untrainable", "broadcast"];
                options.extend(ELEMENTS.map(|(name, _)| name));
                return refuse(format!(
                    "unknown option `{text}`{}",
                    hint(&text, "options", &options)
                ));
            }
        }
    }
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok(())
}

fn argument(field: Field, attribute: &Attribute, diagnostics: &mut Diagnostics) -> Argument {
    let present = wrapped(&field.ty, "Option");
    let value = ungrouped(present.unwrap_or(&field.ty));
    let (repetition, element) = match (wrapped(value, "Vec"), value) {
        (Some(element), _) => (Repetition::List, element),
        (None, Type::Array(array)) => {
            (Repetition::Array(tokens_text(&array.len).parse().ok()), &*array.elem)
        }
        (None, _) => (Repetition::Single, value),
    };
    let mut argument = Argument {
        optional: present.is_some(),
        repetition,
        kind: scalar_kind(element),
        element: element.clone(),
        default: None,
        marked_dynamic: false,
        takes_some_f32: false,
        field,
    };
    if !matches!(attribute.meta, Meta::Path(_)) {
        let options = |input: ParseStream| argument_options(input, &mut argument);
        if diagnostics.keep(attribute.parse_args_with(options)).is_none() {
            // Most likely a default was meant, so callers use the setter.
            argument.default = Some(syn::parse_quote!(::core::unreachable!()));
        }
    }
    argument
}

fn argument_options(input: ParseStream, argument: &mut Argument) -> syn::Result<()> {
    while !input.is_empty() {
        let option = Ident::parse_any(input).map_err(|error| {
            syn::Error::new(error.span(), "expected `default = …` or `dynamic`")
        })?;
        let refuse = |message: String| Err(syn::Error::new(option.span(), message));
        let name = &argument.field.name;
        match option.to_string().as_str() {
            "default" if argument.default.is_some() => {
                return refuse(format!("`{name}` already has a default"));
            }
            "default" if input.parse::<Token![=]>().is_ok() => {
                argument.default = Some(input.parse()?)
            }
            "default" => return refuse("`default` needs a value, as in `default = 1`".into()),
            "dynamic" if matches!(argument.kind, Some(Kind::Int | Kind::Float)) => {
                argument.marked_dynamic = true;
            }
            "dynamic" => {
                let ty = tokens_text(&argument.field.ty);
                return refuse(format!("only numbers can be `dynamic`, and `{name}` is `{ty}`"));
            }
            "some_f32" if argument.optional && argument.is_double() => {
                argument.takes_some_f32 = true;
            }
            "some_f32" => {
                return refuse(format!(
                    "`some_f32` is for an `Option<f64>`; remove it from `{name}`"
                ));
            }
            other => {
                let hint = hint(other, "options", &["default", "dynamic", "some_f32"]);
                return refuse(format!("unknown option `{other}`{hint}"));
            }
        }
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(())
}

/// `ty` without the invisible brackets that `macro_rules!` puts round it.
fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        _ => ty,
    }
}

fn last_segment(ty: &Type) -> Option<&syn::PathSegment> {
    match ungrouped(ty) {
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    }
}

fn type_name(ty: &Type) -> Option<String> {
    last_segment(ty).map(|segment| segment.ident.to_string())
}

/// The `T` of `wrapper<T>`.
fn wrapped<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let segment = last_segment(ty).filter(|segment| segment.ident == wrapper)?;
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else { return None };
    match arguments.args.first()? {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}

fn scalar_kind(ty: &Type) -> Option<Kind> {
    match type_name(ty)?.as_str() {
        "f32" | "f64" => Some(Kind::Float),
        "usize" | "i64" => Some(Kind::Int),
        "bool" => Some(Kind::Bool),
        _ => None,
    }
}
