//! Evaluates extents and requirements, which use only extents and arguments.

use super::definition::{ArgumentValue, Definition};
use super::syntax::{Intrinsic, Term};
use crate::base::{BinaryOp, DType, Scalar, TensorType, UnaryOp};

/// What is known about a call before its outputs are.
pub(super) struct Constants<'a> {
    pub definition: &'a Definition,
    pub extents: &'a [usize],
    pub tensors: &'a [Vec<TensorType>],
    pub arguments: &'a [ArgumentValue],
}

impl Constants<'_> {
    /// The value of `term`, or the end of a sentence that says why it has none.
    pub fn evaluate(&self, term: &Term) -> Result<Scalar, String> {
        let value = match *term {
            Term::Int(value) => Scalar::Int(value),
            Term::Float(value) => Scalar::Float(value),
            Term::Bool(value) => Scalar::Bool(value),
            Term::Extent(extent) => Scalar::Int(self.extents[extent] as i64),
            Term::HasTensor(slot) => Scalar::Bool(!self.tensors[slot].is_empty()),
            Term::HasArgument(argument) => Scalar::Bool(!self.arguments[argument].is_empty()),
            Term::Length(argument) => Scalar::Int(self.arguments[argument].len() as i64),
            Term::Argument { argument, element } => {
                self.argument(argument, element)?.ok_or_else(|| {
                    format!("reads past the end of `{}`", self.definition.arguments[argument].name)
                })?
            }
            Term::Or { value: &Term::Argument { argument, element }, fallback } => {
                self.argument(argument, element)?.map_or_else(|| self.evaluate(fallback), Ok)?
            }
            Term::Unary(op, operand) => op.apply(self.evaluate(operand)?),
            Term::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right) => {
                let left = self.evaluate(left)?;
                if left.truth() == (op == BinaryOp::Or) { left } else { self.evaluate(right)? }
            }
            Term::Binary(op, left, right) => {
                checked(op, self.evaluate(left)?, self.evaluate(right)?)?
            }
            Term::Greater { or_equal, left, right } => {
                let op = if or_equal { BinaryOp::Le } else { BinaryOp::Lt };
                op.apply(self.evaluate(right)?, self.evaluate(left)?)
            }
            Term::Call(intrinsic, terms) => {
                let values: Result<Vec<_>, _> =
                    terms.iter().map(|term| self.evaluate(term)).collect();
                call(intrinsic, &values?)
            }
            Term::If { condition, then, otherwise } => {
                self.evaluate(if self.evaluate(condition)?.truth() { then } else { otherwise })?
            }
            Term::Index(_)
            | Term::Local(_)
            | Term::Let { .. }
            | Term::Read { .. }
            | Term::Or { .. }
            | Term::Reduce { .. }
            | Term::Sort { .. } => {
                return Err("uses a tensor or an index".to_owned());
            }
        };
        Ok(if let Scalar::Float(_) = value { value.round_to(self.precision()) } else { value })
    }

    /// That of the arguments, so that a comparison with one comes out as it would in a kernel.
    fn precision(&self) -> DType {
        let is_double = self.definition.arguments.iter().any(|argument| argument.is_double);
        if is_double { DType::F64 } else { DType::F32 }
    }

    fn argument(&self, argument: usize, element: Option<&Term>) -> Result<Option<Scalar>, String> {
        let position = element.map_or(Ok(Scalar::Int(0)), |element| self.evaluate(element))?.int();
        Ok(usize::try_from(position)
            .ok()
            .and_then(|position| self.arguments[argument].get(position))
            .map(|&it| self.definition.arguments[argument].in_precision(it, self.precision())))
    }

    /// The values of the extents and arguments in `term`, as in ` with D = 7, pad = 1`.
    pub fn with_values(&self, term: &Term) -> String {
        let mut values = Vec::new();
        for leaf in leaves(term) {
            let value = match *leaf {
                Term::Extent(extent) => {
                    format!("{} = {}", self.definition.extents[extent], self.extents[extent])
                }
                Term::HasTensor(slot) => {
                    let state = if self.tensors[slot].is_empty() { "absent" } else { "given" };
                    format!("{} {state}", self.definition.tensors[slot].name)
                }
                Term::Argument { argument, .. }
                | Term::HasArgument(argument)
                | Term::Length(argument) => self.argument_text(argument),
                _ => continue,
            };
            if !values.contains(&value) {
                values.push(value);
            }
        }
        if values.is_empty() { String::new() } else { format!(" with {}", values.join(", ")) }
    }

    fn argument_text(&self, position: usize) -> String {
        let (argument, value) = (&self.definition.arguments[position], &self.arguments[position]);
        let elements = value.iter().map(|element| match *element {
            Scalar::Float(value) if argument.is_double => format!("{value:?}"),
            Scalar::Float(value) => format!("{:?}", value as f32),
            Scalar::Int(value) => value.to_string(),
            Scalar::Bool(value) => value.to_string(),
        });
        let elements = elements.collect::<Vec<_>>().join(", ");
        match argument.list {
            _ if argument.optional && value.is_empty() => format!("{} absent", argument.name),
            true => format!("{} = [{elements}]", argument.name),
            false => format!("{} = {elements}", argument.name),
        }
    }
}

