//! Writes at computed positions, which run over every index that appears.

use std::rc::Rc;

use super::Checker;
use super::expressions::present_if;
use super::indices::{Index, REST};
use super::types::NUMBERS;
use crate::ast::{Access, Expr, ExprKind, Guard, Kind, Statement, StatementKind, Subscript, text};
use crate::checked::{Assignment, Place, Scatter, Term};

impl Checker<'_> {
    /// Whether an `=` to `target` replaces some elements of what an earlier statement has written.
    pub(super) fn overwrites(&self, target: &Access) -> bool {
        let name = text(&target.name);
        let place = if target.gradient { Place::Gradient } else { Place::Slot };
        let is_written =
            self.operator.tensor(&name).is_some_and(|slot| self.written.contains(&place(slot)));
        let mut taken = self.value_names();
        let covers = |entry: &Subscript| match entry {
            Subscript::Rest(_) => true,
            Subscript::Ranged(..) => false,
            Subscript::At(expr) => expr.name().map(text).is_some_and(|index| {
                let is_new = !taken.contains(&index);
                taken.push(index);
                is_new
            }),
        };
        (is_written || self.temporary(&name).is_some()) && !target.subscripts.iter().all(covers)
    }

    /// The conditions together. What each shows to be present stays so for the rest of the statement.
    fn guard(&mut self, guards: &[Guard]) -> Term {
        let conditions = guards.iter().map(|Guard { condition, outcome }| {
            let before = self.diagnostics.count();
            let term = self.of_kind(condition, Kind::Bool, "`if`");
            self.faulty_guards
                .extend((self.diagnostics.count() > before).then(|| condition.clone()));
            self.present.extend(present_if(condition, *outcome));
            if *outcome { term } else { Term::Unary("Not", term.into()) }
        });
        conditions
            .reduce(|outer, own| Term::Binary("And", outer.into(), own.into()))
            .unwrap_or(Term::Bool(true))
    }

    pub(super) fn scatter(&mut self, statement: &Statement) -> Option<Assignment> {
        let Statement { kind, target, value: expr, guards } = statement;
        let indexed = self.destination(target, true)?;
        let fold = match kind {
            StatementKind::Let | StatementKind::Assign => None,
            StatementKind::Accumulate => Some("Sum"),
            StatementKind::Raise => Some("Max"),
            StatementKind::Lower => Some("Min"),
        };
        let has_start =
            matches!(indexed.place, Place::Temporary(_)) || self.written.contains(&indexed.place);
        if !has_start && fold != Some("Sum") {
            let (name, symbol) = (&target.name, kind.symbol());
            let message = match kind {
                StatementKind::Raise => {
                    format!("`{symbol}` needs a start; first write `{name}[…] = -INFINITY;`")
                }
                StatementKind::Lower => {
                    format!("`{symbol}` needs a start; first write `{name}[…] = INFINITY;`")
                }
                _ => format!(
                    "under an `if`, this may leave elements of `{name}` with no value; first write \
                     `{name}[…] = 0.0;`, or choose each value with `{name}[…] = if … {{ a }} else {{ b }};`"
                ),
            };
            self.diagnostics.error(target.location, message);
        }
        let is_faulty =
            |guard: &Guard| self.faulty_guards.iter().any(|it| Rc::ptr_eq(it, &guard.condition));
        if guards.iter().any(is_faulty) {
            self.written.push(indexed.place);
            return None;
        }
        let axes = self.matching_axes(target, &indexed);
        self.scatter_indices = Some(Vec::new());
        self.introduce_subscripts(&target.subscripts, &[]);
        self.introduce_all(expr, &[]);
        guards.iter().for_each(|guard| self.introduce_all(&guard.condition, &[]));
        self.target = Some((indexed.place.clone(), Some(*kind)));
        let guard = self.guard(guards);
        let own = self.target.take();
        for entry in &target.subscripts {
            if let Subscript::Ranged(name, range) = entry {
                self.give_range(name, range);
            }
        }
        let scatter = self.subscripts(target, axes);
        self.check_fixed_positions(target, axes.unwrap_or_default(), &scatter);
        if !matches!(indexed.place, Place::Temporary(_)) {
            // An output's own axes decide the range of the indices that stand alone on them.
            for index in self.scatter_indices.iter_mut().flatten() {
                let own = index.uses.iter().find(|(_, access, _)| *access == target.to_string());
                index.given = index.given.take().or(own.map(|(span, ..)| span.clone()));
            }
        }
        self.target = own;
        let value = self.expression(expr);
        if fold.is_none() || self.narrow(indexed.ty, NUMBERS) {
            self.store(target, &indexed, expr, &value, fold.is_none());
        } else {
            let message = format!(
                "`{}` holds bools, and `{}` takes numbers; set some with `if … {{ {target} = true; }}`",
                target.name,
                kind.symbol()
            );
            self.diagnostics.error(target.location, message);
        }
        let mut indices = self.scatter_indices.take().unwrap_or_default();
        // A range that uses other indices must come after them.
        indices.sort_by_key(|index| index.given.as_ref().is_some_and(|span| !span.portable));
        let (binders, _) = self.close_indices(indices, |index| {
            format!("read a temporary that fixes it, such as `let t[{index}: N] = …;`")
        });
        if let Some(source) = self.writer(&indexed.place) {
            self.dependences.push(self.dependence(target, &[], source));
        }
        self.written.push(indexed.place.clone());
        Some(Assignment {
            place: indexed.place,
            binders,
            scatter: Some(Scatter { subscripts: scatter, fold, guard }),
            recurrence: None,
            value: value.term,
        })
    }

    fn give_range(&mut self, name: &syn::Ident, range: &crate::ast::Range) {
        let span = self.range(range);
        match self.index(&text(name)) {
            Some(Index { given, .. }) => *given = Some(span),
            None => self
                .diagnostics
                .error(name, format!("`{name}` already has a value, so it cannot be an index")),
        }
    }

    /// Makes an index of the current `+=` from each free name in `expr`. `bound` are not free.
    fn introduce_all(&mut self, expr: &Expr, bound: &[String]) {
        match &expr.kind {
            ExprKind::Name(name) => {
                // Outside a subscript, a tensor's name is more likely a read that lacks its indices.
                let written = text(name);
                let is_tensor =
                    self.operator.tensor(&written).is_some() || self.temporary(&written).is_some();
                if !is_tensor && !bound.contains(&written) {
                    self.introduce(name);
                }
            }
            ExprKind::Read(access) => self.introduce_subscripts(&access.subscripts, bound),
            ExprKind::Reduce { indices, body, place, .. } => {
                place.iter().for_each(|place| self.introduce_all(place, bound));
                let mut bound = bound.to_vec();
                for index in indices {
                    match index {
                        Subscript::Rest(_) => bound.push(REST.to_owned()),
                        Subscript::At(index) => bound.extend(index.name().map(text)),
                        Subscript::Ranged(name, range) => {
                            for end in range.start.iter().chain([&range.end]) {
                                self.introduce_all(end, &bound);
                            }
                            bound.push(text(name));
                        }
                    }
                }
                self.introduce_all(body, &bound);
            }
            ExprKind::Block { locals, value } => {
                let mut bound = bound.to_vec();
                for (name, expr) in locals {
                    self.introduce_all(expr, &bound);
                    bound.push(text(name));
                }
                self.introduce_all(value, &bound);
            }
            other => other.children().iter().for_each(|child| self.introduce_all(child, bound)),
        }
    }

    fn introduce_subscripts(&mut self, subscripts: &[Subscript], bound: &[String]) {
        for entry in subscripts {
            match entry {
                Subscript::Rest(at)
                    if self.index(REST).is_none() && !bound.iter().any(|it| it == REST) =>
                {
                    self.scatter_indices
                        .iter_mut()
                        .for_each(|all| all.push(Index::new(REST.to_owned(), *at)));
                }
                Subscript::Rest(_) => {}
                Subscript::Ranged(name, _) => self.introduce(name),
                Subscript::At(expr) => match expr.name() {
                    Some(name) if !bound.contains(&text(name)) => self.introduce(name),
                    _ => self.introduce_all(expr, bound),
                },
            }
        }
    }
}
