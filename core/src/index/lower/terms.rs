//! Expressions: arguments, functions, selection, and the types of `any` operands.

use super::{Lowering, Scope};
use crate::base::{BinaryOp, DType, Kind, Result, Scalar, UnaryOp};
use crate::index::derivative::sign;
use crate::index::{Expr, Fault, Node};
use crate::task::syntax::{Intrinsic, Place, Term};

impl Lowering {
    pub(super) fn term(&mut self, term: &Term, scope: &Scope) -> Result<Expr> {
        let exprs = &mut self.formula.exprs;
        Ok(match *term {
            Term::Int(value) => exprs.int(value),
            Term::Float(value) => exprs.float(value),
            Term::Bool(value) => exprs.bool(value),
            Term::Index(name) => match scope.names.iter().rev().find(|(bound, _)| *bound == name) {
                Some(&(_, index)) => index,
                None => return Err(self.error(format!("the index `{name}` has no range"))),
            },
            Term::Local(local) => self.locals[&local].0,
            Term::Let { locals, value } => {
                for (local, term) in locals {
                    let known = (self.term(term, scope)?, self.is_count(term));
                    self.locals.insert(*local, known);
                }
                self.term(value, scope)?
            }
            Term::Extent(extent) => self.extents[extent],
            Term::HasTensor(slot) => exprs.bool(self.places.contains_key(&Place::Slot(slot))),
            Term::HasArgument(argument) => {
                exprs.bool(self.is_for_print || !self.arguments[argument].is_empty())
            }
            Term::Length(argument) if self.is_for_print => {
                let name = self.definition.arguments[argument].name;
                self.symbol(&format!("{name}.len()"), Kind::Int)
            }
            Term::Length(argument) => exprs.int(self.arguments[argument].len() as i64),
            Term::Argument { argument, element } => self.argument(argument, element, scope)?,
            Term::Read { place, subscripts } => {
                let read = self.read(place, subscripts, scope)?;
                self.refined(read)
            }
            Term::Or { value, fallback } => self.with_fallback(value, fallback, scope)?,
            Term::Unary(op, value) => {
                let value = self.term(value, scope)?;
                let value = match op {
                    UnaryOp::Not => self.formula.exprs.convert(DType::Bool, value),
                    UnaryOp::Neg | UnaryOp::Abs | UnaryOp::IsNan => self.number(value),
                    _ => self.floating(value, op.name())?,
                };
                self.formula.exprs.unary(op, value)
            }
            Term::Binary(BinaryOp::And, left, right) => {
                self.short_circuit(true, left, right, scope)?
            }
            Term::Binary(BinaryOp::Or, left, right) => {
                self.short_circuit(false, left, right, scope)?
            }
            Term::Binary(BinaryOp::Div, left, right) => {
                let quotient = self.arithmetic(BinaryOp::Div, left, right, scope)?;
                self.note_quotient(quotient, right);
                quotient
            }
            Term::Binary(op, left, right) => self.arithmetic(op, left, right, scope)?,
            Term::Greater { or_equal, left, right } => self.arithmetic(
                if or_equal { BinaryOp::Le } else { BinaryOp::Lt },
                right,
                left,
                scope,
            )?,
            Term::Call(intrinsic, arguments) => {
                let arguments = arguments
                    .iter()
                    .map(|argument| self.term(argument, scope))
                    .collect::<Result<Vec<_>>>()?;
                self.intrinsic(intrinsic, &arguments)?
            }
            Term::If { condition, then, otherwise } => {
                let condition = self.condition(condition, scope)?;
                match self.formula.exprs.as_const(condition) {
                    Some(known) => {
                        self.term(if known.truth() { then } else { otherwise }, scope)?
                    }
                    None => {
                        let then = self.branch(condition, true, then, scope)?;
                        let otherwise = self.branch(condition, false, otherwise, scope)?;
                        self.select(condition, then, otherwise)?
                    }
                }
            }
            Term::Reduce { reduction, binders, body } => {
                self.reduction(reduction, binders, body, scope)?
            }
            Term::Sort { descending, binders, body, place } => {
                self.sorted(descending, binders, [body, place], scope)?
            }
        })
    }

    /// Lowers a term that is evaluated only where `condition` has the value `taken`.
    fn branch(&mut self, condition: Expr, taken: bool, term: &Term, scope: &Scope) -> Result<Expr> {
        let exprs = &mut self.formula.exprs;
        let condition = if taken { condition } else { exprs.not(condition) };
        let scope = Scope { guard: exprs.and(scope.guard, condition), ..scope.clone() };
        self.term(term, &scope)
    }

    pub(super) fn condition(&mut self, term: &Term, scope: &Scope) -> Result<Expr> {
        let value = self.term(term, scope)?;
        Ok(self.formula.exprs.convert(DType::Bool, value))
    }

    /// `left && right` if `goes_on` is true, and `left || right` if it is false.
    fn short_circuit(
        &mut self,
        goes_on: bool,
        left: &Term,
        right: &Term,
        scope: &Scope,
    ) -> Result<Expr> {
        let left = self.condition(left, scope)?;
        if self.formula.exprs.is(left, !goes_on) {
            return Ok(left);
        }
        let right = self.branch(left, goes_on, right, scope)?;
        let right = self.formula.exprs.convert(DType::Bool, right);
        Ok(self.formula.exprs.binary(
            if goes_on { BinaryOp::And } else { BinaryOp::Or },
            left,
            right,
        ))
    }

