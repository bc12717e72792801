//! Blocks and functions, which give names to single values. A function is checked again at each call, with the
//! types of that call, and becomes a block.

use std::collections::HashSet;
use std::rc::Rc;

use syn::Ident;

use super::types::Type;
use super::{Checker, Value};
use crate::ast::{Expr, Function, MOST_LEVELS, text};
use crate::checked::Term;
use crate::diagnostics::{Location, counted};

/// Calls of calls can multiply a short text. An operator may come to this many terms by them.
const MOST_TERMS: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Locals {
    /// The names in scope, innermost last.
    named: Vec<Local>,
    /// The value of each local, by its number, and how deep that is.
    values: Vec<(Rc<Term>, usize)>,
    /// The functions whose bodies are being checked.
    callers: Vec<String>,
    /// Those whose mistake has been reported.
    faulty: Vec<String>,
    /// Those whose bodies have been checked.
    checked: HashSet<String>,
    terms: usize,
}

#[derive(Clone)]
struct Local {
    name: String,
    term: Term,
    ty: Type,
    /// How many indices were in scope at its `let`. Any later one of its name hides it.
    indices: usize,
}

impl Locals {
    pub fn is_in_function(&self) -> bool {
        !self.callers.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.named.iter().map(|local| local.name.clone())
    }

    pub fn value(&self, local: usize) -> &Term {
        &self.values[local].0
    }

    fn depth(&self, term: &Term) -> usize {
        match term {
            Term::Local(local) => self.values[*local].1,
            _ => 1 + term.children().into_iter().map(|it| self.depth(it)).max().unwrap_or(0),
        }
    }
}

fn size(term: &Term) -> usize {
    1 + term.children().into_iter().map(size).sum::<usize>()
}

impl Checker<'_> {
    /// The value of a block or the parameter that `name` means here.
    pub(super) fn local(&self, name: &str) -> Option<Value> {
        let local = self.locals.named.iter().rfind(|local| local.name == name)?;
        let is_hidden = self.indices[local.indices..].iter().any(|index| index.name == name);
        (!is_hidden).then(|| Value { term: local.term.clone(), ty: local.ty })
    }

    pub(super) fn block(&mut self, block: &Expr, locals: &[(Ident, Expr)], value: &Expr) -> Value {
        let (outer, mut bound) = (self.locals.named.len(), Vec::new());
        for (name, expr) in locals {
            let value = self.expression(expr);
            self.bind(name, value, &mut bound);
        }
        let value = self.expression(value);
        self.locals.named.truncate(outer);
        self.enclosed(block.location, bound, value)
    }

    fn bind(
        &mut self,
        name: &Ident,
        Value { mut term, ty }: Value,
        bound: &mut Vec<(usize, Term)>,
    ) {
        let is_within_limit = self.spend(name.into(), size(&term));
        // A literal can still adopt the type of `any` slots, and a shape has no locals.
        if !is_within_limit {
            term = Term::Int(0);
        } else if self.in_body() && !matches!(term, Term::Int(_) | Term::Float(_)) {
            let (local, depth) = (self.locals.values.len(), self.locals.depth(&term));
            self.locals.values.push((Rc::new(term.clone()), depth));
            bound.push((local, std::mem::replace(&mut term, Term::Local(local))));
        }
        self.locals.named.push(Local { name: text(name), term, ty, indices: self.indices.len() });
    }

    /// Counts terms against the limit, and tells whether it still holds.
    fn spend(&mut self, at: Location, terms: usize) -> bool {
        let before = self.locals.terms;
        self.locals.terms += terms;
        if before <= MOST_TERMS && self.locals.terms > MOST_TERMS {
            let message = format!(
                "with its functions written out, this body has over {MOST_TERMS} operations; split the \
                 operator, and join the parts with `compose`"
            );
            self.diagnostics.error(at, message);
        }
        self.locals.terms <= MOST_TERMS
    }

    fn enclosed(&mut self, at: Location, bound: Vec<(usize, Term)>, value: Value) -> Value {
        let Value { mut term, ty } = value;
        if !bound.is_empty() {
            term = Term::Let(bound, term.into());
        }
        if self.locals.depth(&term) > MOST_LEVELS && ty != Type::Unknown {
            return self.too_deep(at);
        }
        Value { term, ty }
    }

    fn too_deep(&mut self, at: Location) -> Value {
        let message = format!(
            "with its blocks and functions written out, this is over {MOST_LEVELS} operations deep; make a \
             part of it a temporary, as in `let t[i] = …;`"
        );
        self.refuse(at, message)
    }

    /// Reports each function that has the name of an earlier one.
    pub(super) fn functions(&mut self) {
        let functions = &self.operator.options.functions;
        for (position, Function { name, .. }) in functions.iter().enumerate() {
            if functions[..position].iter().any(|earlier| text(&earlier.name) == text(name)) {
                let message =
                    format!("there already is a function `{name}`; give this one another name");
                self.diagnostics.error(name, message);
                self.locals.faulty.push(text(name));
            }
        }
    }

    /// Checks the functions that nothing has called, as far as that is possible with no types.
    pub(super) fn uncalled_functions(&mut self) {
        for function in &self.operator.options.functions {
            if !self.locals.checked.contains(&text(&function.name)) && !function.is_shared {
                let arguments = function.parameters.iter().map(|_| Value::unknown()).collect();
                self.body_of(function, (&function.name).into(), arguments);
            }
        }
    }

    pub(super) fn own_function(
        &mut self,
        call: &Expr,
        function: &Function,
        arguments: &[Expr],
    ) -> Value {
        let (name, parameters) = (text(&function.name), function.parameters.len());
        let values = Vec::from_iter(arguments.iter().map(|argument| self.expression(argument)));
        let message = if self.locals.faulty.contains(&name) {
            return Value::unknown();
        } else if values.len() != parameters {
            let takes = counted(parameters, "argument", "arguments");
            format!("`{name}` takes {takes}, but `{call}` gives it {}", values.len())
        } else if self.locals.callers.contains(&name) {
            format!(
                "`{name}` calls itself, which a function cannot; repeat a step with a recurrence"
            )
        } else {
            return self.body_of(function, call.location, values);
        };
        self.refuse(call.location, message)
    }

    /// The body sees its parameters, the slots and the extents, but no index or temporary of its caller's.
    fn body_of(&mut self, function: &Function, call: Location, arguments: Vec<Value>) -> Value {
        let (name, before) = (text(&function.name), self.diagnostics.count());
        if self.nesting > MOST_LEVELS {
            return self.too_deep(call);
        } else if !self.spend(call, 1) {
            return Value::unknown();
        }
        let outer = (
            std::mem::take(&mut self.locals.named),
            std::mem::take(&mut self.indices),
            self.scatter_indices.take(),
            std::mem::take(&mut self.present),
        );
        let mut bound = Vec::new();
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            self.bind(parameter, argument, &mut bound);
        }
        self.locals.callers.push(name.clone());
        let value = self.expression(&function.body);
        self.locals.callers.pop();
        (self.locals.named, self.indices, self.scatter_indices, self.present) = outer;
        self.locals.checked.insert(name.clone());
        if self.diagnostics.count() > before || !self.spend(call, size(&value.term)) {
            self.locals.faulty.push(name);
            return Value::unknown();
        }
        self.enclosed(call, bound, value)
    }
}
