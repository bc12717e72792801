//! The typed call: the struct, `new`, the setters and `apply`.

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::{docs, local};
use crate::ast::{Argument, Arity, Field, Operator, Repetition, Role, TensorSlot};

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
    let binding = binding(operator);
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

            #[track_caller]
            fn binding(&self) -> __optask::Result<__optask::OpTaskBinding> {
                #binding
            }

            fn registration() -> &'static __optask::Registration {
                #registration
            }
        }
    }
}

/// The body of `binding`.
fn binding(operator: &Operator) -> TokenStream {
    let results = result_names(operator);
    let mut outputs = results.iter();
    let counts = operator.tensors.iter().map(|slot| {
        let name = &slot.field.name;
        let list = if slot.role == Role::Output {
            outputs.next().map(|result| quote!(#result))
        } else {
            None
        };
        let list = list.unwrap_or_else(|| quote!(self.#name));
        match slot.arity {
            _ if slot.faulty => quote!(0),
            Arity::One => quote!(1),
            Arity::Optional | Arity::Variadic => quote!(#list.as_slice().len()),
        }
    });
    let counts = quote!([#(#counts),*]);
    let has_list = operator.outputs().any(|slot| slot.arity == Arity::Variadic);
    let pattern = tuple(results.iter());
    let application = has_list.then(|| quote!(let #pattern = Self::apply(self)?;));
    quote! {
        #application
        let definition = <Self as __optask::Operator>::registration().definition;
        __optask::Bindings::of_call(definition, #counts).map(|bindings| bindings.forward)
    }
}

/// A variable for each output.
pub fn result_names(operator: &Operator) -> Vec<Ident> {
    (0..operator.outputs().count()).map(|position| local(&format!("_output{position}"))).collect()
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
            quote!(impl ::core::iter::IntoIterator<Item = impl __optask::ListMember<#tensor>>),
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
        (true, Repetition::Single) if argument.is_double() => {
            let some = if argument.takes_some_f32 { quote!(f32) } else { quote!(f64) };
            (
                quote!(impl __optask::OptionalFloat<::core::primitive::#some>),
                quote!(__optask::OptionalFloat::into_float(#name)),
            )
        }
        (true, _) | (false, Repetition::List) => (quote!(impl ::core::convert::Into<#ty>), into),
        (false, Repetition::Single) if argument.is_double() => {
            (quote!(impl __optask::Float), quote!(__optask::Float::to_f64(#name)))
        }
        (false, _) => (quote!(#ty), quote!(#name)),
    };
    let absent = argument.optional.then(|| quote!(::core::option::Option::None));
    Input { field, ty: parameter, conversion, initial: default_value(argument).or(absent) }
}

/// The declared default, which may be written in any form that the setter takes.
fn default_value(argument: &Argument) -> Option<TokenStream> {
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