    fn select(&mut self, condition: Expr, then: Expr, otherwise: Expr) -> Result<Expr> {
        let [then, otherwise] = self.unify([then, otherwise])?;
        Ok(self.formula.exprs.select(condition, then, otherwise))
    }

    fn arithmetic(
        &mut self,
        op: BinaryOp,
        left: &Term,
        right: &Term,
        scope: &Scope,
    ) -> Result<Expr> {
        let sides =
            [self.term(left, scope)?, self.term(right, scope)?].map(|side| self.number(side));
        if matches!(op, BinaryOp::Pow | BinaryOp::Atan2) {
            let (left, right) =
                (self.floating(sides[0], op.name())?, self.floating(sides[1], op.name())?);
            return Ok(self.formula.exprs.binary(op, left, right));
        }
        let [left, right] = match op {
            // Only an operator that is printed can have floats here, for its `any` slots.
            BinaryOp::BitAnd
            | BinaryOp::BitOr
            | BinaryOp::BitXor
            | BinaryOp::Shl
            | BinaryOp::Shr => sides.map(|side| self.formula.exprs.convert(DType::I64, side)),
            _ => self.unify(sides)?,
        };
        let centred = match op {
            BinaryOp::Sub => self.centred(left, right),
            BinaryOp::Add => self.centred_by_adding(left, right),
            _ => None,
        };
        if let Some(difference) = centred {
            return Ok(difference);
        }
        let exprs = &mut self.formula.exprs;
        if matches!(op, BinaryOp::Div | BinaryOp::Rem) && exprs.kind(left) == Kind::Int {
            let zero = exprs.int(0);
            let defined = exprs.binary(BinaryOp::Ne, right, zero);
            let fault = Fault::new("an integer is divided by ", "");
            self.check(defined, zero, fault, scope);
        } else if matches!(op, BinaryOp::Shl | BinaryOp::Shr) {
            let width = exprs.int(i64::BITS.into());
            let defined = exprs.in_range(right, width);
            let fault = Fault::new("an integer is shifted by ", ", which is not in 0..64");
            self.check(defined, right, fault, scope);
        }
        Ok(self.formula.exprs.binary(op, left, right))
    }

    fn argument(&mut self, position: usize, element: Option<&Term>, scope: &Scope) -> Result<Expr> {
        let argument = &self.definition.arguments[position];
        let index = element
            .map_or(Ok(self.formula.exprs.int(0)), |element| self.integer(element, scope))?;
        if self.is_for_print {
            let subscript = element.map(|_| {
                self.formula.exprs.as_int(index).map_or("[_]".to_owned(), |at| format!("[{at}]"))
            });
            return Ok(self.symbol(
                &format!("{}{}", argument.name, subscript.unwrap_or_default()),
                argument.kind,
            ));
        }
        let count = self.arguments[position].len();
        if count == 0 && element.is_none() {
            return Err(
                self.error(format!("the body reads `{}`, which was not given", argument.name))
            );
        }
        let (value, found) = self.element_of_argument(position, index);
        let after = format!(" is out of range for `{}`, whose length is {count}", argument.name);
        self.check(found, index, Fault::new("index ", after), scope);
        Ok(value)
    }

    /// An argument's scalar at `index`, and whether there is one.
    fn element_of_argument(&mut self, position: usize, index: Expr) -> (Expr, Expr) {
        let (exprs, values) = (&mut self.formula.exprs, &self.arguments[position]);
        let mut chosen = values
            .first()
            .copied()
            .unwrap_or_else(|| exprs.zero(self.definition.arguments[position].kind));
        for (at, &value) in values.iter().enumerate().skip(1) {
            let at = exprs.int(at as i64);
            let is_it = exprs.equal(index, at);
            chosen = exprs.select(is_it, value, chosen);
        }
        let count = exprs.int(values.len() as i64);
        (chosen, exprs.in_range(index, count))
    }

    fn with_fallback(&mut self, value: &Term, fallback: &Term, scope: &Scope) -> Result<Expr> {
        let attempt = match *value {
            Term::Read { place, subscripts } => self.try_read(place, subscripts, scope)?,
            Term::Argument { argument, element } if !self.is_for_print => {
                let index = element.map_or(Ok(self.formula.exprs.int(0)), |element| {
                    self.integer(element, scope)
                })?;
                let (value, found) = self.element_of_argument(argument, index);
                Some((value, found, false))
            }
            _ => return self.term(value, scope),
        };
        let Some((value, found, zero_outside)) = attempt else { return self.term(fallback, scope) };
        if self.formula.exprs.is(found, true) {
            return Ok(value);
        }
        let fallback = self.branch(found, false, fallback, scope)?;
        let [value, fallback] = self.unify([value, fallback])?;
        let exprs = &mut self.formula.exprs;
        let falls_to_zero = zero_outside && fallback == exprs.zero(exprs.kind(value));
        Ok(if falls_to_zero { value } else { exprs.select(found, value, fallback) })
    }

