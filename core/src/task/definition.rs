//! An operator as `#[op_task]` describes it.

use super::signature::ArgumentSignature;
use super::syntax::{Assignment, Subscript, Term};
use crate::base::{DType, Kind, Scalar};

/// Everything that the source says about one operator. Its address identifies the operator.
#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    pub module: &'static str,
    pub docs: &'static str,
    /// Inputs, weights, outputs and random tensors, in declared order.
    pub tensors: &'static [TensorSlot],
    pub arguments: &'static [Argument],
    /// The `#[state]` field of a native operator.
    pub state: Option<ArgumentSignature>,
    /// The names of the extents, such as `D`.
    pub extents: &'static [&'static str],
    /// The kinds of element that the body makes sense for in the `any` slots.
    pub any_kinds: &'static [Kind],
    pub requirements: &'static [Requirement],
    pub body: Body,
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// Index notation. `backward` is empty unless it overrules some derived gradients.
    Formula { forward: &'static [Assignment], backward: &'static [Assignment], text: &'static str },
    /// A Rust function over tensors.
    Compose,
    /// Hand-written tasks, which each call hands over.
    Native,
}

#[derive(Debug)]
pub struct TensorSlot {
    pub name: &'static str,
    pub docs: &'static str,
    pub role: Role,
    pub arity: Arity,
    pub element: ElementRule,
    pub untrainable: bool,
    pub broadcast: bool,
    /// For a variadic slot, the first extent counts the tensors. Index notation always has a shape.
    pub shape: Option<&'static [Subscript]>,
    /// Each entry of `shape` as it was written.
    pub axis_texts: &'static [&'static str],
}

impl TensorSlot {
    /// Whether the caller fills it.
    pub fn is_operand(&self) -> bool {
        matches!(self.role, Role::Input | Role::Weight)
    }

    pub(crate) fn is_list(&self) -> bool {
        self.arity == Arity::Variadic
    }

    /// The shape as it was written.
    pub fn shape_text(&self) -> String {
        format!("[{}]", self.axis_texts.join(", "))
    }

    /// The name of one of its tensors in messages and files: `x`, or `xs.2` in a list.
    pub fn member_name(&self, member: usize) -> String {
        match self.arity {
            Arity::Variadic => format!("{}.{member}", self.name),
            Arity::One | Arity::Optional => self.name.to_owned(),
        }
    }
}

/// What a tensor slot is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Data.
    Input,
    /// A learned parameter.
    Weight,
    /// A result.
    Output,
    /// Uniform numbers, fresh at each application.
    Random,
}

/// How many values fill a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arity {
    /// Exactly one.
    One,
    /// One or none.
    Optional,
    /// A list.
    Variadic,
}

/// The element types that a slot takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementRule {
    /// The float type that all such slots of a call share.
    Float,
    /// Any integer type, and i64 as an output.
    Int,
    /// The type, of any kind, that all such slots of a call share.
    Any,
    /// Only this type.
    Fixed(DType),
}

#[derive(Debug)]
pub struct Argument {
    pub name: &'static str,
    pub docs: &'static str,
    /// Whether its values are launch parameters, which compile nothing when they change: all floats,
    /// and integers marked `dynamic`.
    pub dynamic: bool,
    /// The kind of its value, or of each element.
    pub kind: Kind,
    /// Whether that is `f64`.
    pub is_double: bool,
    /// Whether its type is the author's own. Then `kind` means nothing, and its value is empty.
    pub own_type: bool,
    /// The field's type as it was written.
    pub type_name: &'static str,
    pub optional: bool,
    /// Whether it is a `Vec` or an array.
    pub list: bool,
    /// The default as it was written.
    pub default: Option<&'static str>,
}

impl Argument {
    /// One of its scalars, as arithmetic in `precision` takes it.
    pub(crate) fn in_precision(&self, value: Scalar, precision: DType) -> Scalar {
        match value {
            Scalar::Float(_) if precision == DType::F64 && !self.is_double => value.widened(),
            Scalar::Float(_) => value.round_to(precision),
            Scalar::Int(_) | Scalar::Bool(_) => value,
        }
    }
}

#[derive(Debug)]
pub struct Requirement {
    pub condition: Term,
    /// The author's message, or the condition as it was written.
    pub message: &'static str,
    /// The condition as it was written.
    pub text: &'static str,
    /// Whether it uses a dynamic argument, and so must be checked at every application.
    pub dynamic: bool,
}

/// The value of an argument in one call: no scalars if it is absent, and one for each list element.
pub type ArgumentValue = smallvec::SmallVec<[crate::base::Scalar; 2]>;
