//! Functions and expressions of index notation, by precedence climbing.

use proc_macro2::{Delimiter, Span};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Lit, Result, Token, braced, bracketed, parenthesized, token};

use super::statement::statement;
use crate::ast::{Access, Expr, ExprKind, Function, Infix, Range, Statement, Subscript};
use crate::diagnostics::Location;

/// `fn name(a, b) { … }`, after any doc comments.
pub fn function(input: ParseStream) -> Result<Function> {
    const NO_TYPES: &str = "a function takes its types from each call, so it is written without them, \
                            as in `fn square(v) { v * v }`";
    input.call(syn::Attribute::parse_outer)?;
    input.parse::<Token![fn]>()?;
    let (name, content): (Ident, _);
    name = input.parse()?;
    parenthesized!(content in input);
    let parameter = |input: ParseStream| {
        let name: Ident = input.parse()?;
        if input.peek(Token![:]) {
            Err(input.error(NO_TYPES))
        } else if input.peek(token::Bracket) {
            Err(input.error("a function takes single values; pass it an element, such as `x[i]`"))
        } else {
            Ok(name)
        }
    };
    let parameters = Vec::from_iter(content.parse_terminated(parameter, Token![,])?);
    let mut all = parameters.iter().enumerate();
    if let Some((_, twice)) = all.find(|&(at, own)| parameters[..at].contains(own)) {
        let message =
            format!("`{name}` already has the parameter `{twice}`; give this one another name");
        return Err(Error::new(twice.span(), message));
    }
    if input.peek(Token![->]) {
        return Err(input.error(NO_TYPES));
    }
    Ok(Function { name, parameters, body: block(input)?.0, is_shared: false })
}

/// What a `|` means.
#[derive(Clone, Copy, PartialEq)]
enum Bar {
    Or,
    /// It ends the indices of a reduction.
    Ends,
}

pub fn expression(input: ParseStream) -> Result<Expr> {
    binary(input, 0, Bar::Or)
}

/// `[a, b]`, and where its brackets are.
pub fn subscripts(input: ParseStream) -> Result<(Vec<Subscript>, Span)> {
    let content;
    let brackets = bracketed!(content in input);
    let subscripts = content.parse_terminated(|input| subscript(input, Bar::Or), Token![,])?;
    Ok((subscripts.into_iter().collect(), brackets.span.join()))
}

fn subscript(input: ParseStream, bar: Bar) -> Result<Subscript> {
    const NO_SLICES: &str = "index notation has no slices; shift the index instead, as in \
                             `x[i + 1]`, or give it a range, as in `sum(|i: 1..N| x[i])`";
    let ends =
        |input: ParseStream| input.is_empty() || input.peek(Token![,]) || input.peek(Token![|]);
    if input.peek(Token![...]) {
        let dots = input.parse::<Token![...]>()?;
        return Err(Location::of(&dots).error("write `..`, with two dots, for any number of axes"));
    }
    if input.peek(Token![:]) || input.peek(Token![_]) {
        return Err(input.error(
            "every axis needs a name, as in `[N, D]` and `x[i, j]`; `..` stands for any number of \
             them",
        ));
    }
    if input.peek(Ident) && input.peek2(Token![in]) {
        let name: Ident = input.parse()?;
        return Err(input.error(format!("a range follows a colon, as in `|{name}: 0..N|`")));
    }
    if let Some(dots) = input.parse::<Option<Token![..]>>()? {
        let location = Location::of(&dots);
        return if ends(input) {
            Ok(Subscript::Rest(location))
        } else {
            Err(location.error(NO_SLICES))
        };
    }
    if input.peek(Ident) && input.peek2(Token![:]) && !input.peek2(Token![::]) {
        let name = input.parse()?;
        input.parse::<Token![:]>()?;
        return Ok(Subscript::Ranged(name, range(input, bar)?));
    }
    let index = binary(input, 0, bar)?;
    match input.parse::<Option<Token![..]>>()? {
        Some(dots) => Err(index.location.to(Location::of(&dots)).error(NO_SLICES)),
        None => Ok(Subscript::At(index)),
    }
}

