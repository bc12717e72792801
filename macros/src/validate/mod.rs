//! Checks an operator, resolves its names and finds the range of every index.
//!
//! A part that is wrong gets [`Type::Unknown`], which fits everywhere, so one mistake gives one error.

mod calls;
mod expressions;
mod indices;
mod lags;
mod locals;
mod order;
mod reads;
mod recurrence;
mod scatter;
mod slots;
mod statements;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use indices::{Axis, Index};
use types::Type;

use crate::ast::{Body, Expr, Kind, Operator, Statement, StatementKind};
use crate::checked::{Checked, Place, Requirement, Term};
use crate::diagnostics::Diagnostics;

/// The result means nothing if any error was reported.
pub fn operator(operator: &Operator, diagnostics: &mut Diagnostics) -> Checked {
    let mut checker = Checker {
        operator,
        diagnostics,
        checked: Checked {
            any_kinds: vec![Kind::Float, Kind::Int, Kind::Bool],
            ..Checked::default()
        },
        context: Context::Shape,
        axes: Vec::new(),
        unknown_names: Vec::new(),
        temporaries: Vec::new(),
        written: Vec::new(),
        target: None,
        faulty_guards: Vec::new(),
        recurrence: None,
        block: &[],
        position: 0,
        writers: Vec::new(),
        dependences: Vec::new(),
        read_early: BTreeSet::new(),
        foreseen: BTreeMap::new(),
        is_first_pass: false,
        indices: Vec::new(),
        scatter_indices: None,
        locals: locals::Locals::default(),
        nesting: 0,
        present: Vec::new(),
        orderings: Vec::new(),
        mentions: Mentions::default(),
    };
    checker.functions();
    checker.slots();
    checker.requirements();
    if let Body::Formula { forward, backward } = &operator.options.body {
        checker.forward(forward);
        if let Some(backward) = backward {
            checker.backward(backward);
        }
        if checker.diagnostics.count() == 0 {
            checker.uncalled_functions();
        }
    }
    checker.checked
}

struct Checker<'a> {
    operator: &'a Operator,
    diagnostics: &'a mut Diagnostics,
    checked: Checked,
    context: Context,
    /// The axes of each tensor slot, where they are known.
    axes: Vec<Option<Vec<Axis>>>,
    /// Names that were reported as unknown, and are not reported again.
    unknown_names: Vec<String>,
    temporaries: Vec<Temporary>,
    /// The outputs and gradients that earlier statements wrote.
    written: Vec<Place>,
    /// What the current statement writes and, if that is at computed positions, how.
    target: Option<(Place, Option<StatementKind>)>,
    /// The conditions whose mistake has been reported, for an earlier statement under them.
    faulty_guards: Vec<Rc<Expr>>,
    recurrence: Option<recurrence::Recurrence>,
    /// The statements of the current block, and the position of the current one.
    block: &'a [Statement],
    position: usize,
    /// What each earlier one has written.
    writers: Vec<Option<Place>>,
    dependences: Vec<order::Dependence>,
    /// The positions of those that are read before they are finished, and what is known of the `let`s among them.
    read_early: BTreeSet<usize>,
    foreseen: BTreeMap<usize, recurrence::Foreseen>,
    /// Whether a value of unknown type is taken to have that of whatever it is combined with.
    is_first_pass: bool,
    /// The indices in scope, innermost last.
    indices: Vec<Index>,
    /// Inside a scatter, the indices that it has introduced by using them.
    scatter_indices: Option<Vec<Index>>,
    locals: locals::Locals,
    /// How many expressions enclose the current one, through calls too.
    nesting: usize,
    /// The optional slots that an enclosing condition has shown to be present.
    present: Vec<String>,
    /// The comparisons that the enclosing conditions have shown to hold.
    orderings: Vec<lags::Ordering>,
    mentions: Mentions,
}

/// Where an expression stands, which decides what it may use.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Shape,
    Requirement,
    Forward,
    Backward,
}

struct Temporary {
    name: String,
    axes: Option<Vec<Axis>>,
    ty: Type,
    context: Context,
}

/// What the checker has learned and reported so far. A trial goes back to it.
#[derive(Clone)]
struct Snapshot {
    unknown_names: Vec<String>,
    any_kinds: Vec<Kind>,
    locals: locals::Locals,
    /// How many there were of each.
    temporaries: usize,
    written: usize,
    dependences: usize,
    reported: usize,
}

/// What has been used since this was last cleared.
#[derive(Default)]
struct Mentions {
    dynamic_argument: Option<String>,
    /// An index, a tensor or a temporary: something whose meaning depends on where it stands.
    local: bool,
}

/// An expression and its type.
struct Value {
    term: Term,
    ty: Type,
}

impl Value {
    fn unknown() -> Self {
        Self { term: Term::Int(0), ty: Type::Unknown }
    }
}

impl Checker<'_> {
    fn requirements(&mut self) {
        self.context = Context::Requirement;
        for requirement in &self.operator.options.requirements {
            self.mentions = Mentions::default();
            let condition = self.of_kind(&requirement.condition, Kind::Bool, "a requirement");
            let dynamic = self.mentions.dynamic_argument.is_some();
            self.checked.requirements.push(Requirement { condition, dynamic });
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            unknown_names: self.unknown_names.clone(),
            any_kinds: self.checked.any_kinds.clone(),
            locals: self.locals.clone(),
            temporaries: self.temporaries.len(),
            written: self.written.len(),
            dependences: self.dependences.len(),
            reported: self.diagnostics.count(),
        }
    }

    fn restore(&mut self, snapshot: Snapshot) {
        (self.unknown_names, self.checked.any_kinds, self.locals) =
            (snapshot.unknown_names, snapshot.any_kinds, snapshot.locals);
        self.temporaries.truncate(snapshot.temporaries);
        self.written.truncate(snapshot.written);
        self.dependences.truncate(snapshot.dependences);
        self.diagnostics.truncate(snapshot.reported);
    }

    /// Reports a mistake, and gives the value that stands in for the expression.
    fn refuse(
        &mut self,
        at: impl Into<crate::diagnostics::Location>,
        message: impl std::fmt::Display,
    ) -> Value {
        self.diagnostics.error(at, message);
        Value::unknown()
    }

    /// Whether `name` has yet to be reported as unknown. From now on it has been.
    fn first_report(&mut self, name: &str) -> bool {
        let refused = self.operator.refused.iter().any(|field| field.text() == name);
        let first = !refused && !self.unknown_names.iter().any(|known| known == name);
        self.unknown_names.push(name.to_owned());
        first
    }

    fn temporary(&self, name: &str) -> Option<&Temporary> {
        let found = self.temporaries.iter().rfind(|temporary| temporary.name == name);
        found.filter(|_| !self.locals.is_in_function())
    }

    fn in_body(&self) -> bool {
        matches!(self.context, Context::Forward | Context::Backward)
    }
}
