//! The struct and its attributes.

use syn::{Attribute, Ident, Path, Type, Visibility};

use super::{Block, Expr, Function, Subscript, text};
use crate::diagnostics::Location;

/// The fields that the accessor of a native task has beside the slots.
pub const ACCESSOR_FIELDS: [&str; 3] = ["device", "gpu", "scratch"];

pub struct Operator {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub name: Ident,
    pub docs: String,
    pub options: Options,
    pub tensors: Vec<TensorSlot>,
    pub arguments: Vec<Argument>,
    pub state: Option<Field>,
    /// Fields whose attribute was refused. Uses of their names are not further mistakes.
    pub refused: Vec<Field>,
}

impl Operator {
    pub fn tensor(&self, name: &str) -> Option<usize> {
        self.tensors.iter().position(|slot| slot.field.text() == name)
    }

    pub fn argument(&self, name: &str) -> Option<usize> {
        self.arguments.iter().position(|argument| argument.field.text() == name)
    }

    /// The inputs and weights.
    pub fn operands(&self) -> impl Iterator<Item = &TensorSlot> {
        self.tensors.iter().filter(|slot| slot.is_operand())
    }

    pub fn outputs(&self) -> impl Iterator<Item = &TensorSlot> {
        self.tensors.iter().filter(|slot| slot.role == Role::Output)
    }
}

/// What stands between the parentheses of `#[op_task(…)]`.
pub struct Options {
    pub crate_path: Path,
    /// Whether commands and files can find it by its name.
    pub is_registered: bool,
    pub requirements: Vec<Requirement>,
    /// Those of its blocks, and those that it shares with other operators.
    pub functions: Vec<Function>,
    pub body: Body,
}

pub enum Body {
    Formula {
        forward: Block,
        backward: Option<Block>,
    },
    Compose,
    Native,
    /// It could not be parsed, and that has been reported.
    Refused,
}

pub struct Requirement {
    pub condition: Expr,
    pub message: Option<String>,
}

pub struct Field {
    /// Those that are not this macro's own, such as doc comments.
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub name: Ident,
    pub ty: Type,
    pub docs: String,
}

impl Field {
    pub fn text(&self) -> String {
        text(&self.name)
    }
}

pub struct TensorSlot {
    pub field: Field,
    pub role: Role,
    pub arity: Arity,
    pub element: Element,
    pub untrainable: bool,
    pub broadcast: bool,
    pub shape: Option<Shape>,
    /// Whether a mistake in its declaration has been reported, so that its uses cannot be checked.
    pub faulty: bool,
}

impl TensorSlot {
    pub fn is_operand(&self) -> bool {
        matches!(self.role, Role::Input | Role::Weight)
    }

    /// Why the slot has no gradient, if it has none.
    pub fn without_gradient(&self) -> Option<&'static str> {
        match self.element {
            _ if self.untrainable => Some("it is `untrainable`"),
            _ if self.role == Role::Random => Some("it is random"),
            Element::Int
            | Element::Fixed(DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::Bool) => {
                Some("only floats are trainable")
            }
            _ => None,
        }
    }
}

pub struct Shape {
    pub axes: Vec<Subscript>,
    pub location: Location,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Input,
    Weight,
    Output,
    Random,
}

impl Role {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Input => "an input",
            Self::Weight => "a weight",
            Self::Output => "an output",
            Self::Random => "a random slot",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arity {
    One,
    Optional,
    Variadic,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Float,
    Int,
    Any,
    Fixed(DType),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DType {
    F32,
    F64,
    F16,
    BF16,
    I8,
    I32,
    I64,
    U8,
    Bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Float,
    Int,
    Bool,
}

pub struct Argument {
    pub field: Field,
    pub optional: bool,
    pub repetition: Repetition,
    /// The type inside any `Option`, `Vec` or array.
    pub element: Type,
    /// Nothing for a type of the author's own.
    pub kind: Option<Kind>,
    pub default: Option<syn::Expr>,
    pub marked_dynamic: bool,
    /// Whether the setter of this `Option<f64>` takes an `Option<f32>` in its place.
    pub takes_some_f32: bool,
}

impl Argument {
    pub fn is_double(&self) -> bool {
        let Type::Path(ty) = &self.element else { return false };
        ty.path.segments.last().is_some_and(|segment| segment.ident == "f64")
    }

    pub fn is_dynamic(&self) -> bool {
        self.marked_dynamic || self.kind == Some(Kind::Float)
    }

    /// Whether `new` takes it. The others have setters.
    pub fn is_required(&self) -> bool {
        !self.optional && self.default.is_none()
    }
}

pub enum Repetition {
    Single,
    List,
    /// With its length, unless that is a named constant.
    Array(Option<usize>),
}