fn range(input: ParseStream, bar: Bar) -> Result<Range> {
    let first = binary(input, 0, bar)?;
    let inclusive = input.parse::<Option<Token![..=]>>()?.is_some();
    if inclusive || input.parse::<Option<Token![..]>>()?.is_some() {
        Ok(Range { start: Some(first), end: binary(input, 0, bar)?, inclusive })
    } else {
        Ok(Range { start: None, end: first, inclusive })
    }
}

/// What follows `name` in `name`, `name[…]` or `name.grad[…]`.
pub fn access(name: Ident, input: ParseStream) -> Result<Access> {
    let mut location = Location::from(&name);
    let gradient = is_gradient(input);
    if gradient {
        input.parse::<Token![.]>()?;
        location = location.to(&input.parse::<Ident>()?);
        if !input.peek(token::Bracket) {
            return Err(location.error(format!("`{name}.grad` needs indices, as `{name}` does")));
        }
    }
    if !input.peek(token::Bracket) {
        return Ok(Access { name, gradient, subscripts: Vec::new(), bracketed: false, location });
    }
    let (subscripts, brackets) = subscripts(input)?;
    Ok(Access { name, gradient, subscripts, bracketed: true, location: location.to(brackets) })
}

fn is_gradient(input: ParseStream) -> bool {
    let ahead = input.fork();
    ahead.parse::<Token![.]>().is_ok() && ahead.parse::<Ident>().is_ok_and(|name| name == "grad")
}

fn binary(input: ParseStream, above: u8, bar: Bar) -> Result<Expr> {
    let mut left = unary(input)?;
    let binds =
        |infix: &Infix| infix.precedence() > above && (*infix, bar) != (Infix::BitOr, Bar::Ends);
    while let Some(infix) = peek_infix(input)?.filter(binds) {
        for _ in infix.symbol().chars() {
            input.parse::<proc_macro2::Punct>()?;
        }
        let right = binary(input, infix.precedence(), bar)?;
        let location = left.location.to(right.location);
        if let ExprKind::Binary(first, _, middle) = &left.kind
            && first.compares()
            && infix.compares()
        {
            if let ExprKind::Binary(bits @ (Infix::BitAnd | Infix::BitOr), ..) = middle.kind {
                let symbol = bits.symbol();
                return Err(location.error(format!(
                    "`{symbol}` is for the bits of integers; join conditions with `{symbol}{symbol}`"
                )));
            }
            let symbol = infix.symbol();
            return Err(location.error(format!(
                "comparisons cannot be chained; write `{left} && {middle} {symbol} {right}`"
            )));
        }
        left = Expr::new(ExprKind::Binary(infix, left.into(), right.into()), location)?;
    }
    Ok(left)
}

fn peek_infix(input: ParseStream) -> Result<Option<Infix>> {
    if input.peek(Token![as]) {
        return Err(input.error("index notation has no `as`; convert with `float(…)` or `int(…)`"));
    }
    if input.peek(Token![*]) && input.peek2(Token![*]) {
        return Err(input.error("write a power as `powf(x, 0.5)` or `powi(x, 2)`"));
    }
    // A symbol comes before any that is a prefix of it.
    let found = [
        (input.peek(Token![||]), Infix::Or),
        (input.peek(Token![&&]), Infix::And),
        (input.peek(Token![|]), Infix::BitOr),
        (input.peek(Token![&]), Infix::BitAnd),
        (input.peek(Token![^]), Infix::BitXor),
        (input.peek(Token![<<]), Infix::ShiftLeft),
        (input.peek(Token![>>]), Infix::ShiftRight),
        (input.peek(Token![==]), Infix::Equal),
        (input.peek(Token![!=]), Infix::NotEqual),
        (input.peek(Token![<=]), Infix::LessOrEqual),
        (input.peek(Token![>=]), Infix::GreaterOrEqual),
        (input.peek(Token![<]), Infix::Less),
        (input.peek(Token![>]), Infix::Greater),
        (input.peek(Token![+]), Infix::Add),
        (input.peek(Token![-]), Infix::Subtract),
        (input.peek(Token![*]), Infix::Multiply),
        (input.peek(Token![/]), Infix::Divide),
        (input.peek(Token![%]), Infix::Remainder),
    ];
    Ok(found.into_iter().find_map(|(is_next, infix)| is_next.then_some(infix)))
}

