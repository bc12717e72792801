//! Statements of index notation, and the `if`s around them.

use std::rc::Rc;

use syn::parse::ParseStream;
use syn::{Ident, Result, Token, braced, token};

use super::formula::{access, expression};
use crate::ast::{Access, Expr, ExprKind, Guard, Statement, StatementKind};

/// One statement, or all of those in an `if`.
pub fn guarded(input: ParseStream) -> Result<Vec<Statement>> {
    if input.parse::<Option<Token![if]>>()?.is_none() {
        return Ok(vec![statement(input)?]);
    }
    let condition = Rc::new(expression(input)?);
    let mut arms = vec![(true, arm(input)?)];
    if input.parse::<Option<Token![else]>>()?.is_some() {
        arms.push((false, if input.peek(Token![if]) { guarded(input)? } else { arm(input)? }));
    }
    input.parse::<Option<Token![;]>>()?;
    let mut statements = Vec::new();
    for (outcome, mut own) in arms {
        for statement in &mut own {
            statement.guards.insert(0, Guard { condition: condition.clone(), outcome });
        }
        statements.append(&mut own);
    }
    match statements.iter().find_map(|it| read_of(&it.target, &condition).zip(Some(&it.target.name))) {
        Some((read, name)) => Err(read.location.error(format!(
            "this `if` writes `{name}`, so its condition cannot read it; name the condition first, with `let`"
        ))),
        None => Ok(statements),
    }
}

/// The first part of `expr` that reads what `target` writes.
fn read_of<'a>(target: &Access, expr: &'a Expr) -> Option<&'a Expr> {
    match &expr.kind {
        ExprKind::Read(read) if (&read.name, read.gradient) == (&target.name, target.gradient) => {
            Some(expr)
        }
        ExprKind::Name(name) if !target.bracketed && *name == target.name => Some(expr),
        other => other.children().into_iter().find_map(|child| read_of(target, child)),
    }
}

fn arm(input: ParseStream) -> Result<Vec<Statement>> {
    if !input.peek(token::Brace) {
        return Err(input.error("expected `{`, as in `if slot[e] >= 0 { y[slot[e]] += x[e]; }`"));
    }
    let content;
    braced!(content in input);
    let mut statements = Vec::new();
    while !content.is_empty() {
        if content.peek(Token![let]) {
            return Err(content.error(
                "an `if` among the statements holds only writes; move this `let` before it, or into a block: \
                 `y[i] += { let m = …; m * m };`",
            ));
        }
        statements.extend(guarded(&content)?);
    }
    Ok(statements)
}

/// The sign of a statement that joins its value to what is there.
fn fold(input: ParseStream) -> Result<Option<StatementKind>> {
    if input.parse::<Option<Token![+=]>>()?.is_some() {
        return Ok(Some(StatementKind::Accumulate));
    }
    let kind = match input.fork().parse::<Ident>() {
        Ok(word) if input.peek2(Token![=]) && word == "max" => StatementKind::Raise,
        Ok(word) if input.peek2(Token![=]) && word == "min" => StatementKind::Lower,
        _ => return Ok(None),
    };
    input.parse::<Ident>()?;
    input.parse::<Token![=]>().map(|_| Some(kind))
}

pub fn statement(input: ParseStream) -> Result<Statement> {
    let is_let = input.parse::<Option<Token![let]>>()?.is_some();
    if input.peek(Token![mut]) {
        return Err(input.error("remove `mut`: `+=` can add to any temporary"));
    }
    if input.peek(Token![for]) || input.peek(Token![while]) || input.peek(Token![loop]) {
        return Err(input.error(
            "index notation has no loops: `y[i] = …;` runs over every `i`, and `sum(|k| …)` adds \
             over `k`",
        ));
    }
    if !input.peek(Ident) {
        return Err(
            input.error("expected a statement: `y[i] = …;`, `y[i] += …;` or `let t[i] = …;`")
        );
    }
    let target = access(input.parse()?, input)?;
    let kind = if !is_let && let Some(kind) = fold(input)? {
        kind
    } else if input.parse::<Option<Token![=]>>()?.is_some() {
        if is_let { StatementKind::Let } else { StatementKind::Assign }
    } else {
        let message = if is_let && input.peek(Token![:]) {
            "a temporary has the type of its value, so it is written without one".to_owned()
        } else {
            format!(
                "expected {} after `{target}`",
                if is_let { "`=`" } else { "`=`, `+=`, `max=` or `min=`" }
            )
        };
        return Err(input.error(message));
    };
    let value = expression(input)?;
    if !input.is_empty() && input.parse::<Option<Token![;]>>()?.is_none() {
        return Err(input.error("expected an operator, or `;` to end the statement before this"));
    }
    Ok(Statement { kind, target, value, guards: Vec::new() })
}
