//! What stands between the parentheses of `#[op_task(…)]`.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Ident, LitStr, Path, Token, braced, parenthesized, parse_quote, token};

use super::statement::guarded;
use super::{first_word, formula, pieces, statements};
use crate::ast::{Block, Body, Function, Options, Requirement};
use crate::diagnostics::{Diagnostics, hint};

const OPTIONS: [&str; 8] =
    ["forward", "backward", "require", "use", "compose", "native", "crate", "unregistered"];

/// Fusion may put a whole body in one kernel, which a C compiler takes ever longer over.
const MOST_STATEMENTS: usize = 512;

enum Item {
    /// `forward`, `compose` or `native`, with the block of the first.
    Body(Ident, Option<TokenStream>),
    Backward(Ident, TokenStream),
    Require(Requirement),
    Crate(Path),
    Unregistered,
    /// What a `use` has brought in.
    Function(Function),
    /// What it brings in from a group whose mistake has been reported.
    Faulty,
}

pub fn parse(tokens: TokenStream, diagnostics: &mut Diagnostics) -> Options {
    let before = diagnostics.count();
    let mut options = Options {
        crate_path: parse_quote!(::optask),
        is_registered: true,
        requirements: Vec::new(),
        functions: Vec::new(),
        body: Body::Refused,
    };
    let mut body: Option<(Ident, Option<Block>)> = None;
    let mut backward: Option<Block> = None;
    let mut is_faulty = false;
    for piece in pieces(tokens, ',') {
        match diagnostics.keep(item.parse2(piece)) {
            Some(Item::Body(keyword, tokens)) => match &body {
                Some((first, _)) => diagnostics.error(
                    &keyword,
                    format!("an operator has one body, and this one already has `{first}`"),
                ),
                None => {
                    let forward = tokens.map(|tokens| {
                        block(keyword.clone(), tokens, &mut options.functions, diagnostics)
                    });
                    body = Some((keyword, forward));
                }
            },
            Some(Item::Backward(keyword, _)) if backward.is_some() => {
                diagnostics.error(&keyword, "an operator has at most one `backward` block");
            }
            Some(Item::Backward(keyword, tokens)) => {
                backward = Some(block(keyword, tokens, &mut options.functions, diagnostics));
            }
            Some(Item::Require(requirement)) => options.requirements.push(requirement),
            Some(Item::Crate(path)) => options.crate_path = path,
            Some(Item::Unregistered) => options.is_registered = false,
            Some(Item::Function(function)) => options.functions.push(function),
            Some(Item::Faulty) => is_faulty = true,
            None => {}
        }
    }
    let complete = diagnostics.count() == before && !is_faulty;
    match body {
        Some((_, Some(forward))) if complete => options.body = Body::Formula { forward, backward },
        Some((keyword, None)) => {
            options.body = if keyword == "compose" { Body::Compose } else { Body::Native };
            if let Some(backward) = backward {
                let instead = match options.body {
                    Body::Compose => "takes its gradient from the operators that it applies",
                    _ => "implements `NativeBackward` instead",
                };
                let message = format!(
                    "a `backward` block needs a `forward` block; a `{keyword}` operator {instead}"
                );
                diagnostics.error(&backward.keyword, message);
            }
        }
        None if complete => diagnostics.error(
            Span::call_site(),
            "this operator has no body; write `#[op_task(forward { … })]` for index notation, \
             `#[op_task(compose)]` or `#[op_task(native)]`",
        ),
        _ => {}
    }
    options
}

/// Adds the block's functions to `functions`.
fn block(
    keyword: Ident,
    tokens: TokenStream,
    functions: &mut Vec<Function>,
    diagnostics: &mut Diagnostics,
) -> Block {
    let mut pieces = statements(tokens);
    for piece in pieces.extract_if(.., |piece| first_word(piece.clone()) == "fn") {
        functions.extend(diagnostics.keep(formula::function.parse2(piece)));
    }
    let parsed = pieces.into_iter().filter_map(|piece| diagnostics.keep(guarded.parse2(piece)));
    let mut statements = Vec::from_iter(parsed.flatten());
    if statements.len() > MOST_STATEMENTS {
        let message = format!(
            "a `{keyword}` block may have at most {MOST_STATEMENTS} statements, and this one has \
             {}; split the operator, and join the parts with `compose`",
            statements.len()
        );
        diagnostics.error(&keyword, message);
        statements.clear();
    }
    Block { keyword, statements }
}

fn item(input: ParseStream) -> syn::Result<Item> {
    if input.peek(Token![!]) && input.peek2(Token![,]) {
        return input.parse::<TokenStream>().map(|_| Item::Faulty);
    }
    if input.peek(Token![fn]) {
        let function = formula::function(input)?;
        input.parse::<Option<Token![,]>>()?;
        return Ok(Item::Function(Function { is_shared: true, ..function }));
    }
    let keyword = Ident::parse_any(input).map_err(|error| {
        syn::Error::new(error.span(), "expected an option, such as `forward { … }`")
    })?;
    let item = match keyword.to_string().as_str() {
        "forward" => Item::Body(keyword.clone(), Some(braces(&keyword, input)?)),
        "backward" => Item::Backward(keyword.clone(), braces(&keyword, input)?),
        "compose" | "native" => Item::Body(keyword, None),
        "require" => Item::Require(requirement(input)?),
        "unregistered" => Item::Unregistered,
        "crate" => {
            input.parse::<Token![=]>()?;
            Item::Crate(input.call(Path::parse_mod_style)?)
        }
        "use" => {
            let message = "`use` takes the path of one group from `optask::functions!`, as in `use log_space`";
            return Err(syn::Error::new(keyword.span(), message));
        }
        other => {
            let message = format!("unknown option `{other}`{}", hint(other, "options", &OPTIONS));
            return Err(syn::Error::new(keyword.span(), message));
        }
    };
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok(item)
}

fn braces(keyword: &Ident, input: ParseStream) -> syn::Result<TokenStream> {
    if !input.peek(token::Brace) {
        let message = format!("`{keyword}` takes its statements in braces: `{keyword} {{ … }}`");
        return Err(syn::Error::new(keyword.span(), message));
    }
    let content;
    braced!(content in input);
    content.parse()
}

fn requirement(input: ParseStream) -> syn::Result<Requirement> {
    let content;
    parenthesized!(content in input);
    let condition = formula::expression(&content)?;
    let mut message = None;
    if content.parse::<Option<Token![,]>>()?.is_some() && content.peek(LitStr) {
        message = Some(content.parse::<LitStr>()?.value());
        content.parse::<Option<Token![,]>>()?;
    }
    if !content.is_empty() {
        return Err(content.error(
            "`require` takes one condition and may take a message, as in \
             `require(D % 2 == 0, \"D must be even\")`",
        ));
    }
    Ok(Requirement { condition, message })
}
