//! What validation hands to expansion. It mirrors `task::syntax` in `optask-core`, with owned data.

use crate::ast::{Element, Kind};

#[derive(Default)]
pub struct Checked {
    /// The shape of each tensor slot that declares one.
    pub shapes: Vec<Option<Vec<Subscript>>>,
    pub extents: Vec<String>,
    pub requirements: Vec<Requirement>,
    pub forward: Vec<Assignment>,
    pub backward: Vec<Assignment>,
    /// The kinds of element that the body makes sense for in its `any` slots.
    pub any_kinds: Vec<Kind>,
}

pub struct Requirement {
    pub condition: Term,
    pub dynamic: bool,
}

/// The name of a variant of the matching enum in `optask-core`.
pub type Variant = &'static str;

#[derive(Clone, PartialEq)]
pub enum Term {
    Int(i64),
    Float(f64),
    Bool(bool),
    Index(String),
    Local(usize),
    Let(Vec<(usize, Term)>, Box<Term>),
    Extent(usize),
    Argument(usize, Option<Box<Term>>),
    HasTensor(usize),
    HasArgument(usize),
    Length(usize),
    Read(Place, Vec<Subscript>),
    Or(Box<Term>, Box<Term>),
    Unary(Variant, Box<Term>),
    Binary(Variant, Box<Term>, Box<Term>),
    Greater { or_equal: bool, left: Box<Term>, right: Box<Term> },
    Call(Variant, Vec<Term>),
    If { condition: Box<Term>, then: Box<Term>, otherwise: Box<Term> },
    Reduce(Variant, Vec<Binder>, Box<Term>),
    Sort { descending: bool, binders: Vec<Binder>, body: Box<Term>, place: Box<Term> },
}

impl Term {
    /// The terms directly inside this one, with those of its subscripts and ranges.
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Int(_)
            | Self::Float(_)
            | Self::Bool(_)
            | Self::Index(_)
            | Self::Local(_)
            | Self::Extent(_)
            | Self::HasTensor(_)
            | Self::HasArgument(_)
            | Self::Length(_) => Vec::new(),
            Self::Let(locals, value) => {
                locals.iter().map(|(_, term)| term).chain([&**value]).collect()
            }
            Self::Argument(_, element) => element.as_deref().into_iter().collect(),
            Self::Read(_, subscripts) => subscripts.iter().filter_map(Subscript::term).collect(),
            Self::Unary(_, value) => vec![value],
            Self::Or(left, right)
            | Self::Binary(_, left, right)
            | Self::Greater { left, right, .. } => vec![left, right],
            Self::Call(_, arguments) => arguments.iter().collect(),
            Self::If { condition, then, otherwise } => vec![condition, then, otherwise],
            Self::Reduce(_, binders, body) => ends(binders).chain([&**body]).collect(),
            Self::Sort { binders, body, place, .. } => {
                ends(binders).chain([&**body, &**place]).collect()
            }
        }
    }
}

fn ends(binders: &[Binder]) -> impl Iterator<Item = &Term> {
    binders.iter().flat_map(|binder| match binder {
        Binder::Rest => Vec::new(),
        Binder::Index { start, end, .. } => vec![start, end],
    })
}

#[derive(Clone, PartialEq)]
pub enum Place {
    Slot(usize),
    Gradient(usize),
    Temporary(String),
}

#[derive(Clone, PartialEq)]
pub enum Subscript {
    Rest,
    At(Term),
}

impl Subscript {
    pub fn term(&self) -> Option<&Term> {
        if let Self::At(term) = self { Some(term) } else { None }
    }
}

#[derive(Clone, PartialEq)]
pub enum Binder {
    Rest,
    Index { name: String, start: Term, end: Term },
}

pub struct Scatter {
    pub subscripts: Vec<Subscript>,
    pub fold: Option<Variant>,
    pub guard: Term,
}

pub struct Assignment {
    pub place: Place,
    pub binders: Vec<Binder>,
    pub scatter: Option<Scatter>,
    pub recurrence: Option<Element>,
    pub value: Term,
}
