//! From tokens to the syntax tree. Parsing goes on after a mistake, to find the others too.

mod fields;
mod formula;
mod options;
mod statement;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::{Attribute, Data, DeriveInput, Expr, ExprLit, Fields, Lit, Meta};

use crate::ast::Operator;
use crate::diagnostics::{Diagnostics, Location};

/// The operator, unless the item is not the kind of struct that can be one.
pub fn operator(
    options: TokenStream,
    item: &DeriveInput,
    diagnostics: &mut Diagnostics,
) -> Option<Operator> {
    let fields = diagnostics.keep(named_fields(item))?;
    let mut operator = Operator {
        attributes: item.attrs.clone(),
        visibility: item.vis.clone(),
        name: item.ident.clone(),
        docs: docs(&item.attrs),
        options: options::parse(options, diagnostics),
        tensors: Vec::new(),
        arguments: Vec::new(),
        state: None,
        refused: Vec::new(),
    };
    for field in &fields.named {
        fields::add(field, &mut operator, diagnostics);
    }
    Some(operator)
}

pub use fields::is_slot_attribute;
pub use formula::function;

fn named_fields(item: &DeriveInput) -> syn::Result<&syn::FieldsNamed> {
    let name = &item.ident;
    let not_a_struct = |span, what| {
        let message = format!("`#[op_task]` goes on a struct of slots, and `{name}` is {what}");
        Err(syn::Error::new(span, message))
    };
    match &item.data {
        Data::Enum(data) => not_a_struct(data.enum_token.span, "an enum"),
        Data::Union(data) => not_a_struct(data.union_token.span, "a union"),
        Data::Struct(_) if !item.generics.params.is_empty() => Err(Location::of(&item.generics)
            .error(format!(
                "the operator `{name}` cannot be generic: element types and shapes are chosen at \
                 each call, and a setting is an `#[arg]` field"
            ))),
        Data::Struct(data) => match &data.fields {
            Fields::Named(fields) => Ok(fields),
            Fields::Unnamed(_) | Fields::Unit => Err(Location::from(name).error(format!(
                "the operator `{name}` needs named fields, one for each slot, such as \
                 `#[input([..])] x: Tensor`"
            ))),
        },
    }
}

/// The text of the doc comments among `attributes`.
fn docs(attributes: &[Attribute]) -> String {
    let mut lines = Vec::new();
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("doc")) {
        let Meta::NameValue(pair) = &attribute.meta else { continue };
        let mut value = &pair.value;
        while let Expr::Group(group) = value {
            value = &group.expr;
        }
        if let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = value {
            let text = text.value();
            lines.push(text.strip_prefix(' ').unwrap_or(&text).to_owned());
        }
    }
    lines.join("\n").trim().to_owned()
}

/// Cuts `tokens` after each `separator`, so that a mistake in one piece leaves the others readable.
/// Each piece keeps its separator, which gives an error at its end a token to point at.
pub fn pieces(tokens: TokenStream, separator: char) -> Vec<TokenStream> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let ends = |token: &TokenTree| matches!(token, TokenTree::Punct(p) if p.as_char() == separator);
    tokens.split_inclusive(ends).map(|piece| piece.iter().cloned().collect()).collect()
}

/// The first word of `tokens`, which comes after any attributes.
fn first_word(tokens: impl IntoIterator<Item = TokenTree>) -> String {
    let mut words = tokens.into_iter().filter(|token| matches!(token, TokenTree::Ident(_)));
    words.next().map(|word| word.to_string()).unwrap_or_default()
}

/// Like [`pieces`] for `;`, but a function or an `if` ends with its braces.
pub fn statements(tokens: TokenStream) -> Vec<TokenStream> {
    let (mut statements, mut current) = (Vec::new(), Vec::new());
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let ends = match &token {
            TokenTree::Punct(punct) => punct.as_char() == ';',
            TokenTree::Group(group) => {
                // Braces in a condition are followed by an operator, or by more braces.
                let is_last = match tokens.peek() {
                    Some(TokenTree::Ident(word)) => word != "else",
                    Some(TokenTree::Punct(punct)) => punct.as_char() == '#',
                    _ => false,
                };
                let word = first_word(current.iter().cloned());
                group.delimiter() == Delimiter::Brace && (word == "fn" || word == "if" && is_last)
            }
            TokenTree::Ident(_) | TokenTree::Literal(_) => false,
        };
        // As in Rust, a `;` may follow braces.
        let is_spare = ends && current.is_empty();
        current.extend((!is_spare).then_some(token));
        if ends && !is_spare {
            statements.push(current.drain(..).collect());
        }
    }
    statements.extend((!current.is_empty()).then(|| current.into_iter().collect()));
    statements
}