fn unary(input: ParseStream) -> Result<Expr> {
    let start = Location::from(input.span());
    let wrap: fn(Box<Expr>) -> ExprKind = if input.peek(token::Group) {
        return postfix(input);
    } else if input.parse::<Option<Token![-]>>()?.is_some() {
        ExprKind::Negate
    } else if input.parse::<Option<Token![!]>>()?.is_some() {
        ExprKind::Not
    } else {
        return postfix(input);
    };
    let operand = unary(input)?;
    let location = start.to(operand.location);
    Expr::new(wrap(operand.into()), location)
}

fn postfix(input: ParseStream) -> Result<Expr> {
    let mut expr = primary(input)?;
    while input.peek(Token![.]) && !input.peek(Token![..]) {
        input.parse::<Token![.]>()?;
        let name: Ident = input.parse()?;
        if !input.peek(token::Paren) {
            let message = match &expr.kind {
                ExprKind::Read(access) if name == "grad" => {
                    format!("`.grad` comes before the indices: `{}.grad[…]`", access.name)
                }
                _ if name == "shape" => {
                    "the extents of a tensor have the names in its declared shape".to_owned()
                }
                _ => format!("expected `(` after `.{name}`; the only field is `.grad`"),
            };
            return Err(Error::new(name.span(), message));
        }
        let content;
        let parentheses = parenthesized!(content in input);
        let location = expr.location.to(parentheses.span.join());
        let mut arguments = vec![expr];
        arguments.extend(content.parse_terminated(expression, Token![,])?);
        expr = Expr::new(ExprKind::Call { name, arguments, method: true }, location)?;
    }
    if input.peek(token::Bracket) {
        return Err(input.error("all indices go in one pair of brackets after a name: `x[i, j]`"));
    }
    Ok(expr)
}

fn primary(input: ParseStream) -> Result<Expr> {
    let mut location = Location::from(input.span());
    let kind = if input.peek(token::Group) {
        return substituted(input);
    } else if input.peek(Lit) {
        match input.parse()? {
            Lit::Int(literal) => ExprKind::Int(literal),
            Lit::Float(literal) => ExprKind::Float(literal),
            Lit::Bool(literal) => ExprKind::Bool(literal.value),
            _ => return Err(location.error("a literal here is a number, `true` or `false`")),
        }
    } else if input.peek(token::Paren) {
        let content;
        location = parenthesized!(content in input).span.join().into();
        ExprKind::Parenthesized(whole(&content)?.into())
    } else if input.peek(token::Brace) {
        let (inner, braces) = block(input)?;
        if matches!(inner.kind, ExprKind::Block { .. }) {
            return Ok(inner);
        }
        location = braces.into();
        ExprKind::Parenthesized(inner.into())
    } else if input.peek(Token![if]) {
        return selection(input);
    } else if input.peek(Token![self]) {
        return Err(input.error("slots are named without `self.`"));
    } else if input.peek(Ident::peek_any) && input.peek2(Token![::]) {
        return Err(Location::of(&input.call(syn::Path::parse_mod_style)?).error(
            "a formula cannot name Rust items; its constants are `INFINITY` and `PI`, and any \
             other value can be an `#[arg]`",
        ));
    } else if input.peek(Ident) {
        return named(input);
    } else if input.peek(Token![let]) {
        return Err(
            input.error("inside an expression, `let` needs a block: `{ let m = …; m * m }`")
        );
    } else if input.peek(Token![match]) {
        return Err(input.error("index notation has no `match`; choose with `if` and `else if`"));
    } else {
        return Err(input.error("expected an expression"));
    };
    Expr::new(kind, location)
}

