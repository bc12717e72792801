//! Whatever the slip, the macro answers with Rust and not with a panic. The messages themselves are
//! tested from outside, in `tests/ui`.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::quote;

/// Every stream that differs from `tokens` by one token being removed, doubled or replaced.
fn slips(tokens: &TokenStream) -> Vec<TokenStream> {
    let tokens: Vec<_> = tokens.clone().into_iter().collect();
    let mut slips = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        let mut replacements = vec![quote!(), quote!(#token #token)];
        match token {
            TokenTree::Group(group) => {
                let inner = slips_inside(group).chain([Group::new(group.delimiter(), quote!())]);
                replacements.extend(inner.map(|group| quote!(#group)));
            }
            TokenTree::Ident(_) | TokenTree::Literal(_) => {
                replacements.extend([quote!(..), quote!(y), quote!(1.5)])
            }
            TokenTree::Punct(_) => {}
        }
        let (before, after) = (&tokens[..position], &tokens[position + 1..]);
        slips.extend(
            replacements.iter().map(|replacement| quote!(#(#before)* #replacement #(#after)*)),
        );
    }
    slips
}

fn slips_inside(group: &Group) -> impl Iterator<Item = Group> {
    slips(&group.stream()).into_iter().map(|inner| Group::new(group.delimiter(), inner))
}

fn survives_every_slip(options: TokenStream, item: TokenStream) {
    let refuses = |output: &TokenStream| output.to_string().contains("compile_error");
    assert!(!refuses(&crate::operator(options.clone(), item.clone())));
    let in_options = slips(&options).into_iter().map(|options| (options, item.clone()));
    let items = slips(&item)
        .into_iter()
        .filter(|item| syn::parse2::<syn::DeriveInput>(item.clone()).is_ok());
    for (options, item) in in_options.chain(items.map(|item| (options.clone(), item))) {
        let output = crate::operator(options.clone(), item.clone());
        if let Err(error) = syn::parse2::<syn::File>(output) {
            panic!("{error} in the expansion of #[op_task({options})] {item}");
        }
    }
}

#[test]
fn a_formula_survives_every_slip() {
    let options = quote! {
        require(step[0] >= 1, "too small"),
        forward {
            let t[.., j: N] = if b.is_some() && j > 0 { b[j] } else { -x[.., j - 1].or(0.0) };
            y[.., ids[n]] += max(|r: 0..=n, s| t[.., r] * xs[0, s]).powi(2) / limit.or(1.0);
        },
        backward { x.grad[.., n] = y.grad[.., n * step[0]]; }
    };
    let item = quote! {
        struct Slips {
            #[input([.., N], f32, broadcast)] x: Tensor,
            #[input([N], int)] ids: Tensor,
            #[input([L, 2 * N], any, untrainable)] xs: Vec<Tensor>,
            #[weight([N])] b: Option<Tensor>,
            #[output([.., N / step[0]])] y: Tensor,
            #[arg(default = [1])] step: [usize; 1],
            #[arg] limit: Option<f32>,
        }
    };
    survives_every_slip(options, item);
}

#[test]
fn the_other_bodies_survive_every_slip() {
    let slots =
        quote!(#[input(untrainable)] x: Tensor, #[output] y: Vec<Tensor>, #[arg] mode: Mode);
    survives_every_slip(quote!(compose, crate = a::b), quote!(struct Slips { #slots }));
    survives_every_slip(quote!(native), quote!(struct Slips { #slots, #[state] table: Table }));
}
