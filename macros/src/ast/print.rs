//! Index notation as text, for messages and documentation.

use std::fmt::{self, Display, Formatter};

use quote::ToTokens;

use super::{
    Access, Block, Expr, ExprKind, Function, Guard, Shape, Statement, StatementKind, Subscript,
};

/// A body with one statement to a line. Blocks are named only where there are two.
pub fn formula_text(functions: &[Function], forward: &Block, backward: Option<&Block>) -> String {
    let named = |block: &Block| {
        format!("{} {{\n    {}\n}}", block.keyword, join(&block.statements, "\n    "))
    };
    let statements = match backward {
        Some(backward) => format!("{}\n{}", named(forward), named(backward)),
        None => join(&forward.statements, "\n"),
    };
    functions.iter().map(|function| format!("{function}\n")).chain([statements]).collect()
}

/// A short Rust type or expression, without the spaces that printed tokens have.
pub fn tokens_text(tokens: &impl ToTokens) -> String {
    let text = tokens.to_token_stream().to_string();
    let tight = [(" <", "<"), ("< ", "<"), (" >", ">"), (" ::", "::"), (":: ", "::"), ("- ", "-")];
    let more = [(" ;", ";"), (" ,", ","), (" ! ", "!"), ("! ", "!"), ("& ", "&"), (" (", "(")];
    tight.iter().chain(&more).fold(text, |text, (wide, narrow)| text.replace(wide, narrow))
}

fn join(items: &[impl Display], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

/// An expression between braces, of which a block has its own.
struct Braced<'a>(&'a Expr);

impl Display for Braced<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.kind {
            ExprKind::Block { .. } => self.0.fmt(f),
            _ => write!(f, "{{ {} }}", self.0),
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "fn {}({}) {}", self.name, join(&self.parameters, ", "), Braced(&self.body))
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { kind, target, value, guards } = self;
        for Guard { condition, outcome } in guards {
            match outcome {
                true => write!(f, "if {condition} {{ ")?,
                false => write!(f, "if !({condition}) {{ ")?,
            }
        }
        let keyword = if *kind == StatementKind::Let { "let " } else { "" };
        write!(f, "{keyword}{target} {} {value};{}", kind.symbol(), " }".repeat(guards.len()))
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.gradient { ".grad" } else { "" })?;
        if self.bracketed { write!(f, "[{}]", join(&self.subscripts, ", ")) } else { Ok(()) }
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", join(&self.axes, ", "))
    }
}

impl Display for Subscript {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rest(_) => f.write_str(".."),
            Self::At(expr) => expr.fmt(f),
            Self::Ranged(name, range) => match &range.start {
                Some(start) if range.inclusive => write!(f, "{name}: {start}..={}", range.end),
                Some(start) => write!(f, "{name}: {start}..{}", range.end),
                None => write!(f, "{name}: {}", range.end),
            },
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.kind {
            ExprKind::Int(literal) => literal.fmt(f),
            ExprKind::Float(literal) => literal.fmt(f),
            ExprKind::Bool(value) => value.fmt(f),
            ExprKind::Name(name) => name.fmt(f),
            ExprKind::Read(access) => access.fmt(f),
            ExprKind::Parenthesized(inner) => write!(f, "({inner})"),
            ExprKind::Negate(inner) => write!(f, "-{inner}"),
            ExprKind::Not(inner) => write!(f, "!{inner}"),
            ExprKind::Binary(infix, left, right) => write!(f, "{left} {} {right}", infix.symbol()),
            ExprKind::Call { name, arguments, method } => match arguments.split_first() {
                Some((first, others)) if *method => {
                    write!(f, "{first}.{name}({})", join(others, ", "))
                }
                _ => write!(f, "{name}({})", join(arguments, ", ")),
            },
            ExprKind::Reduce { name, indices, body, place } => {
                write!(f, "{name}(|{}| {body})", join(indices, ", "))?;
                place.iter().try_for_each(|place| write!(f, "[{place}]"))
            }
            ExprKind::If { condition, then, otherwise } => match otherwise.kind {
                ExprKind::If { .. } => {
                    write!(f, "if {condition} {} else {otherwise}", Braced(then))
                }
                _ => write!(f, "if {condition} {} else {}", Braced(then), Braced(otherwise)),
            },
            ExprKind::Block { locals, value } => {
                f.write_str("{ ")?;
                locals.iter().try_for_each(|(name, expr)| write!(f, "let {name} = {expr}; "))?;
                write!(f, "{value} }}")
            }
        }
    }
}
