//! The typed call: the struct, `new`, the setters and `apply`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::{docs, local};
use crate::ast::{Argument, Arity, Body, Field, Operator, Repetition, TensorSlot};

/// The struct with the fields that a caller fills: inputs, weights and arguments.
pub fn structure(operator: &Operator) -> TokenStream {
    let Operator { attributes, visibility, name, .. } = operator;
    let appendix = docs::appendix(operator);
    let fields = given_fields(operator).map(|Field { attributes, visibility, name, ty, .. }| {
        quote!(#(#attributes)* #visibility #name: #ty)
    });
    quote! {
        #(#attributes)*
        #[doc = #appendix]
        #[must_use = "an operator does nothing until `apply` is called"]
        #visibility struct #name { #(#fields),* }
    }
}

fn given_fields(operator: &Operator) -> impl Iterator<Item = &Field> {
    let arguments = operator.arguments.iter().map(|argument| &argument.field);
    operator.operands().map(|slot| &slot.field).chain(arguments).chain(&operator.refused)
}

/// The methods and the `Operator` trait, given the bodies of `apply` and `registration`.
pub fn interface(
    operator: &Operator,
    application: &TokenStream,
    registration: &TokenStream,
) -> TokenStream {
    let Operator { visibility, name, .. } = operator;
    let inputs: Vec<_> = operator
        .operands()
        .map(tensor_input)
        .chain(operator.arguments.iter().map(argument_input))
        .collect();
    let parameters = inputs.iter().filter(|input| input.initial.is_none()).map(Input::parameter);
    let fields = inputs.iter().map(|input| {
        let (name, value) =
            (&input.field.name, input.initial.as_ref().unwrap_or(&input.conversion));
        quote!(#name: #value)
    });
    let refused = operator.refused.iter().map(|field| &field.name);
    let settable = inputs.iter().filter(|input| input.initial.is_some());
    let setters =
        settable.filter(|input| !["new", "apply"].contains(&&*input.field.text())).map(|input| {
            let (name, parameter, conversion) =
                (&input.field.name, input.parameter(), &input.conversion);
            let docs = format!("Sets `{}`. {}", input.field.text(), input.field.docs);
            quote! {
                #[doc = #docs]
                #visibility fn #name(mut self, #parameter) -> Self {
                    self.#name = #conversion;
                    self
                }
            }
        });
    let output = tuple(operator.outputs().map(|slot| &slot.field.ty));
    quote! {
        #[allow(dead_code, unreachable_code, clippy::too_many_arguments)]
        impl #name {
            /// Takes the required inputs and weights, then the arguments that have no default.
            #visibility fn new(#(#parameters),*) -> Self {
                Self { #(#fields,)* #(#refused: ::core::unreachable!(),)* }
            }

            #(#setters)*

            /// Checks the shapes and types, and gives the outputs in declared order.
            #[track_caller]
            #visibility fn apply(&self) -> __optask::Result<#output> {
                #application
            }
        }

        #[automatically_derived]
        impl __optask::Operator for #name {
            type Output = #output;

            fn registration() -> &'static __optask::Registration {
                #registration
            }
        }
    }
}

