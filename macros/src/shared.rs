//! Functions that several operators share.
//!
//! An attribute sees only its own item. So a group of functions is a `macro_rules!`, and an operator that has
//! `use group` calls it. It answers with the same operator, and its functions among the options.

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Ident, Path, Token, Visibility, braced, parse_quote};

use crate::diagnostics::Diagnostics;
use crate::parse;

/// The expansion of `functions!`.
pub fn groups(tokens: TokenStream) -> TokenStream {
    let (mut output, mut diagnostics) = (TokenStream::new(), Diagnostics::default());
    let parsed = |input: ParseStream| {
        while !input.is_empty() {
            output.extend(group(input, &mut diagnostics)?);
        }
        Ok(())
    };
    let result = parsed.parse2(tokens);
    diagnostics.keep(result);
    output.extend(diagnostics.into_tokens());
    output
}

fn group(input: ParseStream, diagnostics: &mut Diagnostics) -> syn::Result<TokenStream> {
    let (attributes, visibility) =
        (input.call(Attribute::parse_outer)?, input.parse::<Visibility>()?);
    if input.parse::<Option<Token![mod]>>()?.is_none() {
        return Err(input.error(
            "functions are shared in a group, as in `mod name { fn square(v) { v * v } }`",
        ));
    }
    let (name, content): (Ident, _);
    name = input.parse()?;
    braced!(content in input);
    let before = diagnostics.count();
    let functions = parse::statements(content.parse()?).into_iter().filter_map(|piece| {
        diagnostics.keep(parse::function.parse2(piece.clone()))?;
        Some(TokenStream::from_iter(
            piece.into_iter().skip_while(|token| token.to_string() != "fn"),
        ))
    });
    let functions = Vec::from_iter(functions);
    // After a mistake it answers `!`, so that its users do not report a missing function too.
    let options = (diagnostics.count() == before).then(|| quote!(#(#functions,)*));
    let options = options.unwrap_or_else(|| quote!(!,));

    // An exported macro lies at the root of its crate, where another group may have the same name.
    let mut hasher = DefaultHasher::new();
    format!("{options} {:?}", name.span()).hash(&mut hasher);
    let hidden = format_ident!("__{name}_{:x}", hasher.finish());
    let export = matches!(visibility, Visibility::Public(_)).then(|| quote!(#[macro_export]));
    Ok(quote! {
        #export
        #[doc(hidden)]
        macro_rules! #hidden {
            ([$($attribute:tt)*] [$($options:tt)*] $($item:tt)*) => {
                #[$($attribute)*(#options $($options)*)]
                $($item)*
            };
        }
        #(#attributes)*
        #[doc(inline)]
        #visibility use #hidden as #name;
    })
}

/// The call of the first group that `options` use, if there is one.
pub fn call(options: &TokenStream, item: &TokenStream) -> Option<TokenStream> {
    let path_after = |keyword: fn(ParseStream) -> syn::Result<()>, piece: &TokenStream| {
        let parsed = |input: ParseStream| {
            keyword(input)?;
            let path = input.call(Path::parse_mod_style)?;
            input.parse::<Option<Token![,]>>().map(|_| path)
        };
        parsed.parse2(piece.clone()).ok()
    };
    let mut pieces = parse::pieces(options.clone(), ',');
    let (position, group) = pieces.iter().enumerate().find_map(|(position, piece)| {
        Some((position, path_after(|input| input.parse::<Token![use]>().map(drop), piece)?))
    })?;
    pieces.remove(position);
    let names_crate = |input: ParseStream| {
        input.parse::<Token![crate]>()?;
        input.parse::<Token![=]>().map(drop)
    };
    let optask = pieces.iter().find_map(|piece| path_after(names_crate, piece));
    let optask = optask.unwrap_or_else(|| parse_quote!(::optask));
    Some(quote!(#group! { [#optask::op_task] [#(#pieces)*] #item }))
}
