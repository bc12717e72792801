//! The `Definition` that describes an operator at run time.

use proc_macro2::TokenStream;
use quote::quote;

use super::{option, variant};
use crate::ast::{
    Argument, Body, Element, Kind, Operator, Repetition, TensorSlot, formula_text, text,
    tokens_text,
};
use crate::checked::{Checked, Subscript};

pub fn definition(operator: &Operator, checked: &Checked) -> TokenStream {
    let (name, docs) = (text(&operator.name), &operator.docs);
    let tensors = operator.tensors.iter().zip(&checked.shapes);
    let tensors = tensors.map(|(slot, shape)| tensor(slot, shape.as_deref()));
    let arguments = operator.arguments.iter().map(argument);
    let state = option(operator.state.as_ref().map(|state| {
        let (name, type_name) = (state.text(), tokens_text(&state.ty));
        quote!(__optask::ArgumentSignature::new(#name, #type_name))
    }));
    let extents = &checked.extents;
    let any_kinds = checked.any_kinds.iter().map(variant);
    let requirements = operator.options.requirements.iter().zip(&checked.requirements);
    let requirements = requirements.map(|(written, checked)| {
        let (condition, dynamic) = (&checked.condition, checked.dynamic);
        let text = written.condition.to_string();
        let message = written.message.as_ref().unwrap_or(&text);
        quote! {
            __optask::Requirement { condition: #condition, message: #message, text: #text, dynamic: #dynamic }
        }
    });
    let body = match &operator.options.body {
        Body::Formula { forward, backward } => {
            let text = formula_text(&operator.options.functions, forward, backward.as_ref());
            let Checked { forward, backward, .. } = checked;
            quote!(Formula { forward: &[#(#forward),*], backward: &[#(#backward),*], text: #text })
        }
        Body::Compose | Body::Refused => quote!(Compose),
        Body::Native => quote!(Native),
    };
    quote! {
        __optask::Definition {
            name: #name,
            module: ::core::module_path!(),
            docs: #docs,
            tensors: &[#(#tensors),*],
            arguments: &[#(#arguments),*],
            state: #state,
            extents: &[#(#extents),*],
            any_kinds: &[#(__optask::Kind::#any_kinds),*],
            requirements: &[#(#requirements),*],
            body: __optask::Body::#body,
        }
    }
}

fn tensor(slot: &TensorSlot, shape: Option<&[Subscript]>) -> TokenStream {
    let TensorSlot { field, untrainable, broadcast, .. } = slot;
    let (name, docs) = (field.text(), &field.docs);
    let (role, arity) = (variant(slot.role), variant(slot.arity));
    let element = element_rule(slot.element);
    let shape = option(shape.map(|axes| quote!(&[#(#axes),*])));
    let axis_texts = slot.shape.iter().flat_map(|shape| &shape.axes).map(ToString::to_string);
    quote! {
        __optask::TensorSlot {
            name: #name,
            docs: #docs,
            role: __optask::Role::#role,
            arity: __optask::Arity::#arity,
            element: #element,
            untrainable: #untrainable,
            broadcast: #broadcast,
            shape: #shape,
            axis_texts: &[#(#axis_texts),*],
        }
    }
}

fn argument(argument: &Argument) -> TokenStream {
    let Argument { field, optional, .. } = argument;
    let (name, docs, type_name) = (field.text(), &field.docs, tokens_text(&field.ty));
    let (dynamic, own_type) = (argument.is_dynamic(), argument.kind.is_none());
    let (kind, is_double) = (variant(argument.kind.unwrap_or(Kind::Int)), argument.is_double());
    let list = !matches!(argument.repetition, Repetition::Single);
    let default = option(argument.default.as_ref().map(tokens_text));
    quote! {
        __optask::Argument {
            name: #name,
            docs: #docs,
            dynamic: #dynamic,
            kind: __optask::Kind::#kind,
            is_double: #is_double,
            own_type: #own_type,
            type_name: #type_name,
            optional: #optional,
            list: #list,
            default: #default,
        }
    }
}

pub fn element_rule(element: Element) -> TokenStream {
    let rule = match element {
        Element::Float => quote!(Float),
        Element::Int => quote!(Int),
        Element::Any => quote!(Any),
        Element::Fixed(dtype) => {
            let dtype = variant(dtype);
            quote!(Fixed(__optask::DType::#dtype))
        }
    };
    quote!(__optask::ElementRule::#rule)
}
