//! Index notation as `#[op_task]` hands it over: validated, with names resolved to positions.
//!
//! It is plain constant data, and says nothing of shapes or ranks; `index` gives it those.

use super::definition::ElementRule;
use crate::base::{BinaryOp, ReduceOp, UnaryOp};

/// An expression of a body, an extent or a requirement.
#[derive(Clone, Copy, Debug)]
pub enum Term {
    Int(i64),
    Float(f64),
    Bool(bool),
    /// The innermost enclosing index variable of this name.
    Index(&'static str),
    /// The value that an enclosing `Let` has given this number.
    Local(usize),
    /// A block or a call of a function. Each local is evaluated once, in order, and then `value`.
    Let {
        locals: &'static [(usize, Term)],
        value: &'static Term,
    },
    /// A named extent, by its position in the definition.
    Extent(usize),
    /// An argument by its position, or one element of a list or array.
    Argument {
        argument: usize,
        element: Option<&'static Term>,
    },
    /// Whether an optional tensor slot is filled.
    HasTensor(usize),
    /// Whether an optional argument is given.
    HasArgument(usize),
    /// How many elements a list argument has.
    Length(usize),
    Read {
        place: Place,
        subscripts: &'static [Subscript],
    },
    /// `value.or(fallback)`, where `value` is a `Read` or an `Argument`.
    Or {
        value: &'static Term,
        fallback: &'static Term,
    },
    Unary(UnaryOp, &'static Term),
    Binary(BinaryOp, &'static Term, &'static Term),
    /// `a > b`, which is `b < a` but prints as it was written. Likewise `>=`, if `or_equal`.
    Greater {
        or_equal: bool,
        left: &'static Term,
        right: &'static Term,
    },
    Call(Intrinsic, &'static [Term]),
    If {
        condition: &'static Term,
        then: &'static Term,
        otherwise: &'static Term,
    },
    Reduce {
        reduction: Reduction,
        binders: &'static [Binder],
        body: &'static Term,
    },
    /// `argsort(|n| body)[place]`
    Sort {
        descending: bool,
        binders: &'static [Binder],
        body: &'static Term,
        place: &'static Term,
    },
}

/// A function that is no single scalar operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intrinsic {
    Sign,
    /// A float to an integer power.
    Powi,
    /// Takes the value, the lower bound and the upper bound.
    Clamp,
    /// Takes two or more floats.
    LogAddExp,
    Float,
    Int,
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    ArgMax,
    ArgMin,
    LogSumExp,
    Any,
    All,
}

/// Something that a body reads or writes by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A tensor slot, by its position in the definition.
    Slot(usize),
    /// The gradient of a tensor slot.
    Gradient(usize),
    /// The latest `let` of this name.
    Temporary(&'static str),
}

/// One entry between square brackets.
#[derive(Clone, Copy, Debug)]
pub enum Subscript {
    /// `..`
    Rest,
    At(Term),
}

/// Introduces index variables.
#[derive(Clone, Copy, Debug)]
pub enum Binder {
    /// One variable for each axis under `..`.
    Rest,
    /// A variable that runs from `start` up to `end`, which may use the variables before it.
    Index { name: &'static str, start: Term, end: Term },
}

/// A write at computed positions, such as `y[ids[n]] += …`.
#[derive(Clone, Copy, Debug)]
pub struct Scatter {
    pub subscripts: &'static [Subscript],
    /// How a value joins what is there: a sum, a maximum or a minimum. With none, it replaces that.
    pub fold: Option<ReduceOp>,
    /// The conditions of the `if`s around it.
    pub guard: Term,
}

/// One line of a body.
#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    pub place: Place,
    /// For a definition, the place's axes in order. For a scatter, every index that appears.
    pub binders: &'static [Binder],
    pub scatter: Option<Scatter>,
    /// If `value` or an earlier assignment reads the place, the type that it finds there.
    pub recurrence: Option<ElementRule>,
    pub value: Term,
}
