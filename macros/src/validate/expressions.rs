//! Literals, names, operators and selection.

use syn::{Ident, LitFloat, LitInt};

use super::indices::{Index, REST};
use super::lags::Ordering;
use super::slots::is_capitalised;
use super::types::{ALL, NUMBERS, Type};
use super::{Checker, Context, Value};
use crate::ast::{Access, DType, Element, Expr, ExprKind, Infix, Kind, text};
use crate::checked::Term;
use crate::diagnostics::{hint, near};

const CONSTANTS: [(&str, f64); 2] = [("INFINITY", f64::INFINITY), ("PI", std::f64::consts::PI)];

/// The optional slots that must be present if `condition` comes out as `outcome`.
pub fn present_if(condition: &Expr, outcome: bool) -> Vec<String> {
    match &condition.without_parentheses().kind {
        ExprKind::Call { name, arguments, .. }
            if name == if outcome { "is_some" } else { "is_none" } =>
        {
            arguments.iter().filter_map(Expr::name).map(text).collect()
        }
        ExprKind::Not(inner) => present_if(inner, !outcome),
        ExprKind::Binary(infix, left, right)
            if *infix == if outcome { Infix::And } else { Infix::Or } =>
        {
            [present_if(left, outcome), present_if(right, outcome)].concat()
        }
        _ => Vec::new(),
    }
}

