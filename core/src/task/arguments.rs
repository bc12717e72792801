//! Tells which integer arguments of an operator can be sizes, so that one program serves many of their values.

use super::definition::{Body, Definition};
use super::syntax::{Binder, Intrinsic, Subscript, Term};
use crate::base::{BinaryOp, Kind};

/// How an argument is used, from the mildest way on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// In values and conditions.
    Value,
    /// By itself, for an axis of a slot or the end of a range.
    Extent,
    /// In an index, in any other extent or range, or as a modulus, a shift or an exponent. Kernels gain much from knowing it.
    Constant,
}

struct Search {
    argument: usize,
    found: Vec<Use>,
    /// The locals whose values use the argument.
    locals: Vec<usize>,
}

impl Search {
    fn subscripts(&mut self, subscripts: &[Subscript]) {
        for subscript in subscripts {
            if let Subscript::At(term) = subscript {
                self.term(term, Use::Constant);
            }
        }
    }

    fn extent(&mut self, term: &Term) {
        let is_bare = matches!(term, Term::Argument { .. });
        self.term(term, if is_bare { Use::Extent } else { Use::Constant });
    }

    fn binders(&mut self, binders: &[Binder]) {
        for binder in binders {
            if let Binder::Index { start, end, .. } = binder {
                self.term(start, Use::Constant);
                self.extent(end);
            }
        }
    }

    fn term(&mut self, term: &Term, within: Use) {
        match term {
            Term::Argument { argument, element } => {
                self.found.extend((*argument == self.argument).then_some(within));
                element.iter().for_each(|element| self.term(element, Use::Constant));
            }
            Term::Read { subscripts, .. } => self.subscripts(subscripts),
            Term::Local(local) => self.found.extend(self.locals.contains(local).then_some(within)),
            Term::Let { locals, value } => {
                for (local, term) in *locals {
                    let before = self.found.len();
                    self.term(term, Use::Value);
                    self.locals.extend((self.found.len() > before).then_some(local));
                }
                self.term(value, within);
            }
            &Term::Binary(BinaryOp::Rem | BinaryOp::Shl | BinaryOp::Shr, value, by)
            | Term::Call(Intrinsic::Powi, [value, by]) => {
                self.term(value, within);
                self.term(by, Use::Constant);
            }
            Term::Unary(_, value) => self.term(value, within),
            Term::Binary(_, a, b)
            | Term::Greater { left: a, right: b, .. }
            | Term::Or { value: a, fallback: b } => {
                [a, b].into_iter().for_each(|side| self.term(side, within));
            }
            Term::Call(_, terms) => terms.iter().for_each(|term| self.term(term, within)),
            Term::If { condition, then, otherwise } => {
                [condition, then, otherwise].into_iter().for_each(|term| self.term(term, within));
            }
            Term::Reduce { binders, body, .. } => {
                self.binders(binders);
                self.term(body, within);
            }
            Term::Sort { binders, body, place, .. } => {
                self.binders(binders);
                [body, place].into_iter().for_each(|term| self.term(term, within));
            }
            Term::Int(_)
            | Term::Float(_)
            | Term::Bool(_)
            | Term::Index(_)
            | Term::Extent(_)
            | Term::HasTensor(_)
            | Term::HasArgument(_)
            | Term::Length(_) => {}
        }
    }
}

impl Definition {
    /// Whether the integer argument at `position` is an extent that no index uses, or else only a value, as a count
    /// to divide by is. A stride or the width of a window is neither.
    pub(crate) fn is_size(&self, position: usize) -> bool {
        let mut search = Search { argument: position, found: Vec::new(), locals: Vec::new() };
        for entry in self.tensors.iter().flat_map(|slot| slot.shape.unwrap_or_default()) {
            if let Subscript::At(term) = entry {
                search.extent(term);
            }
        }
        let Body::Formula { forward, backward, .. } = self.body else { return false };
        for assignment in forward.iter().chain(backward) {
            search.binders(assignment.binders);
            if let Some(scatter) = &assignment.scatter {
                search.subscripts(scatter.subscripts);
                search.term(&scatter.guard, Use::Value);
            }
            search.term(&assignment.value, Use::Value);
        }
        self.arguments[position].kind == Kind::Int
            && matches!(search.found.into_iter().max(), None | Some(Use::Value | Use::Extent))
    }
}
