//! Index notation.

use syn::{Ident, LitFloat, LitInt};

use crate::diagnostics::Location;

pub struct Expr {
    pub kind: ExprKind,
    pub location: Location,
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
    },
    If {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
}

impl Expr {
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
        }
    }

    /// As in Rust: a higher one binds tighter.
    pub fn precedence(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And => 2,
            Self::Add | Self::Subtract => 4,
            Self::Multiply | Self::Divide | Self::Remainder => 5,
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
}

pub struct Statement {
    pub kind: StatementKind,
    pub target: Access,
    pub value: Expr,
}

/// `forward { … }` or `backward { … }`.
pub struct Block {
    pub keyword: Ident,
    pub statements: Vec<Statement>,
}
