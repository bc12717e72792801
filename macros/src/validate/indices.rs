//! Index variables, and the ranges that they get from the axes where they stand alone.

use syn::Ident;

use super::{Checker, Mentions};
use crate::ast::{self, Kind, text};
use crate::checked::{Binder, Term};
use crate::diagnostics::{Location, near};

/// The name under which the indices of `..` are in scope.
pub const REST: &str = "..";

/// The values that an index runs over.
#[derive(Clone)]
pub struct Span {
    pub start: Term,
    pub end: Term,
    pub text: String,
    /// Whether it means the same in every statement, so that other indices can take it over.
    pub portable: bool,
}

#[derive(Clone)]
pub enum Axis {
    Rest,
    One(Span),
}

pub struct Index {
    pub name: String,
    pub location: Location,
    /// A range that was written out, or the axis of the output that the index runs over.
    pub given: Option<Span>,
    /// The axes where it stands alone, each with the access that it does so in.
    pub uses: Vec<(Span, String, Location)>,
    /// The first list argument of unknown length that it indexes. Any axis comes before this.
    pub list: Option<Span>,
    /// Whether it stands alone somewhere that has a mistake, which may have hidden its range.
    pub excused: bool,
}

impl Index {
    pub fn new(name: String, location: Location) -> Self {
        Self { name, location, given: None, uses: Vec::new(), list: None, excused: false }
    }
}

impl Checker<'_> {
    pub(super) fn index(&mut self, name: &str) -> Option<&mut Index> {
        let outer = self.scatter_indices.iter_mut().flatten();
        outer.chain(&mut self.indices).rfind(|index| index.name == name)
    }

    /// Brings into scope the indices that `entries` name, and returns where they start. `owner` is
    /// what they belong to.
    pub(super) fn open_indices(&mut self, entries: &[ast::Subscript], owner: &str) -> usize {
        let first = self.indices.len();
        for entry in entries {
            let mut index = Index::new(String::new(), entry.location());
            match entry {
                ast::Subscript::Rest(location) => {
                    if !self.binds_rest() && self.first_report(REST) {
                        let message =
                            "no input or weight has `..` in its shape, so it is unbound here";
                        self.diagnostics.error(*location, message);
                    }
                    index.name = REST.to_owned();
                }
                ast::Subscript::Ranged(name, range) => {
                    index.name = text(name);
                    index.given = Some(self.range(range));
                }
                ast::Subscript::At(expr) => match expr.name() {
                    Some(name) => index.name = text(name),
                    None => {
                        let message =
                            format!("{owner} takes plain index names, and `{expr}` is not one");
                        self.diagnostics.error(expr.location, message);
                        index.excused = true;
                    }
                },
            }
            if !index.excused && self.indices[first..].iter().any(|other| other.name == index.name)
            {
                let message = format!("{owner} already has the index `{}`", index.name);
                self.diagnostics.error(index.location, message);
                index = Index { excused: true, ..Index::new(String::new(), index.location) };
            }
            self.indices.push(index);
        }
        first
    }

    pub(super) fn range(&mut self, range: &ast::Range) -> Span {
        let outer = std::mem::take(&mut self.mentions);
        let start = range.start.as_ref().map(|start| self.of_kind(start, Kind::Int, "a range"));
        let mut end = self.of_kind(&range.end, Kind::Int, "a range");
        if range.inclusive {
            end = Term::Binary("Add", end.into(), Term::Int(1).into());
        }
        let text = match &range.start {
            Some(start) => {
                format!("{start}..{}{}", if range.inclusive { "=" } else { "" }, range.end)
            }
            None => range.end.to_string(),
        };
        let Mentions { dynamic_argument, local } = &mut self.mentions;
        let span = Span { start: start.unwrap_or(Term::Int(0)), end, text, portable: !*local };
        *local |= outer.local;
        *dynamic_argument = dynamic_argument.take().or(outer.dynamic_argument);
        span
    }

    /// Notes that `name` stands alone on `axis` of `access`, or on an axis that is not known.
    pub(super) fn stands_alone(&mut self, name: &Ident, axis: Option<&Span>, access: &str) {
        match (self.index(&text(name)), axis) {
            (Some(index), Some(span)) if span.portable => {
                index.uses.push((span.clone(), access.to_owned(), name.into()));
            }
            (Some(index), None) => index.excused = true,
            _ => {}
        }
    }

    /// The binder and axis of each index. `example` shows how to give an index a range.
    pub(super) fn close_indices(
        &mut self,
        indices: Vec<Index>,
        example: impl Fn(&str) -> String,
    ) -> (Vec<Binder>, Option<Vec<Axis>>) {
        let mut binders = Vec::new();
        let mut axes = Vec::new();
        for index in indices {
            if index.name == REST {
                binders.push(Binder::Rest);
                axes.push(Some(Axis::Rest));
                continue;
            }
            let span = index.given.clone().or_else(|| self.infer(&index, &example));
            if let Some(Span { start, end, .. }) = span.clone() {
                binders.push(Binder::Index { name: index.name, start, end });
            }
            axes.push(span.map(Axis::One));
        }
        (binders, axes.into_iter().collect())
    }

    fn infer(&mut self, index: &Index, example: impl Fn(&str) -> String) -> Option<Span> {
        let name = &index.name;
        let Some((span, access, _)) = index.uses.first() else {
            if !index.excused && index.list.is_none() {
                let mut message = format!(
                    "the index `{name}` has no range, because it stands alone on no axis; {}",
                    example(name)
                );
                if let Some(meant) = near(name, &self.value_names()).filter(|meant| meant != name) {
                    message += &format!(", or did you mean `{meant}`?");
                }
                self.diagnostics.error(index.location, message);
            }
            return index.list.clone();
        };
        let differs = |other: &Span| other.start != span.start || other.end != span.end;
        match index.uses.iter().find(|(other, ..)| differs(other)) {
            None => Some(span.clone()),
            Some((other, other_access, location)) => {
                let message = format!(
                    "the index `{name}` has two ranges: `{}` in `{access}`, and `{}` in \
                     `{other_access}`; give both axes one extent, or {}",
                    span.text,
                    other.text,
                    example(name),
                );
                self.diagnostics.error(*location, message);
                None
            }
        }
    }
}