/// An expression that `macro_rules!` put in, which binds as if it were in parentheses.
fn substituted(input: ParseStream) -> Result<Expr> {
    let tokens = input.step(|cursor| match cursor.group(Delimiter::None) {
        Some((inside, _, rest)) => Ok((inside.token_stream(), rest)),
        None => Err(cursor.error("expected an expression")),
    })?;
    let expr = whole.parse2(tokens)?;
    let location = expr.location;
    match expr.kind {
        ExprKind::Binary(..) => Expr::new(ExprKind::Parenthesized(expr.into()), location),
        _ => Ok(expr),
    }
}

/// An expression that fills its brackets.
fn whole(input: ParseStream) -> Result<Expr> {
    let expr = expression(input)?;
    if input.is_empty() {
        Ok(expr)
    } else if input.peek(Token![;]) {
        Err(input.error("remove this `;`: a block ends with its value"))
    } else {
        Err(input.error("expected an operator or a closing bracket"))
    }
}

/// A name, a read, a call or a reduction.
fn named(input: ParseStream) -> Result<Expr> {
    let name: Ident = input.parse()?;
    if !input.peek(token::Paren) {
        let access = access(name, input)?;
        let location = access.location;
        let kind =
            if access.bracketed { ExprKind::Read(access) } else { ExprKind::Name(access.name) };
        return Expr::new(kind, location);
    }
    let content;
    let parentheses = parenthesized!(content in input);
    let mut location = Location::from(&name).to(parentheses.span.join());
    if content.parse::<Option<Token![|]>>()?.is_none() {
        let arguments = content.parse_terminated(expression, Token![,])?.into_iter().collect();
        return Expr::new(ExprKind::Call { name, arguments, method: false }, location);
    }
    let mut indices = Vec::new();
    while !content.peek(Token![|]) {
        indices.push(subscript(&content, Bar::Ends)?);
        if !content.peek(Token![|]) {
            content.parse::<Token![,]>()?;
        }
    }
    content.parse::<Token![|]>()?;
    let body = expression(&content)?;
    content.parse::<Option<Token![,]>>()?;
    if !content.is_empty() {
        return Err(content.error("expected an operator, or `)` to end the reduction"));
    }
    let mut place = None;
    if input.peek(token::Bracket) {
        let content;
        location = location.to(bracketed!(content in input).span.join());
        place = Some(whole(&content)?.into());
    }
    Expr::new(ExprKind::Reduce { name, indices, body: body.into(), place }, location)
}

fn selection(input: ParseStream) -> Result<Expr> {
    let keyword = input.parse::<Token![if]>()?;
    let condition = expression(input)?.into();
    if !input.peek(token::Brace) {
        return Err(input.error(
            "expected `{` after the condition; conditions are made with `==`, `<`, `&&`, `||` and `!`",
        ));
    }
    let then = block(input)?.0.into();
    if input.parse::<Option<Token![else]>>()?.is_none() {
        let message = "this `if` needs an `else`, because every element needs a value";
        return Err(Error::new(keyword.span, message));
    }
    let (otherwise, end) = if input.peek(Token![if]) {
        let chain = selection(input)?;
        let end = chain.location.last;
        (chain, end)
    } else {
        block(input)?
    };
    let kind = ExprKind::If { condition, then, otherwise: otherwise.into() };
    Expr::new(kind, Location::from(keyword.span).to(end))
}

/// `{ let a = …; value }`, and where its braces are. With no `let`, it is the value itself.
fn block(input: ParseStream) -> Result<(Expr, Span)> {
    let content;
    let (braces, mut locals) = (braced!(content in input).span.join(), Vec::new());
    while content.peek(Token![let]) {
        let Statement { target, value, .. } = statement(&content)?;
        if target.bracketed {
            return Err(target.location.error(format!(
                "a `let` in a block names one value, as in `let {} = …;`; a temporary with indices is a \
                 statement of the body",
                target.name
            )));
        }
        locals.push((target.name, value));
    }
    if content.is_empty() {
        return Err(Error::new(
            braces,
            "a block ends with its value, as in `{ let m = …; m * m }`",
        ));
    }
    let value = whole(&content)?;
    if locals.is_empty() {
        return Ok((value, braces));
    }
    Ok((Expr::new(ExprKind::Block { locals, value: value.into() }, braces.into())?, braces))
}
