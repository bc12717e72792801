//! `#[derive(Module)]`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, Data, DeriveInput, Error, Ident, Member, Path, Result, parse_quote};

use crate::ast::text;

pub fn derive(item: &DeriveInput) -> Result<TokenStream> {
    let name = &item.ident;
    let Data::Struct(data) = &item.data else {
        let message =
            format!("`Module` can be derived only for a struct; implement it for `{name}` by hand");
        return Err(Error::new(name.span(), message));
    };
    let crate_path = crate_path(&item.attrs)?;
    let module = quote!(#crate_path::__private::Module);
    let visitor = Ident::new("visitor", Span::mixed_site());
    let parameters: Vec<_> =
        item.generics.type_params().map(|parameter| &parameter.ident).collect();
    let mut generics = item.generics.clone();
    let mut visits = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        if is_skipped(&field.attrs)? {
            continue;
        }
        let ty = &field.ty;
        if mentions(ty.to_token_stream(), &parameters) {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: #module));
        }
        let label = match &member {
            Member::Named(name) => text(name),
            Member::Unnamed(position) => position.index.to_string(),
        };
        visits.push(quote!(<#ty as #crate_path::__private::ModuleField>::visit_as(&self.#member, #label, #visitor);));
    }
    let (implementation, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #implementation #module for #name #arguments #bounds {
            fn visit(&self, #visitor: &mut #crate_path::__private::Visitor<'_>) {
                #(#visits)*
            }
        }
    })
}

fn own(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("module"))
}

fn crate_path(attributes: &[Attribute]) -> Result<Path> {
    let mut path = parse_quote!(::optask);
    for attribute in own(attributes) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("crate") {
                return Err(option.error(
                    "the only option of a struct is `crate = path`; `skip` goes on a field",
                ));
            }
            path = option.value()?.call(Path::parse_mod_style)?;
            Ok(())
        })?;
    }
    Ok(path)
}

fn is_skipped(attributes: &[Attribute]) -> Result<bool> {
    let mut skipped = false;
    for attribute in own(attributes) {
        attribute.parse_nested_meta(|option| {
            skipped = option.path.is_ident("skip");
            if skipped { Ok(()) } else { Err(option.error("the only option of a field is `skip`")) }
        })?;
    }
    Ok(skipped)
}

fn mentions(tokens: TokenStream, names: &[&Ident]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => names.contains(&&name),
        TokenTree::Group(group) => mentions(group.stream(), names),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}
