//! Prints an operator's requirements, and the extents that its slots declare, as C.

use super::text::{binary, constant, convert, quoted, unary};
use crate::base::{BinaryOp, DType, Kind, Scalar};
use crate::task::constant::leaves;
use crate::task::definition::{Definition, Requirement};
use crate::task::syntax::{Intrinsic, Term};

/// What the names in a term stand for, each as C.
pub struct Names {
    pub definition: &'static Definition,
    pub extents: Vec<String>,
    pub arguments: Vec<Vec<String>>,
    /// For each slot.
    pub given: Vec<bool>,
}

impl Names {
    /// The statement that fails the call unless `requirement` holds.
    pub fn check(&self, requirement: &Requirement) -> String {
        let message = match requirement.message {
            message if message == requirement.text => format!("the requirement `{message}` fails"),
            message => format!("{message}: `{}` fails", requirement.text),
        };
        let (format, values) = self.with_values(&requirement.condition);
        let (holds, format) = (self.term(&requirement.condition), quoted(format!("%s{format}")));
        format!(
            "if (!{holds}) return optask_refuse(r, OPTASK_INVALID, {format}, {}{values});\n",
            quoted(message)
        )
    }

    /// A format that shows the extents and arguments in `term`, as in ` with D = 7`, and what it takes.
    pub fn with_values(&self, term: &Term) -> (String, String) {
        let mut shown = Vec::new();
        for leaf in leaves(term) {
            let own = match *leaf {
                Term::Extent(at) => {
                    (self.definition.extents[at], self.extents[at].clone(), Kind::Int)
                }
                Term::Argument { argument, .. } if let [value] = &self.arguments[argument][..] => {
                    let argument = &self.definition.arguments[argument];
                    (argument.name, value.clone(), argument.kind)
                }
                _ => continue,
            };
            shown.extend((!shown.contains(&own)).then_some(own));
        }
        let (formats, values): (Vec<_>, String) = shown
            .iter()
            .map(|(name, value, kind)| match kind {
                Kind::Float => (format!("{name} = %g"), format!(", (double){value}")),
                Kind::Int | Kind::Bool => {
                    (format!("{name} = %lld"), format!(", (long long){value}"))
                }
            })
            .unzip();
        (
            if formats.is_empty() {
                String::new()
            } else {
                format!(" with {}", formats.join(", "))
            },
            values,
        )
    }

    /// Floats have the precision of the arguments, as they do in Rust.
    fn rounded(&self, value: &str) -> String {
        let is_double = self.definition.arguments.iter().any(|argument| argument.is_double);
        convert(if is_double { DType::F64 } else { DType::F32 }, value)
    }

    fn argument(&self, argument: usize, element: Option<&Term>, fallback: String) -> String {
        let index = element.map_or("0".to_owned(), |element| self.term(element));
        let is_float = self.definition.arguments[argument].kind == Kind::Float;
        self.arguments[argument].iter().enumerate().rfold(fallback, |others, (at, value)| {
            format!(
                "({index} == {at} ? {} : {others})",
                if is_float { self.rounded(value) } else { value.clone() }
            )
        })
    }

    pub fn term(&self, term: &Term) -> String {
        match *term {
            Term::Int(value) => constant(Scalar::Int(value)),
            Term::Float(value) => self.rounded(&constant(Scalar::Float(value))),
            Term::Bool(value) => constant(Scalar::Bool(value)),
            Term::Extent(at) => self.extents[at].clone(),
            Term::HasTensor(slot) => constant(Scalar::Bool(self.given[slot])),
            Term::HasArgument(at) => constant(Scalar::Bool(!self.arguments[at].is_empty())),
            Term::Length(at) => constant(Scalar::Int(self.arguments[at].len() as i64)),
            Term::Argument { argument, element } => {
                self.argument(argument, element, "0".to_owned())
            }
            Term::Or { value: &Term::Argument { argument, element }, fallback } => {
                self.argument(argument, element, self.term(fallback))
            }
            Term::Unary(op, value) => unary(op, &self.term(value)),
            Term::Binary(op, a, b) => binary(op, &self.term(a), &self.term(b)),
            Term::Greater { or_equal, left, right } => binary(
                if or_equal { BinaryOp::Le } else { BinaryOp::Lt },
                &self.term(right),
                &self.term(left),
            ),
            Term::If { condition, then, otherwise } => {
                format!(
                    "({} ? {} : {})",
                    self.term(condition),
                    self.term(then),
                    self.term(otherwise)
                )
            }
            Term::Call(intrinsic, terms) => {
                self.call(intrinsic, &Vec::from_iter(terms.iter().map(|it| self.term(it))))
            }
            Term::Index(_)
            | Term::Local(_)
            | Term::Let { .. }
            | Term::Read { .. }
            | Term::Or { .. }
            | Term::Reduce { .. }
            | Term::Sort { .. } => unreachable!("the typical call has had a value for it"),
        }
    }

    fn call(&self, intrinsic: Intrinsic, values: &[String]) -> String {
        let value = &values[0];
        match intrinsic {
            Intrinsic::Sign => format!("({value} > 0 ? 1 : {value} < 0 ? -1 : {value})"),
            Intrinsic::Detach => value.clone(),
            Intrinsic::Powi => self.rounded(&binary(BinaryOp::Pow, value, &values[1])),
            Intrinsic::Clamp => {
                binary(BinaryOp::Min, &binary(BinaryOp::Max, value, &values[1]), &values[2])
            }
            Intrinsic::LogAddExp => self.rounded(&format!(
                "log({})",
                Vec::from_iter(values.iter().map(|it| format!("exp({it})"))).join(" + ")
            )),
            Intrinsic::Float => self.rounded(value),
            Intrinsic::Int => convert(DType::I64, value),
        }
    }
}
