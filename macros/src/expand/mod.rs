//! The code for a valid operator. It describes the operator and calls `optask-core` for the rest.
//!
//! Everything but the struct goes in an unnamed constant, where `__optask` is `optask::__private`.

mod application;
pub mod call;
mod definition;
mod docs;
mod erased;
pub mod native;
mod terms;

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

use crate::ast::Operator;
use crate::checked::Checked;

pub fn operator(operator: &Operator, checked: &Checked) -> TokenStream {
    let structure = call::structure(operator);
    let definition = definition::definition(operator, checked);
    let caller = erased::caller(operator);
    let interface =
        call::interface(operator, &application::body(operator), &quote!(&__OPTASK_REGISTRATION));
    let (accessors, native) = native::accessors(operator);
    let entry = operator.options.is_registered.then(
        || quote!(__optask::inventory::submit!(__optask::Registered(&__OPTASK_REGISTRATION));),
    );
    let items = in_scope(
        operator,
        &quote! {
            static __OPTASK_DEFINITION: __optask::Definition = #definition;
            static __OPTASK_CALLER: __optask::Caller<__optask::Tensor> = #caller;
            static __OPTASK_REGISTRATION: __optask::Registration =
                __optask::Registration::new(&__OPTASK_DEFINITION, &__OPTASK_CALLER);
            #entry
            #interface
            #native
        },
    );
    quote!(#structure #accessors #items)
}

pub fn in_scope(operator: &Operator, items: &TokenStream) -> TokenStream {
    let crate_path = &operator.options.crate_path;
    quote! {
        const _: () = {
            use #crate_path::__private as __optask;
            #items
        };
    }
}

/// The name of a variable that no slot's name can collide with.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// The variant of an enum in `optask-core` that has the name of this one.
fn variant(value: impl std::fmt::Debug) -> Ident {
    Ident::new(&format!("{value:?}"), Span::call_site())
}

fn option(value: Option<impl quote::ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
