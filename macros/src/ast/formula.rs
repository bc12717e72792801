//! Index notation.

use std::rc::Rc;

use syn::{Ident, LitFloat, LitInt};

use crate::diagnostics::Location;

/// Every later stage recurses over an expression, so this keeps them all within their stacks.
pub const MOST_LEVELS: usize = 128;

pub struct Expr {
    pub kind: ExprKind,
    pub location: Location,
    levels: usize,
}

pub enum ExprKind {
    Int(LitInt),
    Float(LitFloat),
    Bool(bool),
    Name(Ident),
    Read(Access),
    Parenthesized(Box<Expr>),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary(Infix, Box<Expr>, Box<Expr>),
    /// `name(a, b)`, or `a.name(b)` if `method`.
    Call {
        name: Ident,
        arguments: Vec<Expr>,
        method: bool,
    },
    Reduce {
        name: Ident,
        indices: Vec<Subscript>,
        body: Box<Expr>,
        /// What follows in square brackets, as in `argsort(|n| x[n])[k]`.
        place: Option<Box<Expr>>,
    },
    If {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// `{ let name = …; value }`.
    Block {
        locals: Vec<(Ident, Expr)>,
        value: Box<Expr>,
    },
}

impl ExprKind {
    /// The expressions directly inside this one, with those of its subscripts and ranges.
    pub fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Int(_) | Self::Float(_) | Self::Bool(_) | Self::Name(_) => Vec::new(),
            Self::Read(access) => access.subscripts.iter().flat_map(Subscript::parts).collect(),
            Self::Parenthesized(inner) | Self::Negate(inner) | Self::Not(inner) => vec![inner],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Call { arguments, .. } => arguments.iter().collect(),
            Self::Reduce { indices, body, place, .. } => {
                let ranges = indices.iter().flat_map(Subscript::parts);
                ranges.chain([&**body]).chain(place.as_deref()).collect()
            }
            Self::If { condition, then, otherwise } => vec![condition, then, otherwise],
            Self::Block { locals, value } => {
                locals.iter().map(|(_, expr)| expr).chain([&**value]).collect()
            }
        }
    }
}

impl Expr {
    pub fn new(kind: ExprKind, location: Location) -> syn::Result<Self> {
        let levels = 1 + kind.children().iter().map(|child| child.levels).max().unwrap_or(0);
        if levels > MOST_LEVELS {
            return Err(Location::from(location.last).error(format!(
                "an expression may be at most {MOST_LEVELS} operations deep; name a part of this \
                 one with `let`"
            )));
        }
        Ok(Self { kind, location, levels })
    }

    pub fn without_parentheses(&self) -> &Self {
        match &self.kind {
            ExprKind::Parenthesized(inner) => inner.without_parentheses(),
            _ => self,
        }
    }

    /// The name, if the expression is nothing else.
    pub fn name(&self) -> Option<&Ident> {
        match &self.without_parentheses().kind {
            ExprKind::Name(name) => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Infix {
    Or,
    And,
    Equal,
    NotEqual,
    LessOrEqual,
    GreaterOrEqual,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitOr,
    BitXor,
    BitAnd,
    ShiftLeft,
    ShiftRight,
}

impl Infix {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Or => "||",
            Self::And => "&&",
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::LessOrEqual => "<=",
            Self::GreaterOrEqual => ">=",
            Self::Less => "<",
            Self::Greater => ">",
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::BitOr => "|",
            Self::BitXor => "^",
            Self::BitAnd => "&",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
        }
    }

    pub fn compares(self) -> bool {
        self.precedence() == Self::Less.precedence()
    }

    /// As in Rust: a higher one binds tighter.
    pub fn precedence(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And => 2,
            Self::BitOr => 4,
            Self::BitXor => 5,
            Self::BitAnd => 6,
            Self::ShiftLeft | Self::ShiftRight => 7,
            Self::Add | Self::Subtract => 8,
            Self::Multiply | Self::Divide | Self::Remainder => 9,
            _ => 3,
        }
    }
}

/// `x[i, j]` or `x.grad[i, j]`.
pub struct Access {
    pub name: Ident,
    pub gradient: bool,
    pub subscripts: Vec<Subscript>,
    /// False only for a target such as the `c` of `let c = 1.0;`.
    pub bracketed: bool,
    pub location: Location,
}

/// One entry between square brackets, or between the bars of a reduction.
pub enum Subscript {
    Rest(Location),
    At(Expr),
    Ranged(Ident, Range),
}

impl Subscript {
    pub fn location(&self) -> Location {
        match self {
            Self::Rest(location) => *location,
            Self::At(expr) => expr.location,
            Self::Ranged(name, range) => Location::from(name).to(range.end.location),
        }
    }

    fn parts(&self) -> Vec<&Expr> {
        match self {
            Self::Rest(_) => Vec::new(),
            Self::At(expr) => vec![expr],
            Self::Ranged(_, range) => range.start.iter().chain([&range.end]).collect(),
        }
    }

    pub fn is_rest(&self) -> bool {
        matches!(self, Self::Rest(_))
    }
}

/// `end`, `start..end` or `start..=end`.
pub struct Range {
    pub start: Option<Expr>,
    pub end: Expr,
    pub inclusive: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StatementKind {
    Let,
    Assign,
    Accumulate,
    Raise,
    Lower,
}

impl StatementKind {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Let | Self::Assign => "=",
            Self::Accumulate => "+=",
            Self::Raise => "max=",
            Self::Lower => "min=",
        }
    }
}

/// The condition of an `if` around a statement, and how it must come out.
pub struct Guard {
    pub condition: Rc<Expr>,
    pub outcome: bool,
}

pub struct Statement {
    pub kind: StatementKind,
    pub target: Access,
    pub value: Expr,
    /// Outermost first.
    pub guards: Vec<Guard>,
}

/// `fn name(parameters) { … }`.
pub struct Function {
    pub name: Ident,
    pub parameters: Vec<Ident>,
    pub body: Expr,
    /// Whether it comes from a group. It may then name slots that only other operators have.
    pub is_shared: bool,
}

/// `forward { … }` or `backward { … }`.
pub struct Block {
    pub keyword: Ident,
    pub statements: Vec<Statement>,
}
