//! The offsets of dynamic slices.

use super::location::Location;
use super::quantity::Quantity;
use crate::base::{BinaryOp, DType, Scalar, UnaryOp};

#[derive(Clone, Debug, PartialEq)]
pub enum Offset {
    Constant(i64),
    /// One element of an integer buffer. Reading it waits for the device.
    Device {
        buffer: Location,
        element: usize,
        dtype: DType,
    },
    Module(Module),
}

/// A small integer function that the host evaluates, of the innermost loop's induction variable and
/// of launch parameters.
#[derive(Clone, Debug, PartialEq)]
pub enum Module {
    Constant(Scalar),
    Induction,
    Parameter(Location),
    Quantity(Quantity),
    /// A constant, plus multiples of other modules.
    Sum(i64, Vec<(Self, i64)>),
    Unary(UnaryOp, Box<Self>),
    Binary(BinaryOp, Box<[Self; 2]>),
    /// The condition, and the two choices.
    Select(Box<[Self; 3]>),
    Convert(DType, Box<Self>),
}

impl Module {
    pub fn evaluate(&self, induction: i64, parameter: &impl Fn(Location) -> Scalar) -> Scalar {
        let value = |module: &Self| module.evaluate(induction, parameter);
        match self {
            Self::Constant(constant) => *constant,
            Self::Induction => Scalar::Int(induction),
            Self::Parameter(location) => parameter(*location),
            Self::Quantity(quantity) => Scalar::Int(quantity.value as i64),
            Self::Sum(constant, terms) => {
                let terms =
                    terms.iter().map(|(term, factor)| value(term).int().wrapping_mul(*factor));
                Scalar::Int(terms.fold(*constant, i64::wrapping_add))
            }
            Self::Unary(op, operand) => op.apply(value(operand)),
            Self::Binary(op, sides) => op.apply(value(&sides[0]), value(&sides[1])),
            Self::Select(parts) => value(&parts[if value(&parts[0]).truth() { 1 } else { 2 }]),
            Self::Convert(dtype, operand) => value(operand).convert(*dtype),
        }
    }
}
