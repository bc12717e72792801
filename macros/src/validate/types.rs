//! Floats, integers and bools, which never mix without a conversion.

use super::{Checker, Value};
use crate::ast::{DType, Element, Expr, ExprKind, Kind};
use crate::checked::Term;

pub const ALL: &[Kind] = &[Kind::Float, Kind::Int, Kind::Bool];
pub const NUMBERS: &[Kind] = &[Kind::Float, Kind::Int];

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Of(Kind),
    /// The type that the `any` slots share. Using it narrows the kinds that the operator takes.
    Any,
    /// The type of something whose mistake has been reported.
    Unknown,
}

impl From<Element> for Type {
    fn from(element: Element) -> Self {
        match element {
            Element::Any => Self::Any,
            Element::Float | Element::Fixed(DType::F32 | DType::F64 | DType::F16 | DType::BF16) => {
                Self::Of(Kind::Float)
            }
            Element::Int | Element::Fixed(DType::I8 | DType::I32 | DType::I64 | DType::U8) => {
                Self::Of(Kind::Int)
            }
            Element::Fixed(DType::Bool) => Self::Of(Kind::Bool),
        }
    }
}

impl Type {
    pub fn element(self) -> Element {
        match self {
            Self::Of(Kind::Float) | Self::Unknown => Element::Float,
            Self::Of(Kind::Int) => Element::Int,
            Self::Of(Kind::Bool) => Element::Fixed(DType::Bool),
            Self::Any => Element::Any,
        }
    }
}

fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Float => "a float",
        Kind::Int => "an integer",
        Kind::Bool => "a bool",
    }
}

fn nouns(kinds: &[Kind]) -> String {
    kinds.iter().map(|kind| noun(*kind)).collect::<Vec<_>>().join(" or ")
}

/// How to make `expr`, of type `from`, into a value of the kind `to`.
pub fn conversion(expr: &Expr, from: Type, to: Kind) -> String {
    let expr = expr.without_parentheses();
    match (to, &expr.kind) {
        (Kind::Float, ExprKind::Int(literal)) => format!("write `{}.0`", literal.base10_digits()),
        (Kind::Float, _) => format!("write `float({expr})`"),
        (Kind::Int, ExprKind::Float(literal)) if literal.base10_digits().ends_with(".0") => {
            format!("write `{}`", literal.base10_digits().trim_end_matches(".0"))
        }
        (Kind::Int, _) => format!("write `int({expr})`"),
        (Kind::Bool, _) if from == Type::Of(Kind::Int) => {
            format!("compare it, as in `{expr} != 0`")
        }
        (Kind::Bool, _) => format!("compare it, as in `{expr} != 0.0`"),
    }
}

/// The kinds that hold `term` exactly, if it is a literal or a choice between literals.
fn literal_kinds(term: &Term) -> Option<&'static [Kind]> {
    let value = match term {
        Term::Int(value) => *value as f64,
        Term::Float(value) => *value,
        Term::If { then, otherwise, .. } => {
            let (then, otherwise) = (literal_kinds(then)?, literal_kinds(otherwise)?);
            return Some(if then.len() < otherwise.len() { then } else { otherwise });
        }
        Term::Let(_, value) => return literal_kinds(value),
        _ => return None,
    };
    // An infinity stands for the least or greatest integer, as the fallback of a maximum needs.
    let whole = value.fract() == 0.0 || value.is_infinite();
    Some(if value == 0.0 || value == 1.0 {
        ALL
    } else if whole {
        NUMBERS
    } else {
        &[Kind::Float]
    })
}

impl Checker<'_> {
    pub(super) fn describe(&self, ty: Type) -> String {
        match ty {
            Type::Of(kind) => noun(kind).to_owned(),
            Type::Any | Type::Unknown => {
                format!("`any`, which the body has used as {}", nouns(&self.checked.any_kinds))
            }
        }
    }

    /// Whether a value of type `ty` can be of one of `kinds`. If it is `any`, from now on it is.
    pub(super) fn narrow(&mut self, ty: Type, kinds: &[Kind]) -> bool {
        match ty {
            Type::Of(kind) => kinds.contains(&kind),
            Type::Unknown => true,
            Type::Any => {
                let possible = self.checked.any_kinds.iter().any(|kind| kinds.contains(kind));
                if possible {
                    self.checked.any_kinds.retain(|kind| kinds.contains(kind));
                }
                possible
            }
        }
    }

    /// Checks `expr`, which `user` needs to be of one of `kinds`.
    pub(super) fn of_kinds(&mut self, expr: &Expr, kinds: &[Kind], user: &str) -> Value {
        let value = self.expression(expr);
        self.demand(expr, value, kinds, user)
    }

    /// The same for an `expr` that is known to have `value`.
    pub(super) fn demand(
        &mut self,
        expr: &Expr,
        value: Value,
        kinds: &[Kind],
        user: &str,
    ) -> Value {
        if self.narrow(value.ty, kinds) {
            return value;
        }
        let (needed, found) = (nouns(kinds), self.describe(value.ty));
        let advice = conversion(expr, value.ty, kinds[0]);
        self.refuse(
            expr.location,
            format!("{user} needs {needed}, but `{expr}` is {found}; {advice}"),
        )
    }

    pub(super) fn of_kind(&mut self, expr: &Expr, kind: Kind, user: &str) -> Term {
        self.of_kinds(expr, &[kind], user).term
    }

    /// Whether `value` can stand where the type is `ty`.
    pub(super) fn fits(&mut self, value: &Value, ty: Type) -> bool {
        match (value.ty, ty) {
            (Type::Of(kind), Type::Any) => {
                self.narrow(Type::Any, literal_kinds(&value.term).unwrap_or(&[kind]))
            }
            (_, Type::Of(kind)) => self.narrow(value.ty, &[kind]),
            _ => true,
        }
    }

    /// The one type of two values that `user` combines.
    pub(super) fn common_type(
        &mut self,
        user: &str,
        (left_expr, left): (&Expr, &Value),
        (right_expr, right): (&Expr, &Value),
    ) -> Type {
        match (left.ty, right.ty) {
            (Type::Unknown, ty) | (ty, Type::Unknown) if self.is_first_pass => return ty,
            (Type::Unknown, _) | (_, Type::Unknown) => return Type::Unknown,
            (_, Type::Any) if self.fits(left, Type::Any) => return Type::Any,
            (ty, Type::Of(_)) if self.fits(right, ty) => return ty,
            _ => {}
        }
        // The side to convert is the one with fewer values: a bool before an integer before a float.
        let left_converts = left.ty == Type::Of(Kind::Bool) || right.ty == Type::Of(Kind::Float);
        let (culprit, from, to) = if left_converts {
            (left_expr, left.ty, right.ty)
        } else {
            (right_expr, right.ty, left.ty)
        };
        let to = if let Type::Of(kind) = to { kind } else { self.checked.any_kinds[0] };
        let message = format!(
            "{user} mixes types: `{left_expr}` is {} and `{right_expr}` is {}; {}",
            self.describe(left.ty),
            self.describe(right.ty),
            conversion(culprit, from, to),
        );
        self.refuse(culprit.location, message).ty
    }
}
