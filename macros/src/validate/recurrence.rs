//! Statements that read what they define.

use super::indices::REST;
use super::types::Type;
use super::{Checker, Value};
use crate::ast::{self, Access, Expr, Kind};
use crate::checked::{Place, Subscript, Term};
use crate::diagnostics::Diagnostics;

/// What is known of the current `=` or `let`, in case it reads itself.
pub struct Recurrence {
    /// The names of its own indices, which are the first in scope.
    indices: Vec<String>,
    /// The type that it has when it is read.
    pub ty: Type,
    /// For each axis, the sign of the literal steps taken so far, or 0.
    directions: Vec<i64>,
    is_read: bool,
}

/// How far `term` is from the variable `index`: nothing if that is not constant, and an inner nothing
/// if it is known only at the call.
fn step(checker: &Checker<'_>, term: &Term, index: &str) -> Option<Option<i64>> {
    let moved = |from: &Term, by: &Term, sign: i64| {
        let start = step(checker, from, index).filter(|_| is_constant(checker, by))?;
        let literal = if let Term::Int(by) = by { by.checked_mul(sign) } else { None };
        Some(start.zip(literal).and_then(|(start, by)| start.checked_add(by)))
    };
    match term {
        Term::Index(name) if name == index => Some(Some(0)),
        Term::Binary("Add", left, right) => moved(left, right, 1).or_else(|| moved(right, left, 1)),
        Term::Binary("Sub", left, right) => moved(left, right, -1),
        _ => None,
    }
}

fn is_constant(checker: &Checker<'_>, term: &Term) -> bool {
    match term {
        Term::Int(_) | Term::Extent(_) | Term::Length(_) => true,
        Term::Argument(argument, element) => {
            !checker.operator.arguments[*argument].is_dynamic()
                && element.iter().all(|element| is_constant(checker, element))
        }
        Term::Unary(_, value) => is_constant(checker, value),
        Term::Binary(_, left, right) => is_constant(checker, left) && is_constant(checker, right),
        _ => false,
    }
}

impl Checker<'_> {
    /// Checks the right side of a definition whose indices are in scope, and gives its type too if it
    /// reads itself. A slot has a `declared` type. A temporary gets the first with which all is well.
    pub(super) fn definition(
        &mut self,
        expr: &Expr,
        declared: Option<Type>,
    ) -> (Value, Option<Type>) {
        let float = Type::Of(Kind::Float);
        let mut candidates =
            [float, Type::Of(Kind::Int), Type::Any, Type::Of(Kind::Bool)].into_iter();
        let ty = declared.or_else(|| candidates.find(|&ty| self.suits(expr, ty))).unwrap_or(float);
        let (value, is_read) = self.check_as(expr, ty);
        if is_read && declared.is_none() && ![ty, Type::Unknown].contains(&value.ty) {
            let (read, made) = (self.describe(ty), self.describe(value.ty));
            let message = format!("this reads its own result as {read}, but gives {made}");
            return (self.refuse(expr.location, message), None);
        }
        (value, is_read.then_some(ty))
    }

    fn check_as(&mut self, expr: &Expr, ty: Type) -> (Value, bool) {
        let indices: Vec<_> = self.indices.iter().map(|index| index.name.clone()).collect();
        let directions = vec![0; indices.len()];
        self.recurrence = Some(Recurrence { indices, ty, directions, is_read: false });
        let value = self.expression(expr);
        (value, self.recurrence.take().is_some_and(|recurrence| recurrence.is_read))
    }

    /// Tries `ty`, and takes back what the trial reported and learned.
    fn suits(&mut self, expr: &Expr, ty: Type) -> bool {
        let before =
            (self.unknown_names.clone(), self.checked.any_kinds.clone(), self.locals.clone());
        let reported = std::mem::take(self.diagnostics);
        let (value, is_read) = self.check_as(expr, ty);
        let trial: Diagnostics = std::mem::replace(self.diagnostics, reported);
        (self.unknown_names, self.checked.any_kinds, self.locals) = before;
        !is_read || trial.count() == 0 && value.ty == ty
    }

    /// A read of the place that the current statement defines.
    pub(super) fn read_recurrence(&mut self, access: &Access, place: Place) -> Value {
        let excused: Vec<_> = self.indices.iter().map(|index| index.excused).collect();
        let subscripts = self.subscripts(access, None);
        let Some(mut recurrence) = self.recurrence.take() else { return Value::unknown() };
        let problem = self.misstep(&mut recurrence, access, &subscripts);
        let ty = recurrence.ty;
        self.recurrence = Some(Recurrence { is_read: true, ..recurrence });
        if let Some(problem) = problem {
            return self.refuse(access.location, problem);
        }
        // Reading itself gives an index no range, and hides none either.
        self.indices.iter_mut().zip(excused).for_each(|(index, was)| index.excused = was);
        Value { term: Term::Read(place, subscripts), ty }
    }

    fn misstep(
        &self,
        recurrence: &mut Recurrence,
        access: &Access,
        subscripts: &[Subscript],
    ) -> Option<String> {
        let Recurrence { indices, directions, .. } = recurrence;
        let name = &access.name;
        let own = format!("{name}[{}]", indices.join(", "));
        let rests = access.subscripts.iter().map(ast::Subscript::is_rest);
        if !rests.eq(indices.iter().map(|index| index == REST)) {
            return Some(format!("`{access}` does not have the axes of `{own}`, which it reads"));
        }
        if self.indices.len() > indices.len() {
            return Some(format!(
                "`{name}` reads itself inside a reduction, which a recurrence cannot do; move \
                 `{access}` out of the reduction, or write the loop with `scan`"
            ));
        }
        let mut moves = false;
        for ((subscript, index), direction) in subscripts.iter().zip(&*indices).zip(directions) {
            let Subscript::At(term) = subscript else { continue };
            match step(self, term, index) {
                None => {
                    return Some(format!(
                        "`{name}` reads itself, so `{access}` must be a constant step from `{own}` \
                         along `{index}`, such as `{index} - 1`"
                    ));
                }
                Some(Some(0)) => continue,
                Some(Some(step)) if step.signum() == -*direction => {
                    return Some(format!(
                        "`{name}` reads itself both before and after `{index}`, so no order can \
                         compute it; step one way along each axis"
                    ));
                }
                Some(Some(step)) => *direction = step.signum(),
                Some(None) => {}
            }
            moves = true;
        }
        (!moves).then(|| {
            format!("`{access}` is the element that this defines; a recurrence reads a step away")
        })
    }
}
