//! The body of `apply`, for each kind of operator.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

use super::call::{result_names, tuple};
use super::{local, option};
use crate::ast::{Arity, Body, Operator, TensorSlot};

pub fn body(operator: &Operator) -> TokenStream {
    let (tensors, arguments, outputs) = (local("tensors"), local("arguments"), local("outputs"));
    let slices = operator.tensors.iter().map(|slot| {
        let name = &slot.field.name;
        if slot.is_operand() { slice(slot, quote!(self.#name)) } else { quote!(&[]) }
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
    let call = quote!(&__OPTASK_DEFINITION, #tensors, #arguments);
    let unpack = |application| quote!(let mut #outputs = #application?; ::core::result::Result::Ok(#results));
    let application = match operator.options.body {
        Body::Compose => composite(operator, &call),
        Body::Native => {
            let description = native_description(operator);
            unpack(quote!(__optask::apply_native(#call, || { #description })))
        }
        Body::Formula { .. } | Body::Refused => unpack(quote!(__optask::apply(#call))),
    };
    quote! {
        let #tensors: &[&[__optask::Tensor]] = &[#(#slices),*];
        let #arguments: &[__optask::ArgumentValue] = &[#(#values),*];
        #application
    }
}

/// The tensors in `value`, which has the type of `slot`.
fn slice(slot: &TensorSlot, value: impl ToTokens) -> TokenStream {
    match slot.arity {
        Arity::One => quote!(::core::slice::from_ref(&#value)),
        Arity::Optional | Arity::Variadic => quote!(#value.as_slice()),
    }
}

fn composite(operator: &Operator, call: &TokenStream) -> TokenStream {
    let (resolved, name) = (local("resolved"), &operator.name);
    let detached = |value| quote!(__optask::Detach::detached(&#value)?);
    // The body sees untrainable slots detached, so that no gradient can reach them.
    let receiver = if operator.operands().any(|slot| slot.untrainable) {
        let tensors = operator.operands().map(|slot| (&slot.field.name, slot.untrainable));
        let arguments = operator.arguments.iter().map(|argument| (&argument.field.name, false));
        let fields = tensors.chain(arguments).map(|(field, untrainable)| {
            let value = if untrainable {
                detached(quote!(self.#field))
            } else {
                quote!(::core::clone::Clone::clone(&self.#field))
            };
            quote!(#field: #value)
        });
        quote!(&Self { #(#fields),* })
    } else {
        quote!(self)
    };
    let results = result_names(operator);
    let pattern = tuple(results.iter());
    let slices = operator.outputs().zip(&results).map(|(slot, result)| slice(slot, result));
    let returned = operator.outputs().zip(&results);
    let returned = tuple(returned.map(|(slot, result)| {
        if slot.untrainable { detached(quote!(#result)) } else { quote!(#result) }
    }));
    quote! {
        let #resolved = __optask::check_composite(#call)?;
        let #pattern = __optask::composing(&__OPTASK_DEFINITION, || <#name as __optask::ImplementsCompose>::body(#receiver))?;
        __optask::check_composed(&__OPTASK_DEFINITION, &#resolved, &[#(#slices),*])?;
        ::core::result::Result::Ok(#returned)
    }
}

/// Statements that give the tasks of a native operator, and the shapes that it computes.
fn native_description(operator: &Operator) -> TokenStream {
    let (name, device) = (&operator.name, local("device"));
    let init = option(operator.state.as_ref().map(|state| {
        let ty = &state.ty;
        quote!(|#device| ::core::result::Result::Ok(::std::boxed::Box::new(<#name as __optask::NativeInit<#ty>>::init(#device)?)))
    }));
    let settings = operator.arguments.iter().map(|argument| {
        let (field, ty) = (&argument.field.name, &argument.field.ty);
        option(
            argument
                .kind
                .is_none()
                .then(|| quote!(<#ty as __optask::Setting>::share(&self.#field))),
        )
    });
    let results = result_names(operator);
    let computed: Vec<_> =
        operator.outputs().zip(&results).filter(|(slot, _)| slot.shape.is_none()).collect();
    let pattern = tuple(computed.iter().map(|(_, result)| result));
    let computation = (!computed.is_empty())
        .then(|| quote!(let #pattern = <#name as __optask::NativeShapes>::shapes(self)?;));
    let shapes = computed.iter().map(|(slot, result)| match slot.arity {
        Arity::Variadic => quote!(#result),
        Arity::One | Arity::Optional => quote!(::std::vec![#result]),
    });
    quote! {
        #[allow(unused_imports)]
        use __optask::NoBackward as _;
        #computation
        ::core::result::Result::Ok((
            __optask::NativeCall {
                init: #init,
                forward: <#name as __optask::ImplementsNative>::entry(self),
                backward: __optask::BackwardProbe::<#name>::NEW.entry(self),
                settings: __optask::Settings(::std::vec![#(#settings),*]),
            },
            ::std::vec![#(#shapes),*],
        ))
    }
}
