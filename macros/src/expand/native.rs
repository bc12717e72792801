//! The accessors of a native operator: structs with one field for each slot, typed by its permission.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::call::tuple;
use super::local;
use crate::ast::{ACCESSOR_FIELDS, Arity, Body, Field, Operator, Role, TensorSlot, text};

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Forward,
    Backward,
}

/// One field of an accessor.
struct Member<'a> {
    field: &'a Field,
    ty: TokenStream,
    /// Its value, taken from `slots`.
    value: TokenStream,
}

/// The two structs, and the `NativeOperator` that fills them. Both are empty for other operators.
pub fn accessors(operator: &Operator) -> (TokenStream, TokenStream) {
    if !matches!(operator.options.body, Body::Native) {
        return Default::default();
    }
    let name = &operator.name;
    let slots = local("slots");
    let (forward, forward_struct, forward_value) = accessor(operator, Task::Forward, &slots);
    let (backward, backward_struct, backward_value) = accessor(operator, Task::Backward, &slots);
    let shape = quote!(::std::vec::Vec<::core::primitive::usize>);
    let shapes =
        tuple(operator.outputs().filter(|slot| slot.shape.is_none()).map(
            |slot| match slot.arity {
                Arity::Variadic => quote!(::std::vec::Vec<#shape>),
                Arity::One | Arity::Optional => shape.clone(),
            },
        ));
    let implementation = quote! {
        #[automatically_derived]
        #[allow(unused_mut)]
        impl __optask::NativeOperator for #name {
            type Forward<'a> = #forward<'a>;
            type Backward<'a> = #backward<'a>;
            type Shapes = #shapes;

            fn forward_accessor(mut #slots: __optask::Slots<'_>) -> __optask::Result<#forward<'_>> {
                ::core::result::Result::Ok(#forward_value)
            }

            fn backward_accessor(mut #slots: __optask::Slots<'_>) -> __optask::Result<#backward<'_>> {
                ::core::result::Result::Ok(#backward_value)
            }
        }
    };
    (quote!(#forward_struct #backward_struct), implementation)
}

/// The accessor's name, its definition, and the expression that makes one.
fn accessor(operator: &Operator, task: Task, slots: &Ident) -> (Ident, TokenStream, TokenStream) {
    let Operator { visibility, name: operator_name, .. } = operator;
    let crate_path = &operator.options.crate_path;
    let private = quote!(#crate_path::__private);
    let suffix = if task == Task::Forward { "Forward" } else { "Backward" };
    let name = format_ident!("{operator_name}{suffix}");
    let docs =
        format!("What the {} task of [`{}`] may use.", suffix.to_lowercase(), text(operator_name));

    let shared = |field| {
        let (Field { ty, .. }, label): (&Field, _) = (field, Field::text(field));
        Member { field, ty: quote!(&'a #ty), value: quote!(#slots.shared(#label)?) }
    };
    let arguments = operator.arguments.iter().map(|argument| {
        let (field, ty, label) = (&argument.field, &argument.field.ty, argument.field.text());
        match argument.kind {
            Some(_) => Member { field, ty: quote!(#ty), value: quote!(#slots.scalars(#label)?) },
            None => shared(field),
        }
    });
    let members: Vec<_> = (operator.tensors.iter().map(|slot| tensor(slot, task, &private, slots)))
        .chain(arguments)
        .chain(operator.state.iter().map(shared))
        .filter(|member| !ACCESSOR_FIELDS.contains(&member.field.text().as_str()))
        .collect();
    let fields = members.iter().map(|Member { field, ty, .. }| {
        let (name, docs) = (&field.name, format!("The slot `{}`. {}", field.text(), field.docs));
        quote!(#[doc = #docs] pub #name: #ty,)
    });
    let values = members
        .iter()
        .map(|Member { field: Field { name, .. }, value, .. }| quote!(#name: #value,));
    let definition = quote! {
        #[doc = #docs]
        #[allow(dead_code, private_interfaces)]
        #visibility struct #name<'a> {
            #(#fields)*
            /// The device that the operator was applied on.
            pub device: #private::Device,
            /// Present where the slots are on a GPU, and the task must launch its CUDA C.
            pub gpu: ::core::option::Option<#private::Gpu<'a>>,
            /// The temporary memory that the task declared.
            pub scratch: #private::Scratch<'a>,
            // Only its own module can make one, or match it without `..`, so it can gain fields.
            __optask_rest: (),
        }
    };
    let value = quote!(#name {
        #(#values)*
        device: #slots.device,
        gpu: #slots.gpu,
        scratch: #slots.scratch,
        __optask_rest: (),
    });
    (name, definition, value)
}

fn tensor<'a>(
    slot: &'a TensorSlot,
    task: Task,
    private: &TokenStream,
    slots: &Ident,
) -> Member<'a> {
    let read_only = quote!(#private::ReadOnly<'a>);
    let (ty, method) = match (task, slot.role == Role::Output, slot.without_gradient()) {
        (Task::Forward, true, _) => (quote!(#private::WriteOnly<'a>), quote!(write_only)),
        (Task::Backward, true, None) => {
            (quote!(#private::Trainable<'a, #read_only>), quote!(trainable_output))
        }
        (Task::Backward, false, None) => {
            (quote!(#private::Trainable<'a, #private::ReadWrite<'a>>), quote!(trainable_operand))
        }
        (Task::Forward, false, _) | (Task::Backward, _, Some(_)) => (read_only, quote!(read_only)),
    };
    let label = slot.field.text();
    let members = quote!(#slots.#method(#label)?);
    let (ty, value) = match slot.arity {
        Arity::One => (ty, quote!(__optask::Slots::only(#members)?)),
        Arity::Optional => (quote!(::core::option::Option<#ty>), quote!(#members.pop())),
        Arity::Variadic => (quote!(::std::vec::Vec<#ty>), members),
    };
    Member { field: &slot.field, ty, value }
}
