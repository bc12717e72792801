//! The procedural macros of optask. `#[op_task]` goes through `parse`, `validate` and `expand`.

mod ast;
mod checked;
mod diagnostics;
mod expand;
mod fallback;
mod module;
mod parse;
mod shared;
#[cfg(test)]
mod tests;
mod validate;

use proc_macro::TokenStream;
use syn::DeriveInput;

use crate::diagnostics::Diagnostics;

/// Defines a tensor operator from a struct of slots and a body.
///
/// The body is `forward { … }` in index notation, with an optional `backward { … }`; `compose`, for
/// a Rust function over tensors; or `native`, for hand-written tasks. `require(…)` adds a
/// precondition, `use group` brings in shared [`functions!`], and `crate = path` names optask where the dependency has another name.
///
/// Each field is an `#[input]`, `#[weight]`, `#[output]`, `#[random]`, `#[arg]` or `#[state]`. The
/// struct gets `new`, a setter for each optional slot and each argument with a default, and `apply`.
#[proc_macro_attribute]
pub fn op_task(options: TokenStream, item: TokenStream) -> TokenStream {
    operator(options.into(), item.into()).into()
}

fn operator(
    options: proc_macro2::TokenStream,
    item: proc_macro2::TokenStream,
) -> proc_macro2::TokenStream {
    if let Some(call) = shared::call(&options, &item) {
        return call;
    }
    let mut diagnostics = Diagnostics::default();
    let mut output = match syn::parse2::<DeriveInput>(item.clone()) {
        Ok(item) => match parse::operator(options, &item, &mut diagnostics) {
            Some(operator) => {
                let checked = validate::operator(&operator, &mut diagnostics);
                match diagnostics.count() {
                    0 if !matches!(operator.options.body, ast::Body::Refused) => {
                        expand::operator(&operator, &checked)
                    }
                    _ => fallback::operator(&operator),
                }
            }
            None => fallback::plain_item(item),
        },
        Err(error) => {
            diagnostics.error(error.span(), "`#[op_task]` goes on a struct of slots");
            item
        }
    };
    output.extend(diagnostics.into_tokens());
    output
}

/// Defines groups of scalar functions that several operators can share.
///
/// A group is written `mod name { fn square(v) { v * v } … }`, and may be `pub`. An operator takes its functions
/// with `#[op_task(use path::to::name, forward { … })]`.
#[proc_macro]
pub fn functions(groups: TokenStream) -> TokenStream {
    shared::groups(groups.into()).into()
}

/// Makes a struct of parameters, states and other modules into a model.
///
/// Every field is visited, under its name or position, unless it is marked `#[module(skip)]`.
/// `#[module(crate = path)]` on the struct names optask where the dependency has another name.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(item: TokenStream) -> TokenStream {
    let item = syn::parse_macro_input!(item as DeriveInput);
    module::derive(&item).unwrap_or_else(syn::Error::into_compile_error).into()
}