/// The literals, extents and arguments of a constant term, from left to right.
pub fn leaves(term: &Term) -> Vec<&Term> {
    let children = match *term {
        Term::Unary(_, operand) => vec![operand],
        Term::Binary(_, left, right) | Term::Greater { left, right, .. } => vec![left, right],
        Term::Or { value, fallback } => vec![value, fallback],
        Term::Call(_, terms) => terms.iter().collect(),
        Term::If { condition, then, otherwise } => vec![condition, then, otherwise],
        _ => return vec![term],
    };
    children.into_iter().flat_map(leaves).collect()
}

/// Like `op.apply`, except that integers neither wrap nor divide by zero.
fn checked(op: BinaryOp, left: Scalar, right: Scalar) -> Result<Scalar, String> {
    let (Scalar::Int(a), Scalar::Int(b)) = (left, right) else { return Ok(op.apply(left, right)) };
    let exact = match op {
        BinaryOp::Div | BinaryOp::Rem if b == 0 => return Err("divides by zero".to_owned()),
        BinaryOp::Shl | BinaryOp::Shr if !(0..64).contains(&b) => {
            return Err(format!("shifts by {b}"));
        }
        BinaryOp::Shl => i64::try_from(i128::from(a) << b).ok(),
        BinaryOp::Add => a.checked_add(b),
        BinaryOp::Sub => a.checked_sub(b),
        BinaryOp::Mul => a.checked_mul(b),
        BinaryOp::Div => a.checked_div(b),
        _ => Some(0),
    };
    exact.map(|_| op.apply(left, right)).ok_or_else(|| "overflows".to_owned())
}

fn call(intrinsic: Intrinsic, values: &[Scalar]) -> Scalar {
    let value = values[0];
    match intrinsic {
        Intrinsic::Sign if value.truth() && !UnaryOp::IsNan.apply(value).truth() => {
            Scalar::Float(value.float().signum()).convert(value.kind().dtype(DType::F64))
        }
        Intrinsic::Sign | Intrinsic::Detach => value,
        Intrinsic::Powi => Scalar::Float(value.float().powf(values[1].float())),
        Intrinsic::Clamp => BinaryOp::Min.apply(BinaryOp::Max.apply(value, values[1]), values[2]),
        Intrinsic::LogAddExp => {
            let terms = values.iter().map(|term| term.float());
            let shift = terms.clone().fold(f64::MIN, f64::max).min(f64::MAX);
            Scalar::Float(shift + terms.map(|term| (term - shift).exp()).sum::<f64>().ln())
        }
        Intrinsic::Float => value.convert(DType::F64),
        Intrinsic::Int => value.convert(DType::I64),
    }
}