impl Checker<'_> {
    pub(super) fn expression(&mut self, expr: &Expr) -> Value {
        self.nesting += 1;
        let value = self.outermost_operation(expr);
        self.nesting -= 1;
        value
    }

    fn outermost_operation(&mut self, expr: &Expr) -> Value {
        let truth = |term| Value { term, ty: Type::Of(Kind::Bool) };
        match &expr.kind {
            ExprKind::Int(literal) => self.integer(literal),
            ExprKind::Float(literal) => self.float(literal),
            ExprKind::Bool(value) => truth(Term::Bool(*value)),
            ExprKind::Name(name) => self.name(name, false),
            ExprKind::Read(access) => self.read(access, false),
            ExprKind::Parenthesized(inner) => self.expression(inner),
            ExprKind::Negate(inner) => {
                let Value { term, ty } = self.of_kinds(inner, NUMBERS, "`-`");
                let term = match term {
                    Term::Int(value) => Term::Int(value.wrapping_neg()),
                    Term::Float(value) => Term::Float(-value),
                    _ => Term::Unary("Neg", term.into()),
                };
                Value { term, ty }
            }
            ExprKind::Not(inner) => self.complement(inner),
            ExprKind::Block { locals, value } => self.block(expr, locals, value),
            ExprKind::Binary(infix, left, right) => self.binary(*infix, left, right),
            ExprKind::Call { name, arguments, .. } => self.call(expr, name, arguments),
            ExprKind::Reduce { name, indices, body, place } => {
                self.reduction(name, indices, body, place.as_deref())
            }
            ExprKind::If { condition, then, otherwise } => {
                self.selection(condition, then, otherwise)
            }
        }
    }

    /// `!` turns a bool round, or every bit of an integer.
    fn complement(&mut self, expr: &Expr) -> Value {
        let Value { term, ty } = self.of_kinds(expr, &[Kind::Bool, Kind::Int], "`!`");
        let is_bool = ty != Type::Of(Kind::Int) && self.narrow(ty, &[Kind::Bool]);
        match ty {
            Type::Unknown => Value::unknown(),
            _ if is_bool => {
                Value { term: Term::Unary("Not", term.into()), ty: Type::Of(Kind::Bool) }
            }
            _ => Value { term: Term::Binary("Sub", Term::Int(-1).into(), term.into()), ty },
        }
    }

    fn integer(&mut self, literal: &LitInt) -> Value {
        match literal.base10_parse() {
            _ if !literal.suffix().is_empty() => {
                self.refuse_suffix(literal.span(), literal.suffix())
            }
            Ok(value) => Value { term: Term::Int(value), ty: Type::Of(Kind::Int) },
            Err(_) => self.refuse(literal.span(), format!("`{literal}` does not fit in an i64")),
        }
    }

    fn float(&mut self, literal: &LitFloat) -> Value {
        if !matches!(literal.suffix(), "" | "f32" | "f64") {
            return self.refuse_suffix(literal.span(), literal.suffix());
        }
        let is_double =
            self.operator.tensors.iter().any(|it| it.element == Element::Fixed(DType::F64));
        let value = match (literal.base10_parse::<f32>(), literal.base10_parse::<f64>()) {
            (Ok(single), _) if literal.suffix() == "f32" && single.is_finite() => single.into(),
            (_, Ok(double)) if is_double && double.is_finite() => double,
            (Ok(single), Ok(double)) if single.is_finite() => rounding_to(double, single),
            _ => {
                let message = match is_double {
                    true => {
                        format!("`{literal}` does not fit in an f64; for infinity write `INFINITY`")
                    }
                    false => format!(
                        "`{literal}` does not fit in an f32; for infinity write `INFINITY`, or make a slot `f64`"
                    ),
                };
                return self.refuse(literal.span(), message);
            }
        };
        Value { term: Term::Float(value), ty: Type::Of(Kind::Float) }
    }

    fn refuse_suffix(&mut self, span: proc_macro2::Span, suffix: &str) -> Value {
        let message =
            format!("remove the suffix `{suffix}`: `2` is an i64 here, and `2.0` a float");
        self.refuse(span, message)
    }

    /// A name with no indices. With `fallback`, it is followed by `.or(…)`.
    pub(super) fn name(&mut self, name: &Ident, fallback: bool) -> Value {
        let written = text(name);
        let integer = |term| Value { term, ty: Type::Of(Kind::Int) };
        let bare = || Access {
            name: name.clone(),
            gradient: false,
            subscripts: Vec::new(),
            bracketed: false,
            location: name.into(),
        };
        if let Some(value) = self.local(&written) {
            self.mentions.local |= matches!(value.term, Term::Local(_));
            return value;
        }
        if self.index(&written).is_some() {
            self.mentions.local = true;
            return integer(Term::Index(written));
        }
        if self.temporary(&written).is_some() || self.operator.argument(&written).is_some() {
            return self.read(&bare(), fallback);
        }
        if let Some(extent) = self.checked.extents.iter().position(|extent| *extent == written) {
            return integer(Term::Extent(extent));
        }
        if self.operator.tensor(&written).is_some() {
            return self.read(&bare(), fallback);
        }
        if let Some((_, value)) = CONSTANTS.iter().find(|(constant, _)| *constant == written) {
            return Value { term: Term::Float(*value), ty: Type::Of(Kind::Float) };
        }
        if self.first_report(&written) {
            self.report_unknown(name);
        }
        Value::unknown()
    }

    /// Makes `name` an index of the current `+=`, if it is nothing else that has a value.
    pub(super) fn introduce(&mut self, name: &Ident) {
        let written = text(name);
        let is_scalar = |axes: &Option<Vec<_>>| axes.as_ref().is_none_or(Vec::is_empty);
        let taken = self.index(&written).is_some()
            || is_capitalised(&written)
            || self.operator.argument(&written).is_some()
            || self.temporary(&written).is_some_and(|temporary| is_scalar(&temporary.axes));
        if let Some(indices) = self.scatter_indices.as_mut().filter(|_| !taken) {
            indices.push(Index::new(written, name.into()));
        }
    }

    /// Every name that can stand without indices here.
    pub(super) fn value_names(&self) -> Vec<String> {
        let indices = self.scatter_indices.iter().flatten().chain(&self.indices);
        let indices =
            indices.map(|index| index.name.clone()).filter(|name| name != REST && !name.is_empty());
        let scalars =
            self.temporaries.iter().filter(|other| other.axes.as_ref().is_some_and(Vec::is_empty));
        indices
            .chain(self.locals.names())
            .chain(scalars.map(|temporary| temporary.name.clone()))
            .chain(self.operator.arguments.iter().map(|argument| argument.field.text()))
            .chain(self.checked.extents.iter().cloned())
            .collect()
    }

    fn report_unknown(&mut self, name: &Ident) {
        let written = text(name);
        let mut names = self.value_names();
        let constant = near(&written, &CONSTANTS.map(|(name, _)| name))
            .filter(|_| self.in_body() && (written.len() > 1 || !self.locals.is_in_function()));
        let message = if written == "NEG_INFINITY" {
            format!("unknown name `{written}`; write `-INFINITY`")
        } else if written == "usize" || written == "i64" {
            "an index has no type; what follows its colon is a range, as in `|k: N|`".to_owned()
        } else if let Some(constant) = constant {
            format!("unknown name `{written}`; did you mean `{constant}`?")
        } else if is_capitalised(&written) {
            if self.extents_are_uncertain() {
                return;
            }
            let advice = match near(&written, &self.checked.extents) {
                None if written.len() > 2 => {
                    "; a formula cannot name a Rust constant, but an `#[arg]` can default to one"
                        .to_owned()
                }
                _ => hint(&written, "extents", &self.checked.extents),
            };
            format!(
                "the extent `{written}` is unbound, because it stands alone in the shape of no \
                 input or weight{advice}"
            )
        } else if self.locals.is_in_function() {
            let parameters = Vec::from_iter(self.locals.names());
            match near(&written, &parameters) {
                Some(meant) => format!("unknown name `{written}`; did you mean `{meant}`?"),
                None => format!(
                    "a function sees no index or temporary of its caller's; make `{written}` a parameter"
                ),
            }
        } else if self.context == Context::Shape {
            names.retain(|name| !is_capitalised(name));
            match near(&written, &names) {
                Some(meant) => format!("there is no argument `{written}`; did you mean `{meant}`?"),
                None => format!(
                    "there is no argument `{written}`; an extent has a capitalised name, such as `{}`",
                    written.to_uppercase()
                ),
            }
        } else {
            match near(&written, &names) {
                Some(meant) if !is_capitalised(&meant) => {
                    format!("unknown name `{written}`; did you mean `{meant}`?")
                }
                _ if self.in_body() => format!(
                    "unknown name `{written}`; an index must be on the left of `=` or belong to a \
                     reduction, as in `sum(|{written}| …)`"
                ),
                _ => format!("unknown name `{written}`{}", hint(&written, "names", &names)),
            }
        };
        self.diagnostics.error(name, message);
    }

    /// Runs `check` where `condition` is known to have come out as `outcome`.
    fn assuming<T>(
        &mut self,
        (condition, term): (&Expr, &Term),
        outcome: bool,
        check: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let known = (self.present.len(), self.orderings.len());
        self.orderings.extend(Ordering::shown_by(term, outcome, self.indices.len()));
        self.present.extend(present_if(condition, outcome));
        let result = check(self);
        self.present.truncate(known.0);
        self.orderings.truncate(known.1);
        result
    }

    fn binary(&mut self, infix: Infix, left_expr: &Expr, right_expr: &Expr) -> Value {
        let user = format!("`{}`", infix.symbol());
        let (variant, kinds): (_, &[Kind]) = match infix {
            Infix::Or => ("Or", &[Kind::Bool]),
            Infix::And => ("And", &[Kind::Bool]),
            Infix::Equal => ("Eq", ALL),
            Infix::NotEqual => ("Ne", ALL),
            Infix::Less | Infix::Greater => ("Lt", ALL),
            Infix::LessOrEqual | Infix::GreaterOrEqual => ("Le", ALL),
            Infix::Add => ("Add", NUMBERS),
            Infix::Subtract => ("Sub", NUMBERS),
            Infix::Multiply => ("Mul", NUMBERS),
            Infix::Divide => ("Div", NUMBERS),
            Infix::Remainder => ("Rem", NUMBERS),
            Infix::BitOr => ("BitOr", &[Kind::Int]),
            Infix::BitXor => ("BitXor", &[Kind::Int]),
            Infix::BitAnd => ("BitAnd", &[Kind::Int]),
            Infix::ShiftLeft => ("Shl", &[Kind::Int]),
            Infix::ShiftRight => ("Shr", &[Kind::Int]),
        };
        let left = self.expression(left_expr);
        let meant = match (infix, left.ty) {
            (Infix::BitOr, Type::Of(Kind::Bool)) => Some("join conditions with `||`"),
            (Infix::BitAnd, Type::Of(Kind::Bool)) => Some("join conditions with `&&`"),
            (Infix::BitXor, Type::Of(Kind::Bool)) => Some("compare conditions with `!=`"),
            (Infix::BitXor, Type::Of(Kind::Float)) => {
                Some("write a power as `powf(x, 0.5)` or `powi(x, 2)`")
            }
            _ => None,
        };
        let left = match meant {
            Some(cure) => {
                let at = left_expr.location.to(right_expr.location);
                self.refuse(at, format!("{user} is for the bits of integers; {cure}"))
            }
            None => self.demand(left_expr, left, kinds, &user),
        };
        let check_right = |checker: &mut Self| match left.ty {
            // Whatever is wrong with the left side, such as a number under `&&`, is likely wrong here too.
            Type::Unknown => checker.expression(right_expr),
            _ => checker.of_kinds(right_expr, kinds, &user),
        };
        let right = match infix {
            Infix::And | Infix::Or => {
                self.assuming((left_expr, &left.term), infix == Infix::And, check_right)
            }
            _ => check_right(self),
        };
        let ty = self.common_type(&user, (left_expr, &left), (right_expr, &right));
        let (left, right) = (left.term.into(), right.term.into());
        let term = match infix {
            Infix::Greater | Infix::GreaterOrEqual => {
                Term::Greater { or_equal: infix == Infix::GreaterOrEqual, left, right }
            }
            _ => Term::Binary(variant, left, right),
        };
        let is_arithmetic = infix.precedence() > Infix::Less.precedence();
        Value { term, ty: if is_arithmetic { ty } else { Type::Of(Kind::Bool) } }
    }

    fn selection(&mut self, test: &Expr, then_expr: &Expr, otherwise_expr: &Expr) -> Value {
        let condition = Box::new(self.of_kind(test, Kind::Bool, "`if`"));
        let then = self.assuming((test, &condition), true, |checker| checker.expression(then_expr));
        let otherwise =
            self.assuming((test, &condition), false, |checker| checker.expression(otherwise_expr));
        let ty = self.common_type("this `if`", (then_expr, &then), (otherwise_expr, &otherwise));
        Value {
            term: Term::If { condition, then: then.term.into(), otherwise: otherwise.term.into() },
            ty,
        }
    }
}

/// `double`, or its neighbour if it lies halfway between two f32s and would not round to `single`.
fn rounding_to(double: f64, single: f32) -> f64 {
    let near = [double, double.next_up(), double.next_down()];
    near.into_iter().find(|&it| it as f32 == single).unwrap_or(double)
}
