//! Checked index notation as the constant data of `task::syntax`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};

use super::option;
use crate::checked::{Assignment, Binder, Place, Scatter, Subscript, Term, Variant};

fn name(variant: Variant) -> Ident {
    Ident::new(variant, Span::call_site())
}

impl ToTokens for Term {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let term = match self {
            Self::Int(value) => quote!(Int(#value)),
            Self::Float(value) => {
                let bits = value.to_bits();
                quote!(Float(::core::primitive::f64::from_bits(#bits)))
            }
            Self::Bool(value) => quote!(Bool(#value)),
            Self::Index(name) => quote!(Index(#name)),
            Self::Local(local) => quote!(Local(#local)),
            Self::Let(locals, value) => {
                let locals = locals.iter().map(|(local, term)| quote!((#local, #term)));
                quote!(Let { locals: &[#(#locals),*], value: &#value })
            }
            Self::Extent(extent) => quote!(Extent(#extent)),
            Self::Argument(argument, element) => {
                let element = option(element.as_ref().map(|element| quote!(&#element)));
                quote!(Argument { argument: #argument, element: #element })
            }
            Self::HasTensor(slot) => quote!(HasTensor(#slot)),
            Self::HasArgument(argument) => quote!(HasArgument(#argument)),
            Self::Length(argument) => quote!(Length(#argument)),
            Self::Read(place, subscripts) => {
                quote!(Read { place: #place, subscripts: &[#(#subscripts),*] })
            }
            Self::Or(value, fallback) => quote!(Or { value: &#value, fallback: &#fallback }),
            Self::Unary(op, operand) => {
                let op = name(op);
                quote!(Unary(__optask::UnaryOp::#op, &#operand))
            }
            Self::Binary(op, left, right) => {
                let op = name(op);
                quote!(Binary(__optask::BinaryOp::#op, &#left, &#right))
            }
            Self::Greater { or_equal, left, right } => {
                quote!(Greater { or_equal: #or_equal, left: &#left, right: &#right })
            }
            Self::Call(intrinsic, arguments) => {
                let intrinsic = name(intrinsic);
                quote!(Call(__optask::Intrinsic::#intrinsic, &[#(#arguments),*]))
            }
            Self::If { condition, then, otherwise } => {
                quote!(If { condition: &#condition, then: &#then, otherwise: &#otherwise })
            }
            Self::Reduce(reduction, binders, body) => {
                let reduction = name(reduction);
                quote!(Reduce {
                    reduction: __optask::Reduction::#reduction,
                    binders: &[#(#binders),*],
                    body: &#body,
                })
            }
            Self::Sort { descending, binders, body, place } => quote!(Sort {
                descending: #descending,
                binders: &[#(#binders),*],
                body: &#body,
                place: &#place,
            }),
        };
        tokens.extend(quote!(__optask::Term::#term));
    }
}

impl ToTokens for Place {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Slot(slot) => quote!(__optask::Place::Slot(#slot)),
            Self::Gradient(slot) => quote!(__optask::Place::Gradient(#slot)),
            Self::Temporary(name) => quote!(__optask::Place::Temporary(#name)),
        });
    }
}

impl ToTokens for Subscript {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Rest => quote!(__optask::Subscript::Rest),
            Self::At(term) => quote!(__optask::Subscript::At(#term)),
        });
    }
}

impl ToTokens for Binder {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Rest => quote!(__optask::Binder::Rest),
            Self::Index { name, start, end } => {
                quote!(__optask::Binder::Index { name: #name, start: #start, end: #end })
            }
        });
    }
}

impl ToTokens for Scatter {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { subscripts, fold, guard } = self;
        let fold = option(fold.map(name).map(|op| quote!(__optask::ReduceOp::#op)));
        tokens.extend(quote!(__optask::Scatter { subscripts: &[#(#subscripts),*], fold: #fold, guard: #guard }));
    }
}

impl ToTokens for Assignment {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { place, binders, scatter, recurrence, value } = self;
        let recurrence = option(recurrence.map(super::definition::element_rule));
        let scatter = option(scatter.as_ref());
        tokens.extend(quote! {
            __optask::Assignment {
                place: #place,
                binders: &[#(#binders),*],
                scatter: #scatter,
                recurrence: #recurrence,
                value: #value,
            }
        });
    }
}