    fn intrinsic(&mut self, intrinsic: Intrinsic, arguments: &[Expr]) -> Result<Expr> {
        let x = arguments[0];
        Ok(match intrinsic {
            Intrinsic::Float => self.formula.exprs.as_float(x),
            Intrinsic::Int => self.formula.exprs.convert(DType::I64, x),
            Intrinsic::Detach => self.formula.exprs.detach(x),
            Intrinsic::Sign => {
                let x = self.number(x);
                sign(&mut self.formula.exprs, x)
            }
            Intrinsic::LogAddExp => self.log_add_exp(arguments)?,
            Intrinsic::Powi => self.integer_power(x, arguments[1])?,
            // Selections and not `max` and `min`, so that `x` gets no gradient at a bound.
            Intrinsic::Clamp => {
                let numbers = [x, arguments[1], arguments[2]].map(|argument| self.number(argument));
                let [x, low, high] = self.unify(numbers)?;
                let exprs = &mut self.formula.exprs;
                let (below, no_low) =
                    (exprs.binary(BinaryOp::Le, x, low), exprs.unary(UnaryOp::IsNan, low));
                let takes_low = exprs.or(below, no_low);
                let raised = exprs.select(takes_low, low, x);
                let (above, no_high) =
                    (exprs.binary(BinaryOp::Le, high, raised), exprs.unary(UnaryOp::IsNan, high));
                let takes_high = exprs.or(above, no_high);
                if exprs.kind(x) == Kind::Int {
                    // These have bounds, which an index that is clamped needs.
                    let raised = exprs.binary(BinaryOp::Max, x, low);
                    return Ok(exprs.binary(BinaryOp::Min, raised, high));
                }
                exprs.select(takes_high, high, raised)
            }
        })
    }

    fn integer_power(&mut self, base: Expr, exponent: Expr) -> Result<Expr> {
        const MOST_FACTORS: i64 = 8;
        if let Some(count @ 1..=MOST_FACTORS) = self.formula.exprs.as_int(exponent) {
            let base = self.number(base);
            return Ok((1..count).fold(base, |power, _| self.formula.exprs.mul(power, base)));
        }
        let base = self.floating(base, "powi")?;
        let exponent = self.formula.exprs.as_float(exponent);
        Ok(self.formula.exprs.binary(BinaryOp::Pow, base, exponent))
    }

    pub(super) fn integer(&mut self, term: &Term, scope: &Scope) -> Result<Expr> {
        let value = self.term(term, scope)?;
        if self.formula.exprs.kind(value) == Kind::Float && !self.is_for_print {
            return Err(
                self.error("an index must be an integer, but a slot that it reads holds floats")
            );
        }
        Ok(self.formula.exprs.convert(DType::I64, value))
    }

    /// In arithmetic, a bool of an `any` slot counts as 0 or 1.
    pub(super) fn number(&mut self, value: Expr) -> Expr {
        let exprs = &mut self.formula.exprs;
        if exprs.kind(value) == Kind::Bool { exprs.convert(DType::I64, value) } else { value }
    }

    pub(super) fn floating(&mut self, value: Expr, function: &str) -> Result<Expr> {
        let exprs = &mut self.formula.exprs;
        if exprs.kind(value) == Kind::Float || self.is_literal(value) {
            return Ok(self.formula.exprs.as_float(value));
        }
        Err(self.error(format!(
            "the body applies `{function}`, which needs floats, to a slot that holds none"
        )))
    }

    /// Whether `value` is a constant or a size, or a choice among constants, whose type is still open.
    fn is_literal(&self, value: Expr) -> bool {
        match *self.formula.exprs.node(value) {
            Node::Select { then, otherwise, .. } => {
                self.is_literal(then) && self.is_literal(otherwise)
            }
            _ => self.formula.exprs.as_const(value).is_some() || self.formula.exprs.is_size(value),
        }
    }

    /// Gives values one kind. They differ only where `any` slots meet literals or float arguments.
    pub(super) fn unify<const N: usize>(&mut self, values: [Expr; N]) -> Result<[Expr; N]> {
        let exprs = &self.formula.exprs;
        let fits_integer = |value: Expr| match exprs.as_const(value) {
            Some(Scalar::Float(x)) => x.trunc() == x,
            _ => exprs.kind(value) != Kind::Float,
        };
        let holds = |kind| values.iter().any(|&value| exprs.kind(value) == kind);
        let typed_integer =
            values.iter().any(|&value| exprs.kind(value) != Kind::Float && !self.is_literal(value));
        let dtype = match () {
            () if typed_integer && holds(Kind::Float) && !values.into_iter().all(fits_integer) => {
                return Err(self.error("the body mixes a slot that holds no floats with a float"));
            }
            () if holds(Kind::Float) && !typed_integer => exprs.precision(),
            () if holds(Kind::Float) || holds(Kind::Int) => DType::I64,
            () => DType::Bool,
        };
        Ok(values.map(|value| self.formula.exprs.convert(dtype, value)))
    }
}