/// The body of `apply`.
pub fn application(operator: &Operator) -> TokenStream {
    let (tensors, arguments, outputs) = (local("tensors"), local("arguments"), local("outputs"));
    let slices = operator.tensors.iter().map(|slot| {
        let name = &slot.field.name;
        match slot.arity {
            _ if !slot.is_operand() => quote!(&[]),
            Arity::One => quote!(::core::slice::from_ref(&self.#name)),
            Arity::Optional | Arity::Variadic => quote!(self.#name.as_slice()),
        }
    });
    let values = operator.arguments.iter().enumerate().map(|(position, argument)| {
        let name = &argument.field.name;
        match argument.kind {
            Some(_) => {
                quote!(__optask::argument_value(&__OPTASK_DEFINITION, #position, &self.#name)?)
            }
            None => quote!(__optask::ArgumentValue::new()),
        }
    });
    let results = tuple(operator.outputs().map(|slot| match slot.arity {
        Arity::Variadic => quote!(#outputs.many()),
        Arity::One | Arity::Optional => quote!(#outputs.one()),
    }));
    let call = match operator.options.body {
        Body::Compose => quote! {
            let _ = (#tensors, #arguments);
            __optask::composing(&__OPTASK_DEFINITION, || <Self as __optask::Compose>::compose(self))
        },
        Body::Formula { .. } | Body::Native | Body::Refused => quote! {
            let mut #outputs = __optask::apply(&__OPTASK_DEFINITION, #tensors, #arguments)?;
            ::core::result::Result::Ok(#results)
        },
    };
    quote! {
        let #tensors: &[&[__optask::Tensor]] = &[#(#slices),*];
        let #arguments: &[__optask::ArgumentValue] = &[#(#values),*];
        #call
    }
}

/// One item as it is, and any other number as a tuple.
pub fn tuple(items: impl Iterator<Item = impl quote::ToTokens>) -> TokenStream {
    match items.collect::<Vec<_>>().as_slice() {
        [only] => quote!(#only),
        items => quote!((#(#items),*)),
    }
}

/// How a caller fills one field.
struct Input<'a> {
    field: &'a Field,
    /// The type of the parameter, which has the field's name.
    ty: TokenStream,
    /// The field's value, made from the parameter.
    conversion: TokenStream,
    /// The value that it has until its setter is called. Without one, `new` takes the field.
    initial: Option<TokenStream>,
}

impl Input<'_> {
    fn parameter(&self) -> TokenStream {
        let (name, ty) = (&self.field.name, &self.ty);
        quote!(#name: #ty)
    }
}

fn tensor_input(slot: &TensorSlot) -> Input<'_> {
    let (field, name) = (&slot.field, &slot.field.name);
    let tensor = quote!(__optask::Tensor);
    let (ty, conversion) = match slot.arity {
        Arity::One => (quote!(&#tensor), quote!(::core::clone::Clone::clone(#name))),
        Arity::Optional => (
            quote!(impl __optask::OptionalTensor<#tensor>),
            quote!(__optask::OptionalTensor::into_tensor(#name)),
        ),
        Arity::Variadic => (
            quote!(impl ::core::iter::IntoIterator<Item = impl ::core::borrow::Borrow<#tensor>>),
            quote!(__optask::tensor_list(#name)),
        ),
    };
    // The field of a faulty slot may have any type.
    let conversion =
        if slot.faulty { quote!({ let _ = #name; ::core::unreachable!() }) } else { conversion };
    let initial = (slot.arity == Arity::Optional).then(|| quote!(::core::option::Option::None));
    Input { field, ty, conversion, initial }
}

fn argument_input(argument: &Argument) -> Input<'_> {
    let Argument { field, element, .. } = argument;
    let Field { name, ty, .. } = field;
    let into = quote!(::core::convert::Into::into(#name));
    let (parameter, conversion) = match (argument.optional, &argument.repetition) {
        (true, Repetition::List) => (
            quote!(impl __optask::OptionalList<#element>),
            quote!(__optask::OptionalList::into_list(#name)),
        ),
        (true, _) | (false, Repetition::List) => (quote!(impl ::core::convert::Into<#ty>), into),
        (false, _) => (quote!(#ty), quote!(#name)),
    };
    let absent = argument.optional.then(|| quote!(::core::option::Option::None));
    Input { field, ty: parameter, conversion, initial: default_value(argument).or(absent) }
}

/// The declared default, which may be written in any form that the setter takes.
pub fn default_value(argument: &Argument) -> Option<TokenStream> {
    let value = argument.default.as_ref()?;
    let (ty, element) = (&argument.field.ty, &argument.element);
    let at = proc_macro2::Span::call_site().located_at(value.span());
    Some(match (argument.optional, &argument.repetition) {
        (true, Repetition::List) => {
            quote_spanned!(at=> __optask::OptionalList::<#element>::into_list(#value))
        }
        (true, _) | (false, Repetition::List) => {
            quote_spanned!(at=> <#ty as ::core::convert::From<_>>::from(#value))
        }
        (false, _) => quote!(#value),
    })
}
