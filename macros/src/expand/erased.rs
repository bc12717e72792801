//! The function through which the registry applies an operator whose type it does not know.

use proc_macro2::TokenStream;
use quote::quote;

use super::call::{result_names, tuple};
use super::local;
use crate::ast::{Arity, Operator, Repetition};

pub fn caller(operator: &Operator) -> TokenStream {
    let name = &operator.name;
    let (call, value, item) = (local("call"), local("operator"), local("item"));
    let operands = operator.tensors.iter().enumerate().filter(|(_, slot)| slot.is_operand());
    let mut parameters = Vec::new();
    let mut settings = Vec::new();
    for (position, slot) in operands {
        let name = &slot.field.name;
        match slot.arity {
            Arity::One => parameters.push(quote!(&#call.tensors(#position)[0])),
            Arity::Variadic => parameters.push(quote!(#call.tensors(#position))),
            Arity::Optional => {
                settings.push(quote!(#value.#name = #call.tensors(#position).first().cloned();))
            }
        }
    }
    for (position, argument) in operator.arguments.iter().enumerate() {
        let (name, element) = (&argument.field.name, &argument.element);
        let method = match argument.repetition {
            Repetition::Single => quote!(single),
            Repetition::List => quote!(list),
            Repetition::Array(_) => quote!(array),
        };
        let parsed =
            quote!(#call.#method(#position, __optask::TextForm::<#element>::NEW.parser())?);
        if argument.is_required() {
            parameters.push(quote!(#call.required(#position, #parsed)?));
        } else {
            let stored = if argument.optional {
                quote!(::core::option::Option::Some(#item))
            } else {
                quote!(#item)
            };
            settings.push(quote! {
                if let ::core::option::Option::Some(#item) = #parsed {
                    #value.#name = #stored;
                }
            });
        }
    }
    let results = result_names(operator);
    let pattern = tuple(results.iter());
    let lists = operator.outputs().zip(&results).map(|(slot, result)| match slot.arity {
        Arity::Variadic => quote!(#result),
        Arity::One | Arity::Optional => quote!(::std::vec![#result]),
    });
    quote! {
        |#call| {
            #[allow(unused_imports)]
            use __optask::NoTextForm as _;
            #[allow(unused_mut)]
            let mut #value = #name::new(#(#parameters),*);
            #(#settings)*
            let #pattern = #name::apply(&#value)?;
            ::core::result::Result::Ok(::std::vec![#(#lists),*])
        }
    }
}
